"""Winograd in the forward pass and the input gradient, and its and the FFT's safety."""

import numpy as np
import pytest
import reference
from conv_support import (
    LARGE,
    SAME_3X3,
    STRIDED,
    definitions,
    has_winograd,
    passes,
    tensors,
)
from reference import Layer, wide
from support import FLOATS, channels_last, error_of, normal, pick, random_layer, relaid

import gradops

LAYERS = {name: layer for name, layer in LARGE.items() if has_winograd(layer)} | STRIDED


@pytest.mark.parametrize("seed", range(120))
def test_both_passes_are_within_their_bound(seed):
    rng = np.random.default_rng(seed)
    layer, dtype = random_layer(rng, winograd=True), pick(rng, FLOATS)
    g, x, w = (relaid(rng, array) for array in tensors(rng, layer, dtype, normal))
    bias, options = normal(rng, layer.outputs, dtype), {**layer.geometry, "algorithm": "winograd"}
    bound = {2: 2**-8, 4: 1e-5, 8: 1e-13}[x.real.itemsize]
    exact = reference.conv(layer, x, w) + wide(bias).reshape(-1, *[1] * len(layer.size))
    assert error_of(gradops.conv(x, w, bias, **options), exact) <= bound
    exact = reference.conv_backward_input(layer, g, w) + wide(x)
    gradops.conv_backward_input(g, w, x, **options, out=x, accumulate=True)
    assert error_of(x, exact) <= bound


@pytest.mark.parametrize("name", LAYERS)
def test_large_layers_are_accurate_and_the_same_on_any_threads(name):
    layer = LAYERS[name]
    arrays = tensors(np.random.default_rng(0), layer, np.float32, normal)
    exact = definitions(layer, *arrays)
    for given, threads in ((arrays, 64), (list(map(channels_last, arrays)), 3)):
        serial = passes(layer, *given, algorithm="winograd", num_threads=1)
        for result, expected, bound in zip(serial, exact, (1e-5, 1e-5, 5e-6), strict=True):
            assert error_of(result, expected) <= bound
        np.testing.assert_equal(
            passes(layer, *given, algorithm="winograd", num_threads=threads), serial
        )


def test_auto_is_winograd_where_that_pays_and_the_default_is_direct():
    layer = Layer(8, 64, 64, (28, 28), **SAME_3X3)
    g, x, w = tensors(np.random.default_rng(0), layer, np.float32, normal)
    auto, direct, winograd = (
        passes(layer, g, x, w, algorithm=name) for name in ("auto", "direct", "winograd")
    )
    np.testing.assert_equal(auto, winograd)
    assert not any(map(np.array_equal, direct, winograd))
    plan = gradops.ConvPlan(x.shape, 64, 3, padding=1)
    workspace = np.full(plan.workspace_size(), 255, np.uint8)
    for options, expected in (({}, direct), ({"algorithm": "winograd"}, winograd)):
        options |= {"workspace": workspace}
        results = plan.forward(x, w, **options), plan.backward_input(g, w, **options)
        np.testing.assert_equal(results, expected[:2])
    np.testing.assert_equal(gradops.conv(x, w, padding=1), direct[0])


@pytest.mark.parametrize("seed", range(90))
def test_nothing_is_spoiled_that_the_direct_algorithm_keeps_finite(seed):
    rng, algorithm = np.random.default_rng(seed), "winograd" if seed < 60 else "fft"
    if algorithm == "winograd" and seed % 10 == 0:
        layer = pick(rng, list(STRIDED.values()))
    else:
        layer = random_layer(rng, True)
    dtype = pick(rng, FLOATS)
    arrays = tensors(rng, layer, dtype, normal)
    largest = 6e4 if dtype == np.float16 else 1e308 if arrays[0].real.itemsize == 8 else 2e38
    array = pick(rng, arrays[:2])
    array[tuple(rng.integers(array.shape))] = pick(rng, [np.nan, np.inf, largest])
    arrays[2] *= dtype.type(0.1)
    with np.errstate(all="ignore"):
        exact = definitions(layer, *arrays)
    direct = passes(layer, *arrays, algorithm="direct")
    results = passes(layer, *arrays, algorithm=algorithm, num_threads=1)
    for result, plain, expected in zip(results, direct, exact, strict=True):
        finite = np.isfinite(plain)
        assert np.isfinite(result[finite]).all() or result is results[2]
        assert not np.isfinite(result[~np.isfinite(expected)]).any()
        with np.errstate(all="ignore"):
            error = np.abs(wide(result) - expected)[finite & np.isfinite(result)]
        assert (error <= 2**-7 * np.abs(expected[finite]).max(initial=0)).all()
    taps = tuple(range(2, array.ndim))
    assert np.isfinite(results[2]).all(taps)[np.isfinite(direct[2]).all(taps)].all()
    threaded = passes(layer, *arrays, algorithm=algorithm, num_threads=pick(rng, [2, 64]))
    np.testing.assert_equal(list(map(wide, threaded)), list(map(wide, results)))


