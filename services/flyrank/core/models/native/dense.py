"""The int8 linear layer, where nearly all of a tower's time goes.

Without VNNI, libraries widen every pair of products to 32 bits, which costs as much as the
multiplying and leaves int8 no faster than float32. This kernel adds 64 products in each 16-bit
lane before it widens. Both sides are scaled by the length of what meets in a lane, so by
Cauchy-Schwarz no input can overflow it. With VNNI a lane has 32 bits, and needs no such care.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, prange, types

from flyrank.core.arrays import Bytes, Floats
from flyrank.core.runtime.device import cpu_has
from flyrank.core.simd import (
    CACHE_LINE,
    F32,
    I8,
    I16,
    I32,
    Simd,
    filled,
    prefetch,
    vectorised,
    zeros,
)

REGISTER = 64 if cpu_has("avx512vnni") else 32  # bytes
VNNI = cpu_has("avx512vnni") or cpu_has("avxvnni")
GROUP = 128  # inputs that share a scale
PANEL = 16  # outputs a tile
TOKENS = 12 * REGISTER // (4 * PANEL)  # rows a tile, which makes twelve registers of sums
# Rounding lengthens 64 values by at most 4, and (146 + 4) * (214 + 4) < 2**15.
WEIGHT_LENGTH = 146
INPUT_LENGTH = np.inf if VNNI else 214
MULTIPLIER_LIMIT = 2**14

# A packed panel is one record a group, then float32 scales and biases. A record is the int8
# weights, each lane's starting value, and each lane's scale in units of its output's.
STARTS = PANEL * GROUP
MULTIPLIERS = STARTS + 4 * PANEL
RECORD = MULTIPLIERS + 4 * PANEL

_LANE, _LANES = (I32, REGISTER // 4) if VNNI else (I16, REGISTER // 2)
_AHEAD = 32 * TOKENS  # bytes a group, at which a text's tiles fetch the whole next panel
_CACHED_CODES = 210_000  # bytes of inputs that stay in the L2 cache while the weights pass by

STORE, GELU, ADD = range(3)  # what becomes of the outputs


class Dense(NamedTuple):
    panels: Bytes
    input_map: Floats  # a gain and an offset for each input
    epsilon: Floats  # of the layer norm that comes first; empty if none does


def pack(weights: Floats, bias: Floats) -> Bytes:
    """Quantise a matrix of shape (outputs, inputs) into one row of bytes a panel."""
    panels, groups = len(weights) // PANEL, weights.shape[1] // GROUP
    # Axes: panel, group, step, output, lane, place in the lane.
    cells = weights.reshape(panels, PANEL, groups, GROUP // 4, 1 if VNNI else 2, -1)
    cells = cells.transpose(0, 2, 3, 1, 4, 5)
    if VNNI:
        needed = np.abs(cells).max(axis=(2, 5)) / 127
    else:
        by_length = np.sqrt(np.square(cells).sum(axis=(2, 5))) / WEIGHT_LENGTH
        by_pair = np.abs(cells).sum(axis=5).max(axis=2) / 126  # the instruction saturates past 128
        needed = np.maximum(by_length, by_pair)
    needed += np.float32(1e-20)
    scales = needed.max(axis=(1, 3), keepdims=True) / MULTIPLIER_LIMIT
    multipliers = np.ceil(needed / scales)
    codes = np.rint(cells / (multipliers * scales)[:, :, None, :, :, None]).astype(np.int8)
    # Inputs are unsigned, 128 too high. Starting this far down cancels that, modulo a lane's size.
    starts = -128 * codes.sum(axis=(2, 5), dtype=np.int32)

    def side_by_side(shape: tuple[int, ...], *parts: Any) -> Bytes:
        rows = [np.ascontiguousarray(part).reshape(*shape, -1).view(np.uint8) for part in parts]
        return np.concatenate(rows, axis=-1)

    lanes = [starts, multipliers] if VNNI else [x.astype(np.int16) for x in (starts, multipliers)]
    return side_by_side((panels,), side_by_side((panels, groups), codes, *lanes), scales, bias)


@vectorised(types.float32)
def _scale_group(simd: Simd, source: Any) -> Any:
    builder = simd.builder
    group = simd.load(source, 0, F32, GROUP)
    squares = builder.fmul(group, group)
    by_place = simd.fold(squares, builder.fadd, 4)
    by_lane = builder.fadd(by_place, simd.pick(by_place, by_place, [1, 0, 3, 2]))
    by_length, by_peak = (
        builder.fmul(simd.reduce(vector, simd.larger), F32(limit**-2))
        for vector, limit in ((by_lane, INPUT_LENGTH), (squares, 127))
    )
    return simd.call("llvm.sqrt.f32", F32, simd.larger(simd.larger(by_length, by_peak), F32(1e-30)))


@vectorised()
def _round_group(simd: Simd, source: Any, scale: Any, target: Any) -> None:
    """Write one group of inputs as unsigned bytes."""
    builder, group = simd.builder, simd.load(source, 0, F32, GROUP)
    gain = simd.spread(builder.fdiv(F32(1), scale), GROUP)
    shifted = simd.multiply_add(group, gain, filled(group, 128.5))
    whole = builder.fptosi(shifted, ir.VectorType(I32, GROUP))
    for name, bound in (("smax", 0), ("smin", 255)):  # never reached, but they allow quick packing
        whole = simd.call(f"llvm.{name}.v{GROUP}i32", whole.type, whole, filled(whole, bound))
    simd.store(builder.trunc(whole, ir.VectorType(I8, GROUP)), target, 0)


def _add_products(simd: Simd, inputs: Any, weights: Any, lanes: Any) -> Any:
    if VNNI:
        name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER}"
        return simd.call(name, lanes.type, lanes, inputs, weights)
    operands = simd.view(inputs, I8), simd.view(weights, I8)
    return simd.builder.add(lanes, simd.call("llvm.x86.avx2.pmadd.ub.sw", lanes.type, *operands))


def _widen(simd: Simd, lanes: Any, multipliers: Any) -> Any:
    builder, reals = simd.builder, ir.VectorType(F32, REGISTER // 4)
    if VNNI:
        return builder.fmul(builder.sitofp(lanes, reals), simd.view(multipliers, F32))
    operands = lanes, simd.view(multipliers, I16)
    return builder.sitofp(simd.call("llvm.x86.avx2.pmadd.wd", multipliers.type, *operands), reals)


def gelu(simd: Simd, values: Any) -> Any:
    """The tanh form, as x / (1 + 2**y)."""
    builder = simd.builder
    values = simd.larger(values, filled(values, -8))  # whose result is 0 already
    terms = builder.fmul(values, values), filled(values, -0.10294324), filled(values, -2.3022082)
    power = simd.power_of_two(builder.fmul(values, simd.multiply_add(*terms)))
    return builder.fdiv(values, builder.fadd(power, filled(power, 1)))


@vectorised()
def _multiply_tile(
    simd: Simd, codes: Any, scales: Any, panel: Any, groups: Any, ahead: Any, totals: Any
) -> None:
    """Add a tile's products to its float sums, while later weights come in from `ahead`."""
    outputs = REGISTER // 4
    parts = range(PANEL // outputs)
    sums = {
        (token, part): simd.variable(zeros(_LANE, _LANES))
        for token in range(TOKENS)
        for part in parts
    }

    def register(pointer: Any, start: int, part: int) -> Any:
        return simd.load(pointer, start + part * REGISTER, I32, outputs)

    with simd.loop(groups) as group:
        inputs, record = simd.at(codes, group, TOKENS * GROUP), simd.at(panel, group, RECORD)
        for line in range(0, _AHEAD, CACHE_LINE):
            simd.prefetch(simd.at(simd.at(ahead, group, _AHEAD), line))
        for (_, part), lanes in sums.items():
            simd.builder.store(simd.view(register(record, STARTS, part), _LANE), lanes)
        with simd.loop(GROUP // 4) as step:
            inputs_here, weights = simd.at(inputs, step, 4), simd.at(record, step, 4 * PANEL)
            for (token, part), lanes in sums.items():
                four = simd.repeat(simd.load(inputs_here, token * GROUP, I32, 1), outputs)
                simd.update(lanes, _add_products, simd, four, register(weights, 0, part))
        for (token, part), lanes in sums.items():
            widened = _widen(simd, simd.builder.load(lanes), register(record, MULTIPLIERS, part))
            factor = simd.repeat(simd.load(simd.at(scales, group, TOKENS), token, F32, 1), outputs)
            place = token * PANEL + part * outputs
            total = simd.multiply_add(widened, factor, simd.load(totals, place, F32, outputs))
            simd.store(total, totals, place)


@vectorised()
def _finish_row(simd: Simd, totals: Any, constants: Any, target: Any, ending: Any) -> None:
    """Move one row of a tile's sums to the output, scaled and with the bias."""
    builder = simd.builder
    scales, biases = (simd.load(constants, start, F32, PANEL) for start in (0, 4 * PANEL))
    row = simd.variable(simd.multiply_add(simd.load(totals, 0, F32, PANEL), scales, biases))
    with builder.if_then(builder.icmp_signed("==", ending, ending.type(GELU))):
        simd.update(row, gelu, simd)
    with builder.if_then(builder.icmp_signed("==", ending, ending.type(ADD))):
        simd.update(row, builder.fadd, simd.load(target, 0, F32, PANEL))
    simd.store(builder.load(row), target, 0)
    simd.store(filled(scales, 0), totals, 0)


@njit(nogil=True, fastmath=True, error_model="numpy")
def _map_row(row: Any, layer: Any, mapped: Any) -> None:
    mean, gain = np.float32(0), np.float32(1)
    if len(layer.epsilon):
        squares = np.float32(0)
        for index in range(len(row)):
            mean += row[index]
        mean /= np.float32(len(row))
        for index in range(len(row)):
            squares += (row[index] - mean) * (row[index] - mean)
        gain /= np.sqrt(squares / np.float32(len(row)) + layer.epsilon[0])
    gains, offsets = layer.input_map[0], layer.input_map[1]
    for index in range(len(row)):
        mapped[index] = (row[index] - mean) * gain * gains[index] + offsets[index]


@njit(nogil=True)
def _quantise(values: Any, layer: Any) -> Any:
    tiles, groups = -(-len(values) // TOKENS), layer.input_map.shape[1] // GROUP
    codes = np.empty((tiles, groups, TOKENS, GROUP), np.uint8)
    scales = np.zeros((tiles, groups, TOKENS), np.float32)
    mapped = np.zeros(groups * GROUP, np.float32)
    for row in range(len(values)):
        tile, token = divmod(row, TOKENS)
        _map_row(values[row], layer, mapped)
        for group in range(groups):  # a loop of its own, so that the square roots overlap
            scales[tile, group, token] = _scale_group(mapped, group * GROUP)
        for group in range(groups):
            code = ((tile * groups + group) * TOKENS + token) * GROUP
            _round_group(mapped, group * GROUP, scales[tile, group, token], codes, code)
    return codes, scales


@njit(nogil=True)
def _fill_share(
    codes: Any, scales: Any, packed: Any, ending: int, out: Any, share: int, shares: int
) -> None:
    tiles, groups = scales.shape[:2]
    panels, panel_bytes = packed.shape
    sums = np.zeros((TOKENS, PANEL), np.float32)
    for panel in range(panels * share // shares, panels * (share + 1) // shares):
        start = panel * panel_bytes
        for tile in range(tiles):
            for token in range(TOKENS):
                prefetch(out, ((tile * TOKENS + token) * panels + panel) * PANEL)
            cell = tile * groups * TOKENS
            ahead = start + panel_bytes + min(tile * groups * _AHEAD, panel_bytes)
            _multiply_tile(
                codes, cell * GROUP, scales, cell, packed, start, groups, packed, ahead, sums, 0
            )
            for token in range(min(TOKENS, len(out) - tile * TOKENS)):
                place = ((tile * TOKENS + token) * panels + panel) * PANEL
                tail = start + groups * RECORD
                _finish_row(sums, token * PANEL, packed, tail, out, place, ending)


@njit(cache=True, nogil=True, parallel={"prange": True, "numpy": False})
def multiply(values: Any, layer: Any, ending: int, out: Any, threads: int) -> None:
    """The layer's outputs for each row of `values`. Any number of threads gives the same ones."""
    codes, scales = _quantise(values, layer)
    packed, parts = layer.panels, -(-codes.size // _CACHED_CODES)
    for part in range(parts):
        start, end = len(codes) * part // parts, len(codes) * (part + 1) // parts
        some, their_scales, rows = codes[start:end], scales[start:end], out[start * TOKENS :]
        if threads == 1:
            _fill_share(some, their_scales, packed, ending, rows, threads - 1, threads)
        else:
            for thread in prange(threads):
                _fill_share(some, their_scales, packed, ending, rows, np.int64(thread), threads)
