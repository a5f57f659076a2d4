"""The best rows so far, as a heap whose first entry is the worst."""

from typing import Any

import numpy as np
from numba import njit

from flyrank.core.simd import inner

# A key is a score above a row. The other fields say where the search found that row.
ENTRY = np.dtype([("key", np.int64), ("estimate", "f4"), ("error", "f4"), ("cell", np.int64)])
NO_CELL = -1
_ROW_BITS = 0xFFFFFFFF


@inner
def _ordered(bits: int) -> int:
    """Between a float's bits and an integer that sorts as the float does, either way."""
    return bits if bits >= 0 else bits ^ 0x7FFFFFFF


@inner
def key(score: float, row: int) -> int:
    """Of equal scores, the lower row has the higher key."""
    bits = np.float32(np.float32(score) + np.float32(0)).view(np.int32)  # -0 becomes 0
    return int(_ordered(np.int64(bits)) << 32 | _ROW_BITS - row)


@inner
def score_of(entry: Any) -> Any:
    return np.int32(_ordered(entry.key >> 32)).view(np.float32)


@inner
def row_of(entry: Any) -> int:
    """-1 for a place that no row has taken."""
    return int(_ROW_BITS - (entry.key & _ROW_BITS)) if entry.key & _ROW_BITS else -1


@njit(nogil=True)
def empty(count: int, bar: float) -> Any:
    """Room for `count` rows that reach the bar."""
    heap = np.empty(count, ENTRY)
    for place in range(count):
        _set(heap[place], key(bar, _ROW_BITS), np.float32(np.inf), np.float32(1), np.int64(NO_CELL))
    return heap


@inner
def _set(entry: Any, new: int, estimate: Any, error: Any, cell: int) -> None:
    entry.key, entry.estimate, entry.error, entry.cell = new, estimate, error, cell


@inner
def replace_worst(heap: Any, count: int, new: int, estimate: Any, error: Any, cell: int) -> None:
    """In a heap of the first `count` entries."""
    place, child = 0, 1
    while child < count:
        child += heap[min(child + 1, count - 1)].key < heap[child].key
        if heap[child].key >= new:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    _set(heap[place], new, estimate, error, cell)


@njit(nogil=True)
def best_first(heap: Any, limit: int) -> Any:
    """Rows and their scores. The heap is used up."""
    rows, scores = np.empty(len(heap), np.int64), np.empty(len(heap), np.float32)
    for place in range(len(heap) - 1, -1, -1):
        rows[place], scores[place], last = row_of(heap[0]), score_of(heap[0]), heap[place]
        limit = min(limit, place) if rows[place] < 0 else limit
        replace_worst(heap, place, last.key, last.estimate, last.error, last.cell)
    return rows[:limit], scores[:limit]
