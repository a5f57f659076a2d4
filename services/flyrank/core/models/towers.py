"""One way to get a model's towers, whatever the device."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Bytes, Floats
from flyrank.core.models import source
from flyrank.core.models.spec import ModelSpec, TowerKind
from flyrank.core.runtime.capacity import cores
from flyrank.core.runtime.device import OnGpuIfPossible
from flyrank_protocol.errors import BadInput


class Tower(Protocol):
    device: str
    batch: int  # the most inputs a call

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> Iterator[Floats]:
        """Unit vectors for RGB pictures in the model's framing, or for rows of tokens.

        It may return before they are made, and a further call then queues behind this one.
        """


def blank_input(spec: ModelSpec, kind: TowerKind) -> NDArray[Any]:
    if kind == "image":
        return np.zeros((spec.image_size, spec.image_size, 3), np.uint8)
    return np.zeros(spec.text_length, np.int64)


def as_input(spec: ModelSpec, pixels: bytes) -> Bytes:
    """From `Picture.model_pixels`. Raises ValueError if they are not of this model's size."""
    if spec.framing != "whole":
        return np.frombuffer(pixels, np.uint8).reshape(spec.image_size, spec.image_size, 3)
    picture = np.frombuffer(pixels, np.uint8, offset=2).reshape(int.from_bytes(pixels[:2]), -1, 3)
    if min(picture.shape[:2]) != spec.short_side:
        raise ValueError("its short side is not the model's")
    return picture


def in_batches(tower: Tower, inputs: Sequence[NDArray[Any]]) -> Iterator[Floats]:
    for start in range(0, len(inputs), tower.batch):
        yield from tower(inputs[start : start + tower.batch])


def bulk_batch(device: str) -> int:
    """The batch that keeps a device busy."""
    return 2 * cores() if device == "cpu" else 256 if device.startswith("cuda") else 16


def prepare(spec: ModelSpec, device: str) -> Path:
    """Download and convert whatever is missing. Returns the folder with the tokenizer, if any."""
    if not (network := spec.network):
        return Path()
    if device != "cpu":
        return source.locate(network)
    from flyrank.core.models.converted import convert_once

    return convert_once(network)


def load_tower(
    spec: ModelSpec, kind: TowerKind, device: str, collection: Path = Path(), *, bulk: bool = False
) -> Tower:
    """A tower tuned for the quickest single answer, or with `bulk` for the most a second."""
    if spec.network is spec:
        return OnGpuIfPossible(device, lambda chosen: _load(spec, kind, chosen, bulk)).current
    bulk |= spec.architecture == "aug" and kind == "image"
    base = spec.base and load_tower(spec.base, kind, device, collection, bulk=bulk)
    made: Tower = published(spec).tower(base, fitted_arrays(spec, collection), spec, kind)
    return made


def published(spec: ModelSpec) -> Any:
    """The module of a model that is no bare network."""
    return import_module(f"{__package__}.published.{spec.architecture}")


def fitted_arrays(spec: ModelSpec, collection: Path) -> dict[str, Floats]:
    if not spec.is_fitted_to_photos:
        return {}
    if spec.awaits_fit:
        raise BadInput(f"The model {spec.id} is not fitted yet: index a folder of photos first.")
    try:
        with np.load(collection / spec.fitted_file) as arrays:
            return dict(arrays)
    except Exception as error:  # NumPy and zipfile each have several kinds
        raise BadInput(
            f"The collection in {collection} has lost its {spec.fitted_file} ({error}): "
            "restore that file, or index into a new collection."
        ) from error


def _load(spec: ModelSpec, kind: TowerKind, device: str, bulk: bool) -> Tower:
    folder = prepare(spec, device)
    if device == "cpu":
        from flyrank.core.models.cpu_tower import CpuTower

        return CpuTower.converted(folder, kind, bulk_batch(device) if bulk else 1)
    from flyrank.core.models.torch_tower import TorchTower, load_model, make_module

    sizes = sorted({16, bulk_batch(device)}) if bulk else [1, 4, 16]
    module = make_module(load_model(spec, folder), spec, kind)
    return TorchTower(module, blank_input(spec, kind), device, sizes)
