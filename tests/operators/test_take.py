"""The gradients of take and take_along_axis."""

import math
import re
import tracemalloc

import numpy as np
import pytest
import reference
from support import BFLOAT16, FLOATS, assert_exact, normal, pick, relaid, small_integers

import gradops

TAKE, ALONG = gradops.take_backward, gradops.take_along_axis_backward
WIDTHS = [1, 2, 3, 4, 5, 8, 16, 37, 300, 1100]


def draw(rng, rows, shape):
    """Uniform, under a power law, or all one row. Half of the time, some count from the end."""
    uniform = rng.random(shape)
    indices = pick(rng, [rows * uniform, rows**uniform - 1, 0 * uniform + rows // 2])
    indices = indices.astype(np.int64) - rows * rng.integers(pick(rng, [1, 2]), size=shape)
    return np.asarray(indices).astype(pick(rng, [np.int32, np.int64]))


def random_problem(rng):
    """From a few cells to many bands, segments and slabs. Returns the gradient's shape first."""
    while True:
        before = [pick(rng, [1, 2, 3, 20]) for _ in range(pick(rng, [0, 0, 1, 2]))]
        after = [pick(rng, WIDTHS) for _ in range(pick(rng, [0, 1, 1, 1, 2]))]
        rows, count = pick(rng, [1, 7, 300, 5000, 70000]), pick(rng, [1, 9, 700, 6000, 40000])
        if math.prod(before + after) * max(rows, 3 * count) < 2e6:
            break
    shape, axis = [*before, rows, *after], len(before) - pick(rng, [0, len(before + after) + 1])
    if rng.integers(2):
        points = pick(rng, [(), (count,), (count,), (3, count), (count, 1, 2)])
        return TAKE, (*before, *points, *after), draw(rng, rows, points), shape, axis
    taken = (*before, count, *after)
    own = [pick(rng, [1, size]) for size in taken]
    own[axis] = count
    indices = draw(rng, rows, own)
    for at in range(len(shape)):
        shape[at] = 1 if at != len(before) and own[at] > 1 and not rng.integers(5) else shape[at]
    return ALONG, taken, pick(rng, [indices, np.broadcast_to(indices, taken)]), shape, axis


def exact(function, *arguments):
    return reference.taken_backward(np.take if function is TAKE else np.take_along_axis, *arguments)


@pytest.mark.parametrize("seed", range(240))
def test_exact_sums_in_any_dtype_and_layout(seed):
    rng = np.random.default_rng(seed)
    function, taken, indices, shape, axis = random_problem(rng)
    dtype = pick(rng, [*FLOATS, FLOATS[0], FLOATS[0]])
    g = relaid(rng, small_integers(rng, taken, dtype))
    if not rng.integers(8):  # as the gradient of a sum is
        g = np.broadcast_to(np.ones((), dtype), taken)
    indices = pick(rng, [indices, relaid(rng, indices)])
    sums = exact(function, g, indices, shape, axis)
    assert_exact(function(g, indices, shape, axis), sums, dtype)
    start = small_integers(rng, shape, dtype)
    out = function(g, indices, shape, axis, out=relaid(rng, start), accumulate=True)
    assert_exact(out, sums + reference.wide(start), dtype)


@pytest.mark.parametrize("seed", range(60))
def test_the_same_bits_on_any_threads(seed):
    rng = np.random.default_rng(seed)
    function, taken, *rest = random_problem(rng)
    g = relaid(rng, normal(rng, taken))
    alone = function(g, *rest, num_threads=1)
    for threads in (2, 5, 32):
        np.testing.assert_array_equal(function(g, *rest, num_threads=threads), alone)


@pytest.mark.parametrize("seed", range(90))
def test_a_bad_index_is_named_and_nothing_is_written(seed):
    rng = np.random.default_rng(seed)
    function, taken, indices, shape, axis = random_problem(rng)
    g, rows = np.ones(taken, pick(rng, FLOATS[:3])), shape[axis]
    value = pick(rng, [rows, -rows - 1, 2**32, -(2**63)])
    indices, place = indices.astype(np.int64), tuple(int(rng.integers(n)) for n in indices.shape)
    indices[place], out = value, np.full(shape, 7, g.dtype)
    message = f"position {place} is {value}, expected at least {-rows} and less than {rows}"
    for accumulate in (False, True):
        with pytest.raises(IndexError, match=re.escape(message)):
            function(g, indices, shape, axis, out=out, accumulate=accumulate, num_threads=3)
    assert (out == 7).all()


@pytest.mark.parametrize("rows", [2, 10**6])
@pytest.mark.parametrize("width", [1, 6, 16])
def test_a_row_that_millions_name_does_not_drift(width, rows):
    g, indices = np.full((4_000_000, width), 0.1, np.float32), np.ones(4_000_000, np.int32)
    np.testing.assert_allclose(TAKE(g, indices, (rows, width))[1], 4e5, 1e-6)


@pytest.mark.parametrize("rows", [1, 10**5])
@pytest.mark.parametrize("width", [1, 6, 64])
@pytest.mark.parametrize("dtype", [BFLOAT16, np.dtype(np.float16)])
def test_half_types_round_once(dtype, width, rows):
    g, indices = np.ones((5000, width), dtype), np.zeros((5000, width), int)
    for found in (TAKE(g, indices[:, 0], (rows, width)), ALONG(g, indices, (rows, width), 0)):
        assert_exact(found[0], np.full(width, 5000.0), dtype)


@pytest.mark.parametrize("width", [1, 6, 64])
def test_a_nan_stays_in_its_cell(width):
    g, indices = np.ones((9000, width), np.float32), np.arange(9000) % 50
    g[77, -1] = np.nan
    assert np.argwhere(np.isnan(TAKE(g, indices, (50, width)))).tolist() == [[27, width - 1]]


def test_empty_arrays_give_zeros():
    out = np.ones((4, 3))
    assert not TAKE(np.ones((0, 3)), np.zeros(0, int), out, out=out).any()
    assert TAKE(np.ones((2, 0)), [0, 1], (4, 0)).shape == (4, 0)
    assert not ALONG(np.ones((4, 0)), np.zeros((4, 0), int), (4, 3), 1).any()
    with pytest.raises(IndexError, match="less than 0"):
        TAKE(np.ones(1), [0], (0,))


def test_any_integers_are_indices_and_data():
    for dtype in ("u1", "i2", "u8"):
        assert_exact(TAKE([1, 2, 4], np.array([2, 0, 2], dtype), (3,)), [2, 0, 5], np.float64)
    with pytest.raises(IndexError, match=str(2**64 - 1)):
        TAKE([1.0], np.array([2**64 - 1], np.uint64), (3,))


def test_neither_the_gradient_nor_an_expanded_index_is_copied():
    g, out = np.ones((20_000, 256), np.float32), np.zeros((100, 256), np.float32)
    indices = np.broadcast_to(np.arange(20_000)[:, None] % 100, g.shape)
    tracemalloc.start()
    ALONG(g, indices, out, 0, out=out, accumulate=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes
    assert (out == 200).all()


G, I = np.ones((2, 3)), np.zeros((2, 3), int)  # noqa: E741
ERRORS = [
    (lambda: TAKE(G, [0, 1], (4, 3), 2), ValueError, "axis is 2, expected one of the 2 axes"),
    (lambda: TAKE(G, [0, 1], (4, 3), 2**40), ValueError, f"axis is {2**40}"),
    (lambda: TAKE(G, [0, 1], (4, 3), None), TypeError, "axis is None"),
    (lambda: TAKE(G, [0, 1], (4, 2)), ValueError, "grad_output has shape (2, 3), expected (2, 2)"),
    (lambda: TAKE(G, [0.0, 1.0], (4, 3)), TypeError, "indices has dtype float64"),
    (lambda: TAKE(G, [True, False], (4, 3)), TypeError, "indices has dtype bool"),
    (lambda: ALONG(G, I[0], (4, 3), 0), ValueError, "expected as many axes as the input"),
    (lambda: ALONG(G, I, (4, 2), 0), ValueError, "indices has size 3 on axis 1, expected 1 or"),
]


@pytest.mark.parametrize(("function", "error", "message"), ERRORS, ids=[row[2] for row in ERRORS])
def test_errors_name_the_cause(function, error, message):
    with pytest.raises(error, match=re.escape(message)):
        function()
