import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from flyrank.core.arrays import unit
from flyrank.core.codes import stored
from flyrank.core.codes.codec import BLOCK_BYTES, NO_ROW
from flyrank.core.codes.estimates import estimate_plainly, project
from flyrank.core.codes.scan_cpu import make_tables, scan
from flyrank.core.codes.search import Search, search_exactly
from flyrank.core.codes.shortlist import make_pool, make_room
from flyrank.core.codes.winners import NO_CELL
from flyrank.core.collection.rows import Rows, pack_removed
from flyrank.core.runtime.device import OnGpuIfPossible
from flyrank.ranker import selector as selecting
from flyrank.ranker.selector import Question, Selector
from flyrank.ranker.service import warm_selector
from support import made
from support.recall import NOTHING, directions, recall


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """More dimensions than the codes keep, ungrouped codes, and a last block that is not whole."""
    folder, vectors = tmp_path_factory.mktemp("rows"), made.embeddings(70_030, 448, 200)[0]
    made.add_rows(folder, vectors[:68_000])
    return made.add_rows(folder, vectors[68_000:])


@pytest.fixture(scope="module")
def codes(rows):
    return stored.load(rows.layout, rows.manifest.codes)


def projected(codec, weights):
    return project(weights, *codec.for_queries())


def best_exactly(vectors, weights, limit, excluded=NOTHING):
    bits = np.frombuffer(vectors.astype(np.float16).tobytes(), np.uint16).reshape(vectors.shape)
    return search_exactly(
        (bits, np.empty(0, bool)), Search(weights, excluded, limit, -np.inf, 2, True)
    )


@given(
    arrays(np.float16, st.integers(0, 3000), elements=st.sampled_from([-2.5, -0.0, 0, 1, 7])),
    st.integers(1, 400),
    st.booleans(),
    st.integers(2, 9),
)
def test_an_exact_search_equals_a_stable_sort(scores, limit, spread, step):
    scores = scores + spread * np.sin(np.arange(len(scores))).astype(np.float16)
    excluded, order = np.arange(0, len(scores), step), np.argsort(-scores, kind="stable")
    found, _ = best_exactly(scores[:, None], np.ones(1, np.float32), limit, excluded)
    assert found.tolist() == order[order % step != 0][:limit].tolist()


@pytest.mark.parametrize("place", [0, 32])
def test_every_finite_half_is_widened_exactly(place):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves, weights = halves[np.isfinite(halves)], np.eye(33, dtype=np.float32)[place].copy()
    found, scores = best_exactly(halves[:, None] * weights, weights, len(halves))
    assert len(found) == len(halves)
    assert np.array_equal(scores, halves[found])


def test_estimates_are_unbiased_and_know_their_error(rows, codes):
    blocks = codes.blocks[::10]
    real = blocks["row"] != NO_ROW
    for weights in directions(rows, 5):
        estimates, errors = estimate_plainly(blocks, projected(codes.codec, weights))
        misses = (rows.vectors[blocks["row"][real]] @ weights - estimates[real]) / errors[real]
        assert abs(misses.mean()) < 0.15
        assert 0.85 < misses.std() < 1.15


def test_the_cpu_scan_matches_its_plain_twin(rows, codes):
    query = projected(codes.codec, directions(rows, 1)[0])
    chosen = np.arange(len(codes.blocks))[-300:]
    cells = np.searchsorted(codes.grouping.starts, chosen, "right") - 1
    cells[cells == len(query.centres)] = NO_CELL
    pool = make_pool(codes.blocks.view(np.uint8).reshape(-1, BLOCK_BYTES), make_room())
    pool.blocks[:300] = chosen
    entries, middle, step = make_tables(query.components)
    scan(pool, 0, cells, query, (entries, np.float32(middle), np.float32(step)), 2)
    estimates, errors = estimate_plainly(codes.blocks[chosen], query)
    real = codes.blocks[chosen]["row"] != NO_ROW
    np.testing.assert_allclose(pool.errors[:300], errors, rtol=1e-4)
    # Tables of 6 bits add little to the codes' own error.
    differences = ((pool.estimates[:300] - estimates) / errors)[real]
    assert differences.std() < 0.2
    assert np.abs(differences).max() < 1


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
    assert "3 passed" in done.stdout, done.stdout


