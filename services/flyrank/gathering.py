"""Saves a provider's images for some texts, by the same rules as a query's downloads."""

import asyncio
import hashlib
import logging
import os
import re
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import aiohttp

from flyrank.core import files
from flyrank.core.runtime.settings import Settings
from flyrank.core.web import Later
from flyrank.fetcher.downloader import Downloader
from flyrank.gateway import providers
from flyrank.gateway.dispatch.permits import Hosts, once_more_if_asked
from flyrank.gateway.providers.base import Found, Provider
from flyrank_protocol.errors import Unavailable, Unusable

_DONE = ".done"  # in a folder that need not be asked about again
_SAVED = "[0-9]*"
# They name no thing that is likely to be searched for.
_VAGUE_WORDS = """
    miscellaneous random things stuff objects everyday assorted various photograph picture snapshot
    view scene detail outdoors indoors morning evening summer winter travel weekend event life
    old new small large colourful pattern background example
""".split()


log = logging.getLogger(__name__)


def gather(settings: Settings, texts: Mapping[Path, str]) -> dict[str, str]:
    """Into a folder for each. Returns why, for each text whose folder is still empty."""
    settings.check_provider()
    wanted = {folder: text for folder, text in texts.items() if not (folder / _DONE).exists()}
    return asyncio.run(_gather(settings, wanted))


def negatives(settings: Settings, downloads: Path, *, top_up: bool) -> Path:
    """The folder of a fixed pool. What the web failed to give is asked for again to `top_up`."""
    if settings.negatives != "web":
        return Path(settings.negatives)
    if top_up or not (downloads / _DONE).exists():
        words = _VAGUE_WORDS[: settings.pool_images]
        asking = replace(settings, web_examples=settings.pool_images // len(words))
        if len(faults := gather(asking, {downloads / word: word for word in words})) == len(words):
            raise Unavailable(f"The provider gave no negatives ({faults[words[0]]}).")
        (downloads / _DONE).touch()
    return downloads


def source_name(settings: Settings) -> str:
    return f"{settings.provider}-{_digest(settings.provider_url or '')[:8]}"


def slug(text: str) -> str:
    return f"{re.sub(r'[^0-9A-Za-z]', '-', text)[:40]}-{_digest(text)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


async def _gather(settings: Settings, texts: Mapping[Path, str]) -> dict[str, str]:
    faults = {}
    async with (
        aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session,
        aclosing(Downloader(settings)) as downloader,
    ):
        saver = _Saver(providers.choose(settings, session), downloader)
        for folder, text in texts.items():
            try:
                fault = await saver.save_all(text, folder)
            except Unusable as error:
                fault = str(error)
            count = len([*folder.glob(_SAVED)])
            log.info("%s images of %r%s.", count, text, f", and not all: {fault}" * bool(fault))
            if not count:
                faults[text] = fault or "it found no images"
    return faults


class _Saver:
    def __init__(self, provider: Provider, downloader: Downloader) -> None:
        self._provider, self._downloader, self._hosts = provider, downloader, Hosts()

    async def save_all(self, text: str, folder: Path) -> str | None:
        """Returns why some are missing. The names keep the provider's order."""
        images, lasting, fault = await self._provider.search(text)
        folder.mkdir(parents=True, exist_ok=True)
        for link in filter(Path.is_symlink, folder.glob(_SAVED)):  # a local folder may have changed
            link.unlink()
        saving = (self._save(image, folder, rank) for rank, image in enumerate(images))
        failures = [each for each in await asyncio.gather(*saving) if each]
        passing = (isinstance(e, Later) or e.cause in ("network", "timeout") for e in failures)
        if lasting and len(failures) < len(images) and not any(passing):
            (folder / _DONE).touch()
        return fault or next(map(str, failures), None)

    async def _save(self, image: Found, folder: Path, rank: int) -> Unusable | None:
        path = folder / f"{rank:03}-{(name := _digest(image.url))}"
        if image.file:
            path.symlink_to(os.fsdecode(image.file[0]))
        elif not any(folder.glob(f"*-{name}")):
            try:
                files.replace(path, await once_more_if_asked(lambda: self._download(image)))
            except Unusable as error:
                return error
        return None

    async def _download(self, image: Found) -> bytes:
        permit = await self._hosts.of_found(image.url, image.wikimedia).acquire()
        data, pause = b"", None
        try:
            return (data := await self._downloader.get(image.url))
        except Later as later:
            pause = later.seconds
            raise
        finally:
            permit.release(len(data), pause)
