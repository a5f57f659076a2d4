"""One open query: it re-ranks whenever its inputs move, and keeps only the newest ranking."""

import asyncio
import secrets
import time
from collections.abc import Callable

from msgspec.structs import replace

from flyrank.core.arrays import floats, integers
from flyrank.core.runtime.worker import end_on_bug
from flyrank.gateway import metrics
from flyrank.gateway.examples import check_query
from flyrank.gateway.inputs import Backend, Inputs, Progress
from flyrank.gateway.pages import Pages
from flyrank_protocol import api
from flyrank_protocol.errors import FlyrankError, NotFound, StaleRevision, from_code
from flyrank_protocol.messages import Selected, Train


class LiveQuery:
    def __init__(self, backend: Backend, on_busy: Callable[[str, bool], None]) -> None:
        self.id = secrets.token_urlsafe(12)
        self.revision = 0
        self.query = api.Query()
        self.ranking: api.Ranking | None = None  # of the current revision only
        self.readers = 0
        self.last_used = time.monotonic()
        self.closed = False
        self._backend = backend
        self._on_busy = on_busy
        self._wake = asyncio.Event()
        self._news = asyncio.Event()
        self._inputs = Inputs(backend, self._wake.set)
        self._running: list[asyncio.Task[None] | asyncio.TimerHandle] = []
        self._ranked: tuple[Train, Selected] | None = None
        self._pages: Pages | None = None

    def change(self, query: api.Query, *, give_up_after: float | None) -> None:
        """A query that is refused leaves the current one as it is."""
        started = time.perf_counter()
        query = replace(query, text=(query.text or "").strip() or None)
        given = check_query(query, self._backend.library, self._backend.hosts)
        self._stop()
        self.query, self.revision = query, self.revision + 1
        self.ranking = self._pages = None
        self._inputs.change(query, given)
        self._on_busy(self.id, True)
        task = asyncio.create_task(self._follow(started))
        task.add_done_callback(lambda done: done.cancelled() or end_on_bug(done.exception()))
        self._running = [task]
        if give_up_after:
            loop = asyncio.get_running_loop()
            self._running.append(loop.call_later(give_up_after, self._inputs.give_up))
        self._announce()

    def close(self) -> None:
        self.closed = True
        self._stop()
        self._inputs.close()
        self._on_busy(self.id, False)
        self._announce()

    def follow_collection(self) -> None:
        if self._outdated():
            self._wake.set()

    def best_so_far(self) -> api.Ranking:
        if self.ranking:
            return self.ranking
        progress = self._inputs.progress()
        counts = progress.examples
        unused = replace(counts, used=0, pending=counts.used + counts.pending)
        return api.Ranking(self.id, self.revision, False, [], unused, {}, progress.notes)

    async def news(self) -> None:
        await self._news.wait()

    async def settled(self, revision: int) -> api.Ranking:
        while True:
            if self.closed:
                raise NotFound("The query was closed.")
            if revision != self.revision:
                raise StaleRevision(f"The query is at revision {self.revision}, not {revision}.")
            if self.ranking and self.ranking.error:
                raise from_code(self.ranking.error.code, self.ranking.error.message)
            if self.ranking and self.ranking.settled:
                return self.ranking
            await self.news()

    async def page(self, revision: int, offset: int, limit: int) -> api.Page:
        await self.settled(revision)
        assert self._ranked
        self._pages = self._pages or Pages(self._backend.workers, *self._ranked)
        results = self._backend.library.results(*await self._pages.get(offset, limit))
        return api.Page(self.id, revision, offset, results)

    async def _follow(self, started: float) -> None:
        """One job in flight at a time, so the bus never holds a backlog of stale ones."""
        milestones: dict[str, float] = {}
        while True:
            self._wake.clear()
            progress = self._inputs.progress()
            try:
                if progress.error:
                    raise progress.error
                if progress.lesson:
                    selected = await self._rank(progress.lesson)
                    for stage in ("first_result", "settled")[: 1 + progress.complete]:
                        if stage not in milestones:
                            milestones[stage] = time.perf_counter() - started
                            metrics.observe({stage: milestones[stage]})
                    items, scores = integers(selected.items), floats(selected.scores)
                    self._publish(
                        progress, self._backend.library.results(items, scores), milestones
                    )
            except FlyrankError as error:
                self._publish(progress._replace(complete=True, error=error), [], milestones)
            await self._wake.wait()

    async def _rank(self, lesson: Train) -> Selected:
        if not self._ranked or self._ranked[0] != lesson or self._outdated():
            selected = await self._backend.workers.ask(lesson, Selected)
            self._inputs.seconds.update(selected.seconds)
            if not (self._ranked and self._pages):
                self._ranked = lesson, selected
        return self._ranked[1]

    def _outdated(self) -> bool:
        """Once pages have been served, the order stays until the query itself changes."""
        if not self._ranked or self._pages:
            return False
        return self._ranked[1].generation < self._backend.library.latest().manifest.generation

    def _publish(
        self, progress: Progress, results: list[api.Result], milestones: dict[str, float]
    ) -> None:
        seconds = {**self._inputs.seconds, **milestones}
        self.ranking = api.Ranking(
            query=self.id,
            revision=self.revision,
            settled=progress.complete,
            results=results,
            examples=progress.examples,
            seconds={stage: round(duration, 6) for stage, duration in seconds.items()},
            notes=progress.notes,
            error=api.Problem(error.code, str(error)) if (error := progress.error) else None,
        )
        self._on_busy(self.id, not progress.complete)
        self._announce()

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def _stop(self) -> None:
        for each in self._running:
            each.cancel()
