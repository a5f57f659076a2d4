"""Each published method, against an independent solver or a property that it must have."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize
from sklearn.svm import LinearSVC

from flyrank.core.codes.published import autoencoder, cbe, frame, ilh, itq, laplacian, scanning, svm
from flyrank.core.codes.published.affinity import affinities, descend
from flyrank.core.codes.published.coded import Coded
from flyrank.core.codes.published.hamming import close_pairs, nearest
from flyrank.core.codes.published.hashes import Hash, Training, signs
from flyrank.core.collection.choice import Choice
from support import made

SEEDS = st.integers(0, 2**16)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def training(bits, *, circulant=False, rows=600, dimension=32, noise=1.0):
    vectors, labels = made.embeddings(rows, dimension, classes=8, noise=noise)
    points = vectors - vectors.mean(axis=0)
    points /= np.sqrt(np.square(points).sum(axis=1).mean())
    return Training(points, bits, circulant, points, labels[:, None] == np.arange(8))


def hinge_objective(matrix, bias, points, codes, cost):
    losses = (1 - codes * (points @ matrix.T + bias)).clip(min=0)
    return np.square(matrix).sum() / 2 + cost * losses.sum()


def as_matrix(function):
    return linalg.circulant(function.weights)[: len(function.bias)]


@given(SEEDS, st.integers(2, 40), st.integers(1, 40))
def test_the_fft_gives_the_top_rows_of_the_circulant_matrix(seed, dimension, bits):
    bias, flips = normal(seed, min(bits, dimension)), signs(normal(seed + 1, dimension))
    function, points = (
        Hash(normal(seed + 2, dimension), bias, flips),
        normal(seed + 3, 5, dimension),
    )
    expected = points * flips @ as_matrix(function).T + bias
    np.testing.assert_allclose(function.project(points), expected, atol=1e-4)


def test_the_svms_of_the_bits_reach_liblinears_objective():
    points = training(8).points
    codes = signs(points @ normal(0, 32, 3) + 0.3 + 0.3 * normal(1, len(points), 3))
    ours = svm.fit(points, codes, circulant=False, steps=300)
    for bit in range(3):
        solver = LinearSVC(C=svm.COST, loss="hinge", intercept_scaling=3, max_iter=10**7)
        theirs, given = solver.fit(points, codes[:, bit]), (points, codes[:, [bit]], svm.COST)
        reached = hinge_objective(ours.weights[[bit]], ours.bias[bit], *given)
        assert reached == pytest.approx(
            hinge_objective(theirs.coef_, theirs.intercept_, *given), rel=0.015
        )


@pytest.mark.parametrize("bits", [1, 5, 16])
def test_the_circulant_svm_is_one_svm_on_shifted_points_and_beats_cbe(bits):
    points = training(8, rows=150, dimension=16).points
    codes = signs(points @ normal(0, 16, bits) + 0.2)
    shifts = (np.arange(bits)[:, None] - np.arange(16)) % 16
    biases = 10 * np.tile(np.eye(bits), (len(points), 1))  # large, so hardly regularised
    stacked = np.c_[points[:, shifts].reshape(-1, 16), biases]
    solver = LinearSVC(C=svm.COST / bits, loss="hinge", fit_intercept=False, max_iter=10**6)
    (solved,) = solver.fit(stacked, codes.reshape(-1)).coef_

    def reached(function):
        matrix = function.weights if function.weights.ndim == 2 else as_matrix(function)
        return hinge_objective(matrix, function.bias, points, codes, svm.COST)

    ours, dense = (svm.fit(points, codes, circulant=c, steps=300) for c in (True, False))
    assert reached(ours) == pytest.approx(reached(Hash(solved[:16], 10 * solved[16:])), rel=0.015)
    assert reached(dense) < 1.001 * reached(ours)
    assert reached(ours) < reached(Hash(cbe.to_codes(points, codes), np.zeros(bits)))


@pytest.mark.parametrize(("dimension", "bits"), [(8, 8), (8, 3), (7, 4)])
def test_cbes_step_in_frequencies_is_the_least_of_its_objective(dimension, bits):
    points = normal(0, 30, dimension) / 3
    codes = signs(points @ normal(1, dimension, bits))
    padded = np.pad(codes, ((0, 0), (0, dimension - bits)))

    def objective(weights):
        matrix = linalg.circulant(weights)
        orthogonality = np.square(matrix.T @ matrix - np.eye(dimension)).sum()
        return np.square(padded - points @ matrix.T).sum() + orthogonality

    least = min(
        optimize.minimize(objective, normal(seed, dimension).tolist()).fun for seed in range(5)
    )
    assert objective(cbe.to_codes(points, codes)) == pytest.approx(least, rel=1e-4)


def test_itqs_loss_never_rises_and_its_directions_are_the_principal_ones():
    points = (given := training(8)).points
    components = linalg.svd(points, full_matrices=False)[2][:8]
    turned = [points @ components.T @ each for each in itq.rotations(points @ components.T)]
    losses = [np.square(signs(each) - each).sum() for each in turned]
    assert max(np.diff(losses)) < 1e-2 < losses[0] - losses[-1]
    weights = itq.fit(given).weights
    np.testing.assert_allclose(weights.T @ weights, components.T @ components, atol=1e-3)


def test_a_frame_keeps_lengths_and_its_bits_tell_the_angle():
    function = frame.fit(given := training(2048))
    np.testing.assert_allclose(function.weights.T @ function.weights, np.eye(32), atol=1e-5)
    points = made.unit(given.points[:40])
    differing = (1 - function(points) @ function(points).T / 2048) / 2
    np.testing.assert_allclose(
        differing, np.arccos((points @ points.T).clip(-1, 1)) / np.pi, atol=0.04
    )


def test_the_autoencoder_restores_points_better_than_itq_and_its_steps_descend():
    given = training(8)
    error, start = autoencoder.Restoring(given.points), itq.fit(given)(given.points)
    assert error(autoencoder.fit(given)(given.points)) < 0.99 * error(start)
    assert error(error.improve(start, start, 0)) < error(start)
    assert np.array_equal(error.improve(-start, start, 1e4), start)


@given(SEEDS, st.floats(0, 0.3))
def test_a_bit_ends_where_no_flip_would_help(seed, apartness):
    affinity = affinities(np.random.default_rng(seed).random((12, 3)) < 0.3)
    pull, others, bit = (
        0.1 * normal(seed, 12),
        signs(normal(seed + 1, 12, 2)),
        signs(normal(seed + 2, 12)),
    )

    def value(z):
        return z @ affinity @ z + 2 * pull @ z - apartness * np.square(others.T @ z).sum()

    before = value(bit)
    descend(affinity, bit, pull, others, apartness)
    assert value(bit) + 1e-3 > max(before, *(value(bit * (1 - 2 * flip)) for flip in np.eye(12)))


def test_ilhs_bits_are_balanced_splits_of_the_classes_and_differ():
    classes = training(8).classes
    codes = ilh.choose_codes(classes, 24)
    sides = classes.T.astype(float) @ codes / (classes.T.astype(float) @ np.abs(codes))
    assert (np.abs(sides) == 1).all()
    assert np.abs(sides.sum(axis=0)).max() <= 2
    assert len({tuple(each * each[0]) for each in sides.T}) > 12


@pytest.mark.parametrize("circulant", [False, True])
@pytest.mark.parametrize("method", [laplacian, ilh], ids=["laplacian", "ilh"])
def test_labels_bring_unseen_points_of_a_class_together(method, circulant):
    whole = training(8, circulant=circulant, rows=900, dimension=128, noise=2)
    given = whole._replace(labelled=whole.points[:600], classes=whole.classes[:600])

    def precision(function):
        codes, classes = function(whole.points[600:]), whole.classes[600:].argmax(axis=1)
        best = np.argsort(-codes @ codes.T + 99 * np.eye(300), axis=1, kind="stable")[:, :20]
        return (classes[best] == classes[:, None]).mean()

    function = method.fit(given)
    assert function.weights.shape == ((128,) if circulant else (8, 128))
    assert precision(function) > precision((cbe if circulant else itq).fit(given)) + 0.05
    assert np.abs(function(whole.points).mean(axis=0)).max() < 0.5


@pytest.mark.parametrize("choice", [Choice("itq", 40), Choice("pq4")], ids=lambda each: each.kind)
def test_estimates_are_the_scores_of_the_decoded_rows(choice):
    vectors = made.embeddings(700, 64)[0].astype(np.float16)
    coded, weights = Coded.fit(choice, vectors), normal(0, 64)
    fitted, codes = coded._fitted, np.vstack([*coded.encode(vectors)])
    coded._coder.hold(codes, "cpu")
    if choice.is_binary:
        decoded = (2.0 * np.unpackbits(codes, axis=1) - 1) @ fitted["decoder"] + fitted["offset"]
    else:
        decoded = coded._coder._index.sa_decode(codes)
    expected = (fitted["mean"] + fitted["scale"] * decoded) @ weights
    wanted = np.arange(700) % 3 > 0
    rows, estimates = coded.shortlist(weights, wanted, 50)
    np.testing.assert_allclose(estimates, expected[rows], atol=1e-4)
    np.testing.assert_allclose(np.sort(estimates)[-50:], np.sort(expected[wanted])[-50:], atol=1e-4)
    assert np.corrcoef(expected, vectors @ weights)[0, 1] > 0.75


@given(
    SEEDS,
    st.sampled_from([1, 2, 5, 16, 64]),
    st.sampled_from([0.01, 0.1, 0.5]),
    st.integers(1, 250),
)
def test_the_inverted_index_finds_the_true_nearest(seed, width, noise, count):
    random = np.random.default_rng(seed)
    codes = np.packbits(
        (random.random(8 * width) < 0.5) ^ (random.random((200, 8 * width)) < noise), axis=1
    )
    true = np.bitwise_count(codes ^ codes[0]).sum(axis=1)
    (places,), (distances,) = nearest(codes, codes[:1], count)
    assert distances.tolist() == true[places].tolist() == sorted(true)[:count]


@given(SEEDS, st.sampled_from([1, 5, 8, 16, 128]), st.integers(1, 600), st.sampled_from([0, 1, 5]))
def test_the_scan_of_bits_finds_the_true_best(seed, width, count, peakedness):
    random = np.random.default_rng(seed)
    codes, wanted = (
        random.integers(256, size=(500, width), dtype=np.uint8),
        random.random(500) < 0.7,
    )
    weights = normal(seed, 8 * width) ** peakedness
    true = (2.0 * np.unpackbits(codes, axis=1) - 1) @ weights
    rows, estimates = scanning.best(codes, weights, wanted, count)
    assert wanted[rows].all()
    np.testing.assert_allclose(estimates, true[rows], atol=0.02)
    np.testing.assert_allclose(
        np.sort(estimates)[-count:], np.sort(true[wanted])[-count:], atol=0.02
    )


def test_close_codes_are_paired_and_a_crowd_of_equal_ones_stays_linear():
    random = np.random.default_rng(0)
    bits = random.random((3000, 256)) < 0.5
    bits[1000:2000] = bits[:1000] ^ (random.random((1000, 256)) < 0.04)
    bits[2000:] = bits[2000]
    pairs = close_pairs(np.packbits(bits, axis=1), 40)
    assert pairs[pairs[:, 0] < 2000].tolist() == [[n, n + 1000] for n in range(1000)]
    assert set(pairs[1000:].reshape(-1)) == set(range(2000, 3000))
    assert len(pairs) < 10_000
