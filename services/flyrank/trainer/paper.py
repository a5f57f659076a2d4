"""The paper's trainer."""

import numpy as np

from flyrank.core.arrays import Floats, Halves, Integers
from flyrank.trainer.pegasos import Plan, Side, make_plan
from flyrank.trainer.recipes import GAUGE_ROWS, Lesson, Weights, numbered, without


class Paper:
    """The published recipe: raw vectors, λ = 1, the last iterate, and no text in the score."""

    def __init__(self, sample: Halves, fixed: Halves | None = None) -> None:
        self.pool = (sample if fixed is None else fixed).astype(np.float32)

    def plan(self, lesson: Lesson) -> Plan | Weights:
        if lesson.text is not None and not len(lesson.positives):
            return Weights(without(lesson.text, lesson.unwanted, self.pool[:GAUGE_ROWS]), 0.0)
        lesson = lesson._replace(negatives=np.vstack([lesson.negatives, *lesson.unwanted]))
        pool, ticks, crosses = numbered(self.pool, lesson)
        negatives = _side((pool, 0.25), (crosses, 0.25)) if len(crosses) else _side((pool, 0.5))
        steps = np.arange(1, 501)
        rates = np.column_stack([1 / steps, np.ones(len(steps))])
        examples = np.vstack([lesson.positives, lesson.negatives])
        return make_plan(examples, 0 * examples[0], _side((ticks, 0.5)), negatives, rates)

    def weights(self, solved: Floats) -> Weights:
        return Weights(solved, 0.0)


def _side(*groups: tuple[Integers, float]) -> Side:
    """Each group's rows share its total weight."""
    shares = [np.full(len(rows), total / max(len(rows), 1)) for rows, total in groups]
    return Side(np.concatenate([rows for rows, _ in groups]), np.concatenate(shares))
