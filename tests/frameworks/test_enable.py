"""gradops as the kernel of PyTorch's own operators. Each check is against plain PyTorch."""

import copy
import itertools
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import pick, run

torch = pytest.importorskip("torch")
from torch_support import assert_same, assert_same_call, assert_same_error, misaligned, relaid  # noqa: E402

import gradops.torch  # noqa: E402
from gradops.torch import _internals, _recipe, accelerate, disable, enable, report  # noqa: E402

nn, functional, aten = torch.nn, torch.nn.functional, torch.ops.aten
assert_close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore")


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
        lambda: functional.max_pool2d(X, 2, stride=2**31),
        lambda: functional.conv2d(X, W, dilation=0),
        lambda: functional.conv2d(X, W, groups=0),
        lambda: functional.conv2d(X, W, padding=2**40),
        lambda: functional.pad(X, (2**62, 0, 0, 0), "replicate"),
        lambda: aten.convolution_backward(
            X, X, W, [2], [1], [1], [1], False, [1], 1, [True, True, True]
        ),
    ],
)
def test_errors_are_pytorch_s_own(work):
    assert_same_error(work)


def test_deterministic_mode_refuses_unpooling_as_pytorch_does():
    def outcome():
        try:
            return functional.max_unpool2d(X, torch.zeros_like(X).long(), 2).sum().item()
        except RuntimeError as error:
            return str(error)

    with enable():
        outcome()
    torch.use_deterministic_algorithms(True)
    try:
        expected = outcome()
        with enable():
            assert outcome() == expected
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_misaligned_tensors_run_in_gradops(dtype):
    x, w, b = (torch.randn(shape, dtype=dtype) for shape in [(2, 3, 6, 6), (3, 3, 3, 3), 3])
    y, indices = functional.max_pool2d(x, 2, return_indices=True)
    geometry, window = ([1], [1], [1], False, [0], 1), ([2], [2], [0], [1], False)
    for name, *arguments in (
        ("convolution", x, w, b, *geometry),
        ("convolution_backward", x, x, w, [3], *geometry, [True] * 3),
        ("reflection_pad2d", x, [1] * 4),
        ("replication_pad2d_backward", x, y, [1, 2, 1, 2]),
        ("max_pool2d_with_indices", x, *window),
        ("max_pool2d_with_indices_backward", y, x, *window, indices),
        ("max_unpool2d", y, indices, [6, 6]),
    ):
        moved = [misaligned(a) if isinstance(a, torch.Tensor) else a for a in arguments]
        with enable(always=True):
            results = [getattr(aten, name)(*given) for given in (arguments, moved)]
        assert report().ran == {name: 2} or name in _internals.TAKING_NAMES
        assert_close(*results, rtol=0, atol=0)
    with enable():
        view = misaligned(x).mT[:, :1, ::2].expand(2, 3, 3, 6)
        assert torch.equal(functional.max_pool2d(view, 1), x.mT[:, :1, ::2].expand(2, 3, 3, 6))
    cloud, idx = x[0, ..., :3].contiguous(), torch.zeros(3, 6, 3, dtype=torch.int32)
    assert_close(
        gradops.torch.three_interpolate(*map(misaligned, (x[0], idx, cloud))),
        gradops.torch.three_interpolate(x[0], idx, cloud),
    )
    assert_close(gradops.torch.knn(2, misaligned(cloud)), gradops.torch.knn(2, cloud))


def test_a_freed_tensor_is_pytorch_s_error():
    for start in (0, 1):
        whole = torch.ones(2, 2, 4, 4)
        input = whole[start:]
        whole.untyped_storage().resize_(0)
        with enable(), pytest.raises(RuntimeError, match="not allocated"):
            functional.max_pool2d(input, 2)


