import numpy as np

from flyrank.core.arrays import Floats, Integers

_SAMPLE_HITS = 64


def best_first(scores: Floats, count: int) -> Integers:
    """The places of the `count` highest scores above -inf. Of equal ones, the earlier wins."""
    # A sample gives a bar that about 1.5 times `count` pass, so the rest are never sorted.
    # An odd stride does not fall in step with blocks or batches.
    stride = count // _SAMPLE_HITS | 1
    sample, wanted = scores[::stride], count if stride == 1 else 3 * count // (2 * stride)
    places = np.empty(0, np.int64)
    if wanted < len(sample) and (bar := np.partition(sample, -wanted)[-wanted]) > -np.inf:
        places = np.flatnonzero(scores >= bar)
    if len(places) < count:
        places = np.flatnonzero(scores > -np.inf)
    # Score and place in one integer: a plain sort is vectorised, and a stable argsort is not.
    bits = (np.float32(0) - scores[places]).view(np.int32).astype(np.int64)
    keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) << 32 | places
    keys.sort()
    return keys[:count] & 0xFFFFFFFF
