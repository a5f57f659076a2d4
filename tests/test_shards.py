"""Several rankers and featurizers answer as one does."""

import json
import shutil
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flyrank.core.arrays import pack_bits
from flyrank.core.codes.codec import NO_ROW
from flyrank.core.runtime import device
from flyrank.gateway.dispatch.shards import Parts
from flyrank.ranker.selector import Question, Selector
from flyrank.ranker.shard import Shard
from flyrank_protocol.errors import BadInput
from flyrank_protocol.messages import Selected
from support import made
from support.pipeline import Client as RunningClient
from support.pipeline import (
    command,
    flyrank,
    items_of,
    refusal,
    running,
    serve,
    settled,
    upload,
    wait_for,
)

NOTHING = np.empty(0, np.int64)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """One ranker and three, on 12,000 rows, which is more than a sample holds. Some are equal."""
    folder = tmp_path_factory.mktemp("pair")
    vectors, classes = made.embeddings(12_000, dimension=32)
    vectors[::7] = vectors[3]
    np.save(folder / "vectors.npy", vectors)
    names = [f"{label}/{row}.jpg" for row, label in enumerate(classes)]
    (folder / "names.txt").write_text("\n".join(names))
    rows = (f"{name},{1900 + row % 90}-01-02,{row % 11}" for row, name in enumerate(names))
    (folder / "own.csv").write_text("\n".join(["path,date,grade", *rows]))
    flyrank("import", folder / "one", folder / "vectors.npy", "--names", folder / "names.txt")
    flyrank("annotate", folder / "one", folder / "own.csv")
    shutil.copytree(folder / "one", folder / "three")
    with serve(folder / "one") as one, serve(folder / "three", "--shards", 3) as three:
        yield one, three


_ITEMS = st.lists(st.integers(1, 12_000), min_size=1, max_size=6, unique=True)
_FILTERS = [
    None,
    {"since": "1950"},
    {"folders": ["3"]},
    {"where": [{"column": "grade", "op": "=", "value": 4}], "until": "1901"},
]


@given(_ITEMS, st.sampled_from(_FILTERS), st.sampled_from([1, 40, 2000]), st.booleans(), st.data())
def test_results_counts_pages_and_exports_equal_a_single_rankers(
    pair, items, within, k, fold, data
):
    query = {
        "positives": [{"item": n} for n in items[::2]],
        "negatives": [{"item": n} for n in items[1::2]],
    }
    query |= {"filter": within, "k": k, "fold": fold and k < 2000, "keep": False}
    query |= data.draw(st.sampled_from([{}, {"show": "matches"}, {"order": "oldest"}]))

    def answers(client):
        with client.live(**query) as (path, rankings):
            ranking = settled(rankings)
            assert "coverage" not in ranking
            return (
                ranking["results"],
                client.call("GET", f"{path}/matches"),
                client.call("GET", f"{path}/results?offset={k + 5}&limit=50")["results"],
                client.call("POST", f"{path}/questions", {"count": 5}),
                client.request("GET", f"{path}/export?format=csv&limit=300").body,
            )

    assert answers(pair[1]) == answers(pair[0])


def merged(selectors, question):
    parts = Parts(map(str, range(len(selectors))), question.limit)
    for number, selector in enumerate(selectors):
        ((rows, scores),) = selector.select([question])
        parts.add(Selected(rows.tobytes(), scores.tobytes(), b"", 0, 0, 0, {str(number): 0}, 3))
    return np.frombuffer(parts.merged().items, np.int64)


def test_with_codes_shards_hold_each_row_once_and_follow_a_growing_collection(tmp_path):
    vectors = made.embeddings(140_000, dimension=48, classes=300)[0].astype(np.float16)
    rows, random = made.add_rows(tmp_path, vectors[:130_000]), np.random.default_rng(0)
    selectors = [Selector(rows, shard=Shard(number, 3)) for number in range(3)]
    for end in (130_000, 131_500, 140_000):  # grouped; with newer blocks and rows; grouped anew
        if end > rows.count:
            rows = made.add_rows(tmp_path, vectors[rows.count : end])
        for selector in selectors:
            selector.follow(rows)
        counts = [selector.scope(None).count for selector in selectors]
        assert (sum(counts), max(counts) - min(counts) <= 257) == (end, True)
        held = [selector.shard.codes(selector._stored) for selector in selectors]
        grouped = np.concatenate([e.blocks[: e.grouping.starts[-1]]["row"].ravel() for e in held])
        assert np.array_equal(
            np.sort(grouped[grouped != NO_ROW]), range(held[0].codes.grouped_rows)
        )
        found = []
        for passing in (np.ones(end + 1, bool), random.random(end + 1) < 0.3):
            for weights in np.float32(vectors[end - 10 : end]) - 0.5 * np.float32(vectors[:10]):
                scores = np.where(passing[1:], np.float32(vectors[:end]) @ weights, -np.inf)
                top = merged(selectors, Question(weights, NOTHING, 100, pack_bits(passing)))
                found.append(np.isin(np.argsort(-scores)[:100], top).mean())
        assert np.mean(found) >= 0.99
    cached = sum(len(each) for each in selectors[0].shard.vectors(rows))
    assert 2**17 < cached < 140_000 - 5000


