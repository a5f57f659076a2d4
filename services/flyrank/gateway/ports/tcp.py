"""The TCP port: any number of requests at once on a connection, told apart by their ids."""

import asyncio
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing, suppress
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from flyrank.gateway.access import Access
from flyrank.gateway.ports.shared import CROWDED, GONE, LINGER_SECONDS, Account, accept
from flyrank.gateway.ports.unpacking import CHUNK_BYTES, Unpacking
from flyrank.gateway.room import Claim, Room
from flyrank.gateway.routes.table import Attachment, Events, Media, OnDisk, Outcome, Route, find
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, Busy, FlyrankError, NotFound, Unauthorized
from flyrank_protocol.limits import MAX_REQUESTS_AT_ONCE
from flyrank_protocol.stream import Hello, Reply, Request

Id = int | str

_HELLO_BYTES, _HELLO_SECONDS = 256, 10
_MAP_OF_ONE = b"\x81", b"\xde", b"\xdf"  # some libraries write a long form
_NO_TOKEN = 'The first message must be {"token": …}, with the token of the server\'s link.'
_MOST_PATH_CHARACTERS = 8190  # as over HTTP


class TcpPort:
    def __init__(self, routes: list[Route], access: Access, room: Room, idle_seconds: float):
        self._routes, self._access, self._room = routes, access, room
        self._idle_seconds = idle_seconds
        self._writers: set[asyncio.StreamWriter] = set()

    @asynccontextmanager
    async def open(self, listener: socket.socket) -> AsyncIterator[None]:
        def protocol() -> asyncio.BaseProtocol:
            return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._serve)

        refusal = msgspec.msgpack.encode(_refusal(None, CROWDED))
        counted = (lambda: len(self._writers)), refusal, self._idle_seconds
        with closing(await accept(listener, "tcp", protocol, *counted)):
            yield

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        requests = _Requests(self._routes, writer)
        try:
            with (
                Account("tcp") as account,
                closing(requests),
                closing(Unpacking(self._room)) as cut,
            ):
                await self._read(reader, cut, requests)
            if account.error:
                writer.write(msgspec.msgpack.encode(_refusal(None, account.error)))
                writer.write_eof()
                async with asyncio.timeout(LINGER_SECONDS):
                    while await reader.read(CHUNK_BYTES):
                        pass
        except OSError, asyncio.CancelledError:  # asyncio would log even a cancellation
            pass
        finally:
            self._writers.remove(writer)
            writer.transport.abort()

    async def _read(self, reader: asyncio.StreamReader, cut: Unpacking, to: _Requests) -> None:
        known = False
        async with asyncio.timeout(min(_HELLO_SECONDS, self._idle_seconds)) as patience:
            while data := await reader.read(CHUNK_BYTES if known else _HELLO_BYTES):
                # A stranger gets no further than this, and so can make us hold next to nothing.
                if not known and not cut.size and not data.startswith(_MAP_OF_ONE):
                    raise Unauthorized(_NO_TOKEN)
                for message, claim in cut.feed(data):
                    if known:
                        await to.take(message, claim)
                    else:
                        claim.close()
                        self._check_hello(message)
                        known = True
                    del message  # or an idle connection would hold its last upload
                if not known and cut.size >= _HELLO_BYTES:
                    raise Unauthorized(_NO_TOKEN)
                if known:  # only a message that is half sent has a deadline
                    now = asyncio.get_running_loop().time()
                    patience.reschedule(now + self._idle_seconds if cut.size else None)
                await asyncio.sleep(0)  # or one who always has more to send would have every turn

    def _check_hello(self, message: Any) -> None:
        with suppress(msgspec.ValidationError):
            if self._access.admits(msgspec.convert(message, Hello).token):
                return
        raise Unauthorized(_NO_TOKEN)


class _Requests:
    """Those of one connection. They end with it."""

    def __init__(self, routes: list[Route], writer: asyncio.StreamWriter) -> None:
        self._routes, self._writer = routes, writer
        self._running: dict[Id, asyncio.Task[None]] = {}
        self._writing = asyncio.Lock()

    async def take(self, message: Any, claim: Claim) -> None:
        try:
            request = _converted(message, Request, "message")
            if request.cancel:
                claim.close()
                if task := self._running.pop(request.id, None):
                    task.cancel()
                    await self._send(Reply(request.id, GONE))
                return
            if request.id in self._running:
                raise BadInput("A request with this id is still being answered.")
            if len(self._running) >= MAX_REQUESTS_AT_ONCE:
                raise Busy(f"This connection has {MAX_REQUESTS_AT_ONCE:,} requests under way.")
        except FlyrankError as error:
            claim.close()
            given = message.get("id") if isinstance(message, dict) else None
            await self._send(_refusal(given if type(given) in (int, str) else None, error))
            return
        task = self._running[request.id] = asyncio.create_task(self._answer(request))
        task.add_done_callback(lambda _: claim.close())

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        self._running.clear()

    async def _answer(self, request: Request) -> None:
        last = Reply(request.id, GONE)
        with Account("tcp") as account:
            if len(request.path) > _MOST_PATH_CHARACTERS:
                raise BadInput(f"The path is over {_MOST_PATH_CHARACTERS:,} characters long.")
            path, _, parameters = request.path.partition("?")
            route, names = find(self._routes, request.method, path)
            account.route = route
            arguments = route.arguments(names, dict(parse_qsl(parameters, keep_blank_values=True)))
            if kind := route.types.get("body"):
                arguments["body"] = _converted(request.body, kind, "body")
            last = await self._respond(request.id, await route.handler(**arguments), route.status)
        with suppress(OSError):
            await self._send(_refusal(request.id, account.error) if account.error else last)
        self._running.pop(request.id, None)

    async def _respond(self, asked: Id, outcome: Outcome, status: int) -> Reply:
        """Sends all but the last reply."""
        parts: AsyncGenerator[Any]
        match outcome:
            case Media(content, media_type):
                return Reply(asked, status, content, media_type)
            case OnDisk(path, media_type):
                parts, kind = _chunks_of(path), media_type
            case Attachment(parts, kind):
                pass
            case Events(parts):
                kind = ""
            case _:
                return Reply(asked, status, outcome)
        async with aclosing(parts):
            async for part in parts:
                if part:
                    await self._send(Reply(asked, status, part, kind or None, more=True))
        return Reply(asked, status)

    async def _send(self, reply: Reply) -> None:
        """In turns, so that a client that does not read has one reply buffered, not all."""
        async with self._writing:
            await self._writer.drain()
            self._writer.write(msgspec.msgpack.encode(reply))


def _converted(value: Any, kind: Any, what: str) -> Any:
    if kind is bytes and isinstance(value, str):
        return value.encode()
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"The {what} is not valid: {error}.") from error


async def _chunks_of(path: bytes) -> AsyncGenerator[bytes]:
    try:
        with await asyncio.to_thread(open, path, "rb") as file:
            while chunk := await asyncio.to_thread(file.read, 2**20):
                yield chunk
    except OSError as error:
        raise NotFound(f"The file cannot be read ({error.strerror}).") from error


def _refusal(asked: Id | None, error: FlyrankError) -> Reply:
    retry_after = error.retry_after if isinstance(error, Busy) else None
    return Reply(asked, error.status, error=api.Problem.of(error), retry_after=retry_after)
