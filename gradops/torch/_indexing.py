"""Recipes for the scatter-adds behind the gradients of PyTorch's indexing.

All but the embedding's add to their first argument, the `target`, and return it. A put comes
here only if it accumulates.
"""

import contextlib
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core import Operation
from gradops.torch._recipe import (
    EMPTY,
    OTHER_FORM,
    REFUSED,
    SLOWER,
    Layout,
    Recipe,
    RefusedError,
    Setting,
    Step,
    Writer,
    unfit,
)
from gradops.torch._speed import loses_joint_index

_INDICES = torch.int32, torch.int64


def _unfit(target: Tensor, values: Tensor, *indices: Tensor) -> str | None:
    if reason := unfit(target, values):
        return reason
    return None if target.ndim and all(x.dtype in _INDICES for x in indices) else OTHER_FORM


def _adder(name: str, axis: int, wraps: bool, *views: Layout) -> Step:
    """The step takes the values, the indices and the target, and sees them as these views."""
    operation = Operation(name, axis=axis, refuses_negatives=not wraps)
    return Step(operation, [None] * 3, [], changed=[2], views=views)


def _add(step: Step, values: Tensor, index: Tensor, target: Tensor) -> Tensor:
    step(values, index, target)
    return target


def index_add(
    setting: Setting, target: Tensor, axis: int, index: Tensor, values: Tensor
) -> Recipe | str:
    if reason := _unfit(target, values, index):
        return reason
    if index.ndim != 1:
        return OTHER_FORM
    step = _adder("take_backward", axis, False, *map(Layout.of, (values, index, target)))
    return lambda target, _, index, values: _add(step, values, index, target)


def scatter_add(
    setting: Setting, target: Tensor, axis: int, index: Tensor, values: Tensor
) -> Recipe | str:
    """PyTorch does not broadcast the index, but leaves out the cells that it does not span."""
    if reason := _unfit(target, values, index):
        return reason
    if not (index.ndim == values.ndim == target.ndim and -index.ndim <= axis < index.ndim):
        return REFUSED
    spanned = list(index.shape)
    spanned[axis] = target.shape[axis]
    sizes = zip((*index.shape, *spanned), (*values.shape, *target.shape), strict=True)
    if any(wanted > given for wanted, given in sizes):
        return REFUSED
    views = (
        Layout.of(values)._replace(shape=tuple(index.shape)),
        Layout.of(index),
        Layout.of(target)._replace(shape=tuple(spanned)),
    )
    step = _adder("take_along_axis_backward", axis, False, *views)
    return lambda target, _, index, values: _add(step, values, index, target)


def on_a_copy(writer: Writer, setting: Setting, target: Tensor, *arguments: Any) -> Recipe | str:
    """The variant of an operator that leaves its target as it is."""
    recipe = writer(setting, target.new_empty(target.shape, device="meta"), *arguments)
    if isinstance(recipe, str):
        return recipe
    order = torch.contiguous_format
    return lambda target, *arguments: recipe(target.clone(memory_format=order), *arguments)


def _as_one_index(indices: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """Numbers the cells of several axes in C order. Each index is checked against its own axis."""
    whole = None
    for index, size in zip(indices, sizes, strict=True):
        lowest, highest = map(int, torch.aminmax(index))
        if lowest < -size or highest >= size:
            raise RefusedError
        part = index.long() % size if lowest < 0 else index.long()
        whole = part if whole is None else torch.add(part, whole, alpha=size)
    assert whole is not None
    return whole.contiguous()


def _add_to_axes(target: Tensor, axes: Sequence[int], values: Layout, index: Layout) -> Recipe:
    """The index numbers the cells of these axes. Where strides cannot join them into one axis, the
    sums go through a copy of the target. The recipe takes the values, the index and the target."""
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0  # as NumPy places them
    order = [axis for axis in range(target.ndim) if axis not in axes]
    order[first:first] = axes

    if any(size > 1 and not step for size, step in zip(target.shape, target.stride(), strict=True)):
        raise ValueError("the target overlaps itself")
    moved = Layout.of(target).with_axes(*order)
    end = first + len(axes)
    shape = *moved.shape[:first], math.prod(moved.shape[first:end]), *moved.shape[end:]
    values = values.expanded((*shape[:first], *index.shape, *shape[first + 1 :]))
    with contextlib.suppress(RuntimeError):
        joined = torch.empty_strided(*moved[1:], dtype=moved.dtype, device="meta").view(shape)
        return partial(_add, _adder("take_backward", first, True, values, index, Layout.of(joined)))
    copy = Layout.new(target.dtype, shape, torch.contiguous_format)
    step = _adder("take_backward", first, True, values, index, copy)

    def add_to_a_copy(values: Tensor, index: Tensor, target: Tensor) -> Tensor:
        moved = target.permute(order)
        moved.copy_(_add(step, values, index, moved.contiguous()))
        return target

    return add_to_a_copy


def index_put(
    setting: Setting, target: Tensor, indices: list[Tensor | None], values: Tensor, *_: bool
) -> Recipe | str:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if reason := _unfit(target, values, *given.values()):
        return reason
    if not given or len(indices) > target.ndim:
        return REFUSED
    if not all(index.numel() for index in given.values()):
        return EMPTY
    axes = list(given)
    if len(axes) == 1:
        add = _add_to_axes(target, axes, Layout.of(values), Layout.of(given[axes[0]]))
        return lambda target, indices, values, *_: add(values, indices[axes[0]], target)
    shape = np.broadcast_shapes(*(index.shape for index in given.values()))
    sizes = [target.shape[axis] for axis in axes]
    width = target.numel() // math.prod(sizes)
    if not setting.always and loses_joint_index(values, math.prod(shape), width):
        return SLOWER
    whole = Layout.new(torch.int64, shape, torch.contiguous_format)
    add = _add_to_axes(target, axes, Layout.of(values), whole)
    return lambda target, indices, values, *_: add(
        values, _as_one_index([indices[axis] for axis in axes], sizes), target
    )


def put(setting: Setting, target: Tensor, index: Tensor, values: Tensor, _: bool) -> Recipe | str:
    if index.dtype != torch.int64 or index.shape != values.shape:
        return OTHER_FORM
    if reason := _unfit(target, values, index):
        return reason
    add = _add_to_axes(target, range(target.ndim), Layout.of(values), Layout.of(index))
    return lambda target, index, values, _: add(values, index, target)


def embedding_backward(
    setting: Setting, gradient: Tensor, index: Tensor, rows: int, padding: int, scales: bool
) -> Recipe | str:
    if reason := _unfit(gradient, gradient, index):
        return reason
    if scales:  # by how often each row is named
        return OTHER_FORM
    result = Layout.new(gradient.dtype, (rows, gradient.shape[-1]), torch.contiguous_format)
    operation = Operation("take_backward", axis=0, refuses_negatives=True)
    step = Step(operation, [gradient, index], [result])

    def run(gradient: Tensor, index: Tensor, *_: Any) -> Any:
        (sums,) = step(gradient, index)
        if 0 <= padding < rows:
            sums[padding].zero_()
        return sums

    return run
