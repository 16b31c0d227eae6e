"""Batch norm, group norm, layer norm and their gradients."""

from typing import Any, SupportsIndex, TypeAlias

from gradops._base.arguments import Shape, flag, integer, real
from gradops._base.arrays import FLOAT32, Array, Data, DType, converted, floats, is_half, numbers
from gradops._base.execute import Options, check_outs, execute, execute_all
from gradops._core import Operation

Three: TypeAlias = tuple[Array, Array, Array]


class _Norm:
    """What a call's arguments say of its small arrays. `groups` is None for a batch norm."""

    def __init__(self, input: Array, groups: int | None, eps: Any, channels_last: Any) -> None:
        self._axes = 0
        self._eps, self._groups = real(eps, "eps"), groups or 0
        self._channels_last = flag(channels_last, "channels_last")
        self.dtype: DType = FLOAT32 if is_half(input.dtype) else input.dtype
        # The engine refuses an input that lacks these axes, and groups that are out of range.
        self.channels: Shape = input.shape[-1:] if self._channels_last else input.shape[1:2]
        self.statistics = self.channels
        if groups is not None:
            most = max(*self.channels, 1, 1) if input.size else groups
            self.statistics = (*input.shape[:1], groups if 0 <= groups <= most else 0)

    @classmethod
    def of_layer(cls, input: Array, axes: Any, eps: Any) -> "_Norm":
        norm = cls(input, None, eps, channels_last=False)
        norm._axes = integer(axes, "axes")
        first = max(input.ndim - max(norm._axes, 0), 0)  # the engine refuses what is out of range
        norm.statistics, norm.channels = input.shape[:first], input.shape[first:]
        return norm

    def operation(self, name: str, inference: bool = False) -> Operation:
        return Operation(
            name,
            eps=self._eps,
            groups=self._groups,
            channels_last=self._channels_last,
            inference=inference,
            axes=self._axes,
        )

    def read(self, **values: Any) -> list[Array | None]:
        return [None if x is None else self.small(x, name) for name, x in values.items()]

    def small(self, value: Any, name: str) -> Array:
        return converted(_real(numbers(value, name), name), self.dtype)


def _real(array: Array, name: str) -> Array:
    if array.dtype.kind == "c":
        raise TypeError(f"{name} has dtype {array.dtype}, expected a real dtype")
    return array


def _large(**values: Any) -> list[Array]:
    return floats(**{name: _real(numbers(value, name), name) for name, value in values.items()})


def _forward(
    name: str, norm: _Norm, input: Array, weight: Any, bias: Any, options: Options
) -> Three:
    inputs = [input, *norm.read(weight=weight, bias=bias)]
    statistic = norm.statistics, norm.dtype, None
    results = [(input.shape, input.dtype, input), statistic, statistic]
    found: Three = execute_all(norm.operation(name), inputs, results, options)
    return found


def _backward(operation: Operation, norm: _Norm, arrays: list[Any], options: Options) -> Three:
    grad_output, input, mean, var, weight = arrays
    small = [norm.small(mean, "mean"), norm.small(var, "var"), *norm.read(weight=weight)]
    parameter = norm.channels, norm.dtype, None
    results = [(input.shape, input.dtype, input), parameter, parameter]
    found: Three = execute_all(operation, [grad_output, input, *small], results, options)
    return found


