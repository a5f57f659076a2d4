"""Scans codes on a GPU: one Triton kernel unpacks them for the tensor cores, 16 queries a pass."""

import numpy as np
import torch
import triton
import triton.language as tl

from flyrank.core.arrays import Bytes, Floats, Integers, Mask
from flyrank.core.codes import rotated

_QUERIES_A_PASS = 16
_UPLOAD_BLOCKS = 16_384
LAYOUT = {
    "QUERIES": _QUERIES_A_PASS,
    "BLOCK": rotated.BLOCK,
    "COLUMNS": rotated.COLUMNS,
    "BLOCK_BYTES": rotated.BLOCK_BYTES,
}


# Counts vary from call to call, and must not cause a compilation in the middle of a query.
@triton.jit(do_not_specialize=["count", "blocks"])
def scan_kernel(
    codes: tl.tensor,
    kept: tl.tensor,
    planes: tl.tensor,
    constants: tl.tensor,
    scores: tl.tensor,
    peaks: tl.tensor,
    count: tl.tensor,
    blocks: tl.tensor,
    QUERIES: tl.constexpr,
    BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK_BYTES: tl.constexpr,
) -> None:
    block = tl.program_id(0).to(tl.int64)
    query, row, column = tl.arange(0, QUERIES), tl.arange(0, BLOCK), tl.arange(0, 32)
    start = codes + block * BLOCK_BYTES
    sums = tl.zeros((QUERIES, BLOCK), tl.int32)
    for first in tl.static_range(0, COLUMNS, 32):
        packed = tl.load(start + (first + column[:, None]) * BLOCK + row[None, :])
        for plane in tl.static_range(4):
            levels = ((packed >> (2 * plane)) & 3).to(tl.int8)
            weights = tl.load(planes + (query[:, None] * 4 + plane) * COLUMNS + first + column)
            sums += tl.dot(weights, levels, out_dtype=tl.int32)
    scales = tl.load((start + COLUMNS * BLOCK).to(tl.pointer_type(tl.float32)) + row)
    middle, step = tl.load(constants + 2 * query), tl.load(constants + 2 * query + 1)
    values = (sums.to(tl.float32) - middle[:, None]) * step[:, None] * scales[None, :]
    values = tl.where(tl.load(kept + block * BLOCK + row)[None, :] != 0, values, float("-inf"))
    place = query.to(tl.int64) * blocks + block
    tl.store(scores + place[:, None] * BLOCK + row, values, mask=query[:, None] < count)
    tl.store(peaks + place, tl.max(values, axis=1), mask=query < count)


class CudaScanner:
    """Under Triton's interpreter, the device may be the CPU."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._name = ""
        if device != "cpu":
            torch.cuda.set_device(device)

    def load(self, name: str, blocks: Bytes, kept: Mask | None) -> None:
        if name != self._name or len(blocks) > len(self._codes):
            # With room to grow, so that indexing does not upload it all again at every commit.
            shape = len(blocks) * 9 // 8, rotated.BLOCK_BYTES
            self._codes: torch.Tensor = torch.empty(shape, dtype=torch.uint8, device=self._device)
            self._name, self._blocks = name, 0
        for start in range(self._blocks, len(blocks), _UPLOAD_BLOCKS):
            part = torch.from_numpy(blocks[start : start + _UPLOAD_BLOCKS].copy())
            self._codes[start : start + len(part)] = part
        self._blocks = len(blocks)
        rows = len(blocks) * rotated.BLOCK
        flags = np.ones(rows, np.uint8) if kept is None else kept[:rows].view(np.uint8)
        self._kept = torch.from_numpy(flags).to(self._device)

    def shortlist(self, queries: Floats, count: int) -> list[Integers]:
        found: list[Integers] = []
        for start in range(0, len(queries), _QUERIES_A_PASS):
            scores, peaks = self.scores(queries[start : start + _QUERIES_A_PASS])
            # The best rows lie in the blocks with the best peaks, so no top-K sees every row.
            blocks = peaks.topk(min(count, self._blocks), sorted=False).indices
            pool = scores.take_along_dim(blocks[..., None], dim=1).flatten(1)
            best, places = pool.topk(min(count, pool.shape[1]))
            rows = (
                blocks.gather(1, places // rotated.BLOCK) * rotated.BLOCK + places % rotated.BLOCK
            )
            found.extend(each[each >= 0] for each in rows.where(best > -np.inf, -1).cpu().numpy())
        return found

    def scores(self, queries: Floats) -> tuple[torch.Tensor, torch.Tensor]:
        """Every row's score by query and block, and each block's highest."""
        count = len(queries)
        step = np.maximum(np.abs(queries).max(axis=1, keepdims=True), np.float32(1e-30)) / 127
        whole = np.rint(queries / step)
        planes = np.zeros((_QUERIES_A_PASS, 4, rotated.COLUMNS), np.int8)
        planes[:count] = whole.reshape(count, -1, 4).transpose(0, 2, 1)
        constants = np.zeros((_QUERIES_A_PASS, 2), np.float32)
        constants[:count] = np.column_stack([rotated.MIDDLE * whole.sum(axis=1), step])
        scores = torch.empty((count, self._blocks, rotated.BLOCK), device=self._device)
        peaks = torch.empty((count, self._blocks), device=self._device)
        inputs = (torch.from_numpy(each).to(self._device) for each in (planes, constants))
        scan_kernel[(self._blocks,)](
            self._codes, self._kept, *inputs, scores, peaks, count, self._blocks, **LAYOUT
        )
        return scores, peaks
