import json
import os
import resource
import shutil
import subprocess
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Follower
from flyrank.core.models import source
from flyrank.indexer import decoders
from flyrank.indexer.writer import open_writer
from support import made
from support.pipeline import command, flyrank, names_of, refusal, serve, status, wait_for


def contents(collection):
    """Each searchable path's item and vector."""
    rows = Follower(collection).latest()
    catalogue = Catalogue(rows.layout)
    kept = np.arange(rows.manifest.rows) if rows.kept is None else np.flatnonzero(rows.kept)
    found = {
        os.fsdecode(path): (int(rows.items[row]), rows.vectors[row].tobytes())
        for row in kept
        for path in catalogue.paths(int(rows.items[row]))
    }
    catalogue.close()
    assert len({item for item, _ in found.values()}) == rows.count
    return found


@pytest.fixture
def index(tmp_path, tiny_model):
    def run(*folders, into="collection", **options):
        return flyrank("index", tmp_path / into, *folders, "--model", tiny_model, **options)

    return run


def test_newest_files_come_first(index, photos, tmp_path):
    done = index(photos)
    assert done.stdout == "90 new, 0 moved or copied, 0 unchanged, 0 gone, 0 skipped.\n"
    assert "90 of 90 files" in done.stderr
    found = contents(tmp_path / "collection")
    by_item = sorted(found, key=lambda path: found[path][0])
    assert by_item == sorted(found, key=os.path.getmtime, reverse=True)


def test_a_second_run_does_only_what_changed(index, tmp_path):
    folder = made.write_photos(tmp_path / "photos", 6)
    index(folder)
    before = contents(tmp_path / "collection")
    assert index(folder).stdout.startswith("0 new, 0 moved or copied, 6 unchanged, 0 gone")

    (folder / "red-000.jpg").rename(folder / "moved.JPG")
    shutil.copy(folder / "green-001.jpg", folder / "copy.jpg")
    (folder / "blue-002.jpg").unlink()
    made.picture("blue", 99).save(folder / "red-003.jpg")
    assert index(folder).stdout.startswith("1 new, 2 moved or copied, 3 unchanged, 2 gone")
    after = contents(tmp_path / "collection")
    assert set(after) == set(map(str, folder.iterdir()))
    assert after[f"{folder}/moved.JPG"] == before[f"{folder}/red-000.jpg"]
    assert after[f"{folder}/copy.jpg"] == before[f"{folder}/green-001.jpg"]
    assert after[f"{folder}/red-003.jpg"][0] == 7
    assert len(flyrank("search", tmp_path / "collection", "red").stdout.splitlines()) == 5


def test_bad_files_are_listed_with_reasons_and_stop_nothing(index, tmp_path):
    folder = made.write_photos(tmp_path / "photos", 3)
    (folder / "words.jpg").write_text("not a picture")
    (folder / "cut.jpg").write_bytes((folder / "red-000.jpg").read_bytes()[:700])
    (folder / "dangling.png").symlink_to("nowhere")
    (folder / "loop").symlink_to(folder)
    (folder / "notes.txt").write_text("passed over")
    os.mkfifo(folder / "pipe.jpg")
    *skips, summary = index(folder).stdout.splitlines()
    assert summary == "3 new, 0 moved or copied, 0 unchanged, 0 gone, 3 skipped."
    reasons = ["cut.jpg: a damaged", "dangling.png: cannot be read", "words.jpg: not a JPEG"]
    assert all(reason in line for reason, line in zip(reasons, skips, strict=True))
    assert flyrank("status", tmp_path / "collection").stdout.splitlines()[-3:] == skips

    made.picture("red", 50).save(folder / "words.jpg")
    assert index(folder).stdout.endswith(
        "1 new, 0 moved or copied, 4 unchanged, 0 gone, 2 skipped.\n"
    )


