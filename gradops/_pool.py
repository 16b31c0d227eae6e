"""Max pooling, max unpooling and their gradients.

An index counts the cells of the unpooled spatial axes in C order.
"""

from typing import Any, SupportsIndex

from gradops import _arrays, _core
from gradops._arguments import PerAxis, Shape, choice, flag, is_sequence, per_axis, shape
from gradops._arrays import INT64, Array, Data, floats, numbers, shape_of
from gradops._core import Operator
from gradops._execute import execute_all, execute_indexed


def _pool(
    axes: int,
    input: Data,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    out: Any,
    num_threads: Any,
) -> tuple[Array, Array]:
    input = numbers(input, "input")
    kernel = per_axis(kernel_size, axes, "kernel_size")
    desc = (
        kernel,
        kernel if stride is None else per_axis(stride, axes, "stride"),
        per_axis(dilation, axes, "dilation"),
        per_axis(padding, axes, "padding"),
        flag(ceil_mode, "ceil_mode"),
    )
    pooled = _core.max_pool_shape(desc, (input.dtype, input.shape))
    results = [(pooled, input.dtype, input), (pooled, INT64, input)]
    pair: tuple[Array, Array] = execute_all(
        Operator.MAX_POOL, desc, [input], results, out, False, num_threads
    )
    return pair


def _pool_backward(
    axes: int, grad_output: Data, indices: Data, input: Data, *options: Any
) -> Array:
    (grad_output,), indices = floats(grad_output=grad_output), _arrays.indices(indices, "indices")
    result = (shape_of(input, grad_output.ndim, "input"), grad_output.dtype, grad_output)
    return execute_indexed(
        Operator.MAX_POOL_BACKWARD, (axes, 0), [grad_output, indices], indices, result, *options
    )


def _unpooled_shape(output_size: Any, axes: int, like: Array) -> Shape:
    """As in PyTorch, output_size may list the leading axes too."""
    leading = like.shape[:-axes]
    if is_sequence(output_size) and len(output_size) == like.ndim > axes:
        if shape(output_size, "output_size")[:-axes] != leading:
            raise ValueError(f"output_size is {output_size!r}, expected the leading axes {leading}")
        output_size = output_size[-axes:]
    return leading + shape(per_axis(output_size, axes, "output_size"), "output_size")


def _unpool(
    axes: int, input: Data, indices: Data, output_size: PerAxis, out: Any, num_threads: Any
) -> Array:
    input, indices = numbers(input, "input"), _arrays.indices(indices, "indices")
    result = (_unpooled_shape(output_size, axes, input), input.dtype, input)
    return execute_indexed(
        Operator.MAX_UNPOOL, (axes, 0), [input, indices], indices, result, out, False, num_threads
    )


def _unpool_backward(
    axes: int,
    grad_output: Data,
    indices: Data,
    output_size: Any,
    stride: Any,
    padding: Any,
    duplicates: str,
    out: Any,
    num_threads: Any,
) -> Array:
    grad_output, indices = numbers(grad_output, "grad_output"), _arrays.indices(indices, "indices")
    if (
        output_size is not None
        and _unpooled_shape(output_size, axes, grad_output) != grad_output.shape
    ):
        raise ValueError(
            f"output_size is {output_size!r}, expected grad_output's {grad_output.shape[-axes:]}"
        )
    for name, value, least in (("stride", stride, 1), ("padding", padding, 0)):
        if value is not None and min(per_axis(value, axes, name)) < least:
            raise ValueError(f"{name} is {value!r}, expected {least} or more on each axis")
    desc = (axes, choice(duplicates, ("all", "last"), "duplicates"))
    result = (indices.shape, grad_output.dtype, grad_output)
    return execute_indexed(
        Operator.MAX_UNPOOL_BACKWARD,
        desc,
        [grad_output, indices],
        indices,
        result,
        out,
        False,
        num_threads,
    )


def max_pool1d(
    input: Data,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    out: tuple[Array, Array] | None = None,
    num_threads: SupportsIndex | None = None,
) -> tuple[Array, Array]:
    """The maxima of windows on the last axis, and their int64 indices, as in PyTorch."""
    return _pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, out, num_threads)


def max_pool1d_backward(
    grad_output: Data,
    indices: Data,
    input: Data,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_pool1d. `input` is its input, or that shape as a tuple."""
    return _pool_backward(1, grad_output, indices, input, out, accumulate, num_threads)


def max_unpool1d(
    input: Data,
    indices: Data,
    output_size: PerAxis,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Zeros, with each input at its index on the last axis. The last repeat wins."""
    return _unpool(1, input, indices, output_size, out, num_threads)


def max_unpool1d_backward(
    grad_output: Data,
    indices: Data,
    *,
    output_size: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: PerAxis | None = None,
    duplicates: str = "all",
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_unpool1d: `grad_output` at each index.

    `duplicates="last"` gives it only to the last repeat of an index. `output_size`, `stride` and
    `padding` are checked, and change no value.
    """
    return _unpool_backward(
        1, grad_output, indices, output_size, stride, padding, duplicates, out, num_threads
    )


def max_pool2d(
    input: Data,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    out: tuple[Array, Array] | None = None,
    num_threads: SupportsIndex | None = None,
) -> tuple[Array, Array]:
    """The maxima of windows on the last two axes, and their int64 indices, as in PyTorch."""
    return _pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, out, num_threads)


def max_pool2d_backward(
    grad_output: Data,
    indices: Data,
    input: Data,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_pool2d. `input` is its input, or that shape as a tuple."""
    return _pool_backward(2, grad_output, indices, input, out, accumulate, num_threads)


def max_unpool2d(
    input: Data,
    indices: Data,
    output_size: PerAxis,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Zeros, with each input at its index on the last two axes. The last repeat wins."""
    return _unpool(2, input, indices, output_size, out, num_threads)


def max_unpool2d_backward(
    grad_output: Data,
    indices: Data,
    *,
    output_size: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: PerAxis | None = None,
    duplicates: str = "all",
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_unpool2d: `grad_output` at each index.

    `duplicates="last"` gives it only to the last repeat of an index. `output_size`, `stride` and
    `padding` are checked, and change no value.
    """
    return _unpool_backward(
        2, grad_output, indices, output_size, stride, padding, duplicates, out, num_threads
    )


def max_pool3d(
    input: Data,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    out: tuple[Array, Array] | None = None,
    num_threads: SupportsIndex | None = None,
) -> tuple[Array, Array]:
    """The maxima of windows on the last three axes, and their int64 indices, as in PyTorch."""
    return _pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, out, num_threads)


def max_pool3d_backward(
    grad_output: Data,
    indices: Data,
    input: Data,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_pool3d. `input` is its input, or that shape as a tuple."""
    return _pool_backward(3, grad_output, indices, input, out, accumulate, num_threads)


def max_unpool3d(
    input: Data,
    indices: Data,
    output_size: PerAxis,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Zeros, with each input at its index on the last three axes. The last repeat wins."""
    return _unpool(3, input, indices, output_size, out, num_threads)


def max_unpool3d_backward(
    grad_output: Data,
    indices: Data,
    *,
    output_size: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: PerAxis | None = None,
    duplicates: str = "all",
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_unpool3d: `grad_output` at each index.

    `duplicates="last"` gives it only to the last repeat of an index. `output_size`, `stride` and
    `padding` are checked, and change no value.
    """
    return _unpool_backward(
        3, grad_output, indices, output_size, stride, padding, duplicates, out, num_threads
    )
