"""The gradients of NumPy's take and take_along_axis."""

from numbers import Integral
from typing import SupportsIndex

from gradops._base import arguments, arrays
from gradops._base.arguments import Integers
from gradops._base.arrays import Array, Data, floats, shape_of
from gradops._base.execute import Options, execute_indexed
from gradops._core import Operation


def _scatter(
    name: str, values: Array, indices: Array, input: Data | Integers, axis: object, options: Options
) -> Array:
    ndim = values.ndim - (indices.ndim - 1 if name == "take_backward" else 0)
    # The engine reads uint64 as int64, where the largest would pass for negative.
    operation = Operation(
        name, axis=arguments.integer(axis, "axis"), refuses_negatives=indices.dtype.kind == "u"
    )
    sizes = input if isinstance(input, list) else [input]
    if len(sizes) == ndim == 1 and isinstance(sizes[0], Integral):
        input = (int(sizes[0]),)
    result = shape_of(input, ndim, "input"), values.dtype, values
    return execute_indexed(operation, [values, indices], indices, result, options)


def take_backward(
    grad_output: Data,
    indices: Data,
    input: Data | Integers,
    axis: SupportsIndex = 0,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of np.take(input, indices, axis), which on axis 0 is input[indices].

    `input` may be its shape. `indices` has any number of axes, and negative ones count from the
    end of `axis`. With `out=x, accumulate=True` it is np.add.at(x, indices, grad_output).
    """
    (values,), options = floats(grad_output=grad_output), Options(out, num_threads, accumulate)
    return _scatter(
        "take_backward", values, arrays.indices(indices, "indices"), input, axis, options
    )


def take_along_axis_backward(
    grad_output: Data,
    indices: Data,
    input: Data | Integers,
    axis: SupportsIndex,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of np.take_along_axis(input, indices, axis).

    `input` may be its shape. It and `indices` broadcast on all axes but `axis`, on which negative
    indices count from the end. With `out=x, accumulate=True` it is PyTorch's scatter_add_.
    """
    (values,), options = floats(grad_output=grad_output), Options(out, num_threads, accumulate)
    name = "take_along_axis_backward"
    return _scatter(name, values, arrays.indices(indices, "indices"), input, axis, options)
