"""Recipes for PyTorch's padding, max pooling and max unpooling, on `axes` last axes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops import _core
from gradops._core import Operation
from gradops._pad import MODES
from gradops.torch._recipe import (
    FLOATS,
    OTHER_FORM,
    REFUSED,
    SLOWER,
    Layout,
    Recipe,
    RefusedError,
    Setting,
    Step,
    memory_order,
    per_axis,
    unfit,
)


def _order(axes: int, like: Tensor) -> torch.memory_format:
    return memory_order(like) if like.ndim == axes + 2 else torch.contiguous_format


def unfit_planes(axes: int, *tensors: Tensor) -> str | None:
    fits = all(tensor.ndim - axes in (1, 2) for tensor in tensors)
    return unfit(*tensors) if fits else REFUSED


def _padding(
    mode: str, axes: int, input: Tensor, pads: Sequence[int]
) -> tuple[dict[str, Any], list[int]]:
    """gradops's parameters and the padded shape, which is empty if the pads crop a whole axis or
    reflect more than there is."""
    low, high, shape = tuple(pads[-2::-2]), tuple(pads[::-2]), list(input.shape)
    for axis in range(-axes, 0):
        if len(pads) != 2 * axes or shape[axis] + min(low[axis], 0) + min(high[axis], 0) < 1:
            return {}, []
        if mode == "reflect" and max(low[axis], high[axis]) >= shape[axis]:
            return {}, []
        shape[axis] += low[axis] + high[axis]
    last = tuple(range(input.ndim - axes, input.ndim))
    return {"mode": MODES[mode], "count": axes, "axes": last, "low": low, "high": high}, shape


def pad(mode: str, axes: int, setting: Setting, input: Tensor, pads: Sequence[int]) -> Recipe | str:
    if reason := unfit_planes(axes, input):
        return reason
    parameters, shape = _padding(mode, axes, input, pads)
    if not shape:
        return REFUSED
    if not (setting.always or input.stride(-1) == 1):
        return SLOWER
    result = Layout.new(input.dtype, shape, memory_order(input))
    step = Step(Operation("pad", **parameters), [input], [result])
    return lambda input, _: step(input)[0]


def pad_backward(
    mode: str, axes: int, setting: Setting, grad_output: Tensor, input: Tensor, pads: Sequence[int]
) -> Recipe | str:
    if reason := unfit_planes(axes, grad_output, input):
        return reason
    parameters, shape = _padding(mode, axes, input, pads)
    if shape != list(grad_output.shape):
        return REFUSED
    result = Layout.new(input.dtype, input.shape, memory_order(input))
    step = Step(Operation("pad_backward", **parameters), [grad_output], [result])
    return lambda grad_output, *_: step(grad_output)[0]


def _is_strided_volume(axes: int, tensor: Tensor) -> bool:
    """PyTorch's pool takes some volumes that have no batch for images, and refuses others."""
    return tensor.ndim == 4 == axes + 1 and not tensor.is_contiguous()


def read_pooling(
    axes: int,
    input: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> tuple[Operation, tuple[int, ...]] | str:
    """The pool and its output's shape, or the reason to pass it on."""
    given = {"kernel": kernel, "stride": stride or kernel, "padding": padding, "dilation": dilation}
    window = {name: per_axis(values, axes) for name, values in given.items()}
    if any(len(values) != axes or max(values) >= 2**31 for values in window.values()):
        return REFUSED
    is_plain = not _is_strided_volume(axes, input)
    for size, taps, step, pad, gap in zip(input.shape[-axes:], *window.values(), strict=True):
        overhang = gap * (taps - 1) + 1 - size - 2 * pad
        if min(taps, step, gap) < 1 or not 0 <= pad <= taps // 2:
            return REFUSED
        if overhang >= (step if ceil_mode else 1):
            return REFUSED
        is_plain &= overhang <= 0 and gap <= size  # or else a window may hold only padding
    if not is_plain:
        return OTHER_FORM
    operation = Operation("max_pool", spatial_dims=axes, ceil_mode=ceil_mode, **window)
    return operation, _core.pooled_shape(operation, (FLOATS[input.dtype], tuple(input.shape)))


def pool(axes: int, setting: Setting, input: Tensor, *window: Any) -> Recipe | str:
    if reason := unfit_planes(axes, input):
        return reason
    if isinstance(pooling := read_pooling(axes, input, *window), str):
        return pooling
    operation, shape = pooling
    results = [
        Layout.new(dtype, shape, _order(axes, input)) for dtype in (input.dtype, torch.int64)
    ]
    step = Step(operation, [input], results)
    return lambda input, *_: tuple(step(input))


def _scatter(
    name: str, axes: int, values: Tensor, indices: Tensor, result: Layout, repeats: int = 0
) -> Recipe:
    """The recipe takes the values and the indices."""
    operation = Operation(name, spatial_dims=axes, duplicates=0, most_repeats=repeats)
    step = Step(operation, [values, indices], [result])
    return lambda values, indices, *_: step(values, indices)[0]


def _windows_on_a_cell(axes: int, *window: Sequence[int]) -> int:
    kernel, stride, _, dilation = (per_axis(values, axes) for values in window)
    sizes = zip(kernel, stride or kernel, dilation, strict=True)
    return math.prod(min(taps, (taps - 1) * gap // step + 1) for taps, step, gap in sizes)


def pool_backward(
    axes: int, setting: Setting, grad_output: Tensor, input: Tensor, *arguments: Any
) -> Recipe | str:
    if reason := unfit_planes(axes, grad_output, input):
        return reason
    *window, indices = arguments
    pooling = read_pooling(axes, input, *window)
    if isinstance(pooling, str):
        return pooling
    if indices.dtype != torch.int64 or not pooling[1] == grad_output.shape == indices.shape:
        return REFUSED
    if _is_strided_volume(axes, grad_output):
        return OTHER_FORM
    result = Layout.new(input.dtype, input.shape, _order(axes, input))
    run = _scatter(
        "max_pool_backward",
        axes,
        grad_output,
        indices,
        result,
        _windows_on_a_cell(axes, *window[:4]),
    )
    return lambda grad_output, *arguments: run(grad_output, arguments[-1])


def unpool(
    axes: int, setting: Setting, input: Tensor, indices: Tensor, size: Sequence[int], *steps: Any
) -> Recipe | str:
    if reason := unfit_planes(axes, input):
        return reason
    fits = (indices.dtype, indices.shape, len(size)) == (torch.int64, input.shape, axes)
    if not fits or min(size) < 1 or any(len(values) != axes for values in steps):
        return REFUSED
    if steps and min(steps[0]) < 1:
        return REFUSED
    order = _order(axes, input) if axes == 2 else torch.contiguous_format
    result = Layout.new(input.dtype, (*input.shape[:-axes], *size), order)
    run = _scatter("max_unpool", axes, input, indices, result)

    def run_if_allowed(*arguments: Any) -> Any:
        if torch.are_deterministic_algorithms_enabled():  # under which PyTorch warns or raises
            raise RefusedError
        return run(*arguments)

    return run_if_allowed