def test_kernels_load_whose_first_compilation_was_cut_short(tmp_path):
    """As when a first start is interrupted, or two shards make it side by side."""
    (tmp_path / "kernels.py").write_text("""if True:
        from flyrank.core import numba_setup
        from numba import njit, prange
        @njit(cache=True, parallel=True)
        def inner(count):
            total = 0
            for number in prange(count):
                total += number
            return total
        @njit(cache=True)
        def outer(count):
            return inner(count)""")
    for name in ("inner", "outer", "outer"):
        command = [sys.executable, "-c", f"import kernels; print(kernels.{name}(5))"]
        assert subprocess.check_output(command, cwd=tmp_path) == b"10\n"


def test_the_triton_scan_matches_its_plain_twin(rows, codes, triton_device):
    from flyrank.core.codes.scan_cuda import CudaScanner

    queries = [projected(codes.codec, weights) for weights in directions(rows, 18)]
    scanner, blocks = CudaScanner(triton_device), codes.blocks[-36:-27]
    for count in (8, 9):  # the second adds to what is already on the device
        scanner.load(codes._replace(blocks=blocks[:count]))
    for query, (best, reaches) in zip(queries, scanner.best_blocks(queries, 3, 5), strict=True):
        estimates, errors = estimate_plainly(blocks, query)
        plain, tolerance = (estimates + 3 * errors).max(axis=1), 0.2 * errors.max()  # 8-bit queries
        np.testing.assert_allclose(reaches, plain[best], atol=tolerance)
        np.testing.assert_allclose(reaches, -np.sort(-plain)[:5], atol=tolerance)


def test_a_ranker_warms_up_on_a_collection_that_has_no_codes_yet(tmp_path, triton_device):
    from flyrank.core.codes.scan_cuda import CudaScanner

    few = made.add_rows(tmp_path, made.embeddings(300)[0])
    selector = Selector(few, CudaScanner(triton_device))
    selector.warm_up()
    assert recall(selector, directions(few, 2)) == 1


class PlainScanner:
    """What a GPU's scanner returns. Triton's interpreter is too slow for a whole collection."""

    def load(self, codes):
        self.blocks = codes.blocks

    def best_blocks(self, queries, depth, count):
        estimated = (estimate_plainly(self.blocks, query) for query in queries)
        peaks = [(estimates + depth * errors).max(axis=1) for estimates, errors in estimated]
        return [(np.argsort(-each)[:count], -np.sort(-each)[:count].astype("f")) for each in peaks]


def calls(monkeypatch, owner, name):
    seen, usual = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: seen.append(given) or usual(*given))
    return seen


@pytest.fixture
def all_by_gpu(monkeypatch):
    monkeypatch.setattr(selecting, "GPU_START", 0)
    monkeypatch.setattr(selecting, "GPU_SPEED", 10**9)


