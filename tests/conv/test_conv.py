"""The values of the convolution and its gradients."""

import numpy as np
import pytest
import reference
from conv_support import LARGE, between_guard_pages, has_winograd, tensors
from reference import Layer, wide
from support import (
    BFLOAT16,
    FLOATS,
    assert_exact,
    channels_last,
    error_of,
    normal,
    pick,
    random_layer,
    relaid,
    small_integers,
)

import gradops


def weights(layer, grad_output, input, **options):
    return gradops.conv_backward_weights(
        grad_output, input, layer.kernel, **layer.geometry, **options
    )


@pytest.mark.parametrize("seed", range(250))
def test_direct_weight_gradient_is_exact(seed):
    rng = np.random.default_rng(seed)
    layer, dtype, per_sample = random_layer(rng), pick(rng, FLOATS), seed % 4 == 0
    grad_output, input, _ = tensors(rng, layer, dtype)
    exact = reference.conv_backward_weights(layer, grad_output, input, per_sample)
    exact_bias = wide(grad_output).sum((*([] if per_sample else [0]), *range(2, input.ndim)))
    options = {"algorithm": "direct", "bias": True, "per_sample": per_sample}
    if seed % 3 == 0:
        old = small_integers(rng, exact.shape, dtype), small_integers(rng, exact_bias.shape, dtype)
        options |= {"out": (relaid(rng, old[0]), relaid(rng, old[1])), "accumulate": True}
        exact, exact_bias = exact + wide(old[0]), exact_bias + wide(old[1])
    weight, bias = weights(layer, relaid(rng, grad_output), relaid(rng, input), **options)
    assert_exact(weight, exact, dtype)
    assert_exact(bias, exact_bias, dtype)


@pytest.mark.parametrize("seed", range(150))
def test_3x3_stencils_are_exact_and_keep_a_nan_to_its_filters(seed):
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = pick(rng, [(1, 1, 1), (1, 11, 1), (1, 2, 3), (5, 1, 2), (77, 1, 1)])
    padding = [pick(rng, [(0, 0), (1, 1), (1, 1), (-2, 5), (40, -1), (3, 300)]) for _ in range(2)]
    size = [pick(rng, [7, 16, 29, 29 if groups > 1 else 290]) for _ in range(2)]
    if groups > 5:
        padding = [(low, min(high, 9)) for low, high in padding]
    shape = pick(rng, [1, 3]), groups * inputs, groups * outputs, tuple(size), (3, 3)
    layer = Layer(*shape, padding=tuple(padding), groups=groups)
    dtype, per_sample = pick(rng, FLOATS[:2]), seed % 4 == 0
    arrays = tensors(rng, layer, dtype)[:2]
    old = small_integers(rng, (layer.samples,) * per_sample + layer.weight_shape, dtype)
    exact = reference.conv_backward_weights(layer, *arrays, per_sample) + old
    options = {"algorithm": "direct", "per_sample": per_sample, "accumulate": True}
    for given in (arrays, [relaid(rng, array) for array in arrays]):
        assert_exact(weights(layer, *given, out=old.copy(), **options), exact, dtype)

    array = pick(rng, arrays)
    array[(0, rng.integers(array.shape[1]), pick(rng, [0, 3, -1]), pick(rng, [0, 3, -1]))] = np.nan
    reached = np.isnan(reference.conv_backward_weights(layer, *arrays))
    spoiled = np.isnan(weights(layer, *arrays, algorithm="direct"))
    assert spoiled[reached].all()
    if array is arrays[1]:
        np.testing.assert_array_equal(spoiled.any((2, 3)), reached.any((2, 3)))
    else:  # times the padding's zeros too
        channel = np.isnan(array).any((0, 2, 3))
        assert spoiled[channel].all()
        assert not spoiled[~channel].any()


@pytest.mark.parametrize("kernel", [3, 8, 40])
def test_a_nan_does_not_spread_over_a_3x3_activation(kernel):
    weight = np.ones((1, 1, kernel, kernel), np.float32)
    larger = np.ones((1, 1, kernel + 2, kernel + 2), np.float32)
    larger[..., 0, 0] = np.nan
    expected = np.full((1, 1, 3, 3), kernel**2, np.float32)
    expected[..., 0, 0] = np.nan
    np.testing.assert_array_equal(gradops.conv(larger, weight), expected)
    result = gradops.conv_backward_input(larger, weight, expected.shape, padding=kernel - 1)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("pads", [(0, 0), (1, 1), (200, 1), (1, 200)])
