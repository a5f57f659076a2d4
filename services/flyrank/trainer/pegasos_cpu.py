from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit

from flyrank.core import numba_setup  # noqa: F401
from flyrank.core.arrays import Floats
from flyrank.trainer.pegasos import Plan


class CpuSolver:
    def load(self, pool: Floats) -> None:
        self._pool = pool

    def solve(self, plans: Sequence[Plan]) -> list[Floats]:
        return [_solve(self._pool, *plan) for plan in plans]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _solve(pool: Any, examples: Any, anchor: Any, draws: Any, pulls: Any, rates: Any) -> Any:
    width = len(anchor)
    iterate, result = np.zeros(width, np.float32), np.zeros(width, np.float32)
    weights, pulled = anchor.copy(), np.zeros(width, np.float32)
    for step in range(len(draws)):
        for place in range(len(pulls)):
            drawn, pull = draws[step, place], pulls[place]
            row = pool[drawn] if drawn < len(pool) else examples[drawn - len(pool)]
            score = np.float32(0)
            for index in range(width):
                score += row[index] * weights[index]
            if np.sign(pull) * score < 1:
                for index in range(width):
                    pulled[index] += pull * row[index]
        rate, share = rates[step, 0], rates[step, 1]
        for index in range(width):
            iterate[index] += rate * (pulled[index] - iterate[index])
            result[index] += share * (iterate[index] - result[index])
            weights[index] = anchor[index] + iterate[index]
            pulled[index] = 0
    return result