def test_published_codes_are_sharded_too(tmp_path):
    vectors = made.embeddings(3000, dimension=32)[0]
    made.add_rows(tmp_path, vectors)
    flyrank("recode", tmp_path, "--codes", "frame1024", "--no-rescore")
    alone, shared = (
        json.loads(flyrank("search", tmp_path, "--tick", 5, "--json", "--shards", count).stdout)
        for count in (1, 2)
    )
    assert shared["results"] == alone["results"]


def test_a_ranking_without_a_shard_says_so_and_never_settles(collection, photos, tmp_path):
    settings = (
        "--shards",
        3,
        "--featurizers",
        2,
        "--fetchers",
        1,
        "--bus",
        tmp_path / "bus",
        "--port",
        0,
    )
    names = (
        "gateway",
        "trainer",
        "fetcher-1",
        "featurizer-1",
        "featurizer-2",
        "ranker-1",
        "ranker-3",
    )
    query = {"text": "red", "positives": [upload(photos / f"red-00{n}.jpg") for n in (0, 3, 6, 9)]}
    with ExitStack() as stack:

        def start(name):
            return stack.enter_context(running(*command("run", collection, name, *settings)))

        processes = {name: start(name) for name in (*names, "ranker-2")}
        wait_for((collection / "gateway.json").exists, "the gateway")
        client = RunningClient(collection)
        whole = client.search(**query)
        processes["featurizer-1"].kill()
        processes["featurizer-1"].wait()
        wait_for(
            lambda: client.metric("flyrank_worker_silence_seconds", worker="featurizer-1") > 3,
            "silence",
        )
        assert client.search(**query)["results"] == whole["results"]  # by the other featurizer

        processes["ranker-2"].kill()
        processes["ranker-2"].wait()
        with client.live(**query, keep=False) as (path, rankings):
            part = next(each for each in rankings if each["examples"]["used"] == 4)
            assert (part["settled"], part["coverage"]) == (False, pytest.approx(2 / 3))
            assert "covers 67% of the collection" in part["notes"][0]
            assert part["results"] == [each for each in whole["results"] if each["item"] % 3 != 1]
            hurried = client.search(text="red", budget=1.5, show="matches")
            assert (hurried["settled"], hurried["matches"]["total"]) == (False, 60)

            client.call("PATCH", path, {"cross": [{"item": (crossed := items_of(part)[0])}]})
            changed = next(each for each in rankings if each["revision"] == 2)
            assert (changed["settled"], crossed in items_of(changed)) == (False, False)
            start("ranker-2")
            last = settled(rankings, 2)
            assert ("coverage" in last, last["notes"], len(last["results"])) == (False, [], 89)
    assert "only ranker-1, ranker-2, ranker-3" in refusal("run", collection, "ranker", *settings)


def test_a_search_that_waits_for_a_shard_in_vain_names_it(collection, tmp_path):
    settings = "--shards", 2, "--fetchers", 1, "--bus", tmp_path / "bus", "--port", 0
    impatient = (
        "import flyrank.gateway.dispatch.workers as w; w._DEADLINES = 2, 2; import flyrank.__main__"
    )
    gateway = sys.executable, "-c", impatient, "run", "gateway", "--collection", collection
    with ExitStack() as stack:
        stack.enter_context(running(*gateway, *settings))
        for name in ("trainer", "featurizer", "fetcher-1", "ranker-1", "ranker-2"):
            last = stack.enter_context(running(*command("run", collection, name, *settings)))
        wait_for((collection / "gateway.json").exists, "the gateway")
        last.kill()
        last.wait()
        reply = RunningClient(collection).request(
            "POST", "/v1/search", {"positives": [{"item": 1}]}
        )
    assert reply.status == 503
    assert reply.json()["error"]["message"] == "The ranker-2 is not answering."


def test_new_photos_spread_over_the_shards_and_a_dead_one_is_replaced(collection, tmp_path):
    more = made.write_photos(tmp_path / "more", 10, first=200)
    with serve(collection, more, "--shards", 2) as client:
        assert client.wait_until_indexed()["items"] == 100
        before = client.search(text="blue")
        assert len(before["results"]) == 100
        client.worker("ranker-2").kill()
        assert client.search(text="blue")["results"] == before["results"]


def test_shards_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(device, "_count_gpus", lambda: 4)
    for wanted, expected in [("auto", "01230"), ("cuda:3,1", "31313"), ("cuda:2", "22222")]:
        found = [device.choose_device(wanted, turn, mps=False) for turn in range(5)]
        assert found == [f"cuda:{number}" for number in expected]
    with pytest.raises(BadInput, match="finds 4 CUDA GPUs"):
        device.choose_device("cuda:0,4")
