import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect
from sklearn.metrics import average_precision_score
from sklearn.svm import LinearSVC

from flyrank.core.arrays import unit
from flyrank.evaluation import batch_svm, datasets, measures
from flyrank_protocol.errors import BadInput
from support import made
from support.pipeline import COMMAND, serve, wait_for


def evaluate(data, output, *arguments, code=0):
    command = [*COMMAND, "eval", *map(str, (data, output, *arguments))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    return done


def table(output, study, number=0):
    found = json.loads((output / f"{study}.json").read_text())["tables"][number]
    return [dict(zip(found["columns"], row, strict=True)) for row in found["rows"]]


def labels_in(client):
    (concept,) = client.call("GET", "/v1/concepts")["concepts"]
    return concept["ticks"] + concept["crosses"]


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    """270 pictures train and 30 are ranked. One red one of those is difficult, and one is lost."""
    folder = tmp_path_factory.mktemp("voc")
    names = sorted(
        (p.stem for p in made.write_photos(folder / "JPEGImages", 300).iterdir()),
        key=lambda n: n[-3:],
    )
    (lists := folder / "ImageSets/Main").mkdir(parents=True)
    for colour in made.COLOURS:
        for split, part in ("train", names[:270]), ("val", [*names[270:], "lost"]):
            marks = (
                (n, 0 if n == "red-297" == f"{colour}-297" else 2 * n.startswith(colour) - 1)
                for n in part
            )
            (lists / f"{colour}_{split}.txt").write_text("".join(f"{n} {m:2}\n" for n, m in marks))
    return folder


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """For the tests that share their features."""
    return tmp_path_factory.mktemp("evaluation")


@given(st.lists(st.sampled_from([1, 0, -1]), min_size=2), st.randoms())
def test_average_precision_is_scikit_learns(marks, random):
    labels = np.array([1, *marks], np.int8)
    scores = np.array(random.sample(range(len(labels)), len(labels)), np.float32)
    found = measures.average_precision(measures.hits_in_order(scores, labels))
    assert found == pytest.approx(
        average_precision_score(labels[labels != 0] == 1, scores[labels != 0])
    )


def test_equal_scores_earn_nothing_from_a_set_that_is_sorted_by_class():
    labels = np.repeat(np.int8([1, -1]), [100, 900])
    assert measures.precision_at(measures.hits_in_order(np.zeros(1000), labels), 100) < 0.2


def test_the_svm_for_wide_vectors_is_liblinears():
    points, classes = made.embeddings(60, classes=3)
    labels = np.where(classes == 0, 1, -1).astype(np.int8)
    exact = LinearSVC(C=0.25, loss="hinge", tol=1e-6, max_iter=10**5).fit(points, labels).coef_[0]
    assert unit(batch_svm.train(points, labels[:, None])[0]) @ unit(exact) > 0.999


def test_table_one_compares_models_and_codes_and_keeps_its_features(voc, tiny_model, output):
    models = "--model", tiny_model, "--model", f"{tiny_model}+pca12"
    codes = [word for kind in ("exact", "pq8", "frame1024", "ilh") for word in ("--codes", kind)]
    done = evaluate(voc, output, "--study", "table", *models, *codes, "--bits", 8, "-k", 12)
    *rows, best = table(output, "table")
    assert best["[1] P@12"] == pytest.approx((9 + 10 + 10) / 36)
    assert [row["Bytes"] for row in rows] == [256, 16, 128, 1, 24, 128, 1]
    assert "pq8 needs a dimension that 8 divides" in done.stdout
    for row in rows:
        assert (row["[1] P@12"], row["[1] AP"]) == pytest.approx((best["[1] P@12"], 1), abs=0.03)
        assert row["Model, ms"] > 0
    assert (output / "precision-by-rank-1.png").read_bytes().startswith(b"\x89PNG")
    assert "| best possible" in (output / "table.md").read_text()
    again = evaluate(voc, output, "--study", "table", *models[:2], "--class", "red", "-k", 9)
    assert "0 new, 0 moved or copied, 300 unchanged" in again.stderr
    assert table(output, "table", 1)[0] == {"Method": str(tiny_model), "red": 1}


def test_distractors_are_labelled_in_the_web_app_once(voc, tiny_model, tmp_path, page):
    distractors = made.write_photos(tmp_path / "distractors", 24, first=600)
    for path in sorted(distractors.glob("red-*"))[:2]:  # they look red, and will be called wrong
        path.rename(path.with_name(f"rust-{path.name[4:]}"))
    shutil.copy(voc / "JPEGImages/red-270.jpg", distractors / "copy.jpg")
    output = tmp_path / "output"
    arguments = "--study", "table", "--model", tiny_model, "--distractors", distractors
    arguments += "--class", "red", "-k", 8
    assert "flyrank serve --collection" in evaluate(voc, output, *arguments).stdout
    assert table(output, "table")[0]["[2b] P@8"] == "0.000, 8 to label"

    with serve(output / "labels") as client:
        page.goto(client.link)
        page.get_by_role("button", name="Saved").click()
        page.locator("#concepts > li").get_by_role("button").first.click()
        expect(page.get_by_role("searchbox")).to_have_value("red")
        expect(page.get_by_text("Settled in")).to_be_visible()
        expect(page.locator("#grid > li")).to_have_count(8)  # only the top K are asked about
        names = page.locator("#grid > li").evaluate_all("all => all.map(each => each.title)")
        for count, name in enumerate(names, 1):
            page.locator(f'#grid > li[title="{name}"] > .open').focus()
            page.keyboard.press("y" if "-red-" in Path(name).name else "n")
            wait_for(lambda count=count: labels_in(client) == count, "the label", 20)

    done = evaluate(voc, output, *arguments, "--codes", "exact", "--codes", "frame1024")
    assert "labels are missing" not in done.stdout
    exact, bits, _ = table(output, "table")
    assert exact["[2b] P@8"] == bits["[2b] P@8"] == 6 / 8
    # The six ticked ones are passed over, and at most the two crossed ones are in the way.
    assert 6 / 8 <= exact["[2a] P@8"] <= 1
    assert "[2a] AP" not in exact


def test_a_providers_examples_train_against_each_other_or_a_pool(
    voc, tiny_model, output, commons, tmp_path
):
    arguments = "--study", "table", "--model", tiny_model, "--web", "-k", 9
    for colour, shown in zip(made.COLOURS, ["red", "blue", "green"], strict=True):
        (tmp_path / "web" / colour).mkdir(parents=True)
        for number in range(4):
            made.picture(shown, 700 + number).save(tmp_path / "web" / colour / f"{number}.jpg")
    for path in made.write_photos(tmp_path / "pool", 30, first=800).iterdir():
        Image.open(path).convert("L").save(path)  # so that it shows none of the classes
    pool = "--negatives", tmp_path / "pool"
    evaluate(
        voc, output, *arguments, *pool, "--provider", "folder", "--provider-url", tmp_path / "web"
    )
    row = table(output, "table")[0]
    # The examples of two classes are swapped, so only the third is found.
    assert row["[1] P@9"] == 1
    for number in (3, 5):
        by_class = table(output, "table", number)[0]
        assert by_class["red"] > 0.8 > 0.5 > max(by_class["green"], by_class["blue"])

    web = "--provider-url", commons.api, "--allow-host", "127.0.0.1", "--web-examples", 5
    for downloads in (5, 5):  # the second time, none
        evaluate(voc, output, *arguments, *pool, *web, "--class", "green")
        assert (table(output, "table")[0]["[3b] P@9"], len(commons.asked("/thumb"))) == (
            1,
            downloads,
        )


def test_the_live_study_follows_the_real_pipeline(voc, tiny_model, output):
    model = "--model", f"{tiny_model}+pca12", "--trainer", "paper", "--crops", 2
    evaluate(voc, output, "--study", "live", *model, "--class", "green", "-k", 10)
    (row,) = table(output, "live")
    assert row["First ranking, s"] <= row["Converged, s"] <= row["Settled, s"]
    assert row["Settled, s"] >= 50 / 12
    assert row["P@10"] == row["from 20, no text"] == row["Best possible"] == 1
    plots = json.loads((output / "live.json").read_text())["plots"]
    ((times, used),) = plots["precision-by-time"][1]["series"].values()
    assert (used, used[-1]) == (sorted(used), 50)
    assert len(set(used)) > 2
    assert all(count <= 12 * time for time, count in zip(times, used, strict=True))
    assert len(plots["precision-by-count"]) == 4


def test_stored_vectors_give_the_learning_table_and_the_slides_claims(tmp_path):
    vectors, classes = made.embeddings(700, dimension=32, classes=4, noise=1.3)
    member = classes[:, None] == np.arange(4)
    centres = unit(member.T @ (vectors - vectors.mean(axis=0)))
    text = unit(centres + 0.3 * np.random.default_rng(0).standard_normal((4, 32)))
    arrays = {"labels": np.where(member, 1, -1), "train": np.arange(700) < 400, "text": text}
    np.savez(tmp_path / "set.npz", vectors=vectors, words=["a|b", "$x_$", "c", "d"], **arrays)
    output = tmp_path / "out"
    assert "`live` is left out" in evaluate(tmp_path / "set.npz", output, "-k", 20).stderr

    rows = {row[""]: row for row in table(output, "learning")}
    assert len(rows) == 5
    assert len({round(row["text alone"], 4) for row in rows.values()}) == 1
    assert rows["anchored Pegasos"]["text + 5"] > rows["anchored Pegasos"]["text alone"]
    by_method = {row["bits"]: row for row in table(output, "hashing")}
    assert len(by_method) == 8
    assert by_method["ilh"]["16"] > by_method["cbe"]["16"] > 0.25
    dense, circulant, cbe = table(output, "hashing", 2)
    assert dense["8"] <= circulant["8"] < cbe["8"]
    assert "a\\|b" in (output / "table.md").read_text()
    assert {"hamming-by-bits", "encoding-time"} <= {each.stem for each in output.glob("*.png")}


def test_a_folder_for_each_class_is_split_in_halves_unless_it_is_split(tmp_path):
    for split in ("train", "test"):
        for name in ("red_thing", "blue", ".hidden"):
            made.write_photos(tmp_path / split / name, 4 if split == "train" else 2)
    (tmp_path / "train/notes.txt").touch()
    whole, half = datasets.load(tmp_path), datasets.load(tmp_path / "train")
    assert whole.classes == half.classes == ["blue", "red thing"]
    assert [path.parts[-3] == "train" for path in whole.paths] == whole.train.tolist()
    assert (half.labels[half.train] == 1).sum(axis=0).tolist() == [2, 2]


def test_bad_input_is_refused_by_its_cause(voc, tiny_model, tmp_path):
    copy = shutil.copytree(voc / "ImageSets", tmp_path / "voc/ImageSets").parent
    (copy / "JPEGImages").symlink_to(voc / "JPEGImages")
    for text, words in [
        ("red-270 1\nblue-272 yes\n", "Line 2 of"),
        ("red-270 1\n", "'red' needs a picture with it and one without"),
        ("red-000 1\n", "red-000 is in both"),
    ]:
        (copy / "ImageSets/Main/red_val.txt").write_text(text)
        with pytest.raises(BadInput, match=words):
            datasets.load(copy)
    for data, output, arguments, words in [
        (voc / "JPEGImages", "new", [], "no two subfolders"),
        (voc / "ImageSets/Main/red_val.txt", "new", [], "no .npz of labelled vectors"),
        (voc, "new", ["--class", "pink"], "no class 'pink'"),
        (voc, "new", ["--codes", "zip"], "--codes takes exact"),
        (voc, "new", ["--codes", "ivfpq"], "ivfpq leaves most rows unranked"),
        (voc, "voc", ["--model", tiny_model], "holds other things"),
    ]:
        assert words in evaluate(data, tmp_path / output, *arguments, code=2).stderr
    assert not (tmp_path / "new").exists()
