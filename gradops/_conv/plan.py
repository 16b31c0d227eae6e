"""ConvPlan: a convolution described once and run often."""

import math
from typing import Any, Literal, NoReturn, SupportsIndex, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from gradops import _core
from gradops._base import arguments
from gradops._base.arguments import Integers, PerAxis, Shape
from gradops._base.arrays import Array, Data, DType, aligned, float_dtype, floats, promoted
from gradops._base.execute import Options, check_workspace
from gradops._conv.geometry import (
    ALGORITHMS,
    DATA_ALGORITHMS,
    Geometry,
    Padding,
    Spelling,
    kernel_of,
    read_geometry,
)
from gradops._conv.passes import Pass, forward_arrays, run_activation, run_weights
from gradops._conv.prepared import PreparedConv, read_activation, read_clip

_CACHE_LINE = 64


class _WeightOptions(TypedDict, total=False):
    dtype: DTypeLike | None
    accumulate: bool
    workspace: Array | None
    num_threads: SupportsIndex | None


class ConvPlan:
    """A checked convolution. It is immutable, picklable and safe to share between threads.

    It takes inputs of `input_shape` to `out_channels` channels. The other arguments are those of
    conv_backward_weights. The methods take arrays of the plan's shapes and dtype, with any strides.
    """

    __module__ = "gradops"  # the name that pickles store
    __slots__ = (
        "_dtype",
        "_forward",
        "_geometry",
        "_input_gradient",
        "_strides",
        "_weight_gradient",
        "_workspace_sizes",
        "algorithm",
        "input_shape",
        "output_shape",
        "weight_shape",
    )

    input_shape: Shape
    output_shape: Shape
    weight_shape: Shape
    algorithm: str
    """What the weight gradient runs: "direct", "winograd" or "fft"."""
    _forward: list[Pass]  # by algorithm
    _input_gradient: list[Pass]
    _weight_gradient: Pass
    _dtype: DType
    _geometry: Geometry
    _strides: tuple[Shape, ...]
    _workspace_sizes: dict[int, int]  # a cache, by threads

    def __init__(
        self,
        input_shape: Integers,
        out_channels: SupportsIndex,
        kernel_size: PerAxis,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: SupportsIndex = 1,
        dtype: DTypeLike = np.float32,
        algorithm: str = "auto",
        channels_last: bool = False,
    ) -> None:
        shape, dtype = arguments.shape(input_shape, "input_shape"), float_dtype(dtype, "dtype")
        last = arguments.flag(channels_last, "channels_last")
        kernel = kernel_of(kernel_size, shape, "input_shape")
        geometry = read_geometry(
            kernel, Spelling(False, last, stride, padding, dilation, groups, algorithm=algorithm)
        )
        channels = arguments.integer(out_channels, "out_channels")
        info = _core.describe_conv(geometry.operation("conv"), (dtype, shape), channels)
        # The plan names its algorithm, so that must not follow the strides of later calls.
        named = _core.AUTO_AS_NAMED if algorithm == "auto" else geometry.algorithm
        weights = geometry._replace(algorithm=named).operation("conv_backward_weights")
        variants = [geometry._replace(data_algorithm=at) for at in range(len(DATA_ALGORITHMS))]
        fields = {
            "input_shape": shape,
            "output_shape": info["output_shape"],
            "weight_shape": info["weight_shape"],
            "algorithm": ALGORITHMS[info["algorithm"]],
            "_dtype": dtype,
            "_geometry": geometry,
            "_forward": [Pass(g.operation("conv"), info["output_shape"]) for g in variants],
            "_input_gradient": [Pass(g.operation("conv_backward_input"), shape) for g in variants],
            "_weight_gradient": Pass(weights, info["weight_shape"], (channels,)),
            "_strides": (info["input_strides"], info["output_strides"], info["weight_strides"]),
            "_workspace_sizes": {},
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"cannot set {name}: a ConvPlan is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"cannot delete {name}: a ConvPlan is immutable")

    def __getstate__(self) -> dict[str, Any]:
        """The arguments, as plain values. Every later release has to load them."""
        geometry = self._geometry
        named = "same" if geometry.same_padding else "full" if geometry.full_padding else None
        return {
            "input_shape": self.input_shape,
            "out_channels": self._weight_gradient.bias_shape[0],
            "kernel_size": geometry.kernel,
            "stride": geometry.stride,
            "padding": named or tuple(zip(geometry.pad_low, geometry.pad_high, strict=True)),
            "dilation": geometry.dilation,
            "groups": geometry.groups,
            "dtype": self._dtype.name,
            "algorithm": ALGORITHMS[geometry.algorithm],
            "channels_last": geometry.channels_last,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        ConvPlan.__init__(self, **state)

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in self.__getstate__().items())
        return f"ConvPlan({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConvPlan) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(tuple(self.__getstate__().values()))

    def workspace_size(self, num_threads: SupportsIndex | None = None) -> int:
        """The bytes that are enough for any method and algorithm, on up to so many threads."""
        threads = arguments.threads(num_threads) or _core.max_threads()
        if threads not in self._workspace_sizes:
            shapes = self.input_shape, self.output_shape, self.weight_shape
            input, output, weight = ((self._dtype, shape) for shape in shapes)
            bias = self._dtype, self._weight_gradient.bias_shape
            size = self._weight_gradient.operation.workspace_size(
                (output, input, weight, bias), threads
            )
            for passes, tensors in (
                (self._forward, (input, weight, bias, output)),
                (self._input_gradient, (output, weight, input)),
            ):
                for known in passes:
                    size = max(size, known.operation.workspace_size(tensors, threads))
            self._workspace_sizes[threads] = _core.WORKSPACE_ALIGNMENT + size
        return self._workspace_sizes[threads]

    def _empty(self, shape: Shape, strides: Shape) -> Array:
        itemsize = self._dtype.itemsize
        memory = aligned(np.empty(math.prod(shape) * itemsize + _CACHE_LINE, np.uint8), _CACHE_LINE)
        return np.ndarray(
            shape, self._dtype, memory.data, 0, [stride * itemsize for stride in strides]
        )

    def empty_input(self) -> Array:
        """An uninitialized input, in the memory order that runs fastest."""
        return self._empty(self.input_shape, self._strides[0])

    def empty_output(self) -> Array:
        """An uninitialized output, in the memory order that runs fastest."""
        return self._empty(self.output_shape, self._strides[1])

    def empty_weight(self) -> Array:
        """An uninitialized weight, in the memory order that runs fastest."""
        return self._empty(self.weight_shape, self._strides[2])

    def _expect(self, array: Array, name: str, shape: Shape) -> None:
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, expected the plan's {shape}")
        if array.dtype != self._dtype:
            raise TypeError(
                f"the arrays have dtype {array.dtype}, expected the plan's {self._dtype}"
            )

    def _workspace(self, workspace: Any, num_threads: SupportsIndex | None) -> Array | None:
        if workspace is None:
            return None
        return check_workspace(workspace, self.workspace_size(num_threads))

    @overload
    def backward_weights(
        self,
        grad_output: Data,
        input: Data,
        *,
        bias: Literal[False] = False,
        out: Array | None = None,
        **options: Unpack[_WeightOptions],
    ) -> Array: ...
    @overload
    def backward_weights(
        self,
        grad_output: Data,
        input: Data,
        *,
        bias: Literal[True],
        out: tuple[Array, Array] | None = None,
        **options: Unpack[_WeightOptions],
    ) -> tuple[Array, Array]: ...
    @overload
    def backward_weights(
        self,
        grad_output: Data,
        input: Data,
        *,
        bias: bool,
        out: Array | tuple[Array, Array] | None = None,
        **options: Unpack[_WeightOptions],
    ) -> Array | tuple[Array, Array]: ...
    def backward_weights(
        self,
        grad_output: Data,
        input: Data,
        *,
        bias: bool = False,
        dtype: DTypeLike | None = None,
        out: Array | tuple[Array, Array] | None = None,
        accumulate: bool = False,
        workspace: Array | None = None,
        num_threads: SupportsIndex | None = None,
    ) -> Any:
        """As conv_backward_weights. `workspace` is a uint8 array of workspace_size() bytes."""
        grad_output, input = floats(grad_output=grad_output, input=input)
        self._expect(input, "input", self.input_shape)
        self._expect(grad_output, "grad_output", self.output_shape)
        options = Options(out, num_threads, accumulate, self._workspace(workspace, num_threads))
        return run_weights(self._weight_gradient, grad_output, input, bias, dtype, options)

    def forward(
        self,
        input: Data,
        weight: Data,
        bias: Data | None = None,
        *,
        algorithm: str = "direct",
        out: Array | None = None,
        workspace: Array | None = None,
        num_threads: SupportsIndex | None = None,
    ) -> Array:
        """As conv."""
        arrays = forward_arrays(input, weight, bias)
        self._expect(arrays[0], "input", self.input_shape)
        self._expect(arrays[1], "weight", self.weight_shape)
        options = Options(out, num_threads, False, self._workspace(workspace, num_threads))
        at = arguments.choice(algorithm, DATA_ALGORITHMS, "algorithm")
        return run_activation(self._forward[at], arrays, options)

    def prepare(
        self,
        weight: Data,
        bias: Data | None = None,
        *,
        algorithm: str = "direct",
        clip: tuple[float | None, float | None] | None = None,
        activation: str | tuple[str, float] | None = None,
    ) -> PreparedConv:
        """A layer for inference, with its own packed copy of the weights.

        It runs on any batch and spatial size, and is tuned for the plan's.
        `clip` is a (low, high) pair that the results are held to, where None is no bound.
        In its place, `activation` may be "silu", "hardswish" or ("leaky_relu", slope).
        """
        weight = promoted(weight, "weight", self._dtype)
        bias = None if bias is None else promoted(bias, "bias", self._dtype)
        self._expect(weight, "weight", self.weight_shape)
        kind, slope = read_activation(activation)
        at = arguments.choice(algorithm, DATA_ALGORITHMS, "algorithm")
        conv = self._geometry._replace(data_algorithm=at, activation=kind, slope=slope).operation(
            "conv"
        )
        layer = _core.prepare_conv(
            conv, (self._dtype, self.input_shape), weight, bias, read_clip(clip)
        )
        return PreparedConv(layer, self._geometry, self._dtype, self.input_shape, self.output_shape)

    def backward_input(
        self,
        grad_output: Data,
        weight: Data,
        *,
        algorithm: str = "direct",
        out: Array | None = None,
        accumulate: bool = False,
        workspace: Array | None = None,
        num_threads: SupportsIndex | None = None,
    ) -> Array:
        """As conv_backward_input."""
        grad_output, weight = floats(grad_output=grad_output, weight=weight)
        self._expect(grad_output, "grad_output", self.output_shape)
        self._expect(weight, "weight", self.weight_shape)
        options = Options(out, num_threads, accumulate, self._workspace(workspace, num_threads))
        at = arguments.choice(algorithm, DATA_ALGORITHMS, "algorithm")
        return run_activation(self._input_gradient[at], (grad_output, weight), options)
