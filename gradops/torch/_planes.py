"""Recipes for PyTorch's replication padding, max pooling and max unpooling, on `axes` last axes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core import Operation
from gradops.torch._internals import suggest_memory_format
from gradops.torch._recipe import (
    FLOATS,
    REFUSED,
    SLOWER,
    Layout,
    Recipe,
    Setting,
    Step,
    per_axis,
    unfit,
)

_LARGEST_WINDOW = 64  # cells; gradops compares many windows at a time, so few large ones are slow


def _order(axes: int, like: Tensor) -> torch.memory_format:
    return suggest_memory_format(like) if like.ndim == axes + 2 else torch.contiguous_format


def _unfit(axes: int, *tensors: Tensor) -> str | None:
    fits = all(tensor.ndim - axes in (1, 2) for tensor in tensors)
    return unfit(*tensors) if fits else REFUSED


def _is_planar(tensor: Tensor) -> bool:
    return tensor.stride(-1) == 1


def _padding(axes: int, input: Tensor, pads: Sequence[int]) -> tuple[dict[str, Any], list[int]]:
    """gradops's parameters and the padded shape, which is empty if the pads crop a whole axis."""
    low, high, shape = tuple(pads[-2::-2]), tuple(pads[::-2]), list(input.shape)
    for axis in range(-axes, 0):
        if len(pads) != 2 * axes or shape[axis] + min(low[axis], 0) + min(high[axis], 0) < 1:
            return {}, []
        shape[axis] += low[axis] + high[axis]
    return {"spatial_dims": axes, "low": low, "high": high}, shape


def pad(axes: int, setting: Setting, input: Tensor, pads: Sequence[int]) -> Recipe | str:
    if reason := _unfit(axes, input):
        return reason
    parameters, shape = _padding(axes, input, pads)
    if not shape:
        return REFUSED
    if not (setting.always or _is_planar(input)):
        return SLOWER
    result = Layout.new(input.dtype, shape, _order(axes, input))
    step = Step(Operation("replication_pad", **parameters), [input], [result])
    return lambda input, _: step(input)[0]


def pad_backward(
    axes: int, setting: Setting, grad_output: Tensor, input: Tensor, pads: Sequence[int]
) -> Recipe | str:
    if reason := _unfit(axes, grad_output, input):
        return reason
    parameters, shape = _padding(axes, input, pads)
    if shape != list(grad_output.shape):
        return REFUSED
    result = Layout.new(input.dtype, input.shape, _order(axes, input))
    step = Step(Operation("replication_pad_backward", **parameters), [grad_output], [result])
    return lambda grad_output, *_: step(grad_output)[0]


def pool(
    axes: int,
    setting: Setting,
    input: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Recipe | str:
    if reason := _unfit(axes, input):
        return reason
    given = {"kernel": kernel, "stride": stride or kernel, "padding": padding, "dilation": dilation}
    window = {name: per_axis(values, axes) for name, values in given.items()}
    if any(len(values) != axes for values in window.values()) or not all(
        min(taps, step, gap) > 0 <= pad <= taps // 2 and gap <= size > gap * (taps - 1) - 2 * pad
        for size, taps, step, pad, gap in zip(input.shape[-axes:], *window.values(), strict=True)
    ):
        return REFUSED
    if input.ndim == 4 == axes + 1 and not input.is_contiguous():
        return REFUSED  # PyTorch takes some of these for channels-last, and refuses others
    if not (
        setting.always or (_is_planar(input) and math.prod(window["kernel"]) <= _LARGEST_WINDOW)
    ):
        return SLOWER
    operation = Operation("max_pool", spatial_dims=axes, ceil_mode=ceil_mode, **window)
    shape = operation.pooled_shape((FLOATS[input.dtype], tuple(input.shape)))
    results = [
        Layout.new(dtype, shape, _order(axes, input)) for dtype in (input.dtype, torch.int64)
    ]
    step = Step(operation, [input], results)
    return lambda input, *_: tuple(step(input))


def unpool(
    axes: int, setting: Setting, input: Tensor, indices: Tensor, size: Sequence[int], *steps: Any
) -> Recipe | str:
    if reason := _unfit(axes, input):
        return reason
    fits = (indices.dtype, indices.shape, len(size)) == (torch.int64, input.shape, axes)
    if not fits or min(size) < 1 or any(len(values) != axes for values in steps):
        return REFUSED
    if steps and min(steps[0]) < 1:
        return REFUSED
    order = _order(axes, input) if axes == 2 else torch.contiguous_format
    result = Layout.new(input.dtype, (*input.shape[:-axes], *size), order)
    step = Step(
        Operation("max_unpool", spatial_dims=axes, duplicates=0), [input, indices], [result]
    )

    def run(input: Tensor, indices: Tensor, *_: Any) -> Any:
        try:
            return step(input, indices)[0]
        except IndexError:
            if indices.min() >= 0 and indices.max() < math.prod(size):
                raise
            return NotImplemented

    return run
