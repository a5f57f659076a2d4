"""Whole searches, each in one call: Python between their steps would cost as much as they do."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from flyrank.core.arrays import Floats, Integers
from flyrank.core.codes import winners
from flyrank.core.codes.estimates import project
from flyrank.core.codes.probe import probe
from flyrank.core.codes.scan_cpu import make_tables, scan
from flyrank.core.codes.shortlist import Task, make_pool, offer_rows, raise_bar, settle

_FEWEST_WINNERS = 100  # a handful of winners says too little about what may be missing


class Search(NamedTuple):
    weights: Floats
    excluded: Integers  # rows, rising
    limit: int
    least: float
    threads: int
    on_disk: bool


@njit(nogil=True)
def _start(rows: Any, search: Search, first_exact: int) -> Any:
    (vectors, kept), (weights, excluded, limit, least, threads, on_disk) = rows, search
    heap = winners.empty(max(min(limit, len(vectors)), _FEWEST_WINNERS), least)
    task = Task(vectors, kept, excluded, weights, heap, threads, on_disk)
    offer_rows(task, first_exact)
    return task


@njit(cache=True, nogil=True)
def search_exactly(rows: Any, search: Search) -> Any:
    return winners.best_first(_start(rows, search, np.int64(0)).heap, search.limit)


@njit(cache=True, nogil=True)
def search_cells(rows: Any, search: Search, codes: Any, codec: Any, room: Any, most: int) -> Any:
    """Also returns whether it ended within the `most` blocks that it may scan."""
    blocks, coded, starts, radii = codes
    task = _start(rows, search, coded)
    ended = probe(task, make_pool(blocks, room), starts, radii, project(task.weights, *codec), most)
    return winners.best_first(task.heap, search.limit), ended


@njit(cache=True, nogil=True)
def search_blocks(rows: Any, search: Search, codes: Any, query: Any, found: Any, room: Any) -> Any:
    """Among blocks that a GPU found. Also returns whether they were enough."""
    (blocks, coded, _, _), (best, reaches, depth) = codes, found
    task, pool = _start(rows, search, coded), make_pool(blocks, room)
    tables, mixed = make_tables(query.components), np.full(len(best), winners.NO_CELL)
    done: Any = np.int64(0)
    slack, settled = 0.0, False  # how much further a row may reach at the depth that it takes
    while True:
        bar, end = winners.score_of(task.heap[0]) - slack, done
        while end < min(len(best), max(16 * done, len(task.heap) // 2)) and reaches[end] >= bar:
            pool.blocks[end] = best[end]
            end += 1
        if end > done:
            scan(pool, done, mixed[done:end], query, tables, task.threads)
            raise_bar(task, pool, done, end)
            done, settled = end, False
        elif settled or not done:
            enough = len(best) == len(blocks) or reaches[-1] < bar
            return winners.best_first(task.heap, search.limit), enough
        else:
            deeper = max(settle(task, pool, done) - depth, 0.0)
            slack, settled = deeper * pool.highest[:done, 1].max(), True
