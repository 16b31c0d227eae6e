"""The rules that every operator follows: what it takes as an array, `out`, and its errors."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import BFLOAT16, assert_exact, channels_last, run_python, small_integers

import gradops

rng = np.random.default_rng(0)
X, G, W = (small_integers(rng, shape) for shape in [(2, 4, 6, 6), (2, 3, 4, 4), (3, 4, 3, 3)])
INDICES = rng.integers(36, size=(2, 4, 6, 6))
VALUES, WEIGHT = small_integers(rng, (2, 4, 7)), small_integers(rng, (2, 7, 3))
IDX = rng.integers(7, size=(2, 7, 3))
CALLS = {
    "conv": (X, W),
    "conv_backward_weights": (G, X, 3),
    "conv_backward_input": (G, W, X.shape),
    "conv_backward_bias": (G,),
    "conv_transpose": (G, W),
    "conv_transpose_backward_input": (X, W),
    "conv_transpose_backward_weights": (X, G, 3),
    "replication_pad2d": (X, (1, -1, 2, -2)),
    "replication_pad2d_backward": (X, X.shape, (1, -1, 2, -2)),
    "max_pool2d_backward": (X, INDICES, X.shape),
    "max_unpool2d": (X, INDICES, (6, 6)),
    "max_unpool2d_backward": (X, INDICES),
    "pad": (X, [(1, 7), (-1, 2)], "reflect"),
    "pad_backward": (X, [(1, 2), (0, 0), (-1, 2)], "wrap"),
    "resize": (X, (12, 3)),
    "resize_backward": (G, (2, 3, 2, 8)),
    "avg_pool2d": (X, 2, 1, 1),
    "avg_pool2d_backward": (G, (2, 3, 8, 8), 2),
    "grid_sample": (X, small_integers(rng, (2, 3, 5, 2)) / 4),
    "farthest_point_sample": (WEIGHT, 4),
    "ball_query": (WEIGHT, WEIGHT, 3, 4),
    "group_points": (VALUES, IDX),
    "group_points_backward": (X, INDICES[:, 0], 36),
    "take_backward": (X, INDICES[0, :, :, 0] % 5, (2, 5, 6), 1),
    "take_along_axis_backward": (X, INDICES % 5, (2, 4, 5, 6), 2),
    "three_interpolate": (VALUES, IDX, WEIGHT),
    "three_interpolate_backward": (VALUES, IDX, WEIGHT, 7),
    "three_interpolate_backward_weight": (VALUES, VALUES, IDX),
}
C, S = np.arange(1, 5, dtype=np.float32), np.float32([[1, 2], [3, 4]])
NORMS = {
    "batch_norm": (X, C, -C),
    "batch_norm_backward": (X[::-1], X, -C, C, C),
    "group_norm": (X, 2, C, -C),
    "group_norm_backward": (X[::-1], X, -S, S, C),
    "layer_norm": (X, X[0, 0, 0], X[0, 0, 1]),
    "layer_norm_backward": (X[::-1], X, X[..., 0], X[..., 1] + 4, X[0, 0, 0]),
}
INDEXED = [
    name for name, arguments in CALLS.items() if any(a is INDICES or a is IDX for a in arguments)
]
ACCUMULATING = [name for name in CALLS if "backward" in name and "unpool" not in name]


def call(name, change=lambda array: array, **options):
    arguments = [change(a) if isinstance(a, np.ndarray) else a for a in (CALLS | NORMS)[name]]
    return getattr(gradops, name)(*arguments, **options)


def misaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder())


def read_only(array):
    return as_strided(array, writeable=False)


def in_records(array):
    """Strides that are no multiple of a complex element's size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("gap", array.real.dtype)])
    records["value"] = array
    return records["value"]


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "change",
    [
        misaligned,
        byte_swapped,
        read_only,
        in_records,
        np.asfortranarray,
        OnlyDLPack,
        np.ndarray.tolist,
    ],
)
def test_any_kind_of_array_goes_in(name, change):
    np.testing.assert_array_equal(call(name, change), call(name))


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("change", [misaligned, byte_swapped, in_records])
def test_any_kind_of_array_goes_in_and_out_of_a_norm(name, change):
    expected = call(name)
    out = tuple(change(np.ones_like(array)) for array in expected)
    assert call(name, change, out=out) is out
    for found, wanted in zip(out, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)
    np.testing.assert_equal(call(name, OnlyDLPack), expected)


