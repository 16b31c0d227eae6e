"""The FFT algorithm. test_winograd.py checks its NaNs and exact zeros beside Winograd's."""

import dataclasses

import numpy as np
import pytest
from conv_support import (
    definitions,
    passes,
    tensors,
)
from reference import Layer, wide
from scipy import signal
from support import FLOATS, error_of, normal, pick, random_layer, relaid

import gradops

BOUNDS = {2: 2**-8, 4: 5e-6, 8: 1e-13}


@pytest.mark.parametrize("seed", range(60))
def test_each_pass_is_within_its_bound(seed):
    rng = np.random.default_rng(seed)
    layer, dtype = random_layer(rng), pick(rng, FLOATS)
    arrays = [relaid(rng, array) for array in tensors(rng, layer, dtype, normal)]
    results = passes(layer, *arrays, algorithm="fft")
    for result, exact in zip(results, definitions(layer, *arrays), strict=True):
        assert error_of(result, exact) <= BOUNDS[result.real.itemsize]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(
    ("size", "kernel"),
    [
        ((300_001,), (8192,)),
        ((500_000,), (200_001,)),  # longer than a tile
        ((700, 333), (65, 31)),
        ((620, 600), (400, 410)),
        ((50, 61, 70), (15, 15, 15)),
    ],
)
def test_long_filters_agree_with_scipy_on_any_threads(size, kernel, dtype):
    layer = Layer(1, 1, 1, size, kernel)
    arrays = tensors(np.random.default_rng(0), layer, dtype, normal)
    g, x, w = (wide(array)[0, 0] for array in arrays)
    exact = (
        signal.fftconvolve(x, np.flip(w), "valid"),
        signal.fftconvolve(g, w.conj(), "full"),
        signal.fftconvolve(x.conj(), np.flip(g), "valid"),
    )
    results = passes(layer, *arrays, algorithm="fft", num_threads=1)
    for result, expected in zip(results, exact, strict=True):
        assert error_of(result[0, 0], expected) <= BOUNDS[result.real.itemsize]
    np.testing.assert_equal(passes(layer, *arrays, algorithm="auto", num_threads=7), results)


def test_a_bias_an_old_result_and_each_sample_are_kept():
    rng, layer = np.random.default_rng(0), Layer(3, 26, 38, (900,), (70,), groups=2)
    g, x, w = tensors(rng, layer, np.float32, normal)
    bias, options = normal(rng, 38), {"groups": 2, "algorithm": "fft"}
    output, grad_input, _ = definitions(layer, g, x, w)
    assert error_of(gradops.conv(x, w, bias, **options), output + bias[:, None]) <= 5e-6
    added = gradops.conv_backward_input(g, w, x, **options, out=x.copy(), accumulate=True)
    assert error_of(added, grad_input + x) <= 5e-6
    each = gradops.conv_backward_weights(g, x, 70, **options, per_sample=True)
    last = definitions(dataclasses.replace(layer, samples=1), g[2:], x[2:], w)[2]
    assert error_of(each[2], last) <= 5e-6


def test_auto_takes_it_only_for_long_filters():
    short, long = (gradops.ConvPlan((1, 1, 512, 512), 1, taps).algorithm for taps in (3, 63))
    assert (short, long) == ("direct", "fft")


@pytest.mark.parametrize(("stride", "dilation"), [(2, 1), (1, 3), (3, 2), (2, 4)])
def test_auto_takes_it_with_a_stride_or_a_dilation_too(stride, dilation):
    layer = Layer(1, 1, 1, (300_001,), (2001,), (stride,), ((700, 13),), (dilation,))
    arrays = tensors(np.random.default_rng(0), layer, np.float32, normal)
    results = passes(layer, *arrays, algorithm="fft", num_threads=1)
    exact = passes(layer, *map(wide, arrays), algorithm="direct")
    for result, expected in zip(results, exact, strict=True):
        assert error_of(result, expected) <= 5e-6
    np.testing.assert_equal(passes(layer, *arrays, algorithm="auto", num_threads=7), results)
