"""Small matrix products in int16, on the calling thread.

Two neighbours along the depth share a 32-bit pair. A panel is 16 columns of pairs, row after row.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit

from flyrank.core.simd import F32, I16, I32, Simd, inner, vectorised, zeros

PANEL = 16
ROWS = 4
LONGEST = 32_000  # two rows of this length cannot overflow 32 bits


@vectorised()
def multiply_tile(
    simd: Simd,
    left: Any,
    row_stride: Any,
    stride: Any,
    row_units: Any,
    panel: Any,
    units: Any,
    depth: Any,
    out: Any,
) -> None:
    """Four rows of `left` times a panel. `stride` steps along a row, so it may lie transposed."""
    builder = simd.builder
    sums = {(row, half): simd.variable(zeros(I32, 8)) for row in range(ROWS) for half in (0, 8)}
    with simd.loop(depth) as step:
        here = simd.at(left, builder.mul(step, stride))
        for (row, half), total in sums.items():
            pair = simd.repeat(simd.load(simd.at(here, row_stride, row), 0, I32, 1), 8)
            right = simd.load(simd.at(panel, step, PANEL), half, I16, 16)
            products = simd.call("llvm.x86.avx2.pmadd.wd", pair.type, simd.view(pair, I16), right)
            simd.update(total, builder.add, products)
    for (row, half), total in sums.items():
        row_unit = simd.repeat(simd.load(row_units, row, F32, 1), 8)
        unit = builder.fmul(row_unit, simd.load(units, half, F32, 8))
        reals = builder.sitofp(builder.load(total), ir.VectorType(F32, 8))
        simd.store(builder.fmul(reals, unit), out, row * PANEL + half)


@njit(nogil=True, fastmath=True, error_model="numpy", _nrt=False)
def _round_rows(matrix: Any, first: int, width: int, words: Any, units: Any) -> None:
    start = np.uint64(first)  # unsigned, or Numba's check for negative indices stops vectorising
    for row in range(len(matrix)):
        squares = np.float32(1e-30)
        for index in range(np.uint64(width)):
            squares += matrix[row, start + index] * matrix[row, start + index]
        units[row] = np.sqrt(squares) * np.float32(1 / LONGEST)
    for row in range(len(matrix)):
        gain = np.float32(1) / units[row]
        for index in range(np.uint64(width)):
            words[row, index] = np.int32(np.rint(matrix[row, start + index] * gain))


@njit(nogil=True)
def as_pairs(matrix: Any, first: int, width: int) -> Any:
    """Some columns as pairs, and each row's unit. Rows of zeros follow, to fill any panel."""
    words = np.zeros((len(matrix) + PANEL, width + width % 2), np.int16)
    units = np.zeros(len(words), np.float32)
    _round_rows(matrix, first, width, words, units)
    return words.view(np.int32), units


@inner
def as_panel(pairs: Any, first_row: int, panel: Any) -> None:
    for lane in range(PANEL):
        for index in range(len(panel)):
            panel[index, lane] = pairs[np.uint64(first_row + lane), index]


@njit(cache=True, nogil=True)
def product(left: Any, right: Any, symmetric: bool) -> Any:
    """`left @ right.T`, to about four digits. If it is `symmetric`, half is only copied."""
    rows, row_units = as_pairs(left, np.int64(0), left.shape[1])
    columns, units = (rows, row_units) if symmetric else as_pairs(right, np.int64(0), left.shape[1])
    depth, out = rows.shape[1], np.empty((len(left), len(right)), np.float32)
    panel, tile = np.empty((depth, PANEL), np.int32), np.empty((ROWS, PANEL), np.float32)
    for column in range(0, len(right), PANEL):
        as_panel(columns, column, panel)
        for first in range(column if symmetric else 0, len(left), ROWS):
            multiply_tile(
                rows,
                first * depth,
                depth,
                1,
                row_units,
                first,
                panel,
                0,
                units,
                column,
                depth,
                tile,
                0,
            )
            for row in range(first, min(first + ROWS, len(left))):
                for lane in range(min(PANEL, len(right) - column)):
                    out[row, column + lane] = tile[row - first, lane]
                    if symmetric:
                        out[column + lane, row] = tile[row - first, lane]
    return out
