"""Turns estimates into exact winners, and lets the data say how many rows that takes.

A row's depth is how many deviations of its error lie between its estimate and the bar, the worst
winner's score. Rows are scored ever deeper, until a margin past the deepest winner has brought no
other. So a query that the codes suit badly pays with time, and not with recall.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from flyrank.core.arrays import Bytes, Floats, Integers, Mask
from flyrank.core.codes import winners
from flyrank.core.codes.codec import BLOCK, BLOCK_BYTES, CELLS, ROWS
from flyrank.core.codes.rescore import exact_scores
from flyrank.core.simd import F32, I64, Simd, inner, unsigned_at, vectorised

POOL_BLOCKS = 8192
_LEAST_DEPTH = 2.6
_MARGIN = 0.65
_ROWS_AT_ONCE = 4096


class Task(NamedTuple):
    vectors: NDArray[np.uint16]  # the bits of float16 values
    kept: Mask  # by row; empty if all are
    excluded: Integers  # rows, rising
    weights: Floats
    heap: NDArray[np.void]
    threads: int
    on_disk: bool  # the vectors are too many for the memory


class Pool(NamedTuple):
    """Scanned blocks, whose rows wait to be scored."""

    codes: Bytes  # all blocks, scanned or not
    blocks: Integers
    estimates: Floats  # by block and place; NaN once a row has been taken
    errors: Floats
    highest: Floats  # each block's highest estimate and highest error


def make_room() -> Floats:
    """Memory for one pool after another, which would otherwise be paged in for each query."""
    return np.ones((2, POOL_BLOCKS, BLOCK), np.float32)


@njit(nogil=True)
def make_pool(codes: Any, room: Any) -> Any:
    count = room.shape[1]
    blocks, highest = np.empty(count, np.int64), np.empty((count, 2), np.float32)
    return Pool(codes, blocks, room[0], room[1], highest)


@inner
def _is_wanted(task: Any, row: int) -> bool:
    low, high = 0, len(task.excluded)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if task.excluded[middle] < row else (low, middle)
    excluded = low < len(task.excluded) and task.excluded[low] == row
    return row < len(task.vectors) and not excluded and (len(task.kept) == 0 or task.kept[row])


@njit(nogil=True)
def offer_rows(task: Any, first: int) -> None:
    """Every wanted row from `first` on."""
    total, heap = len(task.vectors), task.heap
    found_so = np.float32(np.inf), np.float32(1), np.int64(winners.NO_CELL)
    for start in range(first, total, 16 * _ROWS_AT_ONCE):
        rows, count = np.empty(min(total - start, 16 * _ROWS_AT_ONCE), np.int64), 0
        for row in range(start, start + len(rows)):
            rows[count] = row
            count += _is_wanted(task, row)
        scores = exact_scores(task.vectors, rows[:count], task.weights, task.threads, task.on_disk)
        for index in range(count):
            key = winners.key(scores[index], rows[index])
            if key > heap[0].key:
                winners.replace_worst(heap, len(heap), key, *found_so)


@njit(nogil=True)
def _take(task: Any, pool: Any, spots: Any) -> int:
    """Score the rows at some spots of the pool. Returns how many were wanted."""
    codes, blocks, heap = pool.codes, pool.blocks, task.heap
    estimates, errors = pool.estimates.reshape(-1), pool.errors.reshape(-1)
    rows, count = np.empty(len(spots), np.int64), 0
    for index in range(len(spots)):  # a loop of its own, so that these cache misses overlap
        block, place = divmod(spots[index], BLOCK)
        rows[index] = unsigned_at(codes, blocks[block] * BLOCK_BYTES + ROWS + 4 * place, 4)
    for index in range(len(spots)):
        if _is_wanted(task, rows[index]):
            rows[count], spots[count] = rows[index], spots[index]
            count += 1
        else:
            estimates[spots[index]] = np.nan
    scores = exact_scores(task.vectors, rows[:count], task.weights, task.threads, task.on_disk)
    for index in range(count):
        spot, key = spots[index], winners.key(scores[index], rows[index])
        if key > heap[0].key:
            block, place = divmod(spot, BLOCK)
            cell = unsigned_at(codes, blocks[block] * BLOCK_BYTES + CELLS + 2 * place, 2)
            winners.replace_worst(heap, len(heap), key, estimates[spot], errors[spot], cell)
        estimates[spot] = np.nan
    return count


@vectorised(types.uint64)
def _reaching(simd: Simd, estimates: Any, errors: Any, depth: Any, bar: Any) -> Any:
    """One bit for each row of a block that lies above a depth."""
    estimates, errors = (simd.load(each, 0, F32, BLOCK) for each in (estimates, errors))
    reach = simd.multiply_add(errors, simd.spread(depth, BLOCK), estimates)
    return simd.builder.bitcast(
        simd.builder.fcmp_ordered(">=", reach, simd.spread(bar, BLOCK)), I64
    )


@inner
def _above(pool: Any, block: int, depth: Any, bar: Any) -> Any:
    if pool.highest[block, 0] + depth * pool.highest[block, 1] < bar:
        return np.uint64(0)
    return _reaching(pool.estimates, block * BLOCK, pool.errors, block * BLOCK, depth, bar)


@inner
def _find_likely(pool: Any, start: int, end: int, likely: Any) -> None:
    for block in range(start, end):
        bits = _above(pool, block, np.float32(0), winners.score_of(likely[0]))
        while bits:
            place = np.int64(trailing_zeros(bits))
            bits &= bits - np.uint64(1)
            estimate = pool.estimates[block, place]
            key = winners.key(estimate, block * BLOCK + place)
            if key > likely[0].key:
                winners.replace_worst(likely, len(likely), key, estimate, estimate, block)


@njit(nogil=True)
def raise_bar(task: Any, pool: Any, start: int, end: int) -> None:
    """Score those of some blocks' rows that are likely to win. The rest wait for a higher bar."""
    size, scored = len(task.heap), 0
    while scored < len(task.heap) // 2:  # more than once only where most rows are unwanted
        likely = winners.empty(size, winners.score_of(task.heap[0]))
        _find_likely(pool, start, end, likely)
        spots, count = np.empty(size, np.int64), 0
        for place in range(size):
            spots[count] = winners.row_of(likely[place])
            count += spots[count] >= 0
        scored += _take(task, pool, spots[:count])
        if count < size:
            return
        size *= 4


