"""What a query learns from: its text and examples, on their way to becoming vectors."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from flyrank.core.concepts.records import Label
from flyrank.gateway import metrics
from flyrank.gateway.backend import Backend
from flyrank.gateway.dispatch.permits import once_more_if_asked
from flyrank.gateway.queries.examples import Source, Sources
from flyrank.gateway.queries.lessons import Marks, Ready, make_lesson
from flyrank_protocol import api
from flyrank_protocol.errors import FlyrankError, Unusable
from flyrank_protocol.messages import Embedded, EmbedText, Train

_PICTURES_AT_ONCE = 16  # for each query, so that a heavy one leaves room for the others
_LATE = "not ready within the budget"

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    """The inputs at one moment."""

    examples: api.ExampleCounts
    notes: list[str]
    complete: bool
    lesson: Train | None = None  # None while there is nothing to rank by
    marks: Marks = Marks(np.empty(0, np.int64), [])
    error: FlyrankError | None = None


class Inputs:
    """Work survives a change of the query for as long as the query still wants it."""

    def __init__(self, backend: Backend, on_progress: Callable[[], None], *, keep_pictures: bool):
        self.seconds: Counter[str] = Counter()
        self.found: Sources = {}  # by the provider, dropped ones included
        self._backend, self._on_progress, self._keep_pictures = backend, on_progress, keep_pictures
        self._slots = asyncio.Semaphore(_PICTURES_AT_ONCE)
        self._query = api.Query()
        self._again = False
        self._shortfall: str | None = None
        self._given: Sources = {}
        self._words: dict[str, asyncio.Task[Embedded]] = {}
        self._search: asyncio.Task[None] | None = None
        self._pictures: dict[str, asyncio.Task[Embedded]] = {}

    @property
    def has_pictures(self) -> bool:
        return bool(self._pictures)

    def change(self, query: api.Query, given: Sources) -> None:
        # Sending the same query again asks for another try at whatever failed. Other changes do
        # not, or every click would wait for the same dead link.
        again = self._again = (query, given) == (self._query, self._given)
        before, self._query = self._query, query
        self.seconds.clear()
        readable = [query.text, *query.unwanted] * self._backend.library.reads_text()
        words = dict.fromkeys(filter(None, readable))
        _cancel(*(self._words.pop(each) for each in self._words.keys() - words.keys()))
        for each in words:
            if each not in self._words or _fault(self._words[each]):
                self._words[each] = self._start(self._embed_text(each))
        if (query.text, query.web) != (before.text, before.web) or _is_due(self._search, again):
            _cancel(self._search)
            self.found, self._shortfall = {}, None
            self._search = self._start(self._find(query.text or "")) if query.web else None
        self._pictures = {
            key: task for key, task in self._pictures.items() if not _is_due(task, again)
        }
        self.want(given)

    def want(self, given: Sources) -> None:
        self._given = given
        wanted = {key: each for key, each in self._sources().items() if each.request}
        _cancel(*(self._pictures.pop(key) for key in self._pictures.keys() - wanted.keys()))
        for key, source in wanted.items():
            if key not in self._pictures:
                self._pictures[key] = self._start(self._embed_picture(source))

    def give_up(self) -> None:
        """Stop waiting for examples. The next change tries them again."""
        metrics.FAILED_EXAMPLES.labels("budget").inc(
            sum(not t.done() for t in self._pictures.values())
        )
        _cancel(self._search, *self._pictures.values())

    def close(self) -> None:
        _cancel(*self._tasks())
        self._words, self._search, self._pictures = {}, None, {}  # their errors lead back here

    async def all_done(self) -> None:
        while waiting := [task for task in self._tasks() if not task.done()]:
            await asyncio.wait(waiting)

    def progress(self) -> Progress:
        ready: list[Ready] = []
        failed = []
        sources = self._sources()
        for key, source in sorted(sources.items()):
            if source.vector:
                ready.append(Ready(source, source.vector, source.label.crops))
            elif done := self._embedded(key):
                ready.append(Ready(source, done.vector, done.crops))
            elif reason := self._reason(source):
                failed.append(api.FailedExample(source.name, reason))
        counts = api.ExampleCounts(len(ready), len(sources) - len(ready) - len(failed), failed)
        words = self._words.values()
        waiting = any(task and not task.done() for task in (*words, self._search))
        progress = Progress(counts, self._notes(), not (waiting or counts.pending))
        for task in filter(_fault, words):
            error = task.exception()
            assert isinstance(error, FlyrankError)
            return progress._replace(complete=True, error=error)
        wants = self._query.text in self._words or any(each.source.label.positive for each in ready)
        if wants and all(task.done() for task in words):
            said = {each: task.result().vector for each, task in self._words.items()}
            text, unwanted = self._query.text or "", [said[w] for w in sorted(self._query.unwanted)]
            lesson, marks = make_lesson(said.get(text), unwanted, ready, self._query.k)
            return progress._replace(lesson=lesson, marks=marks)
        if progress.complete:
            reasons = "; ".join(f"{each.example}: {each.reason}" for each in failed[:10])
            if self._search and not reasons:
                why = _fault(self._search) or "all are dropped"
                reasons = f"{self._backend.finder.name} gave none: {why}"
            return progress._replace(error=Unusable(f"No positive example is usable ({reasons})."))
        return progress

    def labels(self, sources: Sources) -> dict[str, Label]:
        """As they are stored: with their vectors and reduced pictures, once those are made."""
        labels = {key: source.label for key, source in sources.items()}
        for key in self._pictures.keys() & labels.keys():
            if done := self._embedded(key):
                model = self._backend.library.model()
                labels[key] = replace(
                    labels[key],
                    model=model,
                    vector=done.vector,
                    picture=done.jpeg,
                    crops=done.crops,
                )
        return labels

    def size(self) -> int:
        """The bytes of what has been made of its pictures."""
        made = filter(None, map(self._embedded, self._pictures))
        return sum(len(each.jpeg or b"") + len(each.vector) + len(each.crops) for each in made)

    def used_from_web(self) -> Sources:
        return {k: s for k, s in self._sources().items() if k in self.found and self._embedded(k)}

    def picture(self, key: str) -> bytes | None:
        source = self._sources().get(key)
        label = source and self.labels({key: source})[key]
        return label.picture if label and label.vector else None

    def describe(self) -> list[api.Label]:
        sources, described = self._sources(), []
        signatures = self._backend.library.signatures(
            filter(None, (s.item for s in sources.values()))
        )
        for key, label in self.labels(sources).items():
            source, reason = sources[key], self._reason(sources[key])
            used = source.vector or self._embedded(key)
            described.append(
                api.Label(
                    key=key,
                    positive=label.positive,
                    state="used" if used else "failed" if reason else "pending",
                    title=label.title,
                    item=source.item,
                    signature=signatures.get(source.item or 0),
                    picture=bool(label.picture and label.vector),
                    url=label.url,
                    web=key not in self._given,
                    credit=label.credit,
                    reason=reason,
                )
            )
        return described

    def _tasks(self) -> list[asyncio.Task[Any]]:
        return [*self._words.values(), *filter(None, [self._search]), *self._pictures.values()]

    def _sources(self) -> Sources:
        dropped = set(self._query.dropped)
        return {k: s for k, s in self.found.items() if s.label.url not in dropped} | self._given

    def _embedded(self, key: str) -> Embedded | None:
        task = self._pictures.get(key)
        return task.result() if task and task.done() and not _fault(task) else None

    def _reason(self, source: Source) -> str | None:
        return source.fault or _fault(self._pictures.get(source.label.key))

    def _notes(self) -> list[str]:
        notes = []
        if self._query.text and not (self._words or self._query.web):
            notes.append("The model reads no text, and web is off, so the text counts for nothing.")
        if any(t.done() and not _fault(t) and t.result().cut for t in self._words.values()):
            notes.append("The text is longer than the model can read, and was cut.")
        reason, faults = _fault(self._search), [*map(self._reason, self.found.values())]
        if faults and all(faults):
            reason = f"none of its images could be used: {faults[0]}"
        provider = self._backend.finder.name
        if reason:
            notes.append(
                f"{provider} gave no examples ({reason}), so the ranking has none of them."
            )
        elif self._shortfall:
            notes.append(
                f"{provider} gave only {len(self.found)} of its images ({self._shortfall})."
            )
        return notes

    def _start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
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
        try:
            if source.found_as:
                fetch = partial(self._fetch, source, keep=True)
                embedded = await self._backend.finder.embedded(source, fetch, again=self._again)
            else:
                embedded = await self._fetch(source, keep=self._keep_pictures)
        except FlyrankError as error:
            metrics.FAILED_EXAMPLES.labels(error.cause).inc()
            log.info("an example failed", extra={"facts": {"reason": error.cause}})
            raise
        self.seconds.update(embedded.seconds)
        return embedded

    async def _fetch(self, source: Source, *, keep: bool) -> Embedded:
        assert source.request
        request, ask = replace(source.request, keep=keep), self._backend.workers.ask
        async with self._slots:
            return await once_more_if_asked(lambda: ask(request, Embedded, source.host))

    async def _find(self, text: str) -> None:
        started = time.perf_counter()
        try:
            self.found, self._shortfall = await self._backend.finder.find(text)
        finally:
            metrics.observe(took := {"provider": time.perf_counter() - started})
            self.seconds.update(took)
        self.want(self._given)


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
    if isinstance(error := task.exception(), FlyrankError):
        return str(error.bare())
    task.result()
    return None
