"""mmcv's searches of a cloud, as the library operators torch.ops.gradops.*."""

from typing import Any

import torch
from torch import Tensor

import gradops
from gradops._base import arguments
from gradops._base.arrays import Array
from gradops.torch._custom import as_array, check_on_cpu, custom_op, new_like, take_rows
from gradops.torch._internals import is_transforming


def _distance_dtype(*clouds: Tensor) -> torch.dtype:
    if not all(cloud.is_floating_point() for cloud in clouds):
        return torch.float64
    return torch.promote_types(clouds[0].dtype, clouds[-1].dtype)


def _arrays(*clouds: Tensor) -> list[Array]:
    dtype = _distance_dtype(*clouds)
    return [as_array(cloud if cloud.is_complex() else cloud.to(dtype)) for cloud in clouds]


def _new_samples(points: Tensor, count: int) -> Tensor:
    return new_like(points, *points.shape[:1], count, dtype=torch.int32)


def _new_idx(target: Tensor, source: Tensor, count: int, *radii: float) -> Tensor:
    return new_like(target, *target.shape[:2], count, dtype=torch.int32)


def _new_neighbours(target: Tensor, source: Tensor, k: int) -> tuple[Tensor, Tensor]:
    idx = _new_idx(target, source, k)
    return torch.empty_like(idx, dtype=_distance_dtype(target, source)), idx


@custom_op("farthest_point_sample")  # type: ignore[untyped-decorator]
def _sample(points: Tensor, count: int) -> Tensor:
    """As in mmcv, the samples beyond a cloud's size repeat index 0."""
    (cloud,), idx = _arrays(points), _new_samples(points, count).zero_()
    taken = min(count, cloud.shape[1] or count) if cloud.ndim == 3 else count
    out = as_array(idx)[..., :taken]
    gradops.farthest_point_sample(cloud, taken, out=out, num_threads=torch.get_num_threads())
    return idx


@custom_op("ball_query")  # type: ignore[untyped-decorator]
def _in_ball(target: Tensor, source: Tensor, count: int, inner: float, outer: float) -> Tensor:
    idx, (centres, cloud) = _new_idx(target, source, count), _arrays(target, source)
    threads = torch.get_num_threads()
    gradops.ball_query(
        centres, cloud, outer, count, min_radius=inner, out=as_array(idx), num_threads=threads
    )
    return idx


@custom_op("knn")  # type: ignore[untyped-decorator]
def _nearest(target: Tensor, source: Tensor, k: int) -> tuple[Tensor, Tensor]:
    (distance, idx), (centres, cloud) = _new_neighbours(target, source, k), _arrays(target, source)
    out = as_array(distance), as_array(idx)
    gradops.knn(centres, cloud, k, out=out, num_threads=torch.get_num_threads())
    return distance, idx


def _keep_clouds(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], *output)


def _gaps(target: Tensor, source: Tensor, distance: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """From each neighbour to its target, and where that has a derivative: a distance of zero, or
    to no point, has none."""
    moves = (distance.isfinite() & (distance > 0))[..., None]
    return torch.where(moves, target[:, :, None] - take_rows(source, idx), 0), moves


def _nearest_backward(ctx: Any, gradient: Tensor, _: Any) -> tuple[Tensor, Tensor, None]:
    target, source, distance, idx = ctx.saved_tensors
    if not source.shape[1]:
        return torch.zeros_like(target), torch.zeros_like(source), None
    gaps, moves = _gaps(target, source, distance, idx)
    pulls = gaps / torch.where(moves, distance[..., None], 1) * gradient[..., None]
    rows = idx.long().flatten(1)[..., None].expand(-1, -1, 3)
    pushes = pulls.new_zeros(source.shape).scatter_add(1, rows, -pulls.flatten(1, 2))
    return pulls.sum(2), pushes, None


_sample.register_fake(_new_samples)
_in_ball.register_fake(_new_idx)
_nearest.register_fake(_new_neighbours)
_nearest.register_autograd(_nearest_backward, setup_context=_keep_clouds)


def _count(value: Any, name: str) -> Any:
    """Under torch.compile a size may be a symbol."""
    return value if torch.compiler.is_compiling() else arguments.size(value, name)


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """The int32 indices (B, `num_points`) of far-apart points of `points_xyz` (B, M, 3)."""
    check_on_cpu(points_xyz=points_xyz)
    idx: Tensor = _sample(points_xyz.detach(), _count(num_points, "num_points"))
    return idx


def ball_query(
    min_radius: float, max_radius: float, sample_num: int, xyz: Tensor, center_xyz: Tensor
) -> Tensor:
    """For each point of `center_xyz` (B, N, 3), the lowest indices of `xyz` (B, M, 3) in its ball.

    The ball is from `min_radius` to `max_radius`. The result is int32 (B, N, `sample_num`).
    """
    check_on_cpu(xyz=xyz, center_xyz=center_xyz)
    count = _count(sample_num, "sample_num")
    idx: Tensor = _in_ball(center_xyz.detach(), xyz.detach(), count, min_radius, max_radius)
    return idx


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """For each point of `center_xyz` (B, N, 3), or of `xyz`, the `k` nearest of `xyz` (B, M, 3).

    The result is int32 (B, k, N). If `transposed`, the clouds are (B, 3, N) and (B, 3, M).
    """
    center_xyz = xyz if center_xyz is None else center_xyz
    check_on_cpu(xyz=xyz, center_xyz=center_xyz)
    clouds = [(cloud.mT if transposed else cloud).detach() for cloud in (center_xyz, xyz)]
    idx: Tensor = _nearest(*clouds, _count(k, "k"))[1]
    return idx.mT.contiguous()


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """For each point of `target` (B, N, 3), the three nearest of `source` (B, M, 3).

    Returns their distances, which are differentiable, and their int32 indices.
    """
    check_on_cpu(target=target, source=source)
    if not is_transforming():
        distance, idx = _nearest(target, source, 3)
        return distance, idx
    # PyTorch's own operators work the distances out again, so that every transform sees them.
    distance, idx = _nearest(target.detach(), source.detach(), 3)
    if not source.shape[1]:
        return distance, idx
    gaps, moves = _gaps(target, source, distance, idx)
    scale = torch.where(moves, distance[..., None], 1)  # which keeps the squares in range
    again = torch.where(moves, gaps / scale, 1).square().sum(-1).sqrt() * scale[..., 0]
    return distance + (again - again.detach()).to(distance.dtype), idx
