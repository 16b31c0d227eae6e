"""Layer norm and its gradient."""

import math
import re

import numpy as np
import pytest
import reference
from support import (
    BFLOAT16,
    REAL_FLOATS,
    assert_exact,
    assert_norm_close,
    normal,
    pick,
    relaid,
    small_integers,
)

import gradops

FORWARD, BACKWARD = gradops.layer_norm, gradops.layer_norm_backward
WIDTHS = [3, 37, 5000, 20000]  # under a vector, with a ragged end, a long sum, and several blocks


def random_shapes(rng):
    """Of the rows and of the columns, from a few cells to several blocks, chunks and slabs."""
    while True:
        rows, columns = (
            tuple(pick(rng, [1, 2, 3, 7, 16, 33, 150, 700, 9000]) for _ in range(count))
            for count in (rng.integers(5), rng.integers(1, 4))
        )
        if math.prod(rows + columns) < 8e5 and math.prod(columns) >= 6:
            return rows, columns


def both(g, x, weight=None, **options):
    results = FORWARD(x, weight, **options)
    return *results, *BACKWARD(g, x, *results[1:], weight, **options)


@pytest.mark.parametrize("seed", range(120))
def test_values_and_gradients_in_any_dtype_and_layout(seed):
    rng = np.random.default_rng(seed)
    (rows, columns), dtype = random_shapes(rng), pick(rng, [*REAL_FLOATS, REAL_FLOATS[0]])
    small, options = np.promote_types(dtype, np.float32), {"axes": len(columns), "eps": 0.01}
    x, g = (relaid(rng, normal(rng, rows + columns, dtype)) for _ in range(2))
    weight, bias = (pick(rng, [relaid(rng, normal(rng, columns, small)), None]) for _ in range(2))
    output, mean, var = results = FORWARD(x, weight, bias, **options)
    assert (output.dtype, mean.dtype, var.dtype) == (dtype, small, small)
    assert_norm_close(results, reference.layer_norm(x, weight, bias, **options))
    exact = reference.layer_norm_backward(g, x, mean, var, weight, **options)
    usual = math.prod(rows) ** 0.5  # of a column's sum, which may cancel
    assert_norm_close(BACKWARD(g, x, mean, var, weight, **options), exact, (0, usual, usual))
    out = tuple(relaid(rng, np.ones(a.shape, small if at else dtype)) for at, a in enumerate(exact))
    BACKWARD(g, x, mean, var, weight, **options, out=out, accumulate=True)
    assert_norm_close(out, [array + 1 for array in exact], (0, usual, usual))


@pytest.mark.parametrize("seed", range(45))
def test_the_same_bits_on_any_threads(seed):
    rng = np.random.default_rng(seed)
    rows, columns = random_shapes(rng)
    x, g = (relaid(rng, pick(rng, [0, 5]) + normal(rng, rows + columns)) for _ in range(2))
    alone = both(g, x, axes=len(columns), num_threads=1)
    for threads in (2, 3, 17):
        np.testing.assert_equal(both(g, x, axes=len(columns), num_threads=threads), alone)


@pytest.mark.parametrize("seed", range(30))
def test_the_parameters_gradients_are_exact_on_small_integers(seed):
    rng = np.random.default_rng(seed)
    (rows, columns), dtype = random_shapes(rng), pick(rng, REAL_FLOATS)
    x, g = (relaid(rng, small_integers(rng, rows + columns, dtype)) for _ in range(2))
    given, options = (small_integers(rng, rows), np.full(rows, 4), None), {"axes": len(columns)}
    exact = reference.layer_norm_backward(g, x, *given, eps=0, **options)
    for result, wanted in zip(BACKWARD(g, x, *given, eps=0, **options)[1:], exact[1:], strict=True):
        assert_exact(result, wanted, np.promote_types(dtype, np.float32))


@pytest.mark.parametrize(("dtype", "rows"), [(np.float32, 4_000_000), (BFLOAT16, 5000)])
def test_the_bias_s_gradient_does_not_drift(dtype, rows):
    g = np.full((rows, 2), 0.1, dtype)
    np.testing.assert_allclose(both(g, g)[5], rows * float(g[0, 0]), 1e-5)


