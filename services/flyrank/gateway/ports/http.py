"""The HTTP port: the API behind its access check, its description, and the page."""

import asyncio
import io
import logging
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import http, web
from aiohttp.abc import AbstractStreamWriter

from flyrank.gateway.access import Access
from flyrank.gateway.ports import openapi
from flyrank.gateway.ports.shared import CROWDED, GONE, Account, accept
from flyrank.gateway.room import Claim, Room, check_counts
from flyrank.gateway.routes.table import Attachment, Events, Media, OnDisk, Outcome, Route, find
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, Busy, FlyrankError, NotAllowed, Unauthorized

_PAGE = Path(__file__).parents[1] / "page"
_PAGE_FILES = {"/": "index.html"} | {f"/{file.name}": file.name for file in _PAGE.iterdir()}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_HEADERS = _HEADERS | {
    "Cache-Control": "private, max-age=86400",
    # No script runs. The origin stays, or the browser's own player could not load a video.
    "Content-Security-Policy": "sandbox allow-same-origin allow-downloads",
}
_QUIET_SECONDS = 75  # between requests, or within a body; proxies drop theirs after 60

log = logging.getLogger(__name__)


class HttpPort:
    def __init__(self, routes: list[Route], access: Access, room: Room, idle_seconds: float):
        self._routes, self._access, self._room = routes, access, room
        self._idle_seconds, self._quiet_seconds = idle_seconds, min(idle_seconds, _QUIET_SECONDS)
        self._description = openapi.describe(routes)

    @asynccontextmanager
    async def open(self, listener: socket.socket) -> AsyncIterator[None]:
        # No access log: signed URLs and search words are nobody else's business.
        options: dict[str, Any] = {"access_log": None, "keepalive_timeout": self._quiet_seconds}
        server = web.Server(self._handle, handler_cancellation=True)
        connection = partial(_Connection, server, loop=asyncio.get_running_loop(), **options)
        counted = (lambda: len(server.connections)), _crowded(), self._idle_seconds
        try:
            with closing(await accept(listener, "http", connection, *counted)):
                yield
        finally:
            server.pre_shutdown()
            await server.shutdown(1)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if request.method in ("GET", "HEAD"):
            if path in _PAGE_FILES:
                return web.FileResponse(_PAGE / _PAGE_FILES[path], headers=_HEADERS)
            if path == "/openapi.json":
                return _json(self._description)
        with Account("http") as account, closing(Claim(self._room)) as claim:
            route, names = find(self._routes, request.method, path)
            account.route = route
            self._check_access(request, route, names)
            arguments = route.arguments(names, request.query)
            if kind := route.types.get("body"):
                arguments["body"] = _decode(await self._read(request, claim), kind)
            return await _respond(request, await route.handler(**arguments), route.status)
        return _refusal(account.error) if account.error else web.Response(status=GONE)

    def _check_access(self, request: web.BaseRequest, route: Route, names: dict[str, str]) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        signature = request.query.get("signature") if route.access == "signature" else None
        subject = names.get("item") or names.get("query", "")
        if not (
            route.access == "open"
            or (scheme.lower() == "bearer" and self._access.admits(token.strip()))
            or (signature and self._access.admits_to(subject, signature))
        ):
            raise Unauthorized("This needs the access token from the link that the server printed.")

    async def _read(self, request: web.BaseRequest, claim: Claim) -> bytes:
        claim.ask(request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = io.BytesIO()
        try:
            while not request.content.at_eof():
                async with asyncio.timeout(self._quiet_seconds):
                    body.write(await request.content.readany())
                claim.ask(body.tell())  # it may be compressed, or have no stated length
        except (web.RequestPayloadError, http.HttpProcessingError, TimeoutError) as error:
            raise BadInput("The body is cut short, or wrongly encoded.") from error
        return body.getvalue()


class _Connection(web.RequestHandler):
    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Left to itself, aiohttp would quote a malformed request in its reply and in the log."""
        if status != BadInput.status:
            return super().handle_error(request, status, exc, message)
        response = _refusal(BadInput("The request is not valid HTTP, or has a line of over 8 KB."))
        response.force_close()
        return response


def _decode(body: bytes, kind: Any) -> Any:
    if kind is bytes:
        return body
    check_counts(body.count(b","), body.count(b"{"))
    try:
        return msgspec.json.decode(body or b"null", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if body and isinstance(error, msgspec.ValidationError):
            raise BadInput(f"The body is not valid: {error}.") from error
        cause = str(error) if body else "it is empty"
        if b"NaN" in body or b"Infinity" in body:  # as Python's json module writes them
            cause = "numbers cannot be NaN or infinite"
        raise BadInput(f"The body is not valid JSON: {cause}.") from error


async def _respond(request: web.BaseRequest, outcome: Outcome, status: int) -> web.StreamResponse:
    match outcome:
        case None:
            return web.Response(status=status, headers=_HEADERS)
        case Media():
            return _media(request, outcome)
        case OnDisk(path, media_type):
            return _ThisFile(
                os.fsdecode(path), headers={"Content-Type": media_type, **_MEDIA_HEADERS}
            )
        case Attachment(chunks, media_type, name):
            disposition = {"Content-Disposition": f'attachment; filename="{name}"'}
            return await _stream(request, chunks, {"Content-Type": media_type, **disposition})
        case Events(rankings):
            headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
            return await _stream(request, _as_events(rankings), headers)
    return _json(outcome, status)


def _json(body: object, status: int = 200) -> web.Response:
    content = msgspec.json.encode(body)
    return web.Response(
        body=content, status=status, content_type="application/json", headers=_HEADERS
    )


def _media(request: web.BaseRequest, media: Media) -> web.Response:
    content, media_type = media
    if not media_type.startswith(("image/", "video/")):
        return web.Response(body=content, headers={"Content-Type": media_type, **_HEADERS})
    headers = {"Content-Type": media_type, "Accept-Ranges": "bytes", **_MEDIA_HEADERS}
    try:
        start, end, _ = request.http_range.indices(len(content))
    except ValueError:
        start = end = 0
    if "Range" not in request.headers or start >= end:
        return web.Response(body=content, headers=headers)
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
    return web.Response(body=content[start:end], status=206, headers=headers)


class _ThisFile(web.FileResponse):
    """Left to itself, aiohttp would send a.jpg.gz for a.jpg."""

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        headers = request.headers.copy()
        headers.popall("Accept-Encoding", None)
        return await super().prepare(request.clone(headers=headers))


async def _as_events(rankings: AsyncGenerator[api.Ranking | None]) -> AsyncGenerator[bytes]:
    async with aclosing(rankings):
        async for each in rankings:
            yield b"event: ranking\ndata: %s\n\n" % msgspec.json.encode(each) if each else b":\n\n"


async def _stream(
    request: web.BaseRequest, chunks: AsyncGenerator[bytes], headers: dict[str, str]
) -> web.StreamResponse:
    response = web.StreamResponse(headers=_HEADERS | headers)
    async with aclosing(chunks):
        await response.prepare(request)
        try:
            async for chunk in chunks:
                await response.write(chunk)
        except BaseException as error:
            if request.transport:  # so that a part cannot pass for the whole
                request.transport.abort()
            if isinstance(error, FlyrankError):
                log.warning("an export was cut off: %s", error)
            raise
    return response


def _refusal(error: FlyrankError) -> web.Response:
    response = _json(api.ErrorReply(api.Problem.of(error)), error.status)
    if isinstance(error, Unauthorized):
        response.headers["WWW-Authenticate"] = "Bearer"
    elif isinstance(error, Busy):
        response.headers["Retry-After"] = str(error.retry_after)
    elif isinstance(error, NotAllowed):
        response.headers["Allow"] = ", ".join(error.allowed)
    return response


def _crowded() -> bytes:
    """A whole reply, for a connection whose request is not even read."""
    body = msgspec.json.encode(api.ErrorReply(api.Problem.of(CROWDED)))
    headers = f"Retry-After: {CROWDED.retry_after}\r\nContent-Length: {len(body)}\r\n"
    headers += "Content-Type: application/json\r\nConnection: close\r\n"
    return f"HTTP/1.1 429 Too Many Requests\r\n{headers}\r\n".encode() + body
