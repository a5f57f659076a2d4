"""The coordinates in which the anchored trainer works."""

import numpy as np

from flyrank.core.arrays import Floats

BIAS_FEATURE = 0.3

_FIT_ROWS = 1000
_NEIGHBOURS = 12
_DIRECTIONS = 128
_DAMPED_FROM = 2.5  # times the mean variance
_PLAIN_SHARE = 0.1  # of the rows' own spread, beside their spread about their neighbours


class Space:
    """Centred, at unit mean square length, and damped where pictures of one thing differ most.

    Plain whitening would also damp what tells one thing from another, above all a common one.
    """

    def __init__(self, vectors: Floats) -> None:
        self._mean = vectors.mean(axis=0)
        centred = vectors[:_FIT_ROWS] - self._mean
        self._axes, variances = _main_axes(_variation(centred))
        # Few rows overstate their largest variances.
        usual = _DAMPED_FROM * (1 / len(self._mean) + 1 / len(centred))
        self._gains = ((1 + variances / usual) ** -0.5).astype(np.float32)
        spread = np.square(self._stretched(centred, self._gains)).sum(axis=1).mean()
        self._scale = np.float32(max(spread, 0.01) ** 0.5)  # identical rows have none

    def rows(self, vectors: Floats) -> Floats:
        rows = np.full((len(vectors), len(self._mean) + 1), BIAS_FEATURE, np.float32)
        for start in range(0, len(vectors), _FIT_ROWS):  # in parts, which stay in the cache
            part = slice(start, start + _FIT_ROWS)
            rows[part, :-1] = self._stretched(vectors[part] - self._mean, self._gains) / self._scale
        return rows

    def inward(self, weights: Floats, mean_score: float) -> Floats:
        """Weights for the stored vectors, as weights for these rows."""
        moved = self._stretched(weights, np.reciprocal(self._gains)) * self._scale
        return np.append(moved, np.float32(mean_score / BIAS_FEATURE))

    def outward(self, solved: Floats) -> tuple[Floats, float]:
        weights = self._stretched(solved[:-1], self._gains) / self._scale
        return weights, float(solved[-1] * BIAS_FEATURE - weights @ self._mean)

    def _stretched(self, vectors: Floats, gains: Floats) -> Floats:
        stretched: Floats = (vectors @ self._axes * (gains - 1)) @ self._axes.T
        stretched += vectors
        return stretched


def _variation(centred: Floats) -> Floats:
    """Rows whose scatter has a trace of 1: mostly each one's way from its nearest neighbours."""
    directions = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + np.float32(1e-9))
    cosines = directions @ directions.T
    np.fill_diagonal(cosines, -2)
    count = int(np.clip(len(centred) // 20, 1, _NEIGHBOURS))
    nearest = np.argpartition(cosines, -count, axis=1)[:, -count:]
    ways = centred - sum(centred[each] for each in nearest.T) / np.float32(count)
    parts = (ways, 1 - _PLAIN_SHARE), (centred, _PLAIN_SHARE)
    return np.vstack([x * (share**0.5 / max(float(np.linalg.norm(x)), 1e-3)) for x, share in parts])


def _main_axes(rows: Floats) -> tuple[Floats, Floats]:
    """By subspace iteration, whose cost grows only linearly with the dimension."""
    shape = rows.shape[1], min(_DIRECTIONS, rows.shape[1])
    axes = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(3):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    along = rows @ axes
    variances, turn = np.linalg.eigh(along.T @ along)
    return axes @ turn, np.maximum(variances, 0)
