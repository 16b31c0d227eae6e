"""Batch norm, group norm and their gradients. Here `groups=None` stands for a batch norm."""

import re

import numpy as np
import pytest
import reference
from support import (
    BFLOAT16,
    REAL_FLOATS,
    assert_exact,
    assert_norm_close,
    channels_last,
    normal,
    pick,
    relaid,
    small_integers,
)

import gradops

LAYOUTS = [np.ascontiguousarray, channels_last]


def forward(input, groups, *parameters, **options):
    if groups is None:
        return gradops.batch_norm(input, *parameters, **options)
    return gradops.group_norm(input, groups, *parameters, **options)


def backward(grad_output, input, groups, *rest, **options):
    function = gradops.batch_norm_backward if groups is None else gradops.group_norm_backward
    return function(grad_output, input, *rest, **options)


def both(grad_output, input, groups, weight=None, **options):
    results = forward(input, groups, weight, **options)
    return *results, *backward(grad_output, input, groups, *results[1:], weight, **options)


def random_problem(rng):
    """From a few cells to several blocks, chunks and slabs."""
    while True:
        sets, width = pick(rng, [1, 2, 3, 16, 37, 300]), pick(rng, [None, None, 1, 2, 5, 16, 70])
        size = [pick(rng, [1, 2, 3, 7, 16, 33, 150, 9000]) for _ in range(rng.integers(4))]
        shape = pick(rng, [1, 2, 5, 40, 1500]), sets * (width or 1), *size
        cells = np.prod(shape) // sets // (shape[0] if width else 1)
        if np.prod(shape, dtype=float) < 1.2e6 and cells >= 8:
            return shape, sets if width else None


@pytest.mark.parametrize("seed", range(200))
def test_values_and_gradients_in_any_dtype_and_layout(seed):
    rng = np.random.default_rng(seed)
    (shape, groups), dtype = random_problem(rng), pick(rng, [*REAL_FLOATS, REAL_FLOATS[0]])
    small = np.promote_types(dtype, np.float32)
    x, g = (relaid(rng, normal(rng, shape, dtype)) for _ in range(2))
    weight, bias = (pick(rng, [normal(rng, shape[1], small), None]) for _ in range(2))
    eps = pick(rng, [1e-5, 0.1])
    output, mean, var = results = forward(x, groups, weight, bias, eps=eps)
    assert (output.dtype, mean.dtype, var.dtype) == (dtype, small, small)
    assert_norm_close(results, reference.norm(x, groups, weight, bias, eps))
    gradients = backward(g, x, groups, mean, var, weight, eps=eps)
    assert [found.dtype for found in gradients] == [dtype, small, small]
    usual = (x.size / shape[1]) ** 0.5  # of a channel's sum, which may cancel
    exact = reference.norm_backward(g, x, groups, mean, var, weight, eps)
    assert_norm_close(gradients, exact, (0, usual, usual))
    if groups is None:
        given = normal(rng, shape[1], small), np.exp(normal(rng, shape[1], small))
        results = gradops.batch_norm(x, weight, bias, mean=given[0], var=given[1], eps=eps)
        assert_norm_close(results, reference.norm(x, None, weight, bias, eps, given))
        gradients = gradops.batch_norm_backward(g, x, *given, weight, training=False, eps=eps)
        exact = reference.norm_backward(g, x, None, *given, weight, eps, training=False)
        assert_norm_close(gradients, exact, (0, usual, usual))


@pytest.mark.parametrize("seed", range(60))
def test_the_same_bits_on_any_threads(seed):
    rng = np.random.default_rng(seed)
    shape, groups = random_problem(rng)
    x, g = (relaid(rng, 5 + normal(rng, shape)) for _ in range(2))
    alone = both(g, x, groups, num_threads=1)
    for threads in (2, 3, 7):
        np.testing.assert_equal(both(g, x, groups, num_threads=threads), alone)


