"""Skipping the zeros that a ReLU leaves changes nothing but the time."""

import numpy as np
import pytest
from conv_support import (
    SAME_3X3,
    definitions,
    forced,
    passes,
    tensors,
)
from reference import Layer
from support import FLOATS, assert_exact, channels_last, normal, pick

import gradops
from gradops import _core

LAYERS = [
    Layer(3, 300, 200, (14, 14), (1, 1)),
    Layer(2, 140, 530, (23, 29), (1, 1)),
    Layer(11, 70, 130, (7, 7), (1, 1)),
    Layer(5, 130, 300, (13, 15), (1, 1), (2, 2)),
    Layer(3, 64, 260, (18, 37), stride=(2, 2), **SAME_3X3),
    Layer(2, 132, 256, (301,), (3,), (3,), groups=2),
    Layer(1, 64, 128, (4, 9, 10), (2, 1, 3)),
]


def after_relu(rng, array):
    """Each sample has its own share of zeros, so that some chunks skip and others do not."""
    shares = rng.permutation(np.linspace(0.95, 0.1, len(array)))
    array.T[rng.random(array.T.shape) < shares] = 0
    return channels_last(array) if rng.integers(3) == 0 else array


def run(layer, arrays, **options):
    with forced("product"):
        return passes(layer, *arrays, **options)


def bits(results):
    return [result.tobytes() for result in results]


def run_again_without_skipping(layer, arrays, **options):
    """The plans are kept, so costs that make products free only stop the chunks from skipping."""
    costs = _core.swap_costs()
    _core.swap_costs(costs | {"multiply_add": 0})
    try:
        return run(layer, arrays, **options)
    finally:
        _core.swap_costs(costs)


@pytest.mark.parametrize("seed", range(3 * len(LAYERS)))
def test_it_is_exact_on_small_integers(seed):
    rng, layer = np.random.default_rng(seed), LAYERS[seed % len(LAYERS)]
    dtype = FLOATS[0] if seed < len(LAYERS) else pick(rng, FLOATS)
    g, x, w = tensors(rng, layer, dtype)
    arrays = after_relu(rng, g), after_relu(rng, x), w
    for result, exact in zip(run(layer, arrays), definitions(layer, *arrays), strict=True):
        assert_exact(result, exact, dtype)


@pytest.mark.parametrize("scale", [1, 1e-24])
@pytest.mark.parametrize("layer", LAYERS)
def test_the_bits_are_the_dense_ones_on_any_threads(layer, scale):
    """At the small scale every product underflows, to a zero that could have either sign."""
    rng = np.random.default_rng(0)
    g, x, w = (array * np.float32(scale) for array in tensors(rng, layer, np.float32, normal))
    arrays = after_relu(rng, g), after_relu(rng, x), w
    serial = run(layer, arrays, num_threads=1)
    assert bits(run_again_without_skipping(layer, arrays, num_threads=1)) == bits(serial)
    assert bits(run(layer, arrays, num_threads=64)) == bits(serial)


@pytest.mark.skipif(gradops.info().cpu not in ("x86", "zen3"), reason="its chunks may not differ")
@pytest.mark.parametrize("threads", [1, 5])
def test_many_zeros_keep_the_input_as_the_source(threads):
    """Without them it is faster to pack the input, which is the smaller array. The two methods
    cut their chunks differently, so the bits tell which one ran."""
    rng, layer = np.random.default_rng(0), Layer(4, 64, 256, (40, 40), (1, 1))
    g, x, _ = tensors(rng, layer, np.float32, normal)

    def gradient(input, method):
        with forced(method):
            return gradops.conv_backward_weights(g, input, 1, num_threads=threads).tobytes()

    for input, method in [(x, "exchanged product"), (x * (x > 1.3), "product")]:
        assert gradient(input, "product") != gradient(input, "exchanged product")
        assert gradient(input, None) == gradient(input, method)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("layer", LAYERS[:4])
def test_a_nan_or_inf_reaches_all_that_it_meets_even_through_zeros(layer, which, value):
    rng = np.random.default_rng(which)
    arrays = tensors(rng, layer, np.float32)
    for array in arrays[:2]:
        array[rng.random(array.shape) < 0.9] = 0
    arrays[which][-1, -1, -1, -1] = value
    with np.errstate(all="ignore"):
        exact = definitions(layer, *arrays)
    for result, expected in zip(run(layer, arrays), exact, strict=True):
        np.testing.assert_array_equal(result, expected)
