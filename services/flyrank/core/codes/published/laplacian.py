"""The Laplacian loss: points that are alike get near codes, of balanced and unlike bits."""

import numpy as np

from flyrank.core.arrays import Floats
from flyrank.core.codes.published import itq, mac
from flyrank.core.codes.published.affinity import affinities, descend
from flyrank.core.codes.published.hashes import Hash, Training

_PENALTIES = [0.0, *(0.02 * 2**step for step in range(6))]
_APARTNESS = 1.0  # the slides' constraints on the bits are a penalty here, of this weight


def fit(training: Training) -> Hash:
    objective, start = Laplacian(affinities(training.classes)), itq.fit(training)
    return mac.minimise(
        objective, training.labelled, start, _PENALTIES, circulant=training.circulant
    )


class Laplacian:
    """Less a constant, the sum of y |z - z'|² over pairs, plus the square overlaps of the bits."""

    def __init__(self, affinity: Floats) -> None:
        self._affinity = affinity

    def __call__(self, codes: Floats) -> float:
        overlaps = np.triu((extended := _with_constant(codes)).T @ extended, 1)
        agreement = np.vdot(codes, self._affinity @ codes)
        return float(self._apartness(codes) * np.square(overlaps).sum() - agreement)

    def improve(self, codes: Floats, hashed: Floats, penalty: float) -> Floats:
        extended = _with_constant(codes)
        for bit in range(codes.shape[1]):
            column, others = extended[:, bit].copy(), np.delete(extended, bit, axis=1)
            pull = np.float32(penalty) * hashed[:, bit]
            descend(
                self._affinity, column, pull, np.ascontiguousarray(others), self._apartness(codes)
            )
            extended[:, bit] = column
        return np.ascontiguousarray(extended[:, :-1])

    def _apartness(self, codes: Floats) -> float:
        return _APARTNESS / codes.size


def _with_constant(codes: Floats) -> Floats:
    """A bit that has no overlap with the constant one is balanced. It counts as all others do."""
    return np.c_[codes, np.full(len(codes), np.sqrt(codes.shape[1]), np.float32)]
