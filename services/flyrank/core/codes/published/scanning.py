"""Finds the codes with the highest `signs @ weights`: roughly by popcounts, and then by tables."""

from typing import Any

import numpy as np
from numba import njit, prange, types
from numba.extending import intrinsic

from flyrank.core.arrays import Bytes, Floats, Integers, Mask

_PLANES = 6  # bits of each weight, in the rough pass
_MARGIN = 7  # deviations of its rounding error
_SIGNS = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0).astype(np.float32) - 1


def best(codes: Bytes, weights: Floats, wanted: Mask | None, count: int) -> tuple[Integers, Floats]:
    """With all that tie with the last, so that the caller can prefer the lower rows."""
    if codes.shape[1] % 8 or not weights.any():
        rows = np.arange(len(codes)) if wanted is None else np.flatnonzero(wanted)
    else:
        middle = (2**_PLANES - 1) / 2
        levels = np.rint(middle * (1 + weights / np.abs(weights).max())).astype(np.uint8)
        planes = np.packbits(levels >> np.arange(_PLANES, dtype=np.uint8)[:, None] & 1, axis=1)
        rough = _count(codes.view(np.uint64), planes.view(np.uint64))
        if wanted is not None:
            rough[~wanted] = -np.inf
        rows = _highest(rough, count, _MARGIN * np.sqrt(len(weights) / 12))
    estimates = _look_up(codes, rows, weights.reshape(-1, 8) @ _SIGNS)
    kept = _highest(estimates, count, 0)
    return rows[kept], estimates[kept]


def _highest(values: Floats, count: int, margin: float) -> Integers:
    bar = np.partition(values, -count)[-count] if count < len(values) else -np.inf
    return np.flatnonzero(values >= max(bar - margin, np.finfo(np.float32).min))


@intrinsic
def _popcount(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, given: builder.ctpop(given[0])


@njit(cache=True, nogil=True, parallel={"prange": True, "numpy": False})
def _count(codes: Any, planes: Any) -> Any:
    """In steps of the rounded weights, and less a constant."""
    scores = np.empty(len(codes), np.float32)
    for row in prange(len(codes)):
        differing = 0
        for word in range(codes.shape[1]):
            for plane in range(_PLANES):
                differing += _popcount(codes[row, word] ^ planes[plane, word]) << plane
        scores[row] = -differing
    return scores


@njit(cache=True, nogil=True, parallel={"prange": True, "numpy": False})
def _look_up(codes: Any, rows: Any, tables: Any) -> Any:
    estimates = np.zeros(len(rows), np.float32)
    for index in prange(len(rows)):
        total = np.float32(0)
        for place in range(codes.shape[1]):
            total += tables[place, codes[rows[index], place]]
        estimates[index] = total
    return estimates