@pytest.mark.parametrize("seed", range(30))
def test_the_parameters_gradients_are_exact_on_small_integers(seed):
    rng = np.random.default_rng(seed)
    (shape, groups), dtype = random_problem(rng), pick(rng, REAL_FLOATS)
    x, g = (relaid(rng, small_integers(rng, shape, dtype)) for _ in range(2))
    mean = small_integers(rng, (shape[0], groups) if groups else shape[1])
    given = mean, np.full_like(mean, 4), None
    exact = reference.norm_backward(g, x, groups, *given, eps=0)
    for result, wanted in zip(backward(g, x, groups, *given, eps=0)[1:], exact[1:], strict=True):
        assert_exact(result, wanted, np.promote_types(dtype, np.float32))


@pytest.mark.parametrize("groups", [None, 2])
def test_the_gradient_is_the_derivative(groups):
    rng = np.random.default_rng(0)
    x, g, dx = normal(rng, (3, 3, 4, 5), np.float64)
    weight, bias, dw, db = normal(rng, (4, 4), np.float64)
    above, below = (
        (g * forward(x + h * dx, groups, weight + h * dw, bias + h * db)[0]).sum()
        for h in (1e-6, -1e-6)
    )
    found = both(g, x, groups, weight)[3:]
    slope = sum(np.vdot(gradient, d) for gradient, d in zip(found, (dx, dw, db), strict=True))
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [None, 1, 4])
@pytest.mark.parametrize("shape", [(4, 32, 40, 40), (1, 4, 1000, 1000), (300, 20, 3)])
@pytest.mark.parametrize("first", [3000, 0])
def test_data_far_from_zero(first, shape, groups, layout):
    """The sums start from a set's first cell, which may be far from the others."""
    x = 3000 + normal(np.random.default_rng(0), shape)
    x.reshape(*shape[:2], -1)[0, :, 0] = first
    results, exact = forward(layout(x), groups), reference.norm(x, groups, None, None)
    assert np.abs(results[0] - exact[0]).max() < 1e-3
    np.testing.assert_allclose(results[2], exact[2], rtol=2e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [1, 16])
