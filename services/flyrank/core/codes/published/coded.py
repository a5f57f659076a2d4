"""A collection's published codes: fitted, stored one after another, and searched."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from flyrank.core.arrays import Bytes, Floats, Halves, Integers, Mask
from flyrank.core.codes.published.hashes import Training
from flyrank.core.collection.choice import Choice
from flyrank.core.collection.manifest import Codes, Layout
from flyrank.core.mapped import map_file

_CHUNK = 16_384


class Coder(Protocol):
    """Its points are centred and scaled, as in `Training`."""

    def encode(self, points: Floats) -> Bytes: ...

    def hold(self, codes: Bytes, device: str) -> str: ...

    def shortlist(
        self, weights: Floats, wanted: Mask | None, count: int
    ) -> tuple[Integers, Floats]:
        """At least the `count` wanted rows with the highest estimates, and those estimates."""


class Coded:
    def __init__(self, choice: Choice, fitted: Mapping[str, Any]) -> None:
        self.codes: Bytes = np.empty((0, 0), np.uint8)
        self.device = "cpu"
        self._fitted = fitted
        self._mean, self._scale = fitted["mean"], fitted["scale"]
        self._coder: Coder = _family(choice).Coder(fitted)

    @classmethod
    def fit(
        cls, choice: Choice, sample: Halves, labels: tuple[Floats, Mask] | None = None
    ) -> Coded:
        labelled, classes = labels or (sample[:0], np.empty((0, 0), np.bool_))
        mean = sample.mean(axis=0, dtype=np.float32)
        scale = np.sqrt(np.square(sample - mean).sum(axis=1).mean()).clip(1e-3)
        points, others = (sample - mean) / scale, (labelled - mean) / scale
        training = Training(points, choice.bits, choice.circulant, others, classes)
        return cls(choice, _family(choice).fit(choice, training) | {"mean": mean, "scale": scale})

    @classmethod
    def load(cls, layout: Layout, choice: Choice, codes: Codes) -> Coded | None:
        """None if its files are lost: they are only derived."""
        try:
            with np.load(layout.codec(codes)) as arrays:
                return cls(choice, dict(arrays))
        except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
            return None

    def to_bytes(self) -> bytes:
        np.savez(file := io.BytesIO(), **self._fitted)
        return file.getvalue()

    def encode(self, vectors: Halves | Floats) -> Iterator[Bytes]:
        for start in range(0, len(vectors), _CHUNK):
            yield self._coder.encode((vectors[start : start + _CHUNK] - self._mean) / self._scale)

    def hold(self, layout: Layout, codes: Codes, device: str) -> None:
        self.take(map_file(layout.codes(codes), np.uint8, (codes.rows, codes.row_bytes)), device)

    def take(self, codes: Bytes, device: str = "cpu") -> None:
        self.codes, self.device = codes, self._coder.hold(codes, device)

    def shortlist(
        self, weights: Floats, wanted: Mask | None, count: int
    ) -> tuple[Integers, Floats]:
        """Rows, and estimates of their `vector @ weights`."""
        rows, estimates = self._coder.shortlist(weights, wanted, count)
        return rows, estimates * self._scale + self._mean @ weights


def _family(choice: Choice) -> Any:
    return import_module(f"{__package__}.{'bits' if choice.is_binary else 'quantisers'}")
