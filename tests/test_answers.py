"""Filters, cut-offs, questions, folding and exports, on enough rows to have codes."""

import csv
import io
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, precision_recall_curve

from flyrank.core.arrays import unit
from support import made
from support.pipeline import flyrank, items_of, refusal, serve, settled

ROWS, COPIES = 70_000, 4
VECTORS, CLASSES = made.embeddings(ROWS, classes=50, noise=0.8)
# The first 50 rows each have some near-duplicates, far from them in the collection.
VECTORS[-50 * COPIES :] = unit(
    np.tile(VECTORS[:50], (COPIES, 1)) + np.random.default_rng(0).normal(0, 0.002, (200, 128))
)
CLASSES[-50 * COPIES :] = np.tile(CLASSES[:50], COPIES)
STORED = unit(VECTORS).astype(np.float16).astype(np.float32)
ROW = np.arange(ROWS)
YEARS, METRES = 1950 + ROW % 61, ROW % 997
TITLES = ["Strike at the DEPOT", "=1+1", "Café; late", "007", ""]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    home = tmp_path_factory.mktemp("archive")
    np.save(home / "vectors.npy", VECTORS)
    names = [f"box {row % 7}/roll {row % 700}/{row}.jpg" for row in ROW]
    (home / "names.txt").write_text("\n".join(names))
    with (home / "sheet.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("path", "date", "metres", "title", "checked")]
            + [(n, YEARS[r], METRES[r], TITLES[r % 5], r % 2 == 0) for r, n in enumerate(names)]
        )
    flyrank("import", home / "collection", home / "vectors.npy", "--names", home / "names.txt")
    flyrank("annotate", home / "collection", home / "sheet.csv")
    with serve(home / "collection") as client:
        assert client.status()["codes"] != "exact"
        yield client


def examples(rows):
    return [{"item": int(row) + 1} for row in rows]


def taught(label=0, ticks=12, crosses=12):
    right, wrong = np.flatnonzero(CLASSES == label), np.flatnonzero(CLASSES != label)
    return {"positives": examples(right[:ticks]), "negatives": examples(wrong[:crosses])}


def scores_of(client, path):
    weights = client.call("GET", f"{path}/weights")
    return STORED @ np.float32(weights["w"]) + weights["b"]


def exported(client, path, options=""):
    reply = client.request("GET", f"{path}/export?format=jsonl&{options}")
    assert reply.status == 200, reply.body
    return [json.loads(line) for line in reply.body.splitlines()]


def paged(client, path, limit):
    results, grown = [], {}
    while True:
        page = client.call("GET", f"{path}/results?offset={len(results)}&limit={limit}")
        grown |= page.get("grown", {})
        if not page["results"]:
            return [each | {"more": grown.get(str(each["item"]), 0)} for each in results]
        results += page["results"]


def where(column, op, value):
    return {"where": [{"column": column, "op": op, "value": value}]}


@pytest.mark.parametrize(
    ("wanted", "passing"),
    [
        ({"folders": ["box 3"]}, ROW % 7 == 3),
        ({"folders": ["box 3/roll 3/", "./box 4/roll 11"]}, np.isin(ROW % 700, [3, 11])),
        ({"since": "1975", "until": "1985"}, (YEARS >= 1975) & (YEARS <= 1985)),
        ({"since": "1978-06-15", "until": "3 July 1978"}, YEARS == 1978),
        ({"until": "1950-01"}, YEARS == 1950),
        ({"kind": "photo"}, ROW >= 0),
        ({"kind": "video"}, ROW < 0),
        (where("metres", "<", 500), METRES < 500),
        (where("Metres", "=", "996"), METRES == 996),
        (where("title", "contains", "depot"), ROW % 5 == 0),
        (where("title", "=", "cafe\u0301; late"), ROW % 5 == 2),
        (where("title", "!=", "007"), ROW % 5 != 3),
        (where("title", "=", None), ROW % 5 == 4),
        (where("checked", "=", "no"), ROW % 2 == 1),
        (where("date", ">=", "2009-05"), YEARS >= 2009),
        (
            {"folders": ["box 1"], "since": "2000", **where("metres", ">", 900.5)},
            (ROW % 7 == 1) & (YEARS >= 2000) & (METRES > 900),
        ),
    ],
    ids=lambda value: json.dumps(value) if isinstance(value, dict) else "",
)
def test_a_filter_gives_the_best_of_what_passes_it(archive, wanted, passing):
    with archive.live(positives=examples([60, 61]), filter=wanted, keep=False) as (path, rankings):
        found, scores = np.array(items_of(settled(rankings)), int) - 1, scores_of(archive, path)
        assert archive.call("GET", f"{path}/matches")["total"] == passing.sum()
    best = np.flatnonzero(passing)[np.argsort(-scores[passing])][:100]
    assert len(found) == len(best)
    assert passing[found].all()
    assert len(set(best) - set(found)) <= 2


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ({"folders": ["box"]}, "nothing from the folder box"),
        ({"folders": ["\0"]}, "nothing from the folder"),
        ({"since": "last week"}, "'last week' is no date"),
        ({"since": "1990", "until": "1980"}, "later than"),
        (where("length", ">", 1), "no column 'length': it has date, metres"),
        (where("metres", ">", "long"), "holds integers, and 'long' is not one"),
        (where("metres", "contains", 1), "only text"),
        (where("title", "<", None), "needs a value"),
        (where("title') OR 1=1 --", "=", 1), "no column"),
        ({"new": True}, "saved concept"),
    ],
)
def test_a_filter_that_cannot_apply_says_why_and_changes_nothing(archive, wanted, cause):
    with archive.live(positives=examples([1]), keep=False) as (path, _):
        reply = archive.request("PATCH", path, {"filter": wanted, "tick": examples([2])})
        assert (reply.status, cause in reply.json()["error"]["message"]) == (400, True)
        (label,) = archive.call("GET", path)["labels"]
        assert (label["item"], "signature" in label) == (2, False)


