"""Circulant binary embedding (Yu, Kumar, Gong and Chang), in its optimised form."""

from typing import Any

import numpy as np
from scipy import fft

from flyrank.core.arrays import Floats
from flyrank.core.codes.published.hashes import Hash, Training, signs

_ROUNDS = 10
_ORTHOGONALITY = 1.0


def fit(training: Training) -> Hash:
    random, dimension = np.random.default_rng(0), training.points.shape[1]
    flips, weights = random.standard_normal((2, dimension), np.float32)
    function = Hash(weights, np.zeros(training.bits, np.float32), signs(flips))
    for _ in range(_ROUNDS):
        weights = to_codes(training.points * signs(flips), function(training.points))
        function = function._replace(weights=weights)
    return function


def to_codes(points: Floats, codes: Floats) -> Floats:
    """The r with the least |B - XR'|² + λ |R'R - I|², for R = circ(r), a frequency at a time.

    B is the codes padded with zeros. That also pushes the outputs that are never used towards 0,
    which is the flaw that the circulant SVM mends.
    """
    dimension, spectra = points.shape[1], fft.rfft(points)
    power = np.square(np.abs(spectra)).sum(axis=0, dtype=float) / dimension
    wanted = (spectra.conj() * fft.rfft(codes, dimension)).sum(axis=0, dtype=complex) / dimension
    spectrum = _size(power, np.abs(wanted)) * np.exp(1j * np.angle(wanted))
    return np.asarray(fft.irfft(spectrum, dimension), np.float32)


def _size(power: Any, wanted: Any) -> Any:
    """The largest root of 2λx³ + (power - 2λ)x - wanted, by Newton's method from above."""
    cubic, linear = 2 * _ORTHOGONALITY, power - 2 * _ORTHOGONALITY
    size = 2 + np.cbrt(wanted / cubic)
    for _ in range(40):
        size -= (cubic * size**3 + linear * size - wanted) / (3 * cubic * size**2 + linear)
    return size
