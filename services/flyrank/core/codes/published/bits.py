"""Binary codes for a query that stays real: a linear decoder gives each bit its weight."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from flyrank.core.arrays import Bytes, Floats, Integers, Mask
from flyrank.core.codes.published import scanning
from flyrank.core.codes.published.hashes import Hash, Training, linear_decoder
from flyrank.core.collection.choice import Choice


def fit(choice: Choice, training: Training) -> dict[str, Any]:
    method = import_module(f"{__package__}.{choice.method.module}")
    function, points = method.fit(training), training.points
    if hasattr(method, "decoder"):
        matrix, offset = method.decoder(function, points)
    else:
        matrix, offset = linear_decoder(function(points), points)
    parts = {name: part for name, part in function._asdict().items() if part is not None}
    return parts | {"decoder": matrix, "offset": offset}


class Coder:
    def __init__(self, fitted: Mapping[str, Any]) -> None:
        self._hash = Hash(fitted["weights"], fitted["bias"], fitted.get("flips"))
        self._decoder, self._offset = fitted["decoder"], fitted["offset"]
        self._codes: Bytes = np.empty((0, len(self._decoder) // 8), np.uint8)

    def encode(self, points: Floats) -> Bytes:
        return np.packbits(self._hash.project(points) > 0, axis=1)

    def hold(self, codes: Bytes, device: str) -> str:
        self._codes = codes
        return "cpu"

    def shortlist(
        self, weights: Floats, wanted: Mask | None, count: int
    ) -> tuple[Integers, Floats]:
        rows, estimates = scanning.best(self._codes, self._decoder @ weights, wanted, count)
        return rows, estimates + self._offset @ weights
