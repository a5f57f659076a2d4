"""The method of auxiliary coordinates (Carreira-Perpiñán and Wang), for any objective of codes."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from flyrank.core.arrays import Floats
from flyrank.core.codes.published import svm
from flyrank.core.codes.published.hashes import Hash


class Objective(Protocol):
    def __call__(self, codes: Floats) -> float: ...

    def improve(self, codes: Floats, hashed: Floats, penalty: float) -> Floats:
        """Codes with a lower objective + penalty * |codes - hashed|²."""


def minimise(
    objective: Objective,
    points: Floats,
    start: Hash,
    penalties: Iterable[float],
    *,
    circulant: bool,
) -> Hash:
    """Codes and hash function take turns while the penalty for their difference rises.

    Returns the best function on the way, since a step lowers only the penalised objective.
    """
    codes = hashed = start(points)
    function = best = start
    least = np.inf if circulant else objective(hashed)
    for penalty in penalties:
        codes = objective.improve(codes, hashed, penalty)
        if least < np.inf and np.array_equal(codes, hashed):
            break
        function = svm.fit(points, codes, circulant=circulant, start=function)
        if (reached := objective(hashed := function(points))) < least:
            best, least = function, reached
    return best
