"""Every private name of PyTorch's that gradops uses."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

_C: Any = torch._C
_Function = TypeVar("_Function", bound=Callable[..., Any])

LIBRARY: str = _C.__file__  # which has loaded PyTorch's OpenMP runtime
profiler_range = _C._profiler._RecordFunctionFast
new_tensor = _C._dynamo.guards._empty_strided_cpu  # in a quarter of torch.empty_strided's time
is_profiling = _C._autograd._profiler_enabled
running_node = _C._current_autograd_node
next_node_number = _C._autograd._get_sequence_nr
uses_onednn = _C._get_mkldnn_enabled
without_overrides = _C.DisableTorchFunction  # of subclasses and modes, which may change any method
has_avx512 = torch.cpu._is_avx512_supported
has_bfloat16_dot = torch.cpu._is_avx512_bf16_supported
has_mkl: bool = _C.has_mkl
has_amx = torch.cpu._is_amx_tile_supported

# aten.convolution calls the first, and a traced model calls nothing else.
ATEN_NAMES = {
    "convolution": "_convolution",
    "prelu_backward": "_prelu_kernel_backward",
    "index_put_": "_index_put_impl_",
}
# These make sparse gradients in place of an operator's dense one.
SPARSE_FORMS = {
    "embedding_dense_backward": "embedding_sparse_backward",
    "scatter_add_": "_gather_sparse_backward",
}
NEAREST_EXACT, ANTIALIASED = "_upsample_nearest_exact{}d", "_upsample_{}2d_aa"
ADAPTIVE_POOL = "_adaptive_avg_pool{}d"
# Exported and compiled models call these in place of native_batch_norm. The second lacks the
# running statistics.
OTHER_BATCH_NORMS = "_native_batch_norm_legit", "_native_batch_norm_legit.no_stats"
# A module that overrides one of these computes in its own way.
FORWARD_METHODS = "forward", "_conv_forward"
# These take named tensors, in the releases that have them. PyTorch cannot hand such a tensor to a
# kernel that is written in Python, so there the operators keep their own kernels.
TAKING_NAMES = {
    name
    for name in ("max_pool2d_with_indices", "max_pool3d_with_indices", "mm", "addmm", "bmm")
    if hasattr(Tensor, "has_names")
}


# Every call passes this dispatch key last, just before its device's kernel.
LAST_KEY = "BackendSelect"
_LAST_KEY, _CPU_KEY = _C.DispatchKey.BackendSelect, _C.DispatchKey.CPU
KEYS_THROUGH_AND_PAST = _C.DispatchKeySet(_CPU_KEY).add(_LAST_KEY), _C.DispatchKeySet(_CPU_KEY)
bits_of_keys = _C.DispatchKeySet.raw_repr


def keys_after(keys: Any) -> tuple[Any, bool]:
    """The dispatch keys that lead on to PyTorch's kernel, and whether that is a dense CPU one."""
    rest = keys.remove(_LAST_KEY)
    return rest, rest.highestPriorityTypeId() == _CPU_KEY


def _overload(aten_name: str) -> Any:
    name, _, overload = aten_name.partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")


def own_kernel(aten_name: str) -> Any:
    """It takes those keys before the arguments, and releases the GIL."""
    return _overload(aten_name)._handle.redispatch_boxed


def composite_kernel(aten_name: str) -> Any:
    """Of an operator that is made of others, and so never comes past autograd's key."""
    return _overload(aten_name).decompose


def argument_names(aten_name: str) -> list[str]:
    return [argument.name for argument in _overload(aten_name)._schema.arguments]


def hidden_from_dynamo(function: _Function) -> _Function:
    """Keeps torch.compile from tracing a function and its callees, when they run at a graph break.

    torch.compiler.disable would do that too, but it takes seconds to import and slows each call.
    """
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def is_transforming() -> bool:
    """Under torch.func or forward-mode AD, which a library operator's backward cannot serve."""
    return _C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


class Backend(NamedTuple):
    order: torch.memory_format  # of the results
    is_onednn: bool


def convolution_backend(input: Tensor, weight: Tensor, *arguments: Any) -> Backend | None:
    """What PyTorch would run, or None if it refuses torch.convolution's arguments."""
    try:
        backend = _C._select_conv_backend(input, weight, *arguments)
    except (RuntimeError, ValueError):
        return None
    if input.ndim == 3:  # PyTorch runs these as images of one row
        input = torch.empty(input.shape, dtype=input.dtype, device="cpu").unsqueeze(2)
        weight = weight.unsqueeze(2)
    order = _C._conv_determine_backend_memory_format(input, weight, backend)
    # The transposed one comes next in the enum, and has no name in Python.
    return Backend(order, int(backend) - int(_C._ConvBackend.Mkldnn) in (0, 1))
