"""Examples from the provider, with a cache so that a repeat downloads and embeds nothing."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from flyrank.core.runtime.settings import Settings
from flyrank.core.web import Later
from flyrank.gateway import metrics
from flyrank.gateway.dispatch.permits import Hosts
from flyrank.gateway.items.library import Library
from flyrank.gateway.items.shelf import Shelf
from flyrank.gateway.providers.base import Found, Provider
from flyrank.gateway.queries.examples import Source, Sources, url_label
from flyrank_protocol.errors import Unusable
from flyrank_protocol.messages import Decode, Download, Embedded, Failed, Frame

_DAY = 86_400
_LISTING_SECONDS, _VECTOR_SECONDS, _FAILURE_SECONDS = 7 * _DAY, 90 * _DAY, 600


class Finder:
    def __init__(
        self, settings: Settings, provider: Provider, library: Library, hosts: Hosts
    ) -> None:
        self.name = provider.name
        self._settings, self._provider = settings, provider
        self._library, self._hosts = library, hosts
        self._folder = library.catalogue.layout.web_cache
        self._shelf = Shelf(self._folder, settings.web_cache_megabytes * 10**6)
        # One, so that look-ups end in order, and the provider's best are downloaded first.
        self._reader = ThreadPoolExecutor(1)

    async def find(self, text: str) -> tuple[Sources, str | None]:
        """Also why there are not more, if the provider failed on the way."""
        asked = self._settings.provider, self._settings.provider_url, self._settings.web_examples
        key = "listing", *asked, text.lower().split()
        fault = None
        if not (images := await self._get(key, list[Found])):
            try:
                images, lasting, fault = await self._provider.search(text)
            except Unusable as error:
                metrics.FAILED_SEARCHES.labels(error.cause).inc()
                raise
            if lasting:
                await self._put(key, images, _LISTING_SECONDS)
        return {source.label.key: source for source in map(self._source, images)}, fault

    async def embedded(
        self, source: Source, embed: Callable[[], Awaitable[Embedded]], *, again: bool
    ) -> Embedded:
        """With `again`, one that failed a moment ago gets another try."""
        made_by = self._library.model(), self._settings.crops, self._settings.allow_host
        key = "vector", *made_by, source.found_as
        known: Embedded | Failed | None = await self._get(key, Embedded | Failed)
        if known and not (again and isinstance(known, Failed)):
            metrics.WEB_CACHE.labels("hit").inc()
            if isinstance(known, Failed):
                raise Unusable(known.reason, cause=known.cause)
            return known
        metrics.WEB_CACHE.labels("miss").inc()
        try:
            embedded = await embed()
        except Unusable as error:
            if not isinstance(error, Later):
                await self._put(key, Failed(str(error), error.cause), _FAILURE_SECONDS)
            raise
        await self._put(key, replace(embedded, query="", seconds={}), _VECTOR_SECONDS)
        return embedded

    def _source(self, image: Found) -> Source:
        label, found_as = url_label(image.url, image.title, image.credit), (image.url, image.file)
        if image.file:
            return Source(
                label, image.title, request=Decode(Frame(image.file[0])), found_as=found_as
            )
        host = self._hosts.of_found(image.url, image.wikimedia)
        return Source(label, image.url, request=Download(image.url), host=host, found_as=found_as)

    async def _get(self, key: object, kind: Any) -> Any:
        content = await asyncio.wrap_future(self._reader.submit(self._shelf.get, self._path(key)))
        with suppress(msgspec.DecodeError, ValueError):  # missing, or not written whole
            expires, value = msgspec.msgpack.decode(content, type=tuple[float, msgspec.Raw])
            if time.time() < expires:
                return msgspec.msgpack.decode(value, type=kind)
        return None

    async def _put(self, key: object, value: object, seconds: float) -> None:
        content = msgspec.msgpack.encode((time.time() + seconds, value))
        await asyncio.to_thread(self._shelf.put, self._path(key), content)

    def _path(self, key: object) -> Path:
        name = hashlib.sha256(repr(key).encode()).hexdigest()
        return self._folder / name[:2] / name[2:32]
