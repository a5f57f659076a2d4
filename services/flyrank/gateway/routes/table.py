"""What every handler is made of."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, TypeVar

import msgspec
from aiohttp import web

from flyrank_protocol import api
from flyrank_protocol.errors import BadInput

T = TypeVar("T")

MEDIA_HEADERS = {
    "Cache-Control": "private, max-age=86400",
    # No script runs. The origin stays, or the browser's own player could not load a video.
    "Content-Security-Policy": "sandbox allow-same-origin allow-downloads",
}


class Route(NamedTuple):
    method: str
    path: str
    handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    reply: type | str | None  # a JSON body's type, or another body's media type
    body: type | str | None = None
    parameters: type | None = None
    status: int = 200
    access: Literal["token", "signature", "open"] = "token"


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body), status=status, content_type="application/json"
    )


def jpeg_response(jpeg: bytes) -> web.Response:
    return web.Response(body=jpeg, content_type="image/jpeg", headers=MEDIA_HEADERS)


def parameters(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query), kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"The parameters are not valid: {error}.") from error


async def read_bytes(request: web.Request) -> bytes:
    if (request.content_length or 0) > api.MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(api.MAX_BODY_BYTES, request.content_length or 0)
    return await request.read()


async def read(request: web.Request, kind: type[T], if_empty: bytes = b"") -> T:
    body = await read_bytes(request) or if_empty
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"The body is not valid: {error}.") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if b"NaN" in body or b"Infinity" in body:  # as Python's json module writes them
            raise BadInput(
                "The body is not valid JSON: numbers cannot be NaN or infinite."
            ) from None
        raise BadInput(f"The body is not valid JSON ({error}).") from error
