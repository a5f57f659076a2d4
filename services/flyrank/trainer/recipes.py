"""What Pegasos is asked to solve, given a query. docs/learning.md gives the reasons."""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, Halves, Integers
from flyrank.trainer.pegasos import Plan, Side, make_plan

POOL_ROWS = 16_000

_ANCHOR_GAIN = 0.25
_BIAS_FEATURE = 0.3
_FOREIGN_WEIGHT = 0.35  # of all foreign examples together
_FOREIGN, _NATIVE = 0.05, 0.25  # quantiles of the collection's own nearest-neighbour cosines
_LONE_CROSS_WEIGHT = 0.2
_GAUGE_ROWS = 2_000  # the part of the pool that spreads and distances are measured on


class Lesson(NamedTuple):
    """A query as unit vectors. It has text or a positive."""

    text: Floats | None
    positives: Floats
    negatives: Floats
    outside: list[int]  # the positives that are not items of the collection


class Weights(NamedTuple):
    vector: Floats
    bias: float


class Recipe(Protocol):
    """Built from a random sample of the collection, in random order."""

    pool: Floats

    def plan(self, lesson: Lesson) -> Plan | Weights:
        """The weights themselves, where there is nothing to train."""

    def weights(self, solved: Floats) -> Weights:
        """`anchor + v` as weights for the stored vectors."""


class Paper:
    """The published recipe: raw vectors, λ = 1, the last iterate, and no text in the score."""

    def __init__(self, sample: Halves) -> None:
        self.pool = sample.astype(np.float32)

    def plan(self, lesson: Lesson) -> Plan | Weights:
        if lesson.text is not None and not len(lesson.positives):
            return Weights(lesson.text, 0.0)
        pool, ticks, crosses = _number(self.pool, lesson)
        negatives = _side((pool, 0.25), (crosses, 0.25)) if len(crosses) else _side((pool, 0.5))
        steps = np.arange(1, 501)
        rates = np.column_stack([1 / steps, np.ones(len(steps))])
        examples = np.vstack([lesson.positives, lesson.negatives])
        return make_plan(examples, 0 * examples[0], _side((ticks, 0.5)), negatives, rates)

    def weights(self, solved: Floats) -> Weights:
        return Weights(solved, 0.0)


class Anchored:
    """Learns a correction to the ranking that the query gives without any training."""

    def __init__(self, sample: Halves) -> None:
        vectors = sample.astype(np.float32)
        self._gauge = vectors[:_GAUGE_ROWS].copy()
        self._mean = vectors.mean(axis=0)
        spread = np.einsum("ij,ij->i", vectors, vectors).mean() - self._mean @ self._mean
        self._scale = np.float32(max(spread, 0.01) ** 0.5)  # identical rows have none
        self.pool = self._standardise(vectors)

    def plan(self, lesson: Lesson) -> Plan | Weights:
        pool, ticks, crosses = _number(self.pool, lesson)
        anchor = self._anchor(lesson.positives.mean(axis=0) if lesson.text is None else lesson.text)
        if len(ticks) + len(crosses) + (lesson.text is not None) == 1:
            # A text alone, or one picture alone: any correction could unseat its own copy.
            return self.weights(anchor)
        examples = self._standardise(np.vstack([lesson.positives, lesson.negatives]))
        if len(ticks):
            if lesson.text is None:
                positives = _side((ticks, len(ticks) * _distinctness(examples[: len(ticks), :-1])))
            else:
                positives = Side(ticks, self._trust(lesson))
            negatives = _side((pool, positives.weights.sum()), (crosses, len(crosses)))
        else:
            # With nothing to pull the other way, crosses would push down all that the text means.
            positives = _side((self._best_unmarked(anchor, lesson.negatives), 1))
            negatives = _side((pool, 1), (crosses, max(1, _LONE_CROSS_WEIGHT * len(crosses))))
        steps = np.arange(1, 1 + np.clip(4 * len(examples), 100, 2000))
        rates = np.column_stack([2 / (steps + 1)] * 2)
        return make_plan(examples, anchor, positives, negatives, rates)

    def weights(self, solved: Floats) -> Weights:
        vector = solved[:-1] / self._scale
        return Weights(vector, float(solved[-1] * _BIAS_FEATURE - vector @ self._mean))

    def _standardise(self, vectors: Floats) -> Floats:
        rows = np.full((len(vectors), len(self._mean) + 1), _BIAS_FEATURE, np.float32)
        np.subtract(vectors, self._mean, out=rows[:, :-1])
        rows[:, :-1] /= self._scale
        return rows

    def _anchor(self, direction: Floats) -> Floats:
        """Scores by `direction` that average -1 over the collection, with a fixed deviation."""
        deviation = max(float((self._gauge @ direction).std()), 0.003)
        scaled = direction * (_ANCHOR_GAIN * self._scale / deviation)
        return np.append(scaled, np.float32(-1 / _BIAS_FEATURE))

    def _trust(self, lesson: Lesson) -> NDArray[np.float64]:
        """Each positive's weight beside a text.

        What sets examples from another domain apart from the collection is mostly their domain,
        so the less they look like it, the less they may outweigh the text.
        """
        trust = np.ones(len(lesson.positives))
        if lesson.outside:
            nearness = np.median((lesson.positives[lesson.outside] @ self._gauge.T).max(axis=1))
            quantile = (self._own_nearness <= nearness).mean()
            foreignness = np.interp(quantile, [_FOREIGN, _NATIVE], [1, 0])
            trust[lesson.outside] = (_FOREIGN_WEIGHT / len(lesson.outside)) ** foreignness
        return trust

    @cached_property
    def _own_nearness(self) -> Floats:
        cosines = self._gauge[:400] @ self._gauge.T
        np.fill_diagonal(cosines, -1)
        return np.asarray(cosines.max(axis=1))

    def _best_unmarked(self, anchor: Floats, crosses: Floats) -> Integers:
        count = int(np.clip(len(self.pool) // 50, 1, 20))
        best = np.argsort(self.pool @ -anchor, kind="stable")[: count + len(crosses)]
        vectors = self.pool[best, :-1] * self._scale + self._mean
        marked = (vectors @ crosses.T).max(axis=1) > 0.999
        return best[np.argsort(marked, kind="stable")[:count]]


def _distinctness(centred: Floats) -> float:
    """Each positive's weight with no text: small if they could be a random sample.

    Then most of the pool is probably positive too, and learning against it would learn backwards.
    """
    if len(centred) == 1:
        return 1
    by_chance = centred.var(axis=0, ddof=1).sum() / len(centred)
    beyond_chance = 1 - by_chance / max(np.square(centred.mean(axis=0)).sum(), 1e-12)
    return float(np.interp(beyond_chance, [0, 0.2], [0.1, 1]))


def _number(pool: Floats, lesson: Lesson) -> list[Integers]:
    """The numbers by which a plan knows the pool's rows, the positives and the negatives."""
    ends = np.cumsum([len(pool), len(lesson.positives), len(lesson.negatives)])
    return np.split(np.arange(ends[-1]), ends[:-1])


def _side(*groups: tuple[Integers, float]) -> Side:
    """Each group's rows share its total weight."""
    shares = [np.full(len(rows), total / max(len(rows), 1)) for rows, total in groups]
    return Side(np.concatenate([rows for rows, _ in groups]), np.concatenate(shares))
