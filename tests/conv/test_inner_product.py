"""Winograd's inner product. Few CPUs choose it, so these tests force it."""

import numpy as np
import pytest
from conv_support import LARGE, SAME_3X3, assert_promise, definitions, forced, passes, tensors
from reference import Layer, wide
from support import FLOATS, channels_last, error_of, normal, run_python

import gradops

WIDE = Layer(3, 410, 530, (13, 15), (1, 1))
LAYERS = [WIDE, LARGE["expanding"], Layer(3, 50, 70, (18, 21), stride=(2, 2), **SAME_3X3)]


def inner_passes(layer, *arrays, **options):
    with forced("inner product"):
        return passes(layer, *arrays, algorithm="winograd", **options)


def check(layer, arrays):
    magnitudes = definitions(layer, *(np.abs(wide(array)) for array in arrays))
    results = inner_passes(layer, *arrays, num_threads=1)
    assert_promise(results, definitions(layer, *arrays), magnitudes)
    return results


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
@pytest.mark.parametrize("layer", LAYERS)
def test_it_is_accurate_and_the_same_on_any_threads(layer, layout):
    arrays = [layout(a) for a in tensors(np.random.default_rng(0), layer, np.float32, normal)]
    results = check(layer, arrays)
    for result, exact in zip(results, definitions(layer, *arrays), strict=True):
        assert error_of(result, exact) < 1e-6
    np.testing.assert_equal(inner_passes(layer, *arrays, num_threads=37), results)


@pytest.mark.parametrize("weights_follow", [False, True])
@pytest.mark.parametrize("channels", [[7], [6, 7], [8]])
def test_a_channel_may_be_10000_times_the_others(channels, weights_follow):
    """Channels 6 and 7 are a pair, and 8 is a plain term."""
    g, x, w = tensors(np.random.default_rng(0), WIDE, np.float32, normal)
    x[:, channels] *= 1e4
    w[:, channels] /= 1e4 if weights_follow else 1
    check(WIDE, (g, x, w))


@pytest.mark.parametrize("scales", [(1e-30, 1e15), (1e-9, 1e-8), (1e35, 1e-3)])
def test_the_operands_may_have_any_size(scales):
    g, x, w = tensors(np.random.default_rng(0), LAYERS[2], np.float32, normal)
    check(
        LAYERS[2], (g * np.float32(scales[1]), x * np.float32(scales[0]), w * np.float32(scales[1]))
    )


@pytest.mark.parametrize("period", [2, 3, 6])
def test_masks_that_keep_step_with_the_pairs(period):
    g, x, w = (abs(a) for a in tensors(np.random.default_rng(0), WIDE, np.float32, normal))
    is_kept = (np.arange(WIDE.inputs) % period < period / 2).reshape(-1, 1, 1)
    x *= is_kept
    w[::2] *= ~is_kept
    x[0, :, 3] = 0
    output = check(WIDE, (g, x, w))[0]
    assert not output[:, ::2].any()
    assert not output[0, :, 3].any()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("channel", [0, 2])
@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_a_nan_or_inf_spreads_as_under_the_direct_algorithm(dtype, channel, value):
    layer = Layer(2, 30, 40, (5, 6), (1, 1))
    g, x, w = tensors(np.random.default_rng(0), layer, dtype, normal)
    x[0, channel, 1, 1] = w[3, channel] = g[1, channel, 0, 0] = value
    x[1, :, 2, 2] = 0
    direct = passes(layer, g, x, w, algorithm="direct")
    for result, expected in zip(inner_passes(layer, g, x, w), direct, strict=True):
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4)


@pytest.mark.skipif("avx" not in gradops.info().isa, reason="its records are for wide vectors")
def test_auto_takes_it_only_for_a_learned_product_without_many_zeros():
    """It is given a cost at which it wins on dense data, but not against skipping many zeros."""
    code = """
import numpy as np, torch, gradops, gradops.torch
from gradops import _core

_core.swap_costs(_core.swap_costs() | {"inner_term": 0.72 * _core.swap_costs()["multiply_add"]})
torch.manual_seed(0)
x, w = torch.randn(2, 1000, 1000)
one_hot = torch.eye(1000)

def product(left, right, algorithm):
    with gradops.torch.enable(always=True, algorithm=algorithm):
        return left @ right

assert not torch.equal(product(x, w, "auto"), product(x, w, "direct"))
assert torch.equal(product(one_hot, w, "auto"), w)
assert torch.equal(product(w, one_hot, "auto"), w)
for left, right in [(x.round(), w.round()), ((x - 1).relu(), w)]:
    assert torch.equal(product(left, right, "fastest"), product(left, right, "direct"))
"""
    run_python(code)
