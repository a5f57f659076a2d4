"""What is compared: a model with a kind of code."""

import time
from typing import NamedTuple

import numpy as np

from flyrank.core.arrays import Bytes, Floats, Integers
from flyrank.core.codes.published.coded import Coded
from flyrank.core.collection.choice import MOST_LABELLED, PUBLISHED, Choice
from flyrank.core.runtime.extras import needs_extra
from flyrank.core.runtime.settings import DEFAULT_MODEL, RESNET
from flyrank.evaluation.features import Features

EXACT = Choice("exact")


class Method(NamedTuple):
    model: str
    codes: Choice = EXACT

    @property
    def name(self) -> str:
        return self.model if self.codes == EXACT else f"{self.model}, {codes_name(self.codes)}"


_WIDE, _NARROW = f"{RESNET}+aug", f"{RESNET}+aug+pca128"
THE_PAPERS = [
    Method("fisher"),
    *(Method(_WIDE, Choice(kind)) for kind in ("exact", "pq4")),
    Method(RESNET),
    Method(_NARROW),
    Method(f"{RESNET}+pca128"),
    *(Method(_NARROW, Choice(kind)) for kind in ("frame2048", "frame1024", "pq4", "pq8")),
    Method(DEFAULT_MODEL),
]


def codes_name(choice: Choice) -> str:
    return choice.kind + " --circulant" * (choice.circulant and choice.kind != "circulant")


def fit_codes(features: Features, choice: Choice) -> Coded:
    """On the training pictures alone."""
    data = features.data
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(data.train))[: choice.sample_rows]
    points = features.take(features.rows[chosen])
    classes = data.labels[chosen[:MOST_LABELLED]][:, data.reported] == 1
    labelled = points[:MOST_LABELLED][classes.any(axis=1)], classes[classes.any(axis=1)]
    with needs_extra("faiss", choice.kind):
        return Coded.fit(choice, points.astype(np.float16), labelled)


class Gallery:
    """Rows to be ranked. With codes, on those alone: nothing is scored again on the vectors."""

    def __init__(self, features: Features, choice: Choice, rows: Integers) -> None:
        self._features, self._rows = features, rows
        self.row_bytes, self.seconds = 2 * features.dimension, 0.0  # to encode one
        self._coded = fit_codes(features, choice) if choice.kind in PUBLISHED else None
        if self._coded:
            codes: list[Bytes] = []
            for vectors in features.chunks(rows):
                started = time.perf_counter()
                codes += self._coded.encode(vectors)
                self.seconds += (time.perf_counter() - started) / len(rows)
            self._coded.take(np.vstack(codes))
            self.row_bytes = self._coded.codes.shape[1]

    def scores(self, weights: Floats) -> Floats:
        """A row for each row of weights."""
        if not self._coded:
            return np.hstack([weights @ each.T for each in self._features.chunks(self._rows)])
        scores = np.full((len(weights), len(self._rows)), -np.inf, np.float32)
        for own, each in zip(scores, weights, strict=True):
            places, estimates = self._coded.shortlist(each, None, len(self._rows))
            own[places] = estimates
        return scores
