"""Which names a scan leaves out."""

import fnmatch
import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from flyrank.core.collection.schema import split

_SYSTEM_FOLDERS = frozenset(
    [
        *b"@eadir @__thumb @recycle @recently-snapshot #recycle #snapshot".split(),  # of a NAS
        *b"$recycle.bin recycler recycled __macosx lost+found".split(),
        b"system volume information",
        b"network trash folder",
    ]
)
_CACHES = b".lrdata", b".lrcat-data"  # Lightroom's previews
_APPLE_LIBRARIES = b".photoslibrary/", b".photolibrary/", b".aplibrary/"
_APPLE_ORIGINALS = b"originals", b"masters"
# A camera's small twins of its files, unfinished downloads, and sound in a video's container.
_SIDE_FILES = b".thm", b".lrv", b".lrf", b".part", b".crdownload", b".m4a", b".m4b", b".wma"


class Rule(NamedTuple):
    folder: bytes  # it holds for all that lies under this
    glob: bytes
    include: bool


def literal(name: bytes) -> bytes:
    """The glob for exactly one entry of a rule's folder."""
    return b"/" + re.sub(rb"([*?[])", rb"[\1]", name)


class Rules:
    """The last rule that matches decides, and without one the defaults do. Case does not count."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules = [(rule, _compile(rule)) for rule in rules][::-1]

    def admits(self, folder: bytes, name: bytes, *, is_folder: bool) -> bool:
        for rule, pattern in self._rules:
            subject = folder + name if b"/" in rule.glob.rstrip(b"/") else name
            if folder.startswith(rule.folder) and pattern.match(_text(subject)):
                return rule.include
        name = name.lower()
        if name.startswith(b"."):
            return False
        if not is_folder:
            return not name.endswith(_SIDE_FILES)
        if folder.lower().endswith(_APPLE_LIBRARIES):
            return name in _APPLE_ORIGINALS
        return name not in _SYSTEM_FOLDERS and not name.endswith(_CACHES)

    def reach(self, roots: Container[bytes], folder: bytes) -> bool:
        """Whether the walk of one of the roots comes by a folder."""
        while folder not in roots:
            parent, name = split(folder[:-1])
            if not parent or not self.admits(parent, name, is_folder=True):
                return False
            folder = parent
        return True


def _compile(rule: Rule) -> re.Pattern[str]:
    """Without a slash, a glob is for a name. With one, it is for the end of a path."""
    glob, folder = _text(rule.glob).rstrip("/"), re.escape(_text(rule.folder)[:-1])
    if glob.startswith(("/", "./")):  # a whole path, or one from the rule's folder
        start, glob = f"(?:{folder})?", glob.removeprefix(".")
    elif "/" in glob:
        start, glob = f"{folder}/(?s:.*/)?", re.sub(r"^\*+/", "", glob)
    else:
        start = ""
    return re.compile(start + fnmatch.translate(glob), re.IGNORECASE)


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
