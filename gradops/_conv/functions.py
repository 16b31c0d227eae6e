"""The convolution and its gradients."""

from typing import Any, Literal, SupportsIndex, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from gradops._base import arguments
from gradops._base.arguments import Integers, PerAxis, Shape, flag, is_sequence
from gradops._base.arrays import Array, Data, floats, shape_of
from gradops._base.execute import Options, execute
from gradops._conv import passes
from gradops._conv.geometry import Padding, Spelling, read_geometry, spatial_axes


class WeightOptions(TypedDict, total=False):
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
    **options: Unpack[WeightOptions],
) -> Array: ...
@overload
def conv_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    bias: Literal[True],
    out: tuple[Array, Array] | None = None,
    **options: Unpack[WeightOptions],
) -> tuple[Array, Array]: ...
@overload
def conv_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    bias: bool,
    out: Array | tuple[Array, Array] | None = None,
    **options: Unpack[WeightOptions],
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

    `padding` is an integer, an integer or a (low, high) pair for each axis, "valid", "same" or
    "full". `algorithm` is "auto", "direct", "winograd" or "fft". `bias=True` returns
    (grad_weight, grad_bias). `per_sample=True` keeps the N axis. `dtype` may be float32 for half
    inputs.
    """
    grad_output, input = floats(grad_output=grad_output, input=input)
    last, per_sample = flag(channels_last, "channels_last"), flag(per_sample, "per_sample")
    spelling = Spelling(
        False, last, stride, padding, dilation, groups, 0, "direct", algorithm, kernel_size
    )
    known = passes.recall(
        passes.read_weights_pass, spelling, input.shape, grad_output.shape, input.dtype, per_sample
    )
    options = Options(out, num_threads, accumulate)
    return passes.run_weights(known, grad_output, input, bias, dtype, options)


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
    algorithm: str = "direct",
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """A 1-D, 2-D or 3-D convolution, with the shapes and geometry of conv_backward_weights.

    output[n, o, p] = bias[o] + sum over c, k of
        weight[o, c, k] * input[n, c, p * stride + k * dilation - low]
    """
    input, weight, bias = passes.forward_arrays(input, weight, bias)
    last = flag(channels_last, "channels_last")
    spelling = Spelling(False, last, stride, padding, dilation, groups, 0, algorithm)
    known = passes.recall(
        passes.read_forward_pass, spelling, input.shape, weight.shape, input.dtype
    )
    return passes.run_activation(known, (input, weight, bias), Options(out, num_threads))


def _input_shape(value: Any) -> Shape:
    """A flat sequence is a shape, since an input has two axes or more."""
    nested = is_sequence(value) and any(is_sequence(entry) for entry in value[:1])
    if nested or len(getattr(value, "shape", ())) > 1:
        return shape_of(value, 0, "input_shape")
    return arguments.shape(value, "input_shape")


def conv_backward_input(
    grad_output: Data,
    weight: Data,
    input_shape: Integers | Data,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: SupportsIndex = 1,
    channels_last: bool = False,
    algorithm: str = "direct",
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of `conv` with respect to its input. `input_shape` may be the input.

    grad_input[n, c, p * stride + k * dilation - low] +=
        grad_output[n, o, p] * conj(weight[o, c, k])
    """
    grad_output, weight = floats(grad_output=grad_output, weight=weight)
    last = flag(channels_last, "channels_last")
    spelling = Spelling(False, last, stride, padding, dilation, groups, 0, algorithm)
    known = passes.recall(passes.read_input_pass, spelling, _input_shape(input_shape), weight.shape)
    options = Options(out, num_threads, accumulate)
    # A gradient of one channel has no memory order to follow, but the input may have.
    like = input_shape if isinstance(input_shape, np.ndarray) and input_shape.ndim > 1 else None
    ordered = weight.shape[-1 if last else 0] > 1
    return passes.run_activation(known, (grad_output, weight), options, None if ordered else like)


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
    geometry = read_geometry(kernel, Spelling(False, flag(channels_last, "channels_last")))
    result = ((geometry.channels(grad_output.shape, "grad_output"),), grad_output.dtype, None)
    options = Options(out, num_threads, accumulate)
    return execute(geometry.operation("conv_backward_bias"), [grad_output], result, options)
