"""Recipes for PyTorch's upsampling, average pools and grid samplers, on `axes` last axes."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradops._core import Operation
from gradops._resample.resize import MODES
from gradops.torch._internals import ADAPTIVE_POOL, ANTIALIASED, NEAREST_EXACT
from gradops.torch._planes import read_pooling, unfit_planes
from gradops.torch._recipe import (
    OTHER_DTYPE,
    OTHER_FORM,
    REFUSED,
    SLOWER,
    Layout,
    Recipe,
    Setting,
    Step,
    Writer,
    memory_order,
    per_axis,
    unfit,
)
from gradops.torch._speed import loses_average, loses_grid, loses_resize

_LINEAR, _NEAREST = 0, 1  # PyTorch's modes of grid_sample
_ZEROS = 0  # and its padding


def _recipe(operation: Operation, source: Tensor, shape: Sequence[int], order: Any) -> Recipe:
    step = Step(operation, [source], [Layout.new(source.dtype, shape, order)])
    return lambda source, *_: step(source)[0]


class _Upsampling(NamedTuple):
    axes: int
    mode: str
    antialias: bool = False

    def forward(
        self, setting: Setting, input: Tensor, size: Sequence[int], *options: Any
    ) -> Recipe | str:
        if len(size) != self.axes:
            return REFUSED
        return self._write(setting, "", input, input.shape, (*input.shape[:2], *size), options)

    def backward(
        self,
        setting: Setting,
        gradient: Tensor,
        size: Sequence[int],
        shape: Sequence[int],
        *options: Any,
    ) -> Recipe | str:
        if gradient.shape != (*shape[:2], *size):
            return REFUSED
        return self._write(setting, "_backward", gradient, shape, gradient.shape, options)

    def _write(
        self,
        setting: Setting,
        suffix: str,
        source: Tensor,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Any,
    ) -> Recipe | str:
        if reason := unfit(source):
            return reason
        if not len(inputs) == len(outputs) == self.axes + 2 or min(*inputs, *outputs) < 1:
            return REFUSED
        if not (setting.always or self.antialias) and loses_resize(
            source, self.mode, inputs[2:], outputs[2:], bool(suffix)
        ):
            return SLOWER
        align_corners, *given = (False, *options) if "nearest" in self.mode else options
        factors = [0 if align_corners else factor or 0 for factor in [*given, 0, 0, 0][: self.axes]]
        for axis in zip(inputs[2:], outputs[2:], factors, strict=True):
            if self._is_ambiguous(*axis, source.dtype):
                return OTHER_FORM
        operation = Operation(
            f"torch_resize{suffix}",
            spatial_dims=self.axes,
            mode=MODES.index(self.mode),
            align_corners=align_corners,
            antialias=self.antialias,
            factors=tuple(factors),
        )
        order = memory_order(source)
        if suffix and (self.mode == "cubic" or ("nearest" in self.mode and self.axes == 3)):
            order = torch.contiguous_format  # as PyTorch's kernels give these
        return _recipe(operation, source, inputs if suffix else outputs, order)

    def _is_ambiguous(self, inputs: int, outputs: int, factor: float, dtype: torch.dtype) -> bool:
        """Whether PyTorch's own kernels read different cells, by the layout or the pass."""
        if factor and not outputs <= inputs * factor < outputs + 1:
            return True
        has_shortcut = outputs == inputs or (outputs == 2 * inputs and self.mode == "nearest")
        if factor and has_shortcut and inputs * factor != outputs:
            return self.mode != "linear" or self.antialias
        if "nearest" not in self.mode or max(inputs, outputs) > 2**23:
            return False
        # Some of its float64 kernels find the nearest cell in float32, and some do not. Its images
        # and volumes also differ in how they round a place that is half a cell from the edge.
        places = np.arange(outputs) + (self.mode == "nearest-exact") / 2
        scale = 1 / factor if factor else inputs / outputs
        narrow = places * float(np.float32(scale))
        ways = [narrow]
        if dtype == torch.float64:
            ways += [places * scale]
        if self.mode == "nearest-exact" and (self.axes > 1 or dtype == torch.float64):
            ways += [(narrow - 0.5).astype(np.float32) + np.float32(0.5)]
        return bool(np.ptp(np.array(ways, np.float32) // 1, axis=0).any())


def _pool_order(axes: int, input: Tensor) -> torch.memory_format:
    return memory_order(input) if input.ndim == 4 == axes + 2 else torch.contiguous_format


def _averaging(
    name: str,
    axes: int,
    setting: Setting,
    input: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> tuple[Operation, tuple[int, ...]] | str:
    """The pool and its output's shape, or the reason to pass it on."""
    if axes == 3 and input.element_size() == 2:  # PyTorch refuses these
        return OTHER_DTYPE
    pooling = read_pooling(axes, input, kernel, stride, padding, (1,), ceil_mode)
    kernel, stride = per_axis(kernel, axes), per_axis(stride or kernel, axes)
    if isinstance(pooling, str):
        return pooling
    if divisor == 0:
        return REFUSED
    if axes == 3 and any(map(operator.gt, kernel, input.shape[-3:])):  # even with padding
        return REFUSED
    if axes == 2 and not setting.always and loses_average(input, kernel, stride):
        return SLOWER
    operation = Operation(
        name,
        spatial_dims=axes,
        kernel=kernel,
        stride=stride,
        padding=per_axis(padding, axes),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor=divisor or 0,
    )
    return operation, pooling[1]


def _avg_pool(axes: int, setting: Setting, input: Tensor, *window: Any) -> Recipe | str:
    pool = unfit_planes(axes, input) or _averaging("avg_pool", axes, setting, input, *window)
    if isinstance(pool, str):
        return pool
    return _recipe(pool[0], input, pool[1], _pool_order(axes, input))


def _avg_pool_backward(
    axes: int, setting: Setting, grad_output: Tensor, input: Tensor, *window: Any
) -> Recipe | str:
    reason = unfit_planes(axes, input, grad_output)
    pool = reason or _averaging("avg_pool_backward", axes, setting, input, *window)
    if isinstance(pool, str):
        return pool
    return _recipe(pool[0], grad_output, input.shape, _pool_order(axes, input))


def _area(name: str, axes: int) -> Operation:
    mode = MODES.index("area")
    return Operation(name, spatial_dims=axes, mode=mode, align_corners=False, antialias=False)


def _adaptive(axes: int, setting: Setting, input: Tensor, size: Sequence[int]) -> Recipe | str:
    if reason := unfit_planes(axes, input):
        return reason
    if len(size) != axes or min(size) < 1:
        return REFUSED
    shape = *input.shape[:-axes], *size
    return _recipe(_area("resize", axes), input, shape, _pool_order(axes, input))


def _adaptive_backward(
    axes: int, setting: Setting, grad_output: Tensor, input: Tensor
) -> Recipe | str:
    if reason := unfit_planes(axes, input, grad_output):
        return reason
    operation = _area("resize_backward", axes)
    return _recipe(operation, grad_output, input.shape, _pool_order(axes, input))


def _sampling(
    name: str, axes: int, setting: Setting, tensors: Sequence[Tensor], options: Sequence[Any]
) -> Operation | str:
    """The tensors end with the input and the grid."""
    mode, padding, align_corners = options
    if reason := unfit(*tensors):
        return reason
    if mode not in (_LINEAR, _NEAREST):
        return OTHER_FORM
    if any(tensor.ndim != axes + 2 for tensor in tensors):
        return REFUSED
    input, grid = tensors[-2:]
    if not setting.always and loses_grid(
        input, grid, mode == _LINEAR, padding == _ZEROS, name.endswith("backward")
    ):
        return SLOWER
    mode = MODES.index("linear" if mode == _LINEAR else "nearest")
    return Operation(name, mode=mode, padding=padding, align_corners=align_corners)


def _grid_sample(
    axes: int, setting: Setting, input: Tensor, grid: Tensor, *options: Any
) -> Recipe | str:
    operation = _sampling("grid_sample", axes, setting, [input, grid], options)
    if isinstance(operation, str):
        return operation
    result = Layout.new(input.dtype, input.shape[:2] + grid.shape[1:-1], torch.contiguous_format)
    step = Step(operation, [input, grid], [result])
    return lambda input, grid, *_: step(input, grid)[0]


def _grid_sample_backward(axes: int, setting: Setting, *arguments: Any) -> Recipe | str:
    """PyTorch gives the grid's gradient even if it is not wanted, and so does this."""
    tensors, options, mask = arguments[:3], arguments[3:6], (arguments[6][0], True)
    operation = _sampling("grid_sample_backward", axes, setting, tensors, options)
    if isinstance(operation, str):
        return operation
    results = [
        Layout.new(tensor.dtype, tensor.shape, torch.contiguous_format) if wanted else None
        for tensor, wanted in zip(tensors[1:], mask, strict=True)
    ]
    step = Step(operation, tensors, results)
    return lambda *arguments: tuple(step(*arguments[:3]))


_UPSAMPLINGS = {
    **{f"upsample_nearest{n}d": _Upsampling(n, "nearest") for n in (1, 2, 3)},
    **{NEAREST_EXACT.format(n): _Upsampling(n, "nearest-exact") for n in (1, 2, 3)},
    "upsample_linear1d": _Upsampling(1, "linear"),
    "upsample_bilinear2d": _Upsampling(2, "linear"),
    "upsample_trilinear3d": _Upsampling(3, "linear"),
    "upsample_bicubic2d": _Upsampling(2, "cubic"),
    ANTIALIASED.format("bilinear"): _Upsampling(2, "linear", antialias=True),
    ANTIALIASED.format("bicubic"): _Upsampling(2, "cubic", antialias=True),
}
_FOR_EACH_RANK: dict[str, Writer] = {
    "avg_pool{}d": _avg_pool,
    "avg_pool{}d_backward": _avg_pool_backward,
    ADAPTIVE_POOL: _adaptive,
    f"{ADAPTIVE_POOL}_backward": _adaptive_backward,
    "grid_sampler_{}d": _grid_sample,
    "grid_sampler_{}d_backward": _grid_sample_backward,
}
WRITERS: dict[str, Writer] = {
    **{name: kind.forward for name, kind in _UPSAMPLINGS.items()},
    **{f"{name}_backward": kind.backward for name, kind in _UPSAMPLINGS.items()},
    **{name.format(n): partial(write, n) for name, write in _FOR_EACH_RANK.items() for n in (2, 3)},
}
