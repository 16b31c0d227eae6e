"""Seeded data, odd memory layouts and comparisons."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from reference import Layer, wide

ROOT = Path(__file__).resolve().parent.parent
CC = os.environ.get("CC", "cc")  # that built the library
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
REAL_FLOATS = [np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.float16), BFLOAT16]
FLOATS = [*REAL_FLOATS, np.dtype(np.complex64), np.dtype(np.complex128)]
INTEGERS = [np.dtype(code) for code in ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]]
ROUNDING = {8: 1e-13, 4: 2e-6, 2: 2**-8}  # by itemsize


def pick(rng, options):
    return options[rng.integers(len(options))]


def small_integers(rng, shape, dtype=np.float32):
    """Sums of these are exact, so results can be compared exactly."""
    dtype = np.dtype(dtype)
    values = rng.integers(0 if dtype.kind in "bu" else -3, 4, shape)
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-3, 4, shape)
    return values.astype(dtype)


def normal(rng, shape, dtype=np.float32):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def channels_last(array):
    """The same array, with axis 1 innermost in memory."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def relaid(rng, array):
    """A copy with random strides. The gaps between its elements are all ones, a NaN."""
    kind = rng.integers(4)
    if kind == 0 or array.ndim < 2:
        return array.copy()
    if kind == 1:
        return channels_last(array.copy())
    order = rng.permutation(array.ndim) if kind == 2 else np.arange(array.ndim)
    steps = [pick(rng, [1, 1, 1, 2, -1]) for _ in order]
    shape = [array.shape[axis] * abs(step) + 1 for axis, step in zip(order, steps, strict=True)]
    memory = np.empty(shape, array.dtype)
    memory.view(np.uint8)[...] = 1 if array.dtype == bool else 255
    view = memory[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(slice(array.shape[axis]) for axis in order)].transpose(np.argsort(order))
    view[...] = array
    return view


def assert_exact(result, exact, dtype):
    """The result is the exact value, rounded once."""
    assert result.dtype == dtype
    assert result.shape == np.shape(exact)
    expected = np.asarray(exact).astype(dtype)
    if result.tobytes() != expected.tobytes():  # the usual case is much quicker this way
        np.testing.assert_array_equal(wide(result), wide(expected))


def assert_norm_close(results, exact, least_scales=(0, 1, 0)):
    """Each of a norm's three results is within a rounding of its largest value, or of its scale."""
    for result, wanted, least in zip(results, exact, least_scales, strict=True):
        assert result.shape == wanted.shape
        error = np.abs(wide(result) - wanted).max()
        assert error <= ROUNDING[result.itemsize] * max(np.abs(wanted).max(), least)


def error_of(result, exact):
    assert result.shape == exact.shape
    return np.abs(wide(result) - exact).max() / max(np.abs(exact).max(), 1e-300)


def random_layer(rng, winograd=False):
    """Any geometry, at a size from a few cells to several blocks and chunks."""
    while True:
        axes = pick(rng, [1, 2, 2, 3])
        groups = pick(rng, [1, 1, 1, 2, 3, 19, 40])
        channels = [1, 2, 3, 8, 17, 40, 70, 150] if groups < 4 else [1, 1, 1, 2, 4, 9]
        size, kernel, stride, padding, dilation = zip(
            *[
                (
                    int(rng.integers(1, [0, 700, 40, 14][axes])),
                    pick(
                        rng,
                        [2, 3, 3, 3, 4, 5, 7]
                        if winograd and axis == axes - 1
                        else [1, 1, 2, 3, 3, 5, 7],
                    ),
                    1 if winograd and axis == axes - 1 else pick(rng, [1, 1, 1, 2, 2, 3, 5]),
                    pick(rng, [(0, 0), (1, 1), tuple(rng.integers(-3, 9, 2).tolist())]),
                    pick(rng, [1, 1, 1, 1, 2, 3, 8]),
                )
                for axis in range(axes)
            ],
            strict=True,
        )
        layer = Layer(
            pick(rng, [1, 2, 3, 9]),
            groups * pick(rng, channels),
            groups * pick(rng, channels),
            size,
            kernel,
            stride,
            padding,
            dilation,
            groups,
        )
        work = np.prod(layer.output_shape) * np.prod(layer.weight_shape[1:])
        if min(layer.output_shape) >= 1 and work < 4e7:
            return layer


def run(*command, env=None, limit=600, **options):
    """Runs a program that must succeed, and returns what it printed."""
    done = subprocess.run(
        [str(word) for word in command],
        env=None if env is None else {**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=limit,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def run_python(code, **options):
    return run(sys.executable, "-c", code, **options)


def need(*programs):
    """Skips a test that lacks a program, except in CI, which has to install them all."""
    for program in programs:
        if not shutil.which(program):
            assert not os.environ.get("CI"), f"{program} is missing"
            pytest.skip(f"needs {program}")


def build_library(name, *options, **env):
    """Builds the C library alone, and returns its folder. Unchanged objects are reused."""
    folder = ROOT / "build" / name
    run(
        sys.executable,
        "setup.py",
        "build_ext",
        "--library-only",
        "--build-lib",
        folder,
        *options,
        cwd=ROOT,
        env=env,
    )
    return folder / "gradops"


def build_program(source, library, program, *flags, cc=CC):
    linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-lgradops", "-lm"]
    run(
        cc,
        "-O2",
        "-g",
        "-Wall",
        "-Werror",
        f"-I{library}/include",
        *flags,
        ROOT / "tests/c" / source,
        *linking,
        "-o",
        program,
    )
    return program
