"""Kills, full disks and older formats lose nothing."""

import os
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from flyrank.core.collection.manifest import FORMAT, Layout
from support import made, videos
from support.pipeline import flyrank, serve, status
from support.stored import contents, details, everything

# Forks a command for each line that it reads, so that the kills fall on work and not on imports.
FORKER = """if True:
    import os, sys
    from flyrank.cli.main import main
    from flyrank.cli import commands, indexing, progress
    from flyrank.core.models import converted, cpu_tower
    from flyrank.core.models.native import siglip
    from flyrank.indexer import forgetting
    from flyrank.indexer import intake
    intake._COMMIT_SECONDS = 0.01
    for line in sys.stdin:
        if not (child := os.fork()):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            sys.argv[1:] = line.split()
            main()
        print(child, flush=True)
        print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.fixture
def start():
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKER], **options) as forker:

        def run(*arguments):
            """Gives a function that kills the command, and tells whether it was still running."""
            print(*arguments, file=forker.stdin, flush=True)
            child = int(forker.stdout.readline())

            def kill():
                with suppress(ProcessLookupError):
                    os.kill(child, 9)
                ending = int(forker.stdout.readline())
                assert ending in (0, 9)
                return ending == 9

            return kill

        yield run


def first_change(collection):
    """Waits for the manifest to be replaced, far more closely than `wait_for` would."""

    def look():
        with suppress(FileNotFoundError):
            return (collection / "manifest.json").read_bytes()

    before, deadline = look(), time.monotonic() + 60
    while look() == before:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_fifty_kills_end_like_a_clean_run(start, index, tiny_model, tmp_path):
    folder, collection = made.write_photos(tmp_path / "photos", 2500), tmp_path / "collection"
    for number in range(0, 2500, 100):
        shots = map(videos.shot, range(number, number + 30))
        video = videos.write(folder / f"{number}.mp4", shots, rate=1)
        (broken := folder / f"{number}.jpg").write_text("broken")
        for path in (video, broken, shutil.copy(video, folder / f"{number} copy.mp4")):
            os.utime(path, (1e9 + number, 1e9 + number))
    index(folder, into="clean")
    chance, kept = random.Random(0), {}
    for _ in range(50):
        kill = start("index", folder, "--collection", collection, "--model", tiny_model)
        if chance.random() < 0.85 or not kept:
            first_change(collection)
        time.sleep(chance.uniform(0, 0.04))  # the moment of the kill, and no wait for anything
        assert kill()
        now = everything(collection)
        assert all(now[item][1] == vector for item, (_, vector, _) in kept.items())
        kept = now
    assert 100 < len(kept) < 3250
    index(folder)
    assert everything(collection) == everything(tmp_path / "clean")
    assert status(collection) == status(tmp_path / "clean")
    assert not list(collection.rglob("*.draft"))


def test_kills_while_forgetting(start, collection, index, photos, tmp_path):
    before, chance = contents(collection), random.Random(0)
    index(more := made.write_photos(tmp_path / "more", 300, first=100))
    for turn in range(10):
        copy = shutil.copytree(collection, tmp_path / f"copy-{turn}")
        kill = start("forget", more, "--collection", copy)
        first_change(copy)
        time.sleep(chance.uniform(0, 0.02))
        kill()
        assert contents(copy) == before
        flyrank("forget", copy, more, check=False)
        assert contents(copy) == before
        assert sum(path.stat().st_size for path in (copy / "vectors").iterdir()) == 90 * (256 + 8)


def test_a_kill_between_catalogue_and_manifest_is_rolled_forward(collection, index, tmp_path):
    earlier = (collection / "manifest.json").read_bytes()
    index(folder := made.write_photos(tmp_path / "more", 3, first=500))
    whole = contents(collection)
    (collection / "manifest.json").write_bytes(earlier)
    with next((collection / "vectors").glob("*.float16")).open("ab") as vectors:
        vectors.write(b"half a row")
    assert status(collection)["items"] == 90
    assert index(folder).stdout.startswith("0 new")
    assert contents(collection) == whole


def test_a_disk_that_fills_up_loses_nothing(mount, index, tmp_path):
    folder, disk = made.write_photos(tmp_path / "photos", 3000), mount(tmp_path / "disk", "8m")
    (disk / "other").write_bytes(bytes(7_200_000))
    done = index(folder, into="disk/collection", check=False)
    assert done.returncode == 1
    assert "cannot be written" in done.stderr.splitlines()[-1]
    with suppress(OSError), (disk / "more").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    kept = status(collection := disk / "collection")["items"]
    assert 0 < kept < 3000
    assert len(flyrank("search", collection, "red", "-k", 1).stdout.splitlines()) == 1
    (disk / "other").unlink()
    assert index(folder, into="disk/collection").stdout.startswith(f"{3000 - kept:,} new")
    index(folder, into="clean")
    assert everything(collection) == everything(tmp_path / "clean")


def test_files_that_cannot_grow_get_one_sentence_and_lose_nothing(collection, index, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    before, folder = contents(collection), made.write_photos(tmp_path / "more", 900, first=500)
    done = index(folder, check=False, preexec_fn=limit_file_size)
    assert done.returncode == 1
    assert "cannot be written" in done.stderr.splitlines()[-1]
    assert contents(collection).items() >= before.items()
    index(folder)
    assert status(collection)["items"] == 990


def copy_stored(version, to):
    """Each was written by its format's own code: four photos, of which one is deleted and one
    has a copy, a broken file, and two imported rows. From format 2 on, also a video and a sheet."""
    return shutil.copytree(Path(__file__).with_name("stored") / f"format-{version}", to)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_collection_of_each_format_opens_whole(version, tmp_path):
    collection = copy_stored(version, tmp_path / "collection")
    stored = np.fromfile(collection / "vectors" / "000001.float16", np.float16).reshape(-1, 128)
    state, found = status(collection), everything(collection)
    assert (state["skipped"], state["folders"]) == (1, ["/srv/stored/photos"])
    assert {item: [Path(path).name for path in found[item][0]] for item in (1, 2, 4, 5, 6)} == {
        1: ["copy.jpg", "red-000.jpg"],
        2: ["red-003.jpg"],
        4: ["green-001.jpg"],
        5: [],
        6: [],
    }
    assert all(vector == stored[item - 1].tobytes() for item, (_, vector, _) in found.items())
    assert len(found) == len(stored) - 1
    assert {"one", "two"} < details(collection).keys()
    if version >= 2:
        reel = details(collection)["reel.mp4"]
        assert (reel.place.seconds, reel.date, reel.columns["reel"]) == ((1, 2), "1978", 12)


def test_format_1_goes_on_with_no_embedding_and_gains_sizes(index, tiny_model, tmp_path):
    collection = copy_stored(1, tmp_path / "collection")
    folder = made.write_photos(tmp_path / "photos", 4)
    index(folder, into="new")
    with closing(sqlite3.connect(collection / "catalogue.sqlite")) as database, database:
        # The stored photos' hashes depend on the JPEG encoder of the day.
        for name, each in details(tmp_path / "new").items():
            where = "(SELECT item FROM files WHERE CAST(path AS TEXT) LIKE ?)"
            database.execute(
                f"UPDATE items SET key = ? WHERE id = {where}", [each.key, f"%/{name}"]
            )
    (folder / "blue-002.jpg").unlink()
    model = Layout(tmp_path / "new").read_manifest().model
    Layout(collection).write_manifest(replace(Layout(collection).read_manifest(), model=model))
    with serve(collection, folder) as client:
        assert client.wait_until_indexed()["items"] == 5
        assert client.call("GET", "/v1/items/4")["width"] == 96
