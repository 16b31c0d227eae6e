"""The autograd functions behind gradops.torch.

Each has a twin in plain PyTorch. The twin is differentiated instead whenever a gradient must
itself be differentiable, or is not an ordinary tensor.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import gradops
from gradops._arrays import Array
from gradops._dlpack import RAW_BFLOAT16
from gradops._execute import Options
from gradops._points import weight_gradient

_DTYPES = (
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.complex64,
    torch.complex128,
)


def _is_eager() -> bool:
    """False while PyTorch traces or transforms the code, and cannot see into gradops."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def is_ordinary(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and torch._C._has_storage(tensor)
    )


def wants_gradient(*optional: Tensor | None) -> bool:
    """Whether there will be a gradient that gradops can compute."""
    tensors = [tensor for tensor in optional if tensor is not None]
    return (
        _is_eager()
        and torch.is_grad_enabled()
        and all(is_ordinary(tensor) and tensor.dtype in _DTYPES for tensor in tensors)
        and any(tensor.requires_grad for tensor in tensors)
    )


def _array(tensor: Tensor) -> Array:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(RAW_BFLOAT16)
    return tensor.numpy()


def _tensor(array: Array) -> Tensor:
    if array.dtype == RAW_BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _run(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Calls gradops with tensors and PyTorch's thread count."""
    arrays = (_array(value) if isinstance(value, Tensor) else value for value in arguments)
    return function(*arrays, **options, num_threads=torch.get_num_threads())


def _needs_twin(grad_output: Tensor) -> bool:
    return not _is_eager() or torch.is_grad_enabled() or not is_ordinary(grad_output)


def _twin_gradients(
    twin: Callable[..., Tensor], inputs: Sequence[Any], needed: Sequence[bool], grad_output: Tensor
) -> list[Tensor | None]:
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Aliases keep the gradients apart where one input was computed from another.
        inputs = [
            value.view_as(value) if wanted else value
            for value, wanted in zip(inputs, needed, strict=True)
        ]
        wanted = [value for value, wanted in zip(inputs, needed, strict=True) if wanted]
        output = twin(*inputs)
        found = iter(
            torch.autograd.grad(
                output, wanted, grad_output.to(output.dtype), create_graph=differentiable
            )
        )
    return [next(found) if wanted else None for wanted in needed]


class _Geometry(NamedTuple):
    stride: tuple[int, ...]
    padding: Any
    dilation: tuple[int, ...]
    groups: int

    def twin(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output: Tensor = getattr(functional, f"conv{weight.ndim - 2}d")(input, weight, bias, *self)
        return output


def _is_channels_last(tensor: Tensor) -> bool:
    return tensor.ndim > 3 and not tensor.is_contiguous() and tensor.stride(1) < tensor.stride(-1)


def _cpu_computes_in(dtype: torch.dtype) -> bool:
    """Whether PyTorch has half-precision arithmetic here, which beats widening to float32."""
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float16 and bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())


class _Conv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, geometry: _Geometry
    ) -> Tensor:
        ctx.save_for_backward(input, weight, bias)
        ctx.geometry = geometry
        last = _is_channels_last(input) or _is_channels_last(weight)  # oneDNN reorders nothing then
        if _cpu_computes_in(input.dtype) or (last and input.dtype == torch.float32):
            return geometry.twin(input, weight, bias).detach()
        output = _tensor(_run(gradops.conv, input, weight, bias, **geometry._asdict()))
        # Callers may rely on the memory order that PyTorch gives.
        if output.ndim == weight.ndim and last:
            return output.contiguous(
                memory_format=torch.channels_last if output.ndim == 4 else torch.channels_last_3d
            )
        return output.contiguous()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight, bias), needed, geometry = (
            ctx.saved_tensors,
            ctx.needs_input_grad,
            ctx.geometry,
        )
        if _needs_twin(grad_output):
            return *_twin_gradients(
                geometry.twin, (input, weight, bias), needed[:3], grad_output
            ), None
        options = geometry._asdict()
        grad_input = grad_weight = grad_bias = None
        batched = input.ndim == weight.ndim
        if (
            needed[0]
            and _cpu_computes_in(input.dtype)
            and batched
            and not isinstance(geometry.padding, str)
        ):
            grad_input = torch.ops.aten.convolution_backward(
                grad_output,
                input,
                weight,
                None,
                *geometry[:3],
                False,
                [0],
                geometry.groups,
                [True, False, False],
            )[0]
        elif needed[0]:
            out = np.empty_like(_array(input))
            grad_input = _tensor(
                _run(
                    gradops.conv_backward_input,
                    grad_output,
                    weight,
                    input.shape,
                    **options,
                    out=out,
                )
            )
        if needed[1]:
            grad_weight = torch.empty_like(weight)
            _run(
                gradops.conv_backward_weights,
                grad_output,
                input,
                tuple(weight.shape[2:]),
                **options,
                out=_array(grad_weight),
            )
        if needed[2]:
            grad_bias = torch.empty_like(bias)
            _run(
                gradops.conv_backward_bias,
                grad_output if batched else grad_output[None],
                out=_array(grad_bias),
            )
        return grad_input, grad_weight, grad_bias, None


