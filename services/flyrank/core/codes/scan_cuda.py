"""Scans all codes on a GPU: a Triton kernel unpacks them for the tensor cores, 16 queries a pass.

It reports only which blocks may hold a winner. The CPU then settles those few like any others, so
the vectors never need the GPU's memory, and both devices give the same scores.
"""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl

from flyrank.core.arrays import Floats, Integers
from flyrank.core.codes import codec
from flyrank.core.codes.estimates import Projected
from flyrank.core.codes.stored import Stored

_QUERIES_A_PASS = 16
_UPLOAD_BLOCKS = 16_384
_TERMS = 8  # a query's middle, step and three variances, padded
LAYOUT = {"QUERIES": _QUERIES_A_PASS, "TERMS": _TERMS} | {
    name: getattr(codec, name)
    for name in ("BLOCK", "COLUMNS", "BLOCK_BYTES", "SCALES", "OUTSIDES", "CELLS")
}


@triton.jit
def _levels(packed: tl.tensor, PLANE: tl.constexpr, PTX: tl.constexpr) -> tl.tensor:
    """Two bits of each byte. Triton would take the bytes one by one, and its interpreter must."""
    if PTX:
        steps: tl.constexpr = f"shr.b32 $0, $1, {2 * PLANE}; and.b32 $0, $0, 0x03030303;"
        levels = tl.inline_asm_elementwise(steps, "=r,r", [packed], tl.int8, True, 4)
    else:
        levels = ((packed >> (2 * PLANE)) & 3).to(tl.int8)
    return levels


# Counts vary from call to call, and must not cause a compilation in the middle of a query.
@triton.jit(do_not_specialize=["blocks"])
def scan_kernel(
    codes: tl.tensor,
    planes: tl.tensor,
    numbers: tl.tensor,
    peaks: tl.tensor,
    blocks: tl.tensor,
    QUERIES: tl.constexpr,
    TERMS: tl.constexpr,
    BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK_BYTES: tl.constexpr,
    SCALES: tl.constexpr,
    OUTSIDES: tl.constexpr,
    CELLS: tl.constexpr,
    PTX: tl.constexpr,
) -> None:
    """A row of `numbers` has one value for each query: its terms, and then its centres' scores."""
    block = tl.program_id(0).to(tl.int64)
    query, row, column = tl.arange(0, QUERIES), tl.arange(0, BLOCK)[:, None], tl.arange(0, 32)
    start = codes + block * BLOCK_BYTES
    sums = tl.zeros((BLOCK, QUERIES), tl.int32)
    for first in tl.static_range(0, COLUMNS, 32):
        packed = tl.load(start + first * BLOCK + row * 32 + column[None, :])
        for plane in tl.static_range(4):
            levels = _levels(packed, plane, PTX)
            weights = planes + (query[None, :] * 4 + plane) * COLUMNS + first + column[:, None]
            sums = tl.dot(levels, tl.load(weights), sums, out_dtype=tl.int32)
    scales = tl.load((start + SCALES).to(tl.pointer_type(tl.float16)) + row).to(tl.float32)
    outsides = tl.load((start + OUTSIDES).to(tl.pointer_type(tl.float16)) + row).to(tl.float32)
    cells = tl.load((start + CELLS).to(tl.pointer_type(tl.uint16)) + row).to(tl.int32)
    terms = numbers + query[None, :]
    products = (sums.to(tl.float32) - tl.load(terms)) * tl.load(terms + QUERIES) * scales
    variances = tl.load(terms + 2 * QUERIES) * (scales * scales)
    variances += tl.load(terms + 3 * QUERIES) * (outsides * outsides)
    reach = tl.load(terms + (TERMS + cells) * QUERIES) + products
    reach += tl.sqrt(variances + tl.load(terms + 4 * QUERIES))
    tl.store(peaks + query.to(tl.int64) * blocks + block, tl.max(reach, axis=0))


class CudaScanner:
    """Under Triton's interpreter, the device may be the CPU."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._name = ""
        self._codes = torch.empty(0)
        if device != "cpu":
            torch.cuda.set_device(device)

    def load(self, stored: Stored) -> None:
        """Under one name, blocks are only ever added."""
        blocks = stored.blocks.view(np.uint8).reshape(-1, codec.BLOCK_BYTES)
        if stored.codes.name != self._name or len(blocks) > len(self._codes):
            self._codes = torch.empty(0)  # so that old and new need not both fit
            # With room to grow, so that indexing does not upload it all again at every commit.
            shape = len(blocks) * 33 // 32 + 64, codec.BLOCK_BYTES
            self._codes = torch.empty(shape, dtype=torch.uint8, device=self._device)
            self._name, self._blocks = stored.codes.name, 0
        for start in range(self._blocks, len(blocks), _UPLOAD_BLOCKS):
            part = torch.from_numpy(blocks[start : start + _UPLOAD_BLOCKS].copy()).to(self._device)
            # Tensor cores want 32 bytes of one row side by side, where a CPU wants 32 rows.
            levels = part[:, : codec.SCALES].reshape(len(part), -1, 32, codec.BLOCK)
            part[:, : codec.SCALES] = levels.transpose(2, 3).flatten(1)
            self._codes[start : start + len(part)] = part
        self._blocks = len(blocks)

    def best_blocks(
        self, queries: Sequence[Projected], depth: float, count: int
    ) -> list[tuple[Integers, Floats]]:
        """For each query, blocks and the most that their rows reach at a depth, best first."""
        found: list[tuple[Integers, Floats]] = []
        for start in range(0, len(queries), _QUERIES_A_PASS):
            peaks = self._peaks(queries[start : start + _QUERIES_A_PASS], depth)
            highest, blocks = (each.cpu().numpy() for each in peaks.topk(min(count, self._blocks)))
            found.extend(zip(blocks, highest, strict=True))
        return found

    def _peaks(self, queries: Sequence[Projected], depth: float) -> torch.Tensor:
        components, centres, variances = (np.stack(each) for each in zip(*queries, strict=True))
        count = len(queries)
        step = np.maximum(np.abs(components).max(axis=1), np.float32(1e-30)) / 127
        whole = np.rint(components / step[:, None])
        planes = np.zeros((_QUERIES_A_PASS, 4, codec.COLUMNS), np.int8)
        planes[:count] = whole.reshape(count, -1, 4).transpose(0, 2, 1)
        numbers = np.zeros((_TERMS + centres.shape[1], _QUERIES_A_PASS), np.float32)
        numbers[:5, :count] = codec.MIDDLE * whole.sum(axis=1), step, *(depth**2 * variances.T)
        numbers[_TERMS:, :count] = centres.T
        peaks = torch.empty((_QUERIES_A_PASS, self._blocks), device=self._device)
        inputs = (torch.from_numpy(each).to(self._device) for each in (planes, numbers))
        how = LAYOUT | {"PTX": self._device != "cpu", "num_warps": 1}
        scan_kernel[(self._blocks,)](self._codes, *inputs, peaks, self._blocks, **how)
        return peaks[:count]
