"""Folds near-duplicates and a video's moments into tiles, and picks items that differ."""

import asyncio

import numpy as np

from flyrank.core.arrays import Floats, Integers
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Rows
from flyrank.gateway.answers.ranked import Listing, Scored
from flyrank.gateway.items.library import Library

_REMEMBERED = 20_000  # tiles; near-duplicates score alike, so they come close together
_BLOCK = 400
_COMPARED = 256  # at a time, so that what has found its tile is spared the rest


class Folded:
    """Each item joins its video's tile, or the first of a near-duplicate, or starts one."""

    def __init__(self, source: Listing, library: Library) -> None:
        self._source, self._library = source, library
        self._tiles: list[list[tuple[int, float]]] = []
        self._by_item: dict[int, int] = {}
        self._by_video: dict[bytes, int] = {}
        self._faces = np.empty((0, library.latest().manifest.dimension), np.float32)
        self._cosine = library.latest().duplicate_cosine
        self._read, self._at_end = 0, False
        self._reading = asyncio.Lock()

    async def get(self, offset: int, limit: int) -> Scored:
        if (missing := offset + limit - len(self._tiles)) > _BLOCK:
            await self._source.get(self._read + missing + _BLOCK, 1)  # in one search, not many
        # Past the last tile that is wanted, so that it too has its first members.
        while len(self._tiles) <= offset + limit and not self._at_end:
            await asyncio.shield(self._read_on(self._read))
        return _scored([tile[0] for tile in self._tiles[offset : offset + limit]])

    def more(self, item: int) -> int:
        return len(self._tiles[self._by_item[item]]) - 1

    def grown(self, before: int) -> dict[int, int]:
        return {tile[0][0]: len(tile) - 1 for tile in self._tiles[:before] if len(tile) > 1}

    def members(self, item: int) -> Scored | None:
        return _scored(self._tiles[self._by_item[item]]) if item in self._by_item else None

    async def _read_on(self, start: int) -> None:
        async with self._reading:
            if start == self._read and not self._at_end:
                block = await self._source.get(start, _BLOCK)
                rows = self._library.latest()
                found = rows.find(block.items)
                present = block.at(np.isin(block.items, rows.items[found]))
                videos, (vectors, earlier) = await asyncio.gather(
                    self._library.aside(Catalogue.videos, present.items.tolist()),
                    self._compare(rows, found),
                )
                await asyncio.to_thread(self._fold, present, videos, vectors, earlier)
                self._read, self._at_end = start + _BLOCK, len(block.items) < _BLOCK

    async def _compare(self, rows: Rows, found: Integers) -> tuple[Floats, list[int]]:
        """Their vectors, and for each the face that it is like, or -1."""

        def compare(some: Integers) -> tuple[Floats, Integers]:
            vectors = rows.floats(some)
            return vectors, _first_alike(vectors, self._faces, self._cosine)

        halves = (asyncio.to_thread(compare, half) for half in np.array_split(found, 2))
        vectors, earlier = map(np.concatenate, zip(*await asyncio.gather(*halves), strict=True))
        return vectors, earlier.tolist()

    def _fold(
        self, block: Scored, videos: dict[int, bytes], vectors: Floats, earlier: list[int]
    ) -> None:
        first_face = len(self._tiles) - len(self._faces)
        # Only those that are like no earlier tile can start one, or join one that starts here.
        free, alike = np.flatnonzero(np.less(earlier, 0)), np.zeros((len(vectors),) * 2, np.bool_)
        alike[np.ix_(free, free)] = np.tril((own := vectors[free]) @ own.T >= self._cosine, -1)
        has_like, started = np.count_nonzero(alike, axis=1).tolist(), np.full(len(vectors), -1)
        for place, entry in enumerate(zip(*(each.tolist() for each in block), strict=True)):
            video = videos.get(entry[0])
            tile = self._by_video.get(video) if video else None
            if tile is None and earlier[place] >= 0:
                tile = first_face + earlier[place]
            if tile is None and has_like[place]:
                tile = next((each for each in started[alike[place]].tolist() if each >= 0), None)
            if tile is None:
                tile = started[place] = self._by_item[entry[0]] = len(self._tiles)
                self._tiles.append([])
            self._tiles[tile].append(entry)
            if video:
                self._by_video[video] = tile
        self._faces = np.vstack([self._faces, vectors[started >= 0]])[-_REMEMBERED:]


def varied(candidates: Floats, labelled: Floats, count: int, cosine: float) -> Integers:
    """The places of some candidates: early ones, but unlike each other and unlike the labelled."""
    centred = candidates - candidates.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + np.float32(1e-9)
    cost = 0.3 * np.arange(len(candidates)) / len(candidates)
    cost += 2 * (_first_alike(candidates, labelled, cosine) >= 0)
    likeness, chosen = np.zeros(len(candidates)), []
    for _ in range(min(count, len(candidates))):
        chosen.append(place := int(np.argmin(cost + likeness)))
        cost[place] = np.inf
        likeness = np.maximum(likeness, centred @ centred[place])
    return np.array(chosen, np.int64)


def _first_alike(vectors: Floats, others: Floats, cosine: float) -> Integers:
    """For each, the place of the first other that it is a near-duplicate of, or -1."""
    places, left = np.full(len(vectors), -1), np.arange(len(vectors))
    for start in range(0, len(others), _COMPARED):
        alike = vectors[left] @ others[start : start + _COMPARED].T >= cosine
        found = alike.any(axis=1)
        places[left[found]] = start + alike[found].argmax(axis=1)
        left = left[~found]
    return places


def _scored(entries: list[tuple[int, float]]) -> Scored:
    items, scores = zip(*entries, strict=True) if entries else ((), ())
    return Scored(np.array(items, np.int64), np.array(scores, np.float32))
