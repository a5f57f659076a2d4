"""A gateway's two ports, for thousands of requests at once."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing, suppress
from typing import Any, NoReturn, Protocol

import aiohttp
import msgpack
import msgspec
from yarl import URL

from flyrank_protocol import api, stream
from flyrank_protocol.errors import Busy, Unavailable, from_code
from flyrank_protocol.limits import MAX_BODY_BYTES

Body = msgspec.Struct | None


class _Reply(msgspec.Struct):
    id: int | None = None
    body: msgspec.Raw = msgspec.Raw()
    more: bool = False
    error: api.Problem | None = None
    retry_after: int | None = None


class Link(Protocol):
    async def call(self, method: str, path: str, body: Body, kind: Any) -> Any: ...

    def events(self, path: str, kind: Any) -> AsyncGenerator[Any]: ...

    def spelt_out(self, method: str, path: str, body: Body) -> bytes:
        """All that a new connection would send, for a client that misbehaves."""


@asynccontextmanager
async def open_link(url: URL, token: str) -> AsyncIterator[Link]:
    if url.scheme == "tcp":
        try:
            reader, writer = await asyncio.open_connection(url.host, url.port)
        except OSError as error:
            raise Unavailable(f"{url} cannot be reached ({error}).") from error
        with closing(TcpLink(reader, writer, token)) as link:
            yield link
    else:
        headers, connector = {"Authorization": f"Bearer {token}"}, aiohttp.TCPConnector(limit=0)
        timeout = aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(
            headers=headers, connector=connector, timeout=timeout
        ) as session:
            yield HttpLink(session, url, token)


class HttpLink:
    def __init__(self, session: aiohttp.ClientSession, url: URL, token: str) -> None:
        self._session, self._url, self._token = session, url, token
        self._base = str(url).rstrip("/")

    async def call(self, method: str, path: str, body: Body, kind: Any) -> Any:
        async with self._response(method, path, body) as response:
            content = await response.read()
        return content if kind is bytes else msgspec.json.decode(content or b"null", type=kind)

    async def events(self, path: str, kind: Any) -> AsyncGenerator[Any]:
        async with self._response("GET", path, None) as response:
            while line := await response.content.readline(max_line_length=MAX_BODY_BYTES):
                if line.startswith(b"data: "):
                    yield msgspec.json.decode(line[6:], type=kind)

    def spelt_out(self, method: str, path: str, body: Body) -> bytes:
        content = msgspec.json.encode(body) if body else b""
        target = self._url.raw_path.rstrip("/") + path
        head = f"{method} {target} HTTP/1.1\r\nHost: {self._url.raw_host}\r\n"
        head += f"Authorization: Bearer {self._token}\r\nContent-Length: {len(content)}\r\n\r\n"
        return head.encode() + content

    @asynccontextmanager
    async def _response(
        self, method: str, path: str, body: Body
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url, content = URL(self._base + path, encoded=True), body and msgspec.json.encode(body)
        try:
            async with self._session.request(
                method, url, data=content, allow_redirects=False
            ) as response:
                if response.status >= 300:
                    problem = msgspec.json.decode(await response.read(), type=api.ErrorReply).error
                    _refuse(problem, response.headers.get("Retry-After"))
                yield response
        except (aiohttp.ClientError, msgspec.DecodeError) as error:
            raise Unavailable(f"The request failed ({error}).") from error


class TcpLink:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, token: str):
        self._writer, self._hello = writer, msgspec.msgpack.encode(stream.Hello(token))
        self._ids = itertools.count()
        self._replies: dict[int | None, asyncio.Queue[_Reply]] = {}
        self._end: _Reply | None = None
        self._reading = asyncio.create_task(self._read(reader))
        writer.write(self._hello)

    async def call(self, method: str, path: str, body: Body, kind: Any) -> Any:
        async with aclosing(self._ask(method, path, body, kind)) as replies:
            return await anext(replies)

    def events(self, path: str, kind: Any) -> AsyncGenerator[Any]:
        return self._ask("GET", path, None, kind)

    def spelt_out(self, method: str, path: str, body: Body) -> bytes:
        return self._hello + msgspec.msgpack.encode(stream.Request(0, method, path, body))

    def close(self) -> None:
        self._reading.cancel()
        self._writer.close()

    async def _ask(self, method: str, path: str, body: Body, kind: Any) -> AsyncGenerator[Any]:
        asked, more = next(self._ids), True
        replies = self._replies[asked] = asyncio.Queue()
        self._send(stream.Request(asked, method, path, body))
        try:
            while more:
                reply = self._end or await replies.get()
                more = reply.more
                if reply.error:
                    _refuse(reply.error, reply.retry_after)
                yield msgspec.msgpack.decode(reply.body, type=kind) if reply.body else None
        finally:
            del self._replies[asked]
            if more:
                self._send(stream.Request(asked, cancel=True))

    def _send(self, request: stream.Request) -> None:
        if not self._end:
            self._writer.write(msgspec.msgpack.encode(request))

    async def _read(self, reader: asyncio.StreamReader) -> None:
        """Only finds where each reply ends. Unpacking all results would slow the sender down."""
        unpacker, held, start = msgpack.Unpacker(), bytearray(), 0
        last = _Reply(error=api.Problem("unavailable", "The server closed the connection."))
        with suppress(OSError, ValueError, msgspec.DecodeError):
            while data := await reader.read(2**18):
                unpacker.feed(data)
                held += data
                with suppress(msgpack.OutOfData):
                    while True:
                        unpacker.skip()
                        size, start = unpacker.tell() - start, unpacker.tell()
                        reply = msgspec.msgpack.decode(held[:size], type=_Reply)
                        del held[:size]
                        if reply.id in self._replies:
                            self._replies[reply.id].put_nowait(reply)
                        elif reply.id is None and reply.error:
                            last = reply
        self._end = last
        for replies in self._replies.values():
            replies.put_nowait(last)


def _refuse(problem: api.Problem, retry_after: object) -> NoReturn:
    if problem.code == Busy.code and not retry_after:
        raise Unavailable("A refusal did not say when to try again.")
    raise from_code(problem.code, problem.message)
