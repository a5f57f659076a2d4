"""Openverse, without a key."""

from collections.abc import AsyncGenerator

import aiohttp
import msgspec

from flyrank.gateway.providers.base import Found, Online, tidy
from flyrank_protocol.api import Credit

_PAGE, _DEPTH = 20, 240  # past either, it answers 401
_PAUSES = {"anon_sustained": 3600.0, "anon_burst": 60.0}  # for a day's quota, and a minute's
_NOT_CC_TERMS = {"cc0": "CC0", "pdm": "Public Domain Mark"}


class _Image(msgspec.Struct):
    url: str | None = None
    thumbnail: str | None = None
    source: str | None = None
    title: str | None = None
    creator: str | None = None
    license: str | None = None
    license_version: str | None = None
    foreign_landing_url: str | None = None
    mature: bool | None = None


class _Reply(msgspec.Struct):
    results: list[_Image]
    page_count: int = 1


class Openverse(Online):
    name = "Openverse"
    usual_url = "https://api.openverse.org/v1/images/"
    most_characters = 200

    async def pages(self, words: str) -> AsyncGenerator[list[tuple[str, Found]]]:
        for page in range(1, _DEPTH // _PAGE + 1):
            reply = await self.get(self.url, {"q": words, "page_size": _PAGE, "page": page}, _Reply)
            yield [(each.url or "", _image(each)) for each in reply.results if not each.mature]
            if page >= reply.page_count:
                return

    def pause(self, response: aiohttp.ClientResponse) -> float | None:
        """It says what is left of each quota, so there is no need to run into a refusal."""
        spent = (
            seconds
            for quota, seconds in _PAUSES.items()
            if response.headers.get(f"x-ratelimit-available-{quota}") == "0"
        )
        return super().pause(response) or next(spent, None)


def _image(image: _Image) -> Found:
    # Its thumbnails have a daily quota, so Flickr's own modest copy is better. Other sources
    # give huge originals.
    choices = image.url if image.source == "flickr" else None, image.thumbnail, image.url
    url, licence = next(filter(None, choices), ""), None
    if terms := image.license:
        licence = f"{_NOT_CC_TERMS.get(terms, f'CC {terms.upper()}')} {image.license_version or ''}"
    credit = Credit(tidy(image.creator), tidy(licence), image.foreign_landing_url)
    return Found(url, tidy(image.title) or url, credit)
