"""What a network's configuration says of its input and output, read without transformers.

A configuration leaves out whatever equals its architecture's default.
"""

import json
from pathlib import Path
from typing import Any

from flyrank.core.models.spec import Framing, ModelSpec
from flyrank_protocol.errors import BadInput

_COLOURS = {  # the usual mean and deviation
    "siglip": ([0.5] * 3, [0.5] * 3),
    "siglip2": ([0.5] * 3, [0.5] * 3),
    "clip": ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
    **dict.fromkeys(
        ("dinov2", "dinov2_with_registers", "resnet"),
        ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ),
}


def describe(name: str, revision: str, config_file: Path, images_file: Path) -> ModelSpec:
    config, images = read_json(config_file), read_json(images_file)
    if (kind := str(config.get("model_type"))) not in _COLOURS:
        raise BadInput(
            f"The model {name} is of type {kind}, and flyrank runs SigLIP, CLIP, DINOv2 and "
            "ResNet models in transformers' format."
        )
    vision, text = config.get("vision_config") or {}, config.get("text_config") or {}
    framing: Framing = "centre"
    if kind.startswith("siglip"):
        dimension, tokens = vision.get("hidden_size", 768), text.get("max_position_embeddings", 64)
        # NaFlex takes any shape, and here gets the square that it has positions for.
        flexible = vision.get("patch_size", 16) * round(vision.get("num_patches", 256) ** 0.5)
        size = vision.get("image_size", 224) if kind == "siglip" else flexible
        framing, short_side = "stretched", 0
    elif kind == "clip":
        dimension, tokens = (
            config.get("projection_dim", 512),
            text.get("max_position_embeddings", 77),
        )
        size = vision.get("image_size", 224)
        short_side = _side(images.get("size", size))
    elif kind == "resnet":
        dimension, tokens = config.get("hidden_sizes", [2048])[-1], 0
        size = _side(images.get("size", 224))
        short_side = int(size / (images.get("crop_pct") or 0.875))
    else:
        dimension, tokens = config.get("hidden_size", 768), 0
        size, short_side = _side(images.get("crop_size", 224)), _side(images.get("size", 256))
    return ModelSpec(
        id=name,
        revision=revision,
        dimension=dimension,
        image_size=size,
        resample=images.get("resample", 3),
        mean=images.get("image_mean", _COLOURS[kind][0]),
        deviation=images.get("image_std", _COLOURS[kind][1]),
        text_length=tokens,
        architecture=kind,
        framing=framing,
        short_side=short_side and max(short_side, size),
    )


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise BadInput(f"The model's file {path} is not valid JSON ({error}).") from error


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else min(filter(None, size.values()))
