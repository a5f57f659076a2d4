"""What a query learns from: its text and examples, on their way to becoming vectors."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

import numpy as np

from flyrank.gateway import metrics
from flyrank.gateway.commons import Commons
from flyrank.gateway.examples import Source, Sources, from_url
from flyrank.gateway.library import Library
from flyrank.gateway.permits import Hosts
from flyrank.gateway.workers import Later, Workers
from flyrank_protocol import api
from flyrank_protocol.errors import FlyrankError, Unusable
from flyrank_protocol.messages import Embedded, EmbedText, Train

T = TypeVar("T")

_PICTURES_AT_ONCE = 16  # for each query, so that a heavy one leaves room for the others
_LATE = "not ready within the budget"


class Backend(NamedTuple):
    """What all queries share."""

    library: Library
    workers: Workers
    hosts: Hosts
    provider: Commons


class Progress(NamedTuple):
    """The inputs at one moment."""

    lesson: Train | None  # None while there is nothing to rank by
    examples: api.ExampleCounts
    notes: list[str]
    complete: bool
    error: FlyrankError | None = None


class Inputs:
    """Work survives a change of the query for as long as the query still wants it."""

    def __init__(self, backend: Backend, on_progress: Callable[[], None]) -> None:
        self.seconds: Counter[str] = Counter()
        self._backend = backend
        self._on_progress = on_progress
        self._slots = asyncio.Semaphore(_PICTURES_AT_ONCE)
        self._query = api.Query()
        self._given: Sources = {}
        self._found: Sources = {}
        self._text: asyncio.Task[Embedded] | None = None
        self._search: asyncio.Task[None] | None = None
        self._pictures: dict[str, asyncio.Task[Embedded]] = {}

    def change(self, query: api.Query, given: Sources) -> None:
        before, self._query, self._given = self._query, query, given
        self.seconds.clear()
        # Sending the same query again asks for another try at whatever failed. Other changes do
        # not, or every click would wait for the same dead link.
        again = query == before
        if query.text != before.text or _fault(self._text):
            _cancel(self._text)
            self._text = self._start(self._embed_text(query.text)) if query.text else None
        if (query.text, query.web) != (before.text, before.web) or _is_due(self._search, again):
            _cancel(self._search)
            self._found = {}
            self._search = self._start(self._find(query.text or "")) if query.web else None
        self._pictures = {
            key: task for key, task in self._pictures.items() if not _is_due(task, again)
        }
        self._sync_pictures()

    def give_up(self) -> None:
        """Stop waiting for examples. The next change tries them again."""
        _cancel(self._search, *self._pictures.values())

    def close(self) -> None:
        _cancel(self._text)
        self.give_up()

    def progress(self) -> Progress:
        ready: list[tuple[Source, bytes]] = []
        failed = []
        sources = self._found | self._given
        for key, source in sorted(sources.items()):
            if source.vector is not None:
                ready.append((source, source.vector))
            elif reason := _fault(task := self._pictures[key]):
                failed.append(api.FailedExample(source.label, reason))
            elif task.done():
                ready.append((source, task.result().vector))
        counts = api.ExampleCounts(len(ready), len(sources) - len(ready) - len(failed), failed)
        waiting = any(task and not task.done() for task in (self._text, self._search))
        progress = Progress(None, counts, self._notes(failed), not (waiting or counts.pending))
        if self._text and _fault(self._text):
            error = self._text.exception()
            assert isinstance(error, FlyrankError)
            return progress._replace(complete=True, error=error)
        if self._text.done() if self._text else any(source.positive for source, _ in ready):
            return progress._replace(lesson=self._lesson(ready))
        if progress.complete:
            reasons = "; ".join(f"{each.example}: {each.reason}" for each in failed[:10])
            return progress._replace(error=Unusable(f"No positive example is usable ({reasons})."))
        return progress

    def _lesson(self, ready: list[tuple[Source, bytes]]) -> Train:
        positives = [(source, vector) for source, vector in ready if source.positive]
        negatives = [(source, vector) for source, vector in ready if not source.positive]
        marked = [source.item for source, _ in negatives if source.item is not None]
        return Train(
            text=self._text.result().vector if self._text else None,
            positives=b"".join(vector for _, vector in positives),
            negatives=b"".join(vector for _, vector in negatives),
            outside=[place for place, (source, _) in enumerate(positives) if source.item is None],
            excluded=np.array(marked, np.int64).tobytes(),
            limit=self._query.k,
        )

    def _notes(self, failed: list[api.FailedExample]) -> list[str]:
        notes = []
        if self._text and self._text.done() and not _fault(self._text) and self._text.result().cut:
            notes.append("The text is longer than the model can read, and was cut.")
        reason = _fault(self._search)
        web = [each for each in failed if f"url:{each.example}" in self._found]
        if web and len(web) == len(self._found):
            reason = f"none of its images could be used: {web[0].reason}"
        if reason:
            provider = self._backend.provider.name
            notes.append(
                f"{provider} gave no examples ({reason}), so the ranking has none of them."
            )
        return notes

    def _sync_pictures(self) -> None:
        wanted = {key: each for key, each in (self._found | self._given).items() if each.request}
        _cancel(*(self._pictures.pop(key) for key in self._pictures.keys() - wanted.keys()))
        for key, source in wanted.items():
            if key not in self._pictures:
                self._pictures[key] = self._start(self._embed_picture(source))

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        def finished(task: asyncio.Task[T]) -> None:
            _fault(task)
            self._on_progress()

        task = asyncio.create_task(work)
        task.add_done_callback(finished)
        return task

    async def _embed_text(self, text: str) -> Embedded:
        embedded = await self._backend.workers.ask(EmbedText(text), Embedded)
        self.seconds.update(embedded.seconds)
        return embedded

    async def _embed_picture(self, source: Source) -> Embedded:
        assert source.request
        with metrics.FAILED_EXAMPLES.count_exceptions(FlyrankError):
            async with self._slots:
                try:
                    embedded = await self._backend.workers.ask(
                        source.request, Embedded, source.host
                    )
                except Later:  # the host's next permit comes after the pause that it asked for
                    embedded = await self._backend.workers.ask(
                        source.request, Embedded, source.host
                    )
        self.seconds.update(embedded.seconds)
        return embedded

    async def _find(self, text: str) -> None:
        started = time.perf_counter()
        try:
            urls = await self._backend.provider.search(text)
        finally:
            metrics.observe(took := {"provider": time.perf_counter() - started})
            self.seconds.update(took)
        # Under Wikimedia's rules whatever host they name, since it has moved them before.
        self._found = dict(from_url(url, True, self._backend.hosts.wikimedia) for url in urls)
        self._sync_pictures()


def _cancel(*tasks: asyncio.Task[Any] | None) -> None:
    for task in tasks:
        if task:
            task.cancel()


def _is_due(task: asyncio.Task[Any] | None, again: bool) -> bool:
    """Whether to start it afresh: it was given up on, or it failed and another try is wanted."""
    return bool(task and (task.cancelling() or (again and _fault(task))))


def _fault(task: asyncio.Task[Any] | None) -> str | None:
    """Why a task that has ended gave nothing. A bug is raised."""
    if task is None or not task.done():
        return None
    if task.cancelled():
        return _LATE
    try:
        task.result()
    except FlyrankError as error:
        return str(error)
    return None
