"""GELU and the linear layer after it, for layers whose neurons are nearly all silent.

In the default model's last four image layers, a token wakes 2 to 6 neurons in 100.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from msgspec import Struct
from numba import njit, prange, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from flyrank.core.arrays import Floats
from flyrank.core.models.native.dense import gelu
from flyrank.core.simd import CACHE_LINE, F32, I32, Simd, filled, prefetch, vectorised, zeros

SILENT = -3.2  # below this, GELU is within 0.002 of 0
PANEL = 32  # outputs at a time: these weights and the next fit the L2 cache together
_WORDS = PANEL // 2


class Sparse(Struct):
    panels: NDArray[np.uint32]  # by panel and neuron; a word holds two outputs' bfloat16 weights
    bias: Floats


def pack(weights: Floats, bias: Floats) -> Sparse:
    halves = (np.ascontiguousarray(weights).view(np.uint32) + 0x8000) >> 16
    low, high = halves.reshape(-1, 2, _WORDS, weights.shape[1]).transpose(1, 0, 3, 2)
    return Sparse(np.ascontiguousarray(high << 16 | low), bias)


@vectorised(types.uint64)
def _awake(simd: Simd, values: Any) -> Any:
    """One bit for each of 64 neurons."""
    part = simd.load(values, 0, F32, 64)
    flags = simd.builder.fcmp_ordered(">", part, filled(part, SILENT))
    return simd.builder.bitcast(flags, ir.IntType(64))


@vectorised()
def _activate(simd: Simd, values: Any) -> None:
    simd.store(gelu(simd, simd.load(values, 0, F32, 8)), values, 0)


@vectorised()
def _add_row(
    simd: Simd, neurons: Any, values: Any, count: Any, panel: Any, bias: Any, target: Any
) -> None:
    builder = simd.builder
    low, high = (simd.variable(zeros(F32, _WORDS)) for _ in range(2))
    with simd.loop(count) as step:
        neuron = builder.load(simd.at(neurons, step))
        words = simd.load(simd.at(panel, neuron, _WORDS), 0, I32, _WORDS)
        value = simd.repeat(simd.load(values, step, F32, 1), _WORDS)
        shifted = builder.shl(words, filled(words, 16))
        simd.update(low, simd.multiply_add, simd.view(shifted, F32), value)
        masked = builder.and_(words, filled(words, -0x10000))
        simd.update(high, simd.multiply_add, simd.view(masked, F32), value)
    sums = simd.pick(builder.load(low), builder.load(high), list(range(PANEL)))
    before = builder.fadd(simd.load(target, 0, F32, PANEL), simd.load(bias, 0, F32, PANEL))
    simd.store(builder.fadd(before, sums), target, 0)


@njit(nogil=True)
def _gather(hidden: Any) -> Any:
    """The neurons that are awake, their activations, and where each row's begin."""
    rows, width = hidden.shape
    neurons, values = np.empty(hidden.size, np.int32), np.empty(hidden.size + 8, np.float32)
    starts, count = np.zeros(rows + 1, np.int64), 0
    for row in range(rows):
        for first in range(0, width, 64):
            bits = _awake(hidden, row * width + first)
            while bits:
                neuron = first + np.int64(trailing_zeros(bits))
                neurons[count], values[count] = neuron, hidden[row, neuron]
                bits &= bits - np.uint64(1)
                count += 1
        starts[row + 1] = count
    for first in range(0, count, 8):
        _activate(values, first)
    return neurons, values, starts


@njit(nogil=True)
def _add_panel(
    neurons: Any, values: Any, starts: Any, panels: Any, bias: Any, panel: int, out: Any
) -> None:
    rows, width = out.shape
    words, first = panels[0].size, panel * PANEL
    ahead, line = (panel + 1) * words, CACHE_LINE // 4
    for row in range(rows):
        for _ in range(words // (line * rows)):
            prefetch(panels, ahead)
            ahead += line
        start, count, place = starts[row], starts[row + 1] - starts[row], row * width + first
        _add_row(
            neurons, start, values, start, count, panels, panel * words, bias, first, out, place
        )


@njit(cache=True, nogil=True, parallel={"prange": True, "numpy": False})
def add_activated(hidden: Any, panels: Any, bias: Any, out: Any, threads: int) -> None:
    """`out += gelu(hidden) @ weights.T + bias`, at a cost that follows the neurons awake."""
    neurons, values, starts = _gather(hidden)
    if threads == 1:
        for panel in range(len(panels)):
            _add_panel(neurons, values, starts, panels, bias, panel, out)
    else:
        for index in prange(len(panels)):
            _add_panel(neurons, values, starts, panels, bias, np.int64(index), out)
