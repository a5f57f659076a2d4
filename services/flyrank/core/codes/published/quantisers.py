"""Product quantisation (Jégou, Douze and Schmid) by faiss, alone or behind an inverted file."""

import logging
from collections.abc import Mapping
from typing import Any

import faiss
import numpy as np

from flyrank.core.arrays import Bytes, Floats, Integers, Mask
from flyrank.core.codes.published.hashes import Training
from flyrank.core.collection.choice import Choice

_POINTS_A_LIST = 40  # the fewest that faiss trains a centre on
_PROBED = 1 / 4  # an SVM's weights resemble no row, so their winners lie in many lists
_GPU_MOST = 2048  # results, and lists

log = logging.getLogger(__name__)


def fit(choice: Choice, training: Training) -> dict[str, Any]:
    """Plain codes are an inverted file of one list, since only those take a filter, or a GPU."""
    count, dimension = training.points.shape
    lists = max(count // _POINTS_A_LIST, 1) if choice.kind == "ivfpq" else 1
    layout = f"IVF{lists},PQ{dimension // choice.method.dimensions}x8np"
    index: Any = faiss.index_factory(dimension, layout, faiss.METRIC_INNER_PRODUCT)
    index.pq.cp.min_points_per_centroid = 1  # or it prints a warning for each sub-quantiser
    index.train(training.points)
    return {"index": faiss.serialize_index(index)}


class Coder:
    def __init__(self, fitted: Mapping[str, Any]) -> None:
        self._index: Any = faiss.deserialize_index(fitted["index"])
        self._on_gpu: Any = None
        self._index.parallel_mode = 1  # one query's lists are shared among the threads
        self._probed = int(
            np.clip(_PROBED * self._index.nlist, min(8, self._index.nlist), _GPU_MOST)
        )

    def encode(self, points: Floats) -> Bytes:
        return np.asarray(self._index.sa_encode(points))

    def hold(self, codes: Bytes, device: str) -> str:
        """Takes those that are new. Returns the device that will search them."""
        if new := len(codes) - self._index.ntotal:
            self._index.add_sa_codes(codes[-new:], np.arange(len(codes) - new, len(codes)))
        if device == "cpu" or not faiss.get_num_gpus():
            return "cpu"
        number, options = (
            int(device.partition(":")[2]) % faiss.get_num_gpus(),
            faiss.GpuClonerOptions(),
        )
        options.useFloat16 = True  # its tables would not fit a block's shared memory otherwise
        try:
            self._on_gpu = faiss.index_cpu_to_gpu(
                faiss.StandardGpuResources(), number, self._index, options
            )
        except RuntimeError as error:
            log.warning("using the CPU, because faiss cannot put these codes on the GPU: %s", error)
            return "cpu"
        return f"cuda:{number}"

    def shortlist(
        self, weights: Floats, wanted: Mask | None, count: int
    ) -> tuple[Integers, Floats]:
        left_out = 0 if wanted is None else len(wanted) - int(np.count_nonzero(wanted))
        # A GPU ignores a filter without a word, so it is asked for that many more.
        if self._on_gpu and count + left_out <= _GPU_MOST:
            rows, estimates = _search(self._on_gpu, weights, count + left_out, self._probed, None)
            kept = slice(None) if wanted is None else wanted[rows]
            if len(rows[kept]) >= count:
                return rows[kept], estimates[kept]
        found = _search(self._index, weights, count, self._probed, wanted)
        if len(found[0]) < min(count, self._index.ntotal - left_out):
            return _search(self._index, weights, count, self._index.nlist, wanted)
        return found


def _search(
    index: Any, weights: Floats, count: int, lists: int, wanted: Mask | None
) -> tuple[Integers, Floats]:
    bitmap = None if wanted is None else np.packbits(wanted, bitorder="little")
    selector = None if bitmap is None else faiss.IDSelectorBitmap(bitmap)
    options = faiss.SearchParametersIVF(nprobe=lists, sel=selector)
    estimates, rows = index.search(weights[None], int(count), params=options)
    return rows[rows >= 0], estimates[rows >= 0]
