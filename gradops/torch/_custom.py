"""What the library operators torch.ops.gradops.* share."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradops._base import dlpack
from gradops._base.arrays import Array


def as_array(tensor: Tensor) -> Array:
    return dlpack.view(tensor.detach())


def new_like(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """Integers are interpolated as float64."""
    is_float = like.is_floating_point() or like.is_complex()
    return like.new_empty(shape, dtype=dtype or (like.dtype if is_float else torch.float64))


def _run_mapped(operator: Any, info: Any, axes: Sequence[int | None], *arguments: Any) -> Any:
    """The rule for vmap. Every tensor starts with a batch axis, which takes in the mapped one."""
    size = info.batch_size
    stacked = [
        (value.expand(size, *value.shape) if axis is None else value.movedim(axis, 0))
        if isinstance(value, Tensor)
        else value
        for value, axis in zip(arguments, axes, strict=True)
    ]
    results = operator(*(x.flatten(0, 1) if isinstance(x, Tensor) else x for x in stacked))
    if isinstance(results, Tensor):
        return torch.unflatten(results, 0, stacked[0].shape[:2]), 0
    return tuple(x.unflatten(0, stacked[0].shape[:2]) for x in results), (0,) * len(results)


def custom_op(name: str) -> Any:
    def register(function: Callable[..., Any]) -> Any:
        operator = torch.library.custom_op(
            f"gradops::{name}", function, mutates_args=(), device_types="cpu"
        )
        operator.register_vmap(partial(_run_mapped, operator))
        return operator

    return register


def take_rows(values: Tensor, idx: Tensor) -> Tensor:
    """Rows of (B, M, C) by (B, ...), as (B, ..., C). Unlike in indexing, none wraps around."""
    rows = idx.long().reshape(len(idx), math.prod(idx.shape[1:]), 1).expand(-1, -1, values.shape[2])
    return values.gather(1, rows).reshape(*idx.shape, values.shape[2])


def check_on_cpu(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}, expected a tensor on the CPU")
        if not tensor.is_cpu:
            raise TypeError(f"{name} is on {tensor.device}, expected a tensor on the CPU")
