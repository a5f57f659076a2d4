"""Pictures, vectors and a model, all made from seeds."""

import io
import json
import os
import struct

import numpy as np
from PIL import Image

from flyrank.core.arrays import unit
from flyrank.core.collection.rows import Follower
from flyrank.indexer.writing import storage, writer

COLOURS = {"red": (210, 40, 40), "green": (40, 190, 60), "blue": (40, 60, 210)}
WORDS = ["<pad>", "<eos>", "<unk>", *COLOURS, "tram", "snow", "dog"]


def picture(colour, seed, size=(96, 64)):
    """A field of one colour with blotches of its own, which even a random model tells apart."""
    blotches = np.random.default_rng(seed).normal(COLOURS[colour], 35, (4, 6, 3))
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize(size, Image.BICUBIC)


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def stored_as(upright, orientation):
    """What a camera stores under an EXIF orientation: where its first row and column belong."""
    pixels = np.asarray(upright)
    pixels = pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
    pixels = pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
    return Image.fromarray(pixels.swapaxes(0, 1) if orientation > 4 else pixels)


def dng(image, orientation=1, preview=True):
    """Its sensor data is the picture's negative, so that a test can tell which part was read."""
    import tifffile

    version, colour_filter = (50706, "B", 4, (1, 4, 0, 0)), (33422, "B", 4, (0, 1, 1, 2))
    camera = [version, (271, "s", 0, "Make"), (272, "s", 0, "Model"), (274, "H", 1, orientation)]
    sensor = (255 - np.asarray(image.convert("L"), np.uint16)) * 257
    file, options = io.BytesIO(), {"metadata": None}
    with tifffile.TiffWriter(file) as tiff:
        first = {"subfiletype": 1, "subifds": 1 + preview, "datetime": "2011:02:03 04:05:06"}
        tiff.write(np.zeros((16, 24, 3), np.uint8), extratags=camera, **first, **options)
        pattern = [(33421, "H", 2, (2, 2)), colour_filter]
        tiff.write(sensor, photometric="cfa", subfiletype=0, extratags=pattern, **options)
        if preview:
            # tifffile has no JPEG encoder of its own, so the tag is corrected afterwards.
            jpeg = {"compression": "zlib", "photometric": "rgb", "rowsperstrip": image.height}
            shape = {"shape": (image.height, image.width, 3), "dtype": np.uint8}
            tiff.write(iter([encoded(image)]), subfiletype=1, **shape, **jpeg, **options)
    zlib, jpeg = (struct.pack("<HHIH", 259, 3, 1, method) for method in (8, 7))
    return file.getvalue().replace(zlib, jpeg)


def write_photos(folder, count, first=0):
    """Named like red-003.jpg. A higher number is a newer file."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(first, first + count):
        colour = list(COLOURS)[number % 3]
        path = folder / f"{colour}-{number:03}.jpg"
        picture(colour, number).save(path)
        os.utime(path, (1e9 + number, 1e9 + number))
    return folder


def embeddings(rows, dimension=128, classes=20, seed=0, noise=1.0):
    """Unit vectors and their classes. Like a model's: off centre, with a falling spectrum."""
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.standard_normal((dimension, dimension)))[0]
    mixing = (axes / np.arange(3, dimension + 3)[:, None] ** 0.7).astype(np.float32)
    labels = random.integers(classes, size=rows)
    spread = random.standard_normal((classes, dimension), np.float32)[labels]
    spread += noise * random.standard_normal((rows, dimension), np.float32)
    return unit(spread @ mixing + 2 * unit(random.standard_normal(dimension))), labels


def add_rows(folder, vectors):
    """Append to a collection, made if need be, and return its new generation."""
    storage.create(folder, None, vectors.shape[1])
    with writer.open_writer(folder) as open_writer:
        start = open_writer.manifest.rows
        names = [b"%d" % row for row in range(start, start + len(vectors))]
        items = [writer.NewItem(name, name=name) for name in names]
        open_writer.add_items(items, vectors.astype(np.float16))
        open_writer.commit()
    return Follower(folder).latest()


def write_tiny_model(folder, seed=0):
    """The real architecture, small and random."""
    import torch
    from transformers import SiglipConfig, SiglipModel

    size = {
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    text = {"vocab_size": 16, "max_position_embeddings": 8, "bos_token_id": 1, "eos_token_id": 1}
    vision = {"image_size": 32, "patch_size": 8}
    torch.manual_seed(seed)
    config = SiglipConfig(text_config=size | text, vision_config=size | vision)
    SiglipModel(config).save_pretrained(folder)
    write_tokenizer(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"resample": 2}))
    return folder


def write_tokenizer(folder):
    import tokenizers

    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <eos>", special_tokens=[("<eos>", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>"}))
