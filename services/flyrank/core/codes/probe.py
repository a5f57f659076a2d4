"""Searches the codes on a CPU, and leaves out the cells that have no chance.

A cell's first block is a fair sample of it, its scout. Whether to scan the scout is judged by how
many deviations lie between the cell's centre and the bar. Whether to scan the rest is judged by
how many lie between the scout's best row and the bar. Both go on, nearest first, until a margin
past the farthest winner's cell has brought no other. A query whose winners are scattered, or that
the cells suit badly, so ends in a scan of them all.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, Integers
from flyrank.core.codes import winners
from flyrank.core.codes.codec import LEVEL_ERROR
from flyrank.core.codes.scan_cpu import make_tables, scan
from flyrank.core.codes.shortlist import raise_bar, settle
from flyrank.core.codes.winners import NO_CELL
from flyrank.core.simd import inner

# In deviations. Real cells have heavy tails, which is why these lie so far out.
_SCOUT_DISTANCE = 5.5
_SCOUT_MARGIN = 2.0
_REST_DISTANCE = 2.0
_REST_MARGIN = 0.6
_USUAL_PEAK = 2.3  # of 64 rows
_DOUBT = 0.8  # the least share of the usual variance that a scout is believed to show
_FIRST_BLOCKS = 16
_ANY = 1e30


class _Plan(NamedTuple):
    """The parts to scan: each cell's scout, then each cell's rest, then the ungrouped blocks."""

    starts: Integers
    waiting: NDArray[np.int32]  # blocks
    scouted: Floats  # two rows: each scout's peak and variance about its centre; -inf until known
    origins: Floats  # the score that a part's distance to the bar is measured from
    deviations: Floats
    excess: Floats  # how far each lies beyond what is worth scanning


@njit(nogil=True)
def _make_plan(starts: Any, blocks: int) -> Any:
    cells = len(starts) - 1
    count = 2 * cells + 1
    firsts, waiting = np.empty(count, np.int64), np.empty(count, np.int32)
    for cell in range(cells):
        scout = min(starts[cell + 1] - starts[cell], 1)
        firsts[cell], waiting[cell] = starts[cell], scout
        firsts[cells + cell] = starts[cell] + scout
        waiting[cells + cell] = starts[cell + 1] - starts[cell] - scout
    firsts[-1], waiting[-1] = starts[-1], blocks - starts[-1]
    scouted, room = np.full((2, cells), -np.inf, np.float32), np.empty((3, count), np.float32)
    return _Plan(firsts, waiting, scouted, room[0], room[1], room[2])


@inner
def _expect(plan: Any, query: Any, radii: Any, spread: float) -> None:
    """`spread` is the variance of scores within a cell, for each square of scale."""
    _, _, scouted, origins, deviations, _ = plan
    inside, outside, least = np.float32(spread), query.variances[1], query.variances[2]
    cells, doubt = radii.shape[1], np.float32(_DOUBT)
    for cell in range(cells):
        usual = inside * radii[0, cell] * radii[0, cell]
        unseen = outside * radii[1, cell] * radii[1, cell] + least
        origins[cell], deviations[cell] = query.centres[cell], np.sqrt(usual + unseen)
        # A scout may be lucky or unlucky. Only the second costs recall.
        deviation = np.sqrt(max(scouted[1, cell], doubt * usual) + unseen)
        peak = max(scouted[0, cell], np.float32(_USUAL_PEAK) * deviation)
        known = scouted[0, cell] > -np.inf
        origins[cells + cell] = query.centres[cell] + (peak if known else scouted[0, cell])
        deviations[cells + cell] = deviation


@inner
def _judge(plan: Any, heap: Any) -> None:
    _, _, _, origins, deviations, excess = plan
    cells, bar = len(excess) // 2, winners.score_of(heap[0])
    if bar == -np.inf:
        for cell in range(cells):
            bar = max(bar, origins[cell] + np.float32(2) * deviations[cell])
    for part in range(2 * cells):
        excess[part] = (bar - origins[part]) / deviations[part]
    scouts, rests = np.float32(_SCOUT_DISTANCE), np.float32(_REST_DISTANCE)
    for place in range(len(heap)):
        cell = heap[place].cell
        if cell != NO_CELL and excess[cells + cell] < np.inf:
            scouts = max(scouts, excess[cell] + np.float32(_SCOUT_MARGIN))
            rests = max(rests, excess[cells + cell] + np.float32(_REST_MARGIN))
    for part in range(2 * cells):
        excess[part] -= scouts if part < cells else rests
    excess[2 * cells] = 0


@inner
def _blocks_within(plan: Any, limit: float) -> int:
    count, reach = np.int32(0), np.float32(limit)
    for part in range(len(plan.waiting)):
        count = np.int32(count + np.int32(plan.waiting[part] * (plan.excess[part] <= reach)))
    return int(count)


@inner
def _narrow(plan: Any, limit: float, wanted: int) -> float:
    """A limit that holds about as many blocks as are wanted. Halving a gap spares a sort."""
    if _blocks_within(plan, limit) <= wanted:
        return limit
    near, far = -8.0, 0.0
    while limit > 0 and _blocks_within(plan, far) < wanted:
        near, far = far, 2 * far + 1
    while _blocks_within(plan, near) >= wanted:
        near, far = 2 * near, near
    for _ in range(6):
        middle = (near + far) / 2
        near, far = (middle, far) if _blocks_within(plan, middle) < wanted else (near, middle)
    return min(limit, far)


@inner
def _take_blocks(plan: Any, limit: float, blocks: Any, cells: Any) -> int:
    """Move blocks within a limit off the plan, as far as there is room. Returns how many."""
    count, last = 0, len(plan.waiting) - 1
    for part in range(last + 1):
        if plan.waiting[part] and plan.excess[part] <= np.float32(limit):
            taken = min(plan.waiting[part], len(blocks) - count)
            for index in range(taken):
                blocks[count + index] = plan.starts[part] + index
                cells[count + index] = NO_CELL if part == last else part % (last // 2)
            plan.starts[part] += taken
            plan.waiting[part] -= taken
            count += taken
    return count


@njit(nogil=True, error_model="numpy")
def probe(task: Any, pool: Any, starts: Any, radii: Any, query: Any, most_blocks: int) -> bool:
    """Offer the coded rows to the task. False if that would scan more than the most blocks."""
    plan, tables = _make_plan(starts, len(pool.codes)), make_tables(query.components)
    blocks, cells = pool.blocks, np.empty(len(pool.blocks), np.int64)
    # Until scouts measure it, the spread is that of rows that point every way alike.
    variances, squares = query.variances[0] / LEVEL_ERROR**2 * 1e-12, 1e-12
    scanned, pooled, settled = 0, np.int64(0), False
    while True:
        _expect(plan, query, radii, variances / squares)
        _judge(plan, task.heap)
        limit = _ANY if scanned == 0 or winners.score_of(task.heap[0]) == -np.inf else 0.0
        limit = _narrow(plan, limit, max(2 * scanned, _FIRST_BLOCKS + len(task.heap) // 16))
        count = _take_blocks(plan, limit, blocks[pooled:], cells)
        if count == 0 and settled:
            return True
        if scanned + count > most_blocks:
            return False
        reports = scan(pool, pooled, cells[:count], query, tables, task.threads)
        for index in range(count):
            cell, peak, variance = cells[index], reports[index, 0], reports[index, 1]
            if cell != NO_CELL and blocks[pooled + index] == starts[cell]:
                variances, squares = variances + variance, squares + radii[0, cell] ** 2
                plan.scouted[0, cell], plan.scouted[1, cell] = peak, variance
        raise_bar(task, pool, pooled, pooled + count)
        scanned, pooled, settled = scanned + count, pooled + count, count == 0
        if settled or pooled == len(blocks):
            settle(task, pool, pooled)
            pooled %= len(blocks)
