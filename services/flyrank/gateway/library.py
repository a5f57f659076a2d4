"""The collection as clients see it: items, never rows."""

import asyncio
import hashlib
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, TypeVar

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
from flyrank.gateway.shelf import Shelf
from flyrank.gateway.workers import Workers
from flyrank_protocol import api
from flyrank_protocol.errors import NotFound, Unusable
from flyrank_protocol.messages import Frame, Made, MakeClip, MakePicture

T = TypeVar("T")

UNNAMED = "unnamed:"
_JPEG_END = b"\xff\xd9"
_PREVIEW_SIDE = 2048
_CLIP_MILLISECONDS = 6000
_KEPT_CLIPS = 8  # a player asks for one in several ranges
_THUMBNAILS_AT_ONCE = 8  # so that a page of them cannot queue up ahead of a query's examples


class Library:
    def __init__(self, settings: Settings, access: Access, workers: Workers) -> None:
        self.latest = Follower(settings.collection).latest
        layout = Layout(settings.collection)
        self.catalogue = _mapped(layout)
        self._thumbnails = Shelf(layout.thumbnails, settings.thumbnail_megabytes * 10**6)
        self.sign = access.sign
        self._clips: dict[int, bytes] = {}
        self._workers = workers
        self._thumbnail_slots = asyncio.Semaphore(_THUMBNAILS_AT_ONCE)

    async def aside(self, work: Callable[..., T], *arguments: Any) -> T:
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
        spec = self.latest().manifest.model
        return bool(spec and spec.text_length)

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
        self._place(item)
        if not (originals := self.catalogue.originals(item)):
            raise NotFound(f"Item {item} was imported as a vector, and has no file.")
        # On a thread, since a network mount may take its time.
        if found := await asyncio.to_thread(best_copy, originals):
            return found
        path = files.readable(originals[0].path)
        raise NotFound(f"The file of item {item}, {path}, is out of reach.")

    async def thumbnail(self, item: int) -> bytes:
        self._place(item)
        path = self.catalogue.layout.thumbnail(item)
        if (jpeg := await asyncio.to_thread(self._thumbnails.get, path)).endswith(_JPEG_END):
            return jpeg
        async with self._thumbnail_slots:
            file = await self.file(item)
            job = MakePicture(self._frame(item, file), api.THUMBNAIL_SIDE)
            jpeg = await self._make(item, "thumbnail", job)
        if file.as_indexed:
            await asyncio.to_thread(self._thumbnails.put, path, jpeg)
        return jpeg

    async def preview(self, item: int) -> bytes:
        return await self._make(item, "preview", MakePicture(await self.frame(item), _PREVIEW_SIDE))

    async def clip(self, item: int) -> bytes:
        if (frame := await self.frame(item)).start is None:
            raise NotFound(f"Item {item} is not a moment of a video.")
        if not (clip := self._clips.get(item)):
            clip = await self._make(item, "clip", MakeClip(frame, _CLIP_MILLISECONDS))
            self._clips = dict([*self._clips.items(), (item, clip)][-_KEPT_CLIPS:])
        return clip

    async def frame(self, item: int) -> Frame:
        return self._frame(item, await self.file(item))

    def _frame(self, item: int, file: File) -> Frame:
        return Frame(file.path, self._place(item).start, self.catalogue.position(item))

    async def _make(self, item: int, what: str, job: MakePicture | MakeClip) -> bytes:
        try:
            return (await self._workers.ask(job, Made)).content
        except Unusable as error:
            raise Unusable(f"Item {item} has no {what}: {error}.") from error

    def _place(self, item: int) -> Place:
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
