"""A local folder with a subfolder of pictures for each thing, for networks that are closed."""

import asyncio
import difflib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from flyrank.core import files
from flyrank.core.media.formats import MEDIA_SUFFIXES, VIDEO_SUFFIXES
from flyrank.core.runtime.settings import Settings
from flyrank.gateway.providers.base import Found, Listing
from flyrank_protocol.api import Credit
from flyrank_protocol.errors import Unusable

_PHOTO_SUFFIXES = tuple(set(MEDIA_SUFFIXES) - set(VIDEO_SUFFIXES))


class Folder:
    name = "The folder of examples"

    def __init__(self, settings: Settings) -> None:
        self._root, self._wanted = settings.example_folder, settings.web_examples

    async def search(self, text: str) -> Listing:
        try:
            return Listing(await asyncio.to_thread(self._list, _label(text[:1000])), lasting=False)
        except OSError as error:
            raise Unusable(f"it cannot be read: {error.strerror}", cause="refused") from error

    def _list(self, label: str) -> list[Found]:
        """The text is only ever compared with names, and never becomes a path."""
        folders = {each: _label(each.name) for each in _visible(self._root) if each.is_dir()}
        if not (chosen := [folder for folder, name in folders.items() if name == label]):
            close = difflib.get_close_matches(label, set(folders.values()))
            offer = f", but it has {' and '.join(map(repr, close))}" if close else ""
            raise Unusable(f"it has no subfolder of that name{offer}", cause="empty")
        found = [*itertools.islice(itertools.chain(*map(_pictures, chosen)), self._wanted)]
        if not found:
            raise Unusable("that subfolder holds no pictures", cause="empty")
        return found


def _label(name: str) -> str:
    text = unicodedata.normalize("NFKC", files.readable(os.fsencode(name)))
    return " ".join(re.sub(r"[-_]", " ", text.casefold()).split())


def _visible(folder: Path) -> list[Path]:
    """Not the hidden files, nor the thumbnails that a NAS keeps in @eaDir."""
    return sorted(each for each in folder.iterdir() if not each.name.startswith((".", "@")))


def _pictures(folder: Path) -> Iterator[Found]:
    for path in _visible(folder):
        if path.is_dir() and not path.is_symlink():
            yield from _pictures(path)
        elif bytes(path).lower().endswith(_PHOTO_SUFFIXES) and path.is_file():
            status, title = path.stat(), files.readable(os.fsencode(path.name))
            file = bytes(path), status.st_size, status.st_mtime_ns
            yield Found(path.as_uri(), title, Credit(), file=file)