def test_3x3_stencils_load_nothing_outside_the_input(pads):
    layer = Layer(1024, 1, 1, (4, 16), (3, 3), padding=((1, 1), pads))
    grad_output, input, _ = tensors(np.random.default_rng(0), layer, np.float32)
    result = weights(layer, grad_output, between_guard_pages(input), algorithm="direct")
    assert_exact(result, reference.conv_backward_weights(layer, grad_output, input), np.float32)


@pytest.mark.parametrize("seed", range(200))
def test_winograd_is_within_its_bound(seed):
    rng = np.random.default_rng(seed)
    layer, dtype, per_sample = random_layer(rng, winograd=True), pick(rng, FLOATS), seed % 5 == 0
    grad_output, input, _ = tensors(rng, layer, dtype, normal)
    result = weights(
        layer,
        relaid(rng, grad_output),
        relaid(rng, input),
        algorithm="winograd",
        per_sample=per_sample,
        dtype=np.float32 if dtype.itemsize == 2 else None,
    )
    exact = reference.conv_backward_weights(layer, grad_output, input, per_sample)
    assert error_of(result, exact) <= (1e-13 if result.real.itemsize == 8 else 5e-6)


@pytest.mark.parametrize("seed", range(200))
def test_forward_and_input_gradient_are_exact(seed):
    rng = np.random.default_rng(seed)
    layer, dtype = random_layer(rng), pick(rng, FLOATS)
    grad_output, input, weight = tensors(rng, layer, dtype)
    bias = small_integers(rng, layer.outputs, dtype) if seed % 2 else None
    exact = reference.conv(layer, input, weight)
    if bias is not None:
        exact += wide(bias).reshape(-1, *[1] * len(layer.size))
    assert_exact(
        gradops.conv(relaid(rng, input), relaid(rng, weight), bias, **layer.geometry), exact, dtype
    )

    out, accumulate = relaid(rng, input), seed % 3 == 0
    gradops.conv_backward_input(
        relaid(rng, grad_output),
        relaid(rng, weight),
        input.shape,
        **layer.geometry,
        out=out,
        accumulate=accumulate,
    )
    exact = reference.conv_backward_input(layer, grad_output, weight)
    assert_exact(out, exact + accumulate * wide(input), dtype)


