"""A tower on a CPU that flyrank's own kernels do not cover."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flyrank.core.models.spec import ModelSpec, TowerKind
from flyrank.core.models.towers import blank_input
from flyrank.core.runtime.capacity import cores


def convert(module: Any, spec: ModelSpec, kind: TowerKind, folder: Path) -> None:
    import nncf
    import openvino as ov
    import torch

    example = torch.from_numpy(blank_input(spec, kind)[None])
    model = ov.convert_model(torch.export.export(module, (example,)), input=[list(example.shape)])
    # Activations are quantised as they come, so no kind of picture is favoured.
    if spec.architecture != "resnet":  # whose convolutions get slower, and cosines fall to 0.93
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)
    ov.save_model(model, folder / f"{kind}.xml", compress_to_fp16=False)


class OpenVinoTower:
    def __init__(self, path: Path, streams: int) -> None:
        import openvino as ov

        options = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_CPU_PINNING": False,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 32,
        }
        self._compiled = ov.Core().compile_model(path, "CPU", options)
        self._local = threading.local()
        # OpenVINO's binding can deadlock if two threads make its very first call together.
        taken = self._compiled.input()
        self.embed(np.zeros([*taken.shape][1:], taken.element_type.to_dtype()))

    def embed(self, one: NDArray[Any]) -> Any:
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        return self._local.request.infer([one[None]])[0][0]
