"""resize, the average pools and their gradients, against a float64 matrix for each axis."""

import re
import tracemalloc

import numpy as np
import pytest
import reference
from support import (
    BFLOAT16,
    FLOATS,
    INTEGERS,
    assert_exact,
    channels_last,
    normal,
    pick,
    relaid,
    small_integers,
)

import gradops

MODES = ["nearest", "nearest-exact", "linear", "cubic", "area"]
ROUNDING = {"f2": 2**-10, "V2": 2**-8, "f4": 3e-6, "c8": 3e-6, "f8": 1e-12, "c16": 1e-12}


def assert_close(result, exact, dtype):
    assert (result.dtype, result.shape) == (dtype, exact.shape)
    error = np.abs(reference.wide(result) - exact).max()
    assert error <= ROUNDING[dtype.str[1:]] * max(np.abs(exact).max(), 0.5)


def random_sizes(rng, axes):
    """From one cell to several blocks, chunks and slabs."""
    lengths = [1, 2, 3, 7, 16, 33, 64, 150, 700, 2500]
    while True:
        leading = [pick(rng, [1, 2, 3, 20, 70]) for _ in range(pick(rng, [0, 2, 2, 2, 3]))]
        inputs, outputs = rng.choice(lengths, (2, axes))
        if np.prod(np.maximum(inputs, outputs), dtype=float) * np.prod(leading) < 8e5:
            return tuple(leading), tuple(inputs.tolist()), tuple(outputs.tolist())


def random_resize(rng):
    mode = pick(rng, [*MODES, "linear", "cubic"])
    options = {"align_corners": rng.random() < 0.3, "antialias": rng.random() < 0.4}
    return {"mode": mode, **(options if mode in ("linear", "cubic") else {})}


