"""Replication padding and its gradient."""

from typing import Any, SupportsIndex

from gradops._arguments import PerAxis, Shape, is_sequence, per_axis
from gradops._arrays import Array, Data, floats, numbers, shape_of
from gradops._core import Operation
from gradops._execute import Options, execute


def _pads(padding: Any, axes: int) -> tuple[Shape, Shape]:
    """The low and the high pads, first axis first."""
    if is_sequence(padding) and len(padding) != 2 * axes:
        names = ", ".join(("left", "right", "top", "bottom", "front", "back")[: 2 * axes])
        raise ValueError(f"padding is {padding!r}, expected an integer or ({names})")
    flat = per_axis(padding, 2 * axes, "padding")
    return flat[-2::-2], flat[::-2]


def _pad(axes: int, input: Data, padding: PerAxis, options: Options) -> Array:
    input = numbers(input, "input")
    low, high = _pads(padding, axes)
    shape = list(input.shape)
    for axis in range(-min(axes, input.ndim), 0):
        shape[axis] = max(shape[axis] + low[axis] + high[axis], 0)  # the engine refuses less
    result = (tuple(shape), input.dtype, input)
    operation = Operation("replication_pad", spatial_dims=axes, low=low, high=high)
    return execute(operation, [input], result, options)


def _pad_backward(
    axes: int, grad_output: Data, input: Any, padding: PerAxis, options: Options
) -> Array:
    (grad_output,) = floats(grad_output=grad_output)
    result = (shape_of(input, grad_output.ndim, "input"), grad_output.dtype, grad_output)
    low, high = _pads(padding, axes)
    operation = Operation("replication_pad_backward", spatial_dims=axes, low=low, high=high)
    return execute(operation, [grad_output], result, options)


def replication_pad1d(
    input: Data,
    padding: PerAxis,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Repeats the edge cells of the last axis. Negative padding crops.

    `padding` is an integer or (left, right).
    """
    return _pad(1, input, padding, Options(out, num_threads))


def replication_pad1d_backward(
    grad_output: Data,
    input: Data,
    padding: PerAxis,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of replication_pad1d. `input` is its input, or that shape as a tuple."""
    return _pad_backward(1, grad_output, input, padding, Options(out, num_threads, accumulate))


def replication_pad2d(
    input: Data,
    padding: PerAxis,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Repeats the edge cells of the last two axes. Negative padding crops.

    `padding` is an integer or (left, right, top, bottom).
    """
    return _pad(2, input, padding, Options(out, num_threads))


def replication_pad2d_backward(
    grad_output: Data,
    input: Data,
    padding: PerAxis,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of replication_pad2d. `input` is its input, or that shape as a tuple."""
    return _pad_backward(2, grad_output, input, padding, Options(out, num_threads, accumulate))


def replication_pad3d(
    input: Data,
    padding: PerAxis,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Repeats the edge cells of the last three axes. Negative padding crops.

    `padding` is an integer or (left, right, top, bottom, front, back).
    """
    return _pad(3, input, padding, Options(out, num_threads))


def replication_pad3d_backward(
    grad_output: Data,
    input: Data,
    padding: PerAxis,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of replication_pad3d. `input` is its input, or that shape as a tuple."""
    return _pad_backward(3, grad_output, input, padding, Options(out, num_threads, accumulate))
