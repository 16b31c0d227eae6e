"""A prepared convolution: its weights, bias, residual, clip and activation, at any size."""

import copy
import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import reference
from conv_support import (
    INEXACT,
    declining,
    forced,
    interleaved,
    plan_of,
    planar,
)
from reference import Layer, wide
from support import (
    FLOATS,
    REAL_FLOATS,
    assert_exact,
    channels_last,
    error_of,
    normal,
    pick,
    random_layer,
    relaid,
    small_integers,
)

import gradops
from gradops import ConvPlan, _core

CLIPS = [None, (0, None), (None, 4), (-5, 6.5), (2, 2)]
SAME = {"padding": ((1, 1), (1, 1))}
# One of each kind in a network, with channels that fill the panels and that do not.
NETWORK = [
    Layer(1, 3, 64, (45, 45), (7, 7), (2, 2), ((3, 3), (3, 3))),
    Layer(1, 64, 64, (30, 30), (3, 3), **SAME),
    Layer(1, 200, 208, (7, 7), (3, 3), **SAME),
    Layer(1, 130, 150, (14, 14), (3, 3), **SAME),
    Layer(2, 80, 96, (15, 15), (3, 3), (2, 2), **SAME),
    Layer(1, 700, 320, (9, 9), (1, 1)),
    Layer(1, 32, 48, (40, 40), (1, 1)),
    Layer(1, 1300, 1000, (1, 1), (1, 1)),
    Layer(1, 96, 96, (33, 33), (3, 3), **SAME, groups=96),
    Layer(1, 136, 136, (40, 40), (5, 5), (2, 2), ((2, 2), (2, 2)), groups=136),
    Layer(1, 64, 192, (20, 20), (3, 3), **SAME, groups=2),
]


def definition(layer, x, w, bias, held, clip):
    exact = reference.conv(layer, x, w) + wide(held)
    if bias is not None:
        exact += wide(bias).reshape(-1, *[1] * len(layer.kernel))
    return exact if clip is None else np.clip(exact, *clip)


def check(rng, layer, dtype, layout, algorithm="direct", error=0):
    """With or without each of bias, residual and clip, on any threads, in a dirty workspace."""
    shapes = layer.input_shape, layer.weight_shape, layer.output_shape, (layer.outputs,)
    x, w, held, bias = (small_integers(rng, shape, dtype) for shape in shapes)
    x = np.maximum(x, 0).astype(dtype) if rng.integers(2) and dtype.kind != "c" else x
    bias, accumulate = pick(rng, [None, bias, bias]), bool(rng.integers(2))
    clip = None if dtype.kind == "c" else pick(rng, CLIPS)
    weight = relaid(rng, w)
    prepared = plan_of(layer, dtype).prepare(weight, bias, algorithm=algorithm, clip=clip)
    weight[...] = np.nan
    exact = definition(layer, x, w, bias, held if accumulate else 0, clip)

    x, out, results = layout(rng, x), layout(rng, held.copy()), set()
    workspace = np.full(prepared.workspace_size(7), 255, np.uint8)
    for threads in (1, 2, 3, 7):
        out[...] = held
        prepared(x, out=out, accumulate=accumulate, workspace=workspace, num_threads=threads)
        results.add(out.tobytes())
    assert len(results) == 1
    if error:
        scale = np.abs(reference.conv(layer, x, w)).max()
        rounding = 2**-8 * np.abs(exact).max() if dtype.itemsize == 2 else 0
        assert np.abs(wide(out) - exact).max() <= error * max(scale, 16) + rounding
    else:
        assert_exact(out, exact, dtype)


@pytest.mark.parametrize("seed", range(120))
def test_random_layers(seed):
    rng = np.random.default_rng(seed)
    check(rng, random_layer(rng), pick(rng, FLOATS), pick(rng, [relaid, interleaved]))


@pytest.mark.parametrize("method", _core.methods())
def test_each_method(method):
    for seed in range(16):
        rng = np.random.default_rng([seed, len(method)])
        layer = random_layer(rng, winograd=method == "winograd")
        dtype, layout = pick(rng, [*FLOATS, *FLOATS[:2]]), pick(rng, [planar, interleaved, relaid])
        with forced(method), declining():
            check(rng, layer, dtype, layout, error=INEXACT.get(method, 0))