def random_pool(rng, sizes):
    kernel = [min(pick(rng, [1, 2, 3, 3, 40, 3000]), size + 1) for size in sizes]
    return {
        "kernel_size": kernel,
        "stride": [pick(rng, [1, 1, 2, 5, taps]) for taps in kernel],
        "padding": [pick(rng, [int(k > n), k // 2]) for k, n in zip(kernel, sizes, strict=True)],
        "ceil_mode": rng.random() < 0.4,
        "count_include_pad": rng.random() < 0.5,
    }


def pools(axes):
    return getattr(gradops, f"avg_pool{axes}d"), getattr(gradops, f"avg_pool{axes}d_backward")


@pytest.mark.parametrize("seed", range(250))
def test_resize_and_its_gradient_in_any_dtype_and_layout(seed):
    rng = np.random.default_rng(seed)
    leading, inputs, outputs = random_sizes(rng, pick(rng, [1, 2, 2, 3]))
    options, dtype = random_resize(rng), pick(rng, [*FLOATS, FLOATS[0], FLOATS[0]])
    x, g = (relaid(rng, normal(rng, leading + size, dtype)) for size in (inputs, outputs))
    matrices = [reference.resizing(*pair, **options) for pair in zip(inputs, outputs, strict=True)]
    assert_close(gradops.resize(x, outputs, **options), reference.separable(x, matrices), dtype)
    exact = reference.separable(g, [matrix.T for matrix in matrices])
    assert_close(gradops.resize_backward(g, x.shape, **options), exact, dtype)
    out = relaid(rng, np.ones_like(x))
    assert_close(
        gradops.resize_backward(g, x, **options, out=out, accumulate=True), exact + 1, dtype
    )


@pytest.mark.parametrize("seed", range(200))
def test_a_mean_of_small_integers_is_their_sum_divided_once(seed):
    rng = np.random.default_rng(seed)
    leading, inputs, _ = random_sizes(rng, pick(rng, [1, 2, 2, 3]))
    options, dtype = random_pool(rng, inputs), pick(rng, [*FLOATS, FLOATS[0], FLOATS[0]])
    (forward, backward), x = pools(len(inputs)), small_integers(rng, leading + inputs, dtype)
    windows, divisors = reference.averaging(inputs, **options)
    exact = reference.separable(x, windows) / divisors
    result = forward(relaid(rng, x), **options)
    assert_close(result, exact, dtype)
    if dtype in FLOATS[:2]:
        assert_exact(result, exact, dtype)
    g = relaid(rng, normal(rng, exact.shape, dtype))
    exact = reference.separable(reference.wide(g) / divisors, [matrix.T for matrix in windows])
    assert_close(backward(g, x.shape, **options), exact, dtype)


@pytest.mark.parametrize("seed", range(40))
def test_the_same_bits_on_any_threads(seed):
    def everything(threads):
        means = forward(x, **pool, num_threads=threads)
        return (
            means,
            backward(means, x, **pool, num_threads=threads),
            gradops.resize(x, outputs, **options, num_threads=threads),
            gradops.resize_backward(g, x, **options, num_threads=threads),
        )

    rng = np.random.default_rng(seed)
    leading, inputs, outputs = random_sizes(rng, pick(rng, [1, 2, 3]))
    x, g = (relaid(rng, normal(rng, leading + size)) for size in (inputs, outputs))
    options, pool, (forward, backward) = (
        random_resize(rng),
        random_pool(rng, inputs),
        pools(len(inputs)),
    )
    np.testing.assert_equal([everything(2), everything(7)], [everything(1)] * 2)


@pytest.mark.parametrize("seed", range(60))
def test_ones_stay_ones(seed):
    rng = np.random.default_rng(seed)
    leading, inputs, outputs = random_sizes(rng, pick(rng, [1, 2, 3]))
    x = relaid(rng, np.ones(leading + inputs, pick(rng, FLOATS)))
    assert (gradops.resize(x, outputs, "area") == 1).all()
    assert (gradops.resize(x, outputs, align_corners=seed % 2) == 1).all()
    assert (gradops.resize(x, [n * 2 // 7 + 1 for n in inputs], antialias=True) == 1).all()
    options = random_pool(rng, inputs) | {"count_include_pad": False}
    assert (pools(len(inputs))[0](x, **options) == 1).all()


@pytest.mark.parametrize("shape", [(4_000_000,), (2000, 2000), (2, 160, 160, 160)])
def test_long_sums_do_not_drift(shape):
    x, cells = np.full(shape, 0.1, np.float32), np.prod(shape[-3:])
    one = (1,) * len(shape[-3:])
    for options in ({"mode": "area"}, {"antialias": True}, {"mode": "cubic", "antialias": True}):
        np.testing.assert_allclose(gradops.resize(x, one, **options), 0.1, 1e-4)
    for mode in ("nearest", "linear"):
        total = gradops.resize_backward(x, shape[:-3] + one, mode)
        np.testing.assert_allclose(total, 0.1 * cells, 1e-4)
    assert (gradops.resize(np.ones(shape, BFLOAT16), one, "area") == 1).all()


@pytest.mark.parametrize("kernel", [3, 101])
@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_a_wild_value_spoils_only_its_own_windows(value, kernel):
    x = np.ones((2, 300, 400), np.float32)
    x[1, 150, 200] = value
    is_hit = np.zeros((2, 301 - kernel, 401 - kernel), bool)
    is_hit[1, 151 - kernel : 151, 201 - kernel : 201] = True
    np.testing.assert_array_equal(gradops.avg_pool2d(x, kernel, 1) != 1, is_hit)


@pytest.mark.parametrize("seed", range(80))
def test_a_nan_reaches_only_the_results_that_it_has_a_weight_in(seed):
    rng = np.random.default_rng(seed)
    inputs, outputs = (2, 50) if seed < 8 else (pick(rng, [3, 5, 9, 12]), pick(rng, [3, 4, 15, 25]))
    options = {"mode": pick(rng, MODES[2:4]), "align_corners": seed % 2, "antialias": seed % 3 == 2}
    has_weight = np.abs(reference.resizing(inputs, outputs, **options)) > 1e-12
    x, g = (np.where(np.eye(n), np.nan, 1).astype(pick(rng, FLOATS)) for n in (inputs, outputs))
    np.testing.assert_array_equal(np.isnan(gradops.resize(x, [outputs], **options)), has_weight.T)
    found = gradops.resize_backward(g, (outputs, inputs), **options)
    np.testing.assert_array_equal(np.isnan(found), has_weight)


def test_nearest_finds_its_cells_on_ties_and_on_long_axes():
    assert gradops.resize([0.0, 1], [41], "nearest-exact")[19:21].tolist() == [0, 1]
    for mode in MODES[:2]:
        gradient = gradops.resize_backward(np.ones(18_000_000, np.float32), (9_000_000,), mode)
        assert (gradient == 2).all()


@pytest.mark.parametrize("mode", MODES[2:4])
@pytest.mark.parametrize("sizes", [(4000, 2), (1000, 37), (300, 40)])
def test_antialiased_weights_keep_their_bits(sizes, mode):
    exact = reference.resizing(*sizes, mode, antialias=True).T[::7]
    found = gradops.resize(np.eye(sizes[0], dtype="f")[::7], sizes[1:], mode, antialias=True)
    assert np.abs(found - exact).max() <= 1e-6 * exact.max()
    assert (gradops.resize(np.ones(10**6, np.float32), sizes[1:], antialias=True) == 1).all()


@pytest.mark.parametrize("seed", range(30))
def test_windows_that_overlap_much_on_several_axes(seed):
    rng = np.random.default_rng(seed)
    inputs = [(3000,), (3, 2500), (400, 450), (200, 3, 200)][seed % 4]
    kernel = [
        int(rng.integers(size // 2, size * 7 // 8 + 1)) if size > 200 else size * 9 // 10
        for size in inputs
    ]
    options = random_pool(rng, inputs) | {
        "kernel_size": kernel,
        "stride": [pick(rng, [1, 1, 3]) for _ in kernel],
        "padding": [pick(rng, [0, 1, taps // 2]) for taps in kernel],
    }
    (forward, backward), dtype = pools(len(inputs)), pick(rng, FLOATS)
    x = relaid(rng, small_integers(rng, (2, *inputs), dtype))
    windows, divisors = reference.averaging(inputs, **options)
    means = forward(x, **options, num_threads=1)
    assert_close(means, reference.separable(x, windows) / divisors, dtype)
    assert forward(x, **options, num_threads=3).tobytes() == means.tobytes()
    g = relaid(rng, normal(rng, means.shape, dtype))
    exact = reference.separable(reference.wide(g) / divisors, [matrix.T for matrix in windows])
    assert_close(backward(g, x, **options), exact, dtype)


def test_labels_take_no_more_memory_than_both_ends():
    tracemalloc.start()
    found = gradops.resize(np.ones((1, 1, 1, 100_000), np.uint8), (100_000, 1), "nearest")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.all()
    assert peak < 2**20


def test_huge_windows_and_strides_cost_nothing():
    x = np.arange(1.0, 6.0)
    assert gradops.avg_pool1d(x, 2**61, 1, 2**60, count_include_pad=False).tolist() == [3] * 6
    assert gradops.avg_pool1d(x, 2, 2**62).tolist() == [1.5]
    assert gradops.avg_pool1d_backward([2.0], x, 2, 2**62).tolist() == [1, 1, 0, 0, 0]
    signal = np.ones(400_000, np.float32)
    assert (gradops.avg_pool1d(signal, 200_000, 1) == 1).all()


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("mode", MODES[:2])
def test_labels_keep_their_dtype_under_nearest(mode, dtype):
    labels = np.random.default_rng(0).integers(2**63, size=(2, 3, 7, 9)).astype(dtype)
    cells = gradops.resize(np.arange(labels.size * 1.0).reshape(labels.shape), (12, 4), mode)
    expected, out = labels.flat[cells.astype(int)], np.empty((2, 3, 12, 4), dtype)
    for found in (
        gradops.resize(labels, (12, 4), mode),
        gradops.resize(labels, (12, 4), mode, out=out),
    ):
        assert found.dtype == dtype
        np.testing.assert_array_equal(found, expected)
    assert not np.shares_memory(gradops.resize(labels, (7, 9), mode), labels)
    assert gradops.resize(labels, 5).dtype == np.float64


def test_the_channel_axis_may_be_last():
    x = channels_last(normal(np.random.default_rng(0), (2, 5, 8, 6)))
    for function in (
        lambda x, **o: gradops.resize(x, 11, "bicubic", **o),
        lambda x, **o: gradops.resize(x > 0, (3, 4), "nearest", **o),
        lambda x, **o: gradops.resize_backward(x, gradops.resize(x, (3, 6), **o), **o),
        lambda x, **o: gradops.avg_pool2d(x, 3, 2, 1, **o),
        lambda x, **o: gradops.avg_pool2d_backward(x, x, 3, 1, 1, **o),
    ):
        expected = np.moveaxis(function(x), 1, -1)
        assert expected.flags.c_contiguous
        np.testing.assert_array_equal(function(np.moveaxis(x, 1, -1), channels_last=True), expected)


def test_an_empty_batch():
    x = np.ones((0, 3, 4, 4), np.float32)
    assert gradops.resize(x, 6).shape == (0, 3, 6, 6)
    assert gradops.resize_backward(x, (0, 3, 2, 2)).shape == (0, 3, 2, 2)
    assert gradops.avg_pool2d_backward(gradops.avg_pool2d(x, 2), x, 2).shape == x.shape


X = np.ones((2, 3, 4, 6), np.float32)
ERRORS = [
    (lambda: gradops.resize(X, (0, 3)), ValueError, "size is (0, 3), expected a size of 1 or more"),
    (lambda: gradops.resize(X, -1), ValueError, "size is -1"),
    (lambda: gradops.resize(X, ()), ValueError, "size is ()"),
    (lambda: gradops.resize(X, (2,) * 4), ValueError, "the last 1 to 3 spatial axes"),
    (lambda: gradops.resize(X[0, 0], 2), ValueError, "which has shape (4, 6)"),
    (lambda: gradops.resize(X[0], 9, channels_last=True), ValueError, "(9, 9) for an image"),
    (lambda: gradops.resize(X, (2.5, 2)), TypeError, "size is 2.5"),
    (lambda: gradops.resize(X, 2**40), ValueError, "too large"),
    (lambda: gradops.resize(X[:, :, :0], 2), ValueError, "the input's size is (0, 6)"),
    (lambda: gradops.resize(X[:, :, :0] > 0, 2, "nearest"), ValueError, "size is (0, 6)"),
    (lambda: gradops.resize(X, 2, "lanczos"), ValueError, "mode is 'lanczos', expected one of"),
    (lambda: gradops.resize(X, 2, None), TypeError, "mode is None"),
    (lambda: gradops.resize(X, 2, "area", antialias=True), ValueError, "antialias is set"),
    (lambda: gradops.resize(X > 0, 2, "nearest", align_corners=1), ValueError, "align_corners is"),
    (lambda: gradops.resize_backward(X, (1, 3, 2, 2)), ValueError, "grad_output has shape (2, 3,"),
    (lambda: gradops.resize_backward(X, (3, 2, 2)), ValueError, "has shape (2, 3, 4, 6), expected"),
    (lambda: gradops.resize_backward(X, (2, 3, 0, 2)), ValueError, "the input's size is (0, 2)"),
    (lambda: gradops.avg_pool2d(X, 5), ValueError, "spans 5 cells of spatial axis 0"),
    (lambda: gradops.avg_pool2d(X, 2, 0), ValueError, "stride is (0, 0)"),
    (lambda: gradops.avg_pool2d(X, 2, 2, 2), ValueError, "half the kernel_size"),
    (lambda: gradops.avg_pool3d(X[0, 0], 2), ValueError, "expected (..., D, H, W)"),
    (lambda: gradops.avg_pool2d_backward(X, X, 2), ValueError, "expected (2, 3, 2, 3)"),
]


@pytest.mark.parametrize(("function", "error", "message"), ERRORS, ids=[row[2] for row in ERRORS])
def test_errors_name_the_cause(function, error, message):
    with pytest.raises(error, match=re.escape(message)):
        function()
