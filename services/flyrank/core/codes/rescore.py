"""Exact scores, straight from the float16 rows. A row's score never depends on its place."""

import mmap
from typing import Any

import numpy as np
from numba import njit, prange, types

from flyrank.core.simd import CACHE_LINE, F32, I8, Simd, inner, prefetch, vectorised, zeros

_LANES = 32
_ROWS_AHEAD = 2
_PAGES_AHEAD = 16
_ROWS_A_THREAD = 250  # fewer are done before another thread has woken
_PAGE, _WILL_NEED = mmap.PAGESIZE, mmap.MADV_WILLNEED
_RUN = 2**17  # bytes; Linux reads no more than its read-ahead for one request

_madvise = types.ExternalFunction("madvise", types.int32(types.int64, types.int64, types.int32))


@vectorised(types.float32)
def dot(simd: Simd, row: Any, weights: Any, width: Any) -> Any:
    """For a row of int8, or of the bits of float16 values."""
    builder = simd.builder
    whole = builder.udiv(width, width.type(_LANES))
    done = builder.mul(whole, width.type(_LANES))
    totals = []
    for lanes, start, count in ((_LANES, 0, whole), (1, done, builder.sub(width, done))):
        total = simd.variable(zeros(F32, lanes))
        with simd.loop(count) as step:
            here = simd.at(row, step, lanes)
            if row.type.pointee == I8:
                values = builder.sitofp(simd.load(here, start, I8, lanes), total.type.pointee)
            else:
                values = simd.load_halves(here, start, lanes)
            factors = simd.load(simd.at(weights, step, lanes), start, F32, lanes)
            simd.update(total, simd.multiply_add, values, factors)
        totals.append(simd.reduce(builder.load(total), builder.fadd))
    return builder.fadd(*totals)


@inner
def _score_share(vectors: Any, rows: Any, weights: Any, scores: Any, start: int, end: int) -> None:
    width = vectors.shape[1]
    for index in range(start, end):
        # Finding a row's page takes as long as reading it, and only a burst of look-ups overlaps.
        if (index - start) % _PAGES_AHEAD == 0:
            for later in range(
                index + _PAGES_AHEAD * (index > start), min(index + 2 * _PAGES_AHEAD, end)
            ):
                prefetch(vectors, rows[later] * width)
                prefetch(vectors, rows[later] * width + width - 1)
        ahead = rows[min(index + _ROWS_AHEAD, end - 1)] * width
        for offset in range(0, width, CACHE_LINE // 2):
            prefetch(vectors, ahead + offset)
        scores[index] = dot(vectors, rows[index] * width, weights, 0, width)


@njit(cache=True, nogil=True)
def request(vectors: Any, rows: Any) -> None:
    """Has the disk read them all at once. Left to page faults, it reads them one after another,
    and each with a hundred of its neighbours.
    """
    size, first = vectors.strides[0], 0
    for last in range(len(rows)):
        if (
            last + 1 == len(rows)
            or rows[last + 1] != rows[last] + 1
            or (last - first + 2) * size > _RUN
        ):
            start = np.int64(vectors.ctypes.data) + size * rows[first]
            spare = start % _PAGE
            _madvise(start - spare, spare + size * (last + 1 - first), _WILL_NEED)
            first = last + 1


@njit(cache=True, nogil=True, parallel={"prange": True, "numpy": False})
def exact_scores(vectors: Any, rows: Any, weights: Any, threads: int, on_disk: bool) -> Any:
    """`vectors` holds the bits of float16 values."""
    if on_disk:
        request(vectors, rows)
    scores, count = np.empty(len(rows), np.float32), len(rows)
    shares = min(threads, count // _ROWS_A_THREAD)
    if shares <= 1:
        _score_share(vectors, rows, weights, scores, np.int64(0), count)
    else:
        for index in prange(shares):
            start, end = count * np.int64(index) // shares, count * np.int64(index + 1) // shares
            _score_share(vectors, rows, weights, scores, start, end)
    return scores