def test_a_volume_without_a_batch_is_padded_in_pytorch_s_order():
    x = torch.randn(2, 4, 5, 3).permute(0, 3, 1, 2)
    for name in ("replication_pad3d", "reflection_pad3d"):
        y = assert_same_call(name, x, [1] * 6)
        assert_same_call(f"{name}_backward", y, x, [1] * 6)


@pytest.mark.skipif(not _internals.TAKING_NAMES, reason="this PyTorch has none")
def test_named_tensors_keep_their_names():
    def outcomes():
        x, w = X.clone().refine_names(*"NCHW").requires_grad_(), W.refine_names(*"OIHW")
        for work in (
            lambda: functional.max_pool2d(x, 2),
            lambda: functional.max_pool2d(x, 2, return_indices=True)[1],
            lambda: functional.max_pool3d(x, 2),
            lambda: torch.autograd.grad(functional.max_pool2d(x, 2).sum(), x)[0],
            lambda: functional.conv2d(x, W),
            lambda: functional.conv2d(X, w),
            lambda: functional.pad(x, [1] * 4, "reflect"),
        ):
            try:
                yield work().names, work().tolist()
            except RuntimeError as error:
                yield str(error)

    expected = list(outcomes())
    assert expected[0][0] == (*"NCHW",)
    with enable(always=True):
        assert list(outcomes()) == expected


def test_a_function_mode_sees_only_the_program_s_calls():
    seen = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            seen.append(function)
            return function(*arguments, **options or {})

    with enable(), Recorder(), Recorder():
        torch.conv2d(X, W)
    assert seen == [torch.conv2d] * 2
    assert report().ran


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
    assert {"replication_pad2d", "max_pool2d_with_indices"} < set(ran) | _internals.TAKING_NAMES


def test_autocast():
    def work():
        with torch.autocast("cpu", torch.bfloat16):
            return gradients(network(torch.float32), images(torch.float32))

    assert_same(work, always=True, rtol=0.05, atol=0.2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), ((1, 2), 1, 0), (3, 1, 1), (17, 1, 8)])
def test_a_pool_s_gradient_is_rounded_once(window, last, dtype):
    """Peaks win all the windows that hold them, so their sums are as long as they can be."""
    x = torch.rand(2, 24, 150, 90)
    x[..., ::18, ::18] = 2
    x = x.to(dtype, memory_format=torch.channels_last if last else torch.contiguous_format)
    exact = x.double().requires_grad_()
    pooled = functional.max_pool2d(exact, *window)
    gradient = torch.randint_like(pooled, -100, 101)
    with enable():
        output = functional.max_pool2d(x.requires_grad_(), *window)
        (result,) = torch.autograd.grad(output, x, gradient.to(dtype))
    assert "max_pool2d_with_indices_backward" in report().ran
    assert torch.equal(result, torch.autograd.grad(pooled, exact, gradient)[0].to(dtype))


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


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_with_graph_breaks(dynamic):
    conv, pool = nn.Conv2d(2, 2, 3, padding=1), nn.MaxPool2d(2)

    def model(x):
        for _ in range(2):
            x = pool(conv(x))
            if x.isnan().any():
                break
        return x

    def work():
        torch.compiler.reset()
        compiled = torch.compile(model, backend="aot_eager", dynamic=dynamic)
        outputs = [compiled(torch.randn(2, 2, size, size)) for size in (8, 12, 16)]
        return outputs, torch.autograd.grad(sum(y.sum() for y in outputs), conv.weight)

    assert assert_same(work, rtol=1e-4, atol=1e-4).ran["convolution"] == 6


def test_exported_traced_and_scripted_models_run_in_gradops():
    model = network()
    with enable():
        twins = [
            torch.export.export(model, (images(),)).module(),
            torch.jit.trace(model, images()),
            torch.jit.script(model),
        ]
    for twin in (*twins, torch.jit.trace(model, images())):
        assert assert_same(partial(gradients, twin, 5 * images())).ran["convolution"] == 2
        assert_close(twin(5 * images()), model(5 * images()))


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
