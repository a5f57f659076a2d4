"""The models besides the default one, and the paper's ways of using them."""

import io
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect
from skimage.feature import fisher_vector
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from flyrank.core.arrays import unit
from flyrank.core.collection.rows import Follower
from flyrank.core.media import photos as reader
from flyrank.core.media.picture import Picture
from flyrank.core.models import source, towers
from flyrank.core.models.published import fisher, pca
from flyrank.core.models.published.crops import random_crops
from flyrank.core.models.tokenizer import Tokenizer
from flyrank.core.models.torch_tower import load_model, make_module
from flyrank_protocol.errors import BadInput
from support import made, networks
from support.pipeline import flyrank, names_of, refusal, serve, status, upload


def as_input(image, spec):
    picture = reader.for_model(io.BytesIO(made.encoded(image, "PNG")), spec)
    return towers.as_input(spec, picture.model_pixels(spec))


def colours(ranking, count=10):
    return {name.partition("-")[0] for name in names_of(ranking)[:count]}


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    networks.write("resnet", folder := tmp_path_factory.mktemp("resnet"))
    return folder


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for colour in made.COLOURS:
        (folder / colour).mkdir()
        for number in range(4):
            made.picture(colour, 500 + number).save(folder / colour / f"{number}.jpg")
    return folder


@pytest.mark.parametrize("kind", ["clip", "siglip2", "dinov2", "resnet"])
def test_each_architecture_sees_what_transformers_sees(kind, tmp_path):
    model, processor = networks.write(kind, tmp_path)
    spec = source.describe(str(tmp_path))
    size = (64, 64) if kind == "siglip2" else (128, 64)
    images = [made.picture(colour, 1, size) for colour in made.COLOURS]
    given_inputs = processor(images, return_tensors="pt")
    exact = getattr(model, "get_image_features", model)(**given_inputs).pooler_output.flatten(1)
    inputs = [as_input(image, spec) for image in images]
    loaded = load_model(spec, source.locate(spec))
    found = make_module(loaded, spec, "image")(torch.from_numpy(np.stack(inputs)))
    assert found.shape == (3, spec.dimension)
    assert unit(found.numpy()) == pytest.approx(unit(exact.numpy()), abs=2e-3)
    if kind == "clip":
        tokens = Tokenizer(tmp_path, 8)("Red tram")[0]
        unpadded = model.get_text_features(torch.from_numpy(tokens[None, :3])).pooler_output
        assert (
            next(towers.load_tower(spec, "text", "cpu")([tokens])) @ unit(unpadded[0].numpy())
            > 0.998
        )
        converted = np.array([*towers.load_tower(spec, "image", "cpu")(inputs)])
        assert (converted * unit(exact.numpy())).sum(axis=1).min() > 0.998


@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 8), st.sampled_from(["", "+aug"]))
def test_a_picture_of_any_shape_is_framed_alike_however_it_is_stored(
    resnet, width, height, turn, step
):
    spec, upright = source.describe(f"{resnet}{step}"), made.picture("red", 3, (width, height))
    stored = made.stored_as(upright, turn)
    plain, turned = (
        towers.as_input(spec, picture.model_pixels(spec)).astype(int)
        for picture in (Picture(upright, upright.size), Picture(stored, stored.size, turn))
    )
    assert min(plain.shape[:2]) == (32 if step else 28)
    assert np.abs(plain - turned).mean() < 1
    crops = random_crops(plain.astype(np.uint8), spec, 3)
    assert [crop.shape for crop in crops] == [(28, 28, 3)] * 3


def test_augmentation_sums_five_crops_and_their_mirrors(resnet):
    spec, image = source.describe(f"{resnet}+aug"), made.picture("blue", 2, (48, 32))
    crops = [
        image.crop((x, y, x + 28, y + 28)) for x, y in [(0, 0), (20, 0), (0, 4), (20, 4), (10, 2)]
    ]
    crops += [crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for crop in crops]
    each = [*towers.load_tower(spec.base, "image", "cpu")([*map(np.asarray, crops)])]
    found = towers.load_tower(spec, "image", "cpu")([as_input(image, spec), np.asarray(crops[0])])
    assert np.array([*found]) == pytest.approx(np.array([unit(sum(each)), each[0]]), abs=1e-5)


def test_the_reduction_is_scikit_learns_pca():
    vectors = made.embeddings(400)[0]
    found, exact = pca.reduce(vectors, pca.components(vectors, 16)), PCA(16).fit_transform(vectors)
    assert np.abs(found) == pytest.approx(np.abs(unit(exact)), abs=2e-3)


