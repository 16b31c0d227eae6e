"""Every private name of PyTorch's that gradops uses."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

__all__ = ["suggest_memory_format"]

_C: Any = torch._C

profiler_range = _C._profiler._RecordFunctionFast
running_node = _C._current_autograd_node
next_node_number = _C._autograd._get_sequence_nr
is_tracing = _C._is_tracing
uses_onednn = _C._get_mkldnn_enabled


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def is_transforming() -> bool:
    """Under torch.func or forward-mode AD, which a library operator's backward cannot serve."""
    return _C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def has_half_arithmetic(dtype: torch.dtype) -> bool:
    """Whether PyTorch has this CPU's own arithmetic for a dtype that gradops widens."""
    name = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(dtype)
    probe = getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported", None)
    return bool(probe and uses_onednn() and probe())


def convolution_format(
    input: Tensor, weight: Tensor, *arguments: Any
) -> torch.memory_format | None:
    """The memory order that PyTorch gives, or None if it refuses torch.convolution's arguments."""
    try:
        backend = _C._select_conv_backend(input, weight, *arguments)
    except (RuntimeError, ValueError):
        return None
    if input.ndim == 3:  # PyTorch runs these as images of one row
        input = torch.empty(input.shape, dtype=input.dtype, device="cpu").unsqueeze(2)
        weight = weight.unsqueeze(2)
    order: torch.memory_format = _C._conv_determine_backend_memory_format(input, weight, backend)
    return order
