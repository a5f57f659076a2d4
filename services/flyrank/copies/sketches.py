"""A picture's layout, as a small grey image and as 256 bits. Resizing and re-encoding keep both.

The model's vectors will not do here: they put two shots of one scene nearer than a harsh copy.
"""

import numpy as np
from PIL import Image
from scipy import fft

from flyrank.core.arrays import Bytes
from flyrank.core.collection.catalogue import Original
from flyrank.core.collection.originals import best_copy
from flyrank.core.media import photos
from flyrank_protocol.errors import Unusable

CODE_BYTES = 32
_SIDE, _PATCH, _FREQUENCIES = 64, 4, 16
_MOST_DIFFERENCE = 14  # grey levels: the root mean square in the patch where it is largest


def sketch(originals: list[Original]) -> Bytes | None:
    """None if the item has no file in reach that is still as it was indexed."""
    if not ((found := best_copy(originals)) and found.as_indexed):
        return None
    try:
        with open(found.path, "rb") as file:
            small = photos.at_least(file, 4 * _SIDE).render(
                (_SIDE, _SIDE), Image.Resampling.BILINEAR
            )
    except (OSError, Unusable):
        return None
    return np.asarray(small.convert("RGB"))


def code(pixels: Bytes) -> Bytes:
    """Which of its lowest frequencies are above their median."""
    low = fft.dctn(pixels.mean(axis=2))[1 : _FREQUENCIES + 1, 1 : _FREQUENCIES + 1].round(3)
    return np.packbits(low > np.median(low))


def are_alike(one: Bytes, other: Bytes) -> bool:
    """Everywhere: two frames of a burst, or two pages of a form, differ in only a few places."""
    squares = np.square(one.astype(np.float32) - other).mean(axis=2)
    patches = squares.reshape(_SIDE // _PATCH, _PATCH, -1, _PATCH).mean(axis=(1, 3))
    return bool(patches.max() <= _MOST_DIFFERENCE**2)
