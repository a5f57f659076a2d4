"""How good a ranking is."""

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, Mask
from flyrank.evaluation.datasets import Labels


def hits_in_order(scores: Floats, labels: Labels) -> Mask:
    """Equal scores come in a random order, since a set is often sorted by class."""
    judged = np.random.default_rng(0).permutation(np.flatnonzero(labels))
    return np.asarray(labels[judged[np.argsort(-scores[judged], kind="stable")]] == 1)


def precision_by_rank(hits: Mask) -> NDArray[np.float64]:
    return np.cumsum(hits) / np.arange(1, len(hits) + 1)


def precision_at(hits: Mask, k: int) -> float:
    return float(hits[:k].sum() / k)


def average_precision(hits: Mask, share: float | None = None) -> float:
    """With a share, the positives are weighed so that they make up that much."""
    found = np.cumsum(hits) * (share / (1 - share) * (~hits).sum() / hits.sum() if share else 1)
    return float((found / (found + np.cumsum(~hits)))[hits].mean())
