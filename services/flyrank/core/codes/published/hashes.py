"""A binary hash function, and what it is learnt from."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from flyrank.core.arrays import Floats, Mask


class Training(NamedTuple):
    points: Floats  # a sample of the collection: centred, with a mean square length of 1
    bits: int
    circulant: bool  # whether one circulant SVM stands in for the SVM of each bit
    labelled: Floats  # more points, in the same space
    classes: Mask  # for each of those, the classes that it belongs to


class Hash(NamedTuple):
    """sign(Wx + b). With weights of one axis, W is the top of their circulant matrix."""

    weights: Floats
    bias: Floats
    flips: Floats | None = None  # signs that the input is multiplied with first

    def project(self, points: Floats) -> Floats:
        if self.weights.ndim == 2:
            return np.asarray(points @ self.weights.T + self.bias)
        spectra = fft.rfft(points if self.flips is None else points * self.flips)
        outputs = fft.irfft(spectra * fft.rfft(self.weights), len(self.weights))
        return np.asarray(outputs[:, : len(self.bias)] + self.bias)

    def __call__(self, points: Floats) -> Floats:
        return signs(self.project(points))


def signs(values: Floats) -> Floats:
    return np.where(values > 0, np.float32(1), np.float32(-1))


def linear_decoder(codes: Floats, points: Floats) -> tuple[Floats, Floats]:
    """A and c with the least |points - codes @ A - c|². Bits may repeat or never change."""
    middle, centre = codes.mean(axis=0), points.mean(axis=0)
    centred = codes - middle
    gram = (centred.T @ centred).astype(float) + 1e-4 * len(codes) * np.eye(codes.shape[1])
    matrix = np.linalg.solve(gram, centred.T @ points).astype(np.float32)
    return matrix, centre - middle @ matrix
