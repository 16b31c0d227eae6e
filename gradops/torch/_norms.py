"""Recipes for PyTorch's batch, group and layer norm, their gradients, and PReLU's gradient."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core import Operation
from gradops.torch._recipe import (
    OTHER_FORM,
    REFUSED,
    Layout,
    Recipe,
    Setting,
    Step,
    memory_order,
    unfit,
)

_GROUP_NORM_TAKES_ANY_STRIDES = torch.__version__ >= "2.14"


def _operation(
    name: str,
    groups: int = 0,
    eps: float = 0,
    momentum: float = 0,
    inference: bool = False,
    axes: int = 0,
) -> Operation:
    """In training, PyTorch hands on 1 / sqrt(variance + eps) in place of the variance."""
    return Operation(
        name,
        eps=eps,
        groups=groups,
        channels_last=False,
        inference=inference,
        axes=axes,
        inverts=not inference,
        momentum=momentum,
    )


def _unfit(*large: Tensor) -> str | None:
    return unfit(*large) or (None if 2 <= large[0].ndim <= 5 else OTHER_FORM)


def _small_dtype(input: Tensor, *small: Tensor | None) -> torch.dtype | None:
    """The one dtype of a norm's small tensors, if PyTorch takes it beside the input's."""
    dtype, *others = {tensor.dtype for tensor in small if tensor is not None} or {input.dtype}
    is_mixed = dtype == torch.float32 and input.element_size() == 2
    return dtype if not others and (dtype == input.dtype or is_mixed) else None


def _is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or tensor.is_contiguous(memory_format=_last(tensor))


def _last(tensor: Tensor) -> torch.memory_format:
    return torch.channels_last_3d if tensor.ndim == 5 else torch.channels_last


def _batch_result(input: Tensor, all_are_dense: bool) -> Layout:
    order = memory_order(input)
    if all_are_dense:
        order = torch.contiguous_format if input.is_contiguous() else _last(input)
    return Layout.new(input.dtype, input.shape, order)


def batch_norm(setting: Setting, input: Tensor, *arguments: Any) -> Recipe | str:
    *small, training, momentum, eps = arguments
    _, _, running_mean, running_var = small
    if reason := _unfit(input):
        return reason
    dtype, has_running = _small_dtype(input, *small), running_mean is not None
    if not dtype or eps <= 0 or has_running != (running_var is not None):
        return REFUSED
    if not all(tensor is None or tensor.is_contiguous() for tensor in small):
        return OTHER_FORM
    output = _batch_result(input, _is_dense(input))
    if training:
        statistic = Layout(dtype, (input.shape[1],), (1,))
        operation = _operation("torch_norm", 0, eps, momentum)
        step = Step(operation, [input, *small], [output, statistic, statistic], changed=(3, 4))
        return lambda *arguments: tuple(step(*arguments[:5]))

    operation = Operation(
        "batch_norm_inference", eps=eps, groups=0, channels_last=0, inference=1, axes=0
    )
    step = Step(operation, [input, *small], [output])

    def infer(*arguments: Any) -> tuple[Tensor, ...]:
        running_mean = arguments[3]
        return step(*arguments[:5])[0], running_mean.new_empty(0), running_mean.new_empty(0)

    return infer


def _gradients(
    operation: Operation, inputs: list[Any], grad_input: Layout, mask: Sequence[bool]
) -> Step:
    """The inputs are the output's gradient, the input, the statistics and the weight."""
    parameter = Layout(inputs[2].dtype, (grad_input.shape[1],), (1,))
    results = zip((grad_input, parameter, parameter), mask, strict=True)
    return Step(operation, inputs, [layout if wanted else None for layout, wanted in results])


def batch_norm_backward(
    setting: Setting, grad_output: Tensor, input: Tensor, *arguments: Any
) -> Recipe | str:
    *small, training, eps, mask = arguments
    if reason := _unfit(grad_output, input):
        return reason
    first = 3 if training else 1  # the saved statistics, or the running ones
    weight, (mean, spread) = small[0], small[first : first + 2]
    if not _small_dtype(input, *small) or mean is None or spread is None or eps <= 0:
        return REFUSED
    are_alike = memory_order(input) == memory_order(grad_output)
    step = _gradients(
        _operation("torch_norm_backward", 0, eps, inference=not training),
        [grad_output, input, mean, spread, weight],
        _batch_result(input, are_alike and _is_dense(input) and _is_dense(grad_output)),
        mask,
    )
    return lambda gradient, input, *small: tuple(
        step(gradient, input, small[first], small[first + 1], small[0])
    )


