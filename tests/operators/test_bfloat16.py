"""The paired product. On a CPU without AVX512-BF16, forcing it runs the portable kernel."""

import numpy as np
import pytest
import reference
from conv_support import (
    SAME_3X3,
    between_guard_pages,
    definitions,
    forced,
    interleaved,
    passes,
    plan_of,
    planar,
    tensors,
)
from reference import Layer, wide
from support import BFLOAT16, assert_exact, error_of, normal, relaid, small_integers

import gradops

# In each pass, each of these has a summed axis of even length.
LAYERS = {
    "pointwise": Layer(4, 1100, 160, (6, 10), (1, 1)),
    "odd_planes": Layer(6, 70, 150, (7, 7), (1, 1)),
    "one_sample": Layer(1, 32, 48, (30, 44), (1, 1)),
    "shortcut": Layer(2, 64, 96, (27, 28), (1, 1), (2, 2)),
    "strided": Layer(2, 130, 64, (19, 22), stride=(2, 2), **SAME_3X3),
    "grouped": Layer(2, 36, 30, (12, 11), **SAME_3X3, groups=3),
    "mostly_padding": Layer(40, 64, 80, (2, 2), **SAME_3X3),
    "volume": Layer(2, 6, 16, (9, 8, 7), (3, 2, 3), None, ((1, 0), (0, 2), (1, 1)), (1, 2, 1)),
    "long": Layer(2, 4, 6, (9000,), (5,)),
}


def shifted(_, array):
    """Channels-last memory whose pairs straddle the multiples of four bytes."""
    last = np.moveaxis(array, 1, -1)
    memory = np.empty(array.size + 1, array.dtype)[1:].reshape(last.shape)
    memory[...] = last
    return np.moveaxis(memory, -1, 1)


def guarded(_, array):
    return between_guard_pages(array, at_end=True)


@pytest.mark.parametrize("relay", [planar, interleaved, shifted, guarded, relaid])
@pytest.mark.parametrize("name", LAYERS)
def test_each_pass_is_exact_on_small_integers(name, relay):
    rng, layer = np.random.default_rng(0), LAYERS[name]
    arrays = tensors(rng, layer, BFLOAT16)
    with forced("paired product"):
        results = passes(layer, *(relay(rng, array) for array in arrays), num_threads=2)
    for result, exact in zip(results, definitions(layer, *arrays), strict=True):
        assert_exact(result, exact, BFLOAT16)


@pytest.mark.parametrize("relay", [planar, interleaved])
@pytest.mark.parametrize("name", LAYERS)
def test_sums_are_float32_with_the_same_bits_on_any_threads(name, relay):
    rng, layer = np.random.default_rng(1), LAYERS[name]
    g, x, w = (relay(rng, array) for array in tensors(rng, layer, BFLOAT16, normal))
    with forced("paired product"):
        runs = [passes(layer, g, x, w, num_threads=threads) for threads in (1, 2, 7)]
        unrounded = gradops.conv_backward_weights(
            g, x, layer.kernel, **layer.geometry, dtype=np.float32
        )
    assert len({b"".join(result.tobytes() for result in run) for run in runs}) == 1
    assert error_of(unrounded, reference.conv_backward_weights(layer, g, x)) < 2e-6


def test_a_long_sum_does_not_drift():
    tenths = np.full((2, 1, 2_000_000), 0.1, BFLOAT16)
    with forced("paired product"):
        total = gradops.conv_backward_weights(tenths, tenths, 1, dtype=np.float32)
    assert total.item() == pytest.approx(4e6 * float(tenths.flat[0]) ** 2, rel=1e-4)


@pytest.mark.parametrize("relay", [planar, interleaved])
@pytest.mark.parametrize("name", ["pointwise", "strided", "grouped"])
def test_a_prepared_layer_adds_clips_and_rounds_once(name, relay):
    rng, layer = np.random.default_rng(2), LAYERS[name]
    held, x, w = tensors(rng, layer, BFLOAT16)
    bias = small_integers(rng, (layer.outputs,), BFLOAT16)
    exact = reference.conv(layer, x, w) + wide(bias)[:, None, None] + wide(held)
    plan = plan_of(layer, BFLOAT16)
    with forced("paired product"):
        prepared = plan.prepare(w, bias, clip=(0, 300))
    for threads in (1, 3):
        out = relay(rng, held.copy())
        prepared(relay(rng, x), out=out, accumulate=True, num_threads=threads)
        assert prepared._operation.summary["method"] == b"paired product"
        assert_exact(out, np.clip(exact, 0, 300), BFLOAT16)


def test_a_nan_stays_with_its_own_term():
    x, w = np.ones((2, 4, 6), BFLOAT16), np.ones((16, 4, 1), BFLOAT16)
    x[1, 3, 2] = np.nan
    with forced("paired product"):
        spoiled = np.isnan(wide(gradops.conv(x, w)))
        gradient = gradops.conv_backward_weights(np.ones((2, 16, 6), BFLOAT16), x, 1)
    assert spoiled[1, :, 2].all()
    assert spoiled.sum() == 16
    assert np.isnan(wide(gradient)).any(axis=(0, 2)).tolist() == [False, False, False, True]


@pytest.mark.parametrize(("batch", "size", "pairs"), [(4, 7, True), (3, 8, True), (3, 7, False)])
def test_it_is_chosen_where_the_cpu_has_the_instruction(batch, size, pairs):
    layer = Layer(batch, 128, 128, (size, size), (1, 1))
    g, x, w = tensors(np.random.default_rng(3), layer, BFLOAT16)
    plan = plan_of(layer, BFLOAT16)
    assert_exact(plan.backward_weights(g, x), definitions(layer, g, x, w)[2], BFLOAT16)
    is_paired = plan._weight_gradient.operation.summary["method"] == b"paired product"
    assert is_paired == (pairs and gradops.info().isa == "avx512_bf16")
