"""The transposed convolution, as the input gradient of the layer that it reverses."""

import numpy as np
import pytest
import reference
from conv_support import (
    STRIDED,
    tensors,
)
from reference import Layer, wide
from support import (
    FLOATS,
    assert_exact,
    error_of,
    normal,
    pick,
    random_layer,
    relaid,
    small_integers,
)

import gradops


def reversing(layer):
    """The geometry that takes the layer's output back to the whole of its input."""
    extra = [(size + sum(pad) - d * (k - 1) - 1) % s for size, k, s, pad, d in layer.axes]
    return {**layer.geometry, "output_padding": extra}


def definitions(layer, x, g, w, per_sample=False):
    return (
        reference.conv_backward_input(layer, x, wide(w).conj()),
        reference.conv(layer, g, wide(w).conj()),
        reference.conv_backward_weights(layer, x, g, per_sample).conj(),
    )


@pytest.mark.parametrize("seed", range(150))
def test_all_three_passes_are_exact(seed):
    rng = np.random.default_rng(seed)
    layer, dtype, per_sample = random_layer(rng), pick(rng, FLOATS), seed % 4 == 0
    x, g, w = (relaid(rng, array) for array in tensors(rng, layer, dtype))
    bias, options = small_integers(rng, layer.inputs, dtype), reversing(layer)
    output, grad_input, grad_weight = definitions(layer, x, g, w, per_sample)
    assert_exact(gradops.conv_transpose(x, w, **options), output, dtype)
    output += wide(bias).reshape(-1, *[1] * len(layer.size))
    assert_exact(gradops.conv_transpose(x, w, bias, **options), output, dtype)
    result = gradops.conv_transpose_backward_input(g, w, **options, out=x.copy(), accumulate=True)
    assert_exact(result, grad_input + wide(x), dtype)
    results = gradops.conv_transpose_backward_weights(
        g, x, layer.kernel, **options, bias=True, per_sample=per_sample, algorithm="direct"
    )
    assert_exact(results[0], grad_weight, dtype)
    assert_exact(results[1], wide(g).sum((0,) * (not per_sample) + (*range(2, g.ndim),)), dtype)


@pytest.mark.parametrize("name", STRIDED)
@pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd"])
@pytest.mark.parametrize("batch", [slice(None), 0])
def test_every_algorithm_in_keras_s_order_of_axes(name, algorithm, batch):
    layer = STRIDED[name]
    x, g, w = tensors(np.random.default_rng(0), layer, np.complex64, normal)
    x[1:] *= batch != 0
    exact = definitions(layer, x, g, w)
    x, g, output, grad_input = (np.moveaxis(a, 1, -1)[batch] for a in (x, g, *exact[:2]))
    w, grad_weight = (np.moveaxis(a, (0, 1), (-1, -2)) for a in (w, exact[2]))
    options = {**reversing(layer), "algorithm": algorithm, "channels_last": True}
    assert error_of(gradops.conv_transpose(x, w, **options), output) < 1e-5
    assert error_of(gradops.conv_transpose_backward_input(g, w, **options), grad_input) < 1e-5
    result = gradops.conv_transpose_backward_weights(g, x, layer.kernel, **options)
    assert error_of(result, grad_weight) < 5e-6


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "padding", "pads"),
    [
        (3, 2, 1, "same", (0, 1)),
        (5, 1, 2, "same", (4, 4)),
        (2, 4, 1, "same", (0, -2)),
        (3, 2, 2, "full", (4, 4)),
        (3, 2, 1, "valid", (0, 0)),
    ],
)
def test_named_paddings(kernel, stride, dilation, padding, pads):
    size = 6 * stride - sum(pads) + dilation * (kernel - 1) + 1
    assert padding != "same" or size == 7 * stride
    layer = Layer(2, 3, 4, (size,), (kernel,), (stride,), (pads,), (dilation,))
    x, g, w = tensors(np.random.default_rng(0), layer, np.float32)
    options = {"stride": stride, "dilation": dilation, "padding": padding}
    results = (
        gradops.conv_transpose(x, w, **options),
        gradops.conv_transpose_backward_input(g, w, **options),
        gradops.conv_transpose_backward_weights(g, x, kernel, **options, algorithm="direct"),
    )
    np.testing.assert_equal(results, definitions(layer, x, g, w))


def test_known_values_and_empty_axes():
    result = gradops.conv_transpose([[[1, 2]]], [[[1, 10]]], [100], stride=3, output_padding=2)
    assert result.tolist() == [[[101, 110, 100, 102, 120, 100, 100]]]
    result = gradops.conv_transpose(np.ones((2, 0, 3)), np.ones((0, 1, 2)), [5], stride=2)
    assert result.tolist() == [[[5] * 6]] * 2
    assert gradops.conv_transpose(np.ones((0, 2, 3)), np.ones((2, 1, 2))).shape == (0, 1, 4)


@pytest.mark.parametrize("huge", [10**6, 2**40, 2**60])
def test_cost_does_not_follow_the_stride_or_dilation(huge):
    x, w = np.float32([[[1, 2, 3]]]), np.float32([[[1, 10, 100]]])
    assert gradops.conv_transpose(x, w, stride=huge, padding=huge).tolist() == [[[2, 20, 200]]]
    assert gradops.conv_transpose(x, w, dilation=huge, padding=huge).tolist() == [[[10, 20, 30]]]
