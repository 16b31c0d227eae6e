"""The NumPy interface beside PyTorch: against its results in float64, and on its tensors."""

import numpy as np
import pytest
from support import BFLOAT16, ROOT, assert_exact, pick, random_layer, run_python

import gradops

torch = pytest.importorskip("torch")

functional = torch.nn.functional
assert_close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore:.*(padding='same'|torch.jit)")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("seed", range(30))
def test_convolutions_match(seed):
    layer = random_layer(np.random.default_rng(seed))
    pads = [pad for pair in layer.padding[::-1] for pad in pair]
    dtype = torch.complex128 if seed % 3 == 0 else torch.float64
    x, w, b = (
        torch.randn(s, dtype=dtype, requires_grad=True)
        for s in (layer.input_shape, layer.weight_shape, layer.outputs)
    )
    grown = functional.pad(
        functional.pad(x, [max(pad, 0) for pad in pads]), [min(pad, 0) for pad in pads]
    )
    y = getattr(functional, f"conv{len(layer.size)}d")(
        grown, w, b, layer.stride, 0, layer.dilation, layer.groups
    )
    g = torch.randn_like(y)
    ours = (
        gradops.conv(x.detach(), w.detach(), b.detach(), **layer.geometry),
        gradops.conv_backward_input(g, w.detach(), x.shape, **layer.geometry),
        *gradops.conv_backward_weights(g, x.detach(), layer.kernel, **layer.geometry, bias=True),
    )
    assert_close(tuple(map(torch.from_numpy, ours)), (y, *torch.autograd.grad(y, (x, w, b), g)))


@pytest.mark.parametrize("seed", range(30))
def test_transposed_convolutions_match(seed):
    rng = np.random.default_rng(seed)
    axes, groups, stride, dilation = (pick(rng, [1, 2, 3]) for _ in range(4))
    options = {"stride": stride, "dilation": dilation, "groups": groups, "padding": seed % 3}
    options["output_padding"] = int(rng.integers(max(stride, dilation)))
    shapes = (2, 2 * groups, *[6] * axes), (2 * groups, 3, *rng.integers(2, 5, axes)), 3 * groups
    x, w, b = (torch.randn(s, dtype=torch.complex128, requires_grad=True) for s in shapes)
    y = getattr(functional, f"conv_transpose{axes}d")(x, w, b, **options)
    g = torch.randn_like(y)
    ours = (
        gradops.conv_transpose(x.detach(), w.detach(), b.detach(), **options),
        gradops.conv_transpose_backward_input(g, w.detach(), **options),
        *gradops.conv_transpose_backward_weights(g, x.detach(), w.shape[2:], **options, bias=True),
    )
    assert_close(tuple(map(torch.from_numpy, ours)), (y, *torch.autograd.grad(y, (x, w, b), g)))


@pytest.mark.parametrize("seed", range(40))
def test_pooling_and_padding_match(seed):
    rng = np.random.default_rng(seed)
    axes, kernel = pick(rng, [1, 2, 3]), pick(rng, [2, 3, 4])
    options = {
        "stride": pick(rng, [1, 2, 3]),
        "padding": pick(rng, [0, 1]),
        "dilation": pick(rng, [1, 2]),
        "ceil_mode": seed % 2 == 0,
    }
    x = torch.randint(4, (2, 9, *rng.integers(8, 13, axes))).double()
    x[torch.rand_like(x) < 0.02] = torch.nan
    y, indices = getattr(functional, f"max_pool{axes}d")(
        x.requires_grad_(), kernel, **options, return_indices=True
    )
    np.testing.assert_equal(
        getattr(gradops, f"max_pool{axes}d")(x.detach(), kernel, **options),
        (y.detach().numpy(), indices.numpy()),
    )
    g = torch.randn_like(y)
    assert_close(
        torch.from_numpy(getattr(gradops, f"max_pool{axes}d_backward")(g, indices, x)),
        *torch.autograd.grad(y, x, g),
    )

    pads = rng.integers(-2, 14, 2 * axes).tolist()
    y = functional.pad(x, pads, "replicate")
    np.testing.assert_equal(
        getattr(gradops, f"replication_pad{axes}d")(x.detach(), pads), y.detach().numpy()
    )
    g = torch.randn_like(y)
    assert_close(
        torch.from_numpy(getattr(gradops, f"replication_pad{axes}d_backward")(g, x, pads)),
        *torch.autograd.grad(y, x, g),
    )


def test_tensors_are_arrays():
    ones = torch.ones(2, 1, 4, dtype=torch.bfloat16)
    assert_exact(gradops.conv_backward_bias(ones), [8], BFLOAT16)
    out = torch.zeros(1)
    assert gradops.conv_backward_bias(ones.float(), out=out) is out
    assert out.item() == 8
    with pytest.raises(TypeError, match="grad_output cannot be read as a CPU array"):
        gradops.conv_backward_bias(ones.float().requires_grad_())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_a_tensor_is_written_as_out(dtype):
    out = torch.ones(4, dtype=dtype)[::2]
    gradops.conv_backward_bias(torch.ones(3, 2, 4, dtype=dtype), out=out, accumulate=True)
    assert out.tolist() == [13, 13]


def test_lazy_tensors_have_their_values():
    tensor = torch.tensor([[[1 + 2j, 1 + 3j]]])
    assert gradops.conv_backward_bias(tensor.conj().imag) == -5
    assert gradops.conv_backward_bias(tensor.conj()) == 2 - 5j
    with pytest.raises(TypeError, match="no memory of its own"):
        gradops.conv_backward_bias(torch._efficientzerotensor(1, 1, 9))
    with pytest.raises(ValueError, match="out is a lazily negated"):
        gradops.conv_backward_bias(tensor.real, out=tensor.conj().imag[0, 0, :1])


@pytest.mark.filterwarnings("ignore")
def test_tensors_without_their_values_are_refused():
    ones = torch.ones(1, 1, 2)
    fake = torch._subclasses.FakeTensorMode().from_tensor(ones)
    for tensor in (torch.masked.masked_tensor(ones, ones > 1), ones.to("meta"), fake):
        with pytest.raises(TypeError, match="grad_output cannot be read as a CPU array"):
            gradops.conv_backward_bias(tensor)


@pytest.mark.parametrize("imports", ["torch, gradops", "gradops, torch"])
def test_either_may_be_imported_first(imports):
    program = str(ROOT / "tests/fork_program.py")
    run_python(f"import {imports}, runpy; runpy.run_path({program!r})")


def test_without_pytorch_the_import_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None\n"
    code += "try: import gradops.torch\nexcept ImportError as e: print(e)"
    assert "pip install" in run_python(code)
