"""A recipe is how gradops runs one PyTorch operator on tensors of given shapes and strides."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from gradops import _core
from gradops._arrays import Array, DType
from gradops._dlpack import RAW_BFLOAT16

FLOATS: dict[torch.dtype, DType] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: RAW_BFLOAT16,
}
_DTYPES = {**FLOATS, torch.int64: np.dtype(np.int64)}
_CPU = torch.device("cpu")

# The reasons to pass a call on.
REFUSED = "not valid"
OTHER_DTYPE = "dtype"
EMPTY = "empty"
TRACING = "torch.jit.trace"  # it looks inside a convolution's kernel, and cannot see gradops
SLOWER = "PyTorch is faster"


class Setting(NamedTuple):
    algorithm: str
    always: bool
    accelerated: bool = False  # then gradients are always gradops's


# Takes the operator's arguments. It returns NotImplemented if their values are not valid.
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
    def new(cls, dtype: torch.dtype, shape: Sequence[int], order: torch.memory_format) -> "Layout":
        axes = [*range(len(shape))]
        if order != torch.contiguous_format:
            axes.append(axes.pop(1))
        strides, stride = [0] * len(shape), 1
        for axis in reversed(axes):
            strides[axis], stride = stride, stride * shape[axis]
        return cls(dtype, tuple(shape), tuple(strides))


class _Workspace(threading.local):
    """One for each calling thread. It only grows, so that no call waits for fresh pages."""

    memory: Array = np.empty(0, np.uint8)


workspace = _Workspace()


class Step:
    """One gradops operator, planned for these inputs. It lets PyTorch allocate the results."""

    def __init__(
        self,
        operation: _core.Operation,
        inputs: Sequence[Tensor | None],
        results: Sequence[Layout | None],
    ) -> None:
        layouts = [*(None if tensor is None else Layout.of(tensor) for tensor in inputs), *results]
        self._operation, self._results, self._threads = operation, results, torch.get_num_threads()
        self._tensors = [x and (_DTYPES[x.dtype], x.shape, x.strides) for x in layouts]
        self._bytes = operation.workspace_size(self._tensors, self._threads)

    def __call__(self, *inputs: Tensor | None) -> list[Any]:
        if workspace.memory.size < self._bytes:
            workspace.memory = np.empty(self._bytes, np.uint8)
        results = [
            x and torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device=_CPU)
            for x in self._results
        ]
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in (*inputs, *results)]
        memory = workspace.memory if self._bytes else None
        self._operation.run_at(self._tensors, addresses, len(inputs), self._threads, memory)
        return results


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
