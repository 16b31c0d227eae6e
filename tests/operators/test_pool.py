import itertools
from functools import partial

import numpy as np
import pytest
import reference
from conv_support import between_guard_pages
from reference import wide
from support import (
    FLOATS,
    INTEGERS,
    REAL_FLOATS,
    assert_exact,
    channels_last,
    normal,
    pick,
    relaid,
    small_integers,
)

import gradops


def operator(name, axes):
    return getattr(gradops, name.format(f"{axes}d"))


def random_lookup(rng):
    """Indices with repeats, in one large plane or in many small ones."""
    while True:
        axes = pick(rng, [1, 2, 3])
        leading = [pick(rng, [1, 1, 2, 3, 37]) for _ in range(rng.integers(4))]
        pooled, unpooled = (
            (*leading, *(pick(rng, [1, 3, 8, 50, 333]) for _ in range(axes))) for _ in range(2)
        )
        if max(np.prod(pooled), np.prod(unpooled)) < 3e5:
            indices = rng.integers(np.prod(unpooled[-axes:]), size=pooled)
            return (
                axes,
                indices.astype(pick(rng, [np.int32, np.int64, np.uint32, np.uint64])),
                unpooled,
            )


@pytest.mark.parametrize("seed", range(150))
def test_unpooling_moves_the_right_elements(seed):
    rng = np.random.default_rng(seed)
    axes, indices, shape = random_lookup(rng)
    dtype, threads = pick(rng, FLOATS + INTEGERS), pick(rng, [1, 2, 5])
    input, grad_output = (
        small_integers(rng, indices.shape, dtype),
        small_integers(rng, shape, dtype),
    )
    unpooled = operator("max_unpool{}", axes)(
        relaid(rng, input), relaid(rng, indices), shape[-axes:], num_threads=threads
    )
    assert_exact(unpooled, reference.max_unpool(input, indices, shape, axes), dtype)
    for duplicates in ("all", "last"):
        result = operator("max_unpool{}_backward", axes)(
            relaid(rng, grad_output),
            relaid(rng, indices),
            duplicates=duplicates,
            out=relaid(rng, input) if seed % 2 else None,
            num_threads=threads,
        )
        assert_exact(
            result, reference.max_unpool_backward(grad_output, indices, axes, duplicates), dtype
        )
    assert np.vdot(wide(grad_output), wide(unpooled)) == np.vdot(wide(result), wide(input))


@pytest.mark.parametrize("seed", range(100))
def test_pool_gradient_adds_up_repeats(seed):
    rng = np.random.default_rng(seed)
    axes, indices, shape = random_lookup(rng)
    dtype, accumulate = pick(rng, FLOATS), seed % 3 == 0
    grad_output, old = small_integers(rng, indices.shape, dtype), small_integers(rng, shape, dtype)
    result = operator("max_pool{}_backward", axes)(
        relaid(rng, grad_output),
        relaid(rng, indices),
        shape,
        out=relaid(rng, old),
        accumulate=accumulate,
        num_threads=pick(rng, [1, 2, 5]),
    )
    exact = reference.max_pool_backward(grad_output, indices.astype(int), shape, axes)
    assert_exact(result, exact + accumulate * wide(old), dtype)


def pool_by_definition(input, out, kernel, stride, padding, dilation):
    size = input.shape[-len(out) :]
    values = reference.planes(input, len(out))
    if values.dtype.kind not in "biu":
        values = wide(values)
    where = np.full((len(values), *out), -1)
    rows = np.arange(len(values)).reshape(-1, *[1] * len(out))
    for tap in itertools.product(*map(range, kernel)):
        cells = np.ix_(
            *(
                np.arange(o) * s - p + t * d
                for o, s, p, t, d in zip(out, stride, padding, tap, dilation, strict=True)
            )
        )
        inside = np.ones(out, bool)
        for cell, limit in zip(cells, size, strict=True):
            inside &= (cell >= 0) & (cell < limit)
        index = np.ravel_multi_index(cells, size, mode="clip")
        value, best = values[rows, index], values[rows, where]
        where = np.where(inside & ((where < 0) | (value > best) | (value != value)), index, where)
    shape = (*input.shape[: -len(out)], *out)
    return values[rows, where].reshape(shape), where.reshape(shape)


