import asyncio
import io
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, TypeVar

from flyrank.core.collection.manifest import Layout
from flyrank.core.media import formats, photos
from flyrank.core.media.picture import Picture
from flyrank.core.runtime.device import cores
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, end_on_bug, timed
from flyrank.fetcher.downloader import Downloader, Refused
from flyrank_protocol.errors import Unusable
from flyrank_protocol.messages import (
    Decode,
    Download,
    Downloaded,
    EmbedPixels,
    Failed,
    MakeThumbnail,
    Thumbnail,
)

Fetch = Download | Decode | MakeThumbnail
T = TypeVar("T")


class Fetcher(Service[Fetch]):
    """Downloads on an event loop, many at once, and decodes on a few threads."""

    accepts = Download, Decode, MakeThumbnail

    def __init__(self, settings: Settings, send: Send) -> None:
        self._send = send
        self._spec = Layout(settings.collection).read_manifest().model
        self._decoders = ThreadPoolExecutor(max(cores() // settings.fetchers, 2))
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

        async def make_downloader() -> Downloader:
            return Downloader(settings)

        self._downloader = self._start(make_downloader()).result()

    def handle(self, jobs: list[Fetch]) -> None:
        for job in jobs:
            self._start(self._answer(job))

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda done: done.exception() and end_on_bug(done.exception()))
        return future

    async def _answer(self, job: Fetch) -> None:
        try:
            if isinstance(job, MakeThumbnail):
                await self._loop.run_in_executor(self._decoders, self._thumbnail, job)
            else:
                data = job.image if isinstance(job, Decode) else await self._download(job)
                await self._loop.run_in_executor(self._decoders, self._decode, job, data)
        except Unusable as error:
            again = isinstance(error, Refused) and error.retry_after is not None
            self._send(Failed(job=job.job, seconds=job.seconds, reason=str(error), again=again))

    async def _download(self, job: Download) -> bytes:
        data, retry_after = b"", None
        try:
            with timed("download", job):
                data = await self._downloader.get(job.url)
            return data
        except Refused as refusal:
            retry_after = refusal.retry_after
            raise
        finally:
            self._send(Downloaded(job.job, len(data), retry_after))

    def _decode(self, job: Fetch, data: bytes) -> None:
        assert self._spec
        with timed("decode", job):
            pixels = photos.for_model(io.BytesIO(data), self._spec).model_pixels(self._spec)
        self._send(EmbedPixels(job=job.job, seconds=job.seconds, pixels=pixels))

    def _thumbnail(self, job: MakeThumbnail) -> None:
        try:
            with timed("thumbnail", job), open(job.path, "rb") as file:
                jpeg = _picture(file, job).thumbnail()
        except OSError as error:
            raise Unusable(f"the file cannot be read ({error.strerror})") from error
        self._send(Thumbnail(job=job.job, seconds=job.seconds, jpeg=jpeg))


def _picture(file: BinaryIO, job: MakeThumbnail) -> Picture:
    if job.start is None:
        return photos.for_thumbnail(file)
    formats.require("av")
    from flyrank.core.media.video import moments

    return moments.picture_at(file, job.start, job.position)
