"""The kernels against their twin, and each case in which a plain SVM would make a query worse."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.svm import LinearSVC

from flyrank.core.arrays import unit
from flyrank.trainer import recipes
from flyrank.trainer.learner import Learner
from flyrank.trainer.pegasos import solve_plainly
from flyrank.trainer.pegasos_cpu import CpuSolver
from flyrank.trainer.recipes import Lesson
from support import made

VECTORS, LABELS = made.embeddings(4000, noise=1.3)
NONE = VECTORS[:0]
CLASSES = range(8)


def members(label):
    return VECTORS[LABELS == label]


def text_for(label, noise):
    """Points at a class, more or less well, and like a real text lies far from every picture."""
    direction = unit(members(label).mean(axis=0) - VECTORS.mean(axis=0))
    return unit(direction + noise * unit(np.random.default_rng(label).standard_normal(128)))


def scores(text, positives=NONE, negatives=NONE, rows=VECTORS, recipe="anchored"):
    learner = Learner(recipe, rows.astype(np.float16), CpuSolver())
    (weights,) = learner.learn([Lesson(text, positives, negatives, list(range(len(positives))))])
    return rows @ weights.vector + weights.bias


def mean_precision(score):
    return np.mean([average_precision_score(LABELS == label, score(label)) for label in CLASSES])


@pytest.fixture(scope="module")
def plans():
    recipe = recipes.Anchored(VECTORS[:500].astype(np.float16))
    lessons = [
        Lesson(text_for(0, 1), members(0)[:5], members(1)[:3], []),
        Lesson(None, members(2)[:30], NONE, []),
    ]
    return recipe.pool, [recipe.plan(lesson) for lesson in lessons]


def check_against_twin(solver, pool, plans):
    solver.load(pool)
    for solved, plan in zip(solver.solve(plans), plans, strict=True):
        np.testing.assert_allclose(solved, solve_plainly(pool, plan), atol=1e-4)


def test_the_cpu_kernel_matches_its_plain_twin(plans):
    check_against_twin(CpuSolver(), *plans)


def test_the_triton_kernel_matches_its_plain_twin(plans, triton_device):
    from flyrank.trainer.pegasos_cuda import CudaSolver

    check_against_twin(CudaSolver(triton_device), *plans)


def test_the_papers_trainer_reaches_an_independent_solvers_answer():
    positives, pool = members(0)[:20], VECTORS[:1000]
    weights = np.r_[np.full(20, 0.5 / 20), np.full(1000, 0.5 / 1000)]
    svm = LinearSVC(loss="hinge", C=1, fit_intercept=False, random_state=0)
    svm.fit(np.vstack([positives, pool]), np.arange(1020) < 20, sample_weight=weights)
    ours = scores(None, positives, rows=pool, recipe="paper")
    np.testing.assert_allclose(ours, pool @ svm.coef_[0], atol=0.002)


def test_text_alone_is_plain_text_search_on_a_common_scale():
    text = text_for(0, 1)
    found = scores(text)
    assert np.corrcoef(found, VECTORS @ text)[0, 1] == pytest.approx(1)
    lower_spread = np.diff(np.quantile(found, [0.16, 0.5]))[0]
    assert (found.mean(), lower_spread) == pytest.approx((-1, 0.24), abs=0.02)


def test_examples_outweigh_a_weak_text_as_they_add_up():
    by_count = [
        mean_precision(lambda label, n=count: scores(text_for(label, 4), members(label)[:n]))
        for count in (0, 1, 5, 20, 150)
    ]
    assert by_count == sorted(by_count)
    assert by_count[-1] > by_count[0] + 0.3


def test_examples_from_another_domain_do_not_hurt(monkeypatch):
    def with_foreign(label):
        domain = unit(members(label + 10).mean(axis=0) - VECTORS.mean(axis=0))
        elsewhere = unit(np.random.default_rng(label).standard_normal(128))
        return scores(text_for(label, 1), unit(members(label)[:20] + domain + 1.5 * elsewhere))

    alone = mean_precision(lambda label: scores(text_for(label, 1)))
    guarded = mean_precision(with_foreign)
    monkeypatch.setattr(recipes.Anchored, "_trust", lambda _, lesson: np.ones(20))
    assert guarded > alone - 0.03 > mean_precision(with_foreign)


@pytest.mark.parametrize("count", [1, 5, 40])
def test_crosses_alone_do_not_hurt(count):
    def with_crosses(label):
        text = text_for(label, 1)
        wrong = VECTORS[LABELS != label]
        return scores(text, negatives=wrong[np.argsort(wrong @ -text)[:count]])

    assert mean_precision(with_crosses) > mean_precision(lambda c: scores(text_for(c, 1))) - 0.01


def test_a_common_class_is_not_learnt_against_itself():
    random = np.random.default_rng(0)
    common = np.r_[random.normal(0, 1, 1000), random.normal(5, 1.5, 500)]
    weights = recipes._chance_negative(common)
    assert weights[1000:].sum() < 0.03 * weights.sum()
    rare = recipes._chance_negative(random.normal(0, 1, 1500))
    assert rare.mean() > 0.98


@pytest.mark.parametrize("recipe", ["anchored", "paper"])
def test_unwanted_words_take_their_class_out_of_a_text_that_means_both(recipe):
    def precision(label, unwanted):
        both = unit(text_for(label, 0) + text_for(label + 10, 0))
        learner = Learner(recipe, VECTORS.astype(np.float16), CpuSolver())
        (weights,) = learner.learn([Lesson(both, NONE, NONE, [], unwanted)])
        return average_precision_score(LABELS == label, VECTORS @ weights.vector)

    assert precision(0, [text_for(10, 0)]) > precision(0, []) + 0.15


def test_a_class_that_is_nearly_the_whole_collection_is_still_found():
    def area(label):
        rows = np.vstack([members(label), VECTORS[LABELS > 10][:10]])
        truth = np.arange(len(rows)) < len(rows) - 10
        return roc_auc_score(truth, scores(None, rows[:5], rows=rows))

    assert np.mean([area(label) for label in CLASSES]) > 0.8


@given(st.integers(0, 999), st.sampled_from([3, 50, 1000]))
def test_a_lone_examples_own_copy_comes_first(row, size):
    assert scores(None, VECTORS[[row % size]], rows=VECTORS[:size]).argmax() == row % size


@given(
    st.sampled_from([[], [0], [0] * 7, [0, 1], [0, 0, 1, 2]]),
    st.sampled_from([None, 0, 1]),
    st.lists(st.integers(0, 2), max_size=3),
    st.lists(st.integers(0, 2), max_size=3),
    st.sampled_from(["anchored", "paper"]),
)
def test_degenerate_collections_give_finite_weights(rows, text, positives, negatives, recipe):
    positives = positives if text is not None else [*positives, 0]
    learner = Learner(recipe, VECTORS[rows].astype(np.float16), CpuSolver())
    vector = None if text is None else VECTORS[text]
    outside = list(range(len(positives)))
    (weights,) = learner.learn([Lesson(vector, VECTORS[positives], VECTORS[negatives], outside)])
    assert np.isfinite([*weights.vector, weights.bias]).all()


def test_hundreds_of_examples_get_more_steps_and_each_is_drawn():
    recipe = recipes.Anchored(VECTORS[:100].astype(np.float16))
    few, many = (recipe.plan(Lesson(None, VECTORS[:count], NONE, [])) for count in (20, 3000))
    assert (len(few.draws), len(many.draws)) == (100, 2000)
    assert len(np.unique(many.draws[:, :16])) == 3000
