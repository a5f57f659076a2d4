"""What a client is shown of an item: its thumbnail, preview or clip, made by a fetcher."""

import asyncio

from flyrank.core.runtime.settings import Settings
from flyrank.gateway.dispatch.workers import Workers
from flyrank.gateway.items.library import Library
from flyrank.gateway.items.shelf import Shelf
from flyrank_protocol import api
from flyrank_protocol.errors import NotFound, Unusable
from flyrank_protocol.messages import Made, MakeClip, MakePicture

_JPEG_END = b"\xff\xd9"
_PREVIEW_SIDE = 2048
_CLIP_MILLISECONDS = 6000
_KEPT_CLIPS = 8  # a player asks for one in several ranges
_THUMBNAILS_AT_ONCE = 8  # so that a page of them cannot queue up ahead of a query's examples


class Pictures:
    def __init__(self, settings: Settings, library: Library, workers: Workers) -> None:
        self._library, self._workers = library, workers
        folder = library.catalogue.layout.thumbnails
        self._thumbnails = Shelf(folder, settings.thumbnail_megabytes * 10**6)
        self._thumbnail_slots = asyncio.Semaphore(_THUMBNAILS_AT_ONCE)
        self._clips: dict[int, bytes] = {}

    async def thumbnail(self, item: int) -> bytes:
        self._library.place(item)
        path = self._library.catalogue.layout.thumbnail(item)
        if (jpeg := await asyncio.to_thread(self._thumbnails.get, path)).endswith(_JPEG_END):
            return jpeg
        async with self._thumbnail_slots:
            file = await self._library.file(item)
            job = MakePicture(self._library.frame_in(item, file), api.THUMBNAIL_SIDE)
            jpeg = await self._make(item, "thumbnail", job)
        if file.as_indexed:
            await asyncio.to_thread(self._thumbnails.put, path, jpeg)
        return jpeg

    async def preview(self, item: int) -> bytes:
        return await self._make(
            item, "preview", MakePicture(await self._library.frame(item), _PREVIEW_SIDE)
        )

    async def clip(self, item: int) -> bytes:
        if (frame := await self._library.frame(item)).start is None:
            raise NotFound(f"Item {item} is not a moment of a video.")
        if not (clip := self._clips.get(item)):
            clip = await self._make(item, "clip", MakeClip(frame, _CLIP_MILLISECONDS))
            self._clips = dict([*self._clips.items(), (item, clip)][-_KEPT_CLIPS:])
        return clip

    async def _make(self, item: int, what: str, job: MakePicture | MakeClip) -> bytes:
        try:
            return (await self._workers.ask(job, Made)).content
        except Unusable as error:
            raise Unusable(f"Item {item} has no {what}: {error}.") from error
