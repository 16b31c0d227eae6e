"""PreparedConv: a forward pass that holds its weights, for inference."""

import math
from functools import lru_cache
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from gradops import _core
from gradops._base import arguments
from gradops._base.arguments import Integers, Shape
from gradops._base.arrays import Array, Data, DType, promoted
from gradops._base.execute import Options, check_workspace, execute
from gradops._conv.geometry import Geometry
from gradops._core import Operation

_BYTE = np.dtype(np.uint8)


def read_clip(clip: Any) -> tuple[float, float] | None:
    if clip is None:
        return None
    if not arguments.is_sequence(clip) or len(clip) != 2:
        error = ValueError if arguments.is_sequence(clip) else TypeError
        raise error(f"clip is {clip!r}, expected a pair (low, high)")
    low, high = clip
    if low is None and high is None:
        return None
    return (
        -math.inf if low is None else arguments.real(low, "clip's low end"),
        math.inf if high is None else arguments.real(high, "clip's high end"),
    )


def read_activation(activation: Any) -> tuple[int, float]:
    """Returns a gradops_activation and its slope."""
    match activation:
        case None:
            return 0, 0
        case str("silu"):
            return 1, 0
        case str("hardswish"):
            return 2, 0
        case (str("leaky_relu"), slope):
            return 3, arguments.real(slope, "activation's slope")
    error = ValueError if isinstance(activation, str | tuple | list) else TypeError
    raise error(
        f"activation is {activation!r}, expected 'silu', 'hardswish' or ('leaky_relu', slope); "
        "a ReLU is clip=(0, None)"
    )


def _is_plain_workspace(memory: Any) -> bool:
    return type(memory) is np.ndarray and memory.dtype is _BYTE and memory.flags.carray


@lru_cache(maxsize=1024)  # describing takes as long as a small layer's run
def _other_output(
    geometry: Geometry, dtype: DType, planned: Shape, output: Shape, input: Shape
) -> Shape:
    channels = geometry.channels(planned, "input")
    if geometry.channels(input, "input") != channels:
        expected = list(input)
        expected[-1 if geometry.channels_last else -1 - len(geometry.kernel)] = channels
        raise ValueError(f"input has shape {input}, expected {tuple(expected)}")
    outputs = geometry.channels(output, "output")
    return _core.describe_conv(geometry.operation("conv"), (dtype, input), outputs)["output_shape"]


class PreparedConv:
    """What ConvPlan.prepare returns. It is immutable and safe to share between threads."""

    __module__ = "gradops"
    __slots__ = ("_dtype", "_geometry", "_operation", "input_shape", "output_shape")

    input_shape: Shape
    """The one that it is tuned for. It runs on any batch and any spatial size."""
    output_shape: Shape
    _dtype: DType
    _operation: Operation
    _geometry: Geometry

    def __init__(
        self, operation: Operation, geometry: Geometry, dtype: DType, input: Shape, output: Shape
    ) -> None:
        values = dtype, geometry, operation, input, output
        for name, value in zip(self.__slots__, values, strict=True):
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"cannot set {name}: a prepared convolution is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"cannot delete {name}: a prepared convolution is immutable")

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a prepared convolution cannot be pickled, because its weights are laid out for this "
            "CPU: pickle the plan and the weights, and call prepare again"
        )

    def __copy__(self) -> "PreparedConv":
        return self

    def __deepcopy__(self, memo: object) -> "PreparedConv":
        return self

    def __repr__(self) -> str:
        return f"<PreparedConv from {self.input_shape} to {self.output_shape}, {self._dtype}>"

    def _output_for(self, input: Shape) -> Shape:
        if input == self.input_shape:
            return self.output_shape
        return _other_output(
            self._geometry, self._dtype, self.input_shape, self.output_shape, input
        )

    def workspace_size(
        self, num_threads: SupportsIndex | None = None, *, input_shape: Integers | None = None
    ) -> int:
        """The bytes that are enough for any strides, on up to so many threads.

        `input_shape` is the plan's unless it is given.
        """
        input = self.input_shape
        if input_shape is not None:
            input = arguments.shape(input_shape, "input_shape")
        tensors = (self._dtype, input), (self._dtype, self._output_for(input))
        size = self._operation.workspace_size(tensors, arguments.threads(num_threads))
        return _core.WORKSPACE_ALIGNMENT + size

    def __call__(
        self,
        input: Data,
        *,
        out: Array | None = None,
        accumulate: bool = False,
        workspace: Array | None = None,
        num_threads: SupportsIndex | None = None,
    ) -> Array:
        """The convolution, plus the bias, plus what `out` holds if it accumulates, then clipped
        or activated. `input` may have any batch and any spatial size.

        @public
        """
        if (
            type(input) is np.ndarray
            and type(out) is np.ndarray
            and input.dtype is out.dtype is self._dtype
            and type(accumulate) is bool
            and out.flags.writeable
            and (workspace is None or _is_plain_workspace(workspace))
        ):  # the usual call, whose checks the engine makes in a tenth of the time
            threads = arguments.threads(num_threads)
            try:
                self._operation.run((input, out), threads, accumulate, False, workspace)
            except ValueError:
                pass  # the way below mends it, or names the cause in Python's words
            else:
                return out
        input = promoted(input, "input", self._dtype)
        if workspace is not None:
            needed = self.workspace_size(num_threads, input_shape=input.shape)
            workspace = check_workspace(workspace, needed)
        result = self._output_for(input.shape), self._dtype, input
        options = Options(out, num_threads, accumulate, workspace)
        return execute(self._operation, (input,), result, options)
