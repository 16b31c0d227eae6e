"""Nearest neighbours and three-point interpolation, as in PointNet++."""

from typing import Any, SupportsIndex

import numpy as np

from gradops import _arguments
from gradops._arrays import FLOAT64, INT32, Array, Data, DType, floats, indices, to_numpy
from gradops._core import Operation
from gradops._execute import Options, execute_all, execute_indexed


def _weights(weight: Any) -> Array:
    array = to_numpy(weight, "weight")
    return floats(weight=array.astype(FLOAT64) if array.dtype == np.longdouble else array)[0]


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
    target, source = floats(target=target, source=source)
    results = [(target.shape, target.dtype, None), (target.shape, INT32, None)]
    pair: tuple[Array, Array] = execute_all(
        Operation("three_nn"), [target, source], results, Options(out, num_threads)
    )
    return pair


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
    """The gradient of three_interpolate with respect to the features, of shape (B, C, m).

    grad_features[b, c, idx[b, n, i]] += grad_output[b, c, n] * weight[b, n, i]
    """
    (grad_output,), idx = floats(grad_output=grad_output), indices(idx, "idx")
    result = ((*grad_output.shape[:2], _arguments.size(m, "m")), grad_output.dtype, grad_output)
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
