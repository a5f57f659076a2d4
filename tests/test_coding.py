"""Codes as a collection grows."""

import shutil
import tracemalloc

import numpy as np
from msgspec.structs import replace

from flyrank.core.codes import codec, stored
from flyrank.core.codes.codec import NO_ROW
from flyrank.core.collection.rows import Follower, Rows
from flyrank.indexer.writing.coding import update_codes
from flyrank.ranker.selector import Selector
from support import made
from support.recall import directions, recall


def check_blocks(rows):
    """Each coded row is there once, and each grouped one lies in its own cell's blocks."""
    codes, _, grouping, blocks = stored.load(rows.layout, rows.manifest.codes)
    real = blocks["row"] != NO_ROW
    assert np.array_equal(np.sort(blocks["row"][real]), np.arange(codes.rows))
    owners = np.repeat(np.arange(len(grouping.starts) - 1), np.diff(grouping.starts))
    assert ((blocks["cell"][: len(owners)] == owners[:, None]) | ~real[: len(owners)]).all()
    return codes


def test_codes_are_extended_grouped_and_fitted_again_on_drift_doubling_or_loss(tmp_path):
    vectors = made.embeddings(52_000, 448)[0]
    first = check_blocks(made.add_rows(tmp_path, vectors[:20_000]))
    extended = check_blocks(made.add_rows(tmp_path, vectors[20_000:21_000]))
    assert (extended.name, extended.grouped_rows, extended.rows) == (first.name, 19_968, 20_992)
    grouped = check_blocks(made.add_rows(tmp_path, vectors[21_000:25_000]))
    assert (grouped.fitted_rows, grouped.grouped_rows) == (20_000, 24_960)

    rows = made.add_rows(tmp_path, made.embeddings(400, 448, seed=1)[0])
    assert check_blocks(rows).fitted_rows == 25_400
    assert recall(Selector(rows), directions(rows, 10)) >= 0.99
    assert check_blocks(made.add_rows(tmp_path, vectors[25_000:])).fitted_rows == 52_400
    assert len(list((tmp_path / "derived" / "codes").iterdir())) == 2

    shutil.rmtree(tmp_path / "derived")
    assert recall(Selector(Follower(tmp_path).latest()), directions(rows, 2)) == 1
    check_blocks(made.add_rows(tmp_path, vectors[:0]))


def test_recall_holds_for_a_reader_that_follows_rows_sorted_by_class(tmp_path):
    vectors, labels = made.embeddings(60_000, 128, classes=60, noise=0.6)
    parts = np.array_split(vectors[np.argsort(labels)], 10)
    selector = Selector(made.add_rows(tmp_path, parts[0]))
    for part in parts[1:]:
        selector.follow(made.add_rows(tmp_path, part))
        queries = np.vstack([directions(selector.rows, 20), part[::1000] - part.mean(axis=0)])
        assert recall(selector, queries) >= 0.99


def test_codes_of_another_kind_are_passed_over_and_made_again(tmp_path):
    rows = made.add_rows(tmp_path, made.embeddings(17_000, 32)[0])
    other = replace(rows.manifest, codes=replace(rows.manifest.codes, kind="other"))
    rows.layout.write_manifest(other)
    assert recall(Selector(Follower(tmp_path).latest()), directions(rows, 2)) == 1
    check_blocks(made.add_rows(tmp_path, rows.vectors[:0]))


def test_making_codes_takes_no_more_memory_for_more_rows(tmp_path, monkeypatch):
    rows, peaks = made.add_rows(tmp_path, made.embeddings(200_000, 16)[0]), []
    monkeypatch.setattr(codec, "_MOST_CELLS", 64)  # the cap that 2M rows reach
    for count in (50_000, 200_000):
        tracemalloc.start()
        with update_codes(Rows(rows.layout, replace(rows.manifest, rows=count, codes=None))):
            peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 8 * 150_000  # under one number for each further row


def test_a_file_that_grows_keeps_its_map(tmp_path):
    first = made.add_rows(tmp_path, np.eye(4))
    second = made.add_rows(tmp_path, np.eye(4)[::-1])
    assert np.shares_memory(first.vectors, second.vectors)
    del first
    assert np.array_equal(second.vectors[4:], np.eye(4)[::-1])
