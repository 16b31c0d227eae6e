"""The convolution and its gradients."""

import functools
from typing import Any, Literal, SupportsIndex, TypedDict, Unpack, overload

from numpy.typing import DTypeLike

from gradops import _arguments, _core
from gradops._arguments import Integers, PerAxis, Shape
from gradops._arrays import FLOAT32, Array, Data, DType, float_dtype, floats, is_half
from gradops._core import Operator
from gradops._execute import Result, execute, execute_all
from gradops._geometry import Geometry, Padding, kernel_in, kernel_of, read_geometry, spatial_axes


def _gradient_dtype(dtype: Any, data: DType) -> DType:
    wanted = float_dtype(dtype, "dtype")
    if wanted != data and not (wanted == FLOAT32 and is_half(data)):
        expected = f"{data} or float32" if is_half(data) else data
        raise TypeError(f"dtype is {wanted}, expected {expected} for {data} inputs")
    return wanted


def _describe_weights(
    input_shape: Shape,
    output_shape: Shape,
    dtype: DType,
    channels_last: bool,
    per_sample: bool,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    algorithm: Any,
) -> tuple[Geometry, Shape, Shape]:
    """The geometry, and the shapes of the weight's and the bias's gradients."""
    kernel = kernel_of(kernel_size, input_shape, "input")
    geometry = read_geometry(
        kernel, stride, padding, dilation, groups, channels_last, algorithm, per_sample
    )
    channels = geometry.channels(output_shape, "grad_output")
    shape = _core.conv_describe(geometry, (dtype, input_shape), channels, False)[2]
    samples = (geometry.samples(input_shape),) if per_sample else ()
    return geometry, samples + shape, (*samples, channels)


# Reading the arguments takes longer than a small gradient does.
_recall_weights = functools.lru_cache(256)(_describe_weights)


def run_backward_weights(
    described: tuple[Geometry, Shape, Shape],
    grad_output: Array,
    input: Array,
    bias: bool,
    dtype: Any,
    *options: Any,
) -> Any:
    """`options` are the last arguments of execute_all."""
    geometry, weight_shape, bias_shape = described
    dtype = input.dtype if dtype is None else _gradient_dtype(dtype, input.dtype)
    results: list[Result] = [(weight_shape, dtype, None)]
    if _arguments.flag(bias, "bias"):
        results.append((bias_shape, dtype, None))
    return execute_all(
        Operator.CONV_BACKWARD_WEIGHTS, geometry, (grad_output, input), results, *options
    )


def run_forward(
    geometry: Geometry, input: Array, weight: Array, bias: Array | None, *options: Any
) -> Array:
    channels = weight.shape[-1 if geometry.channels_last else 0]
    shape = _core.conv_describe(geometry, (input.dtype, input.shape), channels, False)[1]
    return execute(
        Operator.CONV, geometry, (input, weight, bias), (shape, input.dtype, input), *options
    )


def forward_arrays(
    input: Data, weight: Data, bias: Data | None
) -> tuple[Array, Array, Array | None]:
    arrays = floats(input=input, weight=weight, **({} if bias is None else {"bias": bias}))
    return arrays[0], arrays[1], None if bias is None else arrays[2]


def run_backward_input(
    geometry: Geometry, grad_output: Array, weight: Array, input_shape: Shape, *options: Any
) -> Array:
    result = (input_shape, grad_output.dtype, grad_output)
    return execute(Operator.CONV_BACKWARD_INPUT, geometry, (grad_output, weight), result, *options)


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
    arguments = kernel_size, stride, padding, dilation, groups, algorithm
    describe: Any = _recall_weights if _core.is_plain(arguments) else _describe_weights
    described = describe(
        input.shape,
        grad_output.shape,
        input.dtype,
        _arguments.flag(channels_last, "channels_last"),
        _arguments.flag(per_sample, "per_sample"),
        *arguments,
    )
    return run_backward_weights(
        described, grad_output, input, bias, dtype, out, accumulate, num_threads
    )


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
    kernel = kernel_in(arrays[1].shape, channels_last)
    geometry = read_geometry(kernel, stride, padding, dilation, groups, channels_last)
    return run_forward(geometry, *arrays, out, False, num_threads)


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
    kernel = kernel_in(weight.shape, channels_last)
    geometry = read_geometry(kernel, stride, padding, dilation, groups, channels_last)
    shape = _arguments.shape(input_shape, "input_shape")
    geometry.channels(shape, "input_shape")
    return run_backward_input(geometry, grad_output, weight, shape, out, accumulate, num_threads)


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
    geometry = read_geometry(kernel, 1, 0, 1, 1, channels_last)
    result = ((geometry.channels(grad_output.shape, "grad_output"),), grad_output.dtype, None)
    return execute(
        Operator.CONV_BACKWARD_BIAS, geometry, [grad_output], result, out, accumulate, num_threads
    )
