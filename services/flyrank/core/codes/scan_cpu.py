"""Scans codes by table look-up: one shuffle instruction scores two components of 32 rows."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange

from flyrank.core.codes.codec import (
    BLOCK,
    BLOCK_BYTES,
    CELLS,
    COLUMNS,
    MIDDLE,
    OUTSIDES,
    SCALES,
)
from flyrank.core.codes.winners import NO_CELL
from flyrank.core.runtime.device import cpu_has
from flyrank.core.simd import (
    CACHE_LINE,
    F32,
    I8,
    I16,
    I32,
    Simd,
    filled,
    inner,
    unsigned_at,
    vectorised,
    zeros,
)

_TABLE_TOP = 63  # four look-ups add up within a byte
_BLOCKS_A_THREAD = 128  # fewer are done before another thread has woken
_PAIRS = np.array([[nibble & 3, nibble >> 2] for nibble in range(16)], np.float32).T - MIDDLE
_WIDTH = 32 if cpu_has("avx2") else 16


@njit(nogil=True, fastmath=True)
def make_tables(components: Any) -> Any:
    """A table of bytes for each two components, their sum for a score of 0, and their unit."""
    tables, widest = np.empty((2 * COLUMNS, 16), np.uint8), np.float32(1e-30)
    for pair in range(len(tables)):
        widest = max(widest, abs(components[2 * pair]) + abs(components[2 * pair + 1]))
    unit, total = np.float32(2 * MIDDLE * widest / _TABLE_TOP), 0
    for pair in range(len(tables)):
        first, second = components[2 * pair] / unit, components[2 * pair + 1] / unit
        lift = np.float32(MIDDLE) * (abs(first) + abs(second)) + np.float32(0.499)
        for nibble in range(16):
            entry = np.int32(first * _PAIRS[0, nibble] + second * _PAIRS[1, nibble] + lift)
            tables[pair, nibble] = entry
            total += int(entry)
    # The exact entries of a table average 0, so this also takes out the rounding's bias.
    return tables, np.float32(total / 16), unit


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


@vectorised()
def _score_block(
    simd: Simd, block: Any, ahead: Any, tables: Any, middle: Any, unit: Any, out: Any
) -> None:
    """Write each row's estimate, less its centre's score."""
    builder, reals = simd.builder, ir.VectorType(F32, _WIDTH)
    # Each word adds two rows' bytes at once; the odd rows' own sum later parts them again.
    sums = {
        first: [simd.variable(zeros(I16, _WIDTH // 2)) for _ in ("both", "odd")]
        for first in range(0, BLOCK, _WIDTH)
    }
    with simd.loop(COLUMNS // 2) as pair:
        here = simd.at(block, pair, 2 * BLOCK)
        four = [simd.load(simd.at(tables, pair, 64), 16 * n, I8, 16) for n in range(4)]
        for line in range(0, 2 * BLOCK, CACHE_LINE):
            simd.prefetch(simd.at(simd.at(ahead, pair, 2 * BLOCK), line))
        for first, (both, odd) in sums.items():
            total = zeros(I8, _WIDTH)
            for column in range(2):
                packed = simd.load(here, column * BLOCK + first, I8, _WIDTH)
                low = builder.and_(packed, filled(packed, 15))
                high = builder.lshr(packed, filled(packed, 4))
                total = builder.add(total, _look_up(simd, four[2 * column], low))
                total = builder.add(total, _look_up(simd, four[2 * column + 1], high))
            total = simd.view(total, I16)
            simd.update(both, builder.add, total)
            simd.update(odd, builder.add, builder.lshr(total, filled(total, 8)))
    for line in range(SCALES, CELLS, CACHE_LINE):
        simd.prefetch(simd.at(ahead, line))
    for first, (both, odd) in sums.items():
        odds = builder.load(odd)
        evens = builder.sub(builder.load(both), builder.shl(odds, filled(odds, 8)))
        in_order = [row // 2 + row % 2 * (_WIDTH // 2) for row in range(_WIDTH)]
        totals = builder.uitofp(simd.pick(evens, odds, in_order), reals)
        scales = simd.load_halves(block, SCALES + 2 * first, _WIDTH)
        centred = builder.fsub(totals, simd.spread(middle, _WIDTH))
        scores = builder.fmul(centred, builder.fmul(scales, simd.spread(unit, _WIDTH)))
        simd.store(scores, out, first)


@vectorised()
def _report(simd: Simd, scores: Any, out: Any) -> None:
    """The highest of a block's scores, and their variance about 0, judged by those above it."""
    builder, values = simd.builder, simd.load(scores, 0, F32, BLOCK)
    above = simd.larger(values, filled(values, 0))
    builder.store(simd.reduce(above, simd.larger), out)
    squares = simd.reduce(builder.fmul(above, above), builder.fadd)
    builder.store(builder.fmul(squares, F32(2 / BLOCK)), simd.at(out, 1))


@vectorised()
def _bound(
    simd: Simd, block: Any, variances: Any, estimates: Any, errors: Any, highest: Any
) -> None:
    """Write each row's error, and the block's highest estimate and error."""
    builder = simd.builder
    *slopes, total = (simd.repeat(simd.load(variances, n, F32, 1), BLOCK) for n in range(3))
    for field, slope in zip((SCALES, OUTSIDES), slopes, strict=True):
        values = simd.load_halves(block, field, BLOCK)
        total = simd.multiply_add(builder.fmul(values, values), slope, total)
    deviations = simd.call(f"llvm.sqrt.v{BLOCK}f32", total.type, total)
    simd.store(deviations, errors, 0)
    for place, values in enumerate((simd.load(estimates, 0, F32, BLOCK), deviations)):
        builder.store(simd.reduce(values, simd.larger), simd.at(highest, place))


@inner
def _scan_share(
    pool: Any, query: Any, tables: Any, cells: Any, reports: Any, offset: int, start: int, end: int
) -> None:
    codes, blocks, estimates, errors, highest = pool
    entries, middle, unit = tables
    for index in range(start, end):
        slot = offset + index
        block, ahead = blocks[slot] * BLOCK_BYTES, blocks[offset + min(index + 1, end - 1)]
        at = slot * BLOCK
        _score_block(
            codes, block, codes, ahead * BLOCK_BYTES, entries, 0, middle, unit, estimates, at
        )
        _report(estimates, at, reports, 2 * index)
        if cells[index] == NO_CELL:
            for place in range(BLOCK):
                cell = unsigned_at(codes, block + CELLS + 2 * place, 2)
                estimates[slot, place] += query.centres[cell]
        else:
            centre = query.centres[cells[index]]
            for place in range(BLOCK):
                estimates[slot, place] += centre
        _bound(codes, block, query.variances, 0, estimates, at, errors, at, highest, 2 * slot)


@njit(nogil=True, parallel={"prange": True, "numpy": False})
def scan(pool: Any, offset: int, cells: Any, query: Any, tables: Any, threads: int) -> Any:
    """Fill in the pool for the blocks that it names from `offset` on, one for each of `cells`.

    A block's cell is NO_CELL if its rows may have several. Returns each block's `_report`.
    """
    count, shares = len(cells), min(threads, len(cells) // _BLOCKS_A_THREAD)
    reports = np.empty((count, 2), np.float32)
    if shares <= 1:
        _scan_share(pool, query, tables, cells, reports, offset, np.int64(0), count)
    else:
        for index in prange(shares):
            start, end = count * np.int64(index) // shares, count * np.int64(index + 1) // shares
            _scan_share(pool, query, tables, cells, reports, offset, start, end)
    return reports
