"""grid_sample and its gradients."""

import re

import numpy as np
import pytest
import reference
from support import (
    FLOATS,
    REAL_FLOATS,
    assert_exact,
    channels_last,
    normal,
    pick,
    relaid,
    small_integers,
)

import gradops
from gradops._core import Operation

PADDINGS = ["zeros", "border", "reflection"]


def both(g, x, grid, **options):
    return gradops.grid_sample(x, grid, **options), *gradops.grid_sample_backward(
        g, x, grid, **options
    )


def random_problem(rng, lengths):
    """The grid is smooth or scattered. It has from one point to many chunks, on many bands."""
    axes = pick(rng, [2, 3])
    while True:
        leading = pick(rng, [1, 1, 3]), pick(rng, [1, 2, 3, 4, 7, 16, 37])
        size, points = rng.choice(lengths, axes), rng.choice([1, 3, 20, 300], axes)
        if max(size.prod(), points.prod() * 2**axes) * np.prod(leading) < 6e5:
            break
    grid = rng.uniform(-1, 1, (leading[0], *points, axes)) * pick(rng, [1, 1.5, 5])
    if rng.integers(2):
        lines = np.meshgrid(*(np.linspace(-1.1, 1.1, n) for n in points), indexing="ij")
        grid = np.stack(lines[::-1], -1) + 0.01 * grid
    options = {
        "mode": pick(rng, ["linear", "linear", "nearest"]),
        "padding": pick(rng, PADDINGS),
        "align_corners": bool(rng.integers(2)),
    }
    return (*leading, *points), (*leading, *size), grid, options


@pytest.mark.parametrize("seed", range(200))
def test_halves_of_cells_on_small_integers_are_exact(seed):
    """Such points lie on cells and on ties, where the slope and the nearest cell are a choice."""
    rng = np.random.default_rng(seed)
    values, shape, grid, options = random_problem(rng, [1, 2, 4, 16, 128])
    shape = *shape[:2], *(n + options["align_corners"] for n in shape[2:])
    steps = np.array(shape[:1:-1]) - options["align_corners"]
    dtype, grid = pick(rng, [*FLOATS, FLOATS[0]]), np.round(grid * steps) / steps
    grid = relaid(rng, grid.astype(pick(rng, REAL_FLOATS[:2])))
    g, x = (relaid(rng, small_integers(rng, own, dtype)) for own in (values, shape))
    exact = reference.grid_sample(g, x, grid, **options)
    for found, wanted, like in zip(both(g, x, grid, **options), exact, (g, x, grid), strict=True):
        assert_exact(found, wanted, like.dtype)
    out = relaid(rng, np.ones_like(x)), relaid(rng, np.ones_like(grid))
    gradops.grid_sample_backward(g, x, grid, **options, out=out, accumulate=True)
    for found, wanted in zip(out, exact[1:], strict=True):
        assert_exact(found, wanted + 1, found.dtype)


@pytest.mark.parametrize("seed", range(60))
def test_any_points_and_the_same_bits_on_any_threads(seed):
    rng = np.random.default_rng(seed)
    values, shape, grid, options = random_problem(rng, [1, 2, 7, 33, 150])
    g, x = (relaid(rng, normal(rng, own, np.float64)) for own in (values, shape))
    exact = reference.grid_sample(g, x, grid, **options)
    for found, wanted in zip(both(g, x, grid, **options), exact, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-9, 1e-9)
    singles = [array.astype(np.float32) for array in (g, x, grid)]
    alone = both(*singles, **options, num_threads=1)
    for threads in (2, 3, 7):
        np.testing.assert_equal(both(*singles, **options, num_threads=threads), alone)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("axes", [2, 3])
