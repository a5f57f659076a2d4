"""A converted tower on the CPU."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, unit
from flyrank.core.models.packed_linear import PackedLinear
from flyrank.core.runtime.device import cores


class OpenVinoTower:
    """Takes inputs one by one, so that a vector never depends on what it was batched with.

    In a batch, each core takes inputs of its own. With a batch of 1, all cores share it.
    """

    device = "cpu"

    def __init__(self, path: Path, batch: int) -> None:
        core = ov.Core()
        core.add_extension(PackedLinear)
        model = core.read_model(path)
        streams = min(cores(), batch)
        packed = len(model.inputs) > 1
        self._threads = [np.array([cores() // streams], np.int32)] if packed else []
        options = {
            "NUM_STREAMS": streams,
            # The packed kernel brings its own threads, and two pools would spin against each other.
            "INFERENCE_NUM_THREADS": streams if packed else cores(),
            "ENABLE_CPU_PINNING": False,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 32,
        }
        self._compiled = core.compile_model(model, "CPU", options)
        self._map = ThreadPoolExecutor(streams).map if streams > 1 else map
        self._local = threading.local()
        self.batch = batch

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> Floats:
        return unit(np.concatenate(list(self._map(self._embed, inputs))))

    def _embed(self, one: NDArray[Any]) -> Any:
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        return self._local.request.infer([one[None], *self._threads])[0]
