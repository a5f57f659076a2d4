"""Fits a hash function to given codes: a linear SVM for each bit, or one circulant SVM for all.

The circulant one (Raziperchikolaei and Carreira-Perpiñán) is the same problem under the constraint
that all rows of W are shifts of one vector, so the two differ only in how a gradient is gathered.
"""

from typing import Any

import numpy as np
from scipy import fft, optimize

from flyrank.core.arrays import Floats
from flyrank.core.codes.published.hashes import Hash

COST = 10.0  # for points of length 1
_CORNER = 0.04  # the hinge is rounded over this width, so that L-BFGS can take it


def fit(
    points: Floats,
    codes: Floats,
    *,
    circulant: bool,
    start: Hash | None = None,
    steps: int = 60,
) -> Hash:
    """Minimises |W|²/2 + COST * hinge loss. A code of 0 says nothing about that bit."""
    bits, dimension = codes.shape[1], points.shape[1]
    shape = (dimension,) if circulant else (bits, dimension)
    repeats = bits if circulant else 1  # how often each weight stands in W
    conjugates = fft.rfft(points).conj() if circulant else points
    # A bias moves every point's margin, and a weight few of them. Equal steps would be slow.
    bias_unit = np.float32(np.sqrt(repeats * np.square(points).mean()))

    def as_hash(values: Any) -> Hash:
        values = values.astype(np.float32)
        return Hash(values[:-bits].reshape(shape), bias_unit * values[-bits:])

    def objective(values: Any) -> tuple[float, Any]:
        function = as_hash(values)
        short = (np.abs(codes) - codes * function.project(points)).clip(min=0)
        slopes = (short / _CORNER).clip(max=1)
        loss = (slopes * (short - _CORNER / 2 * slopes)).sum(dtype=float)
        pulls = -np.float32(COST) * slopes * codes
        if circulant:
            gathered = fft.irfft((fft.rfft(pulls, dimension) * conjugates).sum(axis=0), dimension)
        else:
            gathered = (pulls.T @ points).reshape(-1)
        weights = values[:-bits]
        gradient = np.r_[repeats * weights + gathered, bias_unit * pulls.sum(axis=0)]
        return repeats * weights @ weights / 2 + COST * loss, gradient

    first = np.zeros(np.prod(shape) + bits)
    if start and start.weights.shape == shape:
        first[:] = np.r_[start.weights.reshape(-1), start.bias / bias_unit]
    options = {"maxiter": steps, "ftol": 1e-7}
    return as_hash(
        optimize.minimize(objective, first, jac=True, method="L-BFGS-B", options=options).x
    )
