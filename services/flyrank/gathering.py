"""Saves a provider's images for some texts, by the same rules as a query's downloads."""

import asyncio
import hashlib
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import aiohttp

from flyrank.core import files
from flyrank.core.runtime.settings import Settings
from flyrank.fetcher.downloader import Downloader, Refused
from flyrank.gateway import providers
from flyrank.gateway.permits import Hosts
from flyrank.gateway.providers.base import Found, Provider
from flyrank_protocol.errors import Unavailable, Unusable

_DONE = ".done"
# They name no thing that is likely to be searched for.
_VAGUE_WORDS = """
    miscellaneous random things stuff objects everyday assorted various photograph picture snapshot
    view scene detail outdoors indoors morning evening summer winter travel weekend event life
    old new small large colourful pattern background example
""".split()


log = logging.getLogger(__name__)


def gather(settings: Settings, texts: Mapping[Path, str]) -> dict[str, str]:
    """Into a folder for each, once. Returns why, for each text that gave nothing."""
    settings.check_provider()
    wanted = {folder: text for folder, text in texts.items() if not (folder / _DONE).exists()}
    return asyncio.run(_gather(settings, wanted))


def negatives(settings: Settings, downloads: Path) -> Path:
    """The folder with the pictures of a fixed pool."""
    if settings.negatives != "web":
        return settings.negative_folder
    words = _VAGUE_WORDS[: settings.pool_images]
    asking = replace(settings, web_examples=settings.pool_images // len(words))
    faults = gather(asking, {downloads / word: word for word in words})
    if len(faults) == len(words):
        raise Unavailable(f"The provider gave no negatives ({faults[words[0]]}).")
    if faults:
        log.warning("The pool has no pictures of %s of its %s words.", len(faults), len(words))
    return downloads


def source_name(settings: Settings) -> str:
    return f"{settings.provider}-{_digest(settings.provider_url or '')[:8]}"


def slug(text: str) -> str:
    return f"{re.sub(r'[^0-9A-Za-z]', '-', text)[:40]}-{_digest(text)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


async def _gather(settings: Settings, texts: Mapping[Path, str]) -> dict[str, str]:
    faults, downloader, hosts = {}, Downloader(settings), Hosts()
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session, downloader:
        provider = providers.choose(settings, session)
        for folder, text in texts.items():
            try:
                await _save_all(provider, text, folder, downloader, hosts)
            except Unusable as error:
                faults[text] = str(error)
    return faults


async def _save_all(
    provider: Provider, text: str, folder: Path, downloader: Downloader, hosts: Hosts
) -> None:
    images, _, fault = await provider.search(text)
    log.info("%s gave %s images of %r.", provider.name, len(images), text)
    folder.mkdir(parents=True, exist_ok=True)
    saving = (_save(image, folder, rank, downloader, hosts) for rank, image in enumerate(images))
    failures = [each for each in await asyncio.gather(*saving) if each]
    if len(failures) == len(images):
        raise Unusable(f"none of its images could be had: {failures[0]}")
    if not fault:
        (folder / _DONE).touch()


async def _save(
    image: Found, folder: Path, rank: int, downloader: Downloader, hosts: Hosts
) -> str | None:
    """Returns why not. The names keep the provider's order."""
    name = _digest(image.url)
    if any(folder.glob(f"*-{name}")):
        return None
    path = folder / f"{rank:03}-{name}"
    if image.file:
        path.symlink_to(os.fsdecode(image.file[0]))
        return None
    data, pause = b"", None
    try:
        permit = await hosts.of_found(image.url, image.wikimedia).acquire()
        try:
            files.replace(path, data := await downloader.get(image.url))
        except Refused as refusal:
            pause = refusal.retry_after
            raise
        finally:
            permit.release(len(data), pause)
    except Unusable as error:
        return str(error)
    return None
