"""The part of a collection that one ranker answers for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Mask
from flyrank.core.codes.codec import LAYOUT
from flyrank.core.codes.grouping import regroup
from flyrank.core.codes.stored import Stored
from flyrank.core.collection.rows import Rows

# Later items go in runs, so that a shard's machine need cache only its own pages of the vectors.
_DEALT_SINGLY, _RUN_BITS = 2**17, 8


class Shard:
    """Items are dealt round by their ids, so shards agree even while they see other generations."""

    def __init__(self, number: int = 0, count: int = 1) -> None:
        self.count, self._number = count, number
        self.own: Mask | None = None  # by row; None for all
        self._segment = self._name = ""
        self._blocks, self._starts = np.empty(0, LAYOUT), np.zeros(1, np.int64)

    def follow(self, rows: Rows) -> None:
        if self.count > 1:
            if self.own is None or rows.manifest.segment != self._segment:
                self.own, self._segment = np.empty(0, np.bool_), rows.manifest.segment
            new = rows.items[len(self.own) :]
            turns = np.where(new < _DEALT_SINGLY, new, new >> _RUN_BITS) % self.count
            self.own = np.r_[self.own, turns == self._number]

    def vectors(self, rows: Rows) -> list[NDArray[Any]]:
        """Stretches of the file that hold all of its own."""
        if self.own is None:
            return [rows.vectors]
        needed = self.own | (rows.items < _DEALT_SINGLY)
        edges = np.flatnonzero(np.diff(needed, prepend=False, append=False)).tolist()
        return [rows.vectors[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def codes(self, whole: Stored) -> Stored:
        """Its own rows of each cell, in memory, and then the few blocks not yet grouped."""
        if self.own is None:
            return whole
        grouped, newer = np.split(whole.blocks, whole.grouping.starts[-1:])
        if whole.codes.name != self._name or self._starts[-1] + len(newer) > len(self._blocks):
            spare = 2 * len(newer) + len(grouped) // 32 + 128
            self._blocks, (self._starts, _) = regroup(
                grouped, len(whole.codec.centres), lambda n: np.zeros(n + spare, LAYOUT), self.own
            )
            self._name = whole.codes.name
        blocks = self._blocks[: self._starts[-1] + len(newer)]
        blocks[self._starts[-1] :] = newer
        blocks.flags.writeable = False  # the type that the kernels were compiled for
        return whole._replace(grouping=whole.grouping._replace(starts=self._starts), blocks=blocks)
