"""The transposed convolution and its gradients."""

from typing import Any, Literal, SupportsIndex, Unpack, overload

from numpy.typing import DTypeLike

from gradops._base.arguments import PerAxis, flag
from gradops._base.arrays import Array, Data, floats
from gradops._base.execute import Options
from gradops._conv import passes
from gradops._conv.functions import WeightOptions
from gradops._conv.geometry import Padding, Spelling


def conv_transpose(
    input: Data,
    weight: Data,
    bias: Data | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: SupportsIndex = 1,
    channels_last: bool = False,
    algorithm: str = "direct",
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """A 1-D, 2-D or 3-D transposed convolution.

        output[n, o, p * stride + k * dilation - low] += weight[c, o, k] * input[n, c, p]

    `weight` is (C, O / groups, *kernel), or (*kernel, O / groups, C) with `channels_last`. An axis
    has (size - 1) * stride - low - high + dilation * (kernel - 1) + output_padding + 1 outputs.
    `padding="same"` makes that size * stride.
    """
    input, weight, bias = passes.forward_arrays(input, weight, bias)
    last = flag(channels_last, "channels_last")
    spelling = Spelling(True, last, stride, padding, dilation, groups, output_padding, algorithm)
    known = passes.recall(
        passes.read_forward_pass, spelling, input.shape, weight.shape, input.dtype
    )
    return passes.run_activation(known, (input, weight, bias), Options(out, num_threads))


def conv_transpose_backward_input(
    grad_output: Data,
    weight: Data,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: SupportsIndex = 1,
    channels_last: bool = False,
    algorithm: str = "direct",
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of conv_transpose with respect to its input.

    grad_input[n, c, p] = sum over o, k of
        grad_output[n, o, p * stride + k * dilation - low] * conj(weight[c, o, k])
    """
    grad_output, weight = floats(grad_output=grad_output, weight=weight)
    last = flag(channels_last, "channels_last")
    spelling = Spelling(True, last, stride, padding, dilation, groups, output_padding, algorithm)
    known = passes.recall(
        passes.read_transposed_input_pass, spelling, grad_output.shape, weight.shape
    )
    options = Options(out, num_threads, accumulate)
    return passes.run_activation(known, (grad_output, weight), options)


class _WeightOptions(WeightOptions, total=False):
    output_padding: PerAxis


@overload
def conv_transpose_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    bias: Literal[False] = False,
    out: Array | None = None,
    **options: Unpack[_WeightOptions],
) -> Array: ...
@overload
def conv_transpose_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    bias: Literal[True],
    out: tuple[Array, Array] | None = None,
    **options: Unpack[_WeightOptions],
) -> tuple[Array, Array]: ...
@overload
def conv_transpose_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    bias: bool,
    out: Array | tuple[Array, Array] | None = None,
    **options: Unpack[_WeightOptions],
) -> Array | tuple[Array, Array]: ...
def conv_transpose_backward_weights(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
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
    """The gradient of conv_transpose with respect to its weight, as conv_backward_weights.

    grad_weight[c, o, k] = sum over n, p of
        grad_output[n, o, p * stride + k * dilation - low] * conj(input[n, c, p])
    """
    grad_output, input = floats(grad_output=grad_output, input=input)
    last, per_sample = flag(channels_last, "channels_last"), flag(per_sample, "per_sample")
    geometry = stride, padding, dilation, groups, output_padding
    spelling = Spelling(True, last, *geometry, "direct", algorithm, kernel_size)
    known = passes.recall(
        passes.read_weights_pass, spelling, input.shape, grad_output.shape, input.dtype, per_sample
    )
    options = Options(out, num_threads, accumulate)
    return passes.run_weights(known, grad_output, input, bias, dtype, options)
