"""A tower on the CPU."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from flyrank.core.arrays import Floats, unit
from flyrank.core.models.spec import TowerKind
from flyrank.core.runtime.capacity import cores


class CpuTower:
    """Takes inputs one by one, so that a vector never depends on what it was batched with.

    In a batch, each core takes inputs of its own. With a batch of 1, all cores share it.
    """

    device = "cpu"

    def __init__(self, embed: Callable[[NDArray[Any]], Floats], batch: int) -> None:
        streams = min(cores(), batch)
        self._map = ThreadPoolExecutor(streams).map if streams > 1 else map
        self._embed, self.batch = embed, batch

    @classmethod
    def converted(cls, folder: Path, kind: TowerKind, batch: int) -> CpuTower:
        streams = min(cores(), batch)
        if (graph := folder / f"{kind}.xml").exists():
            from flyrank.core.models.openvino_tower import OpenVinoTower

            return cls(OpenVinoTower(graph, streams).embed, batch)
        from flyrank.core.models.native.siglip import load

        return cls(partial(load(folder, kind).embed, threads=1 if streams > 1 else cores()), batch)

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> Iterator[Floats]:
        return map(unit, self._map(self._embed, inputs))
