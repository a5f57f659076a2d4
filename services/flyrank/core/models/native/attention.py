"""Attention for 16 queries at a time. They lie along a register, so softmax needs no shuffle."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange

from flyrank.core.models.native.products import (
    LONGEST,
    PANEL,
    ROWS,
    as_pairs,
    as_panel,
    multiply_tile,
)
from flyrank.core.simd import F32, I32, Simd, filled, inner, vectorised, zeros


@vectorised()
def _softmax(
    simd: Simd, scores: Any, sizes: Any, count: Any, askers: Any, received: Any, out: Any
) -> None:
    """Turn a panel of scores into one of pairs, whose columns each add up to LONGEST."""
    builder = simd.builder
    peak, total = simd.variable(simd.load(scores, 0, F32, PANEL)), simd.variable(zeros(F32, PANEL))
    with simd.loop(count) as key:
        simd.update(peak, simd.larger, simd.load(simd.at(scores, key, PANEL), 0, F32, PANEL))
    with simd.loop(count) as key:
        here = simd.at(scores, key, PANEL)
        power = simd.power_of_two(builder.fsub(simd.load(here, 0, F32, PANEL), builder.load(peak)))
        weights = builder.fmul(power, simd.repeat(simd.load(sizes, key, F32, 1), PANEL))
        simd.store(weights, here, 0)
        simd.update(total, builder.fadd, weights)
    simd.store(zeros(F32, PANEL), simd.at(scores, count, PANEL), 0)  # an odd last key's partner
    total = builder.load(total)
    gain = builder.fdiv(filled(total, LONGEST), total)
    given = builder.fdiv(simd.load(askers, 0, F32, PANEL), total)
    with simd.loop(builder.lshr(builder.add(count, count.type(1)), count.type(1))) as pair:
        here, sums = (simd.at(panel, pair, 2 * PANEL) for panel in (scores, received))
        words = []
        for start in (0, PANEL):
            weights = simd.load(here, start, F32, PANEL)
            simd.store(
                simd.multiply_add(weights, given, simd.load(sums, start, F32, PANEL)), sums, start
            )
            scaled = simd.multiply_add(weights, gain, filled(gain, 0.5))
            words.append(builder.fptosi(scaled, ir.VectorType(I32, PANEL)))
        pairs = builder.or_(words[0], builder.shl(words[1], filled(words[1], 16)))
        simd.store(pairs, simd.at(out, pair, PANEL), 0)


@njit(nogil=True, fastmath=True, error_model="numpy", _nrt=False)
def _pair_tokens(tokens: Any, first: int, pairs: Any) -> Any:
    """Some columns of each two tokens as a row of pairs. Returns their unit."""
    start, depth, peak = np.uint64(first), np.uint64(pairs.shape[1]), np.float32(1e-30)
    for token in range(len(tokens)):
        squares = np.float32(0)
        for index in range(depth):
            squares += tokens[token, start + index] * tokens[token, start + index]
        peak = max(peak, squares)
    gain = np.float32(LONGEST) / np.sqrt(peak)
    for pair in range(len(pairs)):
        odd = np.uint64(min(2 * pair + 1, len(tokens) - 1))
        for index in range(depth):
            low = np.int32(np.rint(tokens[2 * pair, start + index] * gain))
            high = np.int32(np.rint(tokens[odd, start + index] * gain))
            pairs[pair, index] = low & 0xFFFF | high << 16
    return np.float32(1) / gain


@inner
def _write_rows(panel: Any, out: Any, start: int, first: int) -> None:
    for lane in range(min(PANEL, len(out) - start)):
        for index in range(len(panel)):
            out[np.uint64(start + lane), np.uint64(first + index)] = panel[index, lane]


@njit(nogil=True, fastmath=True)
def _attend_head(queries: Any, tokens: Any, sizes: Any, head: int, out: Any, received: Any) -> None:
    count, width = len(tokens), out.shape[1]
    depth = width // len(received)
    first, half, pairs = head * depth, depth // 2, (count + 1) // 2
    asked, asked_units = as_pairs(queries, first, depth)
    keys, key_units = as_pairs(tokens, width + first, depth)
    values = np.empty((pairs, depth), np.int32)
    value_units = np.full(ROWS, _pair_tokens(tokens, 2 * width + first, values), np.float32)
    weight_units = np.full(PANEL, 1 / LONGEST, np.float32)
    askers, heard = np.zeros(count + PANEL, np.float32), np.zeros((count + 1, PANEL), np.float32)
    for token in range(count):
        askers[token] = sizes[token]
    panel, weights = np.empty((half, PANEL), np.int32), np.empty((pairs, PANEL), np.int32)
    scores, mixed = (
        np.empty((count + ROWS, PANEL), np.float32),
        np.empty((depth, PANEL), np.float32),
    )
    for start in range(0, len(queries), PANEL):
        as_panel(asked, start, panel)
        for row in range(0, count, ROWS):
            multiply_tile(
                keys,
                row * half,
                half,
                1,
                key_units,
                row,
                panel,
                0,
                asked_units,
                start,
                half,
                scores,
                row * PANEL,
            )
        _softmax(scores, 0, sizes, 0, count, askers, start, heard, 0, weights, 0)
        for row in range(0, depth, ROWS):
            multiply_tile(
                values,
                row,
                1,
                depth,
                value_units,
                0,
                weights,
                0,
                weight_units,
                0,
                pairs,
                mixed,
                row * PANEL,
            )
        _write_rows(mixed, out, start, first)
    for token in range(count):
        total = np.float32(0)
        for lane in range(PANEL):
            total += heard[token, lane]
        received[head, token] = total


@njit(cache=True, nogil=True, parallel={"prange": True, "numpy": False})
def attend(queries: Any, tokens: Any, sizes: Any, out: Any, received: Any, threads: int) -> None:
    """A row of `tokens` is a query, a key and a value, and stands for `sizes` equal tokens.

    Scores are powers of 2, so the queries carry that scale and the usual one. `received` gets the
    attention that each token drew, by head.
    """
    if threads == 1:
        for head in range(len(received)):
            _attend_head(queries, tokens, sizes, head, out, received)
    else:
        for index in prange(len(received)):
            _attend_head(queries, tokens, sizes, np.int64(index), out, received)
