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
_SIDE_FILES = frozenset(b".thm .lrv .lrf .part .crdownload .m4a .m4b .wma".split())
_DOT = ord(".")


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

    def admits_file(self, folder: bytes, name: bytes) -> bool:
        if self._rules and (ruled := self._ruling(folder, name)) is not None:
            return ruled
        return name[0] != _DOT and name[name.rfind(_DOT) :].lower() not in _SIDE_FILES

    def admits_folder(self, folder: bytes, name: bytes) -> bool:
        if (ruled := self._ruling(folder, name)) is not None:
            return ruled
        name = name.lower()
        if folder.lower().endswith(_APPLE_LIBRARIES):
            return name in _APPLE_ORIGINALS
        return name[0] != _DOT and name not in _SYSTEM_FOLDERS and not name.endswith(_CACHES)

    def reach(self, roots: Container[bytes], folder: bytes) -> bool:
        """Whether the walk of one of the roots comes by a folder."""
        while folder not in roots:
            parent, name = split(folder[:-1])
            if not parent or not self.admits_folder(parent, name):
                return False
            folder = parent
        return True

    def _ruling(self, folder: bytes, name: bytes) -> bool | None:
        for rule, pattern in self._rules:
            subject = folder + name if b"/" in rule.glob.rstrip(b"/") else name
            if folder.startswith(rule.folder) and pattern.match(_text(subject)):
                return rule.include
        return None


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
