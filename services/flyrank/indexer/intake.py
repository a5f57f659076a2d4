"""Reads the files that a survey found, and embeds what is new in them."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flyrank.core.arrays import Floats
from flyrank.core.collection.schema import STILL
from flyrank.indexer.decoders import News, is_last
from flyrank.indexer.embedder import Embedder
from flyrank.indexer.folders import TRY_AGAIN, Stamp
from flyrank.indexer.ledger import Ledger
from flyrank.indexer.progress import Pace, Summary
from flyrank.indexer.reading import Done, Skip, View
from flyrank.indexer.survey import Survey
from flyrank.indexer.writing.writer import Identity, NewItem, Writer
from flyrank_protocol.api import Indexing

_COMMIT_SECONDS = 2.0
_MOST_NEWS = 512  # a batch, where few of the files are new


class _File(NamedTuple):
    path: bytes
    stamp: Stamp


class _Batch(NamedTuple):
    news: list[tuple[_File, News]]
    new: dict[Identity, _File]  # what has no item yet, and where it was first seen
    vectors: Iterable[Floats]  # theirs, perhaps still in the making


class Intake:
    def __init__(self, writer: Writer, model: Embedder) -> None:
        self.summary = Summary()
        self._writer, self._ledger, self._model = writer, Ledger(writer.catalogue), model
        self._queue: deque[_File] = deque()
        self._under_way: set[_File] = set()
        self._begun: dict[_File, bytes] = {}  # videos that have given moments, with their keys
        self._fresh: set[_File] = set()  # files under way that have given a new item
        self._done = 0

    def take(self, survey: Survey) -> None:
        """A later survey replaces the earlier one's work, even between the steps of `run`."""
        self._ledger.enter(survey)
        waiting = (_File(*file) for file in self._ledger.to_read.items())
        self._queue = deque(file for file in waiting if file not in self._under_way)
        self.summary.recognised += len(survey.to_read) - len(self._ledger.to_read)
        self.summary.gone += len(survey.gone)
        self._writer.commit()

    def run(self) -> Generator[Indexing]:
        """Yields after each batch. What is not committed when it is closed is done again later."""
        due, pace = 0.0, Pace()

        def progress() -> Indexing:
            so_far = pace.at(self._done, self._done + len(self._ledger.to_read))
            return replace(so_far, moments=self.summary.moments)

        while self._queue:
            yield progress()
            with closing(self._batches()) as batches:
                for batch in batches:
                    self._write(batch)
                    if (
                        time.monotonic() >= due or not self._ledger.to_read
                    ) and self._writer.commit():
                        due = time.monotonic() + _COMMIT_SECONDS
                    yield progress()
        self._writer.commit()

    def _batches(self) -> Generator[_Batch]:
        """One ahead, so that the model has work while the last is written."""
        earlier = _Batch([], {}, ())
        with closing(self._news()) as stream:
            for news in _in_batches(stream, self._model.batch):
                views = {(v.key, v.start): (f, v) for f, v in news[::-1] if isinstance(v, View)}
                known = {*self._writer.items_with(views), *earlier.new}
                new = [each for each in _identities(news) if each not in known]
                vectors = self._model.embed([views[each][1].pixels for each in new])
                batch = _Batch(news, {each: views[each][0] for each in new}, vectors)
                yield earlier
                earlier = batch
        yield earlier

    def _news(self) -> Generator[tuple[_File, News] | None]:
        sent: deque[_File] = deque()

        def files() -> Iterator[tuple[bytes, int]]:
            while self._queue:
                sent.append(file := self._queue.popleft())
                self._under_way.add(file)
                yield file.path, file.stamp.size

        with closing(self._model.read(files())) as decoded:
            for news in decoded:
                yield (sent.popleft() if is_last(news) else sent[0], news) if news else None

    def _write(self, batch: _Batch) -> None:
        seen = [_item(file, news) for file, news in batch.news if isinstance(news, View)]
        described = {each.identity: each for each in seen}
        if batch.new:
            vectors = np.array(list(batch.vectors), np.float16)
            self._writer.add_items([described.pop(each) for each in batch.new], vectors)
        self._ledger.describe(described.values())
        self._fresh.update(batch.new.values())
        self.summary.moments += sum(start != STILL for _, start in batch.new)
        for file, news in batch.news:
            if self._ledger.to_read.get(file.path) == file.stamp:
                if isinstance(news, View) and file in self._fresh and file not in self._begun:
                    self._ledger.inherit_annotation(file.path, news.key)
                self._record(file, news)
            elif isinstance(news, View):  # the file went or changed meanwhile
                self._ledger.set_homeless(news.key, file.path)
            if is_last(news):
                self._finish(file, news)

    def _record(self, file: _File, news: News) -> None:
        if isinstance(news, Skip):
            if news.lasting:
                self._ledger.set_file(*file, self._begun.get(file), news.reason)
            else:
                self._ledger.set_unread(*file, news.reason, news.needs)
        elif is_last(news):
            self._ledger.set_file(*file, news.key)
            if isinstance(news, Done):
                self._ledger.set_whole(news.key)
        elif isinstance(news, View):
            self._ledger.set_video(news.key, news.seconds_apart)
            if file not in self._begun:  # so that its moments can be found as they come
                self._begun[file] = news.key
                self._ledger.set_file(file.path, TRY_AGAIN, news.key)

    def _finish(self, file: _File, news: News) -> None:
        if self._ledger.to_read.get(file.path) == file.stamp:
            del self._ledger.to_read[file.path]
            self._done += 1
        if file in self._fresh:
            self.summary.embedded += 1
        elif not isinstance(news, Skip):
            self.summary.recognised += 1
        self._under_way.discard(file)
        self._fresh.discard(file)
        self._begun.pop(file, None)


def _in_batches(
    stream: Iterable[tuple[_File, News] | None], size: int
) -> Iterator[list[tuple[_File, News]]]:
    batch, views = [], 0
    for each in stream:
        if each:
            batch.append(each)
            views += isinstance(each[1], View)
        if not each or views == size or len(batch) == _MOST_NEWS:
            yield batch
            batch, views = [], 0
    yield batch


def _identities(news: list[tuple[_File, News]]) -> Iterable[Identity]:
    return dict.fromkeys((view.key, view.start) for _, view in news if isinstance(view, View))


def _item(file: _File, view: View) -> NewItem:
    facts = *view.size, file.stamp.size, view.taken
    return NewItem(view.key, view.start, view.stop, *facts, position=view.position)
