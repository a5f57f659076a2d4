"""The table of open queries, and whether it takes another."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from flyrank.core.runtime import logs
from flyrank.gateway import metrics
from flyrank.gateway.backend import Backend
from flyrank.gateway.queries.live import LiveQuery
from flyrank_protocol import api
from flyrank_protocol.errors import Busy, NoQuery
from flyrank_protocol.limits import MAX_OPEN_QUERIES

# When room is short. Or clients that went without a word could lock all others out for long.
_EARLY_EXPIRY_SECONDS = 60


class Queries:
    def __init__(self, backend: Backend, idle_seconds: float) -> None:
        self._backend = backend
        self._idle_seconds = idle_seconds
        self._open: dict[str, LiveQuery] = {}
        self._unsettled: set[str] = set()
        metrics.OPEN_QUERIES.set_function(lambda: len(self._open))
        metrics.UNSETTLED_QUERIES.set_function(lambda: len(self._unsettled))
        metrics.HELD_BYTES.set_function(lambda: backend.room.held)

    async def open(self, query: api.Query, *, lasting: bool) -> LiveQuery:
        self._admit(query)
        live = LiveQuery(self._backend, self._note_busy, lasting=lasting)
        self._open[live.id] = live  # it counts against the limit while it opens
        try:
            with self.using(live.id):
                await live.open(query)
        except BaseException:
            self.close(live)
            raise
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

    async def change(self, query_id: str, change: api.QueryChange) -> api.Ranking:
        with self.using(query_id) as live:
            # A change drops the job before it. Changes that outran their jobs would settle nothing.
            self._backend.workers.ranking.admit(live.id)
            await live.change(change)
            return live.best_so_far()

    @contextmanager
    def using(self, query_id: str) -> Iterator[LiveQuery]:
        """An open query, which does not expire meanwhile."""
        if not (live := self._open.get(query_id)):
            raise NoQuery("There is no such query: it was closed, or it expired.")
        with live.in_use(), logs.about(live.id):
            yield live

    def close(self, live: LiveQuery) -> None:
        self._open.pop(live.id, None)
        live.close()

    def close_all(self) -> None:
        for live in list(self._open.values()):
            self.close(live)

    def tend(self) -> None:
        """Expire idle queries, and let those being watched see a growing collection."""
        self._backend.library.latest()  # lets go of a segment that was replaced
        for live in sorted(self._open.values(), key=lambda each: each.last_used):
            crowded = len(self._open) > 0.75 * MAX_OPEN_QUERIES or self._backend.room.is_tight
            patience = (
                min(self._idle_seconds, _EARLY_EXPIRY_SECONDS) if crowded else self._idle_seconds
            )
            if live.readers:
                live.follow_collection()
            elif time.monotonic() - live.last_used > patience:
                self.close(live)

    def _admit(self, query: api.Query) -> None:
        if len(self._open) >= MAX_OPEN_QUERIES:
            raise Busy(f"{MAX_OPEN_QUERIES:,} queries are open, which is the limit: close some.")
        self._backend.room.check()
        self._backend.workers.ranking.admit()
        examples = (*query.positives, *query.negatives)
        if query.text or query.concept or any(e.image or e.url or e.crop for e in examples):
            self._backend.workers.embedding.admit()

    def _note_busy(self, query_id: str, busy: bool) -> None:
        before = bool(self._unsettled)
        (self._unsettled.add if busy else self._unsettled.discard)(query_id)
        if bool(self._unsettled) != before:
            self._backend.workers.give_way(not before)
