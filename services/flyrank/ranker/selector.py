"""The best rows for a weight vector: a shortlist from the codes, then exact scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flyrank.core.arrays import Floats, Integers
from flyrank.core.codes import rotated
from flyrank.core.codes.rescore import exact_scores
from flyrank.core.codes.top import best_first
from flyrank.core.collection.rows import Rows

_FEWEST_WINNERS = 100  # a handful of winners says too little about what may be missing
_FIRST_RING = 10  # rows for each winner
_RINGS_A_SCAN = 4
_LATE_WINNERS = 0.005  # the share of the winners that the last ring may hold


class Question(NamedTuple):
    weights: Floats
    excluded: Integers  # rows
    limit: int


class Answer(NamedTuple):
    rows: Integers
    scores: Floats


class Selector:
    """Answers for one generation. Equal scores go to the lower row, which is the lower item."""

    def __init__(self, rows: Rows, scanner: rotated.Scanner) -> None:
        self.rows = rows
        self._scanner = scanner
        self._stored = rotated.load(rows)
        self._coded = 0
        if self._stored and rows.manifest.codes:
            self._coded = rows.manifest.codes.rows
            scanner.load(rows.manifest.codes.name, self._stored.blocks, rows.kept)

    def select(self, questions: Sequence[Question]) -> list[Answer]:
        answers: dict[int, Answer] = {}
        lengths = {
            index: (_first_ring(question) << _RINGS_A_SCAN - 1) + len(question.excluded)
            for index, question in enumerate(questions)
        }
        # Past half the rows, a shortlist saves nothing.
        while self._stored and (open_ := [i for i in lengths if lengths[i] <= self._coded // 2]):
            weights = [questions[index].weights for index in open_]
            # One by one: a matrix product rounds differently for each size of batch.
            queries = np.stack([each @ self._stored.codec.query_projection for each in weights])
            shortlists = self._scanner.shortlist(queries, max(lengths[index] for index in open_))
            for index, shortlist in zip(open_, shortlists, strict=True):
                if answer := self._rescore(questions[index], shortlist[: lengths[index]]):
                    answers[index] = answer
                    del lengths[index]
                else:
                    lengths[index] *= 4
        return [
            answers.get(index) or _best(self._exact(question, 0), question.limit)
            for index, question in enumerate(questions)
        ]

    def _rescore(self, question: Question, shortlist: Integers) -> Answer | None:
        """Score ever larger rings of the shortlist, until one brings next to no winners.

        So a query that the codes suit badly pays with time, not with recall. None means that the
        shortlist ran out first.
        """
        shortlist = shortlist[~np.isin(shortlist, question.excluded, kind="sort")]
        count = max(question.limit, _FEWEST_WINNERS)
        winners = self._exact(question, self._coded)
        start, end = 0, _first_ring(question)
        while end <= len(shortlist):
            ring = np.sort(shortlist[start:end])
            scores = exact_scores(self.rows.vectors, ring, question.weights)
            bar = winners.scores[count - 1] if start else -np.inf
            passed = scores >= bar
            rows = np.concatenate([winners.rows, ring[passed]])
            winners = _best(Answer(rows, np.concatenate([winners.scores, scores[passed]])), count)
            if start and (scores > bar).sum() <= _LATE_WINNERS * count:
                return Answer(winners.rows[: question.limit], winners.scores[: question.limit])
            start, end = end, 2 * end
        return None

    def _exact(self, question: Question, first: int) -> Answer:
        """Every wanted row from `first` on."""
        total = len(self.rows.vectors)
        kept = self.rows.kept
        wanted = np.ones(total - first, np.bool_) if kept is None else kept[first:].copy()
        wanted[question.excluded[question.excluded >= first] - first] = False
        rows = np.flatnonzero(wanted) + first
        return Answer(rows, exact_scores(self.rows.vectors, rows, question.weights))


def _first_ring(question: Question) -> int:
    return _FIRST_RING * max(question.limit, _FEWEST_WINNERS)


def _best(found: Answer, count: int) -> Answer:
    by_row = np.argsort(found.rows, kind="stable")
    order = by_row[best_first(found.scores[by_row], count)]
    return Answer(found.rows[order], found.scores[order])
