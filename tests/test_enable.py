"""gradops as the kernel of PyTorch's own operators. Each check is against plain PyTorch."""

import copy
import itertools
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import pick, run, run_python

torch = pytest.importorskip("torch")
from gradops.torch import _internals, _recipe, accelerate, disable, enable, report  # noqa: E402

nn, functional, aten = torch.nn, torch.nn.functional, torch.ops.aten
assert_close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore")
BOTH = {"convolution", "convolution_backward"}


@pytest.fixture(autouse=True)
def _reset():
    torch.manual_seed(0)
    yield
    disable()


def network(dtype=torch.float64):
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, padding_mode="replicate"),
        nn.Tanh(),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 3, 4, 2, 1),
    ).to(dtype)


def images(dtype=torch.float64):
    return torch.randn(3, 2, 8, 8, dtype=dtype, generator=torch.Generator().manual_seed(1))


def gradients(model, input):
    output = model(input)
    return output, torch.autograd.grad(output.square().sum(), [*model.parameters()])


def assert_same(work, ran=BOTH, always=False, **tolerance):
    """Does the work with and without gradops, and returns the report."""
    torch.manual_seed(0)
    expected = work()
    torch.manual_seed(0)
    with enable(always=always):
        assert_close(work(), expected, **tolerance)
    assert ran <= set(report().ran)
    return report()


def relaid(rng, shape, dtype):
    """Contiguous, channels-last, transposed or expanded."""
    tensor, axis = torch.randn(shape, dtype=dtype), int(rng.integers(len(shape)))
    return pick(
        rng,
        [
            tensor,
            tensor.movedim(1, -1).contiguous().movedim(-1, 1),
            tensor.mT.contiguous().mT,
            tensor.narrow(axis, 0, 1).expand(shape),
        ],
    )


def assert_same_call(name, *arguments):
    """Values, dtypes and strides. Returns the result."""
    expected = getattr(aten, name)(*arguments)
    with enable(always=True):
        result = getattr(aten, name)(*arguments)
    assert report().ran == {name: 1}
    assert_close(result, expected, rtol=1e-4, atol=1e-4)
    for pair in zip(*(r if isinstance(r, tuple) else [r] for r in (result, expected)), strict=True):
        ours, theirs = (
            [s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1] for t in pair
        )
        assert ours == theirs
    return result


