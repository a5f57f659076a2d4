"""Random crops of an example, each of which the paper trains on as a positive of its own."""

import zlib

import numpy as np
from PIL import Image

from flyrank.core.arrays import Bytes
from flyrank.core.models.spec import ModelSpec


def random_crops(picture: Bytes, spec: ModelSpec, count: int) -> list[Bytes]:
    """Squares of 7/8 of its short side, half of them mirrored. The picture is its own seed."""
    random, side = np.random.default_rng(zlib.crc32(picture.data)), min(picture.shape[:2]) * 7 // 8
    corners = random.integers(np.subtract(picture.shape[:2], side - 1), size=(count, 2))
    crops = (
        Image.fromarray(picture[top : top + side, left : left + side][:, :: (-1) ** number])
        for number, (top, left) in enumerate(corners)
    )
    return [np.asarray(crop.resize((spec.image_size,) * 2, spec.resample)) for crop in crops]
