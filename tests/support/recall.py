import numpy as np

from flyrank.core.arrays import unit
from flyrank.ranker.selector import Question

NOTHING = np.empty(0, np.int64)


def directions(rows, count, seed=0):
    """Differences of rows with noise on top: like SVM weights, they resemble no row."""
    random = np.random.default_rng(seed)
    pairs = rows.vectors[random.integers(len(rows.vectors), size=(2, count))].astype(np.float32)
    return unit(pairs[0] - pairs[1]) + unit(random.standard_normal(pairs[0].shape))


def recall(selector, queries, limit=100):
    """Also checks that each page is full, has no repeats, and carries exact scores."""
    rows, answers = selector.rows, selector.select([Question(q, NOTHING, limit) for q in queries])
    truths, limit = queries @ rows.vectors.astype(np.float32).T, min(limit, rows.count)
    if rows.kept is not None:
        truths[:, ~rows.kept] = -np.inf
    for answer, truth in zip(answers, truths, strict=True):
        assert len(set(answer.rows)) == len(answer.rows) == limit
        np.testing.assert_allclose(answer.scores, truth[answer.rows], atol=1e-5)
    bars = np.sort(truths, axis=1)[:, -limit] - 1e-6
    return np.mean([answer.scores >= bar for answer, bar in zip(answers, bars, strict=True)])
