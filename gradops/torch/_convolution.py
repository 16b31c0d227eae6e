"""Recipes for PyTorch's convolution and its gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops import _core
from gradops._base.arguments import Shape
from gradops._conv.geometry import Spelling, for_framework, read_geometry
from gradops.torch import _internals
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
from gradops.torch._speed import Kind, loses_backward, loses_forward


class _Layer:
    """A convolution that PyTorch has checked."""

    def __init__(
        self,
        setting: Setting,
        input: Tensor,
        weight: Tensor,
        backend: _internals.Backend,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        transposed: bool,
        output_padding: Sequence[int],
        groups: int,
    ) -> None:
        axes = input.ndim - 2
        stride, padding, dilation, extra = (
            per_axis(values, axes)
            for values in (stride, padding, dilation, output_padding if transposed else [0])
        )
        spelling = Spelling(transposed, False, stride, padding, dilation, groups, extra)
        geometry = read_geometry(tuple(weight.shape[2:]), spelling)
        self.geometry = for_framework(geometry, setting.algorithm)
        self.name = "conv_transpose" if transposed else "conv"
        self.channels = weight.shape[1] * groups if transposed else weight.shape[0]
        self._dtype, self._order, self._transposed = input.dtype, backend.order, transposed
        self._input = FLOATS[input.dtype], tuple(input.shape)
        widths = input.shape[1] // groups, self.channels // groups
        last = backend.order != torch.contiguous_format
        self._kind = Kind(
            input.dtype,
            self.geometry,
            len(input),
            tuple(input.shape[2:]),
            *widths,
            last,
            transposed,
        )
        # PyTorch gives such a layer to oneDNN only if there are threads, which must not decide.
        is_plain = max(*weight.shape[2:][-2:], *stride, *dilation) == 1 and len(input) < 16
        depends_on_threads = is_plain and input.dtype == torch.float32
        self._has_rival = backend.is_onednn and not (setting.always or depends_on_threads)

    def loses(self, rule: Callable[[Kind], bool]) -> bool:
        return self._has_rival and rule(self._kind)

    def is_valid(self) -> bool:
        """What PyTorch leaves to its kernels to check."""
        g = self.geometry
        axes = zip(
            self._input[1][2:],
            g.kernel,
            g.stride,
            g.pad_low,
            g.dilation,
            g.output_padding,
            strict=True,
        )
        return not self._transposed or all(
            extra < max(stride, dilation)
            and (size - 1) * stride + dilation * (taps - 1) + extra >= 2 * pad
            for size, taps, stride, pad, dilation, extra in axes
        )

    def output_shape(self) -> Shape:
        operation = self.geometry.operation(self.name)
        info = _core.describe_conv(operation, self._input, self.channels, self._transposed)
        return info["output_shape"]

    def layout(self, shape: Sequence[int]) -> Layout:
        return Layout.new(self._dtype, shape, self._order)

    def step(self, suffix: str, inputs: list[Tensor | None], *results: Layout | None) -> Step:
        return Step(self.geometry.operation(self.name + suffix), inputs, results)


def _read(
    setting: Setting, input: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any
) -> _Layer | str:
    if reason := unfit(input, weight, bias):
        return reason
    if geometry[-1] < 1:  # PyTorch 2.9 would divide by the groups
        return REFUSED
    backend = _internals.convolution_backend(input, weight, bias, *geometry)
    if backend is None or not 3 <= input.ndim == weight.ndim <= 5:
        return REFUSED
    layer = _Layer(setting, input, weight, backend, *geometry)
    return layer if layer.is_valid() else REFUSED


def convolution(
    setting: Setting, input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any
) -> Recipe | str:
    layer = _read(setting, input, weight, bias, *rest[:6])  # the others are flags for cuDNN
    if isinstance(layer, str):
        return layer
    if layer.loses(loses_forward):
        return SLOWER
    step = layer.step("", [input, weight, bias], layer.layout(layer.output_shape()))
    return lambda input, weight, bias, *_: step(input, weight, bias)[0]


def convolution_backward(
    setting: Setting, grad_output: Tensor, input: Tensor, weight: Tensor, _: Any, *rest: Any
) -> Recipe | str:
    *geometry, (of_input, of_weight, of_bias) = rest
    transposed, output_padding = geometry[3:5]
    if any(output_padding) and not transposed:  # which only the forward pass lets by
        return REFUSED
    layer = _read(setting, input, weight, None, *geometry)
    if isinstance(layer, str):
        return layer
    if grad_output.dtype != input.dtype or grad_output.shape != layer.output_shape():
        return REFUSED
    if not setting.accelerated and layer.loses(loses_backward):
        return SLOWER
    bias = Layout(input.dtype, (layer.channels,), (1,)) if of_bias else None
    for_input = for_weight = for_bias = None
    if of_input:
        for_input = layer.step("_backward_input", [grad_output, weight], layer.layout(input.shape))
    if of_weight:
        results = layer.layout(weight.shape), bias
        for_weight = layer.step("_backward_weights", [grad_output, input], *results)
    elif of_bias:
        for_bias = Step(layer.geometry.operation("conv_backward_bias"), [grad_output], [bias])

    def run(grad_output: Tensor, input: Tensor, weight: Tensor, *_: Any) -> tuple[Any, ...]:
        parameters = [None, for_bias and for_bias(grad_output)[0]]
        if for_weight:
            parameters = for_weight(grad_output, input)
        return for_input and for_input(grad_output, weight)[0], *parameters

    return run
