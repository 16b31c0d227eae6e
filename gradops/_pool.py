"""Max pooling, max unpooling and their gradients.

An index counts the cells of the unpooled spatial axes in C order. Those are the last axes, or with
`channels_last` the ones before the last.
"""

from typing import Any, Literal, SupportsIndex, TypedDict, Unpack, overload

from gradops import _core
from gradops._base import arrays
from gradops._base.arguments import PerAxis, Shape, choice, flag, is_sequence, per_axis, shape
from gradops._base.arrays import INT64, Array, Data, floats, numbers, shape_of
from gradops._base.axes import Axes
from gradops._base.execute import Options, execute_all, execute_indexed


class _PoolOptions(TypedDict, total=False):
    dilation: PerAxis
    ceil_mode: bool
    channels_last: bool
    num_threads: SupportsIndex | None


def _pool(
    axes: Axes,
    input: Data,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    return_indices: bool,
    options: Options,
) -> Any:
    input = numbers(input, "input")
    window = axes.window(kernel_size, stride, padding, ceil_mode)
    dilation = per_axis(dilation, axes.count, "dilation")
    operation = axes.operation("max_pool", dilation=dilation, **window)
    leading, spatial, channels = axes.split(input.shape, "input")
    pooled = _core.pooled_shape(operation, (input.dtype, leading + spatial)) + channels
    indices = (pooled, INT64, input) if flag(return_indices, "return_indices") else None
    return execute_all(operation, [input], [(pooled, input.dtype, input), indices], options)


def _pool_backward(
    axes: Axes, grad_output: Data, indices: Data, input: Data, options: Options
) -> Array:
    (grad_output,), indices = floats(grad_output=grad_output), arrays.indices(indices, "indices")
    result = (shape_of(input, grad_output.ndim, "input"), grad_output.dtype, grad_output)
    axes.split(grad_output.shape, "grad_output")
    operation = axes.operation("max_pool_backward", duplicates=0, most_repeats=0)
    return execute_indexed(operation, [grad_output, indices], indices, result, options)


def _unpooled_shape(output_size: Any, axes: Axes, like: Array, name: str) -> Shape:
    """As in PyTorch, output_size may list the other axes too."""
    leading, _, channels = axes.split(like.shape, name)
    if is_sequence(output_size) and len(output_size) == like.ndim > axes.count:
        before, spatial, after = axes.split(shape(output_size, "output_size"), "output_size")
        if (before, after) != (leading, channels):
            expected = f"the leading axes {leading}" + "".join(
                f" and {n} channels" for n in channels
            )
            raise ValueError(f"output_size is {output_size!r}, expected {expected}")
        output_size = spatial
    spatial = shape(per_axis(output_size, axes.count, "output_size"), "output_size")
    return leading + spatial + channels


def _unpool(
    axes: Axes, input: Data, indices: Data, output_size: PerAxis, options: Options
) -> Array:
    input, indices = numbers(input, "input"), arrays.indices(indices, "indices")
    result = (_unpooled_shape(output_size, axes, input, "input"), input.dtype, input)
    operation = axes.operation("max_unpool", duplicates=0, most_repeats=0)
    return execute_indexed(operation, [input, indices], indices, result, options)


def _unpool_backward(
    axes: Axes,
    grad_output: Data,
    indices: Data,
    output_size: Any,
    stride: Any,
    padding: Any,
    duplicates: str,
    options: Options,
) -> Array:
    grad_output, indices = numbers(grad_output, "grad_output"), arrays.indices(indices, "indices")
    spatial = axes.split(grad_output.shape, "grad_output")[1]
    if (
        output_size is not None
        and _unpooled_shape(output_size, axes, grad_output, "grad_output") != grad_output.shape
    ):
        raise ValueError(f"output_size is {output_size!r}, expected grad_output's {spatial}")
    for name, value, least in (("stride", stride, 1), ("padding", padding, 0)):
        if value is not None and min(per_axis(value, axes.count, name)) < least:
            raise ValueError(f"{name} is {value!r}, expected {least} or more on each axis")
    repeats = choice(duplicates, ("all", "last"), "duplicates")
    operation = axes.operation("max_unpool_backward", duplicates=repeats, most_repeats=0)
    result = (indices.shape, grad_output.dtype, grad_output)
    return execute_indexed(operation, [grad_output, indices], indices, result, options)


@overload
def max_pool1d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    return_indices: Literal[True] = True,
    out: tuple[Array, Array] | None = None,
    **options: Unpack[_PoolOptions],
) -> tuple[Array, Array]: ...
@overload
def max_pool1d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    return_indices: Literal[False],
    out: Array | None = None,
    **options: Unpack[_PoolOptions],
) -> Array: ...
def max_pool1d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = True,
    channels_last: bool = False,
    out: tuple[Array, Array] | Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Any:
    """The maxima of windows on the last axis, and their int64 indices, as in PyTorch.

    With `return_indices=False` the result, and `out`, is the maxima alone.
    """
    return _pool(
        Axes(1, channels_last),
        input,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        return_indices,
        Options(out, num_threads),
    )


