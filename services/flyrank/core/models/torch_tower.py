"""The towers as torch modules: float16 on a GPU, and replayed from CUDA graphs where it can."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, unit
from flyrank.core.models.spec import ModelSpec, TowerKind
from flyrank_protocol.errors import BadInput, Unavailable


class _Pooled(torch.nn.Module):
    def __init__(self, tower: torch.nn.Module, projection: torch.nn.Module | None = None) -> None:
        super().__init__()
        self.tower, self.projection = tower, projection or torch.nn.Flatten()

    def forward(self, inputs: torch.Tensor) -> Any:
        return self.projection(self.tower(inputs).pooler_output).float()


def _at_fixed_size(model: Any, spec: ModelSpec) -> Any:
    """On a square of all its positions, NaFlex's image tower is SigLIP's with other shapes."""
    flexible = model.config.vision_config.to_dict()
    config = transformers.SiglipVisionConfig(**flexible | {"image_size": spec.image_size})
    weights, name = model.vision_model.state_dict(), "embeddings.patch_embedding.weight"
    weights[name] = weights[name].unflatten(1, (config.patch_size, -1, 3)).permute(0, 3, 1, 2)
    tower = transformers.SiglipVisionModel(config)
    tower.load_state_dict(weights)
    return tower.requires_grad_(False)


class _Normalise(torch.nn.Module):
    """Bytes as Pillow has them to what the model takes, on the device that runs it."""

    gain: torch.Tensor
    offset: torch.Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        mean, deviation = torch.tensor(spec.mean), torch.tensor(spec.deviation)
        self.register_buffer("gain", 1 / (255 * deviation))
        self.register_buffer("offset", mean / deviation)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels.to(self.gain.dtype) * self.gain - self.offset).permute(0, 3, 1, 2)


def load_model(spec: ModelSpec, folder: Path) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, weights_only=True, output_loading_info=True
        )
    except Exception as error:  # each layer below has its own kinds
        raise BadInput(f"The weights of {spec.id} cannot be read ({error}).") from error
    if missing := report["missing_keys"]:
        raise BadInput(f"The weights of {spec.id} lack {min(missing)}.")
    if spec.architecture == "siglip2":
        model.vision_model = _at_fixed_size(model, spec)
    return model.eval().requires_grad_(False)


def make_module(model: Any, spec: ModelSpec, kind: TowerKind) -> torch.nn.Module:
    """One tower, from a batch of pictures as Pillow has them, or of tokens, to its vectors."""
    if kind == "text":
        return _Pooled(model.text_model, getattr(model, "text_projection", None)).eval()
    tower = _Pooled(
        getattr(model, "vision_model", model), getattr(model, "visual_projection", None)
    )
    return torch.nn.Sequential(_Normalise(spec), tower).eval()


class TorchTower:
    """Runs a few fixed batch sizes, each warmed up front, so no query meets a cold shape."""

    def __init__(
        self, module: torch.nn.Module, blank: NDArray[Any], device: str, sizes: Sequence[int]
    ) -> None:
        self._module = module.to(device, torch.float16)
        self.device = device
        self._sizes = sizes
        self.batch = self._sizes[-1]
        self._inputs = torch.from_numpy(np.stack([blank] * self.batch)).to(device)
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}
        if device.startswith("cuda"):
            torch.cuda.set_device(device)
            pool = torch.cuda.graph_pool_handle()
            for size in reversed(self._sizes):  # the smaller ones reuse the largest's memory
                self._graphs[size] = self._capture(self._inputs[:size], pool)

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> Iterator[Floats]:
        count, graphed = len(inputs), bool(self._graphs)
        size = next(size for size in self._sizes if size >= count)
        # torch hands pinned memory out again only once the GPU has read it.
        staged = torch.empty_like(self._inputs[:size], device="cpu", pin_memory=graphed)
        np.stack(inputs, out=staged[:count].numpy())
        self._inputs[:count].copy_(staged[:count], non_blocking=graphed)
        if not graphed:
            return _finished(self._module(self._inputs[:size])[:count].cpu(), None)
        graph, vectors = self._graphs[size]
        graph.replay()
        arriving = vectors[:count].to("cpu", non_blocking=True)
        return _finished(arriving, torch.cuda.current_stream().record_event())

    def _capture(
        self, inputs: torch.Tensor, pool: Any
    ) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
        # Libraries pick kernels and allocate on their first calls, which a capture forbids.
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):
                self._module(inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool, stream=stream):
            vectors = self._module(inputs)
        return graph, vectors


def _finished(vectors: torch.Tensor, arrival: torch.cuda.Event | None) -> Iterator[Floats]:
    """Waits only when it is read, so that the caller can gather the next batch meanwhile."""
    if arrival:
        arrival.synchronize()
    if not np.isfinite(found := vectors.numpy()).all():  # one such row would spoil every query
        raise Unavailable("The model overflows in float16 on this device: use --device cpu.")
    yield from unit(found)
