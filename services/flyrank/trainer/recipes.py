"""What Pegasos is asked to solve, given a query. docs/learning.md gives the reasons."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, Halves, Integers, unit
from flyrank.trainer.pegasos import HALF_BATCH, Plan, Side, make_plan
from flyrank.trainer.space import Space

POOL_ROWS = 16_000
_POOL_NUMBERS = 2**28  # which only Fisher vectors reach

_ANCHOR_GAIN = 0.24
_UNWANTED_WEIGHT = 0.5
_COST = 1.6
_POOL_WEIGHT = 1.5  # times that of the positives
_CROSS_WEIGHT = 1.8
_CROSSES_SHARE = 0.7  # of the pool's weight, which crosses take over
_FOREIGN_WEIGHT = 0.35  # of all foreign examples together
_FOREIGN, _NATIVE = 0.05, 0.25  # quantiles of the collection's own nearest-neighbour cosines
_BEST_HITS = 20
_SHARED_WITH_HITS = 0.3
_GENTLE_PUSH = [0, 10], [0, 1.6]  # by the number of crosses
_BOLD_PUSH = [10, 20, 30], [0, 0.4, 4]
GAUGE_ROWS = 2_000  # the part of the pool that spreads and distances are measured on


def pool_rows(dimension: int) -> int:
    return min(POOL_ROWS, _POOL_NUMBERS // dimension)


class Lesson(NamedTuple):
    """A query as unit vectors. It has text or a positive."""

    text: Floats | None
    positives: Floats
    negatives: Floats
    outside: list[int]  # the positives that are not items of the collection
    unwanted: Sequence[Floats] = ()


class Weights(NamedTuple):
    vector: Floats
    bias: float


class Recipe(Protocol):
    """Built from a random sample of the collection, in random order, and perhaps a fixed pool."""

    pool: Floats

    def plan(self, lesson: Lesson) -> Plan | Weights:
        """The weights themselves, where there is nothing to train."""

    def weights(self, solved: Floats) -> Weights:
        """`anchor + v` as weights for the stored vectors."""


class Anchored:
    """Learns a correction to the ranking that the query gives without any training."""

    def __init__(self, sample: Halves, fixed: Halves | None = None) -> None:
        vectors = sample.astype(np.float32)
        self._gauge = vectors[:GAUGE_ROWS].copy()
        self._space = Space(vectors)
        self._own = self._space.rows(vectors)
        self.pool = self._own if fixed is None else self._space.rows(fixed.astype(np.float32))

    def plan(self, lesson: Lesson) -> Plan | Weights:
        pool, ticks, crosses = numbered(self.pool, lesson)
        anchor = self._anchor(lesson)
        if len(ticks) + len(crosses) + (lesson.text is not None) == 1:
            # A text alone, or one picture alone: any correction could unseat its own copy.
            return self.weights(anchor)
        examples = self._space.rows(np.vstack([lesson.positives, lesson.negatives]))
        if not len(ticks):
            return self.weights(anchor - self._away_from(examples, anchor))
        if lesson.text is None:
            trust = np.full(len(ticks), _distinctness(examples[: len(ticks), :-1]))
        else:
            trust = self._trust(lesson)
        steps = np.arange(1, 1 + np.clip(4 * len(examples), 100, 2000))
        pool = pool[: HALF_BATCH * len(steps)]
        pool_weight = (
            _POOL_WEIGHT * trust.sum() * (1 - _CROSSES_SHARE * len(crosses) / (len(crosses) + 3))
        )
        doubt = _chance_negative(self.pool[: len(pool)] @ anchor)
        against = np.r_[doubt * pool_weight / doubt.sum(), np.full(len(crosses), _CROSS_WEIGHT)]
        # The first example says the most, and among many some are wrong.
        cost = _COST * max(trust.sum(), 1) ** -0.25
        sides = Side(ticks, cost * trust), Side(np.r_[pool, crosses], cost * against)
        return make_plan(examples, anchor, *sides, np.column_stack([2 / (steps + 1)] * 2))

    def weights(self, solved: Floats) -> Weights:
        return Weights(*self._space.outward(solved))

    def _anchor(self, lesson: Lesson) -> Floats:
        """Scores that average -1 over the collection, and spread alike for every query."""
        direction = lesson.positives.mean(axis=0) if lesson.text is None else lesson.text
        direction = without(direction, lesson.unwanted, self._gauge)
        gain = _ANCHOR_GAIN / _middle_and_spread(self._gauge @ direction, least=0.003)[1]
        return self._space.inward(direction * np.float32(gain), mean_score=-1)

    def _away_from(self, crosses: Floats, anchor: Floats) -> Floats:
        """With no tick to pull the other way, an SVM would push down all that the text means.

        So this takes only what the crosses have beyond their score for the text.
        """
        scores = self._own @ anchor + 1
        best = np.argsort(-scores, kind="stable")
        count = int(np.clip(len(best) // 50, 1, _BEST_HITS))
        hits = self._own[best[: count + min(len(crosses), 10 * _BEST_HITS)]]
        crossed = (unit(hits) @ unit(crosses).T).max(axis=1) > 0.9999
        others = hits[np.argsort(crossed, kind="stable")[:count]]
        beyond = crosses.mean(axis=0) - np.float32(_SHARED_WITH_HITS) * others.mean(axis=0)
        gauged = scores[:GAUGE_ROWS]
        by_score = gauged @ self._own[:GAUGE_ROWS] / max(float(gauged @ gauged), 1e-6)
        beyond -= by_score * (beyond[:-1] @ anchor[:-1])
        beyond[-1] = 0
        # Where its best hits are crossed and hardly stand out, it is time to look elsewhere.
        refuted = np.interp(crossed[:_BEST_HITS].mean(), [0.1, 0.2], [0, 1])
        refuted *= np.interp(scores[best[:_BEST_HITS]].mean() / _ANCHOR_GAIN, [3.8, 4.4], [1, 0])
        gentle, bold = (np.interp(len(crosses), *curve) for curve in (_GENTLE_PUSH, _BOLD_PUSH))
        return np.asarray(beyond * np.float32(gentle + refuted * bold))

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


def without(direction: Floats, unwanted: Sequence[Floats], gauge: Floats) -> Floats:
    """However many the unwanted words are, together they count half as much as what is wanted."""
    if not len(unwanted):
        return direction

    def scaled(vector: Floats) -> Floats:
        return vector / np.float32(max((gauge @ vector).std(), 0.003))

    away = scaled(np.sum([scaled(each) for each in unwanted], axis=0))
    return np.asarray(direction - away * (_UNWANTED_WEIGHT * (gauge @ direction).std()))


def _middle_and_spread(scores: Floats, least: float) -> tuple[float, float]:
    """By the lower half, which a common class does not widen."""
    low, middle = np.sort(scores)[[len(scores) * 4 // 25, len(scores) // 2]]
    return float(middle), float(max(middle - low, scores.std() / 3, least))


def _chance_negative(scores: Floats) -> NDArray[np.float64]:
    """Rows that stand far out are more likely what is sought than examples of what is not.

    Where many do, the class is common, and so is much of what scores above the middle.
    """
    middle, spread = _middle_and_spread(scores, least=1e-3)
    heights = (scores - middle) / spread
    common = np.interp((heights > 2).mean(), [0.12, 0.2], [0, 1])
    ramp = 2 - 1.7 * common, 4 - 2.6 * common
    return np.asarray(np.interp(heights, ramp, [1, 0.101 - 0.1 * common]))


def _distinctness(centred: Floats) -> float:
    """Each positive's weight with no text: small if they could be a random sample.

    Then most of the pool is probably positive too, and learning against it would learn backwards.
    """
    if len(centred) == 1:
        return 1
    by_chance = centred.var(axis=0, ddof=1).sum() / len(centred)
    beyond_chance = 1 - by_chance / max(np.square(centred.mean(axis=0)).sum(), 1e-12)
    return float(np.interp(beyond_chance, [0, 0.2], [0.1, 1]))


def numbered(pool: Floats, lesson: Lesson) -> list[Integers]:
    """The numbers by which a plan knows the pool's rows, the positives and the negatives."""
    ends = np.cumsum([len(pool), len(lesson.positives), len(lesson.negatives)])
    return np.split(np.arange(ends[-1]), ends[:-1])
