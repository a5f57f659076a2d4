"""An int8 linear layer for x86 CPUs that have AVX2 and no VNNI.

There, libraries widen every pair of products to 32 bits, which costs as much as the multiplying
and leaves int8 no faster than float32. This kernel adds 64 products in each 16-bit lane before it
widens. Both sides are scaled by the length of what meets in a lane, so by Cauchy-Schwarz no input
can overflow it, and nothing needs calibrating.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from flyrank.core.arrays import Bytes, Floats
from flyrank.core.simd import CACHE_LINE, F32, I8, I16, I32, Simd, filled, prefetch

GROUP = 128  # inputs that share a scale; two lanes take half of them each
PANEL = 16  # outputs a tile: two registers
TOKENS = 4  # rows a tile; it divides the usual 64 and 196, and more gain nothing
# Rounding lengthens 64 values by at most 4, and (146 + 4) * (214 + 4) < 2**15.
WEIGHT_LENGTH = 146
INPUT_LENGTH = 214
MULTIPLIER_LIMIT = 2**14

# A packed panel is one record a group, then float32 scales and biases. A record is the int8
# weights, each lane's starting value, and each lane's scale in units of its output's.
STARTS = PANEL * GROUP
MULTIPLIERS = STARTS + 4 * PANEL
RECORD = MULTIPLIERS + 4 * PANEL


def fits(outputs: int, inputs: int) -> bool:
    return outputs % PANEL == 0 and inputs % GROUP == 0


def pack(weights: Floats, bias: Floats) -> Bytes:
    """Quantise a matrix of shape (outputs, inputs) into one row of bytes a panel."""
    panels, groups = len(weights) // PANEL, weights.shape[1] // GROUP
    # Axes: panel, group, step, output, lane, place in the lane's pair.
    cells = weights.reshape(panels, PANEL, groups, GROUP // 4, 2, 2).transpose(0, 2, 3, 1, 4, 5)
    by_length = np.sqrt(np.square(cells).sum(axis=(2, 5))) / WEIGHT_LENGTH
    by_pair = np.abs(cells).sum(axis=5).max(axis=2) / 126  # the instruction saturates past 128
    needed = np.maximum(by_length, by_pair) + np.float32(1e-20)
    scales = needed.max(axis=(1, 3), keepdims=True) / MULTIPLIER_LIMIT
    multipliers = np.ceil(needed / scales)
    codes = np.rint(cells / (multipliers * scales)[:, :, None, :, :, None]).astype(np.int8)
    # Inputs are unsigned, 128 too high. Starting this far down cancels that, modulo 2**16.
    starts = -128 * codes.sum(axis=(2, 5), dtype=np.int32)

    def side_by_side(shape: tuple[int, ...], *parts: Any) -> Bytes:
        rows = [np.ascontiguousarray(part).reshape(*shape, -1).view(np.uint8) for part in parts]
        return np.concatenate(rows, axis=-1)

    lanes = starts.astype(np.int16), multipliers.astype(np.int16)
    return side_by_side((panels,), side_by_side((panels, groups), codes, *lanes), scales, bias)


@intrinsic
def _quantise_group(_: Any, values: Any, value: Any, codes: Any, code: Any) -> Any:
    """Write one group of inputs as unsigned bytes, and return their scale."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        simd = Simd(context, builder, signature, arguments)
        source, target = simd.pointers

        def fold(vector: Any, combine: Any, lanes: int) -> Any:
            while (count := vector.type.count) > lanes:
                low = simd.pick(vector, vector, list(range(count // 2)))
                vector = combine(low, simd.pick(vector, vector, list(range(count // 2, count))))
            return vector

        def larger(first: Any, second: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", first, second), first, second)

        group = simd.load(source, 0, F32, GROUP)
        squares = builder.fmul(group, group)
        by_place = fold(squares, builder.fadd, 4)
        by_lane = builder.fadd(by_place, simd.pick(by_place, by_place, [1, 0, 3, 2]))
        by_length, by_peak = (
            builder.fmul(builder.extract_element(fold(vector, larger, 1), I32(0)), F32(limit**-2))
            for vector, limit in ((by_lane, INPUT_LENGTH), (squares, 127))
        )
        scale = simd.call("llvm.sqrt.f32", F32, larger(larger(by_length, by_peak), F32(1e-30)))
        scaled = builder.fmul(group, simd.spread(builder.fdiv(F32(1), scale), GROUP))
        shifted = builder.fadd(scaled, filled(scaled, 128.5))
        simd.store(builder.fptoui(shifted, ir.VectorType(I8, GROUP)), target, 0)
        return scale

    return types.float32(values, value, codes, code), build


@intrinsic
def _multiply_tile(
    _: Any,
    codes: Any,
    code: Any,
    scales: Any,
    scale: Any,
    packed: Any,
    record: Any,
    sums: Any,
    at: Any,
) -> Any:
    """Add one group's products to a tile's float sums."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        simd = Simd(context, builder, signature, arguments)
        inputs, input_scales, weights, totals = simd.pointers
        words, integers = ir.VectorType(I16, 16), ir.VectorType(I32, 8)
        starts = [simd.load(weights, STARTS + 32 * half, I16, 16) for half in range(2)]
        lanes = {
            (token, half): cgutils.alloca_once_value(builder, starts[half])
            for token in range(TOKENS)
            for half in range(2)
        }
        with cgutils.for_range(builder, I32(GROUP // 4)) as step:
            inputs_here = simd.at(inputs, step.index, 4)
            weights_here = simd.at(weights, step.index, 4 * PANEL)
            halves = [simd.load(weights_here, 32 * half, I8, 32) for half in range(2)]
            for (token, half), lane in lanes.items():
                four = simd.view(simd.repeat(simd.load(inputs_here, token * GROUP, I32, 1), 8), I8)
                pairs = simd.call("llvm.x86.avx2.pmadd.ub.sw", words, four, halves[half])
                builder.store(builder.add(builder.load(lane), pairs), lane)
        for (token, half), lane in lanes.items():
            multipliers = simd.load(weights, MULTIPLIERS + 32 * half, I16, 16)
            widened = simd.call("llvm.x86.avx2.pmadd.wd", integers, builder.load(lane), multipliers)
            factor = simd.repeat(simd.load(input_scales, token, F32, 1), 8)
            place = token * PANEL + 8 * half
            terms = builder.sitofp(widened, factor.type), factor, simd.load(totals, place, F32, 8)
            simd.store(simd.call("llvm.fmuladd.v8f32", factor.type, *terms), totals, place)

    return types.void(codes, code, scales, scale, packed, record, sums, at), build


@intrinsic
def _finish_row(_: Any, sums: Any, at: Any, packed: Any, tail: Any, out: Any, place: Any) -> Any:
    """Move one row of a tile's sums to the output, scaled and with the bias."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        simd = Simd(context, builder, signature, arguments)
        totals, constants, target = simd.pointers
        row = builder.fmul(simd.load(totals, 0, F32, PANEL), simd.load(constants, 0, F32, PANEL))
        simd.store(builder.fadd(row, simd.load(constants, 4 * PANEL, F32, PANEL)), target, 0)
        simd.store(filled(row, 0), totals, 0)

    return types.void(sums, at, packed, tail, out, place), build


@njit(nogil=True)
def _quantise(values: Any) -> Any:
    rows, width = values.shape
    tiles, groups = -(-rows // TOKENS), width // GROUP
    codes = np.empty((tiles, groups, TOKENS, GROUP), np.uint8)
    scales = np.zeros((tiles, groups, TOKENS), np.float32)
    for row in range(rows):
        tile, token = divmod(row, TOKENS)
        for group in range(groups):
            code = ((tile * groups + group) * TOKENS + token) * GROUP
            value = row * width + group * GROUP
            scales[tile, group, token] = _quantise_group(values, value, codes, code)
    return codes, scales


@njit(nogil=True, fastmath=True, error_model="numpy")
def _apply_gelu(values: Any) -> None:
    """The tanh form, as x / (1 + exp(-y)), with an exponential that vectorises."""
    one = np.float32(1)
    for index in range(len(values)):
        x = values[index]
        y = x * (np.float32(1.5957691) + np.float32(0.0713548) * x * x)
        small = min(max(y, np.float32(-30)), np.float32(30)) * np.float32(-1 / 64)
        power = one + small * (one + small * (np.float32(1 / 2) + small * np.float32(1 / 6)))
        for _ in range(6):
            power *= power
        values[index] = x / (one + power)


@njit(nogil=True)
def _fill_share(
    codes: Any, scales: Any, packed: Any, gelu: bool, out: Any, share: int, shares: int
) -> None:
    tiles, groups = scales.shape[:2]
    panels, panel_bytes = packed.shape
    first, last = panels * share // shares, panels * (share + 1) // shares
    sums = np.zeros((TOKENS, PANEL), np.float32)
    lines = -(-RECORD // (CACHE_LINE * tiles))
    for panel in range(first, last):
        start = panel * panel_bytes
        ahead = start + panel_bytes
        for tile in range(tiles):
            for group in range(groups):
                # The next panel comes in from memory a little at a time, behind the arithmetic.
                for _ in range(lines):
                    prefetch(packed, ahead)
                    ahead += CACHE_LINE
                cell, record = (tile * groups + group) * TOKENS, start + group * RECORD
                _multiply_tile(codes, cell * GROUP, scales, cell, packed, record, sums, 0)
            for token in range(min(TOKENS, len(out) - tile * TOKENS)):
                place = ((tile * TOKENS + token) * panels + panel) * PANEL
                _finish_row(sums, token * PANEL, packed, start + groups * RECORD, out, place)
    if gelu:
        for row in range(len(out)):
            _apply_gelu(out[row, first * PANEL : last * PANEL])


@njit(cache=True, nogil=True)
def linear(values: Any, packed: Any, gelu: bool, out: Any) -> None:
    """`out = values @ weights.T + bias`, through GELU if asked, on the calling thread."""
    codes, scales = _quantise(values)
    _fill_share(codes, scales, packed, gelu, out, 0, 1)


@njit(cache=True, nogil=True, parallel=True)
def parallel_linear(values: Any, packed: Any, gelu: bool, out: Any, threads: int) -> None:
    """The same numbers as `linear`, from several threads."""
    codes, scales = _quantise(values)
    for thread in prange(threads):
        _fill_share(codes, scales, packed, gelu, out, np.int64(thread), threads)
