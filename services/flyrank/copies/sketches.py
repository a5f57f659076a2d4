"""A picture's layout as 256 bits, and whether two pictures differ by more than their encoding.

The model's vectors will not do here: they put two shots of one scene nearer than a harsh copy.
"""

from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image
from scipy import fft

from flyrank.core.arrays import Bytes, Floats
from flyrank.core.collection.catalogue import Original
from flyrank.core.collection.originals import best_copy
from flyrank.core.media import photos
from flyrank_protocol.errors import Unusable

CODE_BYTES = 32
ROUGH, FINE = 256, 1024  # pixels a side: for a code, and for a comparison
_CODE_SIDE, _FREQUENCIES = 64, 16
_PATCH = 4
# In grey levels.
_MOST_DIFFERENCE = 18  # the root mean square, in the patch where it is largest
_MOST_TINT = 3
_LEAST_CONTRAST = 2


class Sketch(NamedTuple):
    image: Image.Image
    size: tuple[int, int]  # of the original
    has_more: bool  # pages or frames


def sketch(originals: list[Original], side: int) -> Sketch | None:
    """None if the item has no file in reach that is still as it was indexed."""
    if not ((found := best_copy(originals)) and found.as_indexed):
        return None
    try:
        with open(found.path, "rb") as file:
            picture = photos.at_least(file, side)
            size = min(picture.size[0], side), min(picture.size[1], side)
            image = picture.render(size, Image.Resampling.BILINEAR).convert("RGB")
            return Sketch(image, picture.size, _has_more(file))
    except OSError, Unusable:
        return None


def code(sketch: Sketch) -> Bytes:
    """Which of its lowest frequencies are above their median."""
    spectrum = fft.dctn(_pixels(sketch, (_CODE_SIDE, _CODE_SIDE)).mean(axis=2))
    low = spectrum[1 : _FREQUENCIES + 1, 1 : _FREQUENCIES + 1].round(1)
    return np.packbits(low > np.median(low))


def are_alike(one: Sketch, other: Sketch) -> bool:
    """Everywhere: two frames of a burst, or two pages of a form, differ in only a few places."""
    small, large = sorted([one.size, other.size])
    stretched = abs(small[1] - large[1] * small[0] / large[0]) > 1 + small[1] / small[0]
    if stretched or one.has_more or other.has_more:
        return False
    # At half the smaller one's size, which leaves little of an encoder's noise.
    across, down = (max(min(side, FINE) // (2 * _PATCH), 1) for side in small)
    ours, theirs = (_pixels(each, (across * _PATCH, down * _PATCH)) for each in (one, other))
    if np.ptp(ours, axis=(0, 1)).max() < _LEAST_CONTRAST:  # such as white on nothing
        return False
    difference = ours - theirs
    squares = np.square(difference).reshape(down, _PATCH, across, -1).mean(axis=(1, 3))
    tint = np.abs(difference.mean(axis=(0, 1))).max()
    return bool(squares.max() <= _MOST_DIFFERENCE**2 and tint <= _MOST_TINT)


def _pixels(sketch: Sketch, size: tuple[int, int]) -> Floats:
    return np.asarray(sketch.image.resize(size, Image.Resampling.BILINEAR), np.float32)


def _has_more(file: BinaryIO) -> bool:
    file.seek(0)
    with suppress(Exception):  # it is of another format, or Pillow cannot count them
        image = Image.open(file, formats=["TIFF", "GIF", "PNG", "WEBP", "AVIF"])
        return bool(getattr(image, "is_animated", False))
    return False
