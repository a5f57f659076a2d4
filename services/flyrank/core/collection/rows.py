"""Reads the vectors, with no lock and no database."""

import zlib
from functools import cached_property
from pathlib import Path

import numpy as np

from flyrank.core.arrays import Floats, Halves, Integers, Mask, pack_bits, unpack_bits, widened
from flyrank.core.collection.manifest import Layout, Manifest
from flyrank.core.mapped import map_file, take
from flyrank_protocol.errors import BadInput


def pack_removed(removed: Mask) -> bytes:
    return zlib.compress(pack_bits(removed), 1) if removed.any() else b""


def _kept_rows(manifest: Manifest) -> Mask | None:
    """None stands for all of them."""
    if not manifest.removed:
        return None
    return ~unpack_bits(zlib.decompress(manifest.removed), manifest.rows)


class Rows:
    """One generation of a collection. Item ids rise with the rows."""

    def __init__(self, layout: Layout, manifest: Manifest) -> None:
        self.layout = layout
        self.manifest = manifest
        shape = manifest.rows, manifest.dimension
        try:
            self.vectors: Halves = map_file(layout.vectors(manifest), np.float16, shape)
            self.items: Integers = map_file(layout.items(manifest), np.int64, shape[:1])
        except (FileNotFoundError, ValueError) as error:
            raise layout.damaged("its vectors are missing or cut short") from error
        self.kept = _kept_rows(manifest)
        self.count = manifest.rows if self.kept is None else int(self.kept.sum())

    @property
    def last_item(self) -> int:
        return int(self.items[-1]) if len(self.items) else 0

    @cached_property
    def duplicate_cosine(self) -> float:
        """From which on two rows show nearly one picture. Satellite tiles all look rather alike."""
        some = np.arange(0, len(self.vectors), max(len(self.vectors) // 500, 1))
        total = take(self.vectors, some).sum(axis=0, dtype=np.float32)
        usual = total @ total / max(len(some), 1) ** 2
        return 1 - float(np.clip(0.42 * (1 - usual) ** 2, 0.01, 0.07))

    def floats(self, rows: Integers) -> Floats:
        return widened(take(self.vectors, rows))

    def find(self, items: Integers) -> Integers:
        """The rows of those items that are in the collection."""
        rows = np.searchsorted(self.items, items)
        inside = rows < len(self.items)
        rows = rows[inside][self.items[rows[inside]] == items[inside]]
        return np.asarray(rows if self.kept is None else rows[self.kept[rows]])

    def sample(self, most: int) -> Integers:
        """Kept rows in random order. The same collection always gives the same ones."""
        # Leaving out the newest few percent spares readers a new sample with every commit.
        total = self.count
        if total > most:
            spare_bits = max(total.bit_length() - 6, 0)
            total = max(most, total >> spare_bits << spare_bits)
        chosen = np.random.default_rng(0).choice(total, min(most, total), replace=False)
        return chosen if self.kept is None else np.flatnonzero(self.kept)[chosen]


class Follower:
    """Gives the newest generation, for the price of one `stat`."""

    def __init__(self, folder: Path) -> None:
        self._layout = Layout(folder)
        self._stamp = self._look()
        self._rows = self._open()

    def latest(self) -> Rows:
        if (stamp := self._look()) not in (None, self._stamp):
            self._stamp, self._rows = stamp, self._open()
        return self._rows

    def _open(self) -> Rows:
        manifest = self._layout.read_manifest()
        try:
            return Rows(self._layout, manifest)
        except BadInput:
            if self._layout.read_manifest().segment == manifest.segment:
                raise
            return self._open()  # the segment was replaced just now

    def _look(self) -> tuple[int, int] | None:
        try:
            status = self._layout.manifest.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns
