"""The shared kernels against numpy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gambol.explore.discrete import MASKED_LOGIT
from gambol.nets.compiled import tiles
from gambol.nets.compiled.activations import TANH, activate
from gambol.nets.compiled.aligned import aligned_zeros
from gambol.nets.compiled.elementary import exp, log
from gambol.nets.compiled.products import Gathered, multiply
from gambol.nets.fingerprint import fingerprint
from gambol.nets.jit import entry_point

SIZES = st.integers(1, 40) | st.sampled_from([64, 241, 257, 520])


@entry_point
def product(left, right, start, out):
    multiply(left, right, start, out)


@entry_point
def apply_tanh(values):
    activate(values, np.intp(TANH))


@entry_point
def apply_exp_and_log(points, powers, logarithms):
    for index in range(len(points)):
        powers[index] = exp(points[index])
        logarithms[index] = log(points[index])


def exp_and_log(points):
    results = np.empty((2, len(points)), np.float32)
    apply_exp_and_log(np.array(points, np.float32), *results)
    return results


def framed(rng, rows, columns):
    """A random matrix, as a view into a larger one with NaN around it. Such views share one compiled kernel."""
    frame = np.full((rows + 4, columns + 2), np.nan, np.float32)
    frame[1 : rows + 1, 1:-1] = rng.normal(size=(rows, columns))
    return frame, frame[1 : rows + 1, 1:-1]


@settings(max_examples=200)
@given(SIZES, SIZES, SIZES, st.integers(0, 2**31))
def test_products_of_any_shape_and_layout_are_numpys_and_stay_inside_their_result(rows, inner, columns, seed):
    rows, inner, columns = rows + 1, inner + 1, columns + 1  # With one row or column, a view would be contiguous.
    rng = np.random.default_rng(seed)
    left = framed(rng, rows, inner)[1] if rng.random() < 0.5 else framed(rng, inner, rows)[1].T
    right = framed(rng, inner, columns)[1] if rng.random() < 0.5 else framed(rng, columns, inner)[1].T
    frame, out = framed(rng, rows, columns)
    start = out if rng.random() < 0.5 else framed(rng, rows, columns)[1]
    expected = start + left.astype(float) @ right
    product(left, right, start, out)
    np.testing.assert_allclose(out, expected, atol=1e-5 * inner)
    assert np.isfinite(frame).sum() == out.size


@given(SIZES, SIZES, SIZES, st.integers(0, 2**31))
def test_a_gathered_factor_is_read_through_its_tables(rows, inner, columns, seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(200, np.float32)
    row_offsets = rng.integers(100, size=rows)
    column_offsets = rng.integers(100, size=inner)
    right = aligned_zeros(inner, columns)  # With 64 columns, it is read in place.
    right += rng.standard_normal(right.shape)
    bias = rng.standard_normal((1, columns), np.float32)
    out = np.empty((rows, columns), np.float32)
    product(Gathered(values, values.itemsize * row_offsets, values.itemsize * column_offsets), right, bias, out)
    expected = bias + values[row_offsets[:, None] + column_offsets].astype(float) @ right
    np.testing.assert_allclose(out, expected, atol=1e-5 * inner)


def test_the_cache_key_of_a_product_covers_the_code_that_emits_its_instructions(monkeypatch):
    before = fingerprint(product.py_func)
    monkeypatch.setattr(tiles, "VECTOR_BYTES", 1)
    assert fingerprint(product.py_func) != before


def test_tanh_is_within_its_stated_error_and_keeps_a_nan():
    extremes = [1e30, -1e30, np.inf, np.nan]  # at both ends, since the last values fill no whole vector
    points = np.concatenate([extremes, np.linspace(-12, 12, 40_014), extremes]).astype(np.float32)[None]
    values = points.copy()
    apply_tanh(values)
    np.testing.assert_allclose(values, np.tanh(points.astype(float)), atol=7e-7, rtol=0)


def test_exp_and_log_are_within_their_stated_errors():
    points = np.linspace(-87, 88, 100_001, dtype=np.float32)
    np.testing.assert_allclose(exp_and_log(points)[0], np.exp(points.astype(float)), rtol=3e-7)
    points = np.concatenate([np.geomspace(1e-37, 1e38, 50_001), np.linspace(0.5, 2, 50_001)]).astype(np.float32)
    np.testing.assert_allclose(exp_and_log(points)[1], np.log(points.astype(float)), rtol=3e-7)


def test_exp_and_log_hide_no_divergence_and_a_masked_logit_has_no_probability():
    powers, logarithms = exp_and_log([np.nan, np.inf, 100, MASKED_LOGIT])
    np.testing.assert_array_equal(powers, [np.nan, np.inf, np.inf, 0])
    assert not np.isfinite(logarithms[:2]).any()
