"""One open query: it re-ranks whenever its inputs move, and keeps only the newest ranking."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from msgspec import UNSET
from msgspec.structs import replace

from flyrank.core.runtime.worker import end_on_bug
from flyrank.gateway import metrics
from flyrank.gateway.answers.answer import Answer, View
from flyrank.gateway.answers.ranked import rank
from flyrank.gateway.backend import Backend
from flyrank.gateway.queries.inputs import Inputs, Progress
from flyrank.gateway.queries.teaching import Teaching
from flyrank.gateway.room import Claim
from flyrank_protocol import api
from flyrank_protocol.errors import (
    FlyrankError,
    NoQuery,
    StaleRevision,
    Unavailable,
    from_code,
)

_CLOSED = "The query was closed."
_KEEP_ALIVE_SECONDS = 15
_REST, _LONGEST_REST = 8, 5.0  # times a ranking's own duration; seconds

log = logging.getLogger(__name__)


class LiveQuery:
    def __init__(self, backend: Backend, on_busy: Callable[[str, bool], None], *, lasting: bool):
        """One that is not `lasting` keeps no pictures, and its caller minds the budget."""
        self.id = secrets.token_urlsafe(12)
        self.revision = 0
        self.ranking: api.Ranking | None = None  # of the current revision only
        self.readers = 0
        self.last_used = time.monotonic()
        self.closed = False
        self._backend, self._on_busy, self._lasting = backend, on_busy, lasting
        self._wake, self._news = asyncio.Event(), asyncio.Event()
        self.inputs = Inputs(backend, self._wake.set, keep_pictures=lasting)
        self.teaching = Teaching(backend, self.inputs)
        self._changing = asyncio.Lock()
        self._running: list[asyncio.Task[None] | asyncio.TimerHandle] = []
        self._answer: Answer | None = None
        self._paged = False
        self._claim = Claim(backend.room)

    async def open(self, query: api.Query) -> None:
        started = time.perf_counter()
        await self.teaching.open(query)
        if not self.closed:
            self._next_revision(started)

    async def change(self, change: api.QueryChange) -> None:
        # Someone who edits a concept passes through states with nothing to look for.
        may_be_empty = (
            bool(change.clear or self.teaching.keeper.concept) and change.positives is UNSET
        )
        await self._revise(lambda: self.teaching.change(change, may_be_empty=may_be_empty))
        if self.closed:
            raise NoQuery(_CLOSED)

    async def save(self, name: str) -> api.Concept:
        return await self._revise(lambda: self.teaching.save(name))

    async def ask(self, count: int) -> list[api.Result]:
        while True:
            with suppress(StaleRevision):
                answer = await self.answer(self.revision)
                async with self._changing:
                    if answer is self._answer and self.ranking:
                        results = await answer.questions(count, self.teaching.asked)
                        await self.teaching.write(asked=(each.item for each in results))
                        return results

    def close(self) -> None:
        self.closed = True
        self._stop()
        self.inputs.close()
        self._claim.close()
        self._on_busy(self.id, False)
        self._announce()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """It does not expire meanwhile."""
        self.readers += 1
        try:
            yield
        finally:
            self.readers -= 1
            self.last_used = time.monotonic()

    def follow_collection(self) -> None:
        if self._outdated():
            self._wake.set()

    def best_so_far(self) -> api.Ranking:
        if self.ranking:
            return self.ranking
        progress, concept = self.inputs.progress(), self.teaching.keeper.concept
        counts = progress.examples
        unused = replace(counts, used=0, pending=counts.used + counts.pending)
        return api.Ranking(
            self.id, self.revision, False, [], unused, {}, progress.notes, None, concept
        )

    async def rankings(self) -> AsyncGenerator[api.Ranking | None]:
        """The newest, whenever there is another, and None now and then while there is not."""
        sent = None
        with self.in_use():
            while not self.closed:
                if self.ranking and self.ranking is not sent:
                    yield (sent := self.ranking)
                    continue
                try:
                    async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                        await self._news.wait()
                except TimeoutError:
                    yield None

    async def settled(self, revision: int) -> api.Ranking:
        while True:
            if self.closed:
                raise NoQuery(_CLOSED)
            if revision != self.revision:
                raise StaleRevision(f"The query is at revision {self.revision}, not {revision}.")
            if self.ranking and self.ranking.error:
                raise from_code(self.ranking.error.code, self.ranking.error.message)
            if self.ranking and self.ranking.settled:
                return self.ranking
            await self._news.wait()

    async def answer(self, revision: int | None, *, paging: bool = False) -> Answer:
        """Once pages have been served, the order stays until the query itself changes."""
        await self.settled(self.revision if revision is None else revision)
        assert self._answer
        self._paged |= paging
        return self._answer

    async def _revise[T](self, work: Callable[[], Awaitable[T]]) -> T:
        async def whole() -> T:
            async with self._changing:
                started, done = time.perf_counter(), await work()
                if not self.closed:
                    self._next_revision(started)
                return done

        # A client that hangs up must not leave a change stored but not made.
        task = asyncio.create_task(whole())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    def _next_revision(self, started: float) -> None:
        self._stop()
        self.revision, self.ranking, self._paged = self.revision + 1, None, False
        query, sources, *_ = self.teaching.told
        self.inputs.change(query, sources)
        self._claim.hold(self.teaching.size())
        self._on_busy(self.id, True)
        task = asyncio.create_task(self._follow(started))
        task.add_done_callback(lambda done: done.cancelled() or end_on_bug(done.exception()))
        self._running = [task]
        if query.budget and self._lasting:
            loop = asyncio.get_running_loop()
            self._running.append(loop.call_later(query.budget, self.inputs.give_up))
        self._announce()

    async def _follow(self, started: float) -> None:
        """One job in flight at a time, so the bus never holds a backlog of stale ones."""
        milestones: dict[str, float] = {}
        while True:
            self._wake.clear()
            began = time.monotonic()
            try:
                await self._rank(started, milestones)
            except FlyrankError as error:
                if self.ranking and self.ranking.coverage is not None and error.cause == "timeout":
                    # Whoever waits is told. Readers keep the part, and the rest may yet come.
                    self.ranking = replace(self.ranking, error=api.Problem.of(error))
                    self._announce()
                    continue
                if error.cause == "crash":  # or each new generation would have it kill again
                    self._answer = None
                if not (self.ranking and self.ranking.error):
                    metrics.FAILED_QUERIES.labels(error.code).inc()
                    self._log("failed", reason=error.code)
                failed = self.inputs.progress()._replace(complete=True, error=error.bare())
                self._publish(failed, [], None, milestones)
            if self.inputs.has_pictures:
                self._claim.hold(self.teaching.size())
            if self.inputs.has_pictures and self.teaching.keeper.concept:
                async with self._changing:
                    with suppress(Unavailable):  # they are stored as they were given
                        await self.teaching.write()
            await self._rest(time.monotonic() - began)
            await self._wake.wait()

    async def _rest(self, worked: float) -> None:
        """Between rankings that are not the last, or they would crowd out the work for that one."""
        if not self.ranking or self.ranking.settled:
            return
        unread = not (self._lasting or self.teaching.told.query.budget)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if unread else min(_REST * worked, _LONGEST_REST)):
                await self.inputs.all_done()

    async def _rank(self, started: float, milestones: dict[str, float]) -> None:
        async with self._changing:
            if await self.teaching.catch_up():
                self.inputs.want(self.teaching.told.sources)
        told, progress = self.teaching.told, self.inputs.progress()
        self.teaching.check_not_empty(told)
        if progress.error:
            raise progress.error
        if not progress.lesson:
            return
        lesson = replace(progress.lesson, within=told.scope.bits if told.scope else None)
        before = self._answer.ranked if self._answer and not self._outdated() else None

        def is_wanted() -> bool:
            return self.inputs.progress().lesson == progress.lesson

        async with aclosing(rank(self._backend.workers, lesson, before, is_wanted)) as rankings:
            async for ranked in rankings:
                if ranked is not before and ranked.coverage is None:
                    self.inputs.seconds.update(ranked.top.seconds)
                answer = Answer(self._backend, ranked, progress.marks, told.query)
                await self._show(answer, progress, started, milestones)

    async def _show(
        self, answer: Answer, progress: Progress, started: float, milestones: dict[str, float]
    ) -> None:
        results, matches = await answer.results(0, answer.query.k), None
        if View.of(answer.query).show == "matches":
            matches = await answer.matches(await self.teaching.seen())
        if (coverage := answer.ranked.coverage) is not None:
            note = f"Not every shard has answered, so this covers {coverage:.0%} of the collection."
            progress = progress._replace(complete=False, notes=[*progress.notes, note])
        for stage in ("first_result", "settled")[: 1 + progress.complete]:
            if stage not in milestones:
                milestones[stage] = time.perf_counter() - started
                metrics.observe({stage: milestones[stage]})
                if stage == "settled":
                    used, failed = progress.examples.used, len(progress.examples.failed)
                    self._log(stage, seconds=round(milestones[stage], 4), used=used, failed=failed)
        if not self._paged:
            self._answer = answer
            self._publish(progress, results, matches, milestones, coverage)

    def _outdated(self) -> bool:
        if not self._answer or self._paged:
            return False
        generation = self._backend.library.latest().manifest.generation
        return self._answer.ranked.top.generation < generation or self.teaching.is_behind()

    def _publish(
        self,
        progress: Progress,
        results: list[api.Result],
        matches: api.Matches | None,
        milestones: dict[str, float],
        coverage: float | None = None,
    ) -> None:
        seconds = {**self.inputs.seconds, **milestones}
        before, self.ranking = (
            self.ranking,
            api.Ranking(
                query=self.id,
                revision=self.revision,
                settled=progress.complete,
                results=results,
                examples=progress.examples,
                seconds={stage: round(duration, 6) for stage, duration in seconds.items()},
                notes=[*self.teaching.told.notes.values(), *progress.notes],
                error=api.Problem.of(progress.error) if progress.error else None,
                concept=self.teaching.keeper.concept,
                matches=matches,
                coverage=coverage,
            ),
        )
        if before == self.ranking:
            self.ranking = before
        self._on_busy(self.id, not progress.complete)
        self._announce()

    def _log(self, event: str, **facts: object) -> None:
        log.info(event, extra={"facts": {"revision": self.revision, **facts}})

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def _stop(self) -> None:
        while self._running:  # kept, they would make a cycle, and the examples would linger
            self._running.pop().cancel()
