import io
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from support import made
from support.pipeline import items_of, names_of, settled, upload


@pytest.fixture(scope="module")
def item(server):
    """Items by their files' names."""
    ranking = server.search(text="red", k=1000)
    return dict(zip(names_of(ranking), items_of(ranking), strict=True))


def test_text_ranks_every_photo_once_best_first(server):
    ranking = server.search(text="tram", k=1000)
    scores = [result["score"] for result in ranking["results"]]
    assert len(set(items_of(ranking))) == len(scores) == 90
    assert scores == sorted(scores, reverse=True)
    assert ranking["settled"]
    assert ranking["examples"] == {"used": 0, "pending": 0, "failed": []}
    assert items_of(server.search(text="  TRAM ", k=1000)) == items_of(ranking)
    assert items_of(server.search(text="snow", k=1000)) != items_of(ranking)


@pytest.mark.parametrize("kind", ["item", "vector", "image", "url"])
def test_each_kind_of_example_finds_itself_and_then_its_like(server, commons, photos, item, kind):
    photo, number = photos / "blue-011.jpg", item["blue-011.jpg"]
    commons.images = [photo.read_bytes()]
    vector = server.call("GET", f"/v1/items/{number}/vector")["vector"]
    example = {
        "item": {"item": number},
        "vector": {"vector": [1e30 * each for each in vector]},
        "image": upload(photo),
        "url": {"url": commons.image_url(0)},
    }[kind]
    names = names_of(server.search(positives=[example], k=30))
    assert names[0] == photo.name
    assert all(name.startswith("blue") for name in names)


def test_negatives_push_their_like_down_and_marked_items_are_left_out(server, item):
    def mean_place(ranking, colour):
        return np.mean([n for n, name in enumerate(names_of(ranking)) if name.startswith(colour)])

    positives = [{"item": item["red-000.jpg"]}, {"item": item["green-001.jpg"]}]
    greens = [{"item": item[f"green-{number:03}.jpg"]} for number in (4, 7, 10)]
    before = server.search(positives=positives)
    after = server.search(positives=positives, negatives=greens)
    assert mean_place(after, "green") > mean_place(before, "green") + 5
    assert set(items_of(before)) - set(items_of(after)) == {each["item"] for each in greens}


def test_the_order_of_examples_and_their_repeats_change_nothing(server, photos, item):
    examples = [upload(photos / "red-003.jpg"), upload(photos / "red-006.jpg"), {"item": 5}]
    expected = server.search(text="dog", positives=examples)["results"]
    for order in itertools.permutations(examples):
        assert server.search(text="dog", positives=[*order, order[0]])["results"] == expected


def test_one_broken_example_is_reported_and_fails_nothing(server, photos):
    good = upload(photos / "red-003.jpg")
    ranking = server.search(positives=[good, upload(b"not a picture")])
    assert ranking["results"] == server.search(positives=[good])["results"]
    (failed,) = ranking["examples"]["failed"]
    assert failed["example"] == "positives[1]"
    assert "not a JPEG" in failed["reason"]


def test_a_long_text_is_cut_and_the_reply_says_so(server):
    ranking = server.search(text="red tram " * 100_000)
    assert "was cut" in ranking["notes"][0]
    fits = server.search(text="red tram red tram red tram red")
    assert (fits["results"], fits["notes"]) == (ranking["results"], [])


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({}, 400, "empty"),
        ({"text": " \n"}, 400, "empty"),
        ({"negatives": [{"item": 1}]}, 400, "empty"),
        ({"positives": [{"item": 1}], "web": True}, 400, "need a text"),
        ({"positives": [{"vector": [1.0, 2.0]}]}, 400, "has 2 numbers, not the model's 128"),
        ({"positives": [{"vector": [0.0] * 128}]}, 400, "all zeros"),
        ({"positives": [{"vector": [float("nan")] * 128}]}, 400, "NaN"),
        (b'{"positives": [{"vector": [1e999]}]}', 400, "out of range"),
        ({"positives": [{"item": 9999}]}, 404, "no item 9999"),
        ({"positives": [{"item": 2**70}]}, 400, "positives[0].item"),
        (
            {"positives": [{"item": 1}], "negatives": [{"item": 1}]},
            400,
            "also one of the positives",
        ),
        ({"positives": [{"item": 1, "url": "http://a/"}]}, 400, "exactly one"),
        ({"positives": [{"url": "file:///photo.jpg"}]}, 400, "http(s)"),
        ({"positives": [{"image": "not base64"}]}, 400, "base64"),
        ({"positives": [upload(b"plain words")]}, 422, "not a JPEG"),
        ({"positives": [upload(made.encoded(made.picture("red", 0))[:700])]}, 422, "damaged"),
        ({"positives": [{"item": 1}] * 5001}, 400, "5000"),
        ({"text": "red", "k": 10_001}, 400, "10000"),
        ({"text": "red", "budget": 0}, 400, "budget"),
        ({"txt": "red"}, 400, "txt"),
        (b'{"text": ', 400, "not valid JSON"),
        (b'{"text": "\xff"}', 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_queries_get_their_cause(server, body, status, cause):
    reply = server.request("POST", "/v1/search", body)
    assert reply.status == status
    assert cause in reply.json()["error"]["message"]


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["item", "image", "vector"]), inner, max_size=2)
    ),
)


