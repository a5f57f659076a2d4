"""The collection as clients see it: items, never rows."""

import asyncio
import contextlib
import os
from pathlib import Path

import numpy as np

from flyrank.core import files
from flyrank.core.arrays import Floats, Integers
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.rows import Follower
from flyrank.gateway.access import Access
from flyrank.gateway.workers import Workers
from flyrank_protocol import api
from flyrank_protocol.errors import NotFound, Unusable
from flyrank_protocol.messages import MakeThumbnail, Thumbnail

_THUMBNAILS_AT_ONCE = 8  # so that a page of them cannot queue up ahead of a query's examples


class Library:
    def __init__(self, folder: Path, access: Access, workers: Workers) -> None:
        self.latest = Follower(folder).latest
        self._layout = Layout(folder)
        self._catalogue = Catalogue(self._layout)
        self._access = access
        self._workers = workers
        self._thumbnail_slots = asyncio.Semaphore(_THUMBNAILS_AT_ONCE)

    def status(self) -> api.Status:
        return self._catalogue.status(self.latest())

    def vectors(self, items: list[int]) -> Floats:
        rows = self.latest()
        found = rows.find(np.array(items, np.int64))
        if len(found) < len(items):
            raise _unknown(min(set(items) - set(rows.items[found].tolist())))
        return rows.vectors[found].astype(np.float32)

    def results(self, items: Integers, scores: Floats) -> list[api.Result]:
        """Leaves out any item whose files went since it was ranked."""
        ids = items.tolist()
        names = self._catalogue.names(ids)
        results = []
        for item, score in zip(ids, scores.tolist(), strict=True):
            if named := names.get(item):
                path = files.readable(named.path)
                signature = self._access.sign(item) if named.is_file else None
                raw = None if path.encode() == named.path else named.path
                results.append(api.Result(item, path, score, signature, raw))
        return results

    def item(self, item: int) -> api.Item:
        if not (found := self.results(np.array([item]), np.zeros(1, np.float32))):
            raise _unknown(item)
        paths = [files.readable(path) for path in self._catalogue.paths(item)]
        return api.Item(item, found[0].path, paths, found[0].signature)

    def file(self, item: int) -> bytes:
        """The path of a copy that is still there."""
        if not (paths := self._catalogue.paths(item)):
            self.item(item)  # an unknown item gets its own error
            raise NotFound(f"Item {item} was imported as a vector, and has no file.")
        for path in paths:
            if os.path.isfile(path):
                return path
        raise NotFound(f"The file of item {item}, {files.readable(paths[0])}, is out of reach.")

    async def thumbnail(self, item: int) -> bytes:
        self.item(item)
        cached = self._layout.derived / "thumbnails" / str(item // 1000) / f"{item}.jpg"
        with contextlib.suppress(OSError):
            if (jpeg := cached.read_bytes()).endswith(b"\xff\xd9"):  # so it was written whole
                return jpeg
        try:
            async with self._thumbnail_slots:
                made = await self._workers.ask(MakeThumbnail(self.file(item)), Thumbnail)
        except Unusable as error:
            raise Unusable(f"Item {item} has no thumbnail: {error}.") from error
        with contextlib.suppress(OSError):  # a full disk only costs the cache
            cached.parent.mkdir(parents=True, exist_ok=True)
            cached.write_bytes(made.jpeg)
        return made.jpeg


def _unknown(item: int) -> NotFound:
    return NotFound(f"The collection has no item {item}.")
