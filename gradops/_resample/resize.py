"""Resizing, and its gradient."""

from typing import Any, SupportsIndex

import numpy as np

from gradops._base.arguments import PerAxis, Shape, choice, flag, is_sequence, per_axis, threads
from gradops._base.arrays import Array, Data, floats, is_float, numbers, shape_of
from gradops._base.axes import Axes
from gradops._base.execute import Options, check_outs, execute
from gradops._core import Operation

MODES = ("nearest", "nearest-exact", "linear", "cubic", "area")
_CELLS_AT_ONCE = 2**14  # of labels, as an index takes up to eight times a label's bytes
_SYNONYMS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def read_mode(mode: Any, allowed: tuple[str, ...] = MODES) -> int:
    name = _SYNONYMS.get(mode, mode) if isinstance(mode, str) else mode
    choice(name if name in allowed else mode, allowed, "mode")
    return MODES.index(name)


def _operation(name: str, axes: Axes, mode: Any, align_corners: Any, antialias: Any) -> Operation:
    return axes.operation(
        name,
        mode=read_mode(mode),
        align_corners=flag(align_corners, "align_corners"),
        antialias=flag(antialias, "antialias"),
    )


def _resize_labels(input: Array, shape: Shape, mode: str, out: Any) -> Array:
    """Integers keep their dtype and every bit, so the engine only says which cells to take."""
    changed = [axis for axis in range(input.ndim) if input.shape[axis] != shape[axis]]
    # The axes that shrink come first, so that no step is larger than both ends.
    for axis in sorted(changed, key=lambda axis: shape[axis] / input.shape[axis]):
        old, new = input.shape[axis], shape[axis]
        cells = resize(np.arange(old, dtype=np.float32 if old <= 2**24 else float), [new], mode)
        taken = np.empty_like(input, shape=(*input.shape[:axis], new, *input.shape[axis + 1 :]))
        for start in range(0, new, _CELLS_AT_ONCE):
            some = slice(start, start + _CELLS_AT_ONCE)
            part = taken[(slice(None),) * axis + (some,)]
            np.take(input, cells[some].astype(np.intp), axis, part, "clip")
        input = taken
    if out is None:
        return input
    check_outs(out, [(shape, input.dtype, None)])[0][...] = input
    return out  # type: ignore[no-any-return]


def resize(
    input: Data,
    size: PerAxis,
    mode: str = "linear",
    *,
    align_corners: bool = False,
    antialias: bool = False,
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Gives the last spatial axes the lengths in `size`, as PyTorch's interpolate does.

    One integer is the size of each spatial axis of an (N, C, ...) array. `mode` is "nearest",
    "nearest-exact", "linear", "cubic" or "area". `antialias` widens the filter on an axis that
    shrinks.
    """
    input = numbers(input, "input")
    count = len(size) if is_sequence(size) else input.ndim - 2  # type: ignore[arg-type]
    sizes = per_axis(size, count, "size")
    if not 1 <= count <= min(input.ndim, 3) or min(sizes) < 1:
        raise ValueError(
            f"size is {size!r}, expected a size of 1 or more for each of the last 1 to 3 spatial "
            f"axes of the input, which has shape {input.shape}"
        )
    axes = Axes(count, channels_last)
    if not is_sequence(size) and input.ndim == 3 and flag(channels_last, "channels_last"):
        raise ValueError(
            f"size is {size!r} for a channels-last input of shape {input.shape}, which may be an "
            f"image or a batch of signals: expected ({size}, {size}) for an image, or ({size},)"
        )
    operation = _operation("resize", axes, mode, align_corners, antialias)
    leading, spatial, channels = axes.split(input.shape, "input")
    shape = leading + sizes + channels
    if mode in MODES[:2] and not is_float(input.dtype):
        described = [(np.dtype(float), leading + channels + own) for own in (spatial, sizes)]
        operation.workspace_size(described, threads(num_threads))  # for its checks
        return _resize_labels(input.copy("K") if sizes == spatial else input, shape, mode, out)
    (input,) = floats(input=input)
    return execute(operation, [input], (shape, input.dtype, input), Options(out, num_threads))


def resize_backward(
    grad_output: Data,
    input: Data,
    mode: str = "linear",
    *,
    align_corners: bool = False,
    antialias: bool = False,
    channels_last: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of resize. `input` is its input, or that shape as a tuple."""
    (grad_output,) = floats(grad_output=grad_output)
    shape = shape_of(input, grad_output.ndim, "input")
    spatial = len(shape) - flag(channels_last, "channels_last")
    pairs = enumerate(zip(shape[:spatial], grad_output.shape, strict=False))
    changed = [spatial - axis for axis, (old, new) in pairs if old != new]
    axes = Axes(min(max(changed, default=1), 3), channels_last)
    axes.split(shape, "input")
    operation = _operation("resize_backward", axes, mode, align_corners, antialias)
    options = Options(out, num_threads, accumulate)
    return execute(operation, [grad_output], (shape, grad_output.dtype, grad_output), options)
