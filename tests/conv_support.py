"""The layers and helpers that the convolution's tests share."""

import contextlib
import ctypes
import mmap
import os

import numpy as np
import reference
from reference import Layer, wide
from support import channels_last, small_integers

import gradops
from gradops import ConvPlan, _core

SAME_3X3 = {"kernel": (3, 3), "padding": ((1, 1), (1, 1))}


# Large enough for many blocks, chunks, spans and slabs, in each form of each algorithm.
LARGE = {
    "wide": Layer(5, 139, 270, (13, 15), **SAME_3X3),
    "tall": Layer(6, 9, 20, (150, 131), **SAME_3X3),
    "pointwise": Layer(7, 700, 150, (11, 13), (1, 1)),
    "expanding": Layer(7, 70, 600, (22, 26), (1, 1), (2, 2)),
    "stem": Layer(9, 3, 40, (90, 93), (7, 7), (2, 2), ((3, 3), (3, 3))),
    "patches": Layer(3, 3, 100, (64, 80), (16, 16), (16, 16)),
    "volume": Layer(2, 20, 18, (19, 22, 21), (3, 3, 3), padding=((1, 1),) * 3),
    "dilated": Layer(3, 40, 33, (35, 33), (3, 3), None, ((2, 2), (4, 4)), (2, 4)),
    "long": Layer(2, 20, 24, (60000,), (3,), None, ((16, 0),), (8,)),
    "long_kernel": Layer(1, 2, 3, (3000,), (1500,)),
    "depthwise": Layer(5, 75, 75, (61, 47), **SAME_3X3, groups=75),
    "strided_depthwise": Layer(6, 144, 144, (47, 50), (3, 3), (2, 2), ((1, 1),) * 2, groups=144),
    "few_per_group": Layer(3, 84, 63, (40, 41), (5, 5), (2, 2), ((2, 2), (2, 2)), groups=21),
    "one_output": Layer(4, 50, 1, (70, 50), **SAME_3X3),
    "small_planes": Layer(70, 300, 300, (7, 7), **SAME_3X3, groups=300),
    "wide_planes": Layer(3, 3, 2, (70, 600), **SAME_3X3),
    "one_filter": Layer(1, 1, 1, (700, 600), (5, 5)),
}


STRIDED = {
    "4x4": Layer(5, 40, 70, (32, 18), (4, 4), (2, 2), ((1, 1), (1, 1))),
    "5x7": Layer(3, 17, 33, (31, 45), (5, 7), (2, 3), ((2, 2), (0, 5))),
    "vocoder": Layer(2, 35, 20, (4099,), (16,), (8,), ((4, 4),)),
    "volume": Layer(2, 9, 18, (10, 16, 16), (4, 4, 4), (2, 2, 2), ((1, 1),) * 3),
}


INEXACT = {"winograd": 1e-5, "inner product": 2e-6, "fft": 5e-6}


def tensors(rng, layer, dtype, make=small_integers):
    shapes = layer.output_shape, layer.input_shape, layer.weight_shape
    return [make(rng, shape, dtype) for shape in shapes]


def has_winograd(layer):
    return layer.stride[-1] == 1 and layer.kernel[-1] > 1


def between_guard_pages(array, at_end=False):
    """A copy that touches the guard before it, or the one after it."""
    page = mmap.PAGESIZE
    slack = -array.nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, array.nbytes + slack + 2 * page), np.uint8)
    inside = memory[page + slack * at_end :][: array.nbytes].view(array.dtype).reshape(array.shape)
    inside[...] = array
    for guard in (memory, memory[-page:]):
        start = ctypes.c_void_p(guard.ctypes.data)
        if os.name == "nt":
            no_access, before = 1, ctypes.c_uint32()
            assert ctypes.windll.kernel32.VirtualProtect(
                start, page, no_access, ctypes.byref(before)
            )
        else:
            assert ctypes.CDLL(None).mprotect(start, page, 0) == 0
    return inside


def passes(layer, g, x, w, **options):
    options |= layer.geometry
    return (
        gradops.conv(x, w, **options),
        gradops.conv_backward_input(g, w, x.shape, **options),
        gradops.conv_backward_weights(g, x, layer.kernel, **options),
    )


def definitions(layer, g, x, w):
    return (
        reference.conv(layer, x, w),
        reference.conv_backward_input(layer, g, w),
        reference.conv_backward_weights(layer, g, x),
    )


@contextlib.contextmanager
def forced(method):
    _core.force_method(method)
    try:
        yield
    finally:
        _core.force_method(None)


@contextlib.contextmanager
def declining():
    try:
        yield
    except ValueError as error:
        if "forced method does not apply" not in str(error):
            raise


def planar(_, array):
    return array


def interleaved(_, array):
    return channels_last(array)


def plan_of(layer, dtype=np.float32):
    return ConvPlan(layer.input_shape, layer.outputs, layer.kernel, **layer.geometry, dtype=dtype)


def assert_promise(results, exact, magnitudes):
    """A direct sum errs by some roundings of its products' magnitudes, and then rounds once."""
    for result, wanted, magnitude in zip(results, exact, magnitudes, strict=True):
        size = result.real.itemsize
        rounding, least = 2.0 ** (-53 if size == 8 else -24), 2**-24 * (result.dtype == np.float16)
        bound = np.maximum(0.01 * np.abs(wanted), 16 * rounding * magnitude)
        bound += least * (magnitude > 0) + 2**-8 * np.abs(wanted) * (size == 2)
        assert (np.abs(wide(result) - wanted) <= bound).all()
