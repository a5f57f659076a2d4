import json
import os
import shutil
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest

from flyrank.core.collection.choice import PUBLISHED, Kind
from flyrank_protocol import api
from flyrank_protocol.client import connect
from support import made
from support.pipeline import flyrank, refusal, serve, status

VECTORS, CLASSES = made.embeddings(9000, 64, classes=8)
ROWS = 5000


def add(collection, start, end):
    """In a folder for each class."""
    np.save(file := collection.with_name("part.npy"), VECTORS[start:end])
    names = "".join(f"class-{CLASSES[row]}/{row}.jpg\n" for row in range(start, end))
    file.with_suffix(".txt").write_text(names)
    flyrank("import", collection, file, "--names", file.with_suffix(".txt"))


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    add(collection := tmp_path_factory.mktemp("imported") / "collection", 0, ROWS)
    return collection


@pytest.fixture
def own(imported, tmp_path):
    return shutil.copytree(imported, tmp_path / "collection")


@pytest.fixture(scope="module")
def running(imported, tmp_path_factory):
    """One server, which follows each change of its codes."""
    collection = shutil.copytree(imported, tmp_path_factory.mktemp("recoded") / "collection")
    with serve(collection) as server, connect(collection) as client:
        yield server, client, client.search(**QUERY).results


QUERY = {"like": np.flatnonzero(CLASSES == 3)[:5] + 1, "unlike": [2001, 2002], "k": 50}


def test_every_kind_is_known():
    assert set(get_args(Kind)) == {"cells2", "exact", *PUBLISHED}


@pytest.mark.parametrize(
    ("options", "row_bytes"),
    [
        ("pq4", 16),
        ("pq8", 8),
        ("ivfpq", 9),
        ("frame1024", 128),
        ("frame2048", 256),
        ("itq", 8),
        ("autoencoder --bits 16", 2),
        ("laplacian --bits 16 --labels folders", 2),
        ("ilh --bits 24 --labels folders", 3),
        ("ilh --bits 32 --labels folders --circulant", 4),
        ("cbe", 8),
        ("circulant --bits 16", 2),
        ("exact", 128),
    ],
)
def test_a_running_server_serves_each_kind_of_code(running, options, row_bytes):
    server, client, exact = running
    ranker = server.worker("ranker")
    printed = flyrank("recode", server.collection, "--codes", *options.split()).stdout
    state = client.status()
    assert (state.codes, state.row_bytes) == (options.split()[0], row_bytes)
    assert f"{state.codes}, with {row_bytes} bytes a row" in printed
    found = client.search(**QUERY).results
    assert len(set(found) & set(exact)) >= 48  # with their exact scores
    assert server.worker("ranker") == ranker


@pytest.mark.parametrize("kind", ["pq8", "ivfpq", "frame1024"])
def test_without_rescoring_the_codes_alone_rank_filter_and_page(running, kind):
    server, client, exact = running
    flyrank("recode", server.collection, "--codes", kind, "--no-rescore")
    with client.open(**QUERY, keep=False) as live:
        found, weights = live.settled().results, live.weights()
        assert set(found).isdisjoint(exact)
        assert len({each.item for each in found} & {each.item for each in exact}) > 15
        true = VECTORS[[each.item - 1 for each in found]] @ weights.w + weights.b
        assert np.abs(true - [each.score for each in found]).mean() < 0.2
        paged = [each.item for offset in range(0, ROWS, 1700) for each in live.page(offset, 1700)]
        assert sorted(paged) == [item for item in range(1, ROWS + 1) if item not in (2001, 2002)]
        live.change(filter=api.Filter(folders=("class-5",)), k=10_000)
        inside = set(np.flatnonzero(CLASSES[:ROWS] == 5) + 1) - {2001, 2002}
        assert {each.item for each in live.settled().results} == inside


