"""What the provider's client and the downloads both need from HTTP."""

import io
import time
from email.utils import parsedate_to_datetime

from aiohttp import ClientResponse
from yarl import URL

from flyrank_protocol.errors import Unusable

DOWNLOAD_SECONDS = 20
URL_CHARACTERS = 8192
_DEFAULT_RETRY_SECONDS = 5.0


class Later(Unusable):
    """The server that was asked wants another try later."""

    seconds: float | None = None


def address(text: str) -> URL | None:
    """None unless it is an http or https address of a sane length."""
    try:
        url = URL(text[: URL_CHARACTERS + 1])
        sound = url.scheme in ("http", "https") and url.host and len(text) <= URL_CHARACTERS
    except ValueError, IndexError:
        return None
    return url if sound else None


def retry_after(response: ClientResponse) -> float | None:
    """How many seconds the server asks to be left alone, if it does."""
    header = response.headers.get("Retry-After", "").strip()
    if header.isdecimal():
        return float(header[:9])
    try:
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    except ValueError, OverflowError:
        return _DEFAULT_RETRY_SECONDS if response.status == 429 else None


async def read_body(response: ClientResponse, most_bytes: int) -> bytes:
    """Counted as it arrives: Content-Length may lie, and precedes decompression."""
    body = io.BytesIO()
    async for chunk in response.content.iter_any():
        body.write(chunk)
        if max(body.tell(), response.content_length or 0) > most_bytes:
            raise Unusable(f"larger than the limit of {most_bytes // 2**20} MB", cause="size")
    return body.getvalue()
