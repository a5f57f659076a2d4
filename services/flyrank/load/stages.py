"""Drives one worker, by standing in for its neighbours on the bus."""

import asyncio
import io
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

import numpy as np
from aiohttp import web
from msgspec.structs import replace

from flyrank.core.collection.rows import Rows
from flyrank.core.media import photos
from flyrank.load import made
from flyrank_protocol import messages
from flyrank_protocol.errors import BadInput, Unusable
from flyrank_protocol.messages import Heartbeat, Job, Request, Usage
from flyrank_protocol.sockets import Bus, Socket, drain

_NEXT = {"fetcher-1": "featurizer", "trainer": "ranker"}  # the others answer the gateway
_TICKS = _CROSSES = 10
_VECTORS = 2048


class Stage:
    def __init__(self, name: str, bus: Bus, job: Callable[[int], Request]) -> None:
        self.ready = asyncio.Event()
        self._name, self._bus, self._job = name, bus, job
        self._awaited: dict[int, asyncio.Future[Job]] = {}
        self._usage = Usage()

    async def send(self, number: int) -> bool:
        reply = self._awaited[number] = asyncio.get_running_loop().create_future()
        self._bus.push(self._name, replace(self._job(number), job=number))
        try:
            if isinstance(answer := await reply, messages.Failed):
                raise Unusable(answer.reason)
            return True
        finally:
            del self._awaited[number]
            if reply.cancelled():
                self._bus.push(self._name, messages.Cancel(number))

    async def usage(self) -> Usage:
        return self._usage

    def read(self, inbox: Socket) -> None:
        for message in drain(inbox):
            if isinstance(message, Heartbeat):
                self._usage = message.usage
                self.ready.set()
            elif isinstance(message, Job) and (reply := self._awaited.get(message.job)):
                with suppress(asyncio.InvalidStateError):  # given up on just now
                    reply.set_result(message)


@asynccontextmanager
async def stand_in(name: str, work: str, folder: Path, rows: Rows) -> AsyncIterator[Stage]:
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(_image_server()) if work == "download" else ""
        roles = filter(None, ["gateway", _NEXT.get(name)])
        buses = [stack.enter_context(closing(Bus(folder, role))) for role in roles]
        stage = Stage(name, buses[0], _jobs(name, work, rows, url))
        for inbox in (each for bus in buses for each in bus.inboxes):
            loop.add_reader(inbox.fileno(), stage.read, inbox)
            stack.callback(loop.remove_reader, inbox.fileno())
            stage.read(inbox)
        yield stage


def _jobs(name: str, work: str, rows: Rows, url: str) -> Callable[[int], Request]:
    if work == "item":
        vectors = rows.vectors[rows.sample(_VECTORS)].astype(np.float32)

        def some(first: int, count: int) -> bytes:
            return vectors.take(range(first, first + count), axis=0, mode="wrap").tobytes()

        if name == "ranker":
            return lambda n: messages.Select(some(n, 1), 0, b"", 100)
        return lambda n: messages.Train(
            some(n, 1), some(n + 1, _TICKS), some(n + 1 + _TICKS, _CROSSES), [], b"", 100
        )
    if not (spec := rows.manifest.model):
        raise BadInput(f"The collection has no model, so the {name} has no work.")
    if work == "text":
        if not spec.text_length:
            raise BadInput("The collection has no model that takes --work text.")
        return lambda n: messages.EmbedText(made.text(n))
    if work == "download":
        return lambda n: messages.Download(f"{url}/{n}")
    if name == "featurizer":
        pixels = photos.for_model(io.BytesIO(made.jpeg(0)), spec).model_pixels(spec)
        return lambda _: messages.EmbedPixels(pixels)
    return lambda n: messages.Decode(made.jpeg(n))


@asynccontextmanager
async def _image_server() -> AsyncIterator[str]:
    async def picture(request: web.BaseRequest) -> web.Response:
        return web.Response(body=made.jpeg(hash(request.path)), content_type="image/jpeg")

    runner = web.ServerRunner(web.Server(picture, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener, backlog=1024).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        await runner.cleanup()
