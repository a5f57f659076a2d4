"""Tight-frame expansion (Jégou, Furon and Fuchs), as the paper binarises its features."""

import numpy as np

from flyrank.core.arrays import Floats
from flyrank.core.codes.published.hashes import Hash, Training


def fit(training: Training) -> Hash:
    """The first columns of a random orthogonal matrix."""
    shape = training.bits, training.points.shape[1]
    frame = np.linalg.qr(np.random.default_rng(0).standard_normal(shape))[0]
    return Hash(frame.astype(np.float32), np.zeros(training.bits, np.float32))


def decoder(function: Hash, points: Floats) -> tuple[Floats, Floats]:
    """The frame itself, scaled. With thousands of bits, least squares would learn rows by heart."""
    restored = function(points) @ function.weights
    scale = np.vdot(restored, points) / np.vdot(restored, restored)
    return scale * function.weights, np.zeros(points.shape[1], np.float32)
