"""Reads the arguments of a convolution's pass into an operation that can be kept, and runs it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradops import _core
from gradops._base.arguments import Shape, flag
from gradops._base.arrays import FLOAT32, Array, Data, DType, float_dtype, floats, is_half
from gradops._base.execute import Options, Result, execute, execute_all
from gradops._conv.geometry import Spelling, kernel_in, kernel_of, read_geometry
from gradops._core import Operation


class Pass(NamedTuple):
    """A pass whose arguments have been read, and the shape of its result."""

    operation: Operation
    shape: Shape
    bias_shape: Shape = ()


def read_forward_pass(spelling: Spelling, input: Shape, weight: Shape, dtype: DType) -> Pass:
    last, transposed = spelling.channels_last, spelling.transposed
    geometry = read_geometry(kernel_in(weight, last), spelling)
    operation = geometry.operation("conv_transpose" if transposed else "conv")
    channels = weight[-1 if last else 0]
    if transposed:
        channels = min(weight[-2 if last else 1] * max(geometry.groups, 0), 2**63 - 1)
    info = _core.describe_conv(operation, (dtype, input), channels, transposed)
    return Pass(operation, info["output_shape"])


def read_input_pass(spelling: Spelling, input: Shape, weight: Shape) -> Pass:
    geometry = read_geometry(kernel_in(weight, spelling.channels_last), spelling)
    geometry.channels(input, "input_shape")
    return Pass(geometry.operation("conv_backward_input"), input)


def read_transposed_input_pass(spelling: Spelling, output: Shape, weight: Shape) -> Pass:
    geometry = read_geometry(kernel_in(weight, spelling.channels_last), spelling)
    shape = geometry.transposed_input(output, weight[-1 if spelling.channels_last else 0])
    return Pass(geometry.operation("conv_transpose_backward_input"), shape)


def read_weights_pass(
    spelling: Spelling, input: Shape, output: Shape, dtype: DType, per_sample: bool
) -> Pass:
    kernel, transposed = kernel_of(spelling.kernel_size, input, "input"), spelling.transposed
    geometry = read_geometry(kernel, spelling)._replace(per_sample=per_sample)
    operation = geometry.operation(f"conv{'_transpose' * transposed}_backward_weights")
    channels = geometry.channels(output, "grad_output")
    shape = _core.describe_conv(operation, (dtype, input), channels, transposed)["weight_shape"]
    samples = (geometry.samples(input),) if per_sample else ()
    return Pass(operation, samples + shape, (*samples, channels))


@functools.lru_cache(256)
def _recall(read: Callable[..., Pass], *arguments: Any) -> Pass:
    return read(*arguments)


def recall(read: Callable[..., Pass], spelling: Spelling, *arguments: Any) -> Pass:
    """Reading the arguments and planning take longer than a small convolution does."""
    if _core.is_plain(spelling[2:]):
        return _recall(read, spelling, *arguments)
    return read(spelling, *arguments)


def forward_arrays(
    input: Data, weight: Data, bias: Data | None
) -> tuple[Array, Array, Array | None]:
    arrays = floats(input=input, weight=weight, **({} if bias is None else {"bias": bias}))
    return arrays[0], arrays[1], None if bias is None else arrays[2]


def run_activation(
    known: Pass, inputs: Sequence[Array | None], options: Options, like: Array | None = None
) -> Array:
    """The forward pass or the input gradient. By default the result is like the first input."""
    first: Any = inputs[0]
    result = known.shape, first.dtype, first if like is None else like
    return execute(known.operation, inputs, result, options)


def _gradient_dtype(dtype: Any, data: DType) -> DType:
    wanted = float_dtype(dtype, "dtype")
    if wanted != data and not (wanted == FLOAT32 and is_half(data)):
        expected = f"{data} or float32" if is_half(data) else data
        raise TypeError(f"dtype is {wanted}, expected {expected} for {data} inputs")
    return wanted


def run_weights(
    known: Pass, grad_output: Array, input: Array, bias: bool, dtype: Any, options: Options
) -> Any:
    dtype = input.dtype if dtype is None else _gradient_dtype(dtype, input.dtype)
    results: list[Result | None] = [(known.shape, dtype, None), None]
    if flag(bias, "bias"):
        results[1] = known.bias_shape, dtype, None
    return execute_all(known.operation, (grad_output, input), results, options)
