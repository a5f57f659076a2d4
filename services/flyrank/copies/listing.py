"""The files of a group of copies."""

import os
from contextlib import suppress

import msgspec

from flyrank.core import files
from flyrank.core.collection.catalogue import Catalogue


class Copy(msgspec.Struct, omit_defaults=True):
    item: int
    path: str
    width: int | None
    height: int | None
    file_bytes: int | None
    path_bytes: bytes | None = None


def copies_of(
    catalogue: Catalogue, items: list[int], sizes: dict[int, tuple[int, int]]
) -> list[Copy]:
    """The one with the most pixels first, and links last.

    People delete by this list. So it has only files that are there and unchanged, and each once,
    however many links or mounts lead to it.
    """
    found: list[tuple[bool, int, int, str, object, Copy]] = []
    for item, known in catalogue.details(items).items():
        if not known.place.has_file:
            text, raw = files.as_text(known.place.path)
            found.append((False, 0, 0, text, item, Copy(item, text, None, None, None, raw)))
        width, height = sizes.get(item, (known.width, known.height))
        for original in catalogue.originals(item):
            path = original.path
            with suppress(OSError):
                status, (text, raw) = os.stat(path), files.as_text(path)
                if original.is_unchanged(status):
                    order = (
                        os.path.islink(path),
                        -(width or 0) * (height or 0),
                        -status.st_size,
                        text,
                    )
                    copy = Copy(item, text, width, height, status.st_size, raw)
                    found.append((*order, (status.st_dev, status.st_ino), copy))
    once: dict[object, Copy] = {}
    for *_, file, copy in sorted(found, key=lambda each: each[:4]):
        once.setdefault(file, copy)
    return list(once.values())
