"""A recipe is how gradops runs one PyTorch operator on tensors of given shapes and strides."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from gradops import _core
from gradops._base.arrays import Array, DType
from gradops._base.dlpack import RAW_BFLOAT16
from gradops._base.execute import kept_workspace
from gradops.torch._internals import new_tensor

FLOATS: dict[torch.dtype, DType] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: RAW_BFLOAT16,
}
_DTYPES = {**FLOATS, torch.int64: np.dtype(np.int64), torch.int32: np.dtype(np.int32)}

# The reasons to pass a call on.
REFUSED = "not valid"
OTHER_DTYPE = "dtype"
OTHER_FORM = "form"
EMPTY = "empty"
SKIPPED = "skipped"
SLOWER = "PyTorch is faster"


class RefusedError(Exception):
    """A recipe has found that a call is not valid. PyTorch then raises its own error."""


class Setting(NamedTuple):
    algorithm: str
    always: bool = False
    skip: frozenset[str] = frozenset()
    compare: bool = False
    accelerated: bool = False  # then gradients are always gradops's


# Takes the operator's arguments, and gives its result.
Recipe: TypeAlias = Callable[..., Any]
# Takes a Setting and the operator's arguments, and gives a recipe or a reason.
Writer: TypeAlias = Callable[..., Recipe | str]


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride())

    @classmethod
    def or_none(cls, tensor: Tensor | None) -> "Layout | None":
        return None if tensor is None else cls.of(tensor)

    def with_axes(self, *axes: int | None) -> "Layout":
        """The same memory, with these of its axes. None stands for an axis of one cell."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        strides = tuple(0 if axis is None else self.strides[axis] for axis in axes)
        return Layout(self.dtype, shape, strides)

    def expanded(self, shape: tuple[int, ...]) -> "Layout":
        """The same memory, broadcast to this shape. It raises ValueError if that cannot be."""
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError(f"{self.shape} does not broadcast to {shape}")
        own = [step * (size > 1) for size, step in zip(self.shape, self.strides, strict=True)]
        return Layout(self.dtype, shape, (*[0] * (len(shape) - len(own)), *own))

    @classmethod
    def new(cls, dtype: torch.dtype, shape: Sequence[int], order: torch.memory_format) -> "Layout":
        axes = [*range(len(shape))]
        if order != torch.contiguous_format:
            axes.append(axes.pop(1))
        strides, stride = [0] * len(shape), 1
        for axis in reversed(axes):
            strides[axis], stride = stride, stride * shape[axis]
        return cls(dtype, tuple(shape), tuple(strides))


def memory_order(tensor: Tensor) -> torch.memory_format:
    """The order that PyTorch's kernels take a tensor for, and give to their results.

    It is channels-last if each stride, from the channels' outward, spans the axis before it. Where
    axes of one cell leave both orders possible, it is not.
    """
    if tensor.ndim not in (4, 5):
        return torch.contiguous_format
    strides, span = tensor.stride(), 1
    for axis in (1, *range(tensor.ndim - 1, 1, -1), 0):
        if strides[axis] < span or (axis == 0 and span == strides[1]):
            return torch.contiguous_format
        span = strides[axis] * tensor.shape[axis]
    return torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d


def _readable(tensor: Tensor) -> Tensor:
    """The tensor, or an aligned copy with its strides. Weights in a mapped file may need one."""
    address, itemsize = tensor.data_ptr(), tensor.element_size()
    if address == tensor.storage_offset() * itemsize:  # its storage has been freed
        raise RefusedError
    if not address % itemsize:
        return tensor
    copy: Tensor = new_tensor(tuple(tensor.shape), tensor.stride(), tensor.dtype)
    ctypes.memmove(copy.data_ptr(), address, copy.untyped_storage().nbytes())
    return copy


class Step:
    """One gradops operator, planned for these inputs. It lets PyTorch allocate the results.

    `changed` has the places of the inputs that the operator also writes. With no results, it adds
    to those. `views` tells how the operator sees the inputs and the results, if not with their own
    axes. A bad index is left to PyTorch.
    """

    def __init__(
        self,
        operation: _core.Operation,
        inputs: Sequence[Tensor | None],
        results: Sequence[Layout | None],
        changed: Sequence[int] = (),
        views: Sequence[Layout | None] = (),
    ) -> None:
        layouts = [*map(Layout.or_none, inputs), *results]
        described = [x and (_DTYPES[x.dtype], x.shape, x.strides) for x in views or layouts]
        self._changed = [at for at in changed if described[at]]
        self._bytes = operation.workspace_size(described, torch.get_num_threads())
        self._launch = _core.Launch(operation, described, len(inputs), torch.get_num_threads())
        self._results = results

    def __call__(self, *inputs: Any) -> list[Any]:
        memory = kept_workspace.of(self._bytes)
        results = [x and new_tensor(x.shape, x.strides, x.dtype) for x in self._results]
        try:
            if not self._launch.run([*inputs, *results], memory):
                self._run_on_copies(inputs, results, memory)
        except (_core.OverlapError, IndexError):  # only a changed input can overlap
            raise RefusedError from None
        return results

    def _run_on_copies(self, inputs: Any, results: list[Any], memory: Array | None) -> None:
        copies: list[Any] = [None if tensor is None else _readable(tensor) for tensor in inputs]
        self._launch.run(copies + results, memory)
        for at in self._changed:
            if copies[at] is not inputs[at]:
                size = copies[at].untyped_storage().nbytes()
                ctypes.memmove(inputs[at].data_ptr(), copies[at].data_ptr(), size)


def unfit(*tensors: Tensor | None) -> str | None:
    """Why gradops cannot take these as the data of one call, if it cannot."""
    given = [tensor for tensor in tensors if tensor is not None]
    if any(tensor.dtype != given[0].dtype for tensor in given):
        return REFUSED
    if given[0].dtype not in FLOATS:
        return OTHER_DTYPE
    return None if all(tensor.numel() for tensor in given) else EMPTY


def per_axis(values: Sequence[int], axes: int) -> tuple[int, ...]:
    """PyTorch takes one value for all axes."""
    return tuple(values) * (axes if len(values) == 1 else 1)
