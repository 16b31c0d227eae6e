"""A workspace's size holds for any strides. It is a few MiB a thread, plus a copy of the arrays."""

import ctypes
import ctypes.util
import itertools
import math
import platform
import sys

import numpy as np
import pytest
from conv_support import between_guard_pages
from reference import wide
from support import FLOATS, REAL_FLOATS, error_of, normal, pick, random_layer, relaid

import gradops
from gradops._base import execute
from gradops._conv.geometry import Spelling, read_geometry
from gradops._core import Operation

MIB = 2**20
PER_THREAD = 6 * MIB
CONV_PER_THREAD = 12 * MIB
TREE_COPIES = 5  # a tree holds each point as float64, with its index and its share of the nodes


def floats(*shape):
    return np.dtype(np.float32), shape


def int32s(*shape):
    return np.dtype(np.int32), shape


def int64s(*shape):
    return np.dtype(np.int64), shape


def convolutions(scale):
    for channels, size, kernel in (
        (64, 112 * scale, 3),
        (256, 28 * scale, 1),
        (1, 999 * scale, 63),
    ):
        x, w = floats(2, channels, size, 120), floats(channels, channels, kernel, kernel)
        spelling = Spelling(False, False, 1, "same", 1, 1, data_algorithm="auto")
        make = read_geometry((kernel, kernel), spelling).operation
        for name in ("conv", "conv_transpose"):
            yield make(name), name, [x, w, None, x]
            yield make(f"{name}_backward_input"), name, [x, w, x]
            yield make(f"{name}_backward_weights"), name, [x, x, w, None]
        yield make("conv_backward_bias"), "conv_backward_bias", [x, floats(channels)]