@pytest.mark.parametrize("layout", [planar, interleaved])
@pytest.mark.parametrize("at", range(len(NETWORK)))
def test_a_network_s_layers(at, layout):
    rng = np.random.default_rng(at)
    check(rng, NETWORK[at], FLOATS[0], layout)
    check(rng, NETWORK[at], pick(rng, FLOATS[:2]), layout, "auto", INEXACT["winograd"])


@pytest.mark.parametrize("algorithm", ["direct", "winograd", "fft"])
@pytest.mark.parametrize("layer", NETWORK[1:4], ids=str)
def test_the_error_and_the_bits_on_real_numbers(layer, algorithm):
    rng = np.random.default_rng(0)
    x, w = channels_last(normal(rng, layer.input_shape)), normal(rng, layer.weight_shape)
    bias = normal(rng, layer.outputs)
    prepared = plan_of(layer).prepare(w, bias, algorithm=algorithm)
    results = [prepared(x, num_threads=threads) for threads in (1, 2, 5, 64)]
    assert len({result.tobytes() for result in results}) == 1
    assert results[0].strides[1] == 4
    assert error_of(results[0], definition(layer, x, w, bias, 0, None)) < INEXACT.get(
        algorithm, 2e-6
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "layer",
    [
        Layer(2, 3, 20, (5, 6), (1, 2), padding=((2, 30), (9, 1))),
        Layer(1, 2, 2, (1,), (2,), padding=((3, 3),), dilation=(5,), stride=(4,)),
        Layer(2, 0, 5, (4, 4), (3, 3)),
        Layer(0, 3, 5, (4, 4), (3, 3)),
    ],
    ids=["border", "between the taps", "no channels", "no samples"],
)
def test_results_that_meet_no_input_are_finished_too(layer, dtype):
    for seed in range(6):
        check(np.random.default_rng(seed), layer, dtype, relaid)
        if dtype.kind != "c":
            check_activation(np.random.default_rng(seed), layer, dtype)


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
@pytest.mark.parametrize("layout", [planar, interleaved])
@pytest.mark.parametrize("groups", [1, 32])
def test_nan_passes_the_clip_and_infinity_does_not(algorithm, layout, groups):
    layer, rng = Layer(1, 32, 32, (12, 12), (3, 3), **SAME, groups=groups), np.random.default_rng(0)
    x, w = small_integers(rng, layer.input_shape), np.ones(layer.weight_shape, np.float32)
    x[0, 0, 2, 2], x[0, 1, 9, 9], x[0, 2, 2, 9] = np.nan, np.inf, -np.inf
    bias, held = np.ones(32, np.float32), np.ones(layer.output_shape, np.float32)
    prepared = plan_of(layer).prepare(w, bias, algorithm=algorithm, clip=(0, 6))
    out = prepared(layout(rng, x), out=layout(rng, held.copy()), accumulate=True)
    np.testing.assert_allclose(out, definition(layer, x, w, bias, held, (0, 6)), atol=1e-3)
    assert np.isnan(out).sum() == 9 * 32 // groups


@pytest.mark.parametrize("dtype", REAL_FLOATS, ids=str)
def test_zeros_are_not_skipped_against_an_infinite_weight(dtype):
    x, w = channels_last(np.zeros((1, 64, 12, 12), dtype)), np.ones((128, 64, 1, 1), dtype)
    w[77, 63] = np.inf
    found = wide(ConvPlan(x.shape, 128, 1, dtype=dtype).prepare(w)(x))
    assert np.isnan(found[:, 77]).all()
    assert not np.delete(found, 77, 1).any()


