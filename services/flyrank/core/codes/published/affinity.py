"""Which labelled points are alike, and the search for one bit that agrees with that."""

from typing import Any

import numpy as np
from numba import njit

from flyrank.core.arrays import Floats, Mask


def affinities(classes: Mask) -> Floats:
    """Positive for points that share a class, and negative for those that could and do not.

    A point's two kinds of partner weigh the same in all. With only the first, the best bit would
    be the same for every point.
    """
    member = classes.astype(np.float32)
    alike, has_class = member @ member.T > 0, member.sum(axis=1) > 0
    unlike = ~alike & (has_class | has_class[:, None])
    np.fill_diagonal(alike, False)
    shares = [
        each / each.sum(axis=1, dtype=np.float32)[:, None].clip(1) for each in (alike, unlike)
    ]
    signed = shares[0] - shares[1]
    return np.asarray((signed + signed.T) / 2)


@njit(cache=True, nogil=True, fastmath=True)
def descend(affinity: Any, bit: Any, pull: Any, others: Any, apartness: float) -> None:
    """Flips points while that raises z'Yz + 2 pull'z - apartness * |others'z|², for z = `bit`."""
    field, overlaps = np.zeros(len(bit), np.float32), np.zeros(others.shape[1], np.float32)
    for point in range(len(bit)):
        field += bit[point] * affinity[point]
        overlaps += bit[point] * others[point]
    moved = True
    while moved:
        moved = False
        for point in range(len(bit)):
            own, gain = bit[point], -bit[point] * (field[point] + pull[point])
            for other in range(len(overlaps)):
                share = own * others[point, other]
                gain += apartness * share * (overlaps[other] - share)
            if gain > 1e-4:
                bit[point], moved = -own, True
                field -= 2 * own * affinity[point]
                overlaps -= 2 * own * others[point]
