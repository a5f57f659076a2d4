"""Each kernel of the CPU towers, against torch or NumPy."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from flyrank.core.models.native import dense, sparse
from flyrank.core.models.native.attention import attend
from flyrank.core.models.native.merging import merge
from flyrank.core.models.native.products import product
from flyrank.core.runtime.device import cpu_has

pytestmark = pytest.mark.skipif(not cpu_has("avx2"), reason="this CPU has no AVX2")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def gelu(values):
    return functional.gelu(torch.from_numpy(values), approximate="tanh").numpy()


def linear(values, weights, bias, ending=dense.STORE, norm=()):
    unchanged = np.array([[1], [0]], np.float32).repeat(weights.shape[1], axis=1)
    layer = dense.Dense(dense.pack(weights, bias), unchanged, np.array(norm, np.float32))
    out, shared = np.ones((2, len(values), len(weights)), np.float32)
    dense.multiply(values, layer, ending, out, 1)
    dense.multiply(values, layer, ending, shared, 3)
    assert np.array_equal(out, shared)
    return out


@given(
    st.integers(1, 14), st.integers(1, 4), st.integers(1, 3), st.integers(-12, 12), st.booleans()
)
def test_the_int8_layer_matches_float32(rows, panels, groups, exponent, spiky):
    values = normal(rows, 128 * groups) * np.float32(2.0**exponent)
    values[:, 3] *= 30 if spiky else 1
    weights = normal(16 * panels, 128 * groups, seed=1)
    bias = normal(16 * panels) * np.float32(2.0**exponent)
    exact = values @ weights.T + bias
    assert np.linalg.norm(linear(values, weights, bias) - exact) < 0.04 * np.linalg.norm(exact)


@given(st.integers(1, 128), st.integers(0, 1000), st.booleans())
def test_the_int8_layer_cannot_overflow_on_inputs_that_line_up_with_it(width, seed, flat):
    weights = normal(16, 128, seed=seed)
    weights = np.sign(weights) if flat else weights
    weights[:, width:] = 0
    values = np.vstack([weights, -weights, 0 * weights[:1]])
    exact = values @ weights.T
    found = linear(values, weights, np.zeros(16, np.float32))
    np.testing.assert_allclose(found, exact, atol=0.04 * exact.max())


def test_its_layer_norm_gelu_and_sum_match_torchs():
    bias = np.r_[np.linspace(-12, 12, 1020), -1e4, -40, 40, 1e4].astype(np.float32)
    nothing = np.zeros((1, 128), np.float32), np.zeros((1024, 128), np.float32)
    found = linear(*nothing, bias, dense.GELU)
    np.testing.assert_allclose(found[0], gelu(bias), atol=1e-4, rtol=1e-5)
    assert np.array_equal(linear(*nothing, bias, dense.ADD)[0], bias + 1)
    values = 7 * normal(5, 128) + 40
    found = linear(values, np.eye(128, dtype=np.float32), bias[:128] * 0, norm=[1e-6])
    exact = functional.layer_norm(torch.from_numpy(values), [128], eps=1e-6)
    np.testing.assert_allclose(found, exact, atol=0.05)


@pytest.mark.parametrize(("feature", "cpu"), [("avxvnni", "alderlake"), ("avx512vnni", "znver4")])
def test_the_vnni_forms_compile_and_compute_the_same(feature, cpu, tmp_path):
    script = Path(__file__).with_name("support") / "vnni.py"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, script, feature, cpu], env=environment, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    instructions, error = map(float, done.stdout.split())
    assert instructions >= 8
    assert error < 0.015


@given(st.integers(1, 9), st.integers(1, 3), st.integers(-14, 2), st.integers(1, 2))
def test_the_sparse_layer_matches_float32_however_many_neurons_are_awake(
    rows, panels, level, threads
):
    hidden, weights, bias = 3 * normal(rows, 192) + level, normal(64 * panels, 192), normal(192)
    layer, out = sparse.pack(weights, bias[: len(weights)]), np.ones((rows, len(weights)), "f")
    sparse.add_activated(hidden, layer.panels, layer.bias, out, threads)
    exact = gelu(hidden) @ weights.T
    np.testing.assert_allclose(out - 1 - layer.bias, exact, atol=0.02 + 0.004 * np.abs(exact).max())


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 30))
def test_products_match_numpys(rows, columns, depth):
    left, right = normal(rows, depth), normal(columns, depth, seed=1)
    left[0] *= 1000  # as a few tokens are, in late layers
    for other, symmetric in ((right, False), (left, True)):
        lengths = np.outer(*(np.linalg.norm(each, axis=1) for each in (left, other)))
        assert (np.abs(product(left, other, symmetric) - left @ other.T) < 1e-4 * lengths).all()


@given(st.integers(1, 40), st.integers(1, 3), st.sampled_from([4, 72]), st.integers(1, 2))
def test_a_token_with_a_size_is_attended_to_like_that_many_copies(count, heads, depth, threads):
    tokens, sizes = normal(count, 3 * heads * depth), np.arange(count) % 3 + 1
    out, received = np.empty((count, heads * depth), "f"), np.empty((heads, count), "f")
    attend(tokens, tokens, sizes.astype("f"), out, received, threads)
    copies = torch.from_numpy(tokens.repeat(sizes, axis=0)).view(-1, 3, heads, depth)
    exact = functional.scaled_dot_product_attention(*copies.permute(1, 2, 0, 3), scale=np.log(2))
    np.testing.assert_allclose(out.repeat(sizes, 0), exact.transpose(0, 1).flatten(1), atol=5e-3)
    np.testing.assert_allclose(received.sum(axis=1), sizes.sum(), rtol=1e-4)


@given(st.integers(4, 30), st.integers(1, 4), st.booleans())
def test_merging_takes_the_closest_pairs_and_keeps_the_tokens_sum(count, twins, alike):
    distinct = np.zeros((count, 8), "f") if alike else 10 * normal(count, 8)
    tokens = np.vstack([distinct, distinct[:twins] + np.float32(0.01)])
    sizes = (np.arange(len(tokens)) % 3 + 1).astype("f")
    merged, new_sizes, drawn = merge(tokens.copy(), sizes.copy(), 2 * sizes, twins)
    assert len(merged) == count
    assert np.array_equal(drawn, 2 * new_sizes)
    np.testing.assert_allclose(new_sizes @ merged, sizes @ tokens, atol=1e-2)
    assert np.abs(merged[:, None] - distinct).max(axis=2).min(axis=0).max() <= 0.011