@given(st.floats(-1.3, 1.5), st.sampled_from(["score", "newest", "oldest"]), st.integers(0, 9))
def test_matches_are_all_that_reach_the_cut_off_and_the_ticks(archive, cutoff, order, label):
    query = {**taught(label), "cutoff": cutoff, "order": order, "filter": {"folders": ["box 0"]}}
    with archive.live(**query, show="matches", keep=False) as (path, rankings):
        count, scores = settled(rankings)["matches"]["count"], scores_of(archive, path)
        results = paged(archive, path, 4000)
    found = np.array([each["item"] for each in results], int) - 1
    ticks, crosses = ([e["item"] - 1 for e in query[side]] for side in ("positives", "negatives"))
    expected = ((scores >= cutoff) | np.isin(ROW, ticks)) & (ROW % 7 == 0) & ~np.isin(ROW, crosses)
    assert len(set(found)) == len(found) == count
    assert len(set(found) ^ set(np.flatnonzero(expected))) <= 0.01 * count
    assert [each["score"] for each in results] == pytest.approx(scores[found], abs=1e-4)
    if order != "score":
        assert (np.diff(YEARS[found]) * (1 if order == "oldest" else -1) >= 0).all()
        assert [each["date"] for each in results] == [str(year) for year in YEARS[found]]


def test_a_huge_count_is_estimated_and_its_export_is_whole(archive):
    with archive.live(**taught(), cutoff=-1.5, keep=False) as (path, _):
        matches, expected = archive.call("GET", f"{path}/matches"), scores_of(archive, path) >= -1.5
        items = [each["item"] for each in exported(archive, path, "show=matches")]
    assert (matches["exact"], matches["basis"]) == (False, "user")
    assert matches["count"] == pytest.approx(expected.sum(), rel=0.03)
    assert len(set(items)) == len(items) == pytest.approx(expected.sum(), abs=14)
    assert len(items) > 50_000


def test_forty_answers_give_a_cut_off_near_the_best_and_no_question_comes_twice(archive):
    shares = []
    for label in range(4):
        first = np.flatnonzero(CLASSES == label)[5]
        with archive.live(positives=examples([first])) as (path, _):
            assert "guess" in archive.call("GET", f"{path}/matches")["note"]
            asked = []
            for _ in range(8):
                rows = np.array(items_of(archive.call("POST", f"{path}/questions", {"count": 6})))
                asked += rows.tolist()
                answered, right = rows[:5] - 1, CLASSES[rows[:5] - 1] == label
                change = {"tick": examples(answered[right]), "cross": examples(answered[~right])}
                concept = archive.call("PATCH", path, change)["concept"]
            matches, scores = archive.call("GET", f"{path}/matches"), scores_of(archive, path)
        with archive.live(concept=concept) as (path, _):
            asked += items_of(archive.call("POST", f"{path}/questions", {"count": 200}))
        assert len({first + 1, *asked}) == 1 + 48 + 200
        assert (matches["basis"], matches["note"]) == ("labels", None)
        precision, recall, _ = precision_recall_curve(CLASSES == label, scores)
        best = (2 * precision * recall / (precision + recall + 1e-9)).max()
        shares.append(f1_score(CLASSES == label, scores >= matches["cutoff"]) / best)
    assert np.mean(shares) >= 0.9


def test_questions_run_out_rather_than_repeat(archive):
    narrow = {"folders": ["box 3/roll 3"]}
    with archive.live(positives=examples([3]), filter=narrow, keep=False) as (path, _):
        batches = [archive.call("POST", f"{path}/questions", {"count": 40}) for _ in range(4)]
    assert [len(batch["results"]) for batch in batches] == [40, 40, 19, 0]
    assert len({item for batch in batches for item in items_of(batch)}) == 99


