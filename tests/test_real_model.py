"""The default model, on real photos."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pyarrow import parquet

from flyrank.core.arrays import unit
from flyrank.core.models import source
from flyrank.core.models.tokenizer import Tokenizer
from flyrank.core.runtime.settings import DEFAULT_MODEL
from support import made
from support.pipeline import flyrank, names_of, serve, upload

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(1800)]  # the first run downloads 1.5 GB

LOSSY = "JPEG", "WEBP", "AVIF", "HEIF"


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("real") / "collection", "--samples") as client:
        assert client.wait_until_indexed()["items"] == 12
        client.photos = client.collection.with_name("photos")
        yield client


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("a cat", "chelsea.png"),
        ("A Cup Of Coffee", "coffee.png"),
        ("galaxies", "hubble_deep_field.jpg"),
        ("ein Motorrad", "motorcycle_left.png"),
        ("rocket launch", "rocket.jpg"),
    ],
)
def test_words_find_their_photo(samples, text, name):
    assert names_of(samples.search(text=text))[0] == name


def test_a_detail_finds_its_photo(samples):
    detail = Image.open(samples.photos / "astronaut.png").crop((60, 0, 400, 340))
    assert names_of(samples.search(positives=[upload(made.encoded(detail))]))[0] == "astronaut.png"


def test_unwanted_words_and_a_crop_change_what_comes_first(samples):
    assert {"astronaut.png", "rocket.jpg"} <= {*names_of(samples.search(text="space flight", k=3))}
    for unwanted, wanted in ("a woman", "rocket.jpg"), ("launch pad at night", "astronaut.png"):
        assert names_of(samples.search(text="space flight", unwanted=[unwanted]))[0] == wanted
    both = Image.new("RGB", (800, 300))
    for left, name in (0, "chelsea.png"), (400, "coffee.png"):
        both.paste(Image.open(samples.photos / name).resize((400, 300)), (left, 0))
    for crop, wanted in ([0, 0, 0.5, 1], "chelsea.png"), ([0.5, 0, 1, 1], "coffee.png"):
        example = upload(made.encoded(both)) | {"crop": crop}
        assert names_of(samples.search(positives=[example]))[0] == wanted


def test_smaller_copies_fold_and_other_photos_do_not(samples, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for path in samples.photos.iterdir():
        photo = Image.open(path).convert("RGB")
        photo.save(folder / f"{path.stem}.png")
        smaller = photo.resize((photo.width * 3 // 4, photo.height * 3 // 4))
        smaller.save(folder / f"{path.stem}.jpg", quality=85)
    flyrank("index", tmp_path / "collection", folder)
    found = flyrank("search", tmp_path / "collection", "a photo", "--fold").stdout.splitlines()
    assert sorted(Path(each).stem for each in found) == sorted(
        p.stem for p in samples.photos.iterdir()
    )


def test_every_way_to_store_a_photo_gives_nearly_its_plain_vector(samples, tmp_path):
    photo = Image.open(samples.photos / "chelsea.png").convert("RGB")
    grey, palette = photo.convert("L"), photo.quantize(256)
    on_white = Image.new("RGB", photo.size, "white")
    on_white.paste(photo.crop((100, 0, 451, 300)), (100, 0))
    see_through = photo.convert("RGBA")
    see_through.paste((0, 0, 0, 0), (0, 0, 100, 300))
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    stored = {
        **{kind: (made.encoded(photo, kind, quality=95), photo) for kind in LOSSY},
        **{kind: (made.encoded(photo, kind), photo) for kind in ("TIFF", "BMP")},
        "CMYK": (made.encoded(photo.convert("CMYK"), "TIFF"), photo),
        "16-bit": (made.encoded(deep, "PNG"), grey.convert("RGB")),
        "palette": (made.encoded(palette, "GIF"), palette.convert("RGB")),
        "transparent": (made.encoded(see_through, "PNG"), on_white),
    }
    for orientation in range(2, 9):
        (exif := Image.Exif())[0x0112] = orientation
        turned = made.encoded(made.stored_as(photo, orientation), "PNG", exif=exif)
        stored[f"orientation {orientation}"] = turned, photo
    (folder := tmp_path / "photos").mkdir()
    for name, (content, plain) in stored.items():
        (folder / f"{name}.jpg").write_bytes(content)
        plain.save(folder / f"{name}.plain.png")
    flyrank("index", tmp_path / "collection", folder)
    flyrank("dump", tmp_path / "collection", tmp_path / "dump.parquet")
    vectors = {
        os.path.basename(path): np.array(row["vector"], np.float32)
        for row in parquet.read_table(tmp_path / "dump.parquet").to_pylist()
        for path in (row["path"], *row["copies"])
    }
    cosines = {name: vectors[f"{name}.jpg"] @ vectors[f"{name}.plain.png"] for name in stored}
    # Lossy formats change the pixels themselves. A wrong turn or inverted ink gives under 0.95.
    assert {n: c for n, c in cosines.items() if c < (0.98 if n in LOSSY else 0.999)} == {}


def test_vectors_and_tokens_agree_with_transformers(samples):
    from transformers import AutoModel, AutoTokenizer

    folder = source.locate(source.describe(DEFAULT_MODEL))
    results = samples.search(text="anything")["results"]
    ours = [samples.call("GET", f"/v1/items/{each['item']}/vector")["vector"] for each in results]
    photos = [Image.open(each["path"]).convert("RGB").resize((224, 224), 2) for each in results]
    with torch.no_grad():
        pixels = torch.from_numpy(np.stack(photos)).permute(0, 3, 1, 2) / 127.5 - 1
        exact = AutoModel.from_pretrained(folder).vision_model(pixels).pooler_output.numpy()
    assert (unit(exact) * ours).sum(axis=1).mean() >= 0.995

    theirs, tokenizer = AutoTokenizer.from_pretrained(folder), Tokenizer(folder, 64)
    for text in ("Red Car", "雪の中の路面電車", "word " * 200):
        expected = theirs(text.lower(), padding="max_length", max_length=64, truncation=True)
        assert tokenizer(text)[0].tolist() == expected["input_ids"]


def test_later_starts_ask_nothing_of_the_hub(samples, commons, tmp_path):
    environment = os.environ | {"HF_ENDPOINT": commons.url}
    flyrank("index", tmp_path / "new", samples.photos, env=environment)
    found = flyrank("search", tmp_path / "new", "a cat", "-k", 1, env=environment).stdout
    assert found.endswith("chelsea.png\n")
    assert commons.requests == []