def test_a_gpu_gets_only_the_questions_that_the_cells_suit_badly(rows, codes, monkeypatch):
    selector, plain = Selector(rows, gpu := PlainScanner()), Selector(rows)
    scans = calls(monkeypatch, gpu, "best_blocks")
    noise = np.random.default_rng(1).standard_normal(448, np.float32)
    noise -= noise @ codes.codec.basis @ codes.codec.basis.T
    easy = rows.vectors[:2] - rows.vectors[:1000].mean(axis=0, dtype=np.float32)
    monkeypatch.setattr(selecting, "GPU_START", len(codes.blocks) * 3 // 4)
    questions = [Question(weights, NOTHING, 20) for weights in (easy[0], noise, easy[1])]
    assert np.array_equal(selector.select(questions), plain.select(questions))
    assert [len(queries) for queries, *_ in scans] == [1]


@pytest.mark.parametrize("depth", [selecting.GPU_DEPTH, 0.5])
def test_a_gpus_blocks_are_settled_on_the_cpu_which_takes_over_if_they_are_too_few(
    rows, monkeypatch, all_by_gpu, depth
):
    monkeypatch.setattr(selecting, "GPU_DEPTH", depth)
    selector = Selector(rows, PlainScanner())
    takeovers = calls(monkeypatch, selector, "_search")
    assert recall(selector, directions(rows, 4)) >= 0.99
    assert len(takeovers) == 0
    monkeypatch.setattr(selecting, "GPU_BLOCKS", 5)
    assert recall(selector, directions(rows, 4)) >= 0.99
    assert len(takeovers) == 4


@pytest.mark.parametrize("limit", [1, 100, 400, 4000, 10_000])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_recall_and_exact_scores(rows, device, limit, all_by_gpu):
    queries = np.vstack([directions(rows, 20), rows.vectors[::7000]])
    assert recall(warm_selector(rows, device), queries, limit) >= 0.99


def test_a_query_that_the_codes_cannot_see_is_still_answered(rows, codes):
    noise = np.random.default_rng(1).standard_normal((3, 448), np.float32)
    assert recall(Selector(rows), noise - noise @ codes.codec.basis @ codes.codec.basis.T) >= 0.99


def test_recall_holds_when_the_scanned_blocks_outgrow_their_room(rows, monkeypatch):
    monkeypatch.setattr(selecting, "make_room", make_room()[:, :40].copy)
    assert recall(Selector(rows), directions(rows, 20)) >= 0.99


@pytest.mark.parametrize("share", [0.5, 0.01, 0.0005])
def test_a_page_is_filled_however_few_rows_are_kept(rows, share):
    removed = np.random.default_rng(0).random(len(rows.vectors)) > share
    few = Rows(rows.layout, replace(rows.manifest, removed=pack_removed(removed)))
    assert recall(Selector(few), directions(rows, 10)) >= 0.99


def test_an_answer_does_not_depend_on_its_batch_and_leaves_out_what_is_excluded(rows):
    selector, (one, other) = Selector(rows), directions(rows, 2)
    (alone,) = selector.select([Question(one, NOTHING, 50)])
    questions = [Question(other, NOTHING, 300), Question(one, NOTHING, 50)]
    _, batched, rest = selector.select([*questions, Question(one, alone.rows[:20], 30)])
    assert np.array_equal(batched, alone)
    assert np.array_equal(rest.rows, alone.rows[20:])


@pytest.mark.parametrize("weight", [1, 0])
def test_equal_scores_come_in_item_order(tmp_path, weight):
    rows = made.add_rows(tmp_path, np.full((20_000, 16), 0.25))
    (answer,) = Selector(rows).select([Question(np.full(16, weight, np.float32), NOTHING, 9)])
    assert answer.rows.tolist() == list(range(9))


def test_a_few_foreign_rows_are_found_before_the_codes_are_fitted_to_them(tmp_path):
    fitted = made.add_rows(tmp_path, made.embeddings(40_000, 448)[0]).manifest.codes
    foreign = made.embeddings(150, 448, seed=1)[0]
    rows = made.add_rows(tmp_path, foreign)
    assert rows.manifest.codes.name == fitted.name
    assert recall(Selector(rows), unit(foreign[:10] - foreign[10:20] / 2)) >= 0.99


def test_a_gpu_that_fills_up_gives_way_to_the_cpu(rows, caplog, all_by_gpu):
    class Full(PlainScanner):
        def best_blocks(self, *_):
            raise MemoryError("out of memory")

    held = OnGpuIfPossible("cuda:0", lambda on: Selector(rows, None if on == "cpu" else Full()))
    assert held.use(lambda selector: recall(selector, directions(rows, 4))) >= 0.99
    assert held.device == "cpu"
    assert "using the CPU, because cuda:0 failed: out of memory" in caplog.text
    with pytest.raises(ZeroDivisionError):
        held.use(lambda _: 1 / 0)


@pytest.mark.gpu
def test_codes_that_do_not_fit_a_gpu_stay_on_the_cpu(rows):
    import torch

    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        held = OnGpuIfPossible("cuda:0", lambda on: warm_selector(rows, on))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert held.device == "cpu"
    assert recall(held.current, directions(rows, 4)) >= 0.99
