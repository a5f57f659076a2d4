"""Candidates come from binary codes, and each pair of them is then checked."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import filterfalse, starmap
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from flyrank.copies import sketches
from flyrank.copies.sketches import Sketch
from flyrank.core import files
from flyrank.core.arrays import Bytes, Integers
from flyrank.core.codes.published.hamming import close_pairs
from flyrank.core.collection import facets
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Rows
from flyrank.core.runtime.capacity import cores

_RADIUS = 40  # of 256 bits
_LEAST_COSINE = 0.99  # where there are only vectors to go by
_MOST_LEADERS = 4  # tried in one set of linked pictures, which keeps the time linear
_CHUNK = 256
_VECTORS_AT_ONCE = 16_384

Report = Callable[[int, int], None]  # how many pictures have been read, and of how many


class Groups(NamedTuple):
    items: list[list[int]]
    sizes: dict[int, tuple[int, int]]  # of their pictures, which an import's catalogue lacks
    unread: int
    without_files: int


def find(rows: Rows, catalogue: Catalogue, report: Report) -> Groups:
    size = rows.last_item + 1
    stills = rows.items[np.ones(len(rows.items), np.bool_) if rows.kept is None else rows.kept]
    stills = stills[~facets.moments(catalogue, size)[stills]]
    has_file = facets.with_files(catalogue, size)[stills]
    seen, codes = _codes(rows, catalogue, stills[has_file], report)
    pictures = _Pictures(catalogue)
    groups = [
        *_confirmed(seen[close_pairs(codes, _RADIUS)], pictures.are_alike, pictures.area),
        *_confirmed(_by_vectors(rows, stills[~has_file]), partial(_are_near, rows), lambda _: 0),
    ]
    return Groups(groups, pictures.sizes, int(has_file.sum()) - len(seen), int((~has_file).sum()))


def _confirmed(
    candidates: Integers, alike: Callable[[int, int], bool], area: Callable[[int], int]
) -> Iterator[list[int]]:
    """Each is like its group's largest. Mere links would make one group of a whole time-lapse."""
    verdict = cache(alike)  # most groups are one pair, whose files need not be read again
    holds = np.fromiter(starmap(verdict, candidates.tolist()), np.bool_)
    for linked in _linked(candidates[holds]):
        rest = sorted(linked, key=area, reverse=True)
        for _ in range(_MOST_LEADERS):
            group = rest[:1] + [item for item in rest[1:] if verdict(*sorted([rest[0], item]))]
            if len(group) > 1:
                yield group
            rest = [*filterfalse(set(group).__contains__, rest)]


class _Pictures:
    def __init__(self, catalogue: Catalogue) -> None:
        self.sizes: dict[int, tuple[int, int]] = {}
        self._catalogue = catalogue
        self._sketch = lru_cache(64)(self._read)

    def are_alike(self, one: int, other: int) -> bool:
        ours, theirs = self._sketch(one), self._sketch(other)
        return bool(ours and theirs and sketches.are_alike(ours, theirs))

    def area(self, item: int) -> int:
        return math.prod(self.sizes[item])

    def _read(self, item: int) -> Sketch | None:
        if sketch := sketches.sketch(self._catalogue.originals(item), sketches.FINE):
            self.sizes[item] = sketch.size
        return sketch


def _are_near(rows: Rows, one: int, other: int) -> bool:
    ours, theirs = rows.vectors[np.searchsorted(rows.items, [one, other])].astype(np.float32)
    return bool(ours @ theirs >= _LEAST_COSINE)


def _linked(pairs: Integers) -> list[list[int]]:
    size = pairs.max(initial=0) + 1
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
    path, known = rows.layout.sketches, {}
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(path) as stored,
    ):
        known = dict(zip(stored["items"].tolist(), stored["codes"], strict=True))
    new = [item for item in items.tolist() if item not in known]

    try:
        for done, (item, sketch) in enumerate(_sketches(catalogue, new), 1):
            if sketch:
                known[item] = sketches.code(sketch)
            report(done, len(new))
    finally:  # also when it is interrupted
        found = items[np.isin(items, [*known])]
        codes = np.array([*map(known.get, found.tolist())], np.uint8).reshape(
            -1, sketches.CODE_BYTES
        )
        if new:
            np.savez(file := io.BytesIO(), items=found, codes=codes)
            with suppress(OSError):
                path.parent.mkdir(exist_ok=True)
                files.replace(path, file.getvalue())
    return found, codes


def _sketches(catalogue: Catalogue, items: list[int]) -> Iterator[tuple[int, Sketch | None]]:
    with ThreadPoolExecutor(cores()) as threads:
        for start in range(0, len(items), _CHUNK):
            part = items[start : start + _CHUNK]
            yield from zip(
                part,
                threads.map(
                    partial(sketches.sketch, side=sketches.ROUGH), map(catalogue.originals, part)
                ),
                strict=True,
            )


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
    return np.asarray(items[close_pairs(np.vstack(codes), _RADIUS)])
