"""The collection and its items."""

import os

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from msgspec import Struct

from flyrank.core import files
from flyrank.core.collection import facets
from flyrank.core.collection.schema import as_folder, as_path
from flyrank.gateway.library import Library
from flyrank.gateway.routes.table import (
    MEDIA_HEADERS,
    Route,
    jpeg_response,
    json_response,
    parameters,
)
from flyrank_protocol import api
from flyrank_protocol.errors import NotFound

_SAMPLE = 60


class Under(Struct):
    under: api.Words = ""


class _ThisFile(web.FileResponse):
    """Left to itself, aiohttp would send a.jpg.gz for a.jpg."""

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        headers = request.headers.copy()
        headers.popall("Accept-Encoding", None)
        return await super().prepare(request.clone(headers=headers))


class ItemRoutes:
    def __init__(self, library: Library) -> None:
        self._library = library

    def routes(self) -> list[Route]:
        item = "/v1/items/{item}"
        return [
            Route("GET", item, self.item, api.Item),
            Route("GET", f"{item}/thumbnail", self.thumbnail, "image/jpeg", access="signature"),
            Route("GET", f"{item}/preview", self.preview, "image/jpeg", access="signature"),
            Route("GET", f"{item}/clip", self.clip, "video/mp4", access="signature"),
            Route("GET", f"{item}/file", self.file, "*/*", access="signature"),
            Route("GET", f"{item}/vector", self.vector, api.ItemVector),
            Route("GET", "/v1/sample", self.sample, api.Results),
            Route("GET", "/v1/folders", self.folders, api.Folders, parameters=Under),
        ]

    async def item(self, request: web.Request) -> web.Response:
        """An item's paths, and all else that is known of it."""
        return json_response(self._library.item(_item(request)))

    async def thumbnail(self, request: web.Request) -> web.Response:
        """A small, upright JPEG of an item."""
        return jpeg_response(await self._library.thumbnail(_item(request)))

    async def preview(self, request: web.Request) -> web.Response:
        """A large, upright JPEG of an item, whatever its format."""
        return jpeg_response(await self._library.preview(_item(request)))

    async def clip(self, request: web.Request) -> web.Response:
        """Some seconds from a moment on as H.264, whole or by ranges."""
        clip = await self._library.clip(_item(request))
        headers = {"Content-Type": "video/mp4", "Accept-Ranges": "bytes", **MEDIA_HEADERS}
        try:
            start, end, _ = request.http_range.indices(len(clip))
        except ValueError:
            start = end = 0
        if "Range" not in request.headers or start >= end:
            return web.Response(body=clip, headers=headers)
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(clip)}"
        return web.Response(body=clip[start:end], status=206, headers=headers)

    async def file(self, request: web.Request) -> web.FileResponse:
        """An item's original file, whole or by ranges."""
        found = await self._library.file(_item(request))
        headers = {"Content-Type": found.media_type, **MEDIA_HEADERS}
        return _ThisFile(os.fsdecode(found.path), headers=headers)

    async def vector(self, request: web.Request) -> web.Response:
        """An item's stored vector."""
        item = _item(request)
        return json_response(api.ItemVector(item, self._library.vectors([item])[0].tolist()))

    async def sample(self, _: web.Request) -> web.Response:
        """Some items from all over the collection, to start from."""
        rows = self._library.latest()
        items = rows.items[rows.sample(_SAMPLE)]
        return json_response(api.Results(self._library.results(items, 0 * items.astype("f4"))))

    async def folders(self, request: web.Request) -> web.Response:
        """The indexed folders, or those in one of them."""
        catalogue, under = self._library.catalogue, parameters(request, Under).under.encode()
        found = facets.subfolders(catalogue, as_folder(under)) if under else catalogue.roots()
        return json_response(api.Folders([files.readable(as_path(each)) for each in found]))


def _item(request: web.Request) -> int:
    text = request.match_info["item"]
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise NotFound(f"The collection has no item {text[:40]!r}.")
    return int(text)
