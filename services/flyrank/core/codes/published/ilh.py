"""Independent Laplacian hashing: each bit is learnt alone, from other points and another start."""

import numpy as np

from flyrank.core.arrays import Floats, Mask
from flyrank.core.codes.published import svm
from flyrank.core.codes.published.affinity import affinities, descend
from flyrank.core.codes.published.hashes import Hash, Training, signs

_SHARE = 0.5  # of the labelled points, for each bit


def fit(training: Training) -> Hash:
    codes = choose_codes(training.classes, training.bits)
    return svm.fit(training.labelled, codes, circulant=training.circulant, steps=120)


def choose_codes(classes: Mask, bits: int) -> Floats:
    """0 where a point is not among a bit's own."""
    random, codes = np.random.default_rng(0), np.zeros((len(classes), bits), np.float32)
    affinity, count = affinities(classes), round(_SHARE * len(classes))
    nothing = np.zeros(count, np.float32), np.zeros((count, 0), np.float32), 0.0
    for bit in range(bits):
        own = np.sort(random.choice(len(classes), count, replace=False))
        column = signs(random.standard_normal(count, np.float32))
        descend(affinity[own].take(own, axis=1), column, *nothing)
        codes[own, bit] = column
    return codes
