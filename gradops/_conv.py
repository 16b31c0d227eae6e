"""The convolution and its gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex, TypedDict, Unpack, overload

from numpy.typing import DTypeLike

from gradops import _arguments, _core
from gradops._arguments import Integers, PerAxis, Shape, flag
from gradops._arrays import FLOAT32, Array, Data, DType, float_dtype, floats, is_half
from gradops._core import Operation
from gradops._execute import Options, Result, execute, execute_all
from gradops._geometry import Padding, kernel_in, kernel_of, read_geometry, spatial_axes


def _gradient_dtype(dtype: Any, data: DType) -> DType:
    wanted = float_dtype(dtype, "dtype")
    if wanted != data and not (wanted == FLOAT32 and is_half(data)):
        expected = f"{data} or float32" if is_half(data) else data
        raise TypeError(f"dtype is {wanted}, expected {expected} for {data} inputs")
    return wanted


class Prepared(NamedTuple):
    """A pass of a convolution whose arguments have been read, and the shape of its result."""

    operation: Operation
    shape: Shape
    bias_shape: Shape = ()


def _prepare_weights(
    input_shape: Shape,
    output_shape: Shape,
    dtype: DType,
    channels_last: bool,
    per_sample: bool,
    kernel_size: Any,
    *spelling: Any,
) -> Prepared:
    kernel = kernel_of(kernel_size, input_shape, "input")
    geometry = read_geometry(kernel, channels_last, *spelling)._replace(per_sample=per_sample)
    operation = geometry.operation("conv_backward_weights")
    channels = geometry.channels(output_shape, "grad_output")
    shape = operation.describe_conv((dtype, input_shape), channels)["weight_shape"]
    samples = (geometry.samples(input_shape),) if geometry.per_sample else ()
    return Prepared(operation, samples + shape, (*samples, channels))


def _prepare_forward(
    input_shape: Shape, weight_shape: Shape, dtype: DType, channels_last: bool, *spelling: Any
) -> Prepared:
    geometry = read_geometry(kernel_in(weight_shape, channels_last), channels_last, *spelling)
    operation, channels = geometry.operation("conv"), weight_shape[-1 if channels_last else 0]
    return Prepared(
        operation, operation.describe_conv((dtype, input_shape), channels)["output_shape"]
    )


def _prepare_input(
    input_shape: Shape, weight_shape: Shape, channels_last: bool, *spelling: Any
) -> Prepared:
    geometry = read_geometry(kernel_in(weight_shape, channels_last), channels_last, *spelling)
    geometry.channels(input_shape, "input_shape")
    return Prepared(geometry.operation("conv_backward_input"), input_shape)


@functools.lru_cache(256)
def _recall(prepare: Callable[..., Prepared], *arguments: Any) -> Prepared:
    return prepare(*arguments)


def _prepared(prepare: Callable[..., Prepared], *read: Any, unread: tuple[Any, ...]) -> Prepared:
    """Reading the arguments and planning take longer than a small convolution does."""
    return _recall(prepare, *read, *unread) if _core.is_plain(unread) else prepare(*read, *unread)


def run_backward_weights(
    prepared: Prepared, grad_output: Array, input: Array, bias: bool, dtype: Any, options: Options
) -> Any:
    dtype = input.dtype if dtype is None else _gradient_dtype(dtype, input.dtype)
    results: list[Result | None] = [(prepared.shape, dtype, None), None]
    if flag(bias, "bias"):
        results[1] = prepared.bias_shape, dtype, None
    return execute_all(prepared.operation, (grad_output, input), results, options)


def run_activation(prepared: Prepared, inputs: Sequence[Array | None], options: Options) -> Array:
    """The forward pass or the input gradient. The result is like the first input."""
    first: Any = inputs[0]
    return execute(prepared.operation, inputs, (prepared.shape, first.dtype, first), options)


def forward_arrays(
    input: Data, weight: Data, bias: Data | None
) -> tuple[Array, Array, Array | None]:
    arrays = floats(input=input, weight=weight, **({} if bias is None else {"bias": bias}))
    return arrays[0], arrays[1], None if bias is None else arrays[2]


class _WeightOptions(TypedDict, total=False):
    stride: PerAxis
    padding: Padding
    dilation: PerAxis
    groups: SupportsIndex
    algorithm: str
    channels_last: bool
    per_sample: bool
    dtype: DTypeLike | None
    accumulate: bool
    num_threads: SupportsIndex | None


@overload
def conv_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    bias: Literal[False] = False,
    out: Array | None = None,
    **options: Unpack[_WeightOptions],
) -> Array: ...
@overload
def conv_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    bias: Literal[True],
    out: tuple[Array, Array] | None = None,
    **options: Unpack[_WeightOptions],
) -> tuple[Array, Array]: ...
@overload
def conv_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    bias: bool,
    out: Array | tuple[Array, Array] | None = None,
    **options: Unpack[_WeightOptions],
) -> Array | tuple[Array, Array]: ...
def conv_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: SupportsIndex = 1,
    bias: bool = False,
    algorithm: str = "auto",
    channels_last: bool = False,
    per_sample: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | tuple[Array, Array] | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Any:
    """The gradient of a 1-D, 2-D or 3-D convolution with respect to its weight.

        grad_weight[o, c, k] = sum over n, p of
            grad_output[n, o, p] * conj(input[n, c, p * stride + k * dilation - low])

    `input` is (N, C, *size), `grad_output` (N, O, *out) and the result (O, C / groups, *kernel).
    With `channels_last` they are (N, *size, C), (N, *out, O) and (*kernel, C / groups, O).

    `padding` is an integer, an integer or a (low, high) pair for each axis, "valid" or "same".
    `algorithm` is "auto", "direct" or "winograd". `bias=True` returns (grad_weight, grad_bias).
    `per_sample=True` keeps the N axis. `dtype` may be float32 for half inputs.
    """
    grad_output, input = floats(grad_output=grad_output, input=input)
    prepared = _prepared(
        _prepare_weights,
        *(input.shape, grad_output.shape, input.dtype),
        *(flag(channels_last, "channels_last"), flag(per_sample, "per_sample")),
        unread=(kernel_size, stride, padding, dilation, groups, algorithm),
    )
    options = Options(out, num_threads, accumulate)
    return run_backward_weights(prepared, grad_output, input, bias, dtype, options)


def conv(
    input: Data,
    weight: Data,
    bias: Data | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: SupportsIndex = 1,
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """A 1-D, 2-D or 3-D convolution, with the shapes and geometry of conv_backward_weights.

    output[n, o, p] = bias[o] + sum over c, k of
        weight[o, c, k] * input[n, c, p * stride + k * dilation - low]
    """
    arrays = forward_arrays(input, weight, bias)
    prepared = _prepared(
        _prepare_forward,
        *(arrays[0].shape, arrays[1].shape, arrays[0].dtype, flag(channels_last, "channels_last")),
        unread=(stride, padding, dilation, groups),
    )
    return run_activation(prepared, arrays, Options(out, num_threads))


def conv_backward_input(
    grad_output: Data,
    weight: Data,
    input_shape: Integers,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: SupportsIndex = 1,
    channels_last: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of `conv` with respect to its input.

    grad_input[n, c, p * stride + k * dilation - low] +=
        grad_output[n, o, p] * conj(weight[o, c, k])
    """
    grad_output, weight = floats(grad_output=grad_output, weight=weight)
    prepared = _prepared(
        _prepare_input,
        _arguments.shape(input_shape, "input_shape"),
        *(weight.shape, flag(channels_last, "channels_last")),
        unread=(stride, padding, dilation, groups),
    )
    return run_activation(prepared, (grad_output, weight), Options(out, num_threads, accumulate))


def conv_backward_bias(
    grad_output: Data,
    *,
    channels_last: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of `conv` with respect to its bias: the sum over all axes but the channels."""
    (grad_output,) = floats(grad_output=grad_output)
    kernel = (1,) * spatial_axes(grad_output.shape, "grad_output")
    geometry = read_geometry(kernel, channels_last, 1, 0, 1, 1)
    result = ((geometry.channels(grad_output.shape, "grad_output"),), grad_output.dtype, None)
    options = Options(out, num_threads, accumulate)
    return execute(geometry.operation("conv_backward_bias"), [grad_output], result, options)
