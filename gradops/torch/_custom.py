"""What the library operators torch.ops.gradops.* share."""

from typing import Any

import torch
from torch import Tensor

from gradops import _dlpack
from gradops._arrays import Array


def as_array(tensor: Tensor) -> Array:
    return _dlpack.view(tensor.detach())


def new_like(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """Integers are interpolated as float64."""
    is_float = like.is_floating_point() or like.is_complex()
    return like.new_empty(shape, dtype=dtype or (like.dtype if is_float else torch.float64))


def custom_op(name: str) -> Any:
    return torch.library.custom_op(f"gradops::{name}", mutates_args=(), device_types="cpu")


def take_rows(values: Tensor, idx: Tensor) -> Tensor:
    """Rows of (B, M, C) by (B, ...), as (B, ..., C)."""
    clouds = torch.arange(len(idx), device=idx.device).view(-1, *[1] * (idx.ndim - 1))
    return values[clouds, idx.long()]


def check_on_cpu(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}, expected a tensor on the CPU")
        if not tensor.is_cpu:
            raise TypeError(f"{name} is on {tensor.device}, expected a tensor on the CPU")
