"""The operators of PointNet++: sampling, neighbours, grouping and three-point interpolation."""

from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gradops._base import arguments
from gradops._base.arrays import (
    FLOAT64,
    INT32,
    Array,
    Data,
    DType,
    floats,
    indices,
    numbers,
    to_numpy,
)
from gradops._base.execute import Options, execute, execute_all, execute_indexed
from gradops._core import Operation


def _weights(weight: Any) -> Array:
    array = to_numpy(weight, "weight")
    return floats(weight=array.astype(FLOAT64) if array.dtype == np.longdouble else array)[0]


def farthest_point_sample(
    points: Data,
    count: SupportsIndex,
    *,
    start: SupportsIndex | Data = 0,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Picks `count` of `points` (B, M, 3), and returns their int32 indices (B, count).

    The first is `start`: one index, or one for each cloud. Each next is the farthest from those
    before, with the lowest index on a tie.
    """
    (points,), count = floats(points=points), arguments.size(count, "count")
    if points.ndim == 3 and count > points.shape[1]:  # before so many are allocated
        raise ValueError(
            f"count is {count}, expected at most the {points.shape[1]} points of a cloud"
        )
    result = (*points.shape[:1], count), INT32, None
    first = indices(start, "start")
    if not first.ndim:
        first = np.broadcast_to(first, points.shape[:1])
    operation = Operation("farthest_point_sample_from")
    return execute_indexed(operation, [points, first], first, result, Options(out, num_threads))


def _nearest(target: Data, source: Data, k: int, options: Options) -> tuple[Array, Array]:
    target, source = floats(target=target, source=source)
    results = [((*target.shape[:2], k), dtype, None) for dtype in (target.dtype, INT32)]
    pair: tuple[Array, Array] = execute_all(Operation("knn"), [target, source], results, options)
    return pair


def knn(
    target: Data,
    source: Data,
    k: SupportsIndex,
    *,
    out: tuple[Array, Array] | None = None,
    num_threads: SupportsIndex | None = None,
) -> tuple[Array, Array]:
    """As three_nn, for the `k` nearest. Returns (distance, idx), each (B, N, k)."""
    return _nearest(target, source, arguments.size(k, "k"), Options(out, num_threads))


def ball_query(
    target: Data,
    source: Data,
    radius: float,
    count: SupportsIndex,
    *,
    min_radius: float = 0,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """For each point of `target` (B, N, 3), the lowest indices of `source` (B, M, 3) near it.

    Their distance is 0, or from `min_radius` up to but not at `radius`. The result is int32
    (B, N, `count`), ascending. Spare slots repeat the first index, or are 0 if there is none.
    """
    target, source = floats(target=target, source=source)
    radius, min_radius = (
        arguments.real(radius, "radius"),
        arguments.real(min_radius, "min_radius"),
    )
    operation = Operation("ball_query", radius=radius, min_radius=min_radius)
    result = (*target.shape[:2], arguments.size(count, "count")), INT32, None
    return execute(operation, [target, source], result, Options(out, num_threads))


def _ordered_like(array: Array, ndim: int) -> Array:
    """An array of ndim axes, never to be read, whose points are inside or outside its channels as
    this one's are."""
    if min(array.ndim, ndim) < 3:
        return array
    strides = array.strides[:2] + array.strides[-1:] * (ndim - 2)
    return as_strided(array, array.shape[:2] + (2,) * (ndim - 2), strides, writeable=False)


def group_points(
    features: Data,
    idx: Data,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Takes `features` (B, C, M) of any dtype to (B, C, ...), with `idx` of shape (B, ...).

    output[b, c, ...] = features[b, c, idx[b, ...]]
    """
    features, idx = numbers(features, "features"), indices(idx, "idx")
    shape = features.shape[:2] + idx.shape[1:]
    result = shape, features.dtype, _ordered_like(features, len(shape))
    options = Options(out, num_threads)
    return execute_indexed(Operation("group_points"), [features, idx], idx, result, options)


def group_points_backward(
    grad_output: Data,
    idx: Data,
    m: SupportsIndex,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of group_points, of shape (B, C, `m`).

    grad_features[b, c, idx[b, ...]] += grad_output[b, c, ...]
    """
    (grad_output,), idx = floats(grad_output=grad_output), indices(idx, "idx")
    shape = *grad_output.shape[:2], arguments.size(m, "m")
    result = shape, grad_output.dtype, _ordered_like(grad_output, 3)
    operation, options = Operation("group_points_backward"), Options(out, num_threads, accumulate)
    return execute_indexed(operation, [grad_output, idx], idx, result, options)


def three_nn(
    target: Data,
    source: Data,
    *,
    out: tuple[Array, Array] | None = None,
    num_threads: SupportsIndex | None = None,
) -> tuple[Array, Array]:
    """For each point of `target` (B, N, 3), the three nearest of `source` (B, M, 3).

    Returns their Euclidean distances and int32 indices, each (B, N, 3), ascending, with the lowest
    index on a tie. With fewer than three points, the spare slots have index 0 and distance inf.
    """
    return _nearest(target, source, 3, Options(out, num_threads))


def three_interpolate(
    features: Data,
    idx: Data,
    weight: Data,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Takes `features` (B, C, M) to (B, C, N), with `idx` and `weight` of shape (B, N, 3).

    output[b, c, n] = sum over i of features[b, c, idx[b, n, i]] * weight[b, n, i]
    """
    (features,), idx = floats(features=features), indices(idx, "idx")
    result = (features.shape[:2] + idx.shape[1:2], features.dtype, features)
    inputs = [features, idx, _weights(weight)]
    return execute_indexed(
        Operation("three_interpolate"), inputs, idx, result, Options(out, num_threads)
    )


def three_interpolate_backward(
    grad_output: Data,
    idx: Data,
    weight: Data,
    m: SupportsIndex,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of three_interpolate with respect to the features, of shape (B, C, `m`).

    grad_features[b, c, idx[b, n, i]] += grad_output[b, c, n] * weight[b, n, i]
    """
    (grad_output,), idx = floats(grad_output=grad_output), indices(idx, "idx")
    result = ((*grad_output.shape[:2], arguments.size(m, "m")), grad_output.dtype, grad_output)
    inputs = [grad_output, idx, _weights(weight)]
    options = Options(out, num_threads, accumulate)
    return execute_indexed(Operation("three_interpolate_backward"), inputs, idx, result, options)


def three_interpolate_backward_weight(
    grad_output: Data,
    features: Data,
    idx: Data,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of three_interpolate with respect to the weights: real, of shape (B, N, 3).

    grad_weight[b, n, i] = real(sum over c of
        grad_output[b, c, n] * conj(features[b, c, idx[b, n, i]]))
    """
    return weight_gradient(grad_output, features, idx, None, Options(out, num_threads, accumulate))


def weight_gradient(
    grad_output: Data, features: Data, idx: Data, dtype: DType | None, options: Options
) -> Array:
    """In any real dtype. By default it is the features'."""
    grad_output, features = floats(grad_output=grad_output, features=features)
    idx = indices(idx, "idx")
    result = (idx.shape, features.real.dtype if dtype is None else dtype, None)
    operation = Operation("three_interpolate_backward_weight")
    return execute_indexed(operation, [grad_output, features, idx], idx, result, options)
