"""Wikimedia Commons."""

import html
import re
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from flyrank.gateway.providers.base import Found, Online, tidy
from flyrank_protocol.api import Credit
from flyrank_protocol.errors import Unusable

_FILTER = "filetype:bitmap "
_PAGE = 50  # it makes no more thumbnails than this a request
_THUMBNAIL_WIDTH = 330  # the smallest that it serves above the model's input


class _Info(msgspec.Struct):
    thumburl: str = ""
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


class Commons(Online):
    name = "Wikimedia Commons"
    usual_url = "https://commons.wikimedia.org/w/api.php"
    most_characters = 300 - len(_FILTER)

    async def pages(self, words: str) -> AsyncGenerator[list[tuple[str, Found]]]:
        parameters: dict[str, Any] = {
            "action": "query",
            "format": "json",
            "formatversion": 2,
            "generator": "search",
            "gsrsearch": _FILTER + words,
            "gsrnamespace": 6,
            "gsrlimit": min(self.settings.web_examples, _PAGE),
            "prop": "imageinfo",
            "iiprop": "url|extmetadata",
            "iiextmetadatafilter": "Artist|LicenseShortName",
            "iiurlwidth": _THUMBNAIL_WIDTH,
        }
        more: dict[str, str | int] | None = {}
        while more is not None:
            reply = await self.get(self.url, parameters | more, _Reply)
            if error := reply.error:
                raise Unusable(f"it reported {error.code}: {tidy(error.info)}", cause="refused")
            pages = sorted(reply.query.pages, key=lambda page: page.index)
            images = [_image(page) for page in pages if page.imageinfo]
            # One photo is often there twice, as a JPEG and as a TIFF.
            yield [(image.title.rpartition(".")[0] or image.url, image) for image in images]
            more = reply.more

    def hint(self, status: int) -> str:
        anonymous = status in (403, 429) and not self.settings.contact
        return ", and allows more with --contact" * anonymous


def _image(page: _Page) -> Found:
    info = page.imageinfo[0]

    def plain(name: str) -> str | None:
        known = info.extmetadata.get(name, {}) if isinstance(info.extmetadata, dict) else {}
        return tidy(html.unescape(re.sub(r"<[^<>]*>", " ", str(known.get("value", ""))[:5000])))

    credit = Credit(plain("Artist"), plain("LicenseShortName"), info.descriptionurl or None)
    # It has moved its thumbnails to another host before.
    return Found(info.thumburl, page.title.removeprefix("File:"), credit, wikimedia=True)
