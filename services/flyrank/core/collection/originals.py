"""Finds an item's file on the disk."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count
from typing import NamedTuple

from flyrank.core.collection.catalogue import Original
from flyrank.core.media import formats


class File(NamedTuple):
    path: bytes
    media_type: str  # by its content, whatever its name claims
    as_indexed: bool


def best_copy(originals: list[Original]) -> File | None:
    """One that was not edited since it was indexed, if there is any."""
    edited = None
    for original in originals:
        path, stamp, within = original
        if not (os.path.isfile(path) and os.path.realpath(path).startswith(within)):
            continue
        with suppress(OSError), open(path, "rb") as file:
            found, status = formats.identify(file.read(formats.HEAD_BYTES)), os.fstat(file.fileno())
            if found or stamp:  # an import's name opens nothing but media
                media_type = found.media_type if found else "application/octet-stream"
                if original.is_unchanged(status):
                    return File(path, media_type, as_indexed=True)
                edited = edited or File(path, media_type, as_indexed=False)
    return edited


def names_for_copy(path: bytes, key: bytes) -> Iterator[bytes]:
    """Its own name first. The next is one that no other content has, so few are ever tried."""
    stem, suffix = os.path.splitext(name := os.path.basename(path))
    mark = hashlib.sha256(key).hexdigest()[:10].encode()
    yield name
    for ending in chain([b""], (b"-%d" % number for number in count(2))):
        yield b"%s-%s%s%s" % (stem[:200], mark, ending, suffix[:20])