@given(st.dictionaries(st.sampled_from(["text", "k", "budget", "positives", "negatives"]), _VALUES))
def test_no_body_causes_a_server_error(server, body):
    reply = server.request("POST", "/v1/search", body)
    assert reply.status < 500
    assert ("results" if reply.status == 200 else "error") in reply.json()


def test_a_live_query_follows_its_changes_and_survives_a_bad_one(server, item):
    with server.live(text="tram", k=10) as (path, rankings):
        assert settled(rankings)["results"] == server.search(text="tram", k=10)["results"]
        positives = [{"item": item["green-001.jpg"]}]
        assert server.call("PATCH", path, {"positives": positives})["revision"] == 2
        expected = server.search(text="tram", positives=positives, k=10)
        assert settled(rankings, 2)["results"] == expected["results"]
        assert server.request("PATCH", path, {"positives": [{"item": 9999}]}).status == 404
        assert server.call("PATCH", path, {"text": None})["revision"] == 3
        expected = server.search(positives=positives, k=10)
        assert settled(rankings, 3)["results"] == expected["results"]
        server.call("DELETE", path)
        assert list(rankings) == []
        assert server.request("PATCH", path, {"text": "red"}).status == 404


def test_a_live_query_with_nothing_usable_says_why_and_can_be_mended(server):
    with server.live(positives=[upload(b"no")]) as (path, rankings):
        assert settled(rankings)["error"]["code"] == "unusable"
        server.call("PATCH", path, {"text": "red"})
        assert len(settled(rankings, 2)["results"]) == 90


def test_pages_run_to_the_end_and_go_stale_with_a_change(server):
    query = {"text": "dog", "negatives": [{"item": 3}]}
    with server.live(**query, k=7) as (path, _):
        pages = [
            server.call("GET", f"{path}/results?revision=1&offset={offset}&limit=20")
            for offset in range(0, 120, 20)
        ]
        served = [result for page in pages for result in page["results"]]
        assert served == server.search(**query, k=1000)["results"]
        assert server.request("GET", f"{path}/results?limit=0").status == 400
        server.call("PATCH", path, {"text": "snow"})
        assert server.request("GET", f"{path}/results?revision=1").status == 409


def test_an_item_has_its_paths_thumbnail_and_file(server, photos, item):
    path, photo = f"/v1/items/{item['red-003.jpg']}", photos / "red-003.jpg"
    assert server.call("GET", path)["paths"] == [str(photo)]
    assert server.request("GET", f"{path}/file").body == photo.read_bytes()
    made_now, cached = (server.request("GET", f"{path}/thumbnail").body for _ in range(2))
    assert made_now == cached
    red, green, _ = np.asarray(Image.open(io.BytesIO(cached))).mean(axis=(0, 1))
    assert red > green + 100
    for unknown in ("9999", "abc", "9" * 40, "9999/file", "9999/thumbnail", "9999/vector"):
        assert server.request("GET", f"/v1/items/{unknown}").json()["error"]["code"] == "not_found"


def test_every_stage_is_timed_and_metrics_hold_no_user_data(server, commons):
    def counts():
        text = server.request("GET", "/metrics", headers={}).body.decode()
        assert "confidential" not in text
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        return {
            s.labels["stage"]: s.value for s in samples if s.name == "flyrank_stage_seconds_count"
        }

    commons.images = commons.images[:2]
    before = counts()
    server.search(text="confidential", web=True)
    waits = [f"queue_wait_{at}" for at in ("permit", "fetcher", "featurizer", "trainer", "ranker")]
    stages = "provider download decode featurize train rank first_result settled".split()
    assert {stage for stage, count in counts().items() if count > before[stage]} == {
        *stages,
        *waits,
    }
