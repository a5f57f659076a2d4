"""The default model, on real photos."""

import os

import numpy as np
import pytest
import torch
from PIL import Image

from flyrank.core.arrays import unit
from flyrank.core.models import source
from flyrank.core.models.tokenizer import Tokenizer
from flyrank.core.runtime.settings import DEFAULT_MODEL
from support import made
from support.pipeline import flyrank, names_of, serve, upload

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(1800)]  # the first run downloads 1.5 GB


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
