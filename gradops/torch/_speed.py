"""The kinds of call that PyTorch runs faster than gradops does, and runs right.

The rules come from `./dev bench enabled`. They look only at the CPU's record and the layer, never
at a clock or at the number of threads, so a program takes the same kernels on every run.
"""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gradops._conv.geometry import Geometry
from gradops._core import peers
from gradops._runtime import info
from gradops.torch import _internals

_PEERS = peers()  # include/kernels/tuning.h has the fields
# PyTorch adds a resampling's terms one after the other, in float32, so a longer sum drifts.
_MOST_TERMS = 1024
# PyTorch also computes each cell's position in float32. On a longer axis than these, its rounding
# shifts a blend's weights by 1e-4, or makes a copy skip cells.
_LONGEST_BLENDED, _LONGEST_COPIED = 2**11, 2**23


class Kind(NamedTuple):
    dtype: torch.dtype
    geometry: Geometry
    samples: int
    size: tuple[int, ...]  # of the input's spatial axes
    inputs: int  # channels in a group
    outputs: int
    channels_last: bool
    transposed: bool

    @property
    def width(self) -> int:
        return min(self.inputs, self.outputs)

    @property
    def elements(self) -> int:
        return self.samples * self.geometry.groups * self.inputs * math.prod(self.size)

    @property
    def is_grouped(self) -> bool:
        return self.geometry.groups > 1 and self.inputs > 1

    @property
    def is_depthwise(self) -> bool:
        return self.geometry.groups > 1 and self.inputs == 1

    @property
    def is_dilated(self) -> bool:
        return max(self.geometry.dilation) > 1

    @property
    def has_large_kernel(self) -> bool:
        return max(self.geometry.kernel) > 3

    @property
    def is_mostly_padding(self) -> bool:
        """oneDNN skips the products with padding, and gradops does only for small kernels."""
        g = self.geometry
        spans_plane = all(
            2 * pad + 1 >= size for size, pad in zip(self.size, g.pad_low, strict=True)
        )
        return spans_plane and g.stride == (1, 1) and self.has_large_kernel and self.width >= 8


def _is_capped_below(*names: str) -> bool:
    """Whether the environment keeps oneDNN from the instruction sets with such names."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "ALL")).upper()
    return not any(name in cap for name in (*names, "AMX", "AVX10", "ALL", "DEFAULT"))


def _multiplies_halves(dtype: torch.dtype) -> bool:
    """Any CPU with AVX-512 gets oneDNN's bfloat16 kernels, but most of those only emulate it."""
    if dtype != torch.bfloat16 or not _internals.has_avx512():
        return dtype in (torch.bfloat16, torch.float16)
    return _internals.has_bfloat16_dot() and not _is_capped_below("BF16", "FP16")


def _has_better_arithmetic(dtype: torch.dtype) -> bool:
    has_tiles = _internals.has_amx() and not _is_capped_below()
    return has_tiles or dtype == torch.float16 or info().isa != "avx512_bf16"


def _loses_depthwise(kind: Kind) -> bool:
    """Of the forward pass in float32 and channels-last memory."""
    is_image = len(kind.size) == 2
    if kind.is_dilated and (not is_image or max(kind.geometry.pad_low) > 4):
        return False  # oneDNN has no fast kernel for it
    is_in_cache = _PEERS["few_elements"] < kind.elements < _PEERS["many_elements"]
    return kind.geometry.groups >= 16 and (kind.has_large_kernel or is_in_cache)


def loses_forward(kind: Kind) -> bool:
    if kind.transposed:  # it is the input gradient of a convolution
        return loses_backward(kind)
    last, large = kind.channels_last, kind.has_large_kernel
    if _multiplies_halves(kind.dtype):
        if kind.is_depthwise:
            return last and not (kind.is_dilated and large)
        if kind.is_grouped:
            return kind.width >= 8
        is_thin = kind.inputs % 2 == 1 or (last and kind.width < 64)
        return is_thin or kind.is_mostly_padding or _has_better_arithmetic(kind.dtype)
    if kind.dtype != torch.float32:
        return False
    if kind.is_depthwise:
        return last and _loses_depthwise(kind)
    if kind.is_grouped and kind.width >= 8:
        handicaps = last + (large or kind.is_dilated) + (kind.width == 8)
        return handicaps >= 2 or kind.is_mostly_padding
    return kind.is_mostly_padding


