"""The best rows for a weight vector: candidates from the codes, then exact scores."""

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
from flyrank.core.codes.shortlist import make_room
from flyrank.core.collection.choice import PUBLISHED
from flyrank.core.collection.rows import Rows
from flyrank.core.mapped import fits_in_memory
from flyrank.core.runtime.capacity import cores
from flyrank.ranker.scope import Scope
from flyrank.ranker.shard import Shard

if TYPE_CHECKING:
    from flyrank.core.codes.scan_cuda import CudaScanner
    from flyrank.ranker.published import Published

_MOST_WANTED = 1 / 16  # of the rows; past that, codes save nothing
_FEWEST_KEPT = 1 / 24  # of the rows; fewer are quicker to score than to find among the codes
_MOST_READ = 10_000  # rows; from a disk, more take longer than a scan of all codes
_SCOPES = 8
GPU_DEPTH = 4.0
GPU_BLOCKS = 4096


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
        gpu: "CudaScanner | None" = None,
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
        """One question has all cores to itself. Several have one each, unless rows are few."""
        in_turn = len(questions) == 1 or not self._stored
        each: Callable[..., Iterator[Answer]] = map if in_turn else self._threads.map
        asked = [self._as_search(one, self._cores if in_turn else 1) for one in questions]
        scopes = [self.scope(question.within) for question in questions]
        if self.published:
            return [
                Answer(*self.published.search(*pair)) for pair in zip(scopes, asked, strict=True)
            ]
        if not (self._gpu and self._stored):
            return list(each(self._search, scopes, asked))
        queries = [project(search.weights, *self._codec) for search in asked]
        found = self._gpu.best_blocks(queries, GPU_DEPTH, GPU_BLOCKS)
        return list(each(self._search_blocks, scopes, asked, queries, found))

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
        asked = self._as_search(question, self._cores)
        vectors, kept = (scope := self.scope(None)).rows
        search_exactly((vectors[:0], kept), asked)
        self._search(scope, asked)
        self.sample(question, 1)
        self.select([question._replace(limit=1 if self.published else 0)] * self._cores)
        self.follow(self.rows)

    def _as_search(self, question: Question, threads: int) -> Search:
        """Copies, so that the kernels meet one type of array and are compiled once."""
        weights, excluded = np.array(question.weights, np.float32), np.sort(question.excluded)
        return Search(
            weights, excluded, question.limit, float(question.least), threads, self._on_disk
        )

    def _take_codes(self, taken: stored.Stored) -> None:
        codes, codec, grouping, blocks = taken
        self._codes = blocks.view(np.uint8).reshape(-1, BLOCK_BYTES), codes.rows, *grouping
        self._codec = codec.for_queries()
        if self._gpu:
            self._gpu.load(taken)

    def _search(self, scope: Scope, search: Search) -> Answer:
        coded = self._stored.codes.rows / self.shard.count if self._stored else np.inf
        fewest = min(_FEWEST_KEPT * coded, _MOST_READ if self._on_disk and self._stored else np.inf)
        if search.limit > _MOST_WANTED * min(scope.count, coded) or scope.count < fewest:
            return Answer(*search_exactly(scope.rows, search))
        with self._room() as room:
            return Answer(*search_cells(scope.rows, search, self._codes, self._codec, room))

    def _search_blocks(self, scope: Scope, search: Search, query: Any, found: Any) -> Answer:
        with self._room() as room:
            given = *found, GPU_DEPTH
            answer, enough = search_blocks(scope.rows, search, self._codes, query, given, room)
        return Answer(*answer) if enough else self._search(scope, search)

    @contextmanager
    def _room(self) -> Iterator[Floats]:
        try:
            room = self._rooms.pop()
        except IndexError:
            room = make_room()
        yield room
        self._rooms.append(room)
