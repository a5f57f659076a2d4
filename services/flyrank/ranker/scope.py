import numpy as np

from flyrank.core.arrays import Integers, Mask, unpack_bits
from flyrank.core.collection.rows import Rows


class Scope:
    """The rows of a shard that a filter lets through."""

    def __init__(self, rows: Rows, own: Mask | None, within: bytes | None) -> None:
        passing = rows.kept
        if within is not None:
            by_item = unpack_bits(within, rows.last_item + 1)
            has_gaps = rows.last_item != len(rows.items)
            passing = _both(passing, by_item.take(rows.items) if has_gaps else by_item[1:])
        self._passing, self._kept = passing, (kept := _both(passing, own))
        self._samples: dict[int, Integers] = {}
        self.count = rows.count if kept is None else int(np.count_nonzero(kept))
        # As the kernels take them.
        self.rows = rows.vectors.view(np.uint16), np.empty(0, np.bool_) if kept is None else kept

    def count_without(self, rows: Integers) -> int:
        return self.count - (len(rows) if self._kept is None else int(self._kept[rows].sum()))

    def sample(self, most: int) -> Integers:
        """Its part of the sample that a single ranker would draw."""
        if most not in self._samples:
            rows = None if self._passing is None else np.flatnonzero(self._passing)
            count = len(self.rows[0] if rows is None else rows)
            chosen = np.sort(
                np.random.default_rng(1).choice(count, min(most, count), replace=False)
            )
            chosen = chosen if rows is None else rows[chosen]
            self._samples = {most: chosen if self._kept is None else chosen[self._kept[chosen]]}
        return self._samples[most]


def _both(one: Mask | None, other: Mask | None) -> Mask | None:
    """None stands for all rows."""
    return other if one is None else one if other is None else one & other
