import json
import os
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flyrank.core.arrays import widened
from flyrank.core.collection.rows import Follower
from flyrank.indexer.exchange.importing import read_names
from flyrank_protocol.errors import BadInput
from support import made, videos
from support.pipeline import flyrank, items_of, names_of, refusal, serve, status, upload
from support.stored import details, everything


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
        (np.ones((0, 4)), None, "holds no vectors"),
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
    [
        b"\xef\xbb\xbfa b\r\n\xc3\xa9\r\n",
        b"a b\r\xc3\xa9",
        b"a b \n\xc3\xa9\n\n\n",
        b'"a b"\n\xc3\xa9',
    ],
    ids=["windows", "old mac", "padded", "quoted"],
)
def test_names_as_people_save_them(save, names):
    path = save(np.eye(2), names)[2]
    assert list(read_names(path, "utf-8")) == [b"a b", "é".encode()]
    with pytest.raises(BadInput, match="cannot be read"):
        next(read_names(path.with_name("missing"), "utf-8"))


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


def stored_vectors(collection):
    return Follower(collection).latest().vectors


def test_a_clip_retrieval_folder_with_its_metadata_and_thumbnails(photos, tmp_path):
    (root := tmp_path / "images").mkdir()
    for name, content in {"a.jpg": (photos / "red-000.jpg").read_bytes(), "b.jpg": b"key"}.items():
        (root / name).write_bytes(content)
    (root / "link.jpg").symlink_to(photos / "green-001.jpg")
    outside = photos / "blue-002.jpg"
    names = ["a.jpg", ".\\a.jpg", f"{root}/a.jpg", "b.jpg", "link.jpg", "lost.jpg", str(outside)]
    names += [os.path.relpath(outside, root), "x", "y", "z"]
    vectors, output = made.embeddings(11, 8)[0], tmp_path / "output"
    for part in ("img_emb", "text_emb", "metadata"):
        (output / part).mkdir(parents=True)
    for row, name in enumerate(names):
        np.save(output / f"img_emb/img_emb_{row}.npy", vectors[row : row + 1].astype(np.float16))
        np.save(output / f"text_emb/text_emb_{row}.npy", -vectors[row : row + 1])
        table = {
            "image_path": [name],
            "caption": [f"n° {row}"],
            "width": [row + 1],
            "tags": [["a"]],
        }
        pq.write_table(pa.table(table), output / f"metadata/metadata_{row}.parquet")
    collection = tmp_path / "collection"
    assert flyrank("import", collection, output).stdout.splitlines() == [
        "Columns of lists or bytes were left out: tags.",
        "11 new, 0 already there.",
    ]
    np.testing.assert_allclose(stored_vectors(collection), vectors, atol=1e-3)
    again = flyrank("import", collection, output / "img_emb", "--root", root).stdout
    assert again.endswith("No thumbnails for 2 names outside --root.\n0 new, 11 already there.\n")
    with serve(collection) as client:
        item = client.call("GET", "/v1/items/11")
        assert (item["path"], item["width"]) == ("z", 11)
        assert item["columns"] == {"caption": "n° 10", "width": 11}
        for part in ("thumbnail", "file"):
            replies = [client.request("GET", f"/v1/items/{n}/{part}").status for n in range(1, 9)]
            assert replies == [200] * 3 + [404] * 5
    assert flyrank("forget", collection, root).stdout == "Forgot 0 files and 9 items.\n"

    (output / "metadata/metadata_3.parquet").unlink()
    assert "not numbered alike" in refusal("import", collection, output)


def test_shards_of_any_float_type_share_one_names_file(tmp_path):
    vectors = made.embeddings(12, 8)[0]
    brain_floats = (vectors[9:].view(np.uint32) >> 16).astype(np.uint16).view("V2")
    parts = [1e30 * vectors[:3].astype(">f8"), np.asfortranarray(vectors[3:6]), vectors[:0]]
    (folder := tmp_path / "shards").mkdir()
    for number, part in enumerate([*parts, vectors[6:9].astype(np.longdouble), brain_floats], 8):
        np.save(folder / f"part-{number}.npy", part)
    (names := tmp_path / "names.txt").write_text("\n".join("abcdefghijké"), "utf-16")
    flyrank("import", tmp_path / "collection", folder, "--names", names, "--encoding", "utf-16")
    np.testing.assert_allclose(stored_vectors(tmp_path / "collection"), vectors, atol=6e-3)
    assert list(details(tmp_path / "collection")) == list("abcdefghijké")


