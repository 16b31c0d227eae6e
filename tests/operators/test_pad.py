import numpy as np
import pytest
import reference
from reference import wide
from support import (
    FLOATS,
    INTEGERS,
    assert_exact,
    channels_last,
    normal,
    pick,
    relaid,
    small_integers,
)

import gradops


def operators(axes):
    return getattr(gradops, f"replication_pad{axes}d"), getattr(
        gradops, f"replication_pad{axes}d_backward"
    )


def random_padding(rng):
    while True:
        axes = pick(rng, [1, 2, 2, 3])
        leading = [pick(rng, [1, 2, 3, 21]) for _ in range(rng.integers(4))]
        size = [pick(rng, [1, 2, 5, 9, 30, 300]) for _ in range(axes)]
        padding = [pick(rng, [0, 1, 1, 2, 3, 20, -1, -2, -7]) for _ in range(2 * axes)]
        padded = [size[-1 - at] + sum(padding[2 * at : 2 * at + 2]) for at in range(axes)][::-1]
        if min(padded) >= 0 and np.prod(leading + np.maximum(padded, size).tolist()) < 5e5:
            return axes, (*leading, *size), padding, (*leading, *padded)


@pytest.mark.parametrize("seed", range(300))
def test_both_directions_are_exact(seed):
    rng = np.random.default_rng(seed)
    axes, shape, padding, padded = random_padding(rng)
    forward, backward = operators(axes)
    input = small_integers(rng, shape, pick(rng, FLOATS + INTEGERS))
    exact = input[reference.padded_cells(shape, padding)]
    assert_exact(forward(relaid(rng, input), padding), exact, input.dtype)

    dtype, accumulate = pick(rng, FLOATS), seed % 3 == 0
    grad_output, old = small_integers(rng, padded, dtype), small_integers(rng, shape, dtype)
    exact = reference.replication_pad_backward(grad_output, shape, padding)
    assert_exact(backward(relaid(rng, grad_output), input, padding), exact, dtype)
    out = backward(
        relaid(rng, grad_output), shape, padding, out=relaid(rng, old), accumulate=accumulate
    )
    assert_exact(out, exact + accumulate * wide(old), dtype)
    assert np.vdot(wide(grad_output), wide(forward(input, padding))) == np.vdot(exact, wide(input))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(1, 1, 700, 600), (8, 70, 9, 7)])
@pytest.mark.parametrize("padding", [(2, 19, 3, 20), (1, 1, 1, 1), (0, 3, 2, 0)])
def test_bits_depend_on_neither_threads_nor_layout(shape, dtype, padding):
    padded = (*shape[:2], shape[2] + sum(padding[2:]), shape[3] + sum(padding[:2]))
    grad_output = normal(np.random.default_rng(0), padded, dtype)
    serial = gradops.replication_pad2d_backward(grad_output, shape, padding, num_threads=1)
    for array, threads in ((grad_output, 2), (grad_output, 7), (channels_last(grad_output), 2)):
        result = gradops.replication_pad2d_backward(array, shape, padding, num_threads=threads)
        assert result.tobytes() == serial.tobytes()


@pytest.mark.parametrize(
    ("width", "padding", "expected"),
    [
        (4, (-1, 2), [0, 1, 1, 3]),
        (4, (-5, 3), [0, 0, 0, 2]),
        (2, (3, 4), [4, 5]),
        (3, (2**62, -(2**62)), [3, 0, 0]),
    ],
)
def test_known_values(width, padding, expected):
    grad_output = np.ones(width + sum(padding), np.float32)
    assert gradops.replication_pad1d_backward(grad_output, (width,), padding).tolist() == expected


def test_halves_round_once_and_long_sums_do_not_drift():
    assert (
        gradops.replication_pad2d_backward(np.ones((1, 1, 65, 65), np.float16), (1, 1, 1, 1), 32)
        == 4224
    )
    tenths = np.full(4_000_001, 0.1, np.float32)
    np.testing.assert_allclose(
        gradops.replication_pad1d_backward(tenths, (1,), 2_000_000), 400000.1, rtol=1e-6
    )


def test_empty_arrays():
    assert gradops.replication_pad2d_backward(np.ones((0, 2, 6, 6)), (0, 2, 4, 4), 1).shape == (
        0,
        2,
        4,
        4,
    )
    assert gradops.replication_pad1d(np.ones((0, 4)), 1).shape == (0, 6)
    assert gradops.replication_pad1d_backward(np.ones((2, 0)), (2, 2), -1).tolist() == [
        [0, 0],
        [0, 0],
    ]


