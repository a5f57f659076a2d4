import asyncio

import numpy as np

from flyrank.core.arrays import Floats, Integers, floats, integers
from flyrank.gateway.workers import Workers
from flyrank_protocol.messages import Select, Selected, Train


class Pages:
    """A settled ranking, lengthened on demand.

    Each extension asks for the best of what has not been served. A longer top-K could put an item
    that a shortlist had missed in front of ones already seen, and so skip it and repeat another.
    """

    def __init__(self, workers: Workers, lesson: Train, top: Selected) -> None:
        self._workers = workers
        self._top = top
        self._marked = lesson.excluded
        self._items, self._scores = integers(top.items), floats(top.scores)
        self._at_end = len(self._items) < lesson.limit
        self._extending = asyncio.Lock()

    async def get(self, offset: int, limit: int) -> tuple[Integers, Floats]:
        end = offset + limit
        async with self._extending:
            if end > len(self._items) and not self._at_end:
                # At least doubling, so that reading to the end takes few scans.
                await self._extend(max(end - len(self._items), len(self._items)))
        return self._items[offset:end], self._scores[offset:end]

    async def _extend(self, count: int) -> None:
        excluded = self._marked + self._items.tobytes()
        select = Select(self._top.weights, self._top.bias, excluded, count)
        more = await self._workers.ask(select, Selected)
        self._items = np.concatenate([self._items, integers(more.items)])
        self._scores = np.concatenate([self._scores, floats(more.scores)])
        self._at_end = len(integers(more.items)) < count
