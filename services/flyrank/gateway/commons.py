"""Wikimedia Commons as a source of example images."""

import html
import re
from typing import Any, NamedTuple

import aiohttp
import msgspec

from flyrank.core import web
from flyrank.core.runtime.settings import Settings
from flyrank.gateway.permits import Host
from flyrank_protocol.api import Credit
from flyrank_protocol.errors import Unusable

_API = "https://commons.wikimedia.org/w/api.php"
_FILTER = "filetype:bitmap "
_QUERY_CHARACTERS = 300
_PAGE = 50  # it makes no more thumbnails than this a request
_THUMBNAIL_WIDTH = 330  # the smallest that it serves above the model's input
_SECONDS = 10
_MOST_REPLY_BYTES = 8 * 2**20
_SEARCH_SYNTAX = re.compile(r"[!-&(-/:-@\[-`{-~“”„]")  # punctuation, but for the apostrophe


class WebImage(NamedTuple):
    url: str
    title: str
    credit: Credit


class _Info(msgspec.Struct):
    thumburl: str | None = None
    descriptionurl: str = ""
    extmetadata: dict[str, dict[str, Any]] | list[Any] = {}  # PHP writes an empty one as a list


class _Page(msgspec.Struct):
    title: str = ""
    index: int = 0
    imageinfo: list[_Info] = []


class _Pages(msgspec.Struct):
    pages: list[_Page] = []


class _Error(msgspec.Struct):
    code: str = ""
    info: str = ""


class _Reply(msgspec.Struct, rename={"more": "continue"}):
    query: _Pages = msgspec.field(default_factory=_Pages)
    more: dict[str, str | int] | None = None
    error: _Error | None = None


class Commons:
    name = "Wikimedia Commons"

    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self._settings = settings
        self._session = session
        self._api = Host(1)  # it prefers one request at a time

    async def search(self, text: str) -> list[WebImage]:
        """Thumbnails, best first. Raises Unusable with the reason if there are none."""
        wanted = self._settings.web_examples
        # Lower case, because AND, OR and NOT are operators too.
        words = " ".join(_SEARCH_SYNTAX.sub(" ", text[: 10 * _QUERY_CHARACTERS]).lower().split())
        parameters: dict[str, Any] = {
            "action": "query",
            "format": "json",
            "formatversion": 2,
            "generator": "search",
            "gsrsearch": (_FILTER + words)[:_QUERY_CHARACTERS],
            "gsrnamespace": 6,
            "gsrlimit": min(wanted, _PAGE),
            "prop": "imageinfo",
            "iiprop": "url|extmetadata",
            "iiextmetadatafilter": "Artist|LicenseShortName",
            "iiurlwidth": _THUMBNAIL_WIDTH,
        }
        found: dict[str, WebImage] = {}
        more: dict[str, str | int] | None = {} if words else None
        for _ in range(-(-wanted // _PAGE)):
            if more is None:
                break
            try:
                reply = await self._get(parameters | more)
            except Unusable:
                if not found:
                    raise
                break
            for page in sorted(reply.query.pages, key=lambda page: page.index):
                if page.imageinfo and (url := page.imageinfo[0].thumburl):
                    # One photo is often there twice, as a JPEG and as a TIFF.
                    found.setdefault(page.title.rpartition(".")[0] or url, _image(url, page))
            more = reply.more
        if not found:
            raise Unusable("it found no images")
        return list(found.values())[:wanted]

    async def _get(self, parameters: dict[str, Any]) -> _Reply:
        permit, retry_after = await self._api.acquire(), None
        try:
            async with self._session.get(
                self._settings.provider_url or _API,
                params=parameters,
                headers={"User-Agent": self._settings.user_agent},
                timeout=aiohttp.ClientTimeout(total=_SECONDS),
            ) as response:
                retry_after = web.retry_after(response)
                if response.status != 200:
                    anonymous = response.status in (403, 429) and not self._settings.contact
                    hint = ", and allows more with --contact" if anonymous else ""
                    raise Unusable(f"it answered with HTTP {response.status}{hint}")
                body = await web.read_body(response, _MOST_REPLY_BYTES)
            reply = msgspec.json.decode(body, type=_Reply)
        except TimeoutError as error:
            raise Unusable(f"it did not answer within {_SECONDS} s") from error
        except aiohttp.ClientError as error:
            raise Unusable(f"it could not be reached: {error}") from error
        except (ValueError, RecursionError) as error:
            raise Unusable("its answer was not a list of images") from error
        finally:
            permit.release(retry_after=retry_after)
        if reply.error:
            raise Unusable(f"it reported {reply.error.code}: {reply.error.info[:200]}")
        return reply


def _image(url: str, page: _Page) -> WebImage:
    info = page.imageinfo[0]

    def plain(name: str) -> str | None:
        known = info.extmetadata.get(name, {}) if isinstance(info.extmetadata, dict) else {}
        text = re.sub(r"<[^<>]*>", " ", str(known.get("value", ""))[:5000])
        return " ".join(html.unescape(text).split())[:300] or None

    credit = Credit(plain("Artist"), plain("LicenseShortName"), info.descriptionurl or None)
    return WebImage(url, page.title.removeprefix("File:"), credit)