def planes(scale):
    for leading, size in (((1, 1), (256 * scale, 256, 256)), ((8, 64), (2, 56 * scale, 56))):
        large, half = floats(*leading, *size), (*leading, *(n // 2 for n in size))
        small, indices, wide = floats(*half), int64s(*half), floats(*leading, *np.add(size, 2))
        sides, ones = {"low": (1,) * 3, "high": (1,) * 3}, (1,) * 3
        padding, lookup = {"mode": 1, "count": 3, "axes": (2, 3, 4), **sides}, {"spatial_dims": 3}
        window = {"kernel": (2,) * 3, "stride": (2,) * 3, "dilation": ones, "padding": (0,) * 3}
        for name, parameters, tensors in (
            ("pad", padding, [large, wide]),
            ("pad_backward", padding, [wide, large]),
            ("replication_pad", lookup | sides, [large, wide]),
            ("replication_pad_backward", lookup | sides, [wide, large]),
            ("max_pool", lookup | window | {"ceil_mode": 0}, [large, small, indices]),
            (
                "max_pool_backward",
                lookup | {"duplicates": 0, "most_repeats": 0},
                [small, indices, large],
            ),
            ("max_unpool", lookup | {"duplicates": 0, "most_repeats": 0}, [small, indices, large]),
            (
                "max_unpool_backward",
                lookup | {"duplicates": 1, "most_repeats": 0},
                [large, indices, small],
            ),
        ):
            yield Operation(name, **parameters), name, tensors


def norms(scale):
    for shape in ((8, 64, 56 * scale, 56), (4096 * scale, 1024), (1, 4, 99 * scale, 99, 99)):
        x, c = floats(*shape), floats(shape[1])
        for name, groups in (("batch_norm", 0), ("group_norm", 1), ("group_norm", shape[1])):
            desc = {"eps": 1e-5, "groups": groups, "channels_last": 0, "inference": 0, "axes": 0}
            s = floats(shape[0], groups) if groups else c
            yield Operation(name, **desc), name, [x, c, c, x, s, s]
            yield Operation(f"{name}_backward", **desc), name, [x, x, s, s, c, x, c, c]
        rows, columns, desc = (
            floats(*shape[:1]),
            floats(*shape[1:]),
            desc | {"axes": len(shape) - 1},
        )
        yield Operation("layer_norm", **desc), "layer_norm", [x, columns, columns, x, rows, rows]
        tensors = [x, x, rows, rows, columns, x, columns, columns]
        yield Operation("layer_norm_backward", **desc), "layer_norm", tensors


def takes(scale):
    for count, rows, width in itertools.product((1000, 10**6), (10, 10**6), (1, 4, 6, 16, 768)):
        values, table = floats(count * scale, width), floats(rows * scale, width)
        for name, indices in (
            ("take_backward", int32s(count * scale)),
            ("take_along_axis_backward", int32s(count * scale, width)),
        ):
            yield Operation(name, axis=0, refuses_negatives=0), name, [values, indices, table]


def resamplings(scale):
    for leading, size in (
        ((1, 1), (256 * scale, 256, 256)),
        ((8, 64), (2, 56 * scale, 56)),
        ((1, 1), (1, 1, 10**7 * scale)),
    ):
        x = floats(*leading, *size)
        for other in ((1, 1, 1), [n * 2 // 3 + 1 for n in size]):
            y, grid = floats(*leading, *other), floats(leading[0], *other, 3)
            desc = {"spatial_dims": 3, "mode": 3, "align_corners": 0, "antialias": 1}
            yield Operation("resize", **desc), "resize", [x, y]
            yield Operation("resize_backward", **desc), "resize", [y, x]
            desc = {"mode": 2, "padding": 0, "align_corners": 0}
            yield Operation("grid_sample", **desc), "grid_sample", [x, grid, y]
            yield Operation("grid_sample_backward", **desc), "grid_sample", [y, x, grid, x, grid]


def clouds(scale):
    for b, c, targets, sources in (
        (1, 3, 2_000_000, 500_000),
        (1, 64, 200_000, 50_000),
        (16, 128, 4096, 1024),
        (1, 8, 1000, 2_000_000),
    ):
        n, m = targets * scale, sources * scale
        values, features, target, source = (
            floats(b, c, n),
            floats(b, c, m),
            floats(b, n, 3),
            floats(b, m, 3),
        )
        idx = int32s(b, n, 3)
        for name, tensors in {
            "three_interpolate": [features, idx, target, values],
            "three_interpolate_backward": [values, idx, target, features],
            "three_interpolate_backward_weight": [values, features, idx, target],
            "group_points": [features, int32s(b, n), values],
            "group_points_backward": [values, int32s(b, n), features],
            "three_nn": [target, source, target, idx],
            "knn": [target, source, floats(b, n, 16), int32s(b, n, 16)],
            "ball_query": [target, source, int32s(b, n, 32)],
            "farthest_point_sample_from": [source, None, int32s(b, 512)],
        }.items():
            ball = {"radius": 1.0, "min_radius": 0.0} if name == "ball_query" else {}
            yield Operation(name, **ball), name, tensors


@pytest.mark.parametrize("threads", [2, 64])
@pytest.mark.parametrize("scale", [1, 10])
def test_each_operator_keeps_to_it(scale, threads):
    for operation, name, tensors in itertools.chain(
        *(family(scale) for family in (convolutions, planes, norms, takes, resamplings, clouds))
    ):
        shared = sum(dtype.itemsize * math.prod(shape) for dtype, shape in filter(None, tensors))
        if name in ("three_nn", "knn", "ball_query", "farthest_point_sample_from"):
            shared = TREE_COPIES * 4 * math.prod(tensors["farthest" not in name][1])
        most = threads * (CONV_PER_THREAD if "conv" in name else PER_THREAD) + shared
        assert operation.workspace_size(tensors, threads) <= most, (name, tensors)


LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
FE_INVALID = 1


class Exacting:
    """Runs an operation in just the workspace that its shapes ask for, before a guard page. That is
    full of signalling NaNs, so that arithmetic on what was never written raises a flag."""

    def __init__(self, operation):
        self.operation = operation

    def run(self, arrays, threads, accumulate, disposable, _):
        shapes = [None if array is None else (array.dtype, array.shape) for array in arrays]
        size = self.operation.workspace_size(shapes, threads)
        nans = np.full(size // 8, 0x7FF40000_7FA00000, np.uint64).view(np.uint8)
        workspace = between_guard_pages(nans, at_end=True) if size else None
        LIBM.feclearexcept(FE_INVALID)
        self.operation.run(arrays, max(threads - 1, 1), accumulate, disposable, workspace)
        assert not LIBM.fetestexcept(FE_INVALID) or platform.machine() != "x86_64"


@pytest.fixture
def exacting(monkeypatch):
    original = execute.execute_all
    for name, module in list(sys.modules.items()):
        if name.startswith("gradops") and getattr(module, "execute_all", None) is original:
            monkeypatch.setattr(module, "execute_all", lambda o, *a: original(Exacting(o), *a))


def odd(rng, array):
    """Cropped, transposed, or with any other strides."""
    if rng.integers(2):
        return relaid(rng, array)
    order = rng.permutation(array.ndim) if rng.integers(2) else np.arange(array.ndim)
    widths = [(pick(rng, [0, 1]),) * 2 for _ in order]
    padded = np.pad(array.transpose(order), widths)
    cropped = padded[tuple(slice(w, n - w) for (w, _), n in zip(widths, padded.shape, strict=True))]
    return cropped.transpose(np.argsort(order))


def random_shape(rng, axes):
    while True:
        shape = [pick(rng, [1, 2, 8]), pick(rng, [1, 3, 16, 96, 300])]
        shape += [pick(rng, [2, 7, 28, 56, 300, 5000]) for _ in range(axes)]
        if math.prod(shape) < 6e5:
            return tuple(shape)


def convolution_calls(rng):
    layer = random_layer(rng, rng.integers(2))
    dtype, shapes = pick(rng, FLOATS), (layer.output_shape, layer.input_shape, layer.weight_shape)
    g, x, w = (normal(rng, shape, dtype) for shape in shapes)
    options = layer.geometry | {"algorithm": pick(rng, ["auto", "auto", "direct"])}
    yield "conv", (x, w), options
    yield "conv_backward_input", (g, w, x.shape), options
    yield "conv_backward_weights", (g, x, layer.kernel), options | {"bias": True}
    yield "conv_transpose", (g, w), options | {"padding": 0}


def norm_calls(rng):
    x = normal(rng, random_shape(rng, pick(rng, [0, 1, 2, 2, 3])), pick(rng, REAL_FLOATS))
    ones, groups = np.ones(x.shape[1]), pick(rng, [1, x.shape[1]])
    yield "batch_norm", (x,), {}
    yield "batch_norm", (x,), {"mean": ones, "var": ones}
    yield "batch_norm_backward", (x, x, ones, ones), {"training": bool(rng.integers(2))}
    yield "group_norm", (x, groups), {}
    yield "group_norm_backward", (x, x, *np.ones((2, len(x), groups))), {}
    axes = int(rng.integers(1, x.ndim))
    yield "layer_norm", (x,), {"axes": axes}
    yield "layer_norm_backward", (x, x, *np.ones((2, *x.shape[:-axes]))), {"axes": axes}


def take_calls(rng):
    g = normal(rng, random_shape(rng, pick(rng, [1, 2])), pick(rng, FLOATS))
    for axis, size in enumerate(g.shape):
        shape = list(g.shape)
        shape[axis] = rows = pick(rng, [1, size // 5 + 1, 3 * size])
        indices = rng.zipf(pick(rng, [1.01, 2]), g.shape) % rows
        yield "take_backward", (g, indices.ravel()[:size], shape, axis), {}
        yield "take_along_axis_backward", (g, indices, shape, axis), {}


def plane_calls(rng):
    axes = pick(rng, [1, 2, 3])
    x = normal(rng, random_shape(rng, axes), pick(rng, REAL_FLOATS))
    indices, widths = rng.integers(math.prod(x.shape[2:]), size=x.shape), [(1, 0)] * axes
    window = [pick(rng, [1, 2, n // 2]) for n in x.shape[2:]], 1
    yield "pad", (x, widths, "reflect"), {}
    yield "pad_backward", (x, widths, "wrap"), {}
    yield f"max_pool{axes}d", (x, *window), {}
    yield f"max_pool{axes}d_backward", (x, indices, x.shape), {}
    yield f"max_unpool{axes}d", (x, indices, x.shape), {}
    yield f"max_unpool{axes}d_backward", (x, indices), {"duplicates": "last"}


def resampling_calls(rng):
    axes = pick(rng, [2, 3])
    x = normal(rng, random_shape(rng, axes), pick(rng, FLOATS))
    size = [pick(rng, [1, n // 3 + 1, n + 3]) for n in x.shape[2:]]
    y, grid = normal(rng, (*x.shape[:2], *size), x.dtype), normal(rng, (len(x), *size, axes))
    options = pick(rng, [{"mode": "nearest"}, {"mode": "area"}, {"antialias": True}])
    taps = [pick(rng, [0, 1, n // 2]) for n in x.shape[2:]]
    window = [2 * n + 1 for n in taps], 1, taps
    yield "resize", (x, size), options
    yield "resize_backward", (y, x.shape), options
    yield f"avg_pool{axes}d", (x, *window), {}
    yield f"avg_pool{axes}d_backward", (x, x.shape, *window), {}
    yield "grid_sample", (x, grid), {}
    yield "grid_sample_backward", (y, x, grid), {}


def cloud_calls(rng):
    (b, c, m), n = random_shape(rng, 1), pick(rng, [5, 600])
    features, values = (normal(rng, (b, c, count), np.float32) for count in (m, n))
    source, target, idx = (
        normal(rng, (b, m, 3)),
        normal(rng, (b, n, 3)),
        rng.integers(m, size=(b, n, 3)),
    )
    yield "three_interpolate", (features, idx, target), {}
    yield "three_interpolate_backward", (values, idx, target, m), {}
    yield "three_interpolate_backward_weight", (values, features, idx), {}
    yield "group_points", (features, idx), {}
    yield "group_points_backward", (values, idx[..., 0], m), {}
    yield "three_nn", (target, source), {}
    yield "knn", (target, source, 2), {}
    yield "ball_query", (target, source, 0.5, 4), {}
    yield "farthest_point_sample", (source, 2), {}


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    "calls", [convolution_calls, norm_calls, take_calls, plane_calls, resampling_calls, cloud_calls]
)
@pytest.mark.usefixtures("exacting")
def test_the_size_does_for_any_strides_and_fewer_threads(calls, seed):
    rng = np.random.default_rng(seed)
    for name, arguments, options in calls(rng):
        function = getattr(gradops, name)
        expected = function(*arguments, **options, num_threads=1)
        results = expected if isinstance(expected, tuple) else (expected,)
        given = [odd(rng, a) if isinstance(a, np.ndarray) else a for a in arguments]
        out = tuple(odd(rng, np.zeros_like(result)) for result in results)
        threads = pick(rng, [1, 3, 4, 17])
        function(*given, **options, out=out if len(out) > 1 else out[0], num_threads=threads)
        for found, wanted in zip(out, results, strict=True):
            assert error_of(np.nan_to_num(wide(found)), np.nan_to_num(wide(wanted))) <= 0.02, name