@pytest.mark.parametrize("seed", range(150))
def test_convolutions_have_pytorch_s_values_and_memory_order(seed):
    rng = np.random.default_rng(seed)
    axes, groups, transposed = pick(rng, [1, 2, 2, 3]), pick(rng, [1, 1, 2]), seed % 3 == 0
    dtype, inputs, outputs = pick(rng, [torch.float32, torch.float64]), *rng.choice([1, 3], 2)
    size, kernel = rng.choice([1, 6], axes), rng.choice([1, 3], axes)
    x = relaid(rng, (pick(rng, [1, 2]), groups * inputs, *size), dtype)
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    w, bias = relaid(rng, (*channels, *kernel), dtype), torch.randn(groups * outputs, dtype=dtype)
    stride, padding = [pick(rng, [1, 2])], (kernel // 2).tolist()
    geometry = stride, padding, [1], transposed, [(stride[0] - 1) * transposed], groups
    y = assert_same_call("convolution", x, w, pick(rng, [bias, None]), *geometry)
    g = relaid(rng, y.shape, dtype)
    assert_same_call("convolution_backward", g, x, w, [len(bias)], *geometry, [True] * 3)


@pytest.mark.parametrize("seed", range(60))
def test_padding_and_pooling_have_them_too(seed):
    rng = np.random.default_rng(seed)
    axes = pick(rng, [1, 2, 3])
    x = relaid(rng, (2, pick(rng, [1, 3]), *rng.integers(4, 8, axes)), torch.float32)
    pads = rng.integers(-1, 3, 2 * axes).tolist()
    for name in (f"replication_pad{axes}d", f"reflection_pad{axes}d"):
        y = assert_same_call(name, x, pads)
        assert_same_call(f"{name}_backward", relaid(rng, y.shape, y.dtype), x, pads)
    if axes > 1:
        name, window = f"max_pool{axes}d_with_indices", ([3], [2], [1], [1], seed % 2 == 0)
        y, indices = assert_same_call(name, x, *window)
        assert_same_call(f"{name}_backward", relaid(rng, y.shape, y.dtype), x, *window, indices)
        y, indices = assert_same_call(f"max_pool{axes}d_with_indices", x, [2])
        steps = ([2] * 3, [0] * 3) if axes == 3 else ()
        assert_same_call(f"max_unpool{axes}d", y, indices, x.shape[2:], *steps)


@pytest.mark.parametrize("mask", list(itertools.product([False, True], repeat=3)))
def test_only_the_gradients_that_are_asked_for(mask):
    x, w, g = torch.ones(2, 1, 4), torch.ones(1, 1, 2), torch.ones(2, 1, 3)
    with enable():
        results = aten.convolution_backward(g, x, w, [1], [1], [0], [1], False, [0], 1, mask)
    assert [r if r is None else r.sum() for r in results] == [
        total if wanted else None for total, wanted in zip((12, 12, 6), mask, strict=True)
    ]


X, W = torch.ones(1, 2, 4, 4), torch.ones(2, 2, 3, 3)


@pytest.mark.parametrize(
    "work",
    [
        lambda: functional.conv2d(X, W[:, :1]),
        lambda: functional.conv2d(X, W.double()),
        lambda: functional.conv2d(X, W, torch.ones(3)),
        lambda: functional.conv2d(X, W, dilation=2),
        lambda: functional.conv2d(X, W, stride=0),
        lambda: functional.conv2d(X, W, padding=-1),
        lambda: functional.conv2d(X, W, stride=(1, 1, 1)),
        lambda: functional.conv_transpose2d(X, W, output_padding=1),
        lambda: functional.conv_transpose2d(X, W, padding=4),
        lambda: functional.pad(X, (-3, -3, 0, 0), "replicate"),
        lambda: functional.max_pool2d(X, 2, padding=2),
        lambda: functional.pad(X, (X.shape[-1], 0, 0, 0), "reflect"),
        lambda: functional.max_pool2d(X, 5),
        lambda: functional.max_unpool2d(X[:, :1, :1, :1], torch.full((1, 1, 1, 1), 9), 2),
        lambda: functional.max_unpool2d(X, X.int(), 2),
    ],
)
def test_errors_are_pytorch_s_own(work):
    with pytest.raises(RuntimeError) as plain:
        work()
    with enable(always=True), pytest.raises(RuntimeError) as enabled:
        work()
    assert str(enabled.value) == str(plain.value)


def test_a_bug_inside_gradops_is_raised(monkeypatch):
    def fail(*_):
        raise ValueError("a bug")

    monkeypatch.setattr(_recipe.Step, "__call__", fail)
    with pytest.raises(ValueError, match="a bug"):
        accelerate(nn.Conv2d(2, 2, 3))(X)
    with enable(), pytest.raises(ValueError, match="a bug"):
        functional.conv2d(X, W)


def test_the_report_and_nested_settings():
    x, w = torch.randn(8, 32, 16, 16), torch.randn(32, 32, 3, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        enable("direct")
    direct = functional.conv2d(x, w)
    with enable():
        assert not torch.equal(functional.conv2d(x, w), direct)
    assert torch.equal(ThreadPoolExecutor().submit(functional.conv2d, x, w).result(), direct)
    functional.conv2d(X.long(), W.long())
    functional.conv2d(X[:0], W)
    disable()
    functional.conv2d(X, W)
    assert report().ran == {"convolution": 2}
    assert report().passed_on == {("convolution", "dtype"): 1, ("convolution", "empty"): 1}
    assert "convolution  PyTorch (dtype)" in str(report())
    with pytest.raises(ValueError, match="algorithm is 'winograd'"):
        enable("winograd")


def test_always_gives_the_same_bits_on_any_threads():
    model, input, before = network(torch.bfloat16), images(torch.bfloat16), torch.get_num_threads()
    results = []
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        with enable(always=True):
            results.append(gradients(model, input.repeat(9, 1, 9, 9)))
        assert not report().passed_on
    assert_close(results[0], results[1], rtol=0, atol=0)


def test_eager_and_the_profiler():
    with torch.profiler.profile() as profile:
        ran = assert_same(lambda: gradients(network(), images().requires_grad_())).ran
    assert {f"gradops::{name}" for name in ran} <= {event.name for event in profile.events()}
    assert {"replication_pad2d", "max_pool2d_with_indices"} < set(ran)


def test_autocast_with_and_without_onednn(monkeypatch):
    def work():
        with torch.autocast("cpu", torch.bfloat16):
            return gradients(network(torch.float32), images(torch.float32))

    assert_same(work, always=True, rtol=0.05, atol=0.2)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert not _internals.has_half_arithmetic(torch.bfloat16)


def test_complex_numbers_second_derivatives_and_zero_tensors():
    def work():
        model, input = network(), images().requires_grad_()
        (first,) = torch.autograd.grad(model(input).square().sum(), input, create_graph=True)
        second = torch.autograd.grad(first.square().sum(), model[0].weight)
        zero = torch.autograd.grad(model(input).sgn().sum(), model[0].weight)[0].clone()
        wide = nn.Conv2d(2, 3, 3, dtype=torch.complex128)
        return second, zero, wide((images() * (1 + 2j)).conj())

    assert_same(work)


def test_torch_func():
    def work():
        model = network()
        loss = torch.func.grad(lambda p, x: torch.func.functional_call(model, p, x).square().sum())
        per_sample = torch.func.vmap(loss, (None, 0))(dict(model.named_parameters()), images())
        return per_sample, torch.func.jvp(model, (images(),), (images().cos(),))

    assert_same(work)


def test_torch_compile():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ConvTranspose2d(4, 3, 2, 2, bias=False))
    compiled = torch.compile(model, fullgraph=True)
    assert_same(lambda: gradients(compiled, images(torch.float32)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    def work():
        input = images().requires_grad_()
        output = torch.utils.checkpoint.checkpoint(network(), input, use_reentrant=reentrant)
        output.square().sum().backward()
        return input.grad

    assert_same(work)


def test_fx_fusion_and_quantization_aware_training():
    from torch.ao import quantization  # noqa: PLC0415
    from torch.fx.experimental.optimization import fuse  # noqa: PLC0415

    def block():
        return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU())

    def quantized():
        model = quantization.fuse_modules_qat(block(), ["0", "1", "2"])
        model.qconfig = quantization.get_default_qat_qconfig()
        model = quantization.prepare_qat(model)
        output = model(images(torch.float32))
        return output, torch.autograd.grad(output.square().sum(), model[0].weight)

    assert_same(lambda: gradients(fuse(block().double().eval()), images()))
    assert_same(quantized, rtol=1e-3, atol=1e-3)


def test_opacus():
    opacus = pytest.importorskip("opacus")

    def work():
        model = opacus.GradSampleModule(nn.Sequential(nn.Conv2d(2, 4, 3), nn.Conv2d(4, 2, 3)))
        model(images(torch.float32)).square().sum().backward()
        return [parameter.grad_sample for parameter in model.parameters()]

    assert_same(work, rtol=1e-4, atol=1e-4)


def test_monai_s_meta_tensor():
    data = pytest.importorskip("monai.data")

    def work():
        output, found = gradients(network(), data.MetaTensor(images(), meta={"name": "scan"}))
        assert output.meta["name"] == "scan"
        return output.as_tensor(), [torch.Tensor(gradient.tolist()) for gradient in found]

    assert_same(work)


@pytest.mark.parametrize("prepare", [accelerate, lambda model: enable() and model])
def test_tracers_modes_and_storage(prepare):
    from torch.fx.experimental.proxy_tensor import make_fx  # noqa: PLC0415
    from torch.utils.flop_counter import FlopCounterMode  # noqa: PLC0415

    def work(model):
        input = images().requires_grad_()
        with FlopCounterMode(display=False) as counter:
            found = gradients(model, input)
        with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
            shape = model(torch.empty(5, 2, 8, 8, dtype=torch.float64)).shape
        used = images()
        model(used).sum().backward()
        used.resize_(1000)
        return found, counter.get_total_flops(), shape, make_fx(model)(input)(5 * input)

    plain = network()
    expected = work(plain)
    assert_close(work(prepare(copy.deepcopy(plain))), expected)


def test_ddp_and_fsdp_on_two_processes(tmp_path):
    program = Path(__file__).with_name("ddp_program.py")
    run(sys.executable, program, tmp_path / "rendezvous", env={"GLOO_SOCKET_IFNAME": "lo"})


def test_the_command_runs_a_script_and_prints_the_report(tmp_path):
    (tmp_path / "beside.py").write_text("import torch\nones = torch.ones(1, 1, 3)\n")
    (tmp_path / "train.py").write_text(
        "import sys, torch, beside\nsys.stderr = sys.stdout\n"
        "print(__name__, sys.argv[1:], torch.conv1d(beside.ones, beside.ones).item())\nsys.exit(0)"
    )
    printed = run(sys.executable, "-m", "gradops.torch", tmp_path / "train.py", "--help", "2")
    assert printed.startswith("__main__ ['--help', '2'] 3.0\nOperator")
    assert printed.split()[-3:] == ["convolution", "gradops", "1"]


def test_disable_gives_pytorch_its_kernels_back():
    run_python("""
import torch, gradops.torch
def is_replaced():
    kernels = torch._C._dispatch_dump("aten::replication_pad2d")
    return "_dispatch.py" in kernels.split("(inactive)")[0]
with gradops.torch.enable():
    assert is_replaced()
assert not is_replaced()
""")


def test_a_trace_holds_for_other_inputs():
    model = network()
    with enable():
        assert_close(torch.jit.trace(model, images())(5 * images()), model(5 * images()))
