"""What a provider is, and what those on the web have in common: pages, limits and errors."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, Protocol

import aiohttp
import msgspec

from flyrank.core import web
from flyrank.core.runtime.settings import Settings
from flyrank.core.web import Later
from flyrank.gateway.dispatch.permits import Host, once_more_if_asked
from flyrank_protocol.api import Credit
from flyrank_protocol.errors import Unusable

_SECONDS = 10
_MOST_REPLY_BYTES = 8 * 2**20
_MOST_PAGES = 15
_SEARCH_SYNTAX = re.compile(r"[!-&(-/:-@\[-`{-~“”„]")  # punctuation, but for the apostrophe


class Found(msgspec.Struct, frozen=True):
    url: str
    title: str
    credit: Credit
    wikimedia: bool = False  # its download counts against Wikimedia's limits, whatever its host
    file: tuple[bytes, int, int] | None = None  # a local one's path, size and time


class Listing(NamedTuple):
    images: list[Found]  # best first
    lasting: bool  # asking again soon would give the same
    fault: str | None = None  # why there are not more


class Provider(Protocol):
    name: str

    async def search(self, text: str) -> Listing:
        """Raises Unusable with the reason if there are no images."""


class Online:
    """A subclass yields its pages, each image under a name that its twins share."""

    name: str
    usual_url = ""
    most_characters: int

    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self.settings, self._session = settings, session
        self.url = settings.provider_url or self.usual_url
        self._api = Host(1)  # one request at a time, over all queries

    def pages(self, words: str) -> AsyncGenerator[list[tuple[str, Found]]]:
        raise NotImplementedError

    def pause(self, response: aiohttp.ClientResponse) -> float | None:
        """How long to leave it alone after this reply."""
        return web.retry_after(response)

    def hint(self, status: int) -> str:
        return ""

    async def search(self, text: str) -> Listing:
        # Lower case, because AND, OR and NOT are operators too.
        plain = _SEARCH_SYNTAX.sub(" ", text[: 10 * self.most_characters]).lower()
        words, wanted = " ".join(plain.split())[: self.most_characters], self.settings.web_examples
        found: dict[str, Found] = {}
        fault, asked = None, 0
        try:
            if words:
                async with aclosing(self.pages(words)) as pages:
                    async for page in pages:
                        for name, image in page:
                            if web.address(image.url):
                                found.setdefault(name, image)
                        if len(found) >= wanted or (asked := asked + 1) == _MOST_PAGES:
                            break
        except Unusable as error:
            if not found:
                raise
            fault = str(error)
        if not found:
            raise Unusable("it found no images", cause="empty")
        return Listing(list(found.values())[:wanted], not fault, fault)

    async def get[T](self, url: str, parameters: dict[str, Any], kind: type[T]) -> T:
        body = await once_more_if_asked(lambda: self._request(url, parameters))
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise Unusable("its answer was not a list of images") from error

    async def _request(self, url: str, parameters: dict[str, Any]) -> bytes:
        permit, pause = await self._api.acquire(), None
        try:
            async with self._session.get(
                url,
                params=parameters,
                headers={"User-Agent": self.settings.user_agent},
                timeout=aiohttp.ClientTimeout(total=_SECONDS),
                allow_redirects=False,  # only the address that was set may be a private one
            ) as response:
                pause, body = self.pause(response), await web.read_body(response, _MOST_REPLY_BYTES)
        except TimeoutError as error:
            raise Unusable(f"it did not answer within {_SECONDS} s", cause="timeout") from error
        except aiohttp.ClientResponseError as error:  # its text quotes the address
            raise Unusable("its answer was not HTTP") from error
        except (aiohttp.ClientError, ValueError) as error:
            raise Unusable(f"it could not be reached: {error}", cause="network") from error
        finally:
            permit.release(retry_after=pause)
        if response.status == 200:
            return body
        reason = f"it answered with HTTP {response.status}{_detail(response, body)}"
        soon = pause is not None and pause <= Host.LONGEST_WAIT
        raise (Later if soon else Unusable)(reason + self.hint(response.status), cause="refused")


def tidy(text: object) -> str | None:
    return " ".join(str(text or "")[:5000].split())[:300] or None


def _detail(response: aiohttp.ClientResponse, body: bytes) -> str:
    if target := tidy(response.headers.get("Location", "").partition("?")[0]):
        return f", pointing to {target.encode(errors='replace').decode()}"
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        said = msgspec.json.decode(body, type=dict[str, str])
        if detail := tidy(said.get("detail") or said.get("error")):
            return f": {detail.rstrip('.')}"
    return ""
