"""The collection and its items."""

from flyrank.core import files
from flyrank.core.collection import facets
from flyrank.core.collection.schema import as_folder, as_path
from flyrank.gateway.items.library import Library
from flyrank.gateway.items.pictures import Pictures
from flyrank.gateway.routes.table import Media, OnDisk, Parameters, Route
from flyrank_protocol import api

_SAMPLE = 60


class Under(Parameters):
    under: api.Words = ""


class ItemRoutes:
    def __init__(self, library: Library, pictures: Pictures) -> None:
        self._library, self._pictures = library, pictures

    def routes(self) -> list[Route]:
        item = "GET /v1/items/{item}"
        return [
            Route(item, self.item),
            Route(f"{item}/thumbnail", self.thumbnail, "image/jpeg", access="signature"),
            Route(f"{item}/preview", self.preview, "image/jpeg", access="signature"),
            Route(f"{item}/clip", self.clip, "video/mp4", access="signature"),
            Route(f"{item}/file", self.file, "*/*", access="signature"),
            Route(f"{item}/vector", self.vector),
            Route("GET /v1/sample", self.sample),
            Route("GET /v1/folders", self.folders),
        ]

    async def item(self, item: int) -> api.Item:
        """An item's paths, and all else that is known of it."""
        return self._library.item(item)

    async def thumbnail(self, item: int) -> Media:
        """A small, upright JPEG of an item."""
        return Media(await self._pictures.thumbnail(item), "image/jpeg")

    async def preview(self, item: int) -> Media:
        """A large, upright JPEG of an item, whatever its format."""
        return Media(await self._pictures.preview(item), "image/jpeg")

    async def clip(self, item: int) -> Media:
        """Some seconds from a moment on as H.264, whole or by ranges."""
        return Media(await self._pictures.clip(item), "video/mp4")

    async def file(self, item: int) -> OnDisk:
        """An item's original file, whole or by ranges."""
        found = await self._library.file(item)
        return OnDisk(found.path, found.media_type)

    async def vector(self, item: int) -> api.ItemVector:
        """An item's stored vector."""
        return api.ItemVector(item, self._library.vectors([item])[0].tolist())

    async def sample(self) -> api.Results:
        """Some items from all over the collection, to start from."""
        rows = self._library.latest()
        items = rows.items[rows.sample(_SAMPLE)]
        return api.Results(self._library.results(items, 0 * items.astype("f4")))

    async def folders(self, wanted: Under) -> api.Folders:
        """The indexed folders, or those in one of them."""
        catalogue, under = self._library.catalogue, wanted.under.encode()
        found = facets.subfolders(catalogue, as_folder(under)) if under else catalogue.roots()
        return api.Folders([files.readable(as_path(each)) for each in found])
