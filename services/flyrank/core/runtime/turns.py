"""A worker's waiting jobs. Queries take turns, so a heavy one cannot starve the rest."""

import threading
import time
from collections.abc import Callable, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

from flyrank_protocol.messages import Job

_OFFERED = 128  # no worker takes more at once


class Turns:
    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._lines: dict[str, dict[int, tuple[Job, float]]] = {}  # with the times they came
        self._served: set[str] = set()
        self._changed = threading.Condition()

    def add(self, job: Job) -> None:
        with self._changed:
            self._lines.setdefault(job.query, {})[job.job] = job, time.perf_counter()
            self._changed.notify()

    def drop(self, job: int, query: str) -> None:
        with self._changed:
            if (line := self._lines.get(query, {})).pop(job, None) and not line:
                del self._lines[query]

    def take(self, choose: Callable[[list[Any]], Sequence[Job]], timeout: float) -> list[Job]:
        with self._changed:
            if not self._changed.wait_for(lambda: self._lines, timeout):
                return []
            # Only now, so that they go behind those that came while they were being served.
            for query in self._served & self._lines.keys():
                self._lines[query] = self._lines.pop(query)
            rounds = zip_longest(
                *(line.values() for line in islice(self._lines.values(), _OFFERED))
            )
            offered = islice(filter(None, chain.from_iterable(rounds)), _OFFERED)
            jobs = list(choose([job for job, _ in offered]))
            for job in jobs:
                job.seconds[self._stage] = time.perf_counter() - self._lines[job.query][job.job][1]
                self.drop(job.job, job.query)
            self._served = {job.query for job in jobs}
            return jobs