def test_long_sums_do_not_drift(channels, layout):
    g = layout(np.full((1, channels, 4_000_000 // channels), 0.1, np.float32))
    found = gradops.batch_norm_backward(g, g, np.zeros(channels), np.ones(channels), eps=0)
    np.testing.assert_allclose(
        found[1:], np.full((2, channels), g[0, 0].size) * [[0.01], [0.1]], 1e-5
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", REAL_FLOATS)
@pytest.mark.parametrize(
    ("shape", "groups"), [((3, 20, 70), None), ((3, 20, 70), 4), ((1, 20), None), ((3, 20), 20)]
)
def test_a_set_with_no_variance_gives_the_bias(shape, groups, dtype, layout):
    x, bias = layout(np.full(shape, 1234.567, dtype)), np.arange(20.0)
    output, mean, var = forward(x, groups, bias + 1, bias)
    assert (np.moveaxis(output, 1, -1) == bias.astype(dtype)).all()
    assert (mean == x.flat[0].astype(mean.dtype)).all()
    assert not var.any()
    grad_input, grad_weight, _ = backward(np.ones_like(x), x, groups, mean, var)
    assert np.abs(reference.wide(grad_input)).max() < 1e-4
    assert not grad_weight.any()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [None, 7])
@pytest.mark.parametrize("cells", [1, 5, 37, 5000])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_stays_in_its_set(value, cells, groups, layout):
    rng = np.random.default_rng(0)
    x, g = (layout(normal(rng, (3, 21, cells))) for _ in range(2))
    clean = both(g, x, groups)
    for channel, cell in ((0, 0), (10, -1), (15, cells // 2)):
        spoiled, is_hit = x.copy("K"), np.zeros(x.shape, bool)
        spoiled[0, channel, cell] = value
        first = channel // 3 * 3
        is_hit[np.s_[0, first : first + 3] if groups else np.s_[:, channel]] = True
        found = both(g, spoiled, groups)
        for at in (0, 3):
            assert np.isnan(found[at][is_hit]).all()
            np.testing.assert_array_equal(found[at][~is_hit], clean[at][~is_hit])
        np.testing.assert_array_equal(np.isnan(found[4]), is_hit.any((0, 2)))
        np.testing.assert_array_equal(found[5], clean[5])


@pytest.mark.parametrize("groups", [None, 1])
@pytest.mark.parametrize("threads", [1, 3])
def test_an_outlier_in_the_first_cell_does_not_cancel_the_variance(threads, groups):
    x = normal(np.random.default_rng(0), (1, 2, 1024, 1024), np.float64)
    x[0, 0, 0, 0] = 1e4
    var = forward(x, groups, num_threads=threads)[2].ravel()
    np.testing.assert_allclose(var, x.astype(np.longdouble).reshape(len(var), -1).var(1), 1e-13)


@pytest.mark.parametrize("groups", [None, 2])
@pytest.mark.parametrize("layout", [np.asarray, channels_last])
@pytest.mark.parametrize("power", [-100, -60, 50, 64, 125])
def test_the_scale_of_the_data_does_not_matter(power, layout, groups):
    g, x = map(layout, normal(np.random.default_rng(0), (2, 3, 20, 50)))
    scale, (output, mean, var) = np.float32(2.0**power), forward(x, groups, eps=0)
    found = forward(x * scale, groups, eps=0)
    np.testing.assert_allclose(found[0], output, atol=1e-5)
    np.testing.assert_allclose(found[1] / scale, mean, atol=1e-6)
    if abs(power) <= 60:  # the variance is within float32's range
        exact = reference.norm_backward(g, x, groups, mean, var, None, 0)[0]
        for small in (np.float32(2.0**-50), scale):
            gradient = backward(g * small, x * scale, groups, *found[1:], eps=0)[0]
            np.testing.assert_allclose(gradient.astype(float) * scale / small, exact, atol=1e-5)


def test_a_variance_that_overflows_gives_no_finite_wrong_value():
    x = np.float32([[-2e19], [2e19]])
    output, mean, var = gradops.batch_norm(x)
    assert output.tolist() == [[-1], [1]]
    assert np.isnan(gradops.batch_norm_backward(x, x, mean, var)[0]).all()
    assert np.isnan(gradops.batch_norm(np.float64(x) * 1e150)[0]).all()


def test_in_inference_a_nan_stays_in_its_cell():
    x = np.ones((2, 3, 40), np.float32)
    x[1, 1, 5], given = np.nan, (np.zeros(3), np.ones(3))
    assert np.isnan(gradops.batch_norm(x, mean=given[0], var=given[1])[0]).sum() == 1
    assert np.isfinite(gradops.batch_norm_backward(x > 0, x, *given, training=False)[0]).all()


@pytest.mark.parametrize("groups", [None, 2])
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0), (2, 0, 3), (0, 4)])
def test_empty_arrays_give_zeros(shape, groups):
    x = np.ones(shape, np.float32)
    statistics = (shape[0], groups) if groups else shape[1:2]
    shapes = [shape, statistics, statistics, shape, shape[1:2], shape[1:2]]
    out = [np.ones(size, np.float32) for size in shapes]
    backward(x, x, groups, *forward(x, groups, out=out[:3])[1:], out=out[3:])
    assert not any(array.any() for array in out)
    assert [array.shape for array in both(x, x, groups)] == shapes


@pytest.mark.parametrize("groups", [None, 4])
def test_the_channel_axis_may_be_last(groups):
    x, g = map(channels_last, normal(np.random.default_rng(0), (2, 3, 20, 5, 6)))
    expected = both(g, x, groups)
    assert expected[0].strides == expected[3].strides == x.strides
    found = both(np.moveaxis(g, 1, -1), np.moveaxis(x, 1, -1), groups, channels_last=True)
    np.testing.assert_equal(
        [np.moveaxis(a, -1, 1) if a.ndim > 2 else a for a in found], [*expected]
    )


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
@pytest.mark.parametrize("groups", [None, 4])
def test_out_may_have_any_strides_be_an_input_and_accumulate(groups, dtype):
    rng = np.random.default_rng(0)
    x, g = normal(rng, (2, 3, 20, 50, 60), dtype)
    expected = both(g, x, groups)
    for _ in range(6):
        out = tuple(relaid(rng, np.ones_like(array)) for array in expected)
        forward(x, groups, out=out[:3])
        backward(g, x, groups, *expected[1:3], out=out[3:], accumulate=True)
        assert_norm_close(out[:3], reference.norm(x, groups, None, None))
        exact = reference.norm_backward(g, x, groups, *expected[1:3], None)
        assert_norm_close(out[3:], [array + 1 for array in exact], (0, 0, 0))
    out = x, *map(np.empty_like, expected[1:3])
    assert forward(x, groups, out=out) is out
    np.testing.assert_equal(out, expected[:3])


def test_inference_returns_its_own_copies_of_the_statistics():
    x, given = np.arange(12).reshape(2, 2, 3), {"mean": np.ones(2), "var": [4, 4]}
    output, mean, var = gradops.batch_norm(x, **given, eps=0)
    assert_exact(output, (x - 1) / 2, np.float64)
    assert not np.shares_memory(mean, given["mean"])
    out = tuple(map(np.zeros_like, (output, mean, var)))
    assert gradops.batch_norm(x, **given, eps=0, out=out[0])[0] is out[0]
    np.testing.assert_equal(gradops.batch_norm(x, **given, eps=0, out=out), (output, mean, var))


X, C, S = np.ones((2, 6, 3), np.float32), np.ones(6), np.ones((2, 3))
ERRORS = [
    (lambda: forward(X, 4), ValueError, "groups is 4, expected a divisor of the 6 channels"),
    (lambda: forward(X, 0), ValueError, "groups is 0"),
    (lambda: forward(X, -3), ValueError, "groups is -3"),
    (lambda: forward(X, 2**62), ValueError, f"groups is {2**62}"),
    (lambda: forward(X, 2.0), TypeError, "groups is 2.0"),
    (lambda: forward(X * 1j, None), TypeError, "input has dtype complex64, expected a real"),
    (lambda: forward(X, 2, C * 1j), TypeError, "weight has dtype complex128, expected a real"),
    (lambda: forward(C, None), ValueError, "input has shape (6,), expected (N, C, ...)"),
    (lambda: forward(1.0, 1), ValueError, "input has shape ()"),
    (lambda: forward(X[None, None, None], 1), ValueError, "0 to 3 spatial axes"),
    (lambda: forward(X, None, C[1:]), ValueError, "weight has shape (5,), expected (6,)"),
    (lambda: forward(X, 2, C, S), ValueError, "bias has shape (2, 3), expected (6,)"),
    (lambda: forward(X, None, eps=-1), ValueError, "eps is -1"),
    (lambda: forward(X, None, eps=np.nan), ValueError, "eps is nan"),
    (lambda: forward(X, None, mean=C), ValueError, "only mean is given"),
    (lambda: forward(X, None, mean=C, var=S), ValueError, "var has shape (2, 3), expected (6,)"),
    (lambda: forward(X, None, out=X), TypeError, "expected 3 arrays"),
    (lambda: backward(X[1:], X, None, C, C), ValueError, "grad_output has shape (1, 6, 3)"),
    (lambda: backward(X, X, None, S, C), ValueError, "mean has shape (2, 3), expected (6,)"),
    (lambda: backward(X, X, None, None, C), TypeError, "mean has dtype object"),
    (lambda: backward(X, X, None, C, C, training="no"), TypeError, "training has type str"),
    (lambda: backward(X, X, 3, C, C), ValueError, "mean has shape (6,), expected (N, groups)"),
    (lambda: backward(X, X, 3, S, S.T), ValueError, "var has shape (3, 2), expected (2, 3)"),
    (lambda: backward(X, X, 3, S[1:], S), ValueError, "mean has shape (1, 3), expected (2, 3)"),
    (lambda: backward(X, X, 4, *np.ones((2, 2, 4))), ValueError, "groups is 4"),
]


@pytest.mark.parametrize(("function", "error", "message"), ERRORS, ids=[row[2] for row in ERRORS])
def test_errors_name_the_cause(function, error, message):
    with pytest.raises(error, match=re.escape(message)):
        function()
