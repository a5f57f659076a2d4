"""Finds the pictures under a folder."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flyrank.core import files
from flyrank_protocol.errors import BadInput

# HEIC is here so that such photos are listed as skipped, not passed over in silence.
_SUFFIXES = tuple(
    f".{name}".encode()
    for name in "jpg jpeg jpe jfif mpo png webp avif tif tiff gif bmp heic heif".split()
)


class Stamp(NamedTuple):
    """What tells that a file has not changed."""

    size: int
    modified: int


class Unreadable(NamedTuple):
    reason: str


def check_folder(folder: Path, collection: Path) -> bytes:
    """The absolute path of a folder that is fit to index."""
    root = os.path.realpath(os.fsencode(os.path.expanduser(folder)))
    shown = files.readable(root)
    if not os.path.exists(root):
        raise BadInput(f"The folder {shown} does not exist.")
    if not os.path.isdir(root):
        raise BadInput(f"{shown} is a file, not a folder.")
    unreadable = None
    for path, found in walk(root, collection):
        if isinstance(found, Stamp):
            return root
        unreadable = f"{files.readable(path)} {found.reason}."
    raise BadInput(unreadable or f"The folder {shown} holds no pictures.")


def walk(root: bytes, collection: Path) -> Iterator[tuple[bytes, Stamp | Unreadable]]:
    """Every picture, and every folder or picture that cannot be looked at."""
    seen = {_identity(os.stat(collection))} if collection.exists() else set()
    pending = [root]
    while pending:
        folder = pending.pop()
        try:
            if (identity := _identity(os.stat(folder))) in seen:  # links may form loops
                continue
            seen.add(identity)
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            yield folder, Unreadable(f"cannot be listed ({error.strerror})")
            continue
        for entry in entries:
            if entry.name.startswith(b"."):
                continue
            try:
                if entry.is_dir():
                    # Links come last, so that a folder is known by its own name where it has one.
                    pending.insert(0 if entry.is_symlink() else len(pending), entry.path)
                elif entry.name.lower().endswith(_SUFFIXES):
                    status = entry.stat()
                    if stat.S_ISREG(status.st_mode):
                        yield entry.path, _stamp(status)
            except OSError as error:
                yield entry.path, Unreadable(f"cannot be read ({error.strerror})")


def _stamp(status: os.stat_result) -> Stamp:
    # SQLite's integers end in 1677 and 2262, and a blank Windows date is 1601.
    return Stamp(status.st_size, max(-(2**63), min(status.st_mtime_ns, 2**63 - 1)))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
