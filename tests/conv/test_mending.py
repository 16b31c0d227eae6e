"""What Winograd and the FFT promise: each result is within 1%, or as good as a direct one."""

import numpy as np
import pytest
import reference
from conv_support import (
    LARGE,
    SAME_3X3,
    STRIDED,
    assert_promise,
    definitions,
    forced,
    passes,
    plan_of,
    tensors,
)
from reference import Layer, wide
from support import FLOATS, assert_exact, channels_last, normal, pick, random_layer, relaid

import gradops

LAYER = Layer(8, 32, 32, (28, 28), **SAME_3X3)


def with_masks(rng, array, _):
    shape = [pick(rng, [1, size]) for size in array.shape]
    return array * (rng.random(shape) < pick(rng, [0.03, 0.3, 0.7]))


def with_outliers(rng, array, most):
    is_hit = rng.random(array.shape) < pick(rng, [1e-4, 1e-2])
    return np.where(is_hit, most ** rng.random(), array)


def with_a_wide_range(rng, array, most):
    return np.abs(array) * most ** -rng.random(array.shape[-1])


def with_a_half_of_zeros(rng, array, _):
    return array * ((np.arange(array.shape[-1]) < array.shape[-1] // 2) == rng.integers(2))


@pytest.mark.parametrize("seed", range(160))
def test_each_result_keeps_it_on_any_threads(seed):
    rng, method = np.random.default_rng(seed), ["fft", "winograd", "inner product"][seed % 3]
    layer, algorithm = random_layer(rng, True), "fft" if method == "fft" else "winograd"
    if seed % 15 == 1:
        layer = pick(rng, [LAYER, LARGE["dilated"], *STRIDED.values()])
    dtype, kinds = pick(rng, [*FLOATS, FLOATS[0], FLOATS[0]]), [with_masks, with_outliers]
    kinds += [with_a_wide_range, with_a_half_of_zeros]
    most = {"f2": 8, "f8": 1e20, "c16": 1e20}.get(dtype.str[1:], 1e8)
    arrays = [
        relaid(rng, pick(rng, kinds)(rng, wide(array), most).astype(dtype))
        for array in tensors(rng, layer, dtype, normal)
    ]
    with forced(method):  # or else most of these would run direct
        results = passes(layer, *arrays, algorithm=algorithm, num_threads=1)
        threaded = passes(layer, *arrays, algorithm=algorithm, num_threads=pick(rng, [2, 5, 64]))
    checked = slice(2 if algorithm == "fft" else 0, 3)
    exact, magnitudes = (
        definitions(layer, *given) for given in (arrays, [np.abs(wide(a)) for a in arrays])
    )
    assert_promise(results[checked], exact[checked], magnitudes[checked])
    assert [array.tobytes() for array in threaded] == [array.tobytes() for array in results]


@pytest.mark.parametrize("kernel", [(5, 9), (9, 9), (15, 7)])
@pytest.mark.parametrize("channels", [(1, 1, 1), (3, 3, 1), (9, 3, 3)])
def test_threads_that_share_a_filter_s_taps_mend_them_alike(channels, kernel):
    rng, (inputs, outputs, groups) = np.random.default_rng(0), channels
    padding = tuple((taps // 2,) * 2 for taps in kernel)
    layer = Layer(1, inputs, outputs, (99, 72), kernel, None, padding, None, groups)
    g, x, w = tensors(rng, layer, np.float32, normal)
    x[0, 0, 1, 2] = x[0, -1, -2, -1] = np.nan
    one, many = (passes(layer, g, x, w, algorithm="fft", num_threads=count) for count in (1, 16))
    np.testing.assert_equal(many, one)


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_the_few_small_results_of_random_data_keep_it(layout):
    layer = Layer(4, 130, 140, (30, 30), **SAME_3X3)
    arrays = tensors(np.random.default_rng(0), layer, np.float32, normal)
    results = passes(layer, *map(layout, arrays), algorithm="winograd")
    direct = passes(layer, *arrays, algorithm="direct")
    for result, plain, exact in zip(results, direct, definitions(layer, *arrays), strict=True):
        is_small = np.abs(exact) < 1e-4 * exact.std()
        assert is_small.sum() > 5
        ours, theirs = ((found - exact)[is_small] for found in (result, plain))
        assert np.linalg.norm(ours) <= 1.5 * np.linalg.norm(theirs)


@pytest.mark.parametrize("huge", [-1e4, -1e9, 1e20])
@pytest.mark.parametrize("cancels", [False, True])
def test_a_huge_value_spoils_only_its_windows(cancels, huge):
    _, x, w = tensors(np.random.default_rng(0), LAYER, np.float32, normal)
    x[:, 0, 13, 4::7] = huge
    if cancels:
        x[:, -1, 13, 4::7], w[:, -1] = -huge, w[:, 0]
    exact, magnitude = (reference.conv(LAYER, *given) for given in ((x, w), (abs(x), abs(w))))
    layer = plan_of(LAYER).prepare(w, algorithm="auto")
    results = gradops.conv(x, w, padding=1, algorithm="auto"), layer(x), layer(channels_last(x))
    assert_promise(results, [exact] * 3, [magnitude] * 3)


@pytest.mark.parametrize("algorithm", ["auto", "winograd", "fft"])
@pytest.mark.parametrize("make", [normal, lambda _, shape, dtype: np.full(shape, 0.3, dtype)])
def test_taps_that_meet_only_zeros_have_a_gradient_of_zero(make, algorithm):
    g, x, _ = tensors(np.random.default_rng(0), LAYER, np.float32, make)
    x[..., 14:], g[..., :14] = 0, 0
    with forced(None if algorithm == "auto" else algorithm):
        found = gradops.conv_backward_weights(g, x, 3, padding=1, algorithm=algorithm)
        before = np.ones_like(found)
        gradops.conv_backward_weights(
            g, x, 3, padding=1, algorithm=algorithm, out=before, accumulate=True
        )
    assert found[..., 0].all()
    assert not found[..., 1:].any()
    assert (before[..., 1:] == 1).all()


def test_a_window_of_zeros_stays_zero_where_the_channels_cancel():
    rng = np.random.default_rng(0)
    x = np.broadcast_to(normal(rng, (2, 1, 24, 24)) * (np.arange(24) < 10), (2, 32, 24, 24))
    w = normal(rng, (32, 32, 3, 3))
    with forced("winograd"):
        found = gradops.conv(x, w - w.mean(1, keepdims=True), padding=1, algorithm="winograd")
    assert not found[..., 11:].any()


def is_paired(dtype):
    """The CPU then multiplies it so fast that the direct algorithm may win."""
    return dtype.name == "bfloat16" and gradops.info().isa == "avx512_bf16"


@pytest.mark.parametrize("scale", [1, 0.25, 2**-6])
@pytest.mark.parametrize("dtype", FLOATS)
def test_auto_sums_small_whole_numbers_and_their_halves_exactly(dtype, scale):
    g, x, w = tensors(np.random.default_rng(0), LAYER, dtype)
    g, w = (array * dtype.type(scale) for array in (g, w))
    assert plan_of(LAYER, dtype).algorithm == "winograd" or is_paired(dtype)
    results = (
        *passes(LAYER, g, x, w, algorithm="auto"),
        plan_of(LAYER, dtype).backward_weights(g, x),
    )
    exact = definitions(LAYER, g, x, w)
    for result, wanted in zip(results, [*exact, exact[2]], strict=True):
        assert_exact(result, wanted, dtype)
    assert_exact(plan_of(LAYER, dtype).prepare(w, algorithm="auto")(x), exact[0], dtype)


def test_counts_stay_exact_beside_a_few_other_values():
    _, x, w = tensors(np.random.default_rng(0), LAYER, np.float32)
    x[0], x[1] = np.nan, -3e38
    found = gradops.conv(x, w, padding=1, algorithm="auto")
    assert_exact(found[2:], reference.conv(LAYER, np.nan_to_num(x), w)[2:], np.float32)


def test_a_long_filter_counts_exactly():
    x = np.zeros((1, 1, 4096), int)
    x[..., ::7] = 1
    counts = gradops.conv_backward_weights(x[..., :3585], x, 512)
    np.testing.assert_array_equal(counts[0, 0], np.correlate(x[0, 0], x[0, 0, :3585]))
    sums = gradops.conv(x, np.ones((1, 1, 700)), algorithm="auto")
    np.testing.assert_array_equal(sums[0, 0], np.convolve(x[0, 0], np.ones(700), "valid"))


@pytest.mark.parametrize("dtype", FLOATS)
def test_ordinary_data_of_any_dtype_still_runs_the_fast_algorithm(dtype):
    if is_paired(dtype) and plan_of(LAYER, dtype).algorithm == "direct":
        pytest.skip("on this CPU the direct algorithm is the fast one")
    g, x, w = tensors(np.random.default_rng(0), LAYER, dtype, normal)
    x = np.where(wide(x).real > 0.5, x, 0).astype(dtype)
    found, direct = (passes(LAYER, g, x, w, algorithm=name) for name in ("auto", "direct"))
    assert not any(map(np.array_equal, found, direct))


@pytest.mark.parametrize("value", [0, np.nan, 1e9])
def test_data_that_would_mostly_be_redone_runs_direct_at_once(value):
    """Only then does a clean sample among such data have the direct algorithm's bits."""
    layer = Layer(40, 32, 32, (24, 24), **SAME_3X3)
    _, x, w = tensors(np.random.default_rng(0), layer, np.float32, normal)
    x[1:, 0, ::4, ::4] = value
    x[1:] *= value != 0
    found, direct = (gradops.conv(x, w, padding=1, algorithm=name) for name in ("auto", "direct"))
    np.testing.assert_array_equal(found[0], direct[0])