MODES = ["edge", "reflect", "symmetric", "wrap"]


def source_cells(shape, widths, mode):
    """The input cell of each padded cell: NumPy's padding of their numbers, and then the crop."""
    cells = []
    for size, (low, high) in zip(shape, widths, strict=True):
        numbers = np.pad(np.arange(size), (max(low, 0), max(high, 0)), mode)
        cells.append(numbers[max(-low, 0) : len(numbers) - max(-high, 0)])
    return np.ix_(*cells)


@pytest.mark.parametrize("seed", range(400))
def test_every_mode_is_numpys_and_has_its_gradient(seed):
    rng, mode = np.random.default_rng(seed), MODES[seed % 4]
    while True:
        shape = tuple(pick(rng, [1, 2, 3, 5, 9, 21, 300]) for _ in range(rng.integers(1, 6)))
        widths = np.zeros((len(shape), 2), int)
        for axis in rng.integers(len(shape), size=2).tolist() + [-1] * (seed % 3 > 0):
            widths[axis] = [pick(rng, [0, 1, 1, 1, 2, 3, 11, 90, -1, -4]) for _ in range(2)]
        padded = np.add(shape, widths.sum(1))
        if padded.min() >= 0 and np.maximum(padded, shape).prod() < 2e5:
            break
    cells, given = source_cells(shape, widths, mode), widths[widths.any(1).argmax() :]
    input = small_integers(rng, shape, pick(rng, FLOATS + INTEGERS))
    options = {"num_threads": pick(rng, [1, 2, 5])}
    assert_exact(gradops.pad(relaid(rng, input), given, mode, **options), input[cells], input.dtype)

    dtype, accumulate = pick(rng, FLOATS), seed % 5 == 0
    grad_output, old = small_integers(rng, padded, dtype), small_integers(rng, shape, dtype)
    exact = accumulate * wide(old)
    np.add.at(exact, cells, wide(grad_output))
    options |= {"out": relaid(rng, old), "accumulate": True} if accumulate else {}
    assert_exact(
        gradops.pad_backward(relaid(rng, grad_output), given.tolist(), mode, **options),
        exact,
        dtype,
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("widths", [[(1, 1), (1, 1)], [(3, 0), (2, 4)], [(40, 25), (90, 30)]])
def test_every_mode_has_the_same_bits_on_any_threads(mode, widths):
    grad_output = normal(np.random.default_rng(0), (2, 20, 130, 170))
    for array in (grad_output, channels_last(grad_output)):
        results = (gradops.pad_backward(array, widths, mode, num_threads=n) for n in (1, 2, 64))
        assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("mode", MODES[1:])
def test_repeating_modes_do_not_drift_and_take_any_width(mode):
    tenths = np.full(8_000_002, 0.1, np.float32)
    result = gradops.pad_backward(tenths, [(4_000_000, 4_000_000)], mode)
    np.testing.assert_allclose(result, 400000.1, rtol=1e-6)
    shifted = gradops.pad([1, 2, 3], [(3 * 2**61, -3 * 2**61)], mode)
    assert shifted.tolist() == [1, 2, 3]


def test_pytorchs_names_and_no_padding_at_all():
    assert gradops.pad([1, 2, 3], [(2, 0)], "replicate").tolist() == [1, 1, 1, 2, 3]
    assert gradops.pad([1, 2, 3], [(2, 0)], "circular").tolist() == [2, 3, 1, 2, 3]
    assert gradops.pad(np.float32(4), [], "wrap") == gradops.pad_backward(4.0, [], "wrap") == 4
    assert gradops.pad(np.ones((0, 3)), [(1, 1)], "reflect").shape == (0, 5)


@pytest.mark.parametrize("shape", [(5,), (4, 5), (3, 4, 5)])
@pytest.mark.parametrize("width", [2, np.int8(0), (1, 3), [2], np.array([0, 1])], ids=repr)
def test_numpys_short_widths_pad_every_axis(shape, width):
    input = small_integers(np.random.default_rng(0), shape)
    padded = gradops.pad(input, width, "reflect")
    np.testing.assert_array_equal(padded, np.pad(input, width, "reflect"))
    gradient = gradops.pad_backward(padded, width, "reflect")
    assert np.vdot(gradient, input) == np.vdot(padded, padded)
