"""The pictures in a folder, by their names alone."""

from collections.abc import Iterator
from pathlib import Path

from flyrank.core.media.formats import MEDIA_SUFFIXES, VIDEO_SUFFIXES

_PHOTO_SUFFIXES = tuple(set(MEDIA_SUFFIXES) - set(VIDEO_SUFFIXES))


def visible(folder: Path) -> list[Path]:
    """Not the hidden files, nor the thumbnails that a NAS keeps in @eaDir."""
    return sorted(each for each in folder.iterdir() if not each.name.startswith((".", "@")))


def pictures_in(folder: Path) -> Iterator[Path]:
    for path in visible(folder):
        if path.is_dir() and not path.is_symlink():
            yield from pictures_in(path)
        elif bytes(path).lower().endswith(_PHOTO_SUFFIXES) and path.is_file():
            yield path
