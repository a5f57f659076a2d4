"""Indexing and serving on Ray, and SQLite on a shared file system."""

import fcntl
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest

from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.rows import Follower
from support import made, videos
from support.cluster import cluster
from support.pipeline import command, flyrank, is_alive, refusal, serve, settled, upload, wait_for

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def ray():
    with cluster() as started:
        yield started


def content(collection):
    with closing(sqlite3.connect(Layout(collection).catalogue)) as database:
        tables = "items", "files", "videos", "removed"
        return [
            database.execute(f"SELECT * FROM {name} ORDER BY 1, 2").fetchall() for name in tables
        ]


def running_on(ray, node, word):
    found = []
    for process in ray.processes(node):
        with suppress(psutil.Error):
            found += [process] * (word in process.cmdline())
    return found


def rows_in(collection):
    return Layout(collection).manifest.exists() and Layout(collection).read_manifest().rows


def test_ray_indexes_what_one_machine_does_though_a_node_and_the_driver_die(
    ray, index, tiny_model, tmp_path
):
    folder = made.write_photos(tmp_path / "photos", 2500)
    shutil.copy(folder / "red-000.jpg", folder / "copy.jpg")
    (folder / "broken.jpg").write_bytes(b"\xff\xd8\xff no more")
    videos.write(folder / "film.mp4", videos.frames_of([(videos.shot(n), 2) for n in range(3)]))
    index(folder, into="alone")

    collection, node = tmp_path / "on-ray", ray.add_node()
    arguments = folder, "--model", tiny_model, "--ray", ray.address
    with subprocess.Popen(command("index", collection, *arguments)) as driver:
        try:
            wait_for(
                lambda: running_on(ray, node, "flyrank.indexer.decoder"), "work on the node", 200
            )
            ray.kill(node)
            before = rows_in(collection)
            wait_for(lambda: rows_in(collection) > before + 200, "work to go on", 200)
        finally:
            driver.kill()
    assert 0 < (kept := rows_in(collection)) < Follower(tmp_path / "alone").latest().count

    node = ray.add_node()
    done = flyrank("index", collection, *arguments)
    assert int(done.stdout.splitlines()[-1].split()[0].replace(",", "")) <= 2501 - (kept - 6)
    assert "Skipped" in done.stdout
    assert content(collection) == content(tmp_path / "alone")
    assert np.array_equal(
        *(Follower(each).latest().vectors for each in (collection, tmp_path / "alone"))
    )
    assert not [*(collection / "derived").glob("known-*")]
    ray.kill(node)


def test_ray_places_the_workers_and_brings_them_back_after_a_node_dies(ray, collection, photos):
    query = {"text": "red", "positives": [upload(photos / "blue-002.jpg")], "keep": False}
    with serve(collection) as client:
        expected = client.search(**query)["results"]
    node = ray.add_node()
    with serve(collection, "--ray", ray.address, "--shards", 3, "--fetchers", 1) as client:
        assert client.search(**query)["results"] == expected
        assert sorted(client.processes()) == ["gateway", "indexer"]
        workers = {name: psutil.Process(w["pid"]) for name, w in client.status()["workers"].items()}
        del workers["indexer"]
        assert 0 < len(lost := running_on(ray, node, "run")) < len(workers) == 6
        for worker in workers.values():
            assert not [each for each in worker.open_files() if "sqlite" in each.path]
            assert not [each for each in worker.net_connections() if each.status == "LISTEN"]

        workers["ranker-1"].kill()  # a process alone, and then a whole node
        assert client.search(**query)["results"] == expected
        ray.kill(node)
        with client.live(**query) as (_, rankings):
            last = settled(rankings)
        assert (last["results"], "error" in last) == (expected, False)
        assert not any(map(is_alive, lost))
        workers = [psutil.Process(each["pid"]) for each in client.status()["workers"].values()]
    wait_for(lambda: not any(map(is_alive, workers)), "the workers to end with the server")


def test_what_cannot_work_on_ray_is_refused_by_its_cause(ray, collection):
    assert "running cluster's HOST:PORT" in refusal(
        "index",
        collection,
        made.write_photos(collection.with_name("more"), 1, 400),
        "--ray",
        "local",
    )
    done = flyrank("serve", collection, "--port", 0, "--ray", "10.99.0.9:1", check=False)
    assert (done.returncode, "cannot be joined" in done.stderr) == (1, True)


def test_a_collections_databases_are_open_on_one_machine_at_a_time(collection):
    (other := collection / "hosts/another-boot.host").write_text("gpu-7")
    with other.open() as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        for verb in "status", "index", "concept list":
            assert "in use on another machine (gpu-7)" in refusal(verb, collection, code=1)
    flyrank("status", collection)
    (own,) = (collection / "hosts").glob("*.host")
    with serve(collection), own.open() as probe, pytest.raises(BlockingIOError):
        fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
