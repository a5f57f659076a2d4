"""The best rows for a weight vector: candidates from the codes, then exact scores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, Integers
from flyrank.core.codes import stored
from flyrank.core.codes.codec import BLOCK_BYTES
from flyrank.core.codes.estimates import project
from flyrank.core.codes.search import search_blocks, search_cells, search_exactly
from flyrank.core.codes.shortlist import make_room
from flyrank.core.collection.rows import Rows
from flyrank.core.runtime.device import cores

if TYPE_CHECKING:
    from flyrank.core.codes.scan_cuda import CudaScanner

_MOST_WANTED = 1 / 16  # of the rows; past that, codes save nothing
GPU_DEPTH = 4.0
GPU_BLOCKS = 4096


class Question(NamedTuple):
    weights: Floats
    excluded: Integers  # rows
    limit: int


class Answer(NamedTuple):
    rows: Integers
    scores: Floats


class Selector:
    """Equal scores go to the lower row, which is the lower item."""

    def __init__(self, rows: Rows, gpu: "CudaScanner | None" = None) -> None:
        self._gpu = gpu
        self._cores = cores()
        self._threads = ThreadPoolExecutor(self._cores)
        self._rooms: list[Floats] = []
        self._stored: stored.Stored | None = None
        self.follow(rows)

    def follow(self, rows: Rows) -> None:
        self.rows = rows
        kept = np.empty(0, np.bool_) if rows.kept is None else rows.kept
        self._rows = rows.vectors.view(np.uint16), kept
        self._stored = stored.load(rows.layout, rows.manifest.codes, self._stored)
        if self._stored:
            self._take_codes(self._stored)

    def mapped(self) -> list[NDArray[Any]]:
        """What queries read, the most read first."""
        codes = [self._stored.blocks] if self._stored else []
        return [*codes, self.rows.items, self.rows.vectors]

    def select(self, questions: Sequence[Question]) -> list[Answer]:
        """One question has all cores to itself. Several have one each, unless rows are few."""
        in_turn = len(questions) == 1 or not self._stored
        threads = self._cores if in_turn else 1
        each: Callable[..., Iterator[Answer]] = map if in_turn else self._threads.map
        # Copies, so that the kernels meet one type of array and are compiled once.
        asked = [
            (np.array(weights, np.float32), np.sort(excluded), limit, threads)
            for weights, excluded, limit in questions
        ]
        if not (self._gpu and self._stored):
            return list(each(self._search, asked))
        queries = [project(question[0], *self._codec) for question in asked]
        found = self._gpu.best_blocks(queries, GPU_DEPTH, GPU_BLOCKS)
        return list(each(self._search_blocks, asked, queries, found))

    def warm_up(self) -> None:
        """Load every kernel now, even if the collection is still too small to have codes."""
        # An ordinary query: one that resembles no row would need a scan of all codes.
        weights = self.rows.vectors[:1].sum(axis=0, dtype=np.float32)
        question = Question(weights, np.empty(0, np.int64), 0)
        if not self._stored:
            self._stored = stored.blank(self.rows.manifest.dimension)
            self._take_codes(self._stored)
        asked = question.weights, question.excluded, 0, self._cores
        search_exactly((self._rows[0][:0], self._rows[1]), asked)
        self._search(asked)
        self.select([question] * self._cores)
        self.follow(self.rows)

    def _take_codes(self, taken: stored.Stored) -> None:
        codes, codec, grouping, blocks = taken
        self._codes = blocks.view(np.uint8).reshape(-1, BLOCK_BYTES), codes.rows, *grouping
        self._codec = codec.for_queries()
        if self._gpu:
            self._gpu.load(taken)

    def _search(self, question: Any) -> Answer:
        if not self._stored or question[2] > _MOST_WANTED * self._stored.codes.rows:
            return Answer(*search_exactly(self._rows, question))
        with self._room() as room:
            return Answer(*search_cells(self._rows, question, self._codes, self._codec, room))

    def _search_blocks(self, question: Any, query: Any, found: Any) -> Answer:
        with self._room() as room:
            given = *found, GPU_DEPTH
            answer, enough = search_blocks(self._rows, question, self._codes, query, given, room)
        return Answer(*answer) if enough else self._search(question)

    @contextmanager
    def _room(self) -> Iterator[Floats]:
        try:
            room = self._rooms.pop()
        except IndexError:
            room = make_room()
        yield room
        self._rooms.append(room)
