"""Exact scores, straight from the float16 rows. A row's score never depends on its place."""

import platform
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic

from flyrank.core.arrays import Floats, Halves, Integers
from flyrank.core.runtime.device import cpu_has
from flyrank.core.simd import CACHE_LINE, F32, I32, prefetch

_ROWS_AHEAD = 2


def exact_scores(vectors: Halves, rows: Integers, weights: Floats) -> Floats:
    scores = np.empty(len(rows), np.float32)
    # Copies, so that the kernel meets one type of array and is compiled once.
    _score(vectors.view(np.uint16), np.array(rows), np.array(weights), scores)
    return scores


@intrinsic
def _widen(_: Any, bits: Any) -> Any:
    """Numba has no float16, so its bits arrive as an integer."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if cpu_has("f16c") or platform.machine() in ("arm64", "aarch64"):
            return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), F32)
        shifted = builder.shl(builder.sext(arguments[0], I32), I32(13))
        tiny = builder.bitcast(builder.and_(shifted, I32(-0x70002000)), F32)
        return builder.fmul(tiny, F32(2.0**112))  # the gap between the two exponent biases

    return types.float32(bits), build


@njit(nogil=True, fastmath={"reassoc", "contract"})
def _dot(row: Any, weights: Any) -> Any:
    total = np.float32(0)
    for index in range(len(row)):
        total += _widen(row[index]) * weights[index]
    return total


@njit(cache=True, nogil=True, parallel=True)
def _score(vectors: Any, rows: Any, weights: Any, scores: Any) -> None:
    width = vectors.shape[1]
    for index in prange(len(rows)):
        ahead = rows[min(np.int64(index) + _ROWS_AHEAD, len(rows) - 1)] * width
        for offset in range(0, width, CACHE_LINE // 2):
            prefetch(vectors, ahead + offset)
        scores[index] = _dot(vectors[rows[index]], weights)
