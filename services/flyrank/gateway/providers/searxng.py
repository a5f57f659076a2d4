"""An instance of the SearXNG metasearch engine."""

import itertools
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from flyrank.core import web
from flyrank.gateway.providers.base import Found, Online, tidy
from flyrank_protocol.api import Credit
from flyrank_protocol.errors import Unusable

_HINTS = {
    403: "; add json to search.formats in its settings.yml",
    429: "; its limiter allows 4 such requests an hour, so switch it off for this machine",
}


class _Image(msgspec.Struct):
    """Each is whatever an engine put there."""

    img_src: Any = None
    thumbnail_src: Any = None
    url: Any = None  # of the page
    title: Any = None
    author: Any = None


class _Reply(msgspec.Struct):
    results: list[_Image]
    unresponsive_engines: list[list[Any]] = []  # each a name, and why


class Searxng(Online):
    name = "SearXNG"
    most_characters = 300

    async def pages(self, words: str) -> AsyncGenerator[list[tuple[str, Found]]]:
        url = self.url.rstrip("/").removesuffix("/search") + "/search"
        parameters = {"q": words, "categories": "images", "format": "json", "safesearch": 2}
        seen: set[str] = set()
        failed: dict[str, None] = {}
        for page in itertools.count(1):  # it does not say which is the last
            reply = await self.get(url, parameters | {"pageno": page}, _Reply)
            failed |= dict.fromkeys(": ".join(map(str, e)) for e in reply.unresponsive_engines)
            images = {
                str(each.img_src or each.thumbnail_src): _image(each) for each in reply.results
            }
            if images.keys() <= seen:
                break
            seen |= images.keys()
            yield list(images.items())
        if failed:
            raise Unusable(f"its engines failed: {tidy(', '.join(failed))}", cause="refused")

    def hint(self, status: int) -> str:
        return _HINTS.get(status, "")


def _image(image: _Image) -> Found:
    """The thumbnail if it has an address: it is large enough, and its host seldom refuses."""
    given = map(str, [image.thumbnail_src, image.img_src])
    url = next(filter(web.address, ("https:" * each.startswith("//") + each for each in given)), "")
    page = image.url if isinstance(image.url, str) else None
    return Found(url, tidy(image.title) or url, Credit(tidy(image.author), page=page))