@pytest.mark.parametrize("width", WIDTHS)
def test_rows_far_from_zero_or_with_an_outlier(width):
    x = normal(np.random.default_rng(0), (6, width)) + np.float32([[0], [3000], [-1e6]] * 2)
    x[3:, 0] = 1e4, 0, 0
    results, exact = FORWARD(x), reference.layer_norm(x, None, None)
    np.testing.assert_allclose(results[0], exact[0], atol=1e-5, rtol=1e-5)
    np.testing.assert_allclose(results[2], exact[2], rtol=2e-5)


@pytest.mark.parametrize("width", [1, *WIDTHS])
@pytest.mark.parametrize("dtype", REAL_FLOATS)
def test_a_row_with_no_variance_gives_the_bias(dtype, width):
    x, bias = np.full((3, width), 1234.567, dtype), np.arange(width) % 9
    output, mean, var = FORWARD(x, bias + 1, bias)
    assert (output == bias.astype(dtype)).all()
    assert (mean == x.flat[0].astype(mean.dtype)).all()
    assert not var.any()


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_stays_in_its_row(value, width):
    x, g = normal(np.random.default_rng(0), (2, 5, width))
    clean = both(g, x)
    x[2, -1] = value
    found = both(g, x)
    for at in (0, 3):
        assert np.isnan(found[at][2]).all()
        np.testing.assert_array_equal(np.delete(found[at], 2, 0), np.delete(clean[at], 2, 0))
    np.testing.assert_array_equal(found[5], clean[5])


@pytest.mark.parametrize("width", WIDTHS[1:])
@pytest.mark.parametrize("power", [-100, -60, 50, 64, 125])
def test_the_scale_of_the_data_does_not_matter(power, width):
    g, x = normal(np.random.default_rng(0), (2, 3, width))
    scale, (output, mean, var) = np.float32(2.0**power), FORWARD(x, eps=0)
    found = FORWARD(x * scale, eps=0)
    np.testing.assert_allclose(found[0], output, atol=1e-5)
    np.testing.assert_allclose(found[1] / scale, mean, atol=1e-6)
    if abs(power) <= 60:  # the variance is within float32's range
        exact = reference.layer_norm_backward(g, x, mean, var, None, eps=0)[0]
        gradient = BACKWARD(g, x * scale, *found[1:], eps=0)[0]
        np.testing.assert_allclose(gradient.astype(float) * scale, exact, atol=1e-5)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (2, 0, 20000)])
def test_empty_arrays_give_zeros(shape):
    x = np.ones(shape, np.float32)
    out = [np.ones_like(array) for array in both(x, x)]
    BACKWARD(x, x, *FORWARD(x, out=out[:3])[1:], out=out[3:])
    assert not any(array.any() for array in out)


X = np.ones((2, 6, 3), np.float32)
ERRORS = [
    (lambda: FORWARD(X, axes=0), ValueError, "axes is 0, expected 1 up to the 3 axes"),
    (lambda: FORWARD(X, axes=4), ValueError, "axes is 4"),
    (lambda: FORWARD(X, axes=(1, 2)), TypeError, "axes is (1, 2)"),
    (lambda: FORWARD(X * 1j), TypeError, "input has dtype complex64, expected a real"),
    (lambda: FORWARD(X, X[0]), ValueError, "weight has shape (6, 3), expected (3,)"),
    (lambda: FORWARD(X, eps=-1), ValueError, "eps is -1"),
    (lambda: BACKWARD(X, X, X, X[..., 0]), ValueError, "mean has shape (2, 6, 3), expected (2, 6)"),
    (lambda: BACKWARD(X[1:], X, *FORWARD(X)[1:]), ValueError, "grad_output has shape (1, 6, 3)"),
]


@pytest.mark.parametrize(("function", "error", "message"), ERRORS, ids=[row[2] for row in ERRORS])
def test_errors_name_the_cause(function, error, message):
    with pytest.raises(error, match=re.escape(message)):
        function()
