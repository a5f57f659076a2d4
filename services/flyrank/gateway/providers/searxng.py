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
    img_src: str | None = None
    thumbnail_src: str | None = None
    url: str | None = None  # of the page
    title: str | None = None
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
        for page in itertools.count(1):
            reply = await self.get(url, parameters | {"pageno": page}, _Reply)
            if reply.unresponsive_engines and not reply.results:
                engines = ", ".join(": ".join(map(str, e)) for e in reply.unresponsive_engines)
                raise Unusable(f"its engines failed: {tidy(engines)}", cause="refused")
            images = [(each.img_src, _image(each)) for each in reply.results]
            yield [(original or image.url, image) for original, image in images]

    def hint(self, status: int) -> str:
        return _HINTS.get(status, "")


def _image(image: _Image) -> Found:
    """The thumbnail if it has an address: it is large enough, and its host seldom refuses."""
    given = filter(None, [image.thumbnail_src, image.img_src])
    url = next(filter(web.address, ("https:" * each.startswith("//") + each for each in given)), "")
    author = tidy(image.author) if isinstance(image.author, str) else None
    return Found(url, tidy(image.title) or url, Credit(author, page=image.url))
