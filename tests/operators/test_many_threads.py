"""Arrays that are worth 64 threads, whose blocks and slabs the cutter divides in many ways."""

import numpy as np
import pytest
from support import pick

import gradops


def calls(rng):
    shape = pick(rng, [(1, 3, 600, 500), (2, 200, 50, 45), (40, 24, 31, 30), (3000, 70, 2, 2)])
    dtype, last = pick(rng, [np.float32, np.float32, np.float16]), rng.integers(2)

    def normal(*shape):
        array = rng.standard_normal(shape, np.float32).astype(dtype)
        return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if last else array

    x, g, ones = normal(*shape), normal(*shape), np.ones(shape[1])
    size = [pick(rng, [n // 3 + 1, n + 5]) for n in shape[2:]]
    y, grid = normal(*shape[:2], *size), rng.uniform(-1, 1, (len(x), *size, 2))
    mode, groups = pick(rng, ["nearest", "linear", "cubic", "area"]), pick(rng, [1, shape[1]])
    yield "batch_norm", x
    yield "batch_norm_backward", g, x, ones, ones
    yield "group_norm", x, groups
    yield "group_norm_backward", g, x, *np.ones((2, len(x), groups))
    yield "layer_norm", x
    yield "layer_norm_backward", g, x, *np.ones((2, *shape[:-1]))
    yield "take_backward", g, rng.zipf(1.3, shape[1:3]) % 999, (len(x), 999, shape[3]), 1
    yield "resize", x, size, mode
    yield "resize_backward", y, shape, mode
    yield "avg_pool2d_backward", g, shape, 3, 1, 1
    yield "grid_sample_backward", y, x, grid
    yield "max_pool2d_backward", g, gradops.max_pool2d(x, 3, 1, 1)[1], shape
    yield "pad_backward", g, [(1, 0), (0, 1)], "wrap"
    yield "group_points_backward", g, rng.integers(50, size=(len(x), *shape[2:])), 50
    yield "conv_backward_bias", g


@pytest.mark.parametrize("seed", range(6))
def test_the_same_bits(seed):
    for name, *arguments in calls(np.random.default_rng(seed)):
        alone, *others = (getattr(gradops, name)(*arguments, num_threads=n) for n in (1, 13, 64))
        for other in others:
            np.testing.assert_equal(other, alone, name)


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_threads_share_one_packed_filter(algorithm):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(s, np.float32) for s in ((8, 128, 28, 28), (128, 128, 3, 3)))
    plan = gradops.ConvPlan(x.shape, 128, 3, padding=1)
    alone, shared = (plan.forward(x, w, algorithm=algorithm, num_threads=n) for n in (1, 16))
    np.testing.assert_equal(shared, alone)
    (summary,) = filter(None, (known.operation.summary for known in plan._forward))
    assert summary["shared_bytes"] >= w.nbytes
