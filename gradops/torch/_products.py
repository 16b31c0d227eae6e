"""Recipes for PyTorch's matrix products, which are convolutions with one tap."""

from functools import partial

import torch
from torch import Tensor

from gradops._conv.geometry import Spelling, for_framework, read_geometry
from gradops.torch._recipe import (
    OTHER_FORM,
    REFUSED,
    SLOWER,
    Layout,
    Recipe,
    Setting,
    Step,
    unfit,
)
from gradops.torch._speed import wins_product

_ONE_TAP = read_geometry((1,), Spelling(transposed=False, channels_last=False))


def _result(setting: Setting, axes: int, left: Tensor, right: Tensor) -> Layout | str:
    if not left.ndim == right.ndim == axes:
        return REFUSED
    *batch, rows, terms = left.shape
    columns = right.shape[-1]
    if right.shape != (*batch, terms, columns):
        return REFUSED
    if not setting.always and not wins_product(left.dtype, rows, terms, columns, *batch):
        return SLOWER
    return Layout.new(left.dtype, (*batch, rows, columns), torch.contiguous_format)


def addmm(setting: Setting, bias: Tensor | None, left: Tensor, right: Tensor) -> Recipe | str:
    """The rows are the positions of a forward pass, and the columns its output channels."""
    result = unfit(left, right, bias) or _result(setting, 2, left, right)
    if isinstance(result, str):
        return result
    if bias is not None and bias.shape != result.shape[1:]:
        return OTHER_FORM
    views = [
        Layout.of(left).with_axes(None, 1, 0),
        Layout.of(right).with_axes(1, 0, None),
        None if bias is None else Layout.of(bias),
        result.with_axes(None, 1, 0),
    ]
    operation = for_framework(_ONE_TAP, setting.algorithm).operation("conv")
    step = Step(operation, [left, right, bias], [result], views=views)
    return lambda bias, left, right: step(left, right, bias)[0]


def mm(setting: Setting, left: Tensor, right: Tensor) -> Recipe | str:
    recipe = addmm(setting, None, left, right)
    return recipe if isinstance(recipe, str) else partial(recipe, None)


def bmm(setting: Setting, left: Tensor, right: Tensor) -> Recipe | str:
    """Each product is one sample's weight gradient, which sums over the positions."""
    result = unfit(left, right) or _result(setting, 3, left, right)
    if isinstance(result, str):
        return result
    views = [
        Layout.of(right).with_axes(0, 2, 1),
        Layout.of(left),
        result.with_axes(0, 2, 1, None),
        None,
    ]
    operation = _ONE_TAP._replace(per_sample=True).operation("conv_backward_weights")
    step = Step(operation, [right, left], [result, None], views=views)
    return lambda left, right: step(right, left)[0]
