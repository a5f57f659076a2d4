"""The table of open queries."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from flyrank.gateway import metrics
from flyrank.gateway.backend import Backend
from flyrank.gateway.live import LiveQuery
from flyrank_protocol import api
from flyrank_protocol.errors import Busy, NotFound

MAX_OPEN = 2_000
_TEND_SECONDS = 0.5


class Queries:
    def __init__(self, backend: Backend, idle_seconds: float) -> None:
        self._backend = backend
        self._idle_seconds = idle_seconds
        self._open: dict[str, LiveQuery] = {}
        self._unsettled: set[str] = set()
        metrics.OPEN_QUERIES.set_function(lambda: len(self._open))

    async def open(self, query: api.Query, *, lasting: bool) -> LiveQuery:
        if len(self._open) >= MAX_OPEN:
            raise Busy(f"{MAX_OPEN:,} queries are open, which is the limit: close some.")
        live = LiveQuery(self._backend, self._note_busy, lasting=lasting)
        await live.open(query)
        self._open[live.id] = live
        return live

    async def search(self, query: api.Query) -> api.Ranking:
        live = await self.open(replace(query, keep=False), lasting=False)
        try:
            with self.using(live.id):
                async with asyncio.timeout(query.budget):
                    return await live.settled(live.revision)
        except TimeoutError:
            return live.best_so_far()
        finally:
            self.close(live)

    @contextmanager
    def using(self, query_id: str) -> Iterator[LiveQuery]:
        """An open query, which does not expire meanwhile."""
        if not (live := self._open.get(query_id)):
            raise NotFound("There is no such query: it was closed, or it expired.")
        live.readers += 1
        try:
            yield live
        finally:
            live.readers -= 1
            live.last_used = time.monotonic()

    def close(self, live: LiveQuery) -> None:
        self._open.pop(live.id, None)
        live.close()

    def close_all(self) -> None:
        for live in list(self._open.values()):
            self.close(live)

    async def tend(self) -> None:
        """Expire idle queries, and let those being watched see a growing collection."""
        while True:
            await asyncio.sleep(_TEND_SECONDS)
            self._backend.library.latest()  # lets go of a segment that was replaced
            for live in list(self._open.values()):
                if live.readers:
                    live.follow_collection()
                elif time.monotonic() - live.last_used > self._idle_seconds:
                    self.close(live)

    def _note_busy(self, query_id: str, busy: bool) -> None:
        before = bool(self._unsettled)
        (self._unsettled.add if busy else self._unsettled.discard)(query_id)
        if bool(self._unsettled) != before:
            self._backend.workers.give_way(not before)
