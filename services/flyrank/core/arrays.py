"""Array types, and their forms on the bus."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Halves = NDArray[np.float16]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]


def floats(data: bytes) -> Floats:
    return np.frombuffer(data, np.float32)


def integers(data: bytes) -> Integers:
    return np.frombuffer(data, np.int64)


def count_vectors(data: bytes, dimension: int) -> int | None:
    """None unless it holds whole vectors of numbers that no product can overflow with."""
    count, rest = divmod(len(data), 4 * dimension)
    return None if rest or not np.abs(floats(data)).max(initial=0) < 1e12 else count


def pack_bits(mask: Mask) -> bytes:
    return np.packbits(mask).tobytes()


def unpack_bits(packed: bytes, count: int) -> Mask:
    """Those past its end are False."""
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=count).view(bool)


def widened(halves: Halves) -> Floats:
    """`astype` in a seventh of the time, but infinity and NaN come out as 65,536 or more."""
    bits = halves.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x7000_0000  # the sign's copies
    singles = bits.view(np.float32)
    singles *= 2.0**112  # the difference of the exponents' biases
    return singles


def unit(vectors: NDArray[Any]) -> Floats:
    """Scale along the last axis to length 1, from any magnitude. Each must be finite and not 0."""
    wide = vectors.astype(np.promote_types(vectors.dtype, np.float32))
    wide /= np.abs(wide).max(axis=-1, keepdims=True)
    wide /= np.linalg.norm(wide, axis=-1, keepdims=True)
    return wide.astype(np.float32, copy=False)
