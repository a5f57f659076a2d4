"""Merges tokens that have become alike, so that later layers have fewer to work on.

After Bolya et al., "Token Merging: Your ViT But Faster". A merged token is the mean of its parts,
and attention counts it once for each. The pairs here are those of Ward's criterion, with the
attention that a token has drawn so far in its weight, so the background goes first.
"""

from typing import Any

import numpy as np
from numba import njit

from flyrank.core.arrays import Floats
from flyrank.core.models.native.products import product


def merge(tokens: Floats, sizes: Floats, drawn: Floats, count: int) -> list[Floats]:
    """The same three arrays, for `count` fewer tokens. At most half of them can go at once."""
    kept, gone = _cheapest_pairs(product(tokens, tokens, True), np.sqrt(sizes * drawn), count)
    total = sizes[kept] + sizes[gone]
    tokens[kept] += (tokens[gone] - tokens[kept]) * (sizes[gone] / total)[:, None]
    sizes[kept], drawn[kept] = total, drawn[kept] + drawn[gone]
    return [np.delete(each, gone, axis=0) for each in (tokens, sizes, drawn)]


@njit(cache=True, nogil=True, error_model="numpy")
def _cheapest_pairs(products: Any, importance: Any, count: int) -> Any:
    total = len(products)
    squares, lightness = np.empty(total, np.float32), np.empty(total, np.float32)
    for each in range(total):
        squares[each], lightness[each] = products[each, each], 1 / importance[each]
    taken, pairs = np.zeros(total, np.bool_), np.empty((2, count), np.int64)
    # A token's cheapest partner is looked for only when its cost so far is the least of all.
    costs, partners = np.full(total, -np.inf, np.float32), np.full(total, -1)
    for pair in range(count):
        token = int(costs.argmin())
        while partners[token] < 0 or taken[partners[token]]:
            costs[token] = np.inf
            for other in range(total):
                distance = squares[token] + squares[other] - 2 * products[token, other]
                cost = distance / (lightness[token] + lightness[other])
                if not (cost >= costs[token] or other == token or taken[other]):  # NaN ends it too
                    costs[token], partners[token] = cost, other
            token = int(costs.argmin())
        pairs[0, pair], pairs[1, pair] = token, partners[token]
        for each in pairs[:, pair]:
            taken[each], costs[each] = True, np.inf
    return pairs
