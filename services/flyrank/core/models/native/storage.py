"""Packed weights on disk: one file of arrays to map, and one of JSON that says where each lies."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec import json
from numpy.typing import NDArray

from flyrank.core.mapped import Resident, map_file
from flyrank.core.simd import CACHE_LINE


def save(weights: object, path: Path) -> None:
    with path.with_suffix(".arrays").open("wb") as file:

        def place(array: NDArray[Any]) -> tuple[tuple[int, ...], str, int]:
            file.write(bytes(-file.tell() % CACHE_LINE))
            start = file.tell()
            file.write(array.tobytes())
            return array.shape, array.dtype.str, start

        path.with_suffix(".json").write_bytes(json.encode(weights, enc_hook=place))


def load[T](path: Path, kind: type[T]) -> T:
    arrays = path.with_suffix(".arrays")
    mapped = map_file(arrays, np.uint8, (arrays.stat().st_size,))
    Resident([mapped])
    return json.decode(
        path.with_suffix(".json").read_bytes(),
        type=kind,
        dec_hook=lambda _, place: np.ndarray(place[0], place[1], mapped, place[2]),
    )