def conv(module: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    geometry = _Geometry(module.stride, module.padding, module.dilation, module.groups)
    if module.padding_mode != "zeros":
        pads, geometry = (
            module._reversed_padding_repeated_twice,
            geometry._replace(padding=(0,) * len(module.stride)),
        )
        replicates = module.padding_mode == "replicate" and input.requires_grad
        input = (
            replication_pad(input, pads)
            if replicates
            else functional.pad(input, pads, module.padding_mode)
        )
    tensors = [input, weight, bias]
    if torch.is_autocast_enabled("cpu"):
        tensors = [
            t.to(torch.get_autocast_dtype("cpu"))
            if t is not None and t.is_floating_point() and t.dtype != torch.float64
            else t
            for t in tensors
        ]
    if len({tensor.dtype for tensor in tensors if tensor is not None}) > 1:
        raise TypeError("PyTorch does not promote a convolution's dtypes")
    return _Conv.apply(*tensors, geometry)  # type: ignore[no-untyped-call]


class _Linear(torch.autograd.Function):
    """A linear map that PyTorch runs forward, and gradops backward."""

    @staticmethod
    def forward(
        ctx: Any,
        twin: Callable[..., Tensor],
        adjoint: Callable[..., Array],
        input: Tensor,
        *indices: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(*indices)
        ctx.twin, ctx.adjoint, ctx.shape = twin, adjoint, input.shape
        return twin(input, *indices).detach()  # or an in-place change to a view would be refused

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        if not _needs_twin(grad_output):
            grad_input = _tensor(_run(ctx.adjoint, grad_output, *ctx.saved_tensors))
            return None, None, grad_input, *(None for _ in ctx.saved_tensors)
        anywhere = torch.zeros(ctx.shape, dtype=grad_output.dtype, requires_grad=True)
        return (
            None,
            None,
            *_twin_gradients(
                ctx.twin, (anywhere, *ctx.saved_tensors), ctx.needs_input_grad[2:], grad_output
            ),
        )


def replication_pad(input: Tensor, pads: Sequence[int]) -> Any:
    twin = partial(functional.pad, pad=pads, mode="replicate")
    adjoint = getattr(gradops, f"replication_pad{len(pads) // 2}d_backward")
    return _Linear.apply(twin, partial(adjoint, input=tuple(input.shape), padding=pads), input)  # type: ignore[no-untyped-call]


def max_unpool(twin: Callable[..., Tensor], axes: int, input: Tensor, indices: Tensor) -> Any:
    return _Linear.apply(twin, getattr(gradops, f"max_unpool{axes}d_backward"), input, indices)  # type: ignore[no-untyped-call]


def _check_on_cpu(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or not tensor.is_cpu:
            given = (
                f"on {tensor.device}"
                if isinstance(tensor, Tensor)
                else f"a {type(tensor).__name__}"
            )
            raise TypeError(f"{name} is {given}, expected a tensor on the CPU")


def _take(values: Tensor, idx: Tensor) -> Tensor:
    """Rows of (B, M, C) by (B, N, 3), as (B, N, 3, C)."""
    return values[torch.arange(len(idx), device=idx.device)[:, None, None], idx.long()]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    _check_on_cpu(target=target, source=source)
    distance, idx = map(_tensor, _run(gradops.three_nn, target, source))
    if (
        torch.is_grad_enabled()
        and (target.requires_grad or source.requires_grad)
        and source.shape[1]
    ):
        twin = torch.linalg.vector_norm(target[:, :, None] - _take(source, idx), dim=-1)
        distance = torch.where(distance.isfinite(), twin, distance)
    return distance, idx


def _interpolate_twin(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return (_take(features.mT, idx) * weight[..., None]).sum(2).mT.to(features.dtype).contiguous()


class _Interpolate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(features, idx, weight)
        return _tensor(_run(gradops.three_interpolate, features, idx, weight)).contiguous()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (features, idx, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        if _needs_twin(grad_output):
            return tuple(
                _twin_gradients(_interpolate_twin, (features, idx, weight), needed, grad_output)
            )
        grad_features = grad_weight = None
        if needed[0]:
            grad_features = _tensor(
                _run(
                    gradops.three_interpolate_backward, grad_output, idx, weight, features.shape[2]
                )
            )
        if needed[2]:
            arrays = _array(grad_output), _array(features), _array(idx)
            options = Options(None, torch.get_num_threads())
            grad_weight = _tensor(weight_gradient(*arrays, _array(weight).dtype, options))
        return grad_features, None, grad_weight


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    tensors = features, idx, weight
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        _check_on_cpu(features=features, idx=idx, weight=weight)
    if _is_eager() and all(map(is_ordinary, tensors)):
        return _Interpolate.apply(*tensors)  # type: ignore[no-untyped-call, no-any-return]
    return _interpolate_twin(*tensors)
