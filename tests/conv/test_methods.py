"""Each method of the convolution, forced through the private hook, and the blocking."""

import dataclasses
import math
from functools import partial

import numpy as np
import pytest
import reference
from conv_support import (
    INEXACT,
    LARGE,
    SAME_3X3,
    between_guard_pages,
    declining,
    forced,
    interleaved,
    plan_of,
    planar,
    tensors,
)
from reference import Layer
from support import (
    FLOATS,
    ROOT,
    assert_exact,
    channels_last,
    error_of,
    normal,
    pick,
    random_layer,
    relaid,
    run_python,
    small_integers,
)

import gradops
from gradops import _core


def passes(plan, layer, g, x, w):
    """Each pass's operation, a call of it, and a call of its definition."""
    return [
        (
            plan._forward[0].operation,
            lambda **options: plan.forward(x, w, **options),
            lambda: reference.conv(layer, x, w),
        ),
        (
            plan._input_gradient[0].operation,
            lambda **options: plan.backward_input(g, w, **options),
            lambda: reference.conv_backward_input(layer, g, w),
        ),
        (
            plan._weight_gradient.operation,
            lambda **options: plan.backward_weights(g, x, **options),
            lambda: reference.conv_backward_weights(layer, g, x),
        ),
    ]


def layer_for(rng, seed):
    """Any layer, or one of the kinds that only some methods take."""
    layer = random_layer(rng, winograd=seed % 4 == 1)
    axes, plain = len(layer.size), {"stride": None, "padding": None, "dilation": None}
    if seed % 8 == 2:
        return dataclasses.replace(layer, kernel=(1,) * axes, **plain)
    if seed % 8 == 3:
        size = tuple(rng.integers(1, 6, axes).tolist())
        kernel = size if seed % 16 == 3 else (3,) * axes
        padding = None if seed % 16 == 3 else ((1, 1),) * axes
        return Layer(
            pick(rng, [1, 5, 70]),
            layer.inputs,
            layer.outputs,
            size,
            kernel,
            None,
            padding,
            None,
            layer.groups,
        )
    if seed % 8 == 6:
        size = tuple(rng.integers(1, 40, 2).tolist())
        return Layer(3, 2 * layer.groups, layer.groups, size, **SAME_3X3, groups=layer.groups)
    return layer


def check_every_method(layer, dtype, rng, relay=relaid):
    shapes = layer.output_shape, layer.input_shape, layer.weight_shape
    arrays = [relay(rng, small_integers(rng, shape, dtype)) for shape in shapes]
    exact = [definition() for *_, definition in passes(plan_of(layer), layer, *arrays)]
    ran = set()
    for method in _core.methods():
        calls = passes(plan_of(layer, dtype), layer, *arrays)
        for (operation, call, _), expected in zip(calls, exact, strict=True):
            result = None
            with forced(method), declining():
                result = call(num_threads=1)
                assert call(num_threads=pick(rng, [2, 7, 64])).tobytes() == result.tobytes()
            if result is None:
                continue
            if operation.summary:  # or else it was all padding
                ran.add(operation.summary["method"].decode())
            if method not in INEXACT:
                assert_exact(result, expected, dtype)
            elif expected.any():
                assert error_of(result, expected) <= max(
                    INEXACT[method], (dtype.itemsize == 2) / 256
                )
    return ran


@pytest.mark.parametrize("seed", range(96))
def test_each_method_is_right_on_every_shape_that_it_takes(seed):
    rng = np.random.default_rng(seed)
    check_every_method(layer_for(rng, seed), pick(rng, FLOATS), rng)


@pytest.mark.parametrize(
    "layer",
    [
        Layer(70, 200, 90, (2, 2), **SAME_3X3),
        Layer(9, 33, 7, (4, 3), (5, 5), padding=((2, 2), (3, 1))),
        Layer(3, 80, 64, (3, 4, 4), (3, 3, 3), padding=((1, 1),) * 3, groups=2),
        Layer(40, 48, 40, (4, 4), stride=(2, 2), **SAME_3X3),
        Layer(30, 32, 35, (3,), (3,), None, ((2, 2),), (2,)),
    ],
)
@pytest.mark.parametrize("relay", [planar, interleaved, relaid])
def test_planes_that_are_mostly_padding(layer, relay):
    """The product takes these one tap at a time."""
    rng = np.random.default_rng(layer.samples)
    check_every_method(layer, FLOATS[0] if relay is not relaid else pick(rng, FLOATS), rng, relay)


