"""Small float32 matrix products, on the calling thread. A panel is 16 columns, row after row."""

from typing import Any

import numpy as np
from numba import njit

from flyrank.core.simd import F32, Simd, vectorised, zeros

PANEL = 16
ROWS = 4


@vectorised()
def multiply_tile(
    simd: Simd, left: Any, row_stride: Any, stride: Any, panel: Any, depth: Any, out: Any
) -> None:
    """Four rows of `left` times a panel. `stride` steps along a row, so it may lie transposed."""
    builder = simd.builder
    sums = [simd.variable(zeros(F32, PANEL)) for _ in range(ROWS)]
    with simd.loop(depth) as step:
        right = simd.load(simd.at(panel, step, PANEL), 0, F32, PANEL)
        here = simd.at(left, builder.mul(step, stride))
        for row, total in enumerate(sums):
            value = simd.repeat(simd.load(simd.at(here, row_stride, row), 0, F32, 1), PANEL)
            simd.update(total, simd.multiply_add, value, right)
    for row, total in enumerate(sums):
        simd.store(builder.load(total), out, row * PANEL)


@njit(nogil=True)
def as_panel(matrix: Any, first_row: int, first_column: int, panel: Any) -> None:
    """Transpose up to 16 rows of a matrix into a panel."""
    for lane in range(min(PANEL, len(matrix) - first_row)):
        row = matrix[first_row + lane, first_column:]
        for index in range(len(panel)):
            panel[index, lane] = row[index]


@njit(cache=True, nogil=True)
def product(left: Any, right: Any, symmetric: bool) -> Any:
    """`left @ right.T`, for at least four rows. If it is `symmetric`, half is only copied."""
    rows, depth = left.shape
    out = np.empty((rows, len(right)), np.float32)
    panel, tile = np.zeros((depth, PANEL), np.float32), np.empty((ROWS, PANEL), np.float32)
    for column in range(0, len(right), PANEL):
        as_panel(right, column, 0, panel)
        for start in range(column if symmetric else 0, rows, ROWS):
            first = min(start, rows - ROWS)
            multiply_tile(left, first * depth, depth, 1, panel, 0, depth, tile, 0)
            for row in range(ROWS):
                for lane in range(min(PANEL, len(right) - column)):
                    out[first + row, column + lane] = tile[row, lane]
                    if symmetric:
                        out[column + lane, first + row] = tile[row, lane]
    return out
