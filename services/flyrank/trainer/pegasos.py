"""Mini-batch Pegasos. A plan fixes every draw and rate, so each kernel only does the arithmetic."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Floats

HALF_BATCH = 16


class Plan(NamedTuple):
    """Minimises `|v|² / 2` plus the hinge loss of `anchor + v`."""

    examples: Floats  # numbered on from the pool's last row
    anchor: Floats
    draws: NDArray[np.int32]  # a row a step: HALF_BATCH positives, then as many negatives
    pulls: Floats  # for each place in a batch, its label times its weight
    rates: Floats  # for each step, the learning rate and the iterate's share of the result


class Solver(Protocol):
    def load(self, pool: Floats) -> None: ...

    def solve(self, plans: Sequence[Plan]) -> list[Floats]:
        """`v` for each plan."""


class Side(NamedTuple):
    """The positives or the negatives."""

    rows: NDArray[np.int64]
    weights: NDArray[np.float64]


def make_plan(
    examples: Floats, anchor: Floats, positives: Side, negatives: Side, rates: NDArray[np.float64]
) -> Plan:
    random = np.random.default_rng(0)
    count = len(rates) * HALF_BATCH

    def draw(side: Side) -> NDArray[np.int64]:
        # Evenly spaced, then shuffled: each row comes up as often as its weight says, give or
        # take one, where independent draws would leave some examples out.
        edges = np.cumsum(side.weights)
        places = np.searchsorted(edges, (random.permutation(count) + 0.5) * (edges[-1] / count))
        return np.asarray(side.rows[places]).reshape(-1, HALF_BATCH)

    totals = positives.weights.sum(), -negatives.weights.sum()
    return Plan(
        np.array(examples, np.float32),
        np.array(anchor, np.float32),
        np.hstack([draw(positives), draw(negatives)]).astype(np.int32),
        (np.repeat(totals, HALF_BATCH) / HALF_BATCH).astype(np.float32),
        np.array(rates, np.float32),
    )


def solve_plainly(pool: Floats, plan: Plan) -> Floats:
    """What every kernel computes."""
    rows = np.vstack([pool, plan.examples])
    iterate, result = np.zeros_like(plan.anchor), np.zeros_like(plan.anchor)
    for drawn, (rate, share) in zip(plan.draws, plan.rates, strict=True):
        batch = rows[drawn]
        inside_margin = np.sign(plan.pulls) * (batch @ (plan.anchor + iterate)) < 1
        iterate += rate * ((plan.pulls * inside_margin) @ batch - iterate)
        result += share * (iterate - result)
    return result
