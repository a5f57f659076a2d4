"""A network's vectors on their top principal components, in place of a narrower last layer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Bytes, Floats, unit
from flyrank.core.models.spec import ModelSpec, TowerKind
from flyrank.core.models.towers import Tower, in_batches, load_tower


def pictures_wanted(spec: ModelSpec) -> tuple[int, int]:
    """The fewest and the most."""
    return spec.dimension + 1, max(1000, 4 * spec.dimension)


def fit(spec: ModelSpec, pictures: Sequence[Bytes], device: str) -> dict[str, Floats]:
    assert spec.base
    base = load_tower(spec.base, "image", device, bulk=True)
    return components(np.array([*in_batches(base, pictures)]), spec.dimension)


def components(points: Floats, count: int) -> dict[str, Floats]:
    mean = points.mean(axis=0)
    centred = points - mean
    axes = np.linalg.eigh((centred.T @ centred).astype(float))[1][:, : -count - 1 : -1]
    return {"mean": mean, "axes": np.ascontiguousarray(axes.T, np.float32)}


def reduce(vectors: Floats, fitted: Mapping[str, Floats], kind: TowerKind = "image") -> Floats:
    """A text is a direction to score pictures by, and not a point among them."""
    centred = vectors - fitted["mean"] if kind == "image" else vectors
    # einsum, because a BLAS product would wake threads. The mean itself has no direction.
    return unit(np.einsum("...i,oi->...o", centred, fitted["axes"]) + np.float32(1e-12))


def tower(base: Tower, fitted: Mapping[str, Floats], _: ModelSpec, kind: TowerKind) -> Tower:
    return _Reduced(base, fitted, kind)


class _Reduced:
    def __init__(self, base: Tower, fitted: Mapping[str, Floats], kind: TowerKind) -> None:
        self._base, self._fitted, self._kind = base, fitted, kind
        self.device, self.batch = base.device, base.batch

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> Iterator[Floats]:
        return (reduce(vector, self._fitted, self._kind) for vector in self._base(inputs))