def resized(rng, layer):
    """Another batch and size, which may leave taps that the first never met, or the reverse."""
    while True:
        size = tuple(pick(rng, [1, 2, n // 2 + 1, n + 1, 2 * n]) for n in layer.size)
        other = replace(layer, samples=pick(rng, [1, 2, 3]), size=size)
        if min(other.output_shape[2:]) > 0:
            return other


def check_other_sizes(rng, layer, dtype, algorithm, error):
    w, bias = (small_integers(rng, shape, dtype) for shape in (layer.weight_shape, layer.outputs))
    prepared = plan_of(layer, dtype).prepare(w, bias, algorithm=algorithm)
    for other in (resized(rng, layer) for _ in range(3)):
        x = pick(rng, [planar, interleaved, relaid])(
            rng, small_integers(rng, other.input_shape, dtype)
        )
        workspace = np.full(prepared.workspace_size(3, input_shape=x.shape), 255, np.uint8)
        found = prepared(x, workspace=workspace, num_threads=3)
        assert found.tobytes() == prepared(x, num_threads=1).tobytes()
        exact = definition(other, x, w, bias, 0, None)
        if error:
            assert found.shape == exact.shape
            bound = max(error, 2**-8 * (dtype.itemsize == 2)) * max(np.abs(exact).max(), 16)
            assert np.abs(wide(found) - exact).max() <= bound
        else:
            assert_exact(found, exact, dtype)


@pytest.mark.parametrize("algorithm", ["direct", "winograd", "fft"])
@pytest.mark.parametrize("seed", range(24))
def test_other_batches_and_sizes(seed, algorithm):
    rng = np.random.default_rng([seed, len(algorithm)])
    layer = random_layer(rng, winograd=algorithm == "winograd")
    check_other_sizes(rng, layer, pick(rng, FLOATS), algorithm, INEXACT.get(algorithm, 0))


@pytest.mark.parametrize("at", range(len(NETWORK)))
def test_a_network_s_layers_at_other_sizes(at):
    rng = np.random.default_rng(at)
    check_other_sizes(rng, NETWORK[at], FLOATS[0], "winograd", INEXACT["winograd"])


def test_same_padding_follows_the_size_and_the_batch_may_go():
    rng = np.random.default_rng(0)
    w, options = small_integers(rng, (5, 4, 3, 3)), {"stride": 2, "padding": "same"}
    prepared = ConvPlan((1, 4, 8, 8), 5, 3, **options).prepare(w)
    for shape in [(2, 4, 9, 8), (4, 7, 10), (0, 4, 3, 3)]:
        x = small_integers(rng, shape)
        assert_exact(prepared(x), gradops.conv(x, w, **options), np.float32)


ACTIVATIONS = {
    "silu": lambda x: x * np.exp(-np.logaddexp(0, -x)),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    ("leaky_relu", 0.1): lambda x: np.where(x > 0, x, 0.1 * x),
    ("leaky_relu", -3): lambda x: np.where(x > 0, x, -3 * x),
}


def check_activation(rng, layer, dtype, error=0):
    """The sums are exact, and spread over the range in which the activations bend."""
    shapes = layer.input_shape, layer.weight_shape, layer.output_shape, (layer.outputs,)
    x, w, held, bias = (small_integers(rng, shape, dtype) for shape in shapes)
    w, activation = w / dtype.type(16), list(ACTIVATIONS)[rng.integers(len(ACTIVATIONS))]
    bias, accumulate = pick(rng, [None, bias]), bool(rng.integers(2))
    sums = definition(layer, x, w, bias, held if accumulate else 0, None)
    exact, layout = ACTIVATIONS[activation](sums), pick(rng, [planar, interleaved, relaid])
    prepared = plan_of(layer, dtype).prepare(w, bias, activation=activation)
    x, out, results = layout(rng, x), layout(rng, held.copy()), set()
    for threads in (1, 3):
        out[...] = held
        results.add(prepared(x, out=out, accumulate=accumulate, num_threads=threads).tobytes())
    assert len(results) == 1
    rounding = {8: 1e-13, 4: 5e-7, 2: 2**-8}[dtype.itemsize]
    least = 2**-24 if dtype.itemsize == 2 else 1e-35
    noise = 3 * error * np.abs(sums).max(initial=16)
    np.testing.assert_allclose(wide(out), exact, rounding, least + noise)


@pytest.mark.parametrize("seed", range(60))
def test_activations(seed):
    rng = np.random.default_rng(seed)
    layer = NETWORK[seed % len(NETWORK)] if seed < 22 else random_layer(rng)
    check_activation(rng, layer, pick(rng, [FLOATS[0], *REAL_FLOATS]))


@pytest.mark.parametrize("method", _core.methods())
def test_each_method_activates_once(method):
    for seed in range(8):
        rng = np.random.default_rng([seed, len(method)])
        layer, dtype = random_layer(rng, method == "winograd"), pick(rng, REAL_FLOATS)
        with forced(method), declining():
            check_activation(rng, layer, dtype, INEXACT.get(method, 0))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@pytest.mark.parametrize(("dtype", "rounding"), [(np.float32, 4e-7), (np.float64, 2e-13)])
def test_activations_over_the_whole_range(activation, dtype, rounding):
    powers = np.geomspace(1e-30, 1e37, 500)
    x = np.r_[np.linspace(-800, 800, 20001), powers, -powers, -3, 3, np.inf, np.nan].astype(dtype)
    plan = ConvPlan((1, 1, len(x)), 1, 1, dtype=dtype)
    found = plan.prepare(np.ones((1, 1, 1), dtype), activation=activation)(x[None, None])
    with np.errstate(invalid="ignore"):
        exact = ACTIVATIONS[activation](wide(x))
    np.testing.assert_allclose(found[0, 0], exact, rounding, 1000 * np.finfo(dtype).tiny)


def test_half_types_round_once():
    """2048 + 1 + 1 is a float16, and 2048 + 1 is not."""
    one = np.ones((1, 1, 1), np.float16)
    prepared = ConvPlan((1, 1, 1), 1, 1, padding=1, dtype=np.float16).prepare(2048 * one, one[0, 0])
    out = prepared(one, out=np.ones((1, 1, 3), np.float16), accumulate=True)
    assert out.tolist() == [[[2, 2050, 2]]]


def test_channels_last_axes_and_no_batch():
    rng = np.random.default_rng(0)
    x, w = small_integers(rng, (9, 8, 20)), small_integers(rng, (3, 3, 20, 24))
    prepared = ConvPlan(x.shape, 24, (3, 3), channels_last=True).prepare(w, clip=(None, None))
    assert (prepared.input_shape, prepared.output_shape) == ((9, 8, 20), (7, 6, 24))
    assert_exact(prepared(x), gradops.conv(x, w, channels_last=True), np.float32)


@pytest.fixture
def small():
    rng = np.random.default_rng(0)
    x, w = small_integers(rng, (1, 16, 20, 20)), small_integers(rng, (16, 16, 3, 3))
    return ConvPlan(x.shape, 16, 3, padding=1), x, w, gradops.conv(x, w, padding=1)


def test_arrays_as_users_hold_them(small):
    plan, x, w, expected = small
    prepared = plan.prepare(w.astype(">f4"))
    for given in (x.astype(">f4"), x.astype(np.float16), x.astype(np.int8)):
        assert_exact(prepared(given, out=np.empty_like(x)), expected, np.float32)
    swapped = np.empty(x.shape, ">f4")
    misaligned = np.ndarray(x.shape, np.float32, bytearray(x.nbytes + 1), 1)
    for out in (swapped, misaligned):
        assert prepared(x, out=out) is out
        np.testing.assert_array_equal(out, expected)
    in_place = x.copy()
    assert_exact(prepared(in_place, out=in_place, accumulate=True), expected + x, np.float32)


def test_threads_share_one_at_different_sizes(small):
    plan, x, w, _ = small
    prepared, inputs = plan.prepare(w), [x, channels_last(x), x[..., :7], np.tile(x, (2, 1, 2, 1))]
    expected = [gradops.conv(x, w, padding=1) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(prepared, inputs * 50), expected * 50))


def test_it_outlives_its_plan_and_allocates_no_array(small):
    _, x, w, expected = small
    prepared = ConvPlan(x.shape, 16, 3, padding=1).prepare(w.copy())
    gc.collect()
    out, workspace = np.empty_like(x), np.empty(prepared.workspace_size(), np.uint8)
    tracemalloc.start()
    prepared(x, out=out, workspace=workspace)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert_exact(out, expected, np.float32)


def test_it_is_immutable_and_is_not_pickled(small):
    prepared = small[0].prepare(small[2])
    with pytest.raises(AttributeError, match="immutable"):
        prepared.input_shape = ()
    with pytest.raises(TypeError, match=r"cannot be pickled.*call prepare again"):
        pickle.dumps(prepared)
    assert copy.deepcopy([prepared])[0] is copy.copy(prepared) is prepared


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"clip": 0}, TypeError, "clip is 0, expected a pair"),
        ({"clip": (0, 1, 2)}, ValueError, "expected a pair"),
        ({"clip": ("0", 1)}, TypeError, "clip's low end is '0'"),
        ({"clip": (6, 0)}, ValueError, r"clip is \(6, 0\), expected low <= high"),
        ({"clip": (0, np.nan)}, ValueError, r"clip is \(0, nan\)"),
        ({"activation": "relu"}, ValueError, r"activation is 'relu'.*clip=\(0, None\)"),
        ({"activation": "leaky_relu"}, ValueError, r"expected .*\('leaky_relu', slope\)"),
        ({"activation": np.tanh}, TypeError, "activation is <ufunc"),
        ({"activation": ("leaky_relu", "1")}, TypeError, "activation's slope is '1'"),
        ({"activation": ("leaky_relu", np.nan)}, ValueError, "slope is nan"),
        ({"activation": "silu", "clip": (0, 1)}, ValueError, "clip and activation are set"),
        ({"algorithm": "fast"}, ValueError, "algorithm is 'fast'"),
        ({"bias": np.zeros(3, np.float32)}, ValueError, r"bias has shape \(3,\), expected \(16,\)"),
        ({"bias": np.zeros(16)}, TypeError, "bias has dtype float64, expected the plan's float32"),
        ({"weight": np.zeros((8, 16, 3, 3), np.float32)}, ValueError, "weight has shape"),
    ],
)
def test_what_prepare_refuses(small, arguments, error, message):
    with pytest.raises(error, match=message):
        small[0].prepare(**{"weight": small[2], **arguments})


