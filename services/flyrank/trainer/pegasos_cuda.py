"""All steps of all queries in one launch: each query is one program, with `v` in registers."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl

from flyrank.core.arrays import Floats
from flyrank.trainer.pegasos import HALF_BATCH, Plan


@triton.jit(do_not_specialize=["pool_rows"])
def pegasos_kernel(
    pool: tl.tensor,
    examples: tl.tensor,
    anchors: tl.tensor,
    draws: tl.tensor,
    pulls: tl.tensor,
    rates: tl.tensor,
    starts: tl.tensor,
    results: tl.tensor,
    pool_rows: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    BATCH: tl.constexpr,
) -> None:
    query = tl.program_id(0)
    column, place = tl.arange(0, PADDED), tl.arange(0, BATCH)
    real = column < WIDTH
    anchor = tl.load(anchors + query * WIDTH + column, mask=real, other=0.0)
    pull = tl.load(pulls + query * BATCH + place)
    label = tl.where(pull > 0, 1.0, -1.0)
    step, end = tl.load(starts + 2 * query), tl.load(starts + 2 * query + 2)
    own = examples + (tl.load(starts + 2 * query + 1) - pool_rows) * WIDTH
    iterate, result = tl.zeros((PADDED,), tl.float32), tl.zeros((PADDED,), tl.float32)
    while step < end:
        drawn = tl.load(draws + step * BATCH + place).to(tl.int64)
        rows = tl.where(drawn < pool_rows, pool + drawn * WIDTH, own + drawn * WIDTH)
        batch = tl.load(rows[:, None] + column[None, :], mask=real[None, :], other=0.0)
        scores = tl.sum(batch * (anchor + iterate)[None, :], axis=1)
        pulled = tl.sum(batch * tl.where(label * scores < 1, pull, 0.0)[:, None], axis=0)
        iterate += tl.load(rates + 2 * step) * (pulled - iterate)
        result += tl.load(rates + 2 * step + 1) * (iterate - result)
        step += 1
    tl.store(results + query * WIDTH + column, result, mask=real)


def kernel_shape(width: int) -> dict[str, int]:
    return {"WIDTH": width, "PADDED": triton.next_power_of_2(width), "BATCH": 2 * HALF_BATCH}


class CudaSolver:
    """Under Triton's interpreter, the device may be the CPU."""

    def __init__(self, device: str) -> None:
        self._device = device
        if device != "cpu":
            torch.cuda.set_device(device)

    def load(self, pool: Floats) -> None:
        self._pool = torch.from_numpy(pool).to(self._device)

    def solve(self, plans: Sequence[Plan]) -> list[Floats]:
        sizes = [(0, 0), *((len(plan.draws), len(plan.examples)) for plan in plans)]
        parts = [np.concatenate(part) for part in zip(*plans, strict=True)]
        inputs = [torch.from_numpy(x).to(self._device) for x in (*parts, np.cumsum(sizes, axis=0))]
        rows, width = self._pool.shape
        results = torch.empty((len(plans), width), device=self._device)
        pegasos_kernel[(len(plans),)](
            self._pool, *inputs, results, rows, **kernel_shape(width), num_warps=16
        )
        return list(results.cpu().numpy())