@pytest.mark.parametrize("kind", ["pq8", "itq"])
def test_the_choice_lasts_through_new_rows_and_the_loss_of_its_files(own, kind):
    def coded():
        return json.loads((own / "manifest.json").read_text())["codes"]

    vectors = next((own / "vectors").glob("*.float16")).read_bytes()
    flyrank("recode", own, "--codes", kind, "--no-rescore")
    assert next((own / "vectors").glob("*.float16")).read_bytes() == vectors
    with serve(own), connect(own) as client:
        add(own, ROWS, ROWS + 10)
        assert (coded()["rows"], client.search(like=ROWS + 5).results[0].item) == (ROWS, ROWS + 5)
        add(own, ROWS + 10, 8000)
        assert (coded()["rows"], coded()["fitted_rows"]) == (8000, ROWS)
        assert 7777 in [each.item for each in client.search(like=7777).results]
    shutil.rmtree(own / "derived")
    assert flyrank("search", own, "--tick", 7777).stdout.split()[0].endswith("/7776.jpg")
    add(own, 8000, 8010)
    assert (coded()["kind"], coded()["rows"]) == (kind, 8000)
    assert "cells2 codes come once" in flyrank("recode", own, "--codes", "cells2").stdout
    assert list((own / "derived" / "codes").iterdir()) == []


def test_supervised_codes_learn_from_concepts_or_a_column(own, tmp_path):
    assert "saved concepts give 0 labelled items" in refusal("recode", own, "--codes", "ilh")
    with serve(own), connect(own) as client:
        ticks, crosses = (np.flatnonzero(CLASSES == each)[:15] + 1 for each in (0, 1))
        with client.open(like=ticks, unlike=crosses) as live:
            live.save("first")
    flyrank("recode", own, "--codes", "laplacian", "--bits", 8)
    lines = (f"class-{CLASSES[row]}/{row}.jpg,kind {CLASSES[row]}\n" for row in range(300))
    (tmp_path / "kinds.csv").write_text("path,sort\n" + "".join(lines))
    flyrank("annotate", own, tmp_path / "kinds.csv")
    assert "--labels takes sort, folders" in refusal(
        "recode", own, "--codes", "ilh", "--labels", "a"
    )
    assert status(own)["codes"] == "laplacian"
    flyrank("recode", own, "--codes", "ilh", "--labels", "sort")
    assert "ilh, 8 bytes a row" in flyrank("status", own).stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("pq4 --bits 64", "--bits does not apply"),
        ("itq --circulant", "--circulant does not apply"),
        ("cells2 --no-rescore", "--no-rescore does not apply"),
        ("itq --bits 12", "multiple of 8"),
        ("cbe --bits 128", "up to the vectors' 64"),
    ],
)
def test_options_that_do_not_fit_are_refused(imported, options, cause):
    assert cause in refusal("recode", imported, "--codes", *options.split())


def test_too_few_rows_or_a_missing_faiss_change_nothing(indexed, own, tmp_path):
    assert "256 items or more, not 90" in refusal("recode", indexed, "--codes", "itq")
    (tmp_path / "faiss.py").write_text("raise ModuleNotFoundError(name='faiss')")
    without = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    assert "pip install 'flyrank[faiss]'" in refusal("recode", own, "--codes", "pq8", **without)
    assert status(own)["codes"] == "exact"
    flyrank("recode", own, "--codes", "pq8")
    found = flyrank("search", own, "--tick", 7, **without)
    assert "searching exactly" in found.stderr
    assert found.stdout.split()[0].endswith("/6.jpg")


def test_the_default_path_imports_none_of_them():
    script = """import sys, flyrank.ranker.service, flyrank.indexer.service, flyrank.cli.commands
print([name for name in sys.modules if "published" in name or "faiss" in name])"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"[]\n"


def test_published_codes_are_made_anew_when_a_folder_is_forgotten(index, tmp_path):
    kept, gone = (
        made.write_photos(tmp_path / name, 260, first) for name, first in [("a", 0), ("b", 300)]
    )
    index(kept, gone)
    flyrank("recode", collection := tmp_path / "collection", "--codes", "frame1024", "--no-rescore")
    flyrank("forget", collection, gone)
    assert (status(collection)["items"], status(collection)["codes"]) == (260, "frame1024")
    found = flyrank("search", collection, "--like", kept / "blue-101.jpg", "-k", 300).stdout.split()
    assert (len(found), {os.path.dirname(path) for path in found}) == (260, {str(kept)})
    assert all("blue-" in path for path in found[:50])
