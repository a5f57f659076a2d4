"""Labels are the user's own work: each way in which they could be lost."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.sheets.labels import read_labels
from flyrank_protocol.errors import BadInput
from support import made, videos
from support.pipeline import flyrank, frozen, items_of, names_of, refusal, serve, settled, upload

STORED = Path(__file__).with_name("stored")


def listed(collection):
    return json.loads(flyrank("concept list", collection, "--json").stdout)


def labels_of(client, concept):
    with client.live(concept=concept, keep=False) as (path, rankings):
        settled(rankings)
        return {Path(e["title"]).name: e for e in client.call("GET", path)["labels"]}


def test_a_confirmed_label_survives_the_death_of_every_process(collection, photos):
    picture = upload(photos / "blue-002.jpg") | {"title": "mine.jpg", "crop": [0, 0, 1, 0.5]}
    with serve(collection) as client:
        expected = client.search(text="dog", positives=[{"item": 4}, picture], unwanted=["snow"])
        path = f"/v1/queries/{client.call('POST', '/v1/queries', {'text': 'dog'})['query']}"
        assert listed(collection) == []
        with frozen(client.worker("featurizer")):
            change = {"tick": [{"item": 4}, picture], "unwanted": ["snow"]}
            draft = client.call("PATCH", path, change)["concept"]
            server = client.supervisor()
            for process in [server, *server.children(recursive=True)]:
                process.kill()
    assert [(each["name"], each["ticks"]) for each in listed(collection)] == [(None, 2)]
    with serve(collection) as client:
        assert client.search(concept=draft)["results"] == expected["results"]


def test_two_windows_keep_each_others_labels_and_names_are_checked(server):
    with server.live(text="dog", positives=[{"item": 1}]) as (one, _):
        concept = server.call("POST", f"{one}/save", {"name": " our/dog  🐕 "})
        assert concept["name"] == "our/dog 🐕"
        with server.live(concept="our/dog 🐕") as (other, _):
            server.call("PATCH", other, {"tick": [{"item": 2}], "cutoff": 0.5})
            server.call("PATCH", one, {"cross": [{"item": 3}], "text": "red dog"})
            assert server.call("GET", one)["edited"]
            assert server.call("GET", f"/v1/concepts/{concept['concept']}")["query"] == {
                "text": "dog"
            }
            for path in (other, one):
                server.call("POST", f"{path}/save", {"name": "our/dog 🐕"})
        file = server.call("GET", "/v1/concepts/our%2Fdog%20%F0%9F%90%95")
        assert file["query"] == {"text": "red dog"}
        assert [label["positive"] for label in file["labels"]] == [True, True, False]
        with server.live(text="cat") as (third, _):
            for name, status in ("our/dog 🐕", 409), ("  ", 400):
                assert server.request("POST", f"{third}/save", {"name": name}).status == status
        server.call("DELETE", f"/v1/concepts/{concept['concept']}")
        assert server.request("POST", "/v1/search", {"concept": "our/dog 🐕"}).status == 404
        draft = server.call("PATCH", one, {"tick": [{"item": 5}]})["concept"]
        assert len(labels_of(server, draft)) == 3


def test_a_full_disk_refuses_a_label_and_keeps_the_others(indexed, mount, tmp_path):
    disk = mount(tmp_path / "disk", "8m")
    with (
        serve(shutil.copytree(indexed, disk / "collection")) as client,
        client.live(positives=[{"item": 1}]) as (path, _),
    ):
        with open(disk / "filler", "wb", 0) as filler:
            filler.write(bytes(2**23))
        reply = client.request("PATCH", path, {"tick": [{"item": 2}]})
        assert (reply.status, "disk is full" in reply.body.decode()) == (503, True)
        assert len(client.call("GET", path)["labels"]) == 1
        (disk / "filler").unlink()
        draft = client.call("PATCH", path, {"tick": [{"item": 3}]})["concept"]
        assert {label["item"] for label in labels_of(client, draft).values()} == {1, 3}


def test_labels_follow_renames_and_a_re_index_and_show_what_is_new(index, tmp_path):
    folder, collection = made.write_photos(tmp_path / "photos", 30), tmp_path / "collection"
    videos.write(folder / "reel.mp4", videos.frames_of([(videos.shot(n), 2) for n in range(3)]))
    index(folder)
    rows = "red-000.jpg,,yes\nred-003.jpg,,1\nblue-002.jpg,,no\nreel.mp4,0:00:03,no\nreel.mp4,,no"
    (tmp_path / "labels.csv").write_text(f"path,start,label\n{rows}\n")
    with serve(collection) as client:
        done = flyrank("concept teach", collection, "reds", "--labels", tmp_path / "labels.csv")
        assert "Line 6: 'reel.mp4' is a video of several moments" in done.stderr
        assert "2 ticks, 2 crosses" in done.stdout
        made.write_photos(folder, 3, first=300)
        index(folder)
        new = {"concept": "reds", "filter": {"new": True}}
        assert names_of(client.search(**new))[0] == "red-300.jpg"
        assert len(client.search(**new)["results"]) == 3
        assert client.search(concept="reds", show="matches", cutoff=-9)["matches"]["new"] == 3
        flyrank("concept seen", collection, "reds")
        assert client.search(**new)["results"] == []
    (folder / "red-000.jpg").unlink()
    (folder / "blue-002.jpg").rename(folder / "renamed.jpg")
    for path in collection.iterdir():
        if not path.name.startswith("concepts.sqlite"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "reds" in flyrank("concept list", collection).stdout
    index(folder.rename(tmp_path / "moved"), "--sample-seconds", 0.3)
    with serve(collection) as client:
        labels, ranking = labels_of(client, "reds"), client.search(concept="reds")
        assert {name for name, label in labels.items() if "item" not in label} == {"red-000.jpg"}
        assert ranking["examples"] == {"used": 4, "pending": 0, "failed": []}
        assert "renamed.jpg" not in names_of(ranking)
        starts = [each["start"] for each in ranking["results"] if "start" in each]
        assert sorted(round(start) for start in starts) == [0, 4]


def test_a_concept_moves_to_another_model_and_a_backup_replaces_nothing(
    collection, photos, tmp_path
):
    words = ["red", "--like", photos / "red-006.jpg", "--tick", 1, "--tick", 90, "--cross", 2]
    flyrank("concept teach", collection, "reds", *words, "--folder", photos)
    flyrank("concept backup", collection, backup := tmp_path / "all.jsonl")
    assert "exists" in refusal("concept backup", collection, backup)
    flyrank("concept import", collection, backup)
    assert len(listed(collection)) == 1

    other, model = tmp_path / "other", made.write_tiny_model(tmp_path / "model", seed=1)
    flyrank("index", other, made.write_photos(tmp_path / "some", 20), "--model", model)
    with serve(other) as client:
        flyrank("concept teach", other, "reds", "tram")
        for _ in range(2):
            (added,) = client.call("POST", "/v1/concepts", backup.read_bytes())["concepts"]
            assert added["name"] == "reds (2)"
        assert "filter is left out" in client.search(concept="reds (2)")["notes"][0]
        states = {name: label["state"] for name, label in labels_of(client, "reds (2)").items()}
        assert states == {
            **dict.fromkeys(["red-006.jpg", "red-000.jpg"], "used"),
            **dict.fromkeys(["blue-089.jpg", "green-088.jpg"], "failed"),
        }
        flyrank("concept teach", other, "reds (2)", "--cross", 3)
        kept = client.call("GET", "/v1/concepts/reds%20(2)")
        assert (len(kept["labels"]), kept["query"]["filter"]) == (5, {"folders": [str(photos)]})


def test_another_collections_item_of_the_same_name_is_not_taken_for_it(tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(f"{row}.jpg" for row in range(50)))
    for seed in (0, 1):
        np.save(tmp_path / "v.npy", made.embeddings(50, seed=seed)[0])
        flyrank(
            "import", tmp_path / f"{seed}", tmp_path / "v.npy", "--names", tmp_path / "names.txt"
        )
    flyrank("concept teach", tmp_path / "0", "first", "--tick", 1)
    flyrank("concept export", tmp_path / "0", "first", tmp_path / "first.jsonl")
    flyrank("concept import", tmp_path / "1", tmp_path / "first.jsonl")
    assert "no vector of this model" in refusal("search", tmp_path / "1", "--concept", "first")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda line: line + line[:-20], "Line 2 of"),
        (lambda line: line.replace(b'"version":1', b'"version":2'), "upgrade flyrank"),
        (lambda _: b"path,label\n", "Line 1 of"),
        (lambda _: b"\n", "no concept in"),
    ],
)
def test_a_bad_file_imports_nothing(collection, tmp_path, damage, cause):
    (tmp_path / "bad.jsonl").write_bytes(damage((STORED / "concepts-1/dogs.jsonl").read_bytes()))
    assert cause in refusal("concept import", collection, tmp_path / "bad.jsonl")
    assert listed(collection) == []


def test_concepts_of_version_1_open_as_a_store_and_as_a_file(collection, tmp_path):
    shutil.copy(STORED / "concepts-1/concepts.sqlite", collection)
    content = (STORED / "concepts-1/dogs.jsonl").read_bytes()
    (tmp_path / "windows.jsonl").write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    flyrank("concept import", collection, tmp_path / "windows.jsonl")
    flyrank("concept backup", collection, tmp_path / "again.jsonl")
    assert json.loads((tmp_path / "again.jsonl").read_bytes()) == json.loads(content)
    with serve(collection) as client:
        ranking = client.search(concept="dogs")
    assert (ranking["examples"]["used"], len(items_of(ranking))) == (3, 89)
    assert os.stat(collection).st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("path,note\nred-000.jpg,yes", "no column called label"),
        ("path,label\nred-000.jpg,dog", "'dog' on line 2"),
        ("path;label\nred-000.jpg;1\nRED-000.JPG;0", "Lines 2 and 3 differ"),
        ("path,label\nother.jpg,1", "line 2: 'other.jpg' matches nothing"),
        ("path,start,label\nred-000.jpg,soon,1", "'soon' on line 2"),
    ],
)
def test_a_sheet_of_labels_that_is_unclear_is_refused(indexed, sheet, cause):
    with closing(Catalogue(Layout(indexed))) as catalogue, pytest.raises(BadInput, match=cause):
        read_labels(catalogue, sheet.encode(), "utf-8")


def test_a_concept_cannot_be_taught_past_what_can_be_read_back(server, tmp_path):
    flyrank(
        "concept teach", server.collection, "many", "red", *(f"--not=word {n}" for n in range(50))
    )
    assert "up to 50" in refusal("concept teach", server.collection, "many", "--not", "one more")
    flyrank("concept backup", server.collection, tmp_path / "backup.jsonl")


def test_words_that_are_left_out_are_noted_beside_a_filter_that_works(collection, tmp_path):
    flyrank("concept teach", collection, "reds", "red", "--tick", 1, "--kind", "photo")
    flyrank("concept export", collection, "reds", file := tmp_path / "reds.jsonl")
    np.save(tmp_path / "vectors.npy", np.eye(4))
    flyrank("import", other := tmp_path / "other", tmp_path / "vectors.npy")
    flyrank("concept import", other, file)
    with serve(other) as client:
        (note,) = client.search(concept="reds", positives=[{"item": 1}])["notes"]
    assert "words are left out" in note