@pytest.mark.parametrize("name", CALLS)
def test_broadcast_arrays_go_in(name):
    def broadcast(array):
        return np.broadcast_to(array[:1, ..., :1], array.shape)

    np.testing.assert_array_equal(call(name, broadcast), call(name, lambda a: broadcast(a).copy()))


@pytest.mark.parametrize("name", CALLS)
def test_masked_cells_are_refused(name):
    def masked(array):
        return np.ma.masked_array(array, np.arange(array.size).reshape(array.shape) == 1)

    expected = call(name)
    for change in (masked, lambda array: list(masked(array))):
        with pytest.raises(ValueError, match="has masked cells"):
            call(name, change)
    with pytest.raises(ValueError, match="out has masked cells"):
        call(name, out=masked(expected))
    np.testing.assert_array_equal(call(name, np.ma.masked_array), expected)


def test_complex_fields_of_records_are_read_in_place():
    x = in_records(X.astype(np.complex64) * 1j)
    assert_exact(gradops.conv(x, W), 1j * gradops.conv(X, W), np.complex64)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "change", [np.copy, misaligned, byte_swapped, in_records, lambda a: a[::-1].copy()[::-1]]
)
def test_any_writable_array_is_out(name, change):
    expected = call(name)
    out = change(np.ones_like(expected))
    assert call(name, out=out) is out
    np.testing.assert_array_equal(out, expected)
    if name in ACCUMULATING:
        np.testing.assert_array_equal(call(name, out=out, accumulate=True), 2 * expected)


@pytest.mark.parametrize("name", CALLS)
def test_out_may_overlap_an_input(name):
    expected, (first, *rest) = call(name), CALLS[name]
    memory = np.zeros(first.size + expected.size, np.float32)
    input, out = (
        memory[: first.size].reshape(first.shape),
        memory[1 : expected.size + 1].reshape(expected.shape).view(expected.dtype),
    )
    input[...] = first
    np.testing.assert_array_equal(getattr(gradops, name)(input, *rest, out=out), expected)


def test_out_may_interleave_its_axes():
    out = as_strided(np.zeros(20, np.float32), (3, 2), (8, 12))
    gradops.replication_pad1d(np.float32([[1], [2], [3]]), (1, 0), out=out)
    assert out.tolist() == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("name", CALLS)
def test_a_bad_out_is_refused(name):
    good = np.ones_like(call(name))
    for out, error, message in (
        (good[1:], ValueError, "out has shape"),
        (good.astype(np.float64), TypeError, f"out has dtype float64, expected {good.dtype}"),
        (read_only(good), ValueError, "read-only"),
        (good.tolist(), TypeError, "out has type list"),
        (as_strided(good, strides=(0,) * good.ndim), ValueError, "overlaps itself"),
    ):
        with pytest.raises(error, match=message):
            call(name, out=out)
    assert (good == 1).all()
    if name in ACCUMULATING:
        with pytest.raises(ValueError, match="needs out"):
            call(name, accumulate=True)


def test_pairs_of_results_take_a_pair_as_out():
    for function in (
        lambda **o: gradops.max_pool2d(X, 2, **o),
        lambda **o: gradops.three_nn(WEIGHT, WEIGHT, **o),
        lambda **o: gradops.conv_backward_weights(G, X, 3, bias=True, **o),
    ):
        expected = function()
        out = tuple(map(np.ones_like, expected))
        assert function(out=out) is out
        np.testing.assert_equal(out, expected)
        with pytest.raises(TypeError, match="expected a pair"):
            function(out=out[0])


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (np.int64, 2**32 + 3),
        (np.int64, -1),
        (np.int32, 36),
        (np.int8, -128),
        (np.uint64, 2**64 - 1),
        (np.int64, -(2**63)),
    ],
)
def test_a_bad_index_is_named_and_nothing_is_written(name, dtype, value):
    def spoil(array):
        if array.dtype.kind == "i":
            array = array.astype(dtype)
            array[1, 2, 1] = value
        return array

    out = np.full_like(call(name), 7)
    for options in ({}, {"out": out}):
        with pytest.raises(IndexError, match=rf"\(1, 2, 1.*\) is {value}, .* less than (36|7)$"):
            call(name, spoil, **options)
    assert (out == 7).all()


