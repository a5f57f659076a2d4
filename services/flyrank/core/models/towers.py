"""One way to get a model's towers, whatever the device."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Floats
from flyrank.core.models import source
from flyrank.core.models.spec import ModelSpec, TowerKind
from flyrank.core.runtime.capacity import cores
from flyrank.core.runtime.device import OnGpuIfPossible


class Tower(Protocol):
    device: str
    batch: int  # the most inputs a call

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> Iterator[Floats]:
        """Unit vectors for RGB pictures of the model's size, or for rows of tokens.

        It may return before they are made, and a further call then queues behind this one.
        """


def blank_input(spec: ModelSpec, kind: TowerKind) -> NDArray[Any]:
    if kind == "image":
        return np.zeros((spec.image_size, spec.image_size, 3), np.uint8)
    return np.zeros(spec.text_length, np.int64)


def bulk_batch(device: str) -> int:
    """The batch that keeps a device busy."""
    return 2 * cores() if device == "cpu" else 256 if device.startswith("cuda") else 16


def prepare(spec: ModelSpec, device: str) -> Path:
    """Download and convert whatever is missing. Returns the folder with the tokenizer."""
    if device != "cpu":
        return source.locate(spec)
    from flyrank.core.models.converted import convert_once

    return convert_once(spec)


def load_tower(spec: ModelSpec, kind: TowerKind, device: str, *, bulk: bool = False) -> Tower:
    """A tower tuned for the quickest single answer, or with `bulk` for the most a second."""
    return OnGpuIfPossible(device, lambda chosen: _load(spec, kind, chosen, bulk)).current


def _load(spec: ModelSpec, kind: TowerKind, device: str, bulk: bool) -> Tower:
    folder = prepare(spec, device)
    if device == "cpu":
        from flyrank.core.models.cpu_tower import CpuTower

        return CpuTower(folder, kind, bulk_batch(device) if bulk else 1)
    from flyrank.core.models.torch_tower import TorchTower, load_model, make_module

    sizes = sorted({16, bulk_batch(device)}) if bulk else [1, 4, 16]
    module = make_module(load_model(spec, folder), spec, kind)
    return TorchTower(module, blank_input(spec, kind), device, sizes)
