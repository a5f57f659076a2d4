"""A local folder with a subfolder of pictures for each thing, for networks that are closed."""

import asyncio
import difflib
import itertools
import os
import re
import unicodedata
from pathlib import Path

from flyrank.core import files
from flyrank.core.media.folders import pictures_in, visible
from flyrank.core.runtime.settings import Settings
from flyrank.gateway.providers.base import Found, Listing
from flyrank_protocol.api import Credit
from flyrank_protocol.errors import Unusable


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
        folders = {each: _label(each.name) for each in visible(self._root) if each.is_dir()}
        if not (chosen := [folder for folder, name in folders.items() if name == label]):
            close = difflib.get_close_matches(label, set(folders.values()))
            offer = f", but it has {' and '.join(map(repr, close))}" if close else ""
            raise Unusable(f"it has no subfolder of that name{offer}", cause="empty")
        paths = itertools.islice(itertools.chain(*map(pictures_in, chosen)), self._wanted)
        if not (found := [*map(_found, paths)]):
            raise Unusable("that subfolder holds no pictures", cause="empty")
        return found


def _label(name: str) -> str:
    text = unicodedata.normalize("NFKC", files.readable(os.fsencode(name)))
    return " ".join(re.sub(r"[-_]", " ", text.casefold()).split())


def _found(path: Path) -> Found:
    status, title = path.stat(), files.readable(os.fsencode(path.name))
    return Found(
        path.as_uri(), title, Credit(), file=(bytes(path), status.st_size, status.st_mtime_ns)
    )
