"""mmcv's point operators, as the library operators torch.ops.gradops.*.

The interpolation is linear in the features and in the weights, so it and its two gradients are
each other's derivatives, to any order.
"""

from typing import Any

import torch
from torch import Tensor

import gradops
from gradops import _dlpack
from gradops._arrays import Array
from gradops._execute import Options
from gradops._points import weight_gradient
from gradops.torch._internals import is_transforming


def _array(tensor: Tensor) -> Array:
    return _dlpack.view(tensor.detach())


def _new(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """Integers are interpolated as float64."""
    is_float = like.is_floating_point() or like.is_complex()
    return like.new_empty(shape, dtype=dtype or (like.dtype if is_float else torch.float64))


def _operator(name: str) -> Any:
    return torch.library.custom_op(f"gradops::{name}", mutates_args=(), device_types="cpu")


def _new_neighbours(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    kinds = [cloud.dtype for cloud in (target, source)]
    if not all(kind.is_floating_point for kind in kinds):
        kinds = [torch.float64] * 2
    distance = _new(target, *target.shape, dtype=torch.promote_types(*kinds))
    return distance, _new(target, *target.shape, dtype=torch.int32)


def _new_output(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return _new(features, *features.shape[:2], *idx.shape[1:2])


def _new_features(grad_output: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return _new(grad_output, *grad_output.shape[:2], m)


def _new_weight(grad_output: Tensor, features: Tensor, idx: Tensor, dtype: torch.dtype) -> Tensor:
    return _new(features, *idx.shape, dtype=dtype)


@_operator("three_nn")  # type: ignore[untyped-decorator]
def _neighbours(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    distance, idx = _new_neighbours(target, source)
    clouds = (
        _array(cloud if cloud.is_complex() else cloud.to(distance.dtype))
        for cloud in (target, source)
    )
    gradops.three_nn(
        *clouds, out=(_array(distance), _array(idx)), num_threads=torch.get_num_threads()
    )
    return distance, idx


@_operator("three_interpolate")  # type: ignore[untyped-decorator]
def _interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    output, arrays = _new_output(features, idx, weight), map(_array, (features, idx, weight))
    gradops.three_interpolate(*arrays, out=_array(output), num_threads=torch.get_num_threads())
    return output


@_operator("three_interpolate_backward")  # type: ignore[untyped-decorator]
def _to_features(grad_output: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    result, threads = _new_features(grad_output, idx, weight, m), torch.get_num_threads()
    gradops.three_interpolate_backward(
        _array(grad_output), _array(idx), _array(weight), m, out=_array(result), num_threads=threads
    )
    return result


@_operator("three_interpolate_backward_weight")  # type: ignore[untyped-decorator]
def _to_weight(grad_output: Tensor, features: Tensor, idx: Tensor, dtype: torch.dtype) -> Tensor:
    result = _new_weight(grad_output, features, idx, dtype)
    out = _array(result)
    options = Options(out, torch.get_num_threads())
    weight_gradient(_array(grad_output), _array(features), _array(idx), out.dtype, options)
    return result


def _take(values: Tensor, idx: Tensor) -> Tensor:
    """Rows of (B, M, C) by (B, N, 3), as (B, N, 3, C)."""
    return values[torch.arange(len(idx), device=idx.device)[:, None, None], idx.long()]


def _keep_clouds(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, *output)


def _neighbours_backward(ctx: Any, gradient: Tensor, _: Any) -> tuple[Tensor, Tensor]:
    """A distance of zero, or to no point, has no gradient."""
    target, source, distance, idx = ctx.saved_tensors
    if not source.shape[1]:
        return torch.zeros_like(target), torch.zeros_like(source)
    moves = (distance.isfinite() & (distance > 0))[..., None]
    gaps = torch.where(moves, target[:, :, None] - _take(source, idx), 0)
    pulls = gaps * gradient[..., None] / torch.where(moves, distance[..., None], 1)
    rows = idx.long().flatten(1)[..., None].expand(-1, -1, 3)
    return pulls.sum(2), pulls.new_zeros(source.shape).scatter_add(1, rows, -pulls.flatten(1, 2))


def _keep_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


def _interpolate_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (features, idx, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _to_features(gradient, idx, weight, features.shape[2]) if needed[0] else None,
        None,
        _to_weight(gradient, features, idx, weight.dtype) if needed[2] else None,
    )


def _to_features_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (values, idx, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
    of_weight = _to_weight(values, gradient, idx, weight.dtype) if needed[2] else None
    return _interpolate(gradient, idx, weight), None, of_weight, None


def _to_weight_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, features, idx = ctx.saved_tensors
    of_features = _to_features(values, idx, gradient, features.shape[2])
    return _interpolate(features, idx, gradient), of_features, None, None


for operator, fake, backward, keep in (
    (_neighbours, _new_neighbours, _neighbours_backward, _keep_clouds),
    (_interpolate, _new_output, _interpolate_backward, _keep_inputs),
    (_to_features, _new_features, _to_features_backward, _keep_inputs),
    (_to_weight, _new_weight, _to_weight_backward, _keep_inputs),
):
    operator.register_fake(fake)
    operator.register_autograd(backward, setup_context=keep)


def _check_on_cpu(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}, expected a tensor on the CPU")
        if not tensor.is_cpu:
            raise TypeError(f"{name} is on {tensor.device}, expected a tensor on the CPU")


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """For each point of `target` (B, N, 3), the three nearest of `source` (B, M, 3).

    Returns their distances, which are differentiable, and their int32 indices.
    """
    _check_on_cpu(target=target, source=source)
    distance, idx = _neighbours(target, source)
    return distance, idx


def three_interpolate(
    features: Tensor,
    idx: Tensor | None = None,
    weight: Tensor | None = None,
    *,
    indices: Tensor | None = None,
) -> Tensor:
    """Takes `features` (B, C, M) to (B, C, N), with `idx` and `weight` of shape (B, N, 3).

    `indices` is mmcv's name for `idx`.
    """
    if idx is not None and indices is not None:
        raise TypeError("idx and indices are both given, expected one")
    idx = indices if idx is None else idx
    if not (
        isinstance(features, Tensor) and isinstance(idx, Tensor) and isinstance(weight, Tensor)
    ):
        _check_on_cpu(features=features, idx=idx, weight=weight)
    elif not features.is_cpu or (not torch.compiler.is_compiling() and is_transforming()):
        products = _take(features.mT, idx) * weight[..., None]
        return products.sum(2).mT.to(features.dtype).contiguous()
    output: Tensor = _interpolate(features, idx, weight)
    return output
