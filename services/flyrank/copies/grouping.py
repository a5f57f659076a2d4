"""Candidates come from binary codes, and each pair of them is then checked."""

import io
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from flyrank.copies import sketches
from flyrank.core import files
from flyrank.core.arrays import Bytes, Integers
from flyrank.core.codes.published.hamming import close_pairs
from flyrank.core.collection import facets
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Rows
from flyrank.core.runtime.capacity import cores

_RADIUS = 40  # of 256 bits
_LEAST_COSINE = 0.99  # where there are only vectors to go by
_CHUNK = 256
_VECTORS_AT_ONCE = 16_384

Report = Callable[[int, int], None]  # how many pictures have been read, and of how many


class Groups(NamedTuple):
    items: list[list[int]]
    unread: int
    without_files: int


def find(rows: Rows, catalogue: Catalogue, report: Report) -> Groups:
    size = rows.last_item + 1
    stills = rows.items[np.ones(len(rows.items), np.bool_) if rows.kept is None else rows.kept]
    stills = stills[~facets.moments(catalogue, size)[stills]]
    has_file = facets.with_files(catalogue, size)[stills]
    seen, codes = _codes(rows, catalogue, stills[has_file], report)
    pairs = np.vstack([_by_pixels(catalogue, seen, codes), _by_vectors(rows, stills[~has_file])])
    return Groups(_linked(pairs, size), int(has_file.sum()) - len(seen), int((~has_file).sum()))


def _linked(pairs: Integers, size: int) -> list[list[int]]:
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), (size, size))
    numbers = csgraph.connected_components(graph, directed=False)[1]
    groups: dict[int, list[int]] = {}
    for item in np.unique(pairs).tolist():
        groups.setdefault(numbers[item], []).append(item)
    return list(groups.values())


def _codes(
    rows: Rows, catalogue: Catalogue, items: Integers, report: Report
) -> tuple[Integers, Bytes]:
    """The items whose pictures could be read, and their codes. Each is read once, ever."""
    path, known = rows.layout.derived / "sketches.npz", {}
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        known = dict(zip(stored["items"].tolist(), stored["codes"], strict=True))
    new = [item for item in items.tolist() if item not in known]

    def present() -> tuple[Integers, Bytes]:
        found = [item for item in items.tolist() if item in known]
        codes = np.array([known[item] for item in found], np.uint8).reshape(-1, sketches.CODE_BYTES)
        return np.array(found, np.int64), codes

    try:
        for done, (item, pixels) in enumerate(_sketches(catalogue, new), 1):
            if pixels is not None:
                known[item] = sketches.code(pixels)
            report(done, len(new))
    finally:  # also when it is interrupted
        with suppress(OSError):
            if new:
                found, codes = present()
                np.savez(file := io.BytesIO(), items=found, codes=codes)
                path.parent.mkdir(exist_ok=True)
                files.replace(path, file.getvalue())
    return present()


def _sketches(catalogue: Catalogue, items: list[int]) -> Iterator[tuple[int, Bytes | None]]:
    with ThreadPoolExecutor(cores()) as threads:
        for start in range(0, len(items), _CHUNK):
            part = items[start : start + _CHUNK]
            yield from zip(
                part, threads.map(sketches.sketch, map(catalogue.originals, part)), strict=True
            )


def _by_pixels(catalogue: Catalogue, items: Integers, codes: Bytes) -> Integers:
    sketch = lru_cache(4096)(lambda item: sketches.sketch(catalogue.originals(item)))

    def holds(pair: list[int]) -> bool:
        one, other = map(sketch, pair)
        return one is not None and other is not None and sketches.are_alike(one, other)

    pairs = items[close_pairs(codes, _RADIUS)]
    return np.asarray(pairs[np.fromiter(map(holds, pairs.tolist()), np.bool_)])


def _by_vectors(rows: Rows, items: Integers) -> Integers:
    """By the signs of whitened projections. Unwhitened, whole classes would share a bucket."""
    if len(found := rows.find(items)) < 2:
        return np.empty((0, 2), np.int64)
    sample = rows.vectors[found[:: max(len(found) // 20_000, 1)]].astype(np.float32)
    mean = sample.mean(axis=0)
    variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean))
    gains = (variances.clip(0) + variances.mean() + 1e-12) ** -0.5
    directions = np.random.default_rng(0).standard_normal((len(mean), 8 * sketches.CODE_BYTES))
    projection = ((axes * gains) @ directions).astype(np.float32)
    chunks = np.array_split(found, -(-len(found) // _VECTORS_AT_ONCE))
    codes = [np.packbits((rows.vectors[each] - mean) @ projection > 0, axis=1) for each in chunks]
    pairs = found[close_pairs(np.vstack(codes), _RADIUS)]
    cosines = [
        rows.vectors[each].astype(np.float32).prod(axis=1).sum(axis=1)
        for each in np.array_split(pairs, len(pairs) // _VECTORS_AT_ONCE + 1)
    ]
    return rows.items[pairs[np.concatenate(cosines) >= _LEAST_COSINE]]
