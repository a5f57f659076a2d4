"""Made-up inputs. Each number gives its own, so that nothing can be answered from a cache."""

import io
from functools import cache

import numpy as np
from PIL import Image

_THINGS = "tram dog harbour bicycle orchard crowd kitchen glacier".split()
_SETTINGS = "at night,in the snow,from above,in fog,by a river,in summer".split(",")


def text(number: int) -> str:
    return f"a {_THINGS[number % len(_THINGS)]} {_SETTINGS[number % len(_SETTINGS)]} {number}"


def jpeg(number: int) -> bytes:
    """500 by 375 pixels and 45 KB, as photos on the web are. A decoder ignores the ending."""
    return _picture(number % 16) + b"%d" % number


@cache
def _picture(seed: int) -> bytes:
    random = np.random.default_rng(seed)
    shapes = Image.fromarray(random.integers(256, size=(9, 12, 3), dtype=np.uint8))
    pixels = np.asarray(shapes.resize((500, 375))) + random.normal(0, 10, (375, 500, 1))
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=80)
    return file.getvalue()