def loses_backward(kind: Kind) -> bool:
    """oneDNN's gradients of most depthwise layers and narrow groups are many times slower."""
    if not _multiplies_halves(kind.dtype):
        return kind.dtype == torch.float32 and kind.is_mostly_padding
    if kind.is_depthwise:
        is_plain = max(kind.geometry.stride) == 1 and not (kind.is_dilated or kind.has_large_kernel)
        return kind.channels_last and len(kind.size) == 2 and is_plain
    if kind.is_grouped and kind.width < 16:
        return kind.channels_last and kind.width == 8 and kind.has_large_kernel
    return kind.is_mostly_padding or _has_better_arithmetic(kind.dtype)


def _has_channel_vectors(tensor: Tensor) -> bool:
    """PyTorch resamples such an image in one pass over whole vectors, where gradops makes two."""
    return tensor.ndim == 4 and tensor.stride(1) == 1 and tensor.shape[1] >= 8


def _is_few_rows(tensor: Tensor) -> bool:
    """Then gradops takes longer to fill its table than to use it."""
    return tensor.numel() < 8 * tensor.shape[-1]


def loses_resize(
    source: Tensor, mode: str, inputs: Sequence[int], outputs: Sequence[int], is_gradient: bool
) -> bool:
    """Of a resize without antialiasing: with it, PyTorch is wrong where the result has one column.

    In a half type PyTorch rounds its weights, and each partial sum of a gradient.
    """
    copies = "nearest" in mode
    if source.element_size() == 2 and (is_gradient or not copies):
        return False
    if max(*inputs, *outputs) > (_LONGEST_COPIED if copies else _LONGEST_BLENDED):
        return False
    growths = [new / old for old, new in zip(inputs, outputs, strict=True)]
    if is_gradient and math.prod(max(growth, 1) for growth in growths) > _MOST_TERMS:
        return False
    if _is_few_rows(source):
        return True
    if mode == "cubic":
        return False
    if growths[-1] <= 1 / 4:  # PyTorch touches only the cells that are read, and gradops their rows
        return True
    sums_some = is_gradient and not copies and 1 < growths[-1] < 6
    return _has_channel_vectors(source) and not sums_some


def loses_average(input: Tensor, kernel: Sequence[int], stride: Sequence[int]) -> bool:
    """Of a 2-D pool. gradops gains where windows overlap, as it sums one axis at a time.

    There PyTorch's gradient also rounds each partial sum to a half type.
    """
    overlaps = any(taps > step for taps, step in zip(kernel, stride, strict=True))
    if math.prod(kernel) > _MOST_TERMS or (overlaps and input.element_size() == 2):
        return False
    return _is_few_rows(input) or (_has_channel_vectors(input) and not overlaps)


def loses_grid(
    input: Tensor, grid: Tensor, is_linear: bool, has_zeros: bool, is_gradient: bool
) -> bool:
    """PyTorch's 2-D kernels use vectors, but one thread for a sample.

    They misread half types. Unless the padding is zeros, the gradient crashes on a NaN in the grid,
    and all the points outside add up on the border, where the sums drift.
    """
    samples, channels, *size = input.shape
    points, cells = math.prod(grid.shape[1:-1]), math.prod(size)
    if input.element_size() == 2 or max(size) > _LONGEST_COPIED:
        return False
    if is_gradient and (not has_zeros or points > _MOST_TERMS * cells // 16):
        return False
    if not is_linear:
        return input.ndim == 4 or is_gradient
    has_few = channels < (8 if is_gradient else 16)
    return has_few and (16 * points < cells or (input.ndim == 4 and samples > 1))


def loses_joint_index(values: Tensor, points: int, width: int) -> bool:
    """Of an index into several axes, which takes some microseconds to turn into one.

    PyTorch adds so few values on one thread, in order. In a half type it rounds each partial sum.
    """
    return values.element_size() > 2 and points <= _MOST_TERMS and points * width < 2**15


def has_slow_blas() -> bool:
    return bool(_PEERS["has_slow_mkl"]) and _internals.has_mkl


def wins_product(dtype: torch.dtype, rows: int, terms: int, columns: int, batch: int = 1) -> bool:
    """A thin product waits for memory, and a small one for the call. oneDNN runs bfloat16."""
    if not has_slow_blas() or (dtype == torch.bfloat16 and _multiplies_halves(dtype)):
        return False
    least_size, least_products = (8, 2**20) if dtype.itemsize == 2 else (64, 2**23)
    is_wide = min(rows, terms, columns) >= least_size
    return is_wide and batch * rows * terms * columns >= least_products
