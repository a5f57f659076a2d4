"""The best rows for a weight vector: candidates from the codes, then exact scores."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, Integers
from flyrank.core.codes import stored
from flyrank.core.codes.codec import BLOCK_BYTES
from flyrank.core.codes.estimates import project
from flyrank.core.codes.rescore import exact_scores
from flyrank.core.codes.search import Search, search_blocks, search_cells, search_exactly
from flyrank.core.codes.shortlist import POOL_BLOCKS, make_room
from flyrank.core.collection.choice import PUBLISHED
from flyrank.core.collection.rows import Rows
from flyrank.core.mapped import fits_in_memory
from flyrank.core.runtime.capacity import cores
from flyrank.ranker.scope import Scope
from flyrank.ranker.shard import Shard

if TYPE_CHECKING:
    from flyrank.core.codes.scan_cuda import CudaScanner
    from flyrank.ranker.published import Published

Asked = tuple[Scope, Search]

_MOST_WANTED = 1 / 16  # of the rows; past that, codes save nothing
_FEWEST_KEPT = 1 / 24  # of the rows; fewer are quicker to score than to find among the codes
_MOST_READ = 10_000  # rows; from a disk, more take longer than a scan of all codes
_SCOPES = 8
GPU_DEPTH = 4.0
GPU_BLOCKS = POOL_BLOCKS
GPU_START = 4000  # the blocks that a core scans while a GPU is asked and its finds are settled
GPU_SPEED = 200  # in cores


class Question(NamedTuple):
    weights: Floats
    excluded: Integers  # rows
    limit: int
    within: bytes | None = None
    least: float = -np.inf


class Answer(NamedTuple):
    rows: Integers
    scores: Floats


class Selector:
    """Equal scores go to the lower row, which is the lower item."""

    def __init__(
        self,
        rows: Rows,
        gpu: CudaScanner | None = None,
        faiss_device: str = "cpu",
        shard: Shard | None = None,
    ) -> None:
        self.shard = shard or Shard()
        self._gpu, self._faiss_device = gpu, faiss_device
        self.published: Published | None = None
        self._cores = cores()
        self._threads = ThreadPoolExecutor(self._cores)
        self._rooms: list[Floats] = []
        self._stored: stored.Stored | None = None
        self.follow(rows)

    def follow(self, rows: Rows) -> None:
        self.rows = rows
        self.shard.follow(rows)
        self.scope = lru_cache(_SCOPES)(partial(Scope, rows, self.shard.own))
        self._on_disk = not fits_in_memory(rows.vectors.nbytes // self.shard.count)
        self._stored = stored.load(rows.layout, rows.manifest.codes, self._stored)
        if self._stored:
            self._take_codes(self.shard.codes(self._stored))
        if rows.manifest.codes and rows.manifest.codes.kind in PUBLISHED:
            from flyrank.ranker.published import Published

            self.published = self.published or Published(self._faiss_device)
            self.published.follow(rows)
        else:
            self.published = None

    def mapped(self) -> list[NDArray[Any]]:
        """What queries read, the most read first."""
        codes = [self._codes[0]] if self._stored else []
        return [*codes, self.rows.items, *([] if self._on_disk else self.shard.vectors(self.rows))]

    def select(self, questions: Sequence[Question]) -> list[Answer]:
        """The cells answer most questions sooner than a GPU can scan, so it gets only the rest."""
        asked = [(self.scope(each.within), self._as_search(each)) for each in questions]
        if self.published:
            return [Answer(*self.published.search(*pair)) for pair in asked]
        if not (self._gpu and self._stored):
            return self._each(self._search, asked)
        answers = self._each(self._search_briefly, asked)
        hard = [pair for pair, answer in zip(asked, answers, strict=True) if not answer]
        scanned = self._by_gpu(self._gpu, hard)
        return [answer or next(scanned) for answer in answers]

    def sample(self, question: Question, count: int) -> Answer:
        """Random rows, in no order of score."""
        scope, weights = self.scope(question.within), np.array(question.weights, np.float32)
        rows = scope.sample(count)
        rows = rows[~np.isin(rows, question.excluded)]
        return Answer(rows, exact_scores(scope.rows[0], rows, weights, self._cores, self._on_disk))

    def warm_up(self) -> None:
        """Load every kernel now, even if the collection is still too small to have codes."""
        # An ordinary query: one that resembles no row would need a scan of all codes.
        weights = self.rows.vectors[:1].sum(axis=0, dtype=np.float32)
        question = Question(weights, np.empty(0, np.int64), 0)
        if not self._stored:
            self._stored = stored.blank(self.rows.manifest.dimension)
            self._take_codes(self._stored)
        asked = self._as_search(question)
        vectors, kept = (scope := self.scope(None)).rows
        search_exactly((vectors[:0], kept), asked)
        self._search(scope, asked)
        self.sample(question, 1)
        if self._gpu:
            next(self._by_gpu(self._gpu, [(scope, asked)]))
        self.select([question._replace(limit=1 if self.published else 0)] * self._cores)
        self.follow(self.rows)

    def _as_search(self, question: Question) -> Search:
        """Copies, so that the kernels meet one type of array and are compiled once."""
        weights, excluded = np.array(question.weights, np.float32), np.sort(question.excluded)
        return Search(
            weights, excluded, question.limit, float(question.least), self._cores, self._on_disk
        )

    def _each[T](self, work: Callable[[Scope, Search], T], asked: Sequence[Asked]) -> list[T]:
        """One search has all cores to itself. Several have one each, unless rows are few."""
        if len(asked) == 1 or not self._stored:
            return [work(*pair) for pair in asked]
        scopes, searches = zip(*asked, strict=True)
        return [*self._threads.map(work, scopes, (each._replace(threads=1) for each in searches))]

    def _take_codes(self, taken: stored.Stored) -> None:
        codes, codec, grouping, blocks = taken
        self._codes = blocks.view(np.uint8).reshape(-1, BLOCK_BYTES), codes.rows, *grouping
        self._codec = codec.for_queries()
        if self._gpu:
            self._gpu.load(taken)

    def _search(self, scope: Scope, search: Search) -> Answer:
        return self._search_within(scope, search, sys.maxsize)[0]

    def _search_briefly(self, scope: Scope, search: Search) -> Answer | None:
        """For about as long as a GPU's scan would take."""
        most_blocks = search.threads * (GPU_START + len(self._codes[0]) // GPU_SPEED)
        answer, ended = self._search_within(scope, search, most_blocks)
        return answer if ended else None

    def _search_within(self, scope: Scope, search: Search, blocks: int) -> tuple[Answer, bool]:
        coded = self._stored.codes.rows / self.shard.count if self._stored else np.inf
        fewest = min(_FEWEST_KEPT * coded, _MOST_READ if self._on_disk and self._stored else np.inf)
        if search.limit > _MOST_WANTED * min(scope.count, coded) or scope.count < fewest:
            return Answer(*search_exactly(scope.rows, search)), True
        with self._room() as room:
            found, ended = search_cells(scope.rows, search, self._codes, self._codec, room, blocks)
        return Answer(*found), ended

    def _by_gpu(self, gpu: CudaScanner, asked: Sequence[Asked]) -> Iterator[Answer]:
        """Each in turn has all cores, since hard questions also have many rows to score."""
        queries = [project(search.weights, *self._codec) for _, search in asked]
        found = gpu.best_blocks(queries, GPU_DEPTH, GPU_BLOCKS)
        for (scope, search), query, blocks in zip(asked, queries, found, strict=True):
            with self._room() as room:
                given = *blocks, GPU_DEPTH
                best, enough = search_blocks(scope.rows, search, self._codes, query, given, room)
            yield Answer(*best) if enough else self._search(scope, search)

    @contextmanager
    def _room(self) -> Iterator[Floats]:
        try:
            room = self._rooms.pop()
        except IndexError:
            room = make_room()
        yield room
        self._rooms.append(room)
