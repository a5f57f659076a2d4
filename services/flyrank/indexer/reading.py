"""What a decoder makes of one file."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from io import BufferedReader

from msgspec import Struct

from flyrank.core.collection.schema import STILL
from flyrank.core.media import formats, photos
from flyrank.core.media.picture import Picture
from flyrank.core.models.spec import ModelSpec
from flyrank.indexer.folders import Stamp
from flyrank_protocol.errors import Unusable


class Decoding(Struct, tag=True):
    """The file was read through, so whatever goes wrong from here on is its content's fault."""


class View(Struct, tag=True):
    """A photo, which ends its file's news, or a moment."""

    key: bytes
    pixels: bytes
    size: tuple[int, int]
    taken: str | None
    start: int = STILL
    stop: int | None = None
    seconds_apart: float = 0
    position: int | None = None


class Done(Struct, tag=True):
    """All of this content's items are known, from before or by now."""

    key: bytes


class Skip(Struct, tag=True):
    reason: str | None  # None for a file that is no media, and does not claim to be
    lasting: bool = False  # the content is at fault, so there is no use trying until it changes
    needs: str | None = None  # a module


class Reader:
    def __init__(
        self, catalogue: sqlite3.Connection, spec: ModelSpec, seconds_apart: float
    ) -> None:
        self.file: BufferedReader | None = None
        self._query = catalogue.execute
        self._spec, self._seconds_apart = spec, seconds_apart

    def read(self, path: bytes) -> Iterator[Decoding | View | Done | Skip]:
        try:
            with open(path, "rb") as self.file:
                stamp = Stamp.of(os.fstat(self.file.fileno()))
                for news in self._contents(self.file, path.lower()):
                    # Or one content's pixels could be filed under another's hash.
                    if Stamp.of(os.fstat(self.file.fileno())) != stamp:
                        yield Skip("changed while it was being read")
                        return
                    yield news
        except OSError as error:
            yield Skip(f"cannot be read ({error.strerror})")
        except formats.MissingExtra as missing:
            yield Skip("needs an extra", needs=missing.module)
        except Unusable as error:
            yield Skip(str(error), lasting=not isinstance(error.__cause__, MemoryError))

    def _contents(
        self, file: BufferedReader, name: bytes
    ) -> Iterator[Decoding | View | Done | Skip]:
        head = file.read(formats.HEAD_BYTES)
        found = formats.identify(head)
        if not found and not name.endswith(formats.MEDIA_SUFFIXES):
            yield Skip(None, lasting=True)
            return
        if not head:
            raise Unusable("an empty file")
        # A video whose start is damaged may still have something to give.
        is_video = found.kind == "video" if found else name.endswith(formats.VIDEO_SUFFIXES)
        if is_video:
            formats.require("av")
        file.seek(0)
        key = hashlib.file_digest(file, "sha256").digest()
        if self._is_whole(key):
            yield Done(key)
            return
        yield Decoding()
        if is_video:
            yield from self._moments(file, key)
            yield Done(key)
        else:
            yield self._view(key, photos.for_model(file, self._spec))

    def _moments(self, file: BufferedReader, key: bytes) -> Iterator[View]:
        from flyrank.core.media.video.moments import moments

        # One that was begun goes on as it was, or its moments would overlap.
        begun = self._query("SELECT seconds_apart FROM videos WHERE key = ?", [key]).fetchall()
        apart = begun[0][0] if begun else self._seconds_apart
        for start, end, picture, position in moments(file, apart, 2 * self._spec.image_size):
            view = self._view(key, picture)
            view.start, view.stop, view.seconds_apart, view.position = start, end, apart, position
            yield view

    def _view(self, key: bytes, picture: Picture) -> View:
        taken = picture.taken.isoformat(timespec="seconds") if picture.taken else None
        return View(key, picture.model_pixels(self._spec), picture.size, taken)

    def _is_whole(self, key: bytes) -> bool:
        return bool(
            self._query(
                """SELECT 1 FROM items WHERE key = :key AND start = :still AND width IS NOT NULL
                   UNION ALL SELECT 1 FROM videos WHERE key = :key AND whole""",
                {"key": key, "still": STILL},
            ).fetchall()
        )