def test_folded_pages_hold_every_match_once_and_near_duplicates_together(archive):
    with archive.live(**taught(CLASSES[0]), show="matches", fold=True, keep=False) as (path, _):
        tiles = paged(archive, path, 70)
        groups = [
            items_of(archive.call("GET", f"{path}/results?tile={tile['item']}&limit=9999"))
            if tile["more"]
            else [tile["item"]]
            for tile in tiles
        ]
        unfolded = [each["item"] for each in exported(archive, path, "fold=false")]
        assert [each["item"] for each in exported(archive, path)] == [each[0] for each in groups]
        assert archive.request("GET", f"{path}/results?tile=0").status == 404
    assert Counter(item for group in groups for item in group) == Counter(unfolded)
    assert [len(group) - 1 for group in groups] == [tile["more"] for tile in tiles]
    twins = {1, *range(ROWS - 50 * COPIES + 1, ROWS + 1, 50)}
    assert any(twins <= set(group) for group in groups)
    faces = STORED[[group[0] - 1 for group in groups]]
    assert np.triu(faces @ faces.T, 1).max() < 0.99


def test_a_csv_keeps_text_as_text_and_reads_back_as_labels(archive):
    query = taught()
    with archive.live(**query, keep=False) as (path, _):
        signature = archive.call("GET", path)["signature"]
        link = f"{path}/export?show=labels&signature={signature}"
        content = archive.request("GET", link, headers={}).body
        assert archive.request("GET", f"{link}0", headers={}).status == 401
        assert archive.request("GET", f"{path}?signature={signature}", headers={}).status == 401
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert {row["title"] for row in rows} == {TITLES[0], "'=1+1", "Café; late", "'007", ""}
    assert Counter((row["label"], row["match"]) for row in rows) == {
        ("1", "True"): 12,
        ("0", "False"): 12,
    }
    labels = archive.call("POST", "/v1/labels", content)
    for side in ("positives", "negatives"):
        assert sorted(labels[side], key=lambda each: each["item"]) == query[side]


def test_a_script_gets_matches_their_count_and_weights(archive, tmp_path):
    def run(verb, *arguments):
        return flyrank(verb, archive.collection, *arguments).stdout

    labels = [f"{row + 1},{int(CLASSES[row] == 7)}" for row in range(400)]
    (tmp_path / "labels.csv").write_text("\n".join(["item,label", *labels, "999999,1"]))
    sheet = ["--labels", tmp_path / "labels.csv"]
    done = flyrank("concept teach", archive.collection, "seven", *sheet)
    assert done.stderr == "Line 402: '999999' is no item.\n"
    asked = ["--concept", "seven", "--since", "1960", "--where", "metres>=100"]
    lines = run("search", *asked, "--matches").splitlines()
    assert int(run("search", *asked, "--count")) == len(lines) > 100
    assert run("search", *asked, "-k", 5).splitlines() == lines[:5]
    for name in ("all.jsonl", "all.csv"):
        assert run("export", tmp_path / name, *asked) == f"{len(lines):,} items written.\n"
    assert run("export", tmp_path / "none.zip", *asked) == "0 files written.\n"
    run("export", tmp_path / "w.npz", *asked)
    found = [json.loads(line) for line in (tmp_path / "all.jsonl").read_text().splitlines()]
    rows, weights = np.array([each["item"] for each in found]) - 1, np.load(tmp_path / "w.npz")
    assert [each["path"] for each in found] == lines
    assert ((YEARS[rows] >= 1960) & (METRES[rows] >= 100)).all()
    expected = STORED[rows] @ weights["w"] + weights["b"]
    assert [each["score"] for each in found] == pytest.approx(expected, abs=1e-4)
    assert "exists" in refusal("export", archive.collection, tmp_path / "w.npz", *asked)
    assert "needs --copy" in refusal("export", archive.collection, tmp_path, *asked)
    assert "needs a column" in refusal("search", archive.collection, *asked, "--where", "metres")
    assert int(run("search", "--concept", "seven", "--count")) > len(lines)
    run("concept teach", "seven", "--since", "1960")
    assert int(run("search", "--concept", "seven", "--where", "metres>=100", "--count")) == len(
        lines
    )
    run("export", tmp_path / "labels.jsonl", "--concept", "seven", "--labelled")
    assert len((tmp_path / "labels.jsonl").read_text().splitlines()) == 400
    first, second = (run("concept ask", "seven", "-k", 3).splitlines() for _ in range(2))
    assert len({*first, *second}) == 6
    assert "seven\t" in run("concept teach", "seven", "--tick", first[0].split("\t")[0])
