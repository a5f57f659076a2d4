"""Crop-and-flip augmentation: the four corners and the centre, each also mirrored, and summed."""

from collections.abc import Iterator, Sequence

import numpy as np

from flyrank.core.arrays import Bytes, Floats, unit
from flyrank.core.models.spec import ModelSpec, TowerKind
from flyrank.core.models.towers import Tower, bulk_batch


def tower(base: Tower, _fitted: object, spec: ModelSpec, kind: TowerKind) -> Tower:
    return _Augmented(base, spec.image_size) if kind == "image" else base


def views(picture: Bytes, size: int) -> list[Bytes]:
    down, across = picture.shape[0] - size, picture.shape[1] - size
    if not (down or across):  # a random crop, which stands for itself
        return [picture]
    corners = (0, 0), (0, across), (down, 0), (down, across), (down // 2, across // 2)
    crops = [picture[top : top + size, left : left + size] for top, left in corners]
    return [np.ascontiguousarray(crop[:, ::way]) for crop in crops for way in (1, -1)]


class _Augmented:
    def __init__(self, base: Tower, size: int) -> None:
        self._base, self._size = base, size
        self.device, self.batch = base.device, bulk_batch(base.device)

    def __call__(self, inputs: Sequence[Bytes]) -> Iterator[Floats]:
        groups = [views(picture, self._size) for picture in inputs]
        every, step = [view for group in groups for view in group], self._base.batch
        # All are handed over before any is waited for, so that no core idles between batches.
        begun = [self._base(every[start : start + step]) for start in range(0, len(every), step)]
        vectors = (vector for batch in begun for vector in batch)
        return (unit(np.sum([next(vectors) for _ in group], axis=0)) for group in groups)
