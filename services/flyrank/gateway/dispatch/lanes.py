"""Jobs that compete for the same workers: when to refuse more, and when one runs alone."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from flyrank.gateway import metrics
from flyrank_protocol.errors import Busy

# A burst may queue up. A queue that does not go away only makes everyone late, and is kept short.
_BURST_SECONDS, _CALM_SECONDS = 1.0, 5.0
_LONGEST_WAIT, _STANDING_WAIT = 15.0, 0.1
_ALWAYS_TAKEN = 8  # queries, to keep the workers fed whatever the estimate says
_MEMORY = 0.98  # of the pace, at each answer
_FEWEST_ANSWERS = 20  # or one slow job at the start would pass for the pace
_QUARANTINE_SECONDS = 30


class Lane:
    def __init__(self, name: str) -> None:
        self._jobs: dict[int, str] = {}  # their queries, oldest first
        self._queries: Counter[str] = Counter()
        self._busy = self._answers = 0.0
        self._since = self._answered = self._was_short = time.monotonic()
        self._refused = -math.inf
        self._coming = 0  # queries that were admitted, and whose jobs come in the loop's next turn
        self._gate, self._suspects = asyncio.Lock(), 0
        metrics.JOBS.labels(name).set_function(lambda: len(self._jobs))
        metrics.BACKLOG.labels(name).set_function(self.wait)

    def add(self, job: int, query: str) -> None:
        if not self._jobs:
            self._since = time.monotonic()
        if job not in self._jobs:
            self._jobs[job] = query
            self._queries[query] += 1

    def remove(self, job: int, *, answered: bool) -> None:
        if (query := self._jobs.pop(job, None)) is None:
            return
        self._queries[query] -= 1
        if not self._queries[query]:
            del self._queries[query]
        if answered:
            now = time.monotonic()
            # No longer than a second: a worker's restart says nothing about its pace.
            self._busy = _MEMORY * self._busy + min(now - self._since, 1)
            self._answers = _MEMORY * self._answers + 1
            self._since = self._answered = now

    def wait(self) -> float:
        """Workers take queries in turns, so a new one waits for one job of each."""
        return (
            (len(self._queries) + self._coming) * self._busy / max(self._answers, _FEWEST_ANSWERS)
        )

    def admit(self, query: str | None = None) -> None:
        """A new query, or a change to an open one, which is refused only if it has a job here."""
        now, wait = time.monotonic(), self.wait()
        is_burst = now - self._was_short < _BURST_SECONDS and now - self._refused > _CALM_SECONDS
        if len(self._queries) + self._coming < _ALWAYS_TAKEN or wait < _STANDING_WAIT:
            self._was_short = now
        elif (query is None or query in self._queries) and (not is_burst or wait > _LONGEST_WAIT):
            self._refused = now
            raise Busy("The server has more queries than it can answer in time: try again.")
        self._coming += 1
        asyncio.get_running_loop().call_soon(self._arrive)

    def is_queued(self, job: int, seconds: float) -> bool:
        """Whether a job that is late is only behind others, which are being answered."""
        return next(iter(self._jobs), job) != job and time.monotonic() - self._answered < seconds

    def _arrive(self) -> None:
        self._coming -= 1

    @asynccontextmanager
    async def turn(self, *, alone: bool) -> AsyncIterator[None]:
        """Jobs that a worker may have died of run one by one, while all others wait."""
        if not (alone or self._suspects):
            yield
            return
        self._suspects += alone
        holding = False
        try:
            with suppress(TimeoutError):  # a worker that stays away must not stop the whole lane
                async with asyncio.timeout(_QUARANTINE_SECONDS):
                    holding = await self._gate.acquire()
            if holding and not alone:
                self._gate.release()
                holding = False
            yield
        finally:
            self._suspects -= alone
            if holding:
                self._gate.release()