@pytest.mark.parametrize("name", CALLS)
def test_every_axis_of_every_array_is_checked(name):
    """One cell less either changes the result's shape or is an error. It is never read past."""
    arguments, expected = CALLS[name], call(name)
    free = {
        ("conv_backward_bias", 0),
        ("max_unpool2d_backward", 0),
        ("three_interpolate", 0),
        ("group_points", 0),
        ("resize", 0),
        ("resize_backward", 0),
        ("grid_sample", 0),
        ("three_interpolate_backward_weight", 1),
    }
    for at, array in enumerate(arguments):
        for axis in range(getattr(array, "ndim", 0)):
            if (name, at) in free and (axis >= 2 or (name, axis) == ("conv_backward_bias", 0)):
                continue
            if (name, at, axis) in {
                ("farthest_point_sample", 0, 1),
                ("ball_query", 1, 1),
                ("resize_backward", 0, 1),
                ("take_along_axis_backward", 1, 0),  # one cell broadcasts
            }:
                continue
            shorter = [*arguments[:at], np.delete(array, 0, axis), *arguments[at + 1 :]]
            with pytest.raises(ValueError, match="expected"):
                getattr(gradops, name)(*shorter, out=np.empty_like(expected))


def test_results_keep_the_memory_order_of_their_source():
    for name in (
        "conv",
        "conv_backward_input",
        "replication_pad2d_backward",
        "max_unpool2d",
        "three_interpolate",
    ):
        assert np.moveaxis(call(name, channels_last), 1, -1).flags.c_contiguous
        assert call(name).flags.c_contiguous
    assert call("conv_backward_weights", channels_last).flags.c_contiguous


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("f2", "f4", "f4"),
        ("f4", "c8", "c8"),
        ("f8", "c8", "c16"),
        ("i1", "i1", "f8"),
        ("?", "f2", "f2"),
        ("i8", "f4", "f8"),
        (BFLOAT16, "f2", "f4"),
        (BFLOAT16, "f8", "f8"),
    ],
)
def test_mixed_dtypes_promote(first, second, result):
    g, x = G.astype(first), X.astype(second)
    exact = gradops.conv_backward_weights(g.astype(result), x.astype(result), 3)
    assert_exact(gradops.conv_backward_weights(g, x, 3), exact, np.dtype(result))


def test_the_input_may_stand_for_its_shape():
    for given in (X, X.tolist(), np.array(X.shape), list(X.shape)):
        result = gradops.conv_backward_input(G, W, given)
        np.testing.assert_array_equal(result, call("conv_backward_input"))
    result = gradops.conv_backward_input(G[:, :1].copy(), W[:1], channels_last(X))
    assert result.strides == channels_last(X).strides


def test_numpy_integers_and_arrays_are_arguments():
    result = gradops.conv_backward_weights(
        G,
        X,
        np.array([3, 3]),
        stride=np.int8(1),
        padding=np.zeros((2, 2), int),
        dilation=[np.int64(1), 1],
        groups=np.uint8(1),
        num_threads=np.int32(10**6),
    )
    np.testing.assert_array_equal(result, call("conv_backward_weights"))


def weights(grad_output=G, input=X, kernel_size=3, **options):
    return gradops.conv_backward_weights(grad_output, input, kernel_size, **options)


def pad_backward(shape, input, padding):
    return gradops.replication_pad2d_backward(np.ones(shape), input, padding)