def max_pool1d_backward(
    grad_output: Data,
    indices: Data,
    input: Data,
    *,
    channels_last: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_pool1d. `input` is its input, or that shape as a tuple."""
    return _pool_backward(
        Axes(1, channels_last), grad_output, indices, input, Options(out, num_threads, accumulate)
    )


def max_unpool1d(
    input: Data,
    indices: Data,
    output_size: PerAxis,
    *,
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Zeros, with each input at its index on the last axis. The last repeat wins."""
    return _unpool(Axes(1, channels_last), input, indices, output_size, Options(out, num_threads))


def max_unpool1d_backward(
    grad_output: Data,
    indices: Data,
    *,
    output_size: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: PerAxis | None = None,
    duplicates: str = "all",
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_unpool1d: `grad_output` at each index.

    `duplicates="last"` gives it only to the last repeat of an index. `output_size`, `stride` and
    `padding` are checked, and change no value.
    """
    return _unpool_backward(
        Axes(1, channels_last),
        grad_output,
        indices,
        output_size,
        stride,
        padding,
        duplicates,
        Options(out, num_threads),
    )


@overload
def max_pool2d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    return_indices: Literal[True] = True,
    out: tuple[Array, Array] | None = None,
    **options: Unpack[_PoolOptions],
) -> tuple[Array, Array]: ...
@overload
def max_pool2d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    return_indices: Literal[False],
    out: Array | None = None,
    **options: Unpack[_PoolOptions],
) -> Array: ...
def max_pool2d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = True,
    channels_last: bool = False,
    out: tuple[Array, Array] | Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Any:
    """The maxima of windows on the last two axes, and their int64 indices, as in PyTorch.

    With `return_indices=False` the result, and `out`, is the maxima alone.
    """
    return _pool(
        Axes(2, channels_last),
        input,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        return_indices,
        Options(out, num_threads),
    )


def max_pool2d_backward(
    grad_output: Data,
    indices: Data,
    input: Data,
    *,
    channels_last: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_pool2d. `input` is its input, or that shape as a tuple."""
    return _pool_backward(
        Axes(2, channels_last), grad_output, indices, input, Options(out, num_threads, accumulate)
    )


def max_unpool2d(
    input: Data,
    indices: Data,
    output_size: PerAxis,
    *,
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Zeros, with each input at its index on the last two axes. The last repeat wins."""
    return _unpool(Axes(2, channels_last), input, indices, output_size, Options(out, num_threads))


def max_unpool2d_backward(
    grad_output: Data,
    indices: Data,
    *,
    output_size: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: PerAxis | None = None,
    duplicates: str = "all",
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_unpool2d: `grad_output` at each index.

    `duplicates="last"` gives it only to the last repeat of an index. `output_size`, `stride` and
    `padding` are checked, and change no value.
    """
    return _unpool_backward(
        Axes(2, channels_last),
        grad_output,
        indices,
        output_size,
        stride,
        padding,
        duplicates,
        Options(out, num_threads),
    )


@overload
def max_pool3d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    return_indices: Literal[True] = True,
    out: tuple[Array, Array] | None = None,
    **options: Unpack[_PoolOptions],
) -> tuple[Array, Array]: ...
@overload
def max_pool3d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    return_indices: Literal[False],
    out: Array | None = None,
    **options: Unpack[_PoolOptions],
) -> Array: ...
def max_pool3d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = True,
    channels_last: bool = False,
    out: tuple[Array, Array] | Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Any:
    """The maxima of windows on the last three axes, and their int64 indices, as in PyTorch.

    With `return_indices=False` the result, and `out`, is the maxima alone.
    """
    return _pool(
        Axes(3, channels_last),
        input,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        return_indices,
        Options(out, num_threads),
    )


def max_pool3d_backward(
    grad_output: Data,
    indices: Data,
    input: Data,
    *,
    channels_last: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_pool3d. `input` is its input, or that shape as a tuple."""
    return _pool_backward(
        Axes(3, channels_last), grad_output, indices, input, Options(out, num_threads, accumulate)
    )


def max_unpool3d(
    input: Data,
    indices: Data,
    output_size: PerAxis,
    *,
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Zeros, with each input at its index on the last three axes. The last repeat wins."""
    return _unpool(Axes(3, channels_last), input, indices, output_size, Options(out, num_threads))


def max_unpool3d_backward(
    grad_output: Data,
    indices: Data,
    *,
    output_size: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: PerAxis | None = None,
    duplicates: str = "all",
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of max_unpool3d: `grad_output` at each index.

    `duplicates="last"` gives it only to the last repeat of an index. `output_size`, `stride` and
    `padding` are checked, and change no value.
    """
    return _unpool_backward(
        Axes(3, channels_last),
        grad_output,
        indices,
        output_size,
        stride,
        padding,
        duplicates,
        Options(out, num_threads),
    )
