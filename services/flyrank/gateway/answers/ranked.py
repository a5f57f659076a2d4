"""The collection in the order of one set of weights, fetched from the ranker on demand."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, Integers, floats, integers
from flyrank.gateway.dispatch.shards import Parts
from flyrank.gateway.dispatch.workers import Workers
from flyrank_protocol.messages import Select, Selected, Train

_LATE_SECONDS = 0.2  # for a shard, when others have answered
_SPREAD_TOP = 1000
_SPREAD_SAMPLE = 8192


class Scored(NamedTuple):
    items: Integers
    scores: Floats

    @classmethod
    def of(cls, found: Selected, *, sampled: bool = False) -> Scored:
        items, scores = (
            (found.sampled_items, found.sampled_scores) if sampled else (found.items, found.scores)
        )
        return cls(integers(items), floats(scores) + np.float32(found.bias))

    def at(self, places: slice | NDArray[np.int64] | NDArray[np.bool_]) -> Scored:
        return Scored(self.items[places], self.scores[places])

    def plus(self, other: Scored) -> Scored:
        return Scored(np.r_[self.items, other.items], np.r_[self.scores, other.scores])

    def best_first(self) -> Scored:
        return self.at(np.lexsort((self.items, -self.scores)))

    async def get(self, offset: int, limit: int) -> Scored:
        return self.at(slice(offset, offset + limit))


class Listing(Protocol):
    async def get(self, offset: int, limit: int) -> Scored: ...


class Spread(NamedTuple):
    """All of the best items and a sample of the rest, best first."""

    known: Scored
    shares: NDArray[np.float64]  # how many items each stands for
    whole_above: float  # every item with a higher score is among them

    def count(self, cutoff: float, after_item: int = -1) -> int:
        counted = (self.known.scores >= np.float64(cutoff)) & (self.known.items > after_item)
        return round(float(self.shares[counted].sum()))

    def median(self) -> float:
        counts = np.cumsum(self.shares)
        return float(self.known.scores[np.searchsorted(counts, counts[-1] / 2)])


class Ranked:
    def __init__(self, workers: Workers, lesson: Train, top: Selected) -> None:
        self.lesson, self.top = lesson, top
        self._workers = workers
        self._served = Scored.of(top)
        self._at_end = len(self._served.items) < lesson.limit
        self._spread: Spread | None = None
        self._asking = asyncio.Lock()

    @property
    def coverage(self) -> float | None:
        """The share of the collection that it ranks, unless that is all."""
        whole = len(self.top.shares) == len(self._workers.rankers)
        return None if whole else min(round(sum(self.top.shares.values()), 6), 1)

    def score(self, vectors: Floats) -> Floats:
        return np.asarray(vectors @ floats(self.top.weights) + np.float32(self.top.bias))

    async def get(self, offset: int, limit: int) -> Scored:
        """Each extension asks for the best of what has not been served.

        A longer top-K could put an item that a shortlist had missed in front of ones already seen,
        and so skip it and repeat another.
        """
        async with self._asking:
            served = len(self._served.items)
            if offset + limit > served and not self._at_end:
                # At least doubling, so that reading to the end takes few scans.
                count = max(offset + limit - served, served)
                more = await self._select(count, self._served.items.tobytes())
                self._served = self._served.plus(Scored.of(more))
                self._at_end = len(self._served.items) < served + count
        return await self._served.get(offset, limit)

    async def spread(self, besides: int = 0) -> Spread:
        """`besides` of its best items may be of no use to the caller."""
        async with self._asking:
            if besides > _SPREAD_TOP // 2:
                return _spread(await self._select(_SPREAD_TOP + besides, sample=_SPREAD_SAMPLE))
            if self._spread is None:
                self._spread = _spread(await self._select(_SPREAD_TOP, sample=_SPREAD_SAMPLE))
            return self._spread

    async def down_to(self, cutoff: float) -> Scored:
        spread = await self.spread()
        found, limit = spread.known, 3 * spread.count(cutoff) // 2 + _SPREAD_TOP
        while cutoff <= spread.whole_above:
            selected = await self._select(limit, least=cutoff)
            found = Scored.of(selected)
            if len(found.items) < limit:
                break
            limit *= 4
        return found.at(found.scores >= np.float64(cutoff))

    async def _select(
        self, limit: int, served: bytes = b"", least: float | None = None, sample: int = 0
    ) -> Selected:
        excluded, top = self.lesson.excluded + served, self.top
        select = Select(top.weights, top.bias, excluded, limit, self.lesson.within, least, sample)
        return await self._workers.ask(select, Selected, parts=Parts(top.shares, limit))


async def rank(
    workers: Workers, lesson: Train, before: Ranked | None, is_wanted: Callable[[], bool]
) -> AsyncGenerator[Ranked]:
    """By all shards. While some are late, first by the others, and then only while it is wanted."""
    job: Train | Select = lesson
    if before and before.coverage is None:
        if before.lesson == lesson:
            yield before
            return
        if replace(before.lesson, within=lesson.within, limit=lesson.limit) == lesson:
            top = before.top  # the same weights
            job = Select(top.weights, top.bias, lesson.excluded, lesson.limit, lesson.within)
    parts, arrived, shown = Parts(workers.rankers, lesson.limit), set[str](), set[str]()
    if len(parts.rankers) == 1:
        yield Ranked(workers, lesson, await workers.ask(job, Selected, parts=parts))
        return
    asking = asyncio.create_task(workers.ask(job, Selected, parts=parts))
    try:
        while not (await asyncio.wait([asking], timeout=_LATE_SECONDS))[0]:
            earlier, arrived = arrived, set(parts.arrived)
            if earlier == arrived and not arrived <= shown:  # and the rest is not just behind
                shown = arrived
                yield Ranked(workers, lesson, parts.merged())
            elif shown and not is_wanted():
                return
        yield Ranked(workers, lesson, asking.result())
    finally:
        asking.cancel()


def _spread(found: Selected) -> Spread:
    top = Scored.of(found)
    rest = Scored.of(found, sampled=True)
    rest = rest.at(~np.isin(rest.items, top.items))
    unseen = found.total - len(top.items)
    known = top.plus(rest).best_first()
    shares = np.where(np.isin(known.items, top.items), 1, unseen / max(len(rest.items), 1))
    return Spread(known, shares, -np.inf if unseen <= len(rest.items) else float(top.scores[-1]))
