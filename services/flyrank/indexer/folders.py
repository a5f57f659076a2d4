"""Lists the files under a folder."""

import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple
from zlib import crc32

from flyrank.core import files
from flyrank.core.collection.schema import as_folder
from flyrank.core.media import formats
from flyrank.indexer.rules import Rules
from flyrank_protocol.errors import BadInput

_ENCODING = sys.getfilesystemencoding()


class Stamp(NamedTuple):
    """What tells that a file has not changed."""

    size: int
    modified: int
    changed: int  # the inode's time: some editors put the other two back
    identity: int  # tells a file whose folder has moved

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        # SQLite's integers end in 1677 and 2262, and a blank Windows date is 1601.
        times = (max(-(2**63), min(t, 2**63 - 1)) for t in (status.st_mtime_ns, status.st_ctime_ns))
        return cls(status.st_size, next(times), next(times), hash(_identity(status)))


TRY_AGAIN = Stamp(-1, -1, -1, -1)  # matches no file


def mark(name: bytes, size: int, modified: int, changed: int) -> int:
    """Where a folder's marks add up as they did before, none of its files need be looked up."""
    return hash((crc32(name), size, modified, changed)) & 2**40 - 1


class Listing(NamedTuple):
    folder: bytes
    files: dict[bytes, os.stat_result]  # by name
    unreached: dict[bytes, str]  # paths, the folder's own perhaps among them, and why
    is_link: bool = False
    is_mount: bool = False


def locate(folder: Path) -> bytes:
    return as_folder(os.path.realpath(os.fsencode(os.path.expanduser(folder))))


def check_folder(root: bytes, rules: Rules, collection: Path) -> None:
    """Refuse a folder that has nothing to index."""
    path = root.rstrip(b"/") or b"/"
    shown = files.readable(path)
    if not os.path.exists(path):
        raise BadInput(f"The folder {shown} does not exist.")
    if not os.path.isdir(path):
        raise BadInput(f"{shown} is a file, not a folder.")
    fault = f"The folder {shown} holds no pictures or videos."
    for listing in walk(root, rules, collection):
        if any(_is_media(listing.folder + name) for name in listing.files):
            return
        for unreached, reason in listing.unreached.items():
            fault = f"{files.readable(unreached.rstrip(b'/'))} {reason}."
    raise BadInput(fault)


def walk(root: bytes, rules: Rules, collection: Path) -> Iterator[Listing]:
    """Links come last, so that a folder is known by its own name where it has one."""
    own = _identity(os.stat(collection)) if collection.exists() else None
    ancestors, mount_points = list(_ancestors(root)), _mount_points()
    seen = set(ancestors)  # a link to one of those is a loop
    pending = deque([_Stop(root, ancestors[0][0] if ancestors else None, False, False)])
    while pending:
        folder, outer_device, is_link, behind_link = pending.pop()
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                identity = _identity(os.fstat(descriptor))
                if identity == own or (behind_link and identity in seen):
                    continue
                seen.add(identity)
                is_mount = identity[0] != outer_device or folder in mount_points
                listing = Listing(folder, {}, {}, is_link, is_mount)
                inner = _list(descriptor, listing, rules)
            finally:
                os.close(descriptor)
        except OSError as error:
            yield Listing(folder, {}, {folder: f"cannot be listed ({error.strerror})"})
            continue
        for name, link in sorted(inner):
            stop = _Stop(folder + name + b"/", identity[0], link, behind_link or link)
            (pending.appendleft if link else pending.append)(stop)
        yield listing


class _Stop(NamedTuple):
    folder: bytes
    outer_device: int | None
    is_link: bool
    behind_link: bool


def _list(descriptor: int, listing: Listing, rules: Rules) -> list[tuple[bytes, bool]]:
    """Fill in the files. Returns the folders' names, and whether each is a link."""
    inner = []
    folder, found = listing.folder, listing.files
    with os.scandir(descriptor) as entries:  # spares the kernel each file's whole path
        for entry in entries:
            name = entry.name.encode(_ENCODING, "surrogateescape")
            try:
                if entry.is_dir():
                    if rules.admits_folder(folder, name):
                        inner.append((name, entry.is_symlink()))
                elif rules.admits_file(folder, name) and S_ISREG((status := entry.stat()).st_mode):
                    found[name] = status
            except OSError as error:
                # A file that was deleted just now is no fault.
                if entry.is_symlink() or not isinstance(error, FileNotFoundError):
                    listing.unreached[folder + name] = f"cannot be read ({error.strerror})"
    return inner


def _mount_points() -> set[bytes]:
    """A bind mount has no device of its own, so only Linux's own list tells it."""
    table = Path("/proc/self/mounts")
    points = (
        (line.split(b" ")[1] for line in table.read_bytes().splitlines()) if table.exists() else ()
    )
    return {as_folder(re.sub(rb"\\(...)", lambda m: bytes([int(m[1], 8)]), p)) for p in points}


def _is_media(path: bytes) -> bool:
    if path.lower().endswith(formats.MEDIA_SUFFIXES):
        return True
    with suppress(OSError), open(path, "rb") as file:
        return bool(formats.identify(file.read(formats.HEAD_BYTES)))
    return False


def _ancestors(root: bytes) -> Iterator[tuple[int, int]]:
    for folder in Path(os.fsdecode(root)).parents:
        with suppress(OSError):
            yield _identity(folder.stat())


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
