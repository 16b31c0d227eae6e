"""Max pooling, max unpooling and their gradients.

An index counts the cells of the unpooled spatial axes in C order.
"""

from typing import Any, SupportsIndex

from gradops import _arrays
from gradops._arguments import PerAxis, Shape, choice, flag, is_sequence, per_axis, shape
from gradops._arrays import INT64, Array, Data, floats, numbers, shape_of
from gradops._core import Operation
from gradops._execute import Options, execute_all, execute_indexed


def _pool(
    axes: int,
    input: Data,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    options: Options,
) -> tuple[Array, Array]:
    input = numbers(input, "input")
    kernel = per_axis(kernel_size, axes, "kernel_size")
    operation = Operation(
        "max_pool",
        spatial_dims=axes,
        kernel=kernel,
        stride=kernel if stride is None else per_axis(stride, axes, "stride"),
        dilation=per_axis(dilation, axes, "dilation"),
        padding=per_axis(padding, axes, "padding"),
        ceil_mode=flag(ceil_mode, "ceil_mode"),
    )
    pooled = operation.pooled_shape((input.dtype, input.shape))
    results = [(pooled, input.dtype, input), (pooled, INT64, input)]
    pair: tuple[Array, Array] = execute_all(operation, [input], results, options)
    return pair


def _pool_backward(
    axes: int, grad_output: Data, indices: Data, input: Data, options: Options
) -> Array:
    (grad_output,), indices = floats(grad_output=grad_output), _arrays.indices(indices, "indices")
    result = (shape_of(input, grad_output.ndim, "input"), grad_output.dtype, grad_output)
    operation = Operation("max_pool_backward", spatial_dims=axes, duplicates=0)
    return execute_indexed(operation, [grad_output, indices], indices, result, options)


def _unpooled_shape(output_size: Any, axes: int, like: Array) -> Shape:
    """As in PyTorch, output_size may list the leading axes too."""
    leading = like.shape[:-axes]
    if is_sequence(output_size) and len(output_size) == like.ndim > axes:
        if shape(output_size, "output_size")[:-axes] != leading:
            raise ValueError(f"output_size is {output_size!r}, expected the leading axes {leading}")
        output_size = output_size[-axes:]
    return leading + shape(per_axis(output_size, axes, "output_size"), "output_size")


def _unpool(axes: int, input: Data, indices: Data, output_size: PerAxis, options: Options) -> Array:
    input, indices = numbers(input, "input"), _arrays.indices(indices, "indices")
    result = (_unpooled_shape(output_size, axes, input), input.dtype, input)
    operation = Operation("max_unpool", spatial_dims=axes, duplicates=0)
    return execute_indexed(operation, [input, indices], indices, result, options)


def _unpool_backward(
    axes: int,
    grad_output: Data,
    indices: Data,
    output_size: Any,
    stride: Any,
    padding: Any,
    duplicates: str,
    options: Options,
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
    repeats = choice(duplicates, ("all", "last"), "duplicates")
    operation = Operation("max_unpool_backward", spatial_dims=axes, duplicates=repeats)
    result = (indices.shape, grad_output.dtype, grad_output)
    return execute_indexed(operation, [grad_output, indices], indices, result, options)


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
    return _pool(
        1, input, kernel_size, stride, padding, dilation, ceil_mode, Options(out, num_threads)
    )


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
    return _pool_backward(1, grad_output, indices, input, Options(out, num_threads, accumulate))


def max_unpool1d(
    input: Data,
    indices: Data,
    output_size: PerAxis,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Zeros, with each input at its index on the last axis. The last repeat wins."""
    return _unpool(1, input, indices, output_size, Options(out, num_threads))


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
        1, grad_output, indices, output_size, stride, padding, duplicates, Options(out, num_threads)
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
    return _pool(
        2, input, kernel_size, stride, padding, dilation, ceil_mode, Options(out, num_threads)
    )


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
    return _pool_backward(2, grad_output, indices, input, Options(out, num_threads, accumulate))


def max_unpool2d(
    input: Data,
    indices: Data,
    output_size: PerAxis,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Zeros, with each input at its index on the last two axes. The last repeat wins."""
    return _unpool(2, input, indices, output_size, Options(out, num_threads))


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
        2, grad_output, indices, output_size, stride, padding, duplicates, Options(out, num_threads)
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
    return _pool(
        3, input, kernel_size, stride, padding, dilation, ceil_mode, Options(out, num_threads)
    )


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
    return _pool_backward(3, grad_output, indices, input, Options(out, num_threads, accumulate))


def max_unpool3d(
    input: Data,
    indices: Data,
    output_size: PerAxis,
    *,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Zeros, with each input at its index on the last three axes. The last repeat wins."""
    return _unpool(3, input, indices, output_size, Options(out, num_threads))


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
        3, grad_output, indices, output_size, stride, padding, duplicates, Options(out, num_threads)
    )
