"""Padding and its gradient: NumPy's modes on any axes, and PyTorch's replication functions."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

from gradops._base.arguments import Integers, PerAxis, Shape, choice, integer, is_sequence, per_axis
from gradops._base.arrays import Array, Data, floats, numbers, shape_of
from gradops._base.execute import Options, execute
from gradops._core import Operation

MODES = {"edge": 0, "reflect": 1, "symmetric": 2, "wrap": 3, "replicate": 0, "circular": 3}
Widths: TypeAlias = PerAxis | Sequence[Integers]


def _spelled_out(pad_width: Any, array: Array) -> Any:
    """As in np.pad, one integer or one (low, high) stands for every axis."""
    widths = pad_width if is_sequence(pad_width) else [pad_width]
    if len(widths) not in (1, 2) or any(map(is_sequence, widths)):
        return pad_width
    pair = integer(widths[0], "pad_width"), integer(widths[-1], "pad_width")
    if array.ndim > 3:
        raise ValueError(
            f"pad_width is {pad_width!r}, which pads all {array.ndim} axes, expected at most 3: "
            f"give a pair for each of the last axes, as in {[pair] * 2}"
        )
    return [pair] * array.ndim


def _padding(name: str, array: Array, pad_width: Any, mode: str) -> tuple[Operation, Shape]:
    """The operation, and what it adds to each axis."""
    pad_width = _spelled_out(pad_width, array)
    if not all(map(is_sequence, pad_width)):
        raise TypeError(f"pad_width is {pad_width!r}, expected a sequence of (low, high) pairs")
    if len(pad_width) > array.ndim or any(len(pair) != 2 for pair in pad_width):
        raise ValueError(
            f"pad_width is {pad_width!r}, expected a (low, high) pair for each of the last axes, "
            f"of which there are {array.ndim}"
        )
    pairs = [[0, 0]] * (array.ndim - len(pad_width))
    pairs += [[integer(width, "pad_width") for width in pair] for pair in pad_width]
    axes = tuple(axis for axis, pair in enumerate(pairs) if any(pair))
    if len(axes) > 3:
        raise ValueError(f"pad_width pads {len(axes)} axes, expected at most 3")
    number = [*MODES.values()][choice(mode, tuple(MODES), "mode")]
    low, high = ((*(pairs[axis][side] for axis in axes), 0) for side in (0, 1))
    operation = Operation(name, mode=number, count=len(axes), axes=(*axes, 0), low=low, high=high)
    return operation, tuple(map(sum, pairs))


def pad(
    input: Data,
    pad_width: Widths,
    mode: str,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """As np.pad, in `mode` "edge" or "replicate", "reflect", "symmetric", "wrap" or "circular".

    `pad_width` has a (low, high) pair for each of the last axes, first axis first. So [(2, 2)] pads
    only the last axis, where np.pad pads all. One integer or one bare (low, high) pads every axis.
    At most three axes are padded. A negative width crops the padded result.
    """
    input = numbers(input, "input")
    operation, added = _padding("pad", input, pad_width, mode)
    shape = tuple(max(size + more, 0) for size, more in zip(input.shape, added, strict=True))
    return execute(operation, [input], (shape, input.dtype, input), Options(out, num_threads))


def pad_backward(
    grad_output: Data,
    pad_width: Widths,
    mode: str,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of pad: each cell of `grad_output` is added to the one that it came from."""
    (grad_output,) = floats(grad_output=grad_output)
    operation, added = _padding("pad_backward", grad_output, pad_width, mode)
    shape = tuple(size - more for size, more in zip(grad_output.shape, added, strict=True))
    if min(shape, default=0) < 0:
        raise ValueError(
            f"pad_width is {pad_width!r}, expected no more cells than the shape "
            f"{grad_output.shape} of grad_output has"
        )
    result = shape, grad_output.dtype, grad_output
    return execute(operation, [grad_output], result, Options(out, num_threads, accumulate))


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