@pytest.mark.parametrize("seed", range(20))
def test_gradients_are_adjoint_to_the_convolution(seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(rng)
    grad_output, input, weight = tensors(rng, layer, np.complex128)
    product = np.vdot(grad_output, gradops.conv(input, weight, **layer.geometry))
    assert np.vdot(weights(layer, grad_output, input, algorithm="direct"), weight) == product
    assert (
        np.vdot(
            gradops.conv_backward_input(grad_output, weight, input.shape, **layer.geometry), input
        )
        == product
    )


@pytest.mark.parametrize("name", LARGE)
def test_large_layers_are_accurate_and_the_same_on_any_threads(name):
    layer = LARGE[name]
    grad_output, input, weight = tensors(np.random.default_rng(0), layer, np.float32, normal)
    exact = reference.conv_backward_weights(layer, grad_output, input)
    checks = [
        (lambda g, x, **o: weights(layer, g, x, algorithm="direct", **o), exact, 2e-6),
        (
            lambda _, x, **o: gradops.conv(x, weight, **layer.geometry, **o),
            reference.conv(layer, input, weight),
            2e-6,
        ),
        (
            lambda g, x, **o: gradops.conv_backward_input(
                g, weight, x.shape, **layer.geometry, **o
            ),
            reference.conv_backward_input(layer, grad_output, weight),
            2e-6,
        ),
    ]
    if has_winograd(layer):
        checks.append(
            (lambda g, x, **o: weights(layer, g, x, algorithm="winograd", **o), exact, 5e-6)
        )
    for operator, expected, bound in checks:
        serial = operator(grad_output, input, num_threads=1)
        assert error_of(serial, expected) <= bound
        for threads in (2, 3, 16):
            np.testing.assert_array_equal(operator(grad_output, input, num_threads=threads), serial)
        interleaved = channels_last(grad_output), channels_last(input)
        serial = operator(*interleaved, num_threads=1)
        assert error_of(serial, expected) <= bound
        np.testing.assert_array_equal(operator(*interleaved, num_threads=5), serial)


@pytest.mark.parametrize("seed", range(20))
def test_channels_last_and_unbatched_spellings(seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(rng)
    grad_output, input, weight = tensors(rng, layer, np.float32)
    last, batch = seed % 2 == 0, seed % 4 < 2
    if not batch:
        grad_output[1:] = 0

    def activation(array):
        return (np.moveaxis(array, 1, -1) if last else array)[slice(None) if batch else 0]

    def kernel(array):
        return np.moveaxis(array, (0, 1), (-1, -2)) if last else array

    g, x, w, options = (
        activation(grad_output),
        activation(input),
        kernel(weight),
        {"channels_last": last},
    )
    result = weights(layer, g, x, algorithm="direct", **options)
    assert result.flags.c_contiguous
    assert_exact(
        result, kernel(reference.conv_backward_weights(layer, grad_output, input)), np.float32
    )
    result = gradops.conv(x, w, **layer.geometry, **options)
    assert_exact(result, activation(reference.conv(layer, input, weight)), np.float32)
    result = gradops.conv_backward_input(g, w, x.shape, **layer.geometry, **options)
    assert_exact(
        result, activation(reference.conv_backward_input(layer, grad_output, weight)), np.float32
    )
    if batch:
        exact = wide(grad_output).sum((0, *range(2, input.ndim)))
        assert_exact(gradops.conv_backward_bias(g, **options), exact, np.float32)


@pytest.mark.parametrize("seed", range(60))
def test_a_nan_reaches_its_own_filters_and_no_others(seed):
    rng = np.random.default_rng(seed)
    algorithm = pick(rng, ["direct", "winograd"])
    layer = random_layer(rng, algorithm == "winograd")
    grad_output, input, weight = tensors(rng, layer, np.float32)
    unread = (
        reference.conv_backward_input(layer, np.ones_like(grad_output), np.ones_like(weight)) == 0
    )
    input[unread] = np.nan
    assert np.isfinite(weights(layer, grad_output, input, algorithm=algorithm)).all()

    cell = tuple(rng.integers(input.shape))
    input[cell] = pick(rng, [np.nan, np.inf])
    with np.errstate(invalid="ignore"):
        reached = ~np.isfinite(reference.conv_backward_weights(layer, grad_output, input))
    spoiled = ~np.isfinite(weights(layer, grad_output, input, algorithm=algorithm))
    taps = tuple(range(2, input.ndim))
    assert spoiled[reached].all()
    np.testing.assert_array_equal(spoiled.any(taps), reached.any(taps))


@pytest.mark.parametrize("huge", [10**6, 2**40, 2**60])
def test_cost_does_not_follow_the_stride_dilation_or_padding(huge):
    rng = np.random.default_rng(0)
    for layer in (
        Layer(2, 3, 4, (9, 9), (3, 3), (huge, huge)),
        Layer(2, 3, 4, (9, 9), (3, 3), (huge, 1), ((huge, huge), (1, 1))),
        Layer(2, 3, 4, (9, 9), (3, 3), None, ((huge, huge),) * 2, (huge, huge)),
        Layer(2, 3, 4, (9, 9), (3, 3), None, ((huge, -huge), (-huge, huge))),
        Layer(2, 16, 16, (9,), (3,), (huge,), ((2 * huge, 2 * huge),), (huge - 1,), groups=16),
    ):
        grad_output, input, weight = tensors(rng, layer, np.float64)
        exact = reference.conv_backward_weights(layer, grad_output, input)
        assert error_of(weights(layer, grad_output, input), exact) < 1e-13
        assert_exact(
            gradops.conv(input, weight, **layer.geometry),
            reference.conv(layer, input, weight),
            np.float64,
        )
        result = gradops.conv_backward_input(grad_output, weight, input.shape, **layer.geometry)
        assert_exact(result, reference.conv_backward_input(layer, grad_output, weight), np.float64)


def test_half_sums_do_not_stall():
    ones = np.ones((512, 1, 3, 3), BFLOAT16)
    assert_exact(
        gradops.conv_backward_weights(ones[:, :, :1, :1], ones, 3),
        np.full((1, 1, 3, 3), 512),
        BFLOAT16,
    )


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_every_half_value_converts_and_rounds_as_in_numpy(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(1, 1, -1)
    for factor in (1, 1.5, 0.3, 300):
        weight = np.full((9, 1, 1), factor, dtype)
        with np.errstate(all="ignore"):
            exact = (values.astype(np.float32) * weight.astype(np.float32)[:, 0]).astype(dtype)
            for input in (values, values.repeat(3, -1)[..., ::3]):
                out = np.empty((1, 9, 3 * 2**16), dtype)[..., ::3]
                assert_exact(gradops.conv(input, weight), exact, dtype)
                assert_exact(gradops.conv(input, weight, out=out), exact, dtype)


def test_long_sums_do_not_drift():
    input = np.ones((16, 1, 512, 512), np.float32)
    grad_output = np.full_like(input, 0.1)
    for result in (
        *gradops.conv_backward_weights(grad_output, input, 1, bias=True),
        gradops.conv_backward_weights(grad_output, input, 3, padding=1, algorithm="winograd")[
            ..., 1, 1
        ],
        gradops.conv_backward_weights(grad_output, input, 3, padding=1)[..., 1, 1],
        gradops.conv(input.reshape(1, -1, 1), grad_output.reshape(1, -1, 1)),
        gradops.conv_backward_input(
            grad_output.reshape(1, -1, 1), input.reshape(-1, 1, 1), (1, 1, 1)
        ),
    ):
        np.testing.assert_allclose(result, 419430.4, rtol=1e-4)


def test_known_values():
    ones = np.ones((1, 24, 6, 6), np.float32)
    result = gradops.conv_backward_weights(
        ones[..., :3, :3], ones, 3, stride=2, padding=1, groups=24
    )
    assert result.tolist() == [[[[4, 6, 6], [6, 9, 9], [6, 9, 9]]]] * 24
    result = gradops.conv_backward_weights(
        np.arange(12).reshape(2, 2, 3), np.arange(16).reshape(2, 2, 4), 2, groups=2
    )
    assert_exact(result, [[[196, 220]], [[454, 496]]], np.float64)
    assert gradops.conv_backward_weights([[[3 + 4j]]], [[[1 + 2j]]], 1) == 11 - 2j
    assert gradops.conv_backward_weights(
        np.ones((1, 1, 4)), [[[1, 2, 3, 4]]], 2, padding="same"
    ).tolist() == [[[10, 9]]]


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "dilation", "pads"),
    [(7, 4, 2, 1, (1, 2)), (8, 3, 2, 3, (2, 3)), (8, 1, 3, 1, (0, 0))],
)
def test_same_padding(size, kernel, stride, dilation, pads):
    layer = Layer(2, 3, 4, (size,), (kernel,), (stride,), (pads,), (dilation,))
    _, input, weight = tensors(np.random.default_rng(0), layer, np.float32)
    result = gradops.conv(input, weight, stride=stride, dilation=dilation, padding="same")
    assert_exact(result, reference.conv(layer, input, weight), np.float32)


def test_full_padding_and_a_flipped_kernel_are_a_true_convolution():
    rng = np.random.default_rng(0)
    signal, kernel = small_integers(rng, 40), small_integers(rng, 70)
    result = gradops.conv(signal[None, None], kernel[None, None, ::-1], padding="full")
    assert_exact(result[0, 0], np.convolve(signal, kernel), np.float32)
    plan = gradops.ConvPlan((1, 1, 5, 5), 1, (2, 3), dilation=(3, 2), padding="full")
    assert plan.output_shape == (1, 1, 8, 9)
    assert eval(repr(plan), vars(gradops)).output_shape == (1, 1, 8, 9)


@pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd"])
@pytest.mark.parametrize(
    ("samples", "inputs", "outputs", "size"),
    [(0, 2, 3, 5), (2, 0, 3, 5), (2, 2, 0, 5), (2, 2, 3, 0)],
)
def test_empty_axes(samples, inputs, outputs, size, algorithm):
    layer = Layer(samples, inputs, outputs, (size, 5), (3, 3), None, ((2, 2), (0, 0)))
    grad_output, input, weight = tensors(np.random.default_rng(0), layer, np.complex64)
    out = np.ones_like(weight), np.ones(outputs, np.complex64)
    weights(layer, grad_output, input, bias=True, algorithm=algorithm, out=out)
    assert not out[0].any()
    assert_exact(out[1], grad_output.sum((0, 2, 3)), np.complex64)
    result = gradops.conv(input, weight, out[1], **layer.geometry)
    assert_exact(result, np.broadcast_to(out[1][:, None, None], grad_output.shape), np.complex64)
    assert not gradops.conv_backward_input(
        grad_output, weight, input.shape, **layer.geometry, out=input
    ).any()