def test_a_clip_or_a_size_that_cannot_be():
    with pytest.raises(TypeError, match="complex layer"):
        ConvPlan((1, 1, 4), 1, 1, dtype=complex).prepare(np.ones((1, 1, 1)), clip=(0, 1))
    with pytest.raises(MemoryError, match="the layer's weights"):
        ConvPlan((1, 2**25, 1), 2**25, 1).prepare(np.broadcast_to(np.float32(1), (2**25, 2**25, 1)))


def test_a_refused_run_leaves_out_alone(small):
    plan, x, w, _ = small
    prepared, out = plan.prepare(w), np.zeros_like(x)
    frozen = np.broadcast_to(out, out.shape)
    for arguments, error, message in [
        ({"input": x[:, 1:]}, ValueError, r"input has shape \(1, 15, 20, 20\), expected \(1, 16,"),
        ({"input": x[0, 0]}, ValueError, r"input has shape \(20, 20\), expected 2 spatial axes"),
        ({"input": x[..., :9]}, ValueError, r"out has shape .*, expected \(1, 16, 20, 9\)"),
        ({"input": x[..., :0]}, ValueError, "kernel_size 3 with dilation 1 spans 3 cells"),
        ({"input": x.astype(float)}, TypeError, "input has dtype float64"),
        ({"out": out[:, 1:]}, ValueError, "out has shape"),
        ({"out": frozen}, ValueError, "out is read-only"),
        ({"out": None, "accumulate": True}, ValueError, "needs out"),
        ({"accumulate": "yes"}, TypeError, "accumulate has type str"),
        ({"num_threads": 0}, ValueError, "num_threads is 0"),
        ({"workspace": np.empty(8, np.uint8)}, ValueError, "workspace has 8 bytes"),
    ]:
        with pytest.raises(error, match=message):
            prepared(**{"input": x, "out": out, **arguments})
        assert not out.any()
