"""Neighbours by Hamming distance, through faiss's inverted indexes on parts of the codes."""

from typing import Any

import faiss
import numpy as np

from flyrank.core.arrays import Bytes, Integers

_MOST_TABLES, _KEY_BITS, _MOST_FLIPS = 16, 16, 2
_PAIR_KEY_BITS = 24  # so that a million codes leave most buckets empty
_PARTNERS = 8  # of each code; a larger group is still held together by them
_CHUNK = 65_536


def nearest(codes: Bytes, queries: Bytes, count: int) -> tuple[Integers, Integers]:
    """For each query, the places and distances of the nearest codes. It is exact.

    A code within `tables * (flips + 1) - 1` has a part that differs in `flips` bits at most.
    """
    bits, count = 8 * codes.shape[1], min(count, len(codes))
    tables = int(np.clip(bits // _KEY_BITS, 1, _MOST_TABLES))
    index = faiss.IndexBinaryMultiHash(bits, tables, min(bits, _KEY_BITS))
    index.add(codes)
    for index.nflip in range(_MOST_FLIPS + 1):
        distances, places = index.search(queries, count)
        if places.min() >= 0 and distances.max() < tables * (index.nflip + 1):
            break
    else:  # they lie so far out that the index would visit most codes anyway
        distances, places = index.storage.search(queries, count)
    order = np.lexsort((places, distances))
    return np.take_along_axis(places, order, 1), np.take_along_axis(distances, order, 1)


def close_pairs(codes: Bytes, radius: int) -> Integers:
    """Places of codes within a small radius, enough of them to link each group up."""
    if not len(codes):
        return np.empty((0, 2), np.int64)
    # Equal codes go in once, or a large group of them would take quadratic time.
    whole: Any = np.ascontiguousarray(codes).view(f"V{codes.shape[1]}").reshape(-1)
    _, firsts, kinds = np.unique(whole, return_index=True, return_inverse=True)
    by_kind = np.argsort(kinds, kind="stable")
    pairs = [
        np.c_[by_kind[:-step], by_kind[step:]][kinds[by_kind[:-step]] == kinds[by_kind[step:]]]
        for step in range(1, min(_PARTNERS, len(codes)))
    ]
    bits, distinct = 8 * codes.shape[1], codes[firsts]
    index = faiss.IndexBinaryMultiHash(bits, bits // _PAIR_KEY_BITS, _PAIR_KEY_BITS)
    index.nflip = 1
    index.add(distinct)
    for start in range(0, len(distinct), _CHUNK):
        distances, places = index.search(distinct[start : start + _CHUNK], _PARTNERS)
        own, slot = np.nonzero((places >= 0) & (distances <= radius))
        pairs.append(np.c_[firsts[start + own], firsts[places[own, slot]]])
    found = np.unique(np.sort(np.vstack(pairs), axis=1), axis=0)
    return np.asarray(found[found[:, 0] != found[:, 1]])