def test_parquet_of_other_programs(tmp_path):
    vectors, path, collection = made.embeddings(3, 8)[0], tmp_path / "a.parquet", tmp_path / "c"
    table = {
        "id": [7, 8, 9],
        "clip": pa.array((3 * vectors).tolist(), pa.large_list(pa.float64())),
        "date": pa.array([981_173_106_000_000_007, None, None], pa.timestamp("ns")),
        "label": pa.array(["cat", None, "cat"]).dictionary_encode(),
        "score": [0.5, float("nan"), 2],
    }
    pq.write_table(pa.table(table), path, row_group_size=2)
    flyrank("import", collection, path)
    np.testing.assert_allclose(stored_vectors(collection), vectors, atol=1e-3)
    found = details(collection)
    assert (found["7"].date, found["8"].columns) == ("2001-02-03T04:05:06", {})
    assert (found["9"].kind, found["9"].columns) == ("vector", {"label": "cat", "score": 2})

    for change, cause in [
        ({"other": table["clip"]}, "choose one with --vector-column"),
        ({"clip": [1, 2, 3]}, "no column that holds a list"),
        ({"clip": [[1.0] * 8, None, [1.0] * 8]}, "Row 1 of"),
        ({"when": pa.array([2**60] * 3, pa.timestamp("ms"))}, "column 'when'"),
        ({"id": ["a", "", "c"]}, "nothing in 'id'"),
    ]:
        pq.write_table(pa.table(table | change), path)
        assert cause in refusal("import", collection, path)
    path.write_bytes(path.read_bytes()[:-20])
    assert "not a whole Parquet" in refusal("import", collection, path)
    assert details(collection) == found


def test_a_dump_reads_back_whole_and_spares_embedding(index, tiny_model, save, tmp_path):
    folder, one, other = made.write_photos(tmp_path / "photos", 4), tmp_path / "one", tmp_path / "b"
    (folder / "blue-002.jpg").rename(odd := folder / os.fsdecode(b"caf\xe9\n\"'.jpg"))
    os.link(folder / "red-000.jpg", folder / "twin.jpg")
    videos.write(folder / "reel.mp4", map(videos.shot, range(3)), rate=1)
    index(folder, into="one")
    (folder / "red-003.jpg").unlink()
    index(folder, into="one")
    flyrank("import", one, *save(made.embeddings(2)[0]), "--model", tiny_model)
    (sheet := tmp_path / "a.csv").write_text(
        "path,date,kind,reel,aired\nreel.mp4,1978,news,7,1980-01"
    )
    flyrank("annotate", one, sheet)

    dump = tmp_path / "dump.parquet"
    assert flyrank("dump", one, dump).stdout == "8 items written.\n"
    assert "exists" in refusal("dump", one, dump)
    rows = {
        (row["path"].split("/")[-1], row["start"]): row for row in pq.read_table(dump).to_pylist()
    }
    moment, twin = rows["reel.mp4", 1], rows["red-000.jpg", None]
    assert (moment["kind"], moment["end"], moment["date"]) == ("video", 2, "1978")
    assert (moment["column:kind"], moment["reel"]) == ("news", 7)
    assert (twin["copies"], twin["width"]) == ([f"{folder}/twin.jpg"], 96)
    assert twin["date"] == datetime.fromtimestamp(1e9).isoformat()
    assert bytes(odd) in [row["path_bytes"] for row in rows.values()]

    def without_places(collection):
        return [
            (vector, each._replace(place=each.place._replace(has_file=None)))
            for _, vector, each in everything(collection).values()
        ]

    flyrank("import", other, dump)
    assert without_places(other) == without_places(one)
    assert [status(other)[name] for name in ("model", "columns")] == [
        status(one)[name] for name in ("model", "columns")
    ]
    assert flyrank("import", one, dump).stdout == "0 new, 8 already there.\n"
    assert index(folder, into="b").stdout.startswith("0 new, 5 moved or copied")
    assert details(other)["reel.mp4"].date == "1978"
    flyrank("import", tmp_path / "unnamed", *save(made.embeddings(2)[0]))
    assert f"were made with {tiny_model}" in refusal("import", tmp_path / "unnamed", dump)


def test_every_finite_half_widens_as_numpy_widens_it():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.isfinite(halves)
    assert widened(halves[finite]).tobytes() == halves[finite].astype(np.float32).tobytes()
    assert (abs(widened(halves[~finite])) >= 2**16).all()
