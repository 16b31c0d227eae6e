"""mmcv's operators on the features of points, as the library operators torch.ops.gradops.*.

The interpolation is linear in the features and in the weights, so it and its two gradients are
each other's derivatives, to any order. So are grouping and its gradient.
"""

from typing import Any

import torch
from torch import Tensor

import gradops
from gradops._base.execute import Options
from gradops._points import weight_gradient
from gradops.torch._custom import as_array, check_on_cpu, custom_op, new_like, take_rows
from gradops.torch._internals import is_transforming


def _new_output(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return new_like(features, *features.shape[:2], *idx.shape[1:2])


def _new_features(grad_output: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return new_like(grad_output, *grad_output.shape[:2], m)


def _new_weight(grad_output: Tensor, features: Tensor, idx: Tensor, dtype: torch.dtype) -> Tensor:
    return new_like(features, *idx.shape, dtype=dtype)


@custom_op("three_interpolate")  # type: ignore[untyped-decorator]
def _interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    output, arrays = _new_output(features, idx, weight), map(as_array, (features, idx, weight))
    gradops.three_interpolate(*arrays, out=as_array(output), num_threads=torch.get_num_threads())
    return output


@custom_op("three_interpolate_backward")  # type: ignore[untyped-decorator]
def _to_features(grad_output: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    result, threads = _new_features(grad_output, idx, weight, m), torch.get_num_threads()
    gradops.three_interpolate_backward(
        as_array(grad_output),
        as_array(idx),
        as_array(weight),
        m,
        out=as_array(result),
        num_threads=threads,
    )
    return result


@custom_op("three_interpolate_backward_weight")  # type: ignore[untyped-decorator]
def _to_weight(grad_output: Tensor, features: Tensor, idx: Tensor, dtype: torch.dtype) -> Tensor:
    result = _new_weight(grad_output, features, idx, dtype)
    out = as_array(result)
    options = Options(out, torch.get_num_threads())
    weight_gradient(as_array(grad_output), as_array(features), as_array(idx), out.dtype, options)
    return result


def _new_groups(features: Tensor, idx: Tensor) -> Tensor:
    return features.new_empty(*features.shape[:2], *idx.shape[1:])


def _new_ungrouped(grad_output: Tensor, idx: Tensor, m: int) -> Tensor:
    return new_like(grad_output, *grad_output.shape[:2], m)


@custom_op("group_points")  # type: ignore[untyped-decorator]
def _group(features: Tensor, idx: Tensor) -> Tensor:
    output, threads = _new_groups(features, idx), torch.get_num_threads()
    gradops.group_points(
        as_array(features), as_array(idx), out=as_array(output), num_threads=threads
    )
    return output


@custom_op("group_points_backward")  # type: ignore[untyped-decorator]
def _ungroup(grad_output: Tensor, idx: Tensor, m: int) -> Tensor:
    result, threads = _new_ungrouped(grad_output, idx, m), torch.get_num_threads()
    gradops.group_points_backward(
        as_array(grad_output), as_array(idx), m, out=as_array(result), num_threads=threads
    )
    return result


def _keep_idx(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.m = inputs[0].shape[-1]


def _group_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _ungroup(gradient, *ctx.saved_tensors, ctx.m), None


def _ungroup_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _group(gradient, *ctx.saved_tensors), None, None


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
    (_interpolate, _new_output, _interpolate_backward, _keep_inputs),
    (_to_features, _new_features, _to_features_backward, _keep_inputs),
    (_to_weight, _new_weight, _to_weight_backward, _keep_inputs),
    (_group, _new_groups, _group_backward, _keep_idx),
    (_ungroup, _new_ungrouped, _ungroup_backward, _keep_idx),
):
    operator.register_fake(fake)
    operator.register_autograd(backward, setup_context=keep)


def _needs_pytorch(features: Tensor) -> bool:
    """Other devices and torch.func get the same sums from PyTorch's own operators."""
    return not features.is_cpu or is_transforming()


def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """Takes `features` (B, C, M) to (B, C, N), with `indices` of shape (B, N)."""
    if not (isinstance(features, Tensor) and isinstance(indices, Tensor)):
        check_on_cpu(features=features, indices=indices)
    elif _needs_pytorch(features):
        if features.is_cpu:  # on no channels, for its checks alone
            _group(features.detach()[:, :0], indices)
        return take_rows(features.mT, indices).movedim(-1, 1).contiguous()
    output: Tensor = _group(features, indices)
    return output


def grouping_operation(features: Tensor, indices: Tensor) -> Tensor:
    """Takes `features` (B, C, M) to (B, C, N, k), with `indices` of shape (B, N, k)."""
    return gather_points(features, indices)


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
        check_on_cpu(features=features, idx=idx, weight=weight)
    elif _needs_pytorch(features):
        if features.is_cpu:  # on no channels, for its checks alone
            _interpolate(features.detach()[:, :0], idx, weight.detach())
        products = take_rows(features.mT, idx) * weight[..., None]
        return products.sum(2).mT.to(new_like(features, 0).dtype).contiguous()
    output: Tensor = _interpolate(features, idx, weight)
    return output
