"""Iterative quantisation (Gong and Lazebnik): principal components, turned to suit their signs."""

from collections.abc import Iterator

import numpy as np

from flyrank.core.arrays import Floats
from flyrank.core.codes.published.hashes import Hash, Training, signs

_ROUNDS = 50


def fit(training: Training) -> Hash:
    points = training.points
    components = np.linalg.eigh(points.T @ points)[1][:, -training.bits :]
    *_, rotation = rotations(points @ components)
    return Hash(
        np.ascontiguousarray((components @ rotation).T), np.zeros(training.bits, np.float32)
    )


def rotations(projected: Floats) -> Iterator[Floats]:
    """Each leaves the points nearer to their codes than the one before."""
    random = np.random.default_rng(0).standard_normal((projected.shape[1],) * 2, np.float32)
    rotation = np.linalg.qr(random)[0].astype(np.float32)
    for _ in range(_ROUNDS):
        left, _, right = np.linalg.svd(projected.T @ signs(projected @ rotation))
        yield (rotation := left @ right)
