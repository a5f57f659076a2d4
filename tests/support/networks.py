"""Small random networks of the architectures besides the default one."""

import json

import torch
import transformers

from support import made

_SIZE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
_SIZE |= {"num_attention_heads": 2}
_TEXT = _SIZE | {"vocab_size": 16, "max_position_embeddings": 8, "eos_token_id": 1}
_TEXT |= {"bos_token_id": 2, "pad_token_id": 0}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def write(kind, folder):
    """Returns transformers' own model and image processor."""
    torch.manual_seed(0)
    square = {"height": 32, "width": 32}
    if kind == "clip":
        vision = _SIZE | {"image_size": 32, "patch_size": 8}
        config = transformers.CLIPConfig(text_config=_TEXT, vision_config=vision, projection_dim=24)
        processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=square)
    elif kind == "siglip2":
        vision = _SIZE | {"num_patches": 16, "patch_size": 8}
        config = transformers.Siglip2Config(text_config=_TEXT, vision_config=vision)
        processor = transformers.Siglip2ImageProcessorPil(patch_size=8, max_num_patches=16)
    elif kind == "dinov2":
        config = transformers.Dinov2Config(**_SIZE, image_size=64, patch_size=8)
        sizes = {"size": {"shortest_edge": 40}, "crop_size": square}
        processor = transformers.BitImageProcessorPil(**sizes, **_IMAGENET)
    else:
        config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 48], depths=[1, 1])
        sizes = {"size": {"shortest_edge": 28}, "crop_pct": 0.875}
        processor = transformers.ConvNextImageProcessorPil(**sizes, **_IMAGENET)
    model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    model.save_pretrained(folder, max_shard_size="50KB" if kind == "dinov2" else "1GB")
    processor.save_pretrained(folder)
    if hasattr(config, "text_config"):
        made.write_tokenizer(folder)
    if kind == "clip":  # as OpenAI's is stored
        (folder / "model.safetensors").unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        (folder / "tokenizer_config.json").write_text(
            json.dumps({"pad_token": {"content": "<eos>"}})
        )
    return model, processor
