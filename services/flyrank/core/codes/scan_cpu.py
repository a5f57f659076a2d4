"""Scans codes by table look-up: one shuffle instruction scores two components of 32 rows."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from flyrank.core.arrays import Bytes, Floats, Integers, Mask
from flyrank.core.codes.rotated import BLOCK, BLOCK_BYTES, COLUMNS, MIDDLE, SCALES
from flyrank.core.codes.top import best_first
from flyrank.core.runtime.device import cpu_has
from flyrank.core.simd import CACHE_LINE, F32, I8, I16, I32, Simd, filled

_TABLE_TOP = 63  # four look-ups add up within a byte
_TABLE_BYTES = 2 * COLUMNS * 16
_QUERIES_A_PASS = 4  # they share the trip to memory, and each needs four bytes a row
_PAIRS = np.array([[nibble & 3, nibble >> 2] for nibble in range(16)], np.float32).T - MIDDLE


class CpuScanner:
    def __init__(self) -> None:
        self._scores = np.empty((0, 0), np.float32)

    def load(self, name: str, blocks: Bytes, kept: Mask | None) -> None:
        self._blocks = blocks
        self._removed = np.flatnonzero(False if kept is None else ~kept[: len(blocks) * BLOCK])
        if self._scores.shape[1] != len(blocks) * BLOCK:
            self._scores = np.empty((_QUERIES_A_PASS, len(blocks) * BLOCK), np.float32)

    def shortlist(self, queries: Floats, count: int) -> list[Integers]:
        return [
            best_first(scores, count)
            for start in range(0, len(queries), _QUERIES_A_PASS)
            for scores in self.scores(queries[start : start + _QUERIES_A_PASS])
        ]

    def scores(self, queries: Floats) -> Floats:
        """Valid until the next call."""
        exact = queries.reshape(len(queries), -1, 2) @ _PAIRS
        lowest = exact.min(axis=2, keepdims=True)
        step = np.maximum(-2 * lowest.min(axis=1, keepdims=True), np.float32(1e-30)) / _TABLE_TOP
        tables = np.rint((exact - lowest) / step).astype(np.uint8)
        # The exact entries of a table average 0, so this also takes out the rounding's bias.
        middle = tables.mean(axis=2, dtype=np.float32).sum(axis=1)
        scores = self._scores[: len(queries)]
        _scan(self._blocks, tables, np.column_stack([middle, step.ravel()]), scores)
        scores[:, self._removed] = -np.inf
        return scores


def _look_up(simd: Simd, table: Any, nibbles: Any) -> Any:
    if nibbles.type.count == 32:
        return simd.call("llvm.x86.avx2.pshuf.b", nibbles.type, simd.repeat(table, 2), nibbles)
    found = nibbles.type(None)  # spelled out, for LLVM to match to the CPU's own shuffle
    for lane in range(16):
        entry = simd.builder.extract_element(
            table, simd.builder.extract_element(nibbles, I32(lane))
        )
        found = simd.builder.insert_element(found, entry, I32(lane))
    return found


@intrinsic
def _score_block(
    _: Any,
    blocks: Any,
    block: Any,
    tables: Any,
    table: Any,
    constants: Any,
    constant: Any,
    scores: Any,
    score: Any,
) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        simd = Simd(context, builder, signature, arguments)
        codes, entries, middle_and_step, out = simd.pointers
        width = 32 if cpu_has("avx2") else 16
        words, reals = ir.VectorType(I16, width // 2), ir.VectorType(F32, width)
        # Each word adds two rows' bytes at once; the odd rows' own sum later parts them again.
        sums = {
            first: [cgutils.alloca_once_value(builder, words(None)) for _ in ("both", "odd")]
            for first in range(0, BLOCK, width)
        }
        with cgutils.for_range(builder, I32(COLUMNS // 2)) as pair:
            here = simd.at(codes, pair.index, 2 * BLOCK)
            four = [simd.load(simd.at(entries, pair.index, 64), 16 * n, I8, 16) for n in range(4)]
            for line in range(0, 2 * BLOCK, CACHE_LINE):
                simd.prefetch(simd.at(here, BLOCK_BYTES + line))
            for first, (both, odd) in sums.items():
                total = ir.VectorType(I8, width)(None)
                for column in range(2):
                    packed = simd.load(here, column * BLOCK + first, I8, width)
                    low = builder.and_(packed, filled(packed, 15))
                    high = builder.lshr(packed, filled(packed, 4))
                    total = builder.add(total, _look_up(simd, four[2 * column], low))
                    total = builder.add(total, _look_up(simd, four[2 * column + 1], high))
                total = simd.view(total, I16)
                builder.store(builder.add(builder.load(both), total), both)
                upper = builder.lshr(total, filled(total, 8))
                builder.store(builder.add(builder.load(odd), upper), odd)
        middle, step = (simd.repeat(simd.load(middle_and_step, n, F32, 1), width) for n in (0, 1))
        for first, (both, odd) in sums.items():
            odds = builder.load(odd)
            evens = builder.sub(builder.load(both), builder.shl(odds, filled(odds, 8)))
            in_order = [row // 2 + row % 2 * (width // 2) for row in range(width)]
            centred = builder.fsub(builder.uitofp(simd.pick(evens, odds, in_order), reals), middle)
            scales = builder.fmul(simd.load(codes, SCALES + 4 * first, F32, width), step)
            simd.store(builder.fmul(centred, scales), out, first)

    return types.void(blocks, block, tables, table, constants, constant, scores, score), build


@njit(cache=True, nogil=True, parallel=True)
def _scan(blocks: Any, tables: Any, constants: Any, scores: Any) -> None:
    rows = scores.shape[1]
    for index in prange(len(blocks)):
        block = np.int64(index)
        for query in range(len(tables)):
            start, table = block * BLOCK_BYTES, query * _TABLE_BYTES
            place = query * rows + block * BLOCK
            _score_block(blocks, start, tables, table, constants, 2 * query, scores, place)
