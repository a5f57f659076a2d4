import numpy as np

from flyrank.core.arrays import Integers, unpack_bits
from flyrank.core.collection.rows import Rows


class Scope:
    """The rows that a filter lets through."""

    def __init__(self, rows: Rows, within: bytes | None) -> None:
        kept = rows.kept
        if within is not None:
            by_item = unpack_bits(within, rows.last_item + 1)
            has_gaps = rows.last_item != len(rows.items)
            passing = by_item.take(rows.items) if has_gaps else by_item[1:]
            kept = passing if kept is None else passing & kept
        self._kept = kept
        self._sample = np.empty(0, np.int64)
        self.count = rows.count if kept is None else int(np.count_nonzero(kept))
        # As the kernels take them.
        self.rows = rows.vectors.view(np.uint16), np.empty(0, np.bool_) if kept is None else kept

    def count_without(self, rows: Integers) -> int:
        return self.count - (len(rows) if self._kept is None else int(self._kept[rows].sum()))

    def sample(self, most: int) -> Integers:
        if len(self._sample) != (count := min(most, self.count)):
            chosen = np.sort(np.random.default_rng(1).choice(self.count, count, replace=False))
            self._sample = chosen if self._kept is None else np.flatnonzero(self._kept)[chosen]
        return self._sample