@inner
def _gather(pool: Any, block: int, end: int, depth: Any, bar: Any, spots: Any) -> Any:
    """Fill `spots` from a block on. Returns the next block, and how many were found."""
    count = 0
    while block < end and count + BLOCK <= len(spots):
        bits = _above(pool, block, depth, bar)
        while bits:
            spots[count] = block * BLOCK + np.int64(trailing_zeros(bits))
            bits &= bits - np.uint64(1)
            count += 1
        block += 1
    return block, count


@njit(nogil=True, error_model="numpy")
def settle(task: Any, pool: Any, end: int) -> float:
    """Score all that may win among the pool's first blocks. Returns the depth that it took."""
    heap, spots, depth = task.heap, np.empty(_ROWS_AT_ONCE, np.int64), 0.0
    while True:
        bar, needed = winners.score_of(heap[0]), _LEAST_DEPTH
        for place in range(len(heap)):
            needed = max(needed, (bar - heap[place].estimate) / heap[place].error + _MARGIN)
        if depth >= needed:
            return needed
        depth, block = min(max(depth + 1.2, 1.5 * depth), needed), np.int64(0)
        while block < end:
            bar = winners.score_of(heap[0])
            block, count = _gather(pool, block, end, np.float32(depth), bar, spots)
            _take(task, pool, spots[:count])