def _unfit_groups(
    input: Tensor, samples: int, channels: int, cells: int, groups: int
) -> str | None:
    if groups < 1 or (*input.shape[:2], math.prod(input.shape[2:])) != (samples, channels, cells):
        return REFUSED
    is_plain = input.is_contiguous(memory_format=memory_order(input))
    return None if is_plain or _GROUP_NORM_TAKES_ANY_STRIDES else REFUSED


def group_norm(
    setting: Setting, input: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any
) -> Recipe | str:
    *sizes, groups, eps = rest
    if reason := _unfit(input) or _unfit_groups(input, *rest[:4]):
        return reason
    if not (dtype := _small_dtype(input, weight, bias)):
        return REFUSED
    output = Layout.new(input.dtype, input.shape, memory_order(input))
    statistic = Layout(dtype, (sizes[0], groups), (groups, 1))
    operation = _operation("torch_norm", groups, eps)
    step = Step(operation, [input, weight, bias, None, None], [output, statistic, statistic])
    return lambda input, weight, bias, *_: tuple(step(input, weight, bias, None, None))


def group_norm_backward(setting: Setting, *arguments: Any) -> Recipe | str:
    grad_output, input, mean, inverse, weight, *sizes, mask = arguments
    if reason := _unfit(grad_output, input) or _unfit_groups(input, *sizes):
        return reason
    if not _small_dtype(input, mean, inverse, weight):
        return REFUSED
    if weight is None and any(mask[1:]):
        return REFUSED
    grad_input = Layout.new(input.dtype, input.shape, memory_order(input))
    operation = _operation("torch_norm_backward", sizes[-1])
    step = _gradients(operation, list(arguments[:5]), grad_input, mask)
    return lambda *arguments: tuple(step(*arguments[:5]))


def _statistic_of_rows(input: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Layout:
    """As gradops sees it. PyTorch's also has an axis of one cell for each that is normalised."""
    if not shape or tuple(shape) != input.shape[-len(shape) :]:
        raise ValueError("normalized_shape does not end the input's shape")
    return Layout.new(dtype, input.shape[: -len(shape)], torch.contiguous_format)


def layer_norm(
    setting: Setting,
    input: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Recipe | str:
    if reason := unfit(input):
        return reason
    if not (dtype := _small_dtype(input, weight, bias)):
        return REFUSED
    output = Layout.new(input.dtype, input.shape, torch.contiguous_format)
    seen = _statistic_of_rows(input, shape, dtype)
    statistic = Layout.new(dtype, (*seen.shape, *[1] * len(shape)), torch.contiguous_format)
    inputs = [input, weight, bias]
    step = Step(
        _operation("torch_layer_norm", eps=eps, axes=len(shape)),
        inputs,
        [output, statistic, statistic],
        views=[*map(Layout.or_none, inputs), output, seen, seen],
    )
    return lambda input, _, weight, bias, __: tuple(step(input, weight, bias))


def layer_norm_backward(setting: Setting, *arguments: Any) -> Recipe | str:
    grad_output, input, shape, mean, inverse, weight, bias, mask = arguments
    if reason := unfit(grad_output, input):
        return reason
    if not (dtype := _small_dtype(input, mean, inverse, weight, bias)):
        return REFUSED
    seen = _statistic_of_rows(input, shape, dtype)
    if not all(x.is_contiguous() and x.numel() == math.prod(seen.shape) for x in (mean, inverse)):
        return OTHER_FORM
    if (weight is None and mask[1]) or (bias is None and mask[2]):
        return REFUSED
    results = [
        Layout.new(like.dtype, like.shape, torch.contiguous_format) if wanted else None
        for like, wanted in zip((input, weight, bias), mask, strict=True)
    ]
    views = [Layout.of(grad_output), Layout.of(input), seen, seen, Layout.or_none(weight), *results]
    operation = _operation("torch_layer_norm_backward", axes=len(shape))
    step = Step(operation, [grad_output, input, mean, inverse, weight], results, views=views)
    return lambda gradient, input, _, *small: tuple(step(gradient, input, *small[:3]))


def prelu_backward(
    setting: Setting, grad_output: Tensor, input: Tensor, weight: Tensor
) -> Recipe | str:
    """The second result has a term of the weight's gradient for each cell. Autograd sums them."""
    if reason := _unfit(input, grad_output, weight):
        return reason
    channels = input.shape[1]
    if weight.ndim != input.ndim or not weight.numel() == weight.shape[1] in (1, channels):
        return OTHER_FORM
    if 0 in input.stride():  # then PyTorch takes the results' order from the gradient
        return OTHER_FORM
    result = Layout.of(torch.empty_like(input, device="meta"))
    slopes = weight.as_strided([channels], [weight.stride(1) if weight.numel() > 1 else 0])
    step = Step(_operation("prelu_backward"), [grad_output, input, slopes], [result, result])
    return lambda *arguments: tuple(step(*arguments))
