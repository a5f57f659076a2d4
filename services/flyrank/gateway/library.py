"""The collection as clients see it: items, never rows."""

import asyncio
import os
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from flyrank.core import files
from flyrank.core.arrays import Floats, Integers
from flyrank.core.collection.catalogue import Catalogue, Original, Place
from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.rows import Follower
from flyrank.core.media import formats
from flyrank.core.runtime.settings import Settings
from flyrank.gateway.access import Access
from flyrank.gateway.thumbnails import Thumbnails
from flyrank.gateway.workers import Workers
from flyrank_protocol import api
from flyrank_protocol.errors import NotFound, Unusable
from flyrank_protocol.messages import MakeThumbnail, Thumbnail

_THUMBNAILS_AT_ONCE = 8  # so that a page of them cannot queue up ahead of a query's examples


class File(NamedTuple):
    path: bytes
    media_type: str  # by its content, whatever its name claims
    as_indexed: bool


class Library:
    def __init__(self, settings: Settings, access: Access, workers: Workers) -> None:
        self.latest = Follower(settings.collection).latest
        layout = Layout(settings.collection)
        self._catalogue = Catalogue(layout)
        self._thumbnails = Thumbnails(layout, settings.thumbnail_megabytes * 10**6)
        self._access = access
        self._workers = workers
        self._thumbnail_slots = asyncio.Semaphore(_THUMBNAILS_AT_ONCE)

    def status(self) -> api.Status:
        rows = self.latest()
        return self._catalogue.status(rows.manifest, rows.count)

    def vectors(self, items: list[int]) -> Floats:
        rows = self.latest()
        found = rows.find(np.array(items, np.int64))
        if len(found) < len(items):
            raise _unknown(min(set(items) - set(rows.items[found].tolist())))
        return rows.vectors[found].astype(np.float32)

    def results(self, items: Integers, scores: Floats) -> list[api.Result]:
        """Leaves out any item whose files went since it was ranked."""
        ids = items.tolist()
        places = self._catalogue.places(ids)
        ranked = zip(ids, scores.tolist(), strict=True)
        return [self._result(item, places[item], score) for item, score in ranked if item in places]

    def item(self, item: int) -> api.Item:
        if not (details := self._catalogue.details([item]).get(item)):
            raise _unknown(item)
        result = self._result(item, details.place, 0)
        return api.Item(
            item=item,
            path=result.path,
            paths=[files.readable(each.path) for each in self._catalogue.originals(item)],
            signature=result.signature,
            path_bytes=result.path_bytes,
            start=result.start,
            end=result.end,
            offline=result.offline,
            kind=details.kind,
            width=details.width,
            height=details.height,
            file_bytes=details.size,
            date=details.date,
            columns=details.columns,
        )

    async def file(self, item: int) -> File:
        """A copy that is still there."""
        self._place(item)
        if not (originals := self._catalogue.originals(item)):
            raise NotFound(f"Item {item} was imported as a vector, and has no file.")
        # On a thread, since a network mount may take its time.
        if found := await asyncio.to_thread(_best_copy, originals):
            return found
        path = files.readable(originals[0].path)
        raise NotFound(f"The file of item {item}, {path}, is out of reach.")

    async def thumbnail(self, item: int) -> bytes:
        start = self._place(item).start
        if jpeg := await asyncio.to_thread(self._thumbnails.get, item):
            return jpeg
        try:
            async with self._thumbnail_slots:
                file = await self.file(item)
                job = MakeThumbnail(file.path, start, self._catalogue.position(item))
                made = await self._workers.ask(job, Thumbnail)
        except Unusable as error:
            raise Unusable(f"Item {item} has no thumbnail: {error}.") from error
        if file.as_indexed:
            await asyncio.to_thread(self._thumbnails.put, item, made.jpeg)
        return made.jpeg

    def _place(self, item: int) -> Place:
        if not (place := self._catalogue.places([item]).get(item)):
            raise _unknown(item)
        return place

    def _result(self, item: int, place: Place, score: float) -> api.Result:
        path, raw = files.as_text(place.path)
        signature = self._access.sign(item) if place.has_file else None
        return api.Result(item, path, score, signature, raw, *place.seconds, place.offline)


def _best_copy(originals: list[Original]) -> File | None:
    """One that was not edited since it was indexed, if there is any."""
    edited = None
    for path, stamp, within in originals:
        if not (os.path.isfile(path) and os.path.realpath(path).startswith(within)):
            continue
        with suppress(OSError), open(path, "rb") as file:
            found, status = formats.identify(file.read(formats.HEAD_BYTES)), os.fstat(file.fileno())
            if found or stamp:  # an import's name opens nothing but media
                media_type = found.media_type if found else "application/octet-stream"
                if stamp in (None, (status.st_size, status.st_mtime_ns)):
                    return File(path, media_type, as_indexed=True)
                edited = edited or File(path, media_type, as_indexed=False)
    return edited


def _unknown(item: int) -> NotFound:
    return NotFound(f"The collection has no item {item}.")