@pytest.mark.parametrize("seed", range(200))
def test_pooling_takes_the_first_maximum_or_a_nan(seed):
    rng = np.random.default_rng(seed)
    axes, dtype, ceil_mode = (
        pick(rng, [1, 2, 3]),
        pick(rng, REAL_FLOATS * 3 + INTEGERS),
        seed % 2 == 0,
    )
    kernel, stride, dilation = (rng.integers(1, top, axes) for top in (5, 4, 3))
    padding = rng.integers(kernel // 2 + 1)
    size = dilation * kernel + rng.integers([0, 400, 40, 8][axes], size=axes)
    input = small_integers(rng, (*pick(rng, [(), (2, 3), (2, 150)]), *size), dtype)
    if dtype in REAL_FLOATS:
        for special in (np.nan, -np.inf, -0.0):
            input[rng.random(input.shape) < 0.05] = special
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    out = (-(-room // stride) if ceil_mode else room // stride) + 1
    out -= (out - 1) * stride >= size + padding
    output, indices = operator("max_pool{}", axes)(
        relaid(rng, input),
        kernel,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )
    exact, where = pool_by_definition(input, out, kernel, stride, padding, dilation)
    assert_exact(output, exact, dtype)
    assert_exact(indices, where, np.int64)


@pytest.mark.parametrize("seed", range(60))
def test_large_windows_keep_the_first_maximum_and_the_last_nan(seed):
    """Those that overlap are pooled in two steps, and those that lie apart are scanned."""
    rng, axes = np.random.default_rng(seed), pick(np.random.default_rng(seed), [1, 2, 2, 3])
    dtype = pick(rng, REAL_FLOATS * 2 + INTEGERS)
    kernel = (
        rng.integers(1, [0, 200, 20, 8][axes], axes) + np.eye(axes, dtype=int)[-1] * (seed % 3) * 9
    )
    stride = kernel if seed % 2 else rng.integers(1, 3, axes)
    dilation, padding = np.where(rng.random(axes) < 0.2, 2, 1), rng.integers(kernel // 2 + 1)
    size = dilation * kernel + rng.integers([0, 300, 40, 9][axes], size=axes)
    input = rng.integers(-60, 60, (*pick(rng, [(), (2, 3), (2, 19)]), *size)).astype(dtype)
    if dtype in REAL_FLOATS:
        input[rng.random(input.shape) < 0.5 / kernel.prod()] = pick(rng, [np.nan, -np.nan])
    out = (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    pool = partial(operator("max_pool{}", axes), relaid(rng, input), kernel, stride, padding)
    output, indices = pool(dilation=dilation, num_threads=1 + seed % 3)
    exact, where = pool_by_definition(input, out, kernel, stride, padding, dilation)
    assert_exact(output, exact, dtype)
    assert_exact(indices, where, np.int64)
    assert_exact(pool(dilation=dilation, return_indices=False), exact, dtype)


@pytest.mark.parametrize("dtype", REAL_FLOATS + INTEGERS, ids=str)
@pytest.mark.parametrize("shape", [(2, 37, 21, 40), (3, 2, 5, 3), (0, 2, 4, 4)])
def test_a_pool_without_indices(shape, dtype):
    rng = np.random.default_rng(0)
    input = small_integers(rng, shape, dtype)
    wanted = gradops.max_pool2d(input, 3, 2, 1)[0]
    for laid in (input, channels_last(input), relaid(rng, input)):
        assert_exact(gradops.max_pool2d(laid, 3, 2, 1, return_indices=False), wanted, dtype)
        out = relaid(rng, np.zeros_like(wanted))
        assert gradops.max_pool2d(laid, 3, 2, 1, return_indices=False, out=out) is out
        assert np.array_equal(out, wanted)
    last = gradops.max_pool2d(
        input.transpose(0, 2, 3, 1), 3, 2, 1, return_indices=False, channels_last=True
    )
    assert_exact(last, wanted.transpose(0, 2, 3, 1), dtype)


@pytest.mark.parametrize("dtype", REAL_FLOATS + INTEGERS[1:], ids=str)
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_pooling_orders_every_bit_pattern_and_stays_inside_the_array(dtype, stride):
    rng = np.random.default_rng(stride)
    for length in (2, 7, 15, 32, 33, 66, 5000):
        bits = rng.integers(256, size=length * dtype.itemsize, dtype=np.uint8).view(dtype)
        input = between_guard_pages(bits, at_end=True)
        output, indices = gradops.max_pool1d(input, 2, stride)
        with np.errstate(invalid="ignore"):
            where = pool_by_definition(input, indices.shape, [2], [stride], [0], [1])[1]
        assert_exact(indices, where, np.int64)
        assert output.tobytes() == input[where].tobytes()


def test_a_crowded_cell_of_halves_does_not_drift():
    indices, gradient = np.zeros(2_000_000, np.int32), np.full(2_000_000, 0.01, np.float16)
    result = gradops.max_pool1d_backward(gradient, indices, (2,))
    assert_exact(result, [2e6 * float(gradient[0]), 0], np.float16)


def test_pooling_compares_integers_at_full_width():
    output, indices = gradops.max_pool1d(np.array([2**63, 2**63 + 1, 5, 2**64 - 1], np.uint64), 2)
    assert (output.tolist(), indices.tolist()) == ([2**63 + 1, 2**64 - 1], [1, 3])


def test_a_huge_window_costs_only_its_cells():
    output, indices = gradops.max_pool2d(
        np.arange(12.0).reshape(3, 4), 2**40 + 1, stride=2**50, padding=2**39
    )
    assert (output.tolist(), indices.tolist()) == ([[11]], [[11]])


def test_repeated_indices():
    assert gradops.max_unpool1d_backward([1.0, 2, 3, 4], [1, 1]).tolist() == [2, 2]
    assert gradops.max_unpool1d_backward([1.0, 2, 3, 4], [1, 1], duplicates="last").tolist() == [
        0,
        2,
    ]
    assert gradops.max_unpool1d([5, 6], [1, 1], 3).tolist() == [0, 6, 0]


def test_unpooling_keeps_every_bit():
    values = np.random.default_rng(0).integers(2**32, size=5000, dtype=np.uint32).view(np.float32)
    assert gradops.max_unpool1d_backward(values, np.arange(5000)).tobytes() == values.tobytes()


def test_pool_gradient_does_not_drift_or_depend_on_threads():
    indices = np.zeros(4_000_000, np.int32)
    result = gradops.max_pool1d_backward(np.full(indices.shape, 0.1, np.float32), indices, (2,))
    np.testing.assert_allclose(result, [400000, 0], rtol=1e-6)
    rng = np.random.default_rng(0)
    arguments = normal(rng, (300, 400)), rng.integers(600, size=(300, 400)), (20, 30)
    assert (
        len({gradops.max_pool2d_backward(*arguments, num_threads=n).tobytes() for n in (1, 2, 9)})
        == 1
    )


def test_empty_arrays():
    none = np.zeros((2, 0), int)
    assert gradops.max_unpool1d_backward(np.ones((2, 4)), none, duplicates="last").shape == (2, 0)
    assert gradops.max_unpool1d(none, none, 2).tolist() == [[0, 0], [0, 0]]
    assert gradops.max_pool1d_backward(none, none, (2, 1)).tolist() == [[0], [0]]
    assert gradops.max_pool2d(np.ones((0, 3, 4, 4)), 2)[1].shape == (0, 3, 2, 2)
    assert gradops.max_unpool1d_backward(np.ones((0, 3, 4)), np.ones((0, 3, 2), int)).shape == (
        0,
        3,
        2,
    )


@pytest.mark.parametrize("seed", range(36))
def test_large_planes_in_bands(seed):
    """Indices of a real pool, of one with a few strays, and all over the plane."""
    rng = np.random.default_rng(seed)
    shape = [
        (1, 1, 700_001),
        (1, 1, 600, 530),
        (1, 1, 70, 66, 81),
        (2, 19, 90, 77),
        (1, 300, 30, 21),
        (1, 3, 9, 190, 200),
    ][seed % 6]
    axes, dtype, threads = len(shape) - 2, pick(rng, FLOATS), pick(rng, [1, 2, 64])
    indices = operator("max_pool{}", axes)(normal(rng, shape), 3, stride=2)[1]
    strays = rng.random(indices.shape) < [0, 1e-3, 1][seed // 6 % 3]
    indices[strays] = rng.integers(np.prod(shape[2:]), size=strays.sum())
    values, unpooled = (small_integers(rng, size, dtype) for size in (indices.shape, shape))
    relay = channels_last if seed < 18 and shape[1] > 1 else lambda array: relaid(rng, array)
    v, i, u = map(relay, (values, indices.astype(pick(rng, [np.int32, np.int64])), unpooled))
    options = {"num_threads": threads}
    result = operator("max_unpool{}_backward", axes)(u, i, duplicates="last", **options)
    assert_exact(result, reference.max_unpool_backward(unpooled, indices, axes, "last"), dtype)
    operator("max_pool{}_backward", axes)(v, i, shape, out=u, accumulate=True, **options)
    assert_exact(
        u, reference.max_pool_backward(values, indices, shape, axes) + wide(unpooled), dtype
    )
    operator("max_unpool{}", axes)(v, i, shape[2:], out=u, **options)
    assert_exact(u, reference.max_unpool(values, indices, shape, axes), dtype)
    i[(-1,) * i.ndim] = bad = pick(rng, [-1, np.prod(shape[2:])])
    with pytest.raises(IndexError, match=f"is {bad}, expected"):
        operator("max_pool{}_backward", axes)(v, i, shape, **options)


@pytest.mark.parametrize("seed", range(30))
def test_few_large_windows(seed):
    rng = np.random.default_rng(seed)
    dtype, kernel = (
        pick(rng, REAL_FLOATS + INTEGERS[:3]),
        (pick(rng, [1, 5]), pick(rng, [16, 70, 300])),
    )
    input = normal(rng, (2, 11, 420), np.float64).cumsum(2).clip(0, 20).astype(dtype)
    if dtype in REAL_FLOATS and seed % 2:
        input[rng.random(input.shape) < 0.002] = np.nan
    padding, dilation = (0, kernel[1] // 3), (1, 1 + (kernel[1] < 99 and seed % 3 == 0))
    output, indices = gradops.max_pool2d(input, kernel, padding=padding, dilation=dilation)
    exact, where = pool_by_definition(input, output.shape[1:], kernel, kernel, padding, dilation)
    assert_exact(output, exact, dtype)
    assert_exact(indices, where, np.int64)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("leading", [(), (2,), (2, 1)])
def test_channels_last_is_the_same_pool_with_its_axes_moved(axes, leading):
    def last(array):
        return np.moveaxis(array, -axes - 1, -1).copy()

    x = small_integers(np.random.default_rng(0), (*leading, 19, *(7, 8, 9)[:axes]))
    y, indices = operator("max_pool{}", axes)(x, 3, stride=2, padding=1)
    results = operator("max_pool{}", axes)(last(x), 3, 2, 1, channels_last=True)
    np.testing.assert_equal(results, (last(y), last(indices)))
    assert all(result.flags.c_contiguous for result in results)
    for name, first, moved in (
        (f"max_pool{axes}d_backward", (y, indices, x.shape), (*results, last(x).shape)),
        (f"max_unpool{axes}d", (y, indices, x.shape), (*results, last(x).shape)),
        (f"max_unpool{axes}d", (y, indices, x.shape), (*results, x.shape[-axes:])),
        (f"max_unpool{axes}d_backward", (x, indices), (last(x), results[1])),
    ):
        expected = last(getattr(gradops, name)(*first))
        out = np.empty_like(expected)
        assert getattr(gradops, name)(*moved, channels_last=True, out=out) is out
        np.testing.assert_array_equal(out, expected)