@pytest.mark.parametrize("algorithm", ["auto", "winograd", "fft"])
def test_sums_near_the_largest_float_do_not_overflow_early(algorithm):
    input, options = np.ones((1, 64, 16, 16), np.float32), {"padding": 1, "algorithm": algorithm}
    grad_weight = gradops.conv_backward_weights(5e35 * input, input, 3, **options)
    np.testing.assert_allclose(grad_weight[..., 1, 1], 1.28e38, rtol=1e-5)
    weight = np.full((64, 64, 3, 3), 5e35, np.float32)
    for result in (
        gradops.conv(input, weight, **options),
        gradops.conv_backward_input(input, weight, input, **options),
    ):
        np.testing.assert_allclose(result[..., 1:-1, 1:-1], 576 * 5e35, rtol=1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        Layer(32, 64, 64, (2, 2), (5, 5), padding=((2, 2), (2, 2))),
        Layer(4, 8, 8, (3, 5), (3, 3), padding=((6, 7), (9, 4))),
        Layer(4, 8, 8, (2, 3), (4, 3), None, ((9, 8), (7, 7)), (4, 5)),
        Layer(4, 8, 8, (3, 2), (8, 9), (2, 3), ((4, 4), (6, 3))),
        Layer(4, 8, 8, (9, 9), (3, 3), padding=((-3, -2), (-1, -4))),
    ],
)
def test_what_meets_only_padding_is_exactly_zero(layer):
    arrays = tensors(np.random.default_rng(0), layer, np.float32, normal)
    exact = definitions(layer, *arrays)
    assert not all(expected.all() for expected in exact)
    for algorithm in ("winograd", "fft"):
        results = passes(layer, *arrays, algorithm=algorithm)
        for result, expected in zip(results, exact, strict=True):
            np.testing.assert_array_equal(result == 0, expected == 0)


def with_holes(rng, array):
    """Most cells are zero in every channel, and many of the others in all but a few."""
    cells = rng.random((len(array), 1, *array.shape[2:])) < pick(rng, [0, 0.02, 0.2, 0.7])
    kept = cells & (rng.random(array.shape) < pick(rng, [1, 1, 1 / array.shape[1]]))
    return np.where(kept, array, pick(rng, [0.0, -0.0])).astype(array.dtype)


@pytest.mark.parametrize("seed", range(100))
def test_a_window_of_zeros_gives_exactly_zero_or_the_bias(seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(rng, winograd=True) if seed % 5 else pick(rng, list(LAYERS.values()))
    dtype = pick(rng, FLOATS)
    g, x, w = tensors(rng, layer, dtype, normal)
    g, x, bias = relaid(rng, with_holes(rng, g)), relaid(rng, with_holes(rng, x)), w.flat[:1]
    bias, options = np.resize(bias, layer.outputs), {**layer.geometry, "algorithm": "winograd"}
    plan = gradops.ConvPlan(x.shape, layer.outputs, layer.kernel, **layer.geometry, dtype=dtype)
    output, grad_input = reference.conv(layer, x, w), reference.conv_backward_input(layer, g, w)
    bound = {2: 2**-7, 4: 1e-5, 8: 1e-13}[x.real.itemsize]
    in_x = reference.conv(layer, x != 0, np.ones(w.shape))
    in_g = reference.conv_backward_input(layer, g != 0, np.ones(w.shape))
    for result, exact, nonzeros, addend in (
        (gradops.conv(x, w, **options), output, in_x, 0),
        (gradops.conv(x, w, bias, **options), output, in_x, wide(bias)[0]),
        (plan.prepare(w, bias, algorithm="winograd")(x), output, in_x, wide(bias)[0]),
        (gradops.conv_backward_input(g, w, x.shape, **options), grad_input, in_g, 0),
    ):
        assert (wide(result)[nonzeros == 0] == addend).all()
        assert error_of(result, exact + addend) <= bound
    serial, threaded = (gradops.conv(x, w, **options, num_threads=n) for n in (1, 64))
    assert serial.tobytes() == threaded.tobytes()


def test_a_window_of_zeros_times_an_infinite_weight_is_nan():
    input, weight = np.zeros((1, 16, 12, 12)), np.ones((16, 16, 3, 3))
    input[..., 0, 0], weight[0, 0, 1, 1] = np.nan, np.inf
    output = gradops.conv(input, weight, algorithm="winograd")[0].reshape(16, -1)
    assert np.isnan(output[0]).all()
    assert np.isnan(output[:, 0]).all()
    assert not output[1:, 1:].any()