def test_the_gradients_are_the_derivative(axes, padding):
    rng = np.random.default_rng(0)
    x, dx = normal(rng, (2, 2, 3, *[5] * axes), np.float64)
    grid, dgrid = normal(rng, (2, 2, *[4] * axes, axes), np.float64)
    g = normal(rng, (2, 3, *[4] * axes), np.float64)
    above, below = (
        np.vdot(g, gradops.grid_sample(x + h * dx, grid + h * dgrid, padding=padding))
        for h in (1e-7, -1e-7)
    )
    grad_input, grad_grid = gradops.grid_sample_backward(g, x, grid, padding=padding)
    slope = np.vdot(grad_input, dx) + np.vdot(grad_grid, dgrid)
    assert slope == pytest.approx((above - below) / 2e-7, rel=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("dtype", REAL_FLOATS[:2])
@pytest.mark.parametrize("axes", [2, 3])
def test_wild_coordinates_stay_inside_the_arrays(axes, dtype, padding, mode):
    rng = np.random.default_rng(0)
    wild = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**63), 1e10]
    grid = rng.choice(wild, (1, *[7] * axes, axes)).astype(dtype)
    x, g = relaid(rng, np.ones((1, 5, *[4] * axes), dtype)), np.ones((1, 5, *[7] * axes), dtype)
    output, grad_input, grad_grid = both(g, x, grid, mode=mode, padding=padding)
    if (axes, padding, mode) == (2, "zeros", "linear"):
        is_lost = np.isnan(grid).any(-1) | (np.abs(grid) > np.finfo(dtype).max / 2).any(-1)
        np.testing.assert_array_equal(output, g * np.where(is_lost, np.nan, 0))
        assert np.isnan(grad_grid[is_lost]).any(-1).all()
        output[:, :, is_lost[0]], grad_grid[is_lost] = 0, 0
    assert (output == (padding != "zeros")).all()
    assert grad_input.sum() == output.sum() or (axes == 3 and grad_input.sum() < output.sum())
    assert not grad_grid.any()


@pytest.mark.parametrize("dtype", REAL_FLOATS[:2])
@pytest.mark.parametrize("channels", [1, 5, 16])
@pytest.mark.parametrize("axes", [2, 3])
def test_the_grid_s_gradient_does_not_cancel_on_large_values(axes, channels, dtype):
    rng = np.random.default_rng(0)
    x = small_integers(rng, (1, channels, *[6] * axes), dtype)
    g = normal(rng, (1, channels, *[4] * axes), dtype)
    grid = rng.uniform(-0.8, 0.8, (1, *[4] * axes, axes)).astype(dtype)
    far = x + dtype.type(1e7 if dtype == np.float32 else 1e15)
    np.testing.assert_array_equal(both(g, far, grid)[2], both(g, x, grid)[2])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_an_axis_that_is_too_long_for_float32_keeps_its_last_cells(mode):
    x = np.zeros((1, 1, 1, 2**24 + 4), np.float32)
    x[..., -3:] = 1, 2, 4
    grid = np.float64([[[[1, 0], [1 - 4.5 / (x.size - 1), 0]]]])
    output, grad_input, grad_grid = both(
        x[..., -2:], x, grid, mode=mode, padding="border", align_corners=True
    )
    assert output.ravel().tolist() == [4, 1 if mode == "nearest" else 0.75]
    assert grad_input[0, 0, 0, [-3, -1]].tolist() == [4 if mode == "nearest" else 3, 2]
    assert grad_grid[0, 0, 1, 0] == pytest.approx(2 * x.size * (mode == "linear"))


@pytest.mark.parametrize("dtype", REAL_FLOATS)
def test_a_few_points_of_a_large_input_take_little_memory(dtype):
    rng = np.random.default_rng(0)
    image = small_integers(rng, (1, 3, 512, 512), dtype)[..., ::-1]
    x, grid = np.broadcast_to(image, (300, 3, 512, 512)), small_integers(rng, (300, 8, 8, 2)) / 4
    tensors = [(array.dtype, array.shape) for array in (x, grid, x[..., :8, :8])]
    operation = Operation("grid_sample", mode=2, padding=0, align_corners=0)
    assert operation.workspace_size(tensors, 2) < 2**21
    expected = gradops.grid_sample(image.astype(float), grid.reshape(1, -1, 8, 2))
    assert_exact(gradops.grid_sample(x, grid), expected.reshape(3, 300, 8, 8).swapaxes(0, 1), dtype)


@pytest.mark.parametrize("channels", [1, 16])
def test_a_point_outside_does_not_read_the_border(channels):
    x = np.full((1, channels, 4, 4), np.nan, np.float32)
    grid, g = np.full((1, 2, 2, 2), 1.5, np.float32), np.ones((1, channels, 2, 2), np.float32)
    assert not any(array.any() for array in both(g, x, grid))


