"""Attention for 16 queries at a time. They lie along a register, so softmax needs no shuffle."""

from typing import Any

import numpy as np
from numba import njit, prange

from flyrank.core.models.native.products import PANEL, ROWS, as_panel, multiply_tile
from flyrank.core.simd import F32, Simd, filled, vectorised, zeros


@vectorised()
def _softmax(
    simd: Simd, scores: Any, sizes: Any, count: Any, askers: Any, received: Any, shares: Any
) -> None:
    """Turn a panel of scores into weights, which `shares` would scale to a sum of 1."""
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
    share = builder.fdiv(filled(builder.load(total), 1), builder.load(total))
    simd.store(share, shares, 0)
    given = builder.fmul(share, simd.load(askers, 0, F32, PANEL))
    with simd.loop(count) as key:
        weights, sums = (simd.at(panel, key, PANEL) for panel in (scores, received))
        terms = simd.load(weights, 0, F32, PANEL), given, simd.load(sums, 0, F32, PANEL)
        simd.store(simd.multiply_add(*terms), sums, 0)


@njit(nogil=True, fastmath=True)
def _attend_head(queries: Any, tokens: Any, sizes: Any, head: int, out: Any, received: Any) -> None:
    count, width = len(tokens), out.shape[1]
    depth = width // len(received)
    first = head * depth
    keys = np.zeros((count + ROWS, depth), np.float32)
    values = np.empty((count, depth), np.float32)
    askers, heard = np.zeros(count + PANEL, np.float32), np.zeros((count, PANEL), np.float32)
    for token in range(count):
        key, value = tokens[token, width + first :], tokens[token, 2 * width + first :]
        for index in range(depth):
            keys[token, index], values[token, index] = key[index], value[index]
        askers[token] = sizes[token]
    panel, mixed = np.zeros((depth, PANEL), np.float32), np.empty((depth, PANEL), np.float32)
    scores, shares = np.empty((count + ROWS, PANEL), np.float32), np.empty(PANEL, np.float32)
    for start in range(0, len(queries), PANEL):
        as_panel(queries, start, first, panel)
        for row in range(0, count, ROWS):
            multiply_tile(keys, row * depth, depth, 1, panel, 0, depth, scores, row * PANEL)
        _softmax(scores, 0, sizes, 0, count, askers, start, heard, 0, shares, 0)
        for row in range(0, depth, ROWS):
            multiply_tile(values, row, 1, depth, scores, 0, count, mixed, row * PANEL)
        for lane in range(min(PANEL, len(queries) - start)):
            target = out[start + lane, first:]
            for index in range(depth):
                target[index] = mixed[index, lane] * shares[lane]
    for token in range(count):
        received[head, token] = heard[token].sum()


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
