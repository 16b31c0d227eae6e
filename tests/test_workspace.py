"""Every workspace is a few MiB a thread, plus a copy of the arrays that all threads share."""

import itertools
import math

import numpy as np
import pytest

from gradops._core import Operation
from gradops._geometry import Spelling, read_geometry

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
            desc = {"eps": 1e-5, "groups": groups, "channels_last": 0, "inference": 0}
            s = floats(shape[0], groups) if groups else c
            yield Operation(name, **desc), name, [x, c, c, x, s, s]
            yield Operation(f"{name}_backward", **desc), name, [x, x, s, s, c, x, c, c]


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
            "farthest_point_sample": [source, int32s(b, 512)],
        }.items():
            ball = {"radius": 1.0, "min_radius": 0.0} if name == "ball_query" else {}
            yield Operation(name, **ball), name, tensors


@pytest.mark.parametrize("threads", [2, 64])
@pytest.mark.parametrize("scale", [1, 10])
def test_each_operator_keeps_to_it(scale, threads):
    for operation, name, tensors in itertools.chain(
        *(family(scale) for family in (convolutions, planes, norms, resamplings, clouds))
    ):
        shared = sum(dtype.itemsize * math.prod(shape) for dtype, shape in filter(None, tensors))
        if name in ("three_nn", "knn", "ball_query", "farthest_point_sample"):
            shared = TREE_COPIES * 4 * math.prod(tensors[name != "farthest_point_sample"][1])
        most = threads * (CONV_PER_THREAD if "conv" in name else PER_THREAD) + shared
        assert operation.workspace_size(tensors, threads) <= most, (name, tensors)
