"""The binary autoencoder (Carreira-Perpiñán and Raziperchikolaei): codes that restore points."""

import numpy as np

from flyrank.core.arrays import Floats
from flyrank.core.codes.published import itq, mac
from flyrank.core.codes.published.hashes import Hash, Training, linear_decoder, signs

_PENALTIES = [0.02 * 2**step for step in range(8)]  # of what an average bit explains
_SWEEPS = 3


def fit(training: Training) -> Hash:
    points, start = training.points, itq.fit(training)
    return mac.minimise(Restoring(points), points, start, _PENALTIES, circulant=training.circulant)


class Restoring:
    """The mean square error of the best linear decoder."""

    def __init__(self, points: Floats) -> None:
        self._points = points

    def __call__(self, codes: Floats) -> float:
        matrix, offset = linear_decoder(codes, self._points)
        return float(np.square(self._points - codes @ matrix - offset).sum(axis=1).mean())

    def improve(self, codes: Floats, hashed: Floats, penalty: float) -> Floats:
        """One bit at a time, for all points at once."""
        matrix, offset = linear_decoder(codes, self._points)
        gram, columns = matrix @ matrix.T, codes.T.copy()
        pulls = matrix @ (self._points - offset).T + penalty * gram.diagonal().mean() * hashed.T
        np.fill_diagonal(gram, 0)
        for bit in [*range(len(columns))] * _SWEEPS:
            columns[bit] = signs(pulls[bit] - gram[bit] @ columns)
        return np.ascontiguousarray(columns.T)
