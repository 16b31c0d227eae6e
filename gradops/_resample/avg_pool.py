"""Average pooling, and its gradient."""

from typing import Any, SupportsIndex

from gradops import _core
from gradops._base.arguments import PerAxis, Shape, flag
from gradops._base.arrays import FLOAT32, Array, Data, floats, shape_of
from gradops._base.axes import Axes
from gradops._base.execute import Options, execute


class _Pool:
    def __init__(
        self, axes: Axes, sizes: tuple[Any, Any, Any], ceil_mode: Any, count_include_pad: Any
    ) -> None:
        self._axes, self._window = axes, axes.window(*sizes, ceil_mode)
        self._counts_padding = flag(count_include_pad, "count_include_pad")

    def forward(self, input: Data, options: Options) -> Array:
        (input,) = floats(input=input)
        leading, spatial, channels = self._axes.split(input.shape, "input")
        alike = self._axes.operation("max_pool", dilation=(1, 1, 1), **self._window)
        shape = _core.pooled_shape(alike, (FLOAT32, leading + spatial)) + channels
        return self._run("avg_pool", input, shape, options)

    def backward(self, grad_output: Data, input: Data, options: Options) -> Array:
        (grad_output,) = floats(grad_output=grad_output)
        shape = shape_of(input, grad_output.ndim, "input")
        self._axes.split(shape, "input")
        return self._run("avg_pool_backward", grad_output, shape, options)

    def _run(self, name: str, source: Array, shape: Shape, options: Options) -> Array:
        operation = self._axes.operation(
            name, count_include_pad=self._counts_padding, divisor=0, **self._window
        )
        return execute(operation, [source], (shape, source.dtype, source), options)


def avg_pool1d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The means of windows on the last axis, as in PyTorch."""
    pool = _Pool(
        Axes(1, channels_last), (kernel_size, stride, padding), ceil_mode, count_include_pad
    )
    return pool.forward(input, Options(out, num_threads))


def avg_pool1d_backward(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of avg_pool1d. `input` is its input, or that shape as a tuple."""
    pool = _Pool(
        Axes(1, channels_last), (kernel_size, stride, padding), ceil_mode, count_include_pad
    )
    return pool.backward(grad_output, input, Options(out, num_threads, accumulate))


def avg_pool2d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The means of windows on the last two axes, as in PyTorch."""
    pool = _Pool(
        Axes(2, channels_last), (kernel_size, stride, padding), ceil_mode, count_include_pad
    )
    return pool.forward(input, Options(out, num_threads))


def avg_pool2d_backward(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of avg_pool2d. `input` is its input, or that shape as a tuple."""
    pool = _Pool(
        Axes(2, channels_last), (kernel_size, stride, padding), ceil_mode, count_include_pad
    )
    return pool.backward(grad_output, input, Options(out, num_threads, accumulate))


def avg_pool3d(
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The means of windows on the last three axes, as in PyTorch."""
    pool = _Pool(
        Axes(3, channels_last), (kernel_size, stride, padding), ceil_mode, count_include_pad
    )
    return pool.forward(input, Options(out, num_threads))


def avg_pool3d_backward(
    grad_output: Data,
    input: Data,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """The gradient of avg_pool3d. `input` is its input, or that shape as a tuple."""
    pool = _Pool(
        Axes(3, channels_last), (kernel_size, stride, padding), ceil_mode, count_include_pad
    )
    return pool.backward(grad_output, input, Options(out, num_threads, accumulate))
