import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from flyrank.core.collection.manifest import Layout
from flyrank.core.runtime import logs
from flyrank.core.runtime.capacity import cores
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, end_on_bug, timed
from flyrank.core.web import Later
from flyrank.fetcher import pictures
from flyrank.fetcher.downloader import Downloader
from flyrank_protocol.api import has_area
from flyrank_protocol.errors import Unusable
from flyrank_protocol.messages import (
    Cancel,
    Decode,
    Download,
    Downloaded,
    EmbedPixels,
    Failed,
    Fetch,
    Frame,
    Made,
    MakeClip,
    MakePicture,
    Message,
)

Work = Download | Decode | MakePicture | MakeClip

_KEPT_SIDE = 800  # enough to crop an example later, or to embed it with another model

log = logging.getLogger(__name__)


class Fetcher(Service[Work]):
    """Downloads on an event loop, many at once, and decodes on a few threads."""

    accepts = Download, Decode, MakePicture, MakeClip

    def __init__(self, settings: Settings, send: Send) -> None:
        self._send = send
        self._spec = Layout(settings.collection).read_manifest().model
        self._decoders = ThreadPoolExecutor(max(cores() // settings.fetchers, 2))
        self._featurizers = settings.named("featurizer")
        self._decode_seconds = settings.decode_seconds
        self._decoding: dict[int, tuple[float, str]] = {}  # since when and for whom, by thread
        self._wanted: set[tuple[str, int]] = set()  # jobs wait here for a thread, not in the queue
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

        async def make_downloader() -> Downloader:
            return Downloader(settings)

        self._downloader = self._start(make_downloader()).result()

    def fault(self, job: Work) -> str | None:
        frame = getattr(job, "frame", None) or getattr(job, "image", None)
        if isinstance(frame, Frame) and b"\0" in frame.path:
            return "its path is no path"
        if isinstance(job, Fetch) and not (self._spec and has_area(job.crop)):
            return "it needs a model, and a crop with some area"
        if isinstance(job, Fetch) and job.featurizer not in self._featurizers:
            return "it names no featurizer that there is"
        return None

    def tick(self) -> None:
        """A thread cannot be stopped. The gateway finds out which picture it was."""
        for since, query in list(self._decoding.values()):
            if time.monotonic() - since > self._decode_seconds:
                with logs.about(query):
                    log.error("stopping, because a picture has hung its decoder")
                os._exit(1)

    def handle(self, jobs: list[Work]) -> None:
        for job in jobs:
            self._wanted.add((job.query, job.job))
            self._start(self._answer(job))

    def notice(self, message: Message) -> None:
        if isinstance(message, Cancel):
            self._wanted.discard((message.query, message.job))

    def _start[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda done: done.exception() and end_on_bug(done.exception()))
        return future

    async def _on_a_thread(self, work: Callable[..., None], job: Work, *more: object) -> None:
        queued = time.perf_counter()

        def watched() -> None:
            if (job.query, job.job) not in self._wanted:
                return
            job.seconds["queue_wait_fetcher"] += time.perf_counter() - queued
            self._decoding[threading.get_ident()] = time.monotonic(), job.query
            try:
                work(job, *more)
            finally:
                del self._decoding[threading.get_ident()]

        await self._loop.run_in_executor(self._decoders, watched)

    async def _answer(self, job: Work) -> None:
        try:
            if isinstance(job, MakePicture | MakeClip):
                await self._on_a_thread(self._make, job)
            else:
                data = job.image if isinstance(job, Decode) else await self._download(job)
                await self._on_a_thread(self._decode, job, data)
        except Unusable as error:
            self._send(Failed(str(error), error.cause, isinstance(error, Later), **job.envelope()))
        finally:
            self._wanted.discard((job.query, job.job))

    async def _download(self, job: Download) -> bytes:
        data, retry_after = b"", None
        try:
            with timed("download", job):
                data = await self._downloader.get(job.url)
            return data
        except Later as later:
            retry_after = later.seconds
            raise
        finally:
            self._send(Downloaded(job.job, len(data), retry_after))

    def _decode(self, job: Fetch, image: bytes | Frame) -> None:
        assert self._spec
        with timed("decode", job):
            picture = pictures.example(image, job.crop, self._spec)
            pixels = picture.model_pixels(self._spec)
            jpeg = picture.jpeg(_KEPT_SIDE) if job.keep else None
        self._send(EmbedPixels(pixels, jpeg, job.featurizer, **job.envelope()))

    def _make(self, job: MakePicture | MakeClip) -> None:
        with timed("clip" if isinstance(job, MakeClip) else "thumbnail", job):
            if isinstance(job, MakeClip):
                content = pictures.clip(job.frame, job.milliseconds)
            else:
                content = pictures.jpeg(job.frame, job.side)
        self._send(Made(content, **job.envelope()))
