"""What a code says about a row's score: an estimate, and the deviation of its error."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from flyrank.core.arrays import Floats
from flyrank.core.codes.codec import COMPONENTS, LEVEL_ERROR, MIDDLE, Blocks, by_row
from flyrank.core.codes.rescore import dot


class Projected(NamedTuple):
    """A query as the codes see it."""

    components: Floats
    centres: Floats  # the score of each cell's centre
    # An error's variance: for each square of scale, for each square of outside, and at least.
    variances: Floats


@njit(cache=True, nogil=True)
def project(weights: Any, mean: Any, projection: Any, centres: Any, unit: Any) -> Any:
    """`projection` holds the bits of float16 values."""
    width = len(weights)
    along, base = np.empty(len(projection), np.float32), np.float32(0)
    variances = np.zeros(3, np.float32)
    for index in range(len(along)):
        along[index] = dot(projection, index * width, weights, 0, width)
        variances[int(index >= COMPONENTS)] += along[index] * along[index]
    variances[0] *= LEVEL_ERROR**2
    for index in range(width):
        base += mean[index] * weights[index]
        variances[2] += weights[index] * weights[index]
    variances[2] = 1e-8 * variances[2] + 1e-30  # float16's rounding, which decides among copies
    scores = np.empty(len(centres), np.float32)
    for cell in range(len(centres)):
        scores[cell] = base + unit * dot(centres, cell * COMPONENTS, along, 0, COMPONENTS)
    return Projected(along[:COMPONENTS], scores, variances)


def estimate_plainly(blocks: Blocks, query: Projected) -> tuple[Floats, Floats]:
    """What every scan kernel approximates: each place's estimate and error, by block."""
    levels = by_row(blocks, "levels").astype(np.int64)[..., None] >> np.array([0, 2, 4, 6]) & 3
    products = (levels.reshape(len(blocks), -1, COMPONENTS) - MIDDLE) @ query.components
    scales, outsides = (blocks[name].astype(np.float32) for name in ("scale", "outside"))
    terms = np.stack([scales**2, outsides**2, np.ones_like(scales)], axis=-1)
    return query.centres[blocks["cell"]] + scales * products, np.sqrt(terms @ query.variances)
