import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flyrank.core.arrays import unit
from flyrank.core.codes import rotated
from flyrank.core.codes.rescore import exact_scores
from flyrank.core.codes.scan_cpu import CpuScanner
from flyrank.core.codes.top import best_first
from flyrank.core.collection.rows import Follower
from flyrank.ranker.selector import Question, Selector
from support import made

NOTHING = np.empty(0, np.int64)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """With more dimensions than the codes keep, and a last block that is not whole."""
    return made.add_rows(tmp_path_factory.mktemp("rows"), made.embeddings(70_030, 448)[0])


def directions(rows, count, seed=0):
    """Differences of rows with noise on top: like SVM weights, they resemble no row."""
    random = np.random.default_rng(seed)
    pairs = rows.vectors[random.integers(len(rows.vectors), size=(2, count))].astype(np.float32)
    return unit(pairs[0] - pairs[1]) + unit(random.standard_normal(pairs[0].shape))


def recall(rows, scanner, queries, limit=100):
    answers = Selector(rows, scanner).select([Question(each, NOTHING, limit) for each in queries])
    truths = queries @ rows.vectors.astype(np.float32).T
    for answer, truth in zip(answers, truths, strict=True):
        np.testing.assert_allclose(answer.scores, truth[answer.rows], atol=1e-5)
    bars = np.sort(truths, axis=1)[:, -limit] - 1e-6
    return np.mean([answer.scores >= bar for answer, bar in zip(answers, bars, strict=True)])


@given(
    arrays(
        np.float32, st.integers(0, 3000), elements=st.sampled_from([-np.inf, -2.5, -0.0, 0, 1, 7])
    ),
    st.integers(1, 400),
    st.booleans(),
)
def test_best_first_equals_a_stable_sort(scores, count, spread):
    if spread:
        scores = scores + np.sin(np.arange(len(scores), dtype=np.float32))
    order = np.argsort(-scores, kind="stable")
    assert best_first(scores, count).tolist() == order[scores[order] > -np.inf][:count].tolist()


def test_every_finite_half_is_widened_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)][:, None]
    scores = exact_scores(halves, np.arange(len(halves)), np.ones(1, np.float32))
    assert np.array_equal(scores, halves[:, 0])


def test_the_cpu_scan_matches_its_plain_twin(rows):
    codec, blocks = rotated.load(rows)
    queries = directions(rows, 4) @ codec.query_projection
    scanner = CpuScanner()
    scanner.load("codes", blocks[:100], None)
    plain = rotated.plain_scores(blocks[:100], queries)
    # Tables of 6 bits; the codes' own error is about a third of the spread.
    assert ((scanner.scores(queries) - plain).std(axis=1) < 0.06 * plain.std(axis=1)).all()
    assert np.abs(scanner.scores(queries) - plain).max() < 0.4 * plain.std()


def test_the_kernels_also_hold_on_a_cpu_with_no_special_instructions(tmp_path):
    environment = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": tmp_path,
    }
    chosen = "test_the_cpu_scan_matches or test_every_finite_half"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", Path(__file__), "-k", chosen],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "2 passed" in done.stdout, done.stdout


def test_the_triton_scan_matches_its_plain_twin(rows, triton_device):
    from flyrank.core.codes.scan_cuda import CudaScanner

    codec, blocks = rotated.load(rows)
    queries = directions(rows, 18) @ codec.query_projection
    kept = np.random.default_rng(0).random(9 * 64) < 0.8
    plain = np.where(kept, rotated.plain_scores(blocks[:9], queries), -np.inf)
    scanner = CudaScanner(triton_device)
    for count in (8, 9):  # the second adds to what is already on the device
        scanner.load("codes", blocks[:count], kept)
    tolerance = 0.06 * plain[:, kept].std()  # queries of 8 bits
    scores = scanner.scores(queries[:3])[0].flatten(1).cpu().numpy()
    np.testing.assert_allclose(scores, plain[:3], atol=tolerance)
    for found, truth in zip(scanner.shortlist(queries, 5), plain, strict=True):
        np.testing.assert_allclose(truth[found], -np.sort(-truth)[:5], atol=2 * tolerance)
    assert sorted(scanner.shortlist(queries[:1], 1000)[0]) == np.flatnonzero(kept).tolist()


@pytest.mark.parametrize("limit", [1, 100, 400, 10_000])
def test_recall_and_exact_scores(rows, limit):
    assert recall(rows, CpuScanner(), directions(rows, 20), limit) >= 0.99


@pytest.mark.gpu
def test_recall_on_a_gpu(rows):
    from flyrank.core.codes.scan_cuda import CudaScanner

    assert recall(rows, CudaScanner("cuda:0"), directions(rows, 20)) >= 0.99


def test_a_query_that_the_codes_cannot_see_is_still_answered(rows):
    basis = rotated.load(rows).codec.basis
    noise = np.random.default_rng(1).standard_normal((3, 448), np.float32)
    assert recall(rows, CpuScanner(), noise - noise @ basis @ basis.T) >= 0.99


def test_an_answer_does_not_depend_on_its_batch_and_leaves_out_what_is_excluded(rows):
    selector, (one, other) = Selector(rows, CpuScanner()), directions(rows, 2)
    (alone,) = selector.select([Question(one, NOTHING, 50)])
    questions = [Question(other, NOTHING, 300), Question(one, NOTHING, 50)]
    _, batched, rest = selector.select([*questions, Question(one, alone.rows[:20], 30)])
    assert np.array_equal(batched, alone)
    assert np.array_equal(rest.rows, alone.rows[20:])


def test_identical_rows_come_in_item_order(tmp_path):
    rows = made.add_rows(tmp_path, np.full((20_000, 16), 0.25))
    (answer,) = Selector(rows, CpuScanner()).select([Question(np.ones(16, np.float32), NOTHING, 9)])
    assert answer.rows.tolist() == list(range(9))


def test_codes_are_extended_and_fitted_again_on_drift_doubling_or_loss(tmp_path):
    vectors = made.embeddings(45_000, 448)[0]
    first = made.add_rows(tmp_path, vectors[:20_000]).manifest.codes
    extended = made.add_rows(tmp_path, vectors[20_000:21_000]).manifest.codes
    assert (extended.name, first.rows, extended.rows) == (first.name, 19_968, 20_992)

    rows = made.add_rows(tmp_path, made.embeddings(400, 448, seed=1)[0])
    assert rows.manifest.codes.fitted_rows == 21_400
    assert recall(rows, CpuScanner(), directions(rows, 10)) >= 0.99
    assert made.add_rows(tmp_path, vectors[21_000:]).manifest.codes.fitted_rows == 45_400
    assert len(list((tmp_path / "derived" / "codes").iterdir())) == 2

    shutil.rmtree(tmp_path / "derived")
    assert recall(Follower(tmp_path).latest(), CpuScanner(), directions(rows, 2)) == 1
    assert rotated.load(made.add_rows(tmp_path, vectors[:0]))