def test_odd_names_come_back_as_they_are(index, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    paths = [folder / name for name in (os.fsdecode(b"caf\xe9.jpg"), "-'雪\" 🚋.jpg")]
    for number, path in enumerate(paths):
        path.write_bytes(made.encoded(made.picture("red", number)))
    index(folder)
    printed = flyrank("search", tmp_path / "collection", "red").stdout.splitlines()
    assert sorted(printed) == sorted(map(str, paths))


def test_a_file_that_hangs_or_kills_its_decoder_costs_only_itself(
    photos, tiny_model, tmp_path, monkeypatch
):
    os.mkfifo(pipe := tmp_path / "pipe.jpg")  # opening it blocks for ever
    spec, good = source.describe(str(tiny_model)), bytes(photos / "red-000.jpg")
    send = decoders.Connection.send_bytes

    def send_and_misbehave(connection, path):
        send(connection, path)
        trouble = next(troubles)
        monkeypatch.setattr(decoders, "_SECONDS_A_FILE", 1 if trouble == "hang" else 60)
        for child in psutil.Process().children() if trouble == "crash" else []:
            if decoders.__name__ in child.cmdline():
                child.kill()

    troubles = iter(["hang", None, "crash", None])
    monkeypatch.setattr(decoders.Connection, "send_bytes", send_and_misbehave)
    hung, one, crashed, two = decoders.decode_all([bytes(pipe), good] * 2, spec, 1, 1)
    assert (hung.reason, crashed.reason) == ("took over 1 s to decode", "crashed the decoder")
    assert len(one.pixels) == 32 * 32 * 3
    assert one == two


def test_after_a_kill_it_resumes_and_ends_like_a_clean_run(index, tiny_model, tmp_path):
    folder, collection = made.write_photos(tmp_path / "photos", 1500), tmp_path / "collection"
    with subprocess.Popen(command("index", collection, folder, "--model", tiny_model)) as indexer:
        manifest = collection / "manifest.json"
        wait_for(lambda: manifest.exists() and json.loads(manifest.read_text())["rows"], "a commit")
        indexer.kill()
    kept = status(collection)["items"]
    assert 0 < kept < 1500
    with next((collection / "vectors").glob("*.float16")).open("ab") as vectors:
        vectors.write(b"half a row")
    assert index(folder).stdout.startswith(
        f"{1500 - kept:,} new, 0 moved or copied, {kept} unchanged"
    )
    assert "/s, 0:00:00 left" in index(folder, into="clean").stderr
    assert contents(collection) == contents(tmp_path / "clean")


def test_a_kill_between_catalogue_and_manifest_is_rolled_forward(collection, index, tmp_path):
    earlier = (collection / "manifest.json").read_bytes()
    index(folder := made.write_photos(tmp_path / "more", 3, first=500))
    whole = contents(collection)
    (collection / "manifest.json").write_bytes(earlier)
    assert status(collection)["items"] == 90
    assert index(folder).stdout.startswith("0 new")
    assert contents(collection) == whole


def test_a_disk_that_takes_no_more_gets_one_sentence_and_loses_nothing(collection, index, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    before, folder = contents(collection), made.write_photos(tmp_path / "more", 500, first=500)
    done = index(folder, check=False, preexec_fn=limit_file_size)
    assert done.returncode == 1
    assert "cannot be written" in done.stderr.splitlines()[-1]
    assert contents(collection).items() >= before.items()
    index(folder)
    assert status(collection)["items"] == 590


def test_a_server_answers_before_indexing_and_follows_it(tiny_model, photos, tmp_path):
    collection = tmp_path / "collection"
    flyrank("index", collection, made.write_photos(tmp_path / "one", 1, 500), "--model", tiny_model)
    (tmp_path / "one" / "blue-500.jpg").rename(tmp_path / "away.jpg")
    with ExitStack() as stack, ExitStack() as lock:
        writer = lock.enter_context(open_writer(collection))  # this holds the server's indexer back
        writer.drop_files([bytes(tmp_path / "one" / "blue-500.jpg")])
        writer.commit()
        client = stack.enter_context(serve(collection, photos))
        _, rankings = stack.enter_context(client.live(text="tram", k=1000))
        empty = next(rankings)
        assert (empty["settled"], empty["results"]) == (True, [])
        lock.close()
        assert "blue-089.jpg" in names_of(next(rankings))
        state = client.wait_until_indexed()
        assert (state["items"], state["indexing"]["done"], state["indexing"]["total"]) == (
            90,
            90,
            90,
        )
        assert str(tmp_path / "one") in state["indexing"]["problem"]


def test_a_folder_that_is_away_keeps_its_items(index, tmp_path):
    index(folder := made.write_photos(tmp_path / "mount", 3))
    for photo in list(folder.iterdir()):
        photo.unlink()
    assert "holds no pictures" in refusal("index", tmp_path / "collection", folder)
    with serve(tmp_path / "collection") as client:
        assert client.wait_until_indexed()["items"] == 3
        assert (
            "out of reach" in client.request("GET", "/v1/items/1/file").json()["error"]["message"]
        )


@pytest.mark.parametrize("verb", ["index", "serve"])
def test_folders_that_cannot_be_indexed_are_refused(verb, photos, tmp_path):
    collection = tmp_path / "collection"
    assert "does not exist" in refusal(verb, collection, photos, tmp_path / "missing")
    assert "holds no pictures" in refusal(verb, collection, tmp_path)
    assert "is a file" in refusal(verb, collection, photos / "red-000.jpg")
    assert "auto, cpu, cuda" in refusal(verb, collection, photos, "--device", "abacus")
    assert not collection.exists()


def test_another_model_a_newer_format_and_a_strangers_folder_are_refused(
    collection, photos, tiny_model, tmp_path
):
    other = made.write_tiny_model(tmp_path / "other", seed=1)
    for verb, argument in (("index", photos), ("search", "red"), ("serve", "--port=0")):
        line = refusal(verb, collection, argument, "--model", other)
        assert f"made with {tiny_model}, not with {other}" in line
    assert "holds other things" in refusal("index", other, photos, "--model", tiny_model)
    manifest = json.loads((collection / "manifest.json").read_text())
    (collection / "manifest.json").write_text(json.dumps(manifest | {"format": 2}))
    assert "has format 2" in refusal("status", collection)
    assert "no collection in" in refusal("status", tmp_path / "nothing")


def test_a_hidden_folder_added_by_name_survives_its_parents_scan(index, tmp_path):
    outer = made.write_photos(tmp_path / "outer", 2)
    index(hidden := made.write_photos(outer / ".hidden", 3, first=10))
    assert index(outer).stdout.startswith("2 new, 0 moved or copied, 0 unchanged, 0 gone")
    shutil.rmtree(hidden)
    assert "3 gone" in index(outer).stdout


def test_dates_centuries_away_stop_nothing(index, tmp_path):
    folder = made.write_photos(tmp_path / "photos", 2)
    os.utime(folder / "red-000.jpg", (0, 15e9))
    os.utime(folder / "green-001.jpg", (0, -11_644_473_600))
    assert index(folder).stdout.startswith("2 new")
    assert "2 unchanged" in index(folder).stdout
