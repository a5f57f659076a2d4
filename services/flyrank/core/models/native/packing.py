"""Turns transformers' towers into the kernels' weights.

A few made-up inputs show each channel's usual level and spread, and which layers are sparse. That
only improves rounding and speed: nothing is clipped, so no real input can fall out of range.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from flyrank.core.arrays import Bytes, Floats, unit
from flyrank.core.models.native import dense, sparse, storage
from flyrank.core.models.native.dense import Dense
from flyrank.core.models.native.siglip import ImageWeights, Layer, Mlp, Pooling, TextWeights, load
from flyrank.core.models.spec import ModelSpec, TowerKind
from flyrank.core.models.tokenizer import Tokenizer
from flyrank.core.models.torch_tower import make_module
from flyrank.core.runtime.capacity import cores

_MADE_UP_TEXTS = (
    "lamp",
    "wet sand",
    "a yellow kite",
    "two old men playing chess",
    "kirche im nebel",
    "close-up of a beetle on a leaf, 1987",
)
_LEAST_COSINE = 0.97
_MOST_AWAKE = 0.15  # above this share of neurons, the dense kernel is the quicker
# Tokens merged in each layer, by depth and tokens. Other shapes are unmeasured, and keep them all.
# The counts leave whole tiles. Merging earlier takes the worst pictures to a cosine of 0.98.
_MERGED = {(12, 196): {5: 22, 6: 18, 7: 12, 9: 18}}


class _Usual(NamedTuple):
    mean: Floats
    deviation: Floats
    awake: float


def pack(model: Any, spec: ModelSpec, kind: TowerKind, folder: Path) -> bool:
    """Write a tower into a folder that has the tokenizer. False if the kernels do not suit it."""
    tower = model.vision_model if kind == "image" else model.text_model
    width, heads = tower.config.hidden_size, tower.config.num_attention_heads
    if (
        width % sparse.PANEL
        or width % (4 * heads)
        or tower.config.hidden_act != "gelu_pytorch_tanh"
    ):
        return False
    if kind == "image":
        probes = _made_up_pictures(spec.image_size)
    else:
        tokenizer = Tokenizer(folder, spec.text_length)
        probes = np.stack([tokenizer(text)[0] for text in _MADE_UP_TEXTS])
    packer = _Packer(tower)
    with packer.watching():
        exact = unit(make_module(model, spec, kind)(torch.from_numpy(probes)).numpy())
    storage.save(packer.image(spec) if kind == "image" else packer.text(), folder / kind)
    # Only some models and CPUs have been measured, so each pair is tried before it is trusted.
    packed = load(folder, kind)
    found = unit(np.stack([packed.embed(probe, cores()) for probe in probes]))
    return bool((found * exact).sum(axis=1).mean() >= _LEAST_COSINE)


class _Packer:
    """Watches the inputs that a tower is given, and then packs it."""

    def __init__(self, tower: Any) -> None:
        self._tower = tower
        self._heads = tower.config.num_attention_heads
        self._usual: dict[Any, _Usual] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The hooks go again, because OpenVINO may trace the same modules next."""
        with ExitStack() as hooks:
            for module in self._tower.modules():
                if isinstance(module, torch.nn.Linear | torch.nn.LayerNorm):
                    hooks.callback(module.register_forward_hook(self._watch).remove)
            yield

    def image(self, spec: ModelSpec) -> ImageWeights:
        embeddings, layers = self._tower.embeddings, self._tower.encoder.layers
        weights, bias = _arrays(embeddings.patch_embedding)
        patches: Any = weights.transpose(0, 2, 3, 1) / np.array(spec.deviation, np.float32)
        positions = embeddings.position_embedding.weight.numpy()
        merged = _MERGED.get((len(layers), len(positions)), {})
        return ImageWeights(
            patches / 255,
            positions + bias - (patches @ np.array(spec.mean, np.float32)).sum(axis=(1, 2)),
            [self._layer(layer, merged.get(number, 0)) for number, layer in enumerate(layers)],
            self._pooling(self._tower.head, self._tower.post_layernorm),
        )

    def text(self) -> TextWeights:
        tower = self._tower
        return TextWeights(
            tower.embeddings.token_embedding.weight.half().numpy(),
            tower.embeddings.position_embedding.weight.numpy(),
            [self._layer(layer, 0) for layer in tower.encoder.layers],
            self._dense(*_arrays(tower.head), tower.head, tower.final_layer_norm),
        )

    def _layer(self, layer: Any, merged: int) -> Layer:
        attention, norm = layer.self_attn, layer.layer_norm1
        scale = np.float32(np.log2(np.e) * attention.scale)
        queries = [each * scale for each in _arrays(attention.q_proj)]
        parts = zip(queries, _arrays(attention.k_proj), _arrays(attention.v_proj), strict=True)
        weights, bias = map(np.concatenate, parts)
        return Layer(
            self._dense(weights, bias, norm, norm),
            self._dense(*_arrays(attention.out_proj), attention.out_proj),
            self._mlp(layer.mlp, layer.layer_norm2),
            self._heads,
            merged,
        )

    def _pooling(self, head: Any, norm: Any) -> Pooling:
        attention, (gain, offset) = head.attention, _arrays(norm)
        weights = attention.in_proj_weight.numpy().reshape(3, self._heads, -1, len(gain))
        biases = attention.in_proj_bias.numpy().reshape(3, self._heads, -1)
        query = (weights[0] @ head.probe.numpy().ravel() + biases[0]) / biases.shape[2] ** 0.5
        unmix, bias = _arrays(attention.out_proj)
        return Pooling(
            norm.eps,
            np.einsum("ho,hoi->hi", query, weights[1]) * gain,
            weights[2] * gain,
            unmix,
            bias + unmix @ (weights[2] @ offset + biases[2]).ravel(),
            self._mlp(head.mlp, head.layernorm),
        )

    def _dense(self, weights: Floats, bias: Floats, seen_at: Any, norm: Any = None) -> Dense:
        """Rounding errors grow with both sides' lengths: so centre the inputs, and even them."""
        mean, deviation, _ = self._usual[seen_at]
        # The floors are for channels that real inputs use and the made-up ones do not.
        spreads = deviation, np.linalg.norm(weights, axis=0)
        deviation, weight = (np.hypot(each, 0.3 * each.mean() + 1e-12) for each in spreads)
        balance = np.sqrt(weight / deviation)
        gain, offset = _arrays(norm) if norm else (np.ones_like(mean), np.zeros_like(mean))
        return Dense(
            dense.pack(_padded(weights / balance, 1, dense.GROUP), bias + weights @ mean),
            _padded(np.stack([gain, offset - mean]) * balance, 1, dense.GROUP),
            np.array([norm.eps] if norm else [], np.float32),
        )

    def _mlp(self, mlp: Any, norm: Any) -> Mlp:
        weights, bias = (_padded(each, 0, 64) for each in _arrays(mlp.fc1))
        widen = self._dense(weights, bias, norm, norm)
        weights, bias = _arrays(mlp.fc2)
        if self._usual[mlp.fc1].awake <= _MOST_AWAKE:
            return Mlp(widen, sparse.pack(_padded(weights, 1, 64), bias))
        return Mlp(widen, self._dense(weights, bias, mlp.fc2))

    def _watch(self, module: Any, inputs: Any, output: torch.Tensor) -> None:
        rows = (inputs[0] if isinstance(module, torch.nn.Linear) else output).flatten(0, -2).numpy()
        awake = float((output > sparse.SILENT).float().mean())
        self._usual[module] = _Usual(rows.mean(axis=0), rows.std(axis=0), awake)


def _arrays(module: Any) -> tuple[Floats, Floats]:
    return module.weight.numpy(), module.bias.numpy()


def _padded(array: NDArray[Any], axis: int, multiple: int) -> Floats:
    extra = [(0, -size % multiple * (at == axis)) for at, size in enumerate(array.shape)]
    return np.pad(array, extra)


def _made_up_pictures(size: int) -> Bytes:
    """Overlapping patches of colour in all sizes, which have much of a photo's statistics."""
    random, pictures = np.random.default_rng(0), []
    for number in range(8):
        canvas = Image.new("RGB", (2 * size, 2 * size))
        reaches = 4 * size * random.random(50 << number % 4 * 2) ** 12 + 3
        for reach in np.sort(reaches)[::-1]:
            corners = random.uniform(0, 2 * size, 2) + reach * random.uniform(-0.5, 0.5, (4, 2))
            colour = random.normal(random.uniform(0, 255), 25, 3).clip(0, 255)
            ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), tuple(map(int, colour)))
        pictures.append(canvas.resize((size, size)))
    return np.array(pictures)