def test_the_fisher_vector_is_scikit_images():
    points = np.random.default_rng(0).standard_normal((1500, 6)).astype(np.float32)
    mixture = GaussianMixture(5, covariance_type="diag", random_state=0).fit(points[:500] * 1.3)
    parts = mixture.weights_, mixture.means_, mixture.covariances_
    found = fisher.gradients(
        points, dict(zip(("priors", "centres", "variances"), parts, strict=True))
    )
    by_centre, by_deviation = fisher_vector(points, mixture)[5:].reshape(2, 5, 6)
    assert found == pytest.approx(np.c_[by_centre, -by_deviation], abs=1e-3)  # its sign differs


def test_dense_root_sift_has_unit_length_and_knows_its_place():
    noise = np.random.default_rng(0).integers(256, size=(256, 300, 3), dtype=np.uint8)
    found = fisher.dense_root_sift(noise)
    assert np.linalg.norm(found[:, :128], axis=1) == pytest.approx(1, abs=1e-4)
    assert len(found) > 1.8 * (240 // 3) * (284 // 3)  # the smaller scales add up to nearly as many
    assert 0.45 < np.abs(found[:, 128:]).max() < 0.5


def test_fisher_vectors_serve_by_texture(tmp_path):
    def stripes(way, seed):
        wave = np.sin(np.arange(128) / 3 + seed) * 80 + 128 + np.zeros((128, 1))
        noisy = (wave.T if way == "lying" else wave) + np.random.default_rng(seed).normal(
            0, 9, wave.shape
        )
        return Image.fromarray(noisy.astype(np.uint8))

    (folder := tmp_path / "photos").mkdir()
    for seed in range(12):
        way = ("lying", "standing")[seed % 2]
        stripes(way, seed).save(folder / f"{way}-{seed}.png")
    with serve(tmp_path / "collection", folder, "--model", "fisher4") as client:
        assert client.wait_until_indexed()["dimension"] == 2 * 4 * 82
        ranking = client.search(positives=[upload(made.encoded(stripes("lying", 99)))])
        assert colours(ranking, 6) == {"lying"}
    vectors = Follower(tmp_path / "collection").latest().vectors.astype(np.float32)
    blocks = np.linalg.norm(vectors.reshape(12, 4, -1), axis=2)
    assert np.all(np.isclose(blocks, blocks.max(axis=1, keepdims=True), rtol=0.01) | (blocks == 0))
    assert source.describe("fisher").dimension == 83_968


def test_the_papers_preset_serves_a_text_by_web_examples(
    resnet, photos, commons, web_options, tmp_path, page
):
    collection, model = tmp_path / "collection", f"{resnet}+aug+pca16"
    options = "--preset", "paper", "--model", model, "--pool-images", 32, *web_options
    commons.reset(made.encoded(made.picture("blue", 2000 + n)) for n in range(3))
    flyrank("index", collection, photos, *options[:-2])
    assert len(commons.asked("/w/api.php")) == 32
    commons.reset(made.encoded(made.picture("green", 1000 + n)) for n in range(6))
    with serve(collection, *options) as client:
        state = client.wait_until_indexed()
        assert (state["model"], state["dimension"], state["codes"]) == (model, 16, "exact")
        assert (state["settings"]["FLYRANK_TRAINER"], state["settings"]["FLYRANK_CROPS"]) == (
            "paper",
            "8",
        )
        assert commons.requests == []  # the pool is kept

        for query, words in [
            ({}, "reads no text, so a text"),
            ({"unwanted": ["x"]}, "no unwanted"),
        ]:
            reply = client.request("POST", "/v1/search", {"text": "moss", **query})
            assert (reply.status, words in reply.json()["error"]["message"]) == (400, True)
        ranking = client.search(text="moss", web=True)
        assert (colours(ranking), ranking["examples"]["used"], ranking["notes"]) == (
            {"green"},
            6,
            [],
        )
        ranking = client.search(text="moss", positives=[upload(photos / "red-003.jpg")])
        assert colours(ranking) == {"red"}
        assert "the text counts for nothing" in ranking["notes"][0]

        commons.requests.clear()
        page.goto(client.link)
        expect(page.locator("#unwanted")).to_be_hidden()
        page.get_by_role("searchbox").press_sequentially("moss\n")
        expect(page.get_by_text("Turn on Web examples")).to_be_visible()
        assert commons.requests == []
        page.get_by_role("switch", name="Web examples").check()
        expect(page.locator("#grid > li").first).to_have_attribute("title", re.compile("green-"))
        expect(page.get_by_role("searchbox")).to_have_value("moss")
        expect(page.get_by_text("Settled in")).to_be_visible()

        commons.reset([])
        reply = client.request("POST", "/v1/search", {"text": "lichen", "web": True})
        assert "gave none: it found no images" in reply.json()["error"]["message"]

    moved = collection.rename(tmp_path / "moved")
    like = "--like", photos / "red-003.jpg", "-k", 1
    assert flyrank("search", moved, *like, "--model", model).stdout.strip().endswith("red-003.jpg")
    flyrank("dump", moved, tmp_path / "all.parquet")
    assert "without --model" in refusal(
        "import", collection, tmp_path / "all.parquet", "--model", model
    )
    next(moved.glob("model-*.npz")).unlink()
    assert "has lost its model-" in refusal("search", moved, *like, code=1)


def test_crops_and_a_fixed_pool_change_what_is_learnt(collection, photos, examples, tmp_path):
    example = {"positives": [upload(photos / "red-003.jpg")]}

    def learnt(client, **query):
        with client.live(**query) as (path, _):
            weights = client.call("GET", f"{path}/weights")["w"]
            return weights, client.call("GET", path)["concept"]["concept"]

    with serve(collection, "--trainer", "paper", "--negatives", examples / "green") as client:
        plain = np.array(learnt(client, **example)[0])
    (pool,) = collection.glob("derived/negatives/*/*")
    negatives = Follower(pool).latest().vectors.astype(np.float32)
    with serve(collection, "--trainer", "paper", "--negatives", pool, "--crops", 4) as client:
        cropped, draft = learnt(client, **example)
        assert learnt(client, concept=draft)[0] == cropped  # their vectors are stored with it
        assert client.search(**example)["examples"]["used"] == 1
    # With λ = 1 every unit vector is inside the margin, so Pegasos ends at half the means' gap.
    positive = 2 * plain + negatives.mean(axis=0)
    assert np.linalg.norm(positive) == pytest.approx(1, abs=0.01)
    of_crops = 2 * np.array(cropped) + negatives.mean(axis=0)
    assert 0.9 < of_crops @ positive < 0.9999

    other = shutil.copytree(pool, tmp_path / "other")
    manifest = json.loads((other / "manifest.json").read_text())
    (other / "manifest.json").write_text(json.dumps(manifest | {"model": None}))
    assert "not of this collection's model" in refusal(
        "search", collection, "red", "--negatives", other
    )
    assert "does not exist" in refusal("search", collection, "red", "--negatives", tmp_path / "no")


def test_a_model_is_fitted_only_to_enough_pictures(resnet, examples, photos, tmp_path):
    model = "--model", f"{resnet}+pca16"
    assert "need 17 pictures or more, and have 12" in refusal(
        "index", tmp_path / "c", examples, *model
    )
    flyrank("index", tmp_path / "c", photos, *model)
    fitted = [*(tmp_path / "c").glob("model-*")]
    flyrank("index", tmp_path / "c", examples, *model)
    assert (status(tmp_path / "c")["items"], [*(tmp_path / "c").glob("model-*")]) == (102, fitted)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("{}+pca", "only +aug and then +pcaN"),
        ("{}+pca8+aug", "once each"),
        ("{}+pca49", "2 to 48"),
        ("fisher+aug", "apply to a network"),
        ("fisher513", "1 to 512"),
    ],
)
def test_a_name_that_means_no_model_is_refused(resnet, name, words):
    with pytest.raises(BadInput) as refused:
        source.describe(name.format(resnet))
    assert words in str(refused.value)


def test_the_default_path_imports_no_published_method(indexed):
    script = f"""if True:
        import sys
        from pathlib import Path
        import flyrank.cli.commands, flyrank.cli.serving, flyrank.gateway.server
        from flyrank.cli.running import _build
        from flyrank.core.runtime.settings import Settings

        for name in "featurizer", "trainer", "ranker", "fetcher-1":
            _build(name, Settings(Path({str(indexed)!r}), device="cpu"), print, None)
        print(*sys.modules)
    """
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "flyrank.ranker.selector" in modules
    unwanted = "published", "paper", "evaluation", "gathering", "sklearn", "cv2", "faiss", "ray"
    assert [name for name in modules if set(name.split(".")) & set(unwanted)] == []