@pytest.mark.parametrize("seed", range(48))
def test_channels_last_groups_of_few_channels(seed):
    """These have a kernel of their own, in which a vector holds several groups."""
    rng = np.random.default_rng(seed)
    groups, width = pick(rng, [2, 3, 13, 37]), [1, 2, 4, 8, 16, 24][seed % 6]
    taps, size = pick(rng, [1, 2, 3, 3, 5]), tuple(rng.integers(9, 30, 2).tolist())
    stride, dilation = (tuple(rng.choice([1, 1, 2, 3], 2).tolist()) for _ in range(2))
    padding = tuple((gap * (taps // 2), gap * (taps // 2) + 1) for gap in dilation)
    channels, kernel = (groups * width,) * 2, (taps, taps)
    layer = Layer(pick(rng, [1, 3]), *channels, size, kernel, stride, padding, dilation, groups)
    dtype = pick(rng, [FLOATS[0], *FLOATS])
    ran = check_every_method(layer, dtype, rng, interleaved)
    assert "interleaved" in ran or width in (2, 4) or dtype.kind == "c"


@pytest.mark.parametrize("spare", [1, 2, 4])
@pytest.mark.parametrize("width", [1, 2, 4, 8, 16])
def test_some_channels_of_a_wider_channels_last_array(width, spare):
    def sliced(rng, array):
        return interleaved(rng, np.concatenate([array, *[array[:, :1]] * spare], 1))[:, :-spare]

    layer = Layer(2, 17 * width, 17 * width, (9, 11), **SAME_3X3, groups=17)
    check_every_method(layer, FLOATS[0], np.random.default_rng(0), sliced)


@pytest.mark.parametrize("width", [1, 8])
def test_a_nan_at_the_border_of_a_gradient_reaches_every_tap_of_its_channel(width):
    """The interleaved method skips the padding, but NaN times its zeros is still NaN."""
    rng = np.random.default_rng(width)
    layer = Layer(2, 20 * width, 20 * width, (9, 11), **SAME_3X3, groups=20)
    g, x, _ = (interleaved(rng, array) for array in tensors(rng, layer, FLOATS[0]))
    g[1, 7, 0, 0] = np.nan
    with forced("interleaved"):
        result = plan_of(layer).backward_weights(g, x)
    assert np.isnan(result[7]).all()
    assert np.isnan(result).sum() == result[7].size


@pytest.mark.parametrize(("stride", "dilation"), [(2, 2), (2, 4), (6, 3), (4, 6)])
@pytest.mark.parametrize("low", [0, 1, 5, -3])
def test_a_stride_and_a_dilation_with_a_common_factor(stride, dilation, low):
    geometry = (stride,) * 2, ((low, 2),) * 2, (dilation,) * 2
    layer = Layer(2, 20, 20, (41, 38), (5, 3), *geometry, 20)
    check_every_method(layer, FLOATS[0], np.random.default_rng(0), interleaved)


@pytest.mark.parametrize("dtype", FLOATS[:4], ids=str)
def test_every_real_dtype_has_dot_products(dtype):
    rng, layer = np.random.default_rng(0), Layer(2, 3, 1, (7001,), (1,))
    assert "dots" in check_every_method(layer, dtype, rng, planar)
    gradient = small_integers(rng, (3, 5, 1001), dtype)
    assert_exact(gradops.conv_backward_bias(gradient), reference.wide(gradient).sum((0, 2)), dtype)


@pytest.mark.parametrize("seed", range(24))
def test_1x1_layers_on_planes_with_positions_in_the_lanes(seed):
    rng, dtype = np.random.default_rng(seed), FLOATS[seed % 4]
    size, groups = pick(rng, [(16, 40), (7, 7), (3, 4, 12), (2500,)]), pick(rng, [1, 1, 2])
    widths = groups * pick(rng, [3, 24]), groups * pick(rng, [5, 48, 250])
    layer = Layer(pick(rng, [1, 3]), *widths, size, (1,) * len(size), groups=groups)
    g, x, w = tensors(rng, layer, dtype)
    bias, held = small_integers(rng, (layer.outputs,), dtype), small_integers(rng, x.shape, dtype)
    exact = reference.conv(layer, x, w) + reference.wide(bias).reshape(-1, *[1] * len(size))
    gradient = reference.conv_backward_input(layer, g, w) + reference.wide(held)
    plan = plan_of(layer, dtype)
    options = {"workspace": np.full(plan.workspace_size(3), 255, np.uint8), "num_threads": 3}
    assert_exact(plan.forward(x, w, bias, **options), exact, dtype)
    plan = plan_of(layer, dtype)
    with forced("exchanged product"):
        assert_exact(plan.forward(x, w, bias), exact, dtype)
        plan.backward_input(g, w, out=held, accumulate=True)
    assert_exact(held, gradient, dtype)


@pytest.mark.parametrize("seed", range(40))
def test_depthwise_weight_gradients_on_whole_planes(seed):
    rng, dtype = np.random.default_rng(seed), FLOATS[seed % 2]
    size = pick(rng, [2, 3, 7, 8, 14]), pick(rng, [2, 3, 7, 8, 15, 16, 17, 32, 33])
    inputs, outputs, groups = pick(rng, [1, 1, 2]), pick(rng, [1, 1, 3]), pick(rng, [1, 5, 50])
    layer = Layer(
        pick(rng, [1, 9, 20]), inputs * groups, outputs * groups, size, **SAME_3X3, groups=groups
    )
    g, x = (between_guard_pages(array, seed % 4 < 2) for array in tensors(rng, layer, dtype)[:2])
    gradient = partial(gradops.conv_backward_weights, g, x, 3, padding=1, groups=groups)
    with forced("stencil"):
        assert_exact(gradient(), reference.conv_backward_weights(layer, g, x), dtype)
        g[-1, -1, 0, 0] = np.nan
        spoiled = np.isnan(gradient())
    assert spoiled[-1].all()
    assert not spoiled[:-1].any()


def test_auto_follows_the_memory_order_unless_a_plan_has_named_its_algorithm():
    rng, layer = np.random.default_rng(0), Layer(16, 2, 1, (56, 56), (7, 7), None, ((3, 3),) * 2)
    g, x = (interleaved(rng, normal(rng, s)) for s in (layer.output_shape, layer.input_shape))
    plan, exact = plan_of(layer), reference.conv_backward_weights(layer, g, x)
    named = gradops.conv_backward_weights(g, x, 7, padding=3, algorithm=plan.algorithm)
    assert plan.backward_weights(g, x).tobytes() == named.tobytes()
    assert error_of(gradops.conv_backward_weights(g, x, 7, padding=3), exact) < INEXACT["fft"]


@pytest.mark.parametrize("algorithm", ["winograd", "fft"])
@pytest.mark.parametrize("relay", [planar, interleaved, relaid])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_filter_s_spoiled_sums_are_mended_by_any_method(channels, relay, algorithm):
    rng = np.random.default_rng(channels)
    layer = Layer(2, channels, channels, (150, 170), (9, 9), None, ((4, 4),) * 2)
    g, x, w = (
        small_integers(rng, s) for s in (layer.output_shape, layer.input_shape, layer.weight_shape)
    )
    w[w == 0], x[1, 0, 0, 1], g[g == 0] = 1, np.nan, 1
    options = {"padding": 4, "algorithm": algorithm}
    g, x = relay(rng, g), relay(rng, x)
    for call, exact in [
        (partial(gradops.conv, x, w), reference.conv(layer, x, w)),
        (
            partial(gradops.conv_backward_weights, g, x, 9),
            reference.conv_backward_weights(layer, g, x),
        ),
    ]:
        result = call(**options, num_threads=1)
        spoiled = np.isnan(result)
        if result.shape == w.shape:  # a NaN may reach a filter's other taps, but no other filter
            assert spoiled[np.isnan(exact)].all()
            assert not spoiled[:, 1:].any()
            exact[spoiled] = np.nan
        np.testing.assert_allclose(result, exact, atol=0.3)
        assert call(**options, num_threads=5).tobytes() == result.tobytes()


@pytest.mark.skipif(gradops.info().isa == "neon", reason="the tables are for x86-64")
def test_the_table_of_each_benchmark_layer_s_methods_is_current():
    """`./dev bench methods` rewrites it."""
    code = """
from bench import plans
for path, table in plans.tables():
    assert path.read_text() == table, path
"""
    run_python(code, cwd=ROOT)


def test_every_method_takes_some_layer():
    rng, dtype = np.random.default_rng(0), np.dtype(np.float32)
    ran = set().union(
        *(
            check_every_method(layer, dtype, rng, relay)
            for layer, relay in [
                (Layer(2, 3, 4, (9, 9), **SAME_3X3), planar),
                (Layer(2, 40, 64, (1,), (1,)), planar),
                (Layer(2, 5, 5, (9, 9), **SAME_3X3, groups=5), interleaved),
            ]
        )
    )
    ran |= check_every_method(Layer(2, 4, 4, (9,), (3,)), np.dtype("bfloat16"), rng)
    assert ran == set(_core.methods())


@pytest.mark.parametrize("seed", range(100))
def test_stencils_are_exact_and_touch_nothing_outside_the_arrays(seed):
    rng, lanewise = np.random.default_rng(seed), seed % 2
    dtype, axes = pick(rng, FLOATS[:2]), pick(rng, [2, 2, 2, 3])
    groups = pick(rng, [1, 3, 16, 53, 1100 if seed % 5 == 0 else 2])
    inputs, outputs = pick(rng, [(1, 1), (1, 1), (2, 3), (11, 1)] if groups < 5 else [(1, 1)])
    stride, dilation = pick(rng, [(1, 1), (1, 1), (2, 1), (2, 1), (1, 2), (1, 5)])
    kernel = [3, 3] if stride == 2 and seed % 3 else rng.integers(1, 12, 2).tolist()
    size = [
        pick(rng, [5, 16, 33, 290 if groups * inputs < 4 else 20][: 1 + 3 * (groups < 99)])
        for _ in kernel
    ]
    padding = [
        (
            low := int(rng.integers(-1, 9)),
            max(dilation * (k - 1) + 1 - n - low, pick(rng, [0, 1, 4])),
        )
        for n, k in zip(size, kernel, strict=True)
    ]
    deep = axes - 2
    layer = Layer(
        pick(rng, [1, 3]),
        groups * inputs,
        groups * outputs,
        (3,) * deep + tuple(size),
        (2,) * deep + tuple(kernel),
        (1,) * deep + (stride,) * 2,
        ((1, 0),) * deep + tuple(padding),
        (1,) * deep + (dilation,) * 2,
        groups,
    )

    def guarded(array):
        if lanewise:
            return np.moveaxis(between_guard_pages(np.moveaxis(array, 1, -1), seed % 4 < 2), -1, 1)
        return between_guard_pages(array, seed % 4 < 2)

    g, x, w = map(guarded, tensors(rng, layer, dtype))
    plan, bias = plan_of(layer, dtype), small_integers(rng, layer.outputs, dtype)
    addends = bias.reshape(-1, *[1] * axes), x, 0
    options = {"bias": bias, "out": guarded(g)}, {"out": guarded(x), "accumulate": True}, {}
    for (_, call, definition), addend, given in zip(
        passes(plan, layer, g, x, w), addends, options, strict=True
    ):
        with forced("interleaved" if lanewise else "stencil"), declining():
            assert_exact(
                call(**given, num_threads=pick(rng, [1, 2, 64])), definition() + addend, dtype
            )


def summaries(layer, threads):
    """Of the three passes, and the workspace. Nothing runs."""
    plan = plan_of(layer)
    size = plan.workspace_size(threads)
    return [operation.summary for operation, *_ in passes(plan, layer, *[None] * 3)], size


@pytest.mark.parametrize("name", LARGE)
def test_only_the_blocks_depend_on_the_threads(name):
    layer, last_size = LARGE[name], 0
    serial, _ = summaries(layer, 1)
    for threads in (2, 3, 8, 64):
        found, size = summaries(layer, threads)
        assert last_size <= size <= threads * 2**24
        last_size = size
        for summary, first in zip(found, serial, strict=True):
            for field in ("method", "chunks", "slabs"):
                assert summary[field] == first[field]
            blocks = zip(summary["blocks"]["size"], summary["blocks"]["step"], strict=True)
            count = math.prod(-(-size // step) for size, step in blocks)
            assert count <= summary["tasks"] <= count * summary["slabs"]
            assert summary["tasks"] >= first["tasks"]


def test_a_kept_plan_serves_other_arrays_and_is_replaced_for_other_strides():
    layer, rng = Layer(3, 20, 20, (30, 30), **SAME_3X3, groups=20), np.random.default_rng(0)
    plan, seen = plan_of(layer), []
    for order in "CCFC":
        g, x = (small_integers(rng, layer.input_shape).copy(order) for _ in range(2))
        exact = reference.conv_backward_weights(layer, g, x)
        assert_exact(plan.backward_weights(g, x), exact, np.float32)
        seen.append(plan._weight_gradient.operation.summary["method"])
    assert [method == b"stencil" for method in seen] == [True, True, False, True]


@pytest.mark.parametrize(
    "layer",
    [
        Layer(1, 64, 64, (56, 56), **SAME_3X3),
        Layer(1, 64, 64, (56, 56), (1, 1)),
        Layer(1, 128, 128, (56, 56), stride=(2, 2), **SAME_3X3),
        Layer(1, 144, 144, (56, 56), **SAME_3X3, groups=144),
        Layer(1, 1, 1, (4096, 4096), (5, 5)),
        Layer(1, 3, 16, (1024, 1024), **SAME_3X3),
        Layer(1, 32, 32, (512, 512), **SAME_3X3),
    ],
)
def test_one_sample_has_a_task_for_each_thread_that_it_is_worth(layer):
    plan = plan_of(layer)
    plan.workspace_size(64)
    for prepared in (*plan._forward[:2], *plan._input_gradient[:2], plan._weight_gradient):
        summary = prepared.operation.summary
        assert summary["tasks"] >= min(summary["cycles"] / 200_000, 48)


def test_a_zero_border_is_not_multiplied():
    """By the planner's own count. The products that are not padding grow tenfold."""
    for make in (
        lambda taps: Layer(8, 1, 16, (taps,), (taps,)),
        lambda taps: Layer(8, 16, 1, (1,), (taps,), padding=((taps - 1, taps - 1),)),
        lambda taps: Layer(8, 16, 16, (1, 50), (taps + 1, 3), padding=((taps // 2,) * 2, (1, 1))),
    ):
        short, long = (summaries(make(taps), 1)[0] for taps in (1000, 10000))
        assert all(b["cycles"] < 15 * a["cycles"] for a, b in zip(short[:2], long[:2], strict=True))


@pytest.mark.parametrize("seed", range(45))
def test_depthwise_lines_are_exact_and_have_the_same_bits_however_they_are_cut(seed):
    """Narrow blocks take the general tile, and padding may cover a whole tile of a line."""
    rng, channels = np.random.default_rng(seed), [3, 16, 40, 101][seed % 4]
    axes, taps = pick(rng, [1, 2, 2, 2, 3]), [3, 5, 7][seed % 3]
    size = (*rng.integers(3, 16, axes - 1), pick(rng, [7, 8, 13, 30, 75]))
    padding = (*[(1, 1)] * (axes - 1), (pick(rng, [0, 1, 3, 20]), pick(rng, [0, 1, 3, 20])))
    kernel = (*rng.integers(1, 4, axes - 1), taps)
    layer = Layer(2, channels, channels, size, kernel, padding=padding, groups=channels)
    dtype = pick(rng, [FLOATS[0], *FLOATS[:4]])
    g, x, w = (channels_last(array) for array in tensors(rng, layer, dtype))
    with forced("interleaved"):
        plan = plan_of(layer, dtype)
        assert_exact(plan.forward(x, w), reference.conv(layer, x, w), dtype)
        assert_exact(plan.backward_input(g, w), reference.conv_backward_input(layer, g, w), dtype)
        _, x, w = tensors(rng, layer, dtype, normal)
        run = partial(gradops.conv, channels_last(x), w, **layer.geometry)
        assert run(num_threads=1).tobytes() == run(num_threads=64).tobytes()
