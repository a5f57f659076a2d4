"""The collection as clients see it: items, never rows."""

import asyncio
import hashlib
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import numpy as np

from flyrank.core import files
from flyrank.core.arrays import Floats, Integers
from flyrank.core.collection.catalogue import Catalogue, Place
from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.originals import File, best_copy
from flyrank.core.collection.rows import Follower
from flyrank.core.concepts.records import Identity
from flyrank.core.runtime.settings import Settings
from flyrank.gateway.access import Access
from flyrank_protocol import api
from flyrank_protocol.errors import NotFound
from flyrank_protocol.messages import Frame

UNNAMED = "unnamed:"


class Library:
    def __init__(self, settings: Settings, access: Access) -> None:
        self.latest = Follower(settings.collection).latest
        self.catalogue = _mapped(Layout(settings.collection))
        self.sign = access.sign

    async def aside[T](self, work: Callable[..., T], *arguments: Any) -> T:
        """Long work on the catalogue, on a thread and a connection of its own."""

        def run() -> T:
            with closing(_mapped(self.catalogue.layout)) as catalogue:
                return work(catalogue, *arguments)

        return await asyncio.to_thread(run)

    def model(self) -> str:
        """Tells whose vectors these are. With no name, the first row stands for it."""
        rows = self.latest()
        if spec := rows.manifest.model:
            return spec.revision
        return UNNAMED + hashlib.sha256(rows.vectors[:1].tobytes()).hexdigest()[:16]

    def reads_text(self) -> bool:
        return self.latest().manifest.reads_text

    def newest(self) -> tuple[int, bytes]:
        return self.catalogue.newest(self.latest().last_item)

    def identities(self, items: list[int]) -> dict[int, tuple[Identity, bytes]]:
        if missing := set(items) - (found := self.catalogue.identities(items)).keys():
            raise _unknown(min(missing))
        return found

    def signatures(self, items: Iterable[int]) -> dict[int, str]:
        """Of those that have a picture to show."""
        places = self.catalogue.places(items)
        return {item: self.sign(item) for item, place in places.items() if place.has_file}

    def status(self) -> api.Status:
        rows = self.latest()
        return self.catalogue.status(rows.manifest, rows.count)

    def vectors(self, items: list[int]) -> Floats:
        rows = self.latest()
        found = rows.find(np.array(items, np.int64))
        if len(found) < len(items):
            raise _unknown(min(set(items) - set(rows.items[found].tolist())))
        return rows.floats(found)

    def results(self, items: Integers, scores: Floats) -> list[api.Result]:
        """Leaves out any item whose files went since it was ranked."""
        ids = items.tolist()
        places = self.catalogue.places(ids)
        ranked = zip(ids, scores.tolist(), strict=True)
        return [self._result(item, places[item], score) for item, score in ranked if item in places]

    def item(self, item: int) -> api.Item:
        if not (details := self.catalogue.details([item]).get(item)):
            raise _unknown(item)
        result = self._result(item, details.place, 0)
        return api.Item(
            item=item,
            path=result.path,
            paths=[files.readable(each.path) for each in self.catalogue.originals(item)],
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
        self.place(item)
        if not (originals := self.catalogue.originals(item)):
            raise NotFound(f"Item {item} was imported as a vector, and has no file.")
        # On a thread, since a network mount may take its time.
        if found := await asyncio.to_thread(best_copy, originals):
            return found
        path = files.readable(originals[0].path)
        raise NotFound(f"The file of item {item}, {path}, is out of reach.")

    async def frame(self, item: int) -> Frame:
        return self.frame_in(item, await self.file(item))

    def frame_in(self, item: int, file: File) -> Frame:
        return Frame(file.path, self.place(item).start, self.catalogue.position(item))

    def place(self, item: int) -> Place:
        if not (place := self.catalogue.places([item]).get(item)):
            raise _unknown(item)
        return place

    def _result(self, item: int, place: Place, score: float) -> api.Result:
        path, raw = files.as_text(place.path)
        signature = self.sign(item) if place.has_file else None
        return api.Result(item, path, score, signature, raw, *place.seconds, place.offline)


def _mapped(layout: Layout) -> Catalogue:
    """A ranking's items lie all over it, and reading would copy a page for each."""
    catalogue = Catalogue(layout)
    catalogue.database.execute(f"PRAGMA mmap_size = {2**31}")
    return catalogue


def _unknown(item: int) -> NotFound:
    return NotFound(f"The collection has no item {item}.")