def test_a_crowded_cell_does_not_drift():
    grid, g = np.zeros((1, 2000, 2000, 2), np.float32), np.full((1, 1, 2000, 2000), 0.1, np.float32)
    found, _ = gradops.grid_sample_backward(g, g[..., :3, :3], grid, grid_grad=False)
    np.testing.assert_allclose(found[0, 0, 1, 1], 400_000, 1e-6)


def test_either_gradient_can_be_left_out():
    rng = np.random.default_rng(0)
    g, x, grid = (normal(rng, shape) for shape in [(2, 5, 3, 4), (2, 5, 6, 7), (2, 3, 4, 2)])
    expected = gradops.grid_sample_backward(g, x, grid)
    for at, name in enumerate(["input_grad", "grid_grad"]):
        wanted = [None if place == at else array for place, array in enumerate(expected)]
        out = tuple(array if array is None else np.empty_like(array) for array in wanted)
        for given in (None, out):
            found = gradops.grid_sample_backward(g, x, grid, **{name: False}, out=given)
            np.testing.assert_equal(list(found), wanted)
        np.testing.assert_equal(list(out), wanted)


@pytest.mark.parametrize("shape", [(0, 3, 2, 2), (2, 0, 2, 2), (2, 3, 0, 2)])
def test_empty_arrays_give_zeros(shape):
    g, x, grid = np.ones(shape), np.ones((*shape[:2], 4, 4)), np.zeros((shape[0], *shape[2:], 2))
    assert gradops.grid_sample(x, grid).shape == shape
    out = np.ones_like(x), np.ones_like(grid)
    assert not any(array.any() for array in gradops.grid_sample_backward(g, x, grid, out=out))


def test_results_keep_the_input_s_dtype_and_memory_order():
    x, grid = channels_last(np.ones((2, 5, 4, 4), np.float32)), np.zeros((2, 4, 4, 2))
    output, grad_input, grad_grid = both(x, x, grid, mode="bilinear")
    assert output.strides == grad_input.strides == x.strides
    assert (output.dtype, grad_input.dtype, grad_grid.dtype) == (x.dtype, x.dtype, grid.dtype)


X, GRID = np.ones((2, 3, 4, 6), np.float32), np.zeros((2, 4, 6, 2), np.float32)
sample, backward = gradops.grid_sample, gradops.grid_sample_backward
ERRORS = [
    (lambda: sample(X, GRID[:1]), ValueError, "grid has shape (1, 4, 6, 2), expected (2, 4, 6, 2)"),
    (lambda: sample(X, X), ValueError, "grid has shape (2, 3, 4, 6), expected (2, 3, 4, 2)"),
    (lambda: sample(X, GRID[0]), ValueError, "grid has shape (4, 6, 2), expected (N, H, W, 2)"),
    (lambda: sample(X[0], GRID), ValueError, "input has shape (3, 4, 6), expected (N, C, H, W)"),
    (lambda: sample(X[..., :0], GRID), ValueError, "the input's size is (4, 0)"),
    (lambda: sample(np.broadcast_to(X[..., :1], (2, 3, 4, 2**30)), GRID), ValueError, "than 2**30"),
    (lambda: sample(X, GRID * 1j), TypeError, "grid has dtype complex64"),
    (
        lambda: sample(X, GRID, "bicubic"),
        ValueError,
        "mode is 'bicubic', expected one of 'nearest'",
    ),
    (lambda: sample(X, GRID, padding="wrap"), ValueError, "padding is 'wrap', expected one of"),
    (lambda: backward(X[:, 1:], X, GRID), ValueError, "grad_output has shape (2, 2, 4, 6)"),
    (lambda: backward(X, X, GRID, out=X), TypeError, "expected a pair"),
    (lambda: backward(X, X, GRID, grid_grad=False, out=(X, GRID)), ValueError, "and None for"),
    (lambda: backward(X, X, GRID, input_grad=False, grid_grad=False), ValueError, "both False"),
]


@pytest.mark.parametrize(("function", "error", "message"), ERRORS, ids=[row[2] for row in ERRORS])
def test_errors_name_the_cause(function, error, message):
    with pytest.raises(error, match=re.escape(message)):
        function()
