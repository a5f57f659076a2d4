"""A counting sort of codes, after which each cell has whole blocks of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from flyrank.core import numba_setup  # noqa: F401
from flyrank.core.arrays import Mask
from flyrank.core.codes.codec import BLOCK, BLOCK_BYTES, COLUMNS, LAYOUT, NO_ROW, Blocks
from flyrank.core.codes.stored import Grouping

_CHUNK_BLOCKS = 4096
_FIELD_BYTES = tuple(LAYOUT[name].base.itemsize for name in (LAYOUT.names or ())[1:])


def regroup(
    source: Blocks, cells: int, allocate: Callable[[int], Blocks], wanted: Mask | None = None
) -> tuple[Blocks, Grouping]:
    """`allocate` gives at least that many blocks of zeros, and `wanted` goes by row."""
    sizes, squares = np.zeros(cells, np.int64), np.zeros((2, cells))
    chunks = [source[at : at + _CHUNK_BLOCKS] for at in range(0, len(source), _CHUNK_BLOCKS)]

    def taken(chunk: Blocks) -> Mask:
        real = chunk["row"] != NO_ROW
        return np.asarray(real if wanted is None else real & wanted.take(chunk["row"], mode="clip"))

    for chunk in chunks:
        own = chunk["cell"][real := taken(chunk)].astype(np.int64)
        sizes += np.bincount(own, minlength=cells)
        lengths = (chunk[field][real].astype(float) for field in ("scale", "outside"))
        squares += [np.bincount(own, each**2, cells) for each in lengths]
    starts = np.append(0, np.cumsum(-(-sizes // BLOCK)))
    target, dealt = allocate(int(starts[-1])), np.zeros(cells, np.int64)
    target["row"][: starts[-1]] = NO_ROW
    for chunk in chunks:
        _deal(
            _as_bytes(chunk), chunk["cell"].copy(), taken(chunk), starts, dealt, _as_bytes(target)
        )
    return target, Grouping(starts, np.sqrt(squares / sizes.clip(1)).astype(np.float32))


def _as_bytes(blocks: Blocks) -> Any:
    return np.asarray(blocks).view(np.uint8).reshape(-1, BLOCK_BYTES)


@njit(cache=True, nogil=True)
def _deal(source: Any, cells: Any, taken: Any, starts: Any, dealt: Any, target: Any) -> None:
    """A cell's rows go round its blocks like cards, so that each block is a fair sample of it."""
    # Cell by cell, so that the blocks that are written to stay in the cache.
    for spot in np.argsort(cells.reshape(-1), kind="mergesort"):
        block, place = divmod(spot, BLOCK)
        if taken[block, place]:
            cell = cells[block, place]
            new_place, turn = divmod(dealt[cell], starts[cell + 1] - starts[cell])
            dealt[cell] += 1
            old, new, field = source[block], target[starts[cell] + turn], COLUMNS * BLOCK
            for column in range(0, field, BLOCK):
                new[column + new_place] = old[column + place]
            for size in _FIELD_BYTES:
                for byte in range(size):
                    new[field + size * new_place + byte] = old[field + size * place + byte]
                field += size * BLOCK
