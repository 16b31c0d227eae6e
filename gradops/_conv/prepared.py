"""PreparedConv: a forward pass that holds its weights, for inference."""

import math
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from gradops import _core
from gradops._base import arguments
from gradops._base.arguments import Shape
from gradops._base.arrays import Array, Data, DType, promoted
from gradops._base.execute import Options, check_workspace, execute
from gradops._core import Operation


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


class PreparedConv:
    """What ConvPlan.prepare returns. It is immutable and safe to share between threads."""

    __module__ = "gradops"
    __slots__ = ("_dtype", "_operation", "_workspace_sizes", "input_shape", "output_shape")

    input_shape: Shape
    output_shape: Shape
    _dtype: DType
    _operation: Operation
    _workspace_sizes: dict[int, int]  # a cache, by threads

    def __init__(self, operation: Operation, dtype: DType, input: Shape, output: Shape) -> None:
        for name, value in zip(self.__slots__, (dtype, operation, {}, input, output), strict=True):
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

    def workspace_size(self, num_threads: SupportsIndex | None = None) -> int:
        """The bytes that are enough for any strides, on up to so many threads."""
        threads = arguments.threads(num_threads) or _core.max_threads()
        if threads not in self._workspace_sizes:
            tensors = (self._dtype, self.input_shape), (self._dtype, self.output_shape)
            size = self._operation.workspace_size(tensors, threads)
            self._workspace_sizes[threads] = _core.WORKSPACE_ALIGNMENT + size
        return self._workspace_sizes[threads]

    def __call__(
        self,
        input: Data,
        *,
        out: Array | None = None,
        accumulate: bool = False,
        workspace: Array | None = None,
        num_threads: SupportsIndex | None = None,
    ) -> Array:
        """The convolution, plus the bias, plus what `out` holds if it accumulates, then clipped.

        @public
        """
        if workspace is not None:
            workspace = check_workspace(workspace, self.workspace_size(num_threads))
        if (
            type(input) is np.ndarray
            and type(out) is np.ndarray
            and input.dtype is out.dtype is self._dtype
            and type(accumulate) is bool
            and out.flags.writeable
        ):  # the usual call, whose checks the engine makes in a tenth of the time
            threads = arguments.threads(num_threads)
            try:
                self._operation.run((input, out), threads, accumulate, False, workspace)
            except ValueError:
                pass  # the way below mends it, or names the cause in Python's words
            else:
                return out
        input = promoted(input, "input", self._dtype)
        options = Options(out, num_threads, accumulate, workspace)
        return execute(self._operation, (input,), (self.output_shape, self._dtype, input), options)