ERRORS = [
    (
        lambda: weights(G[:1].astype("f8")),
        ValueError,
        "grad_output has shape (1, 3, 4, 4), expected (2, 3, 4, 4)",
    ),
    (lambda: weights(G[0]), ValueError, "grad_output has shape (3, 4, 4)"),
    (lambda: weights(G[0, 0], X[0, 0]), ValueError, "input has shape (6, 6), expected 3 to 5 axes"),
    (
        lambda: weights(input=X[..., :2], stride=2),
        ValueError,
        "kernel_size 3 with dilation 1 spans 3 cells",
    ),
    (lambda: weights(kernel_size=0), ValueError, "kernel_size is (0, 0), expected 1 or more"),
    (lambda: weights(kernel_size=(3,) * 4), ValueError, "kernel_size is (3, 3, 3, 3)"),
    (lambda: weights(bias=np.ones(2)), TypeError, "bias has type ndarray, expected True or False"),
    (lambda: weights(channels_last="no"), TypeError, "channels_last has type str"),
    (lambda: weights(per_sample=[1]), TypeError, "per_sample has type list"),
    (lambda: weights(accumulate=X), TypeError, "accumulate has type ndarray"),
    (lambda: gradops.conv(X, X, channels_last=X), TypeError, "channels_last has type ndarray"),
    (lambda: gradops.conv_backward_bias(X, channels_last=X), TypeError, "channels_last has type"),
    (lambda: gradops.max_pool2d(X, 2, ceil_mode=X), TypeError, "ceil_mode has type ndarray"),
    (lambda: weights(kernel_size=3.0), TypeError, "kernel_size is 3.0, expected an integer"),
    (
        lambda: weights(kernel_size=2**40, padding=2**40),
        ValueError,
        "expected fewer than 2**57 bytes",
    ),
    (lambda: weights(stride=-1), ValueError, "stride is (-1, -1)"),
    (
        lambda: weights(stride=(1, 1, 1)),
        ValueError,
        "stride is (1, 1, 1), expected one integer, or 2",
    ),
    (lambda: weights(stride=2**64), ValueError, "fit in 64 bits"),
    (lambda: weights(dilation=0), ValueError, "oneDNN's 0 is 1 here"),
    (lambda: weights(dilation=2**63 - 1), ValueError, "overflows"),
    (lambda: weights(padding=2**63 - 1), ValueError, "overflows"),
    (lambda: weights(padding=-(2**63)), ValueError, "overflows"),
    (lambda: weights(padding=[1, 2, 3, 4]), ValueError, "as in [(1, 2), (3, 4)]"),
    (lambda: weights(padding=[(1, 2, 3), 1]), ValueError, "(low, high) pair"),
    (
        lambda: weights(padding="causal"),
        ValueError,
        "padding is 'causal', expected one of 'valid', 'same', 'full'",
    ),
    (lambda: weights(groups=2), ValueError, "groups is 2, expected a positive divisor"),
    (lambda: weights(groups=0), ValueError, "groups is 0"),
    (lambda: weights(algorithm="strassen"), ValueError, "algorithm is 'strassen'"),
    (lambda: gradops.pad(X, 1, "edge"), ValueError, "pad_width is 1, which pads all 4 axes"),
    (lambda: gradops.pad(X, (1, 2), "edge"), ValueError, "as in [(1, 2), (1, 2)]"),
    (lambda: gradops.pad(X, (1, 1, 1, 1), "edge"), TypeError, "(1, 1, 1, 1), expected a seq"),
    (lambda: gradops.pad(X, None, "edge"), TypeError, "pad_width is None, expected an integer"),
    (lambda: gradops.conv(X[0, 0], W[0, 0]), ValueError, "needs batch and channel axes"),
    (lambda: gradops.max_pool2d(X[0, 0], 2, channels_last=True), ValueError, "and then channels"),
    (lambda: gradops.max_unpool2d(X, INDICES, 1, channels_last=True), IndexError, "channel axis"),
    (lambda: gradops.farthest_point_sample(WEIGHT, 2, start=-1), IndexError, "start at position"),
    (lambda: gradops.farthest_point_sample(WEIGHT, 2, start=2**63), IndexError, f"is {2**63},"),
    (lambda: gradops.farthest_point_sample(WEIGHT, 2, start=[0] * 9), ValueError, "start has sh"),
    (lambda: gradops.farthest_point_sample(WEIGHT, 2, start=0.5), TypeError, "start has dtype"),
    (lambda: gradops.pad(X, [(1, 1, 1)], "edge"), ValueError, "expected a (low, high) pair for"),
    (lambda: gradops.pad(X, [(1, 1)] * 5, "edge"), ValueError, "of which there are 4"),
    (lambda: gradops.pad(X, [(1, 1)] * 4, "edge"), ValueError, "pads 4 axes, expected at most 3"),
    (lambda: gradops.pad(X, [(1.5, 1)], "edge"), TypeError, "pad_width is 1.5"),
    (lambda: gradops.pad(X, [(1, 1)], "constant"), ValueError, "mode is 'constant', expected one"),
    (lambda: gradops.pad(X, [(-4, -4)], "wrap"), ValueError, "(-4, -4) does not fit axis 3"),
    (
        lambda: gradops.pad(X[:, :0], [(1, 1), (0, 0), (0, 0)], "wrap"),
        ValueError,
        "axis 1 of size 0",
    ),
    (lambda: gradops.pad_backward(X, [(4, 4)], "wrap"), ValueError, "expected no more cells than"),
    (
        lambda: gradops.farthest_point_sample(WEIGHT, 8),
        ValueError,
        "count is 8, expected at most the 7",
    ),
    (lambda: gradops.farthest_point_sample(WEIGHT[0], 2), ValueError, "(B, M, 3)"),
    (lambda: gradops.knn(WEIGHT, WEIGHT, -1), ValueError, "k is -1"),
    (lambda: gradops.knn(WEIGHT, VALUES, 2), ValueError, "source has shape (2, 4, 7)"),
    (lambda: gradops.ball_query(WEIGHT, WEIGHT, np.nan, 2), ValueError, "radius is nan"),
    (lambda: gradops.ball_query(WEIGHT, WEIGHT, "1", 2), TypeError, "radius is '1'"),
    (lambda: gradops.ball_query(WEIGHT, WEIGHT, 1, 2, min_radius=2), ValueError, "min_radius is 2"),
    (lambda: gradops.group_points(VALUES, IDX[:1]), ValueError, "idx has shape (1, 7, 3)"),
    (lambda: gradops.group_points_backward(X, IDX, 7), ValueError, "idx has shape (2, 7, 3)"),
    (lambda: weights(dtype=np.float64), TypeError, "dtype is float64, expected float32"),
    (lambda: weights(dtype=int), TypeError, "dtype is int64"),
    (lambda: weights(num_threads=0), ValueError, "num_threads is 0"),
    (lambda: weights(input=X.astype("m8[s]")), TypeError, "input has dtype timedelta64[s]"),
    (lambda: weights(input=None), TypeError, "input has dtype object"),
    (lambda: weights(input=[[1], [1, 2]]), ValueError, "input cannot be read"),
    (lambda: gradops.conv(X, W, np.ones(4)), ValueError, "bias has shape (4,), expected (3,)"),
    (
        lambda: gradops.conv(X, W[:, :3]),
        ValueError,
        "weight has shape (3, 3, 3, 3), expected (3, 4, 3, 3)",
    ),
    (lambda: gradops.conv(X, W, algorithm="fast"), ValueError, "algorithm is 'fast'"),
    (lambda: gradops.conv_backward_input(G, W, 6), TypeError, "input_shape is 6"),
    (
        lambda: gradops.conv_transpose(X, W),
        ValueError,
        "weight has shape (3, 4, 3, 3), expected (4,",
    ),
    (lambda: gradops.conv_transpose(G, W, output_padding=1), ValueError, "output_padding is 1"),
    (lambda: gradops.conv_transpose(G, W, padding=3), ValueError, "crops all 6 output cells"),
    (lambda: gradops.conv_transpose(G, W, stride=2**62), ValueError, "overflows 64 bits"),
    (lambda: gradops.conv_transpose(G, W, groups=2**62), ValueError, "expected a positive divisor"),
    (lambda: gradops.conv_transpose_backward_input(X, W, stride=0), ValueError, "stride is (0, 0)"),
    (
        lambda: gradops.conv_transpose_backward_input(X, W, stride=2),
        ValueError,
        "grad_output has 6 cells on spatial axis 0, expected a multiple of the stride 2, plus 1",
    ),
    (lambda: gradops.conv(X, W, padding=2**22), MemoryError, "allocate"),
    (lambda: gradops.conv_backward_input(G, W, (2, 4, -6, 6)), ValueError, "input_shape is -6"),
    (
        lambda: pad_backward((2, 0, 6, 8), (2, 2, 4, 4), (2, 2, 1, 1)),
        ValueError,
        "expected (2, 2, 6, 8)",
    ),
    (
        lambda: pad_backward((1, 2, 6, 8), (2, 2, 4, 4), (2, 2, 1, 1)),
        ValueError,
        "expected (2, 2, 6, 8)",
    ),
    (
        lambda: pad_backward((1, 1, 4, 4), (1, 1, 4, 4), 2**63 - 1),
        ValueError,
        "padding (9223372036854775807",
    ),
    (lambda: pad_backward((4, 4), (4, 4), (1, 1)), ValueError, "(left, right, top, bottom)"),
    (lambda: pad_backward((4,), (4,), 0), ValueError, "expected (..., H, W)"),
    (
        lambda: gradops.replication_pad1d(X, (-4, -3)),
        ValueError,
        "padding (-4, -3) does not fit axis 3 of size 6",
    ),
    (lambda: gradops.replication_pad1d(np.ones(0), 1), ValueError, "a cell to replicate"),
    (lambda: gradops.replication_pad2d(X, 2**40), ValueError, "too large"),
    (lambda: gradops.max_pool2d(X, 2, padding=2), ValueError, "half the kernel_size"),
    (lambda: gradops.max_pool2d(X, 7), ValueError, "spans 7 cells"),
    (
        lambda: gradops.max_pool1d([1.0], 2, padding=1, dilation=2),
        ValueError,
        "a cell in each window",
    ),
    (
        lambda: gradops.max_pool2d(X * 1j, 2),
        TypeError,
        "input has dtype complex64, expected a real dtype",
    ),
    (lambda: gradops.max_unpool2d_backward(X, X), TypeError, "indices has dtype float32"),
    (
        lambda: gradops.max_unpool2d_backward(X, INDICES, output_size=(6, 5)),
        ValueError,
        "output_size is (6, 5)",
    ),
    (lambda: gradops.max_unpool2d_backward(X, INDICES, stride=0), ValueError, "stride is 0"),
    (
        lambda: gradops.max_unpool2d_backward(X, INDICES, padding=(0, -1)),
        ValueError,
        "padding is (0, -1)",
    ),
    (
        lambda: gradops.max_unpool2d_backward(X, INDICES, duplicates="first"),
        ValueError,
        "duplicates is 'first'",
    ),
    (lambda: gradops.max_unpool1d([1.0], [0], 0), IndexError, "less than 0"),
    (
        lambda: gradops.three_interpolate(VALUES, IDX, WEIGHT * 1j),
        TypeError,
        "weight has dtype complex64",
    ),
    (lambda: gradops.three_interpolate(VALUES[0], IDX, WEIGHT), ValueError, "expected (B, C, M)"),
    (lambda: gradops.three_interpolate_backward(VALUES, IDX, WEIGHT, -1), ValueError, "m is -1"),
    (lambda: gradops.three_interpolate_backward(VALUES, IDX, WEIGHT, 0), IndexError, "less than 0"),
    (
        lambda: gradops.three_nn(WEIGHT, WEIGHT[:1]),
        ValueError,
        "source has shape (1, 7, 3), expected (2, 7, 3)",
    ),
    (
        lambda: gradops.three_nn(VALUES, WEIGHT),
        ValueError,
        "target has shape (2, 4, 7), expected (2, 4, 3)",
    ),
]


@pytest.mark.parametrize(("function", "error", "message"), ERRORS, ids=[row[2] for row in ERRORS])
def test_errors_name_the_cause(function, error, message):
    with pytest.raises(error, match=re.escape(message)):
        function()


@pytest.mark.skipif(np.longdouble().itemsize == 8, reason="it is float64 here")
def test_long_double_is_refused():
    with pytest.raises(TypeError, match="input has dtype float128"):
        weights(input=X.astype(np.longdouble))


def test_numpy_is_the_only_import():
    code = (
        "import sys, gradops; print(*{'torch', 'ml_dtypes', 'scipy', 'Cython'} & set(sys.modules))"
    )
    assert not run_python(code).strip()
