import json

import numpy as np
import pytest

from flyrank.core.collection.rows import Follower
from flyrank.indexer.importing import Import
from flyrank_protocol.errors import BadInput
from support import made
from support.pipeline import flyrank, items_of, names_of, refusal, serve, status, upload


@pytest.fixture
def save(tmp_path):
    def write(vectors, names=None):
        np.save(tmp_path / "part.npy", vectors)
        if names is None:
            return [tmp_path / "part.npy"]
        (tmp_path / "names.txt").write_bytes(names)
        return [tmp_path / "part.npy", "--names", tmp_path / "names.txt"]

    return write


def test_vectors_of_an_unnamed_model_take_items_and_vectors_only(save, photos, tmp_path):
    vectors, labels = made.embeddings(40_000, 64, noise=0.4)
    names = "".join(f"{label}-{row}\n" for row, label in enumerate(labels)).encode()
    collection = tmp_path / "collection"
    flyrank("import", collection, *save(7 * vectors.astype(np.float64), names))
    assert status(collection)["codes"] == "cells2"
    with serve(collection) as client:
        found = names_of(client.search(positives=[{"vector": vectors[123].tolist()}]))
        assert found[0] == f"{labels[123]}-123"
        assert all(name.startswith(f"{labels[123]}-") for name in found)
        for query in ({"text": "dog"}, {"positives": [upload(photos / "red-000.jpg")]}):
            assert "without --model" in client.request("POST", "/v1/search", query).body.decode()
        assert client.request("GET", "/v1/items/1/file").status == 404

        with client.live(positives=[{"item": 5}], negatives=[{"item": 6}]) as (path, _):
            cuts = [0, 100, 150, 1000, 10_000, 20_000, 30_000, 40_000]
            served = []
            for start, end in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
                page = client.call("GET", f"{path}/results?offset={start}&limit={end - start}")
                served += items_of(page)
            assert sorted(served) == [item for item in range(1, 40_001) if item != 6]

        flyrank("import", collection, *save(-vectors[:1], b"opposite"))
        assert (
            names_of(client.search(positives=[{"vector": (-vectors[0]).tolist()}]))[0] == "opposite"
        )
    assert "pictures need another --collection" in refusal("index", collection, photos)


def test_with_a_model_they_join_its_collection_and_answer_text(
    save, collection, tiny_model, photos
):
    # A name is only a name, even if a file has it.
    arguments = save(made.embeddings(1)[0], bytes(photos / "red-000.jpg"))
    assert "say so with --model" in refusal("import", collection, *arguments)
    flyrank("import", collection, *arguments, "--model", tiny_model)
    results = json.loads(flyrank("search", collection, "red", "--json").stdout)["results"]
    assert [result["item"] for result in results if "signature" not in result] == [91]
    assert "have 5 dimensions" in refusal("import", collection, *save(np.ones((1, 5))))


def test_importing_again_adds_nothing_but_another_file_of_the_same_name_does(save, tmp_path):
    vectors, collection = made.embeddings(20, 8)[0], tmp_path / "collection"
    assert flyrank("import", collection, *save(vectors[:10])).stdout == "10 new, 0 already there.\n"
    assert flyrank("import", collection, *save(vectors[:10])).stdout == "0 new, 10 already there.\n"
    assert flyrank("import", collection, *save(vectors[10:])).stdout == "10 new, 0 already there.\n"
    np.testing.assert_allclose(Follower(collection).latest().vectors, vectors, atol=1e-3)


def spoiled(value):
    vectors = np.ones((5000, 4), np.float32)
    vectors[4500] = value
    return vectors


@pytest.mark.parametrize(
    ("vectors", "names", "cause"),
    [
        (spoiled(np.nan), None, "Row 4500 of"),
        (spoiled([1, np.inf, 1, 1]), None, "NaN or infinity"),
        (spoiled(0), None, "all zeros"),
        (np.ones(4), None, "shape (4,)"),
        (np.ones((0, 4)), None, "shape (0, 4)"),
        (np.array([["a"] * 4]), None, "numbers"),
        (np.array([[{}] * 4]), None, "not a whole .npy file"),
        (np.ones((2, 3)), None, "have 3 dimensions"),
        (np.ones((2, 4)), b"one", "has 1 names"),
        (np.ones((2, 4)), b"twin\ntwin", "'twin', for row 1"),
        (np.ones((2, 4)), b"new\nkept", "already has another vector"),
        (np.ones((2, 4)), b"one\n\ntwo", "Line 2"),
        (np.ones((2, 4)), "one\ntwo".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_import_names_its_cause_and_changes_nothing(save, tmp_path, vectors, names, cause):
    collection = tmp_path / "collection"
    flyrank("import", collection, *save(np.eye(1, 4), b"kept"))
    assert cause in refusal("import", collection, *save(vectors, names))
    rows = Follower(collection).latest()
    assert rows.vectors.tolist() == [[1, 0, 0, 0]]
    assert rows.layout.vectors(rows.manifest).stat().st_size == 8


@pytest.mark.parametrize(
    "names",
    [b"\xef\xbb\xbfa b\r\n\xc3\xa9\r\n", b"a b\r\xc3\xa9", b"a b \n\xc3\xa9\n\n\n"],
    ids=["windows", "old mac", "padded"],
)
def test_names_as_people_save_them(save, names):
    vectors, _, path = save(np.eye(2), names)
    assert next(Import(vectors, path)._chunks())[2] == [b"a b", "é".encode()]
    with pytest.raises(BadInput, match="cannot be read"):
        Import(vectors, path.with_name("missing"))


def test_names_may_come_from_a_pipe(save, tmp_path):
    arguments = "import", tmp_path / "collection", *save(np.eye(2)), "--names", "/dev/stdin"
    for wrong in ("", "a", "a\nb\nc"):
        assert "names, and" in flyrank(*arguments, input=wrong, check=False).stderr
        assert status(tmp_path / "collection")["items"] == 0
    assert flyrank(*arguments, input="a\nb").stdout == "2 new, 0 already there.\n"


def test_a_refused_first_import_ties_the_collection_to_nothing(save, photos, tiny_model, tmp_path):
    refusal("import", tmp_path / "collection", *save(spoiled(np.nan)))
    flyrank("index", tmp_path / "collection", photos, "--model", tiny_model)
    assert status(tmp_path / "collection")["items"] == 90