def batch_norm(
    input: Data,
    weight: Data | None = None,
    bias: Data | None = None,
    *,
    mean: Data | None = None,
    var: Data | None = None,
    eps: float = 1e-5,
    channels_last: bool = False,
    out: Three | Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Three:
    """Returns (input - mean) / sqrt(var + eps) * weight + bias, the mean and the variance.

    `input` is (N, C, *size) with 0 to 3 spatial axes, and the others are (C,). The mean and the
    biased variance are taken over all axes but the channels', unless they are given, as in
    inference. Then `out` may also be the output alone.
    """
    (input,) = _large(input=input)
    norm = _Norm(input, None, eps, channels_last)
    if mean is None and var is None:
        return _forward("batch_norm", norm, input, weight, bias, Options(out, num_threads))
    if mean is None or var is None:
        raise ValueError(
            f"only {'var' if mean is None else 'mean'} is given, expected mean and var"
        )
    statistics = norm.small(mean, "mean").copy(), norm.small(var, "var").copy()
    targets = None
    if isinstance(out, tuple | list):
        wanted = [(input.shape, input.dtype, None), *[(norm.channels, norm.dtype, None)] * 2]
        targets = check_outs(out, wanted)
    output = execute(
        norm.operation("batch_norm_inference"),
        [input, *norm.read(weight=weight, bias=bias), *statistics],
        (input.shape, input.dtype, input),
        Options(targets[0] if targets else out, num_threads),
    )
    if not targets:
        return output, *statistics
    targets[1][...], targets[2][...] = statistics
    return tuple(out)  # type: ignore[arg-type, return-value]


def batch_norm_backward(
    grad_output: Data,
    input: Data,
    mean: Data,
    var: Data,
    weight: Data | None = None,
    *,
    training: bool = True,
    eps: float = 1e-5,
    channels_last: bool = False,
    out: Three | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Three:
    """The gradients of batch_norm's input, weight and bias, given the mean and var it returned.

    If batch_norm was given those, they are constants: pass `training=False`.
    """
    grad_output, input = _large(grad_output=grad_output, input=input)
    norm = _Norm(input, None, eps, channels_last)
    operation = norm.operation("batch_norm_backward", not flag(training, "training"))
    options = Options(out, num_threads, accumulate)
    return _backward(operation, norm, [grad_output, input, mean, var, weight], options)


def group_norm(
    input: Data,
    groups: SupportsIndex,
    weight: Data | None = None,
    bias: Data | None = None,
    *,
    eps: float = 1e-5,
    channels_last: bool = False,
    out: Three | None = None,
    num_threads: SupportsIndex | None = None,
) -> Three:
    """As batch_norm, but each sample's groups of adjacent channels have their own statistics.

    The mean and the variance are (N, groups). With as many groups as channels it is instance norm.
    """
    (input,) = _large(input=input)
    norm = _Norm(input, integer(groups, "groups"), eps, channels_last)
    return _forward("group_norm", norm, input, weight, bias, Options(out, num_threads))


def group_norm_backward(
    grad_output: Data,
    input: Data,
    mean: Data,
    var: Data,
    weight: Data | None = None,
    *,
    eps: float = 1e-5,
    channels_last: bool = False,
    out: Three | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Three:
    """The gradients of group_norm's input, weight and bias, given the mean and var it returned."""
    grad_output, input = _large(grad_output=grad_output, input=input)
    mean = numbers(mean, "mean")
    if mean.ndim != 2:
        raise ValueError(f"mean has shape {mean.shape}, expected (N, groups)")
    norm = _Norm(input, mean.shape[1], eps, channels_last)
    operation = norm.operation("group_norm_backward")
    options = Options(out, num_threads, accumulate)
    return _backward(operation, norm, [grad_output, input, mean, var, weight], options)


def layer_norm(
    input: Data,
    weight: Data | None = None,
    bias: Data | None = None,
    *,
    axes: SupportsIndex = 1,
    eps: float = 1e-5,
    out: Three | None = None,
    num_threads: SupportsIndex | None = None,
) -> Three:
    """As batch_norm, but the statistics are taken over the last `axes` axes of `input`.

    `weight` and `bias` have the shape of those axes, and the mean and the variance of the others.
    """
    (input,) = _large(input=input)
    norm = _Norm.of_layer(input, axes, eps)
    return _forward("layer_norm", norm, input, weight, bias, Options(out, num_threads))


def layer_norm_backward(
    grad_output: Data,
    input: Data,
    mean: Data,
    var: Data,
    weight: Data | None = None,
    *,
    axes: SupportsIndex = 1,
    eps: float = 1e-5,
    out: Three | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> Three:
    """The gradients of layer_norm's input, weight and bias, given the mean and var it returned.

    `axes` is the forward pass's.
    """
    grad_output, input = _large(grad_output=grad_output, input=input)
    norm = _Norm.of_layer(input, axes, eps)
    operation = norm.operation("layer_norm_backward")
    options = Options(out, num_threads, accumulate)
    return _backward(operation, norm, [grad_output, input, mean, var, weight], options)
