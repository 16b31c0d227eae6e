"""`accelerate`: gradops for the modules of one model."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import gradops

torch = pytest.importorskip("torch")
import gradops.torch  # noqa: E402

nn, functional, accelerate = torch.nn, torch.nn.functional, gradops.torch.accelerate
assert_close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore:.*(padding='same'|torch.jit)")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def calls(monkeypatch):
    """The operators that PyTorch's kernels gave to gradops, with the threads each was given."""
    seen = {}

    class Named(gradops._core.Operation):
        def __init__(self, name, **_):
            self.name = name

    class Spy(gradops._core.Launch):
        def __init__(self, operation, layouts, inputs, threads):
            self.call = {operation.name: threads}

        def run(self, *arguments):
            seen.update(self.call)
            return super().run(*arguments)

    for module in (gradops._conv.geometry, gradops.torch._planes):
        monkeypatch.setattr(module, "Operation", Named)
    monkeypatch.setattr(gradops._core, "Launch", Spy)
    gradops.torch._dispatch._state.libraries.clear()  # forgets the recipes
    gradops.torch._dispatch.serve_accelerated()
    return seen


def step(model, *inputs):
    """The output, and the gradients of the input and the parameters."""
    inputs = [x.detach().clone().requires_grad_(x.dtype != torch.int64) for x in inputs]
    output = model(*inputs)
    output *= 2  # in place, as ReLU(inplace=True) is
    loss = (output * torch.arange(output.numel()).reshape(output.shape).cos()).abs().sum()
    return output, torch.autograd.grad(
        loss, [inputs[0], *(p for p in model.parameters() if p.requires_grad)]
    )


def assert_same_step(model, *inputs, **tolerance):
    plain = step(model, *inputs)
    fast = step(accelerate(copy.deepcopy(model)), *inputs)
    assert_close(fast, plain, **tolerance)
    assert fast[0].stride() == plain[0].stride()


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "padding": 1, "groups": 2},
        {"padding": "same", "dilation": 3, "bias": False},
        {"padding": "valid", "dtype": torch.complex128},
        *(
            {"padding": padding, "padding_mode": mode}
            for padding in (2, "same")
            for mode in ("replicate", "reflect", "circular")
        ),
    ],
    ids=str,
)
def test_every_convolution_option(axes, batch, options, calls):
    model = getattr(nn, f"Conv{axes}d")(
        4, 6, (2, 3, 4)[:axes], **{"dtype": torch.float64, **options}
    )
    assert_same_step(model, torch.randn(*batch, 4, *[11] * axes, dtype=model.weight.dtype))
    assert "conv_backward_weights" in calls


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("last", ["input", "weight", "both"])
def test_channels_last_memory(dtype, last, calls):
    model, input = nn.Conv2d(8, 16, 3, dtype=dtype), torch.randn(2, 8, 9, 9, dtype=dtype)
    if last != "input":
        model.to(memory_format=torch.channels_last)
    if last != "weight":
        input = input.contiguous(memory_format=torch.channels_last)
    assert_same_step(model, input, rtol=1e-4, atol=1e-4)
    assert "conv_backward_weights" in calls


def test_frozen_weights_get_no_gradient(calls):
    model = nn.Conv1d(3, 4, 3).double()
    model.weight.requires_grad_(False)
    assert_same_step(model, torch.randn(2, 9, 3).double().mT)
    assert set(calls) == {"conv", "conv_backward_input", "conv_backward_bias"}


def test_autocast(calls):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.ReplicationPad2d(1),
        nn.Conv2d(8, 4, 3, padding=1, padding_mode="replicate"),
    )
    input = torch.randn(2, 3, 8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        plain, fast = step(model, input), step(accelerate(model), input)
    assert fast[0].dtype == torch.bfloat16
    for ours, theirs in zip((fast[0], *fast[1]), (plain[0], *plain[1]), strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).norm() < 0.05 * theirs.norm()
    assert {"conv_backward_weights", "pad_backward"} <= set(calls)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_pad_and_unpool_modules(axes, calls):
    input = torch.randn(2, 3, *[6] * axes).double()
    pad, unpool = (
        getattr(nn, f"ReplicationPad{axes}d")((2, -1) * axes),
        getattr(nn, f"MaxUnpool{axes}d")(2),
    )
    pooled, indices = getattr(functional, f"max_pool{axes}d")(input, 2, return_indices=True)
    assert_same_step(pad, input)
    assert_same_step(unpool, pooled, indices)
    assert set(calls) == {"pad", "pad_backward", "max_unpool"}
    pooled.requires_grad_()
    assert accelerate(unpool)(pooled, indices, output_size=[7] * axes).shape[-1] == 7
    assert torch.autograd.gradgradcheck(
        lambda x: unpool(x, indices).square(), pooled, fast_mode=True
    )


def network():
    return nn.Sequential(
        nn.ReplicationPad2d(1), nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Conv2d(3, 2, 2)
    ).double()


class OwnName(nn.Conv2d):
    pass


class OwnForward(nn.Conv2d):
    def forward(self, input):
        return -super().forward(input)


def test_models_still_copy_pickle_and_load(calls):
    plain = network().append(OwnName(2, 2, 1).double())
    model, input = accelerate(accelerate(copy.deepcopy(plain))), torch.randn(2, 2, 5, 5).double()
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    model.load_state_dict(plain.state_dict())
    assert repr(model) == repr(plain)
    for twin in (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        torch.load(file, weights_only=False),
    ):
        calls.clear()
        assert_close(step(twin, input), step(plain, input))
        assert type(twin[4]) is type(model[4]) is not OwnName
        assert "conv_backward_weights" in calls


def test_what_is_left_alone():
    assert type(accelerate(OwnForward(1, 1, 1))) is OwnForward
    assert type(accelerate(nn.ConvTranspose2d(1, 1, 1))) is nn.ConvTranspose2d
    model, outputs = nn.Conv2d(2, 2, 1), []
    model.register_forward_hook(lambda _, __, output: outputs.append(output))
    weight = model.weight
    assert accelerate(model)(torch.ones(2, 3, 3)) is outputs[0]
    assert model.weight is weight
    with pytest.raises(RuntimeError, match="channels"):
        model(torch.ones(1, 3, 3, 3))
    with pytest.raises(RuntimeError, match="type"):
        model(torch.ones(1, 2, 3, 3).double())
    assert model.to("meta")(torch.ones(1, 2, 3, 3, device="meta")).is_meta


def test_lazy_and_parametrized_modules(calls):
    for model in (nn.LazyConv1d(3, 3), nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 3))):
        accelerate(accelerate(model))(torch.ones(1, 2, 5))
        calls.clear()
        model(torch.ones(1, 2, 5)).sum().backward()
        assert "conv_backward_weights" in calls
    nn.utils.parametrize.remove_parametrizations(model, "weight")
    assert set(model.state_dict()) == {"weight", "bias"}


def test_a_copy_s_parametrized_class_is_left_alone(calls):
    plain = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 3))
    accelerate(copy.deepcopy(plain))
    plain(torch.ones(1, 2, 5)).sum().backward()
    assert not calls


def test_only_what_is_asked_for_is_computed(calls):
    input = torch.ones(1, 4, 8, 8, requires_grad=True)
    model = nn.Sequential(accelerate(nn.Conv2d(4, 4, 3, stride=(2,))), nn.ConvTranspose2d(4, 4, 1))
    torch.autograd.grad(model(input).sum(), input)
    assert set(calls) == {"conv", "conv_backward_input"}


class Orthogonal(nn.Module):
    def forward(self, weight):
        m = weight.flatten(1) / 10
        for _ in range(30):  # three to the power of this many paths lead through the graph
            m = 1.5 * m - 0.5 * m @ m.T @ m
        return m.view_as(weight)


def test_a_weight_may_come_from_any_graph(calls):
    model = nn.utils.parametrize.register_parametrization(
        nn.Conv2d(4, 4, 3), "weight", Orthogonal()
    )
    accelerate(model)(torch.ones(1, 4, 5, 5)).sum().backward()
    assert "conv_backward_weights" in calls


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_another_thread_s_graph_is_not_marked(dtype, calls):
    """Each new thread numbers its nodes from zero, so the two models' numbers overlap."""

    def earlier():
        plain = nn.ConvTranspose1d(2, 2, 1, dtype=dtype)
        first = output = plain(torch.ones(2, 2, 1, dtype=dtype))
        for _ in range(1100):
            output = output + 1
        return first, output

    def in_new_thread(work):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()

    first, last = in_new_thread(earlier)
    model = accelerate(nn.Conv1d(2, 2, 1, dtype=dtype))
    for input in (first, last):
        work = partial(torch.func.functional_call, model, {"weight": first}, input)
        in_new_thread(work).abs().sum().backward(retain_graph=True)
    assert set(calls) == {"conv", "conv_backward_input", "conv_backward_weights"}


def test_the_algorithm_is_kept_in_a_pickle():
    plain, input = nn.Conv2d(32, 32, 3), torch.randn(8, 32, 16, 16)
    model = pickle.loads(pickle.dumps(accelerate(plain, algorithm="direct")))
    direct = gradops.conv(input, model.weight.detach(), model.bias.detach())
    assert np.array_equal(model(input).detach(), direct)
    assert not np.array_equal(accelerate(model)(input).detach(), direct)


def test_unpooling_under_a_checkpoint():
    pooled, indices = functional.max_pool2d(torch.randn(1, 2, 4, 4), 2, return_indices=True)
    unpool, checkpoint = accelerate(nn.MaxUnpool2d(2)), torch.utils.checkpoint.checkpoint
    checkpoint(unpool, pooled.requires_grad_(), indices, use_reentrant=False).sum().backward()
    assert (pooled.grad == 1).all()


def test_second_derivatives_and_other_kinds_of_autograd():
    model, input = accelerate(network()), torch.randn(1, 2, 4, 4).double().requires_grad_()

    def function(input, weight):
        return torch.func.functional_call(model, {"1.weight": weight}, input)

    inputs = input, model[1].weight.detach().requires_grad_()
    assert torch.autograd.gradcheck(
        function, inputs, check_batched_grad=True, check_forward_ad=True
    )
    assert torch.autograd.gradgradcheck(function, inputs)


def test_compilers_and_transforms():
    plain, input = network(), torch.randn(3, 2, 5, 5).double()
    model = accelerate(copy.deepcopy(plain))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for twin in (
        compiled,
        torch.jit.trace(model, input),
        torch.fx.symbolic_trace(model),
        torch.jit.script(model),
    ):
        assert_close(step(twin, input), step(plain, input))

    assert type(model[1]) is not nn.Conv2d

    def per_sample(module):
        gradient = torch.func.grad(
            lambda p, x: torch.func.functional_call(module, p, x).square().sum()
        )
        return torch.func.vmap(gradient, (None, 0))(dict(module.named_parameters()), input)

    assert_close(per_sample(model), per_sample(plain))


def test_torch_sets_the_threads(calls):
    before = torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            step(accelerate(network()), torch.ones(1, 2, 4, 4).double())
            assert set(calls.values()) == {threads}
    finally:
        torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_a_forking_data_loader():
    model, inputs = accelerate(nn.Conv2d(16, 16, 3)), torch.randn(3, 16, 32, 32)
    expected = [step(model, input[None])[1][1] for input in inputs]
    loader = torch.utils.data.DataLoader(
        inputs,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=60,
        collate_fn=lambda x: step(model, torch.stack(x))[1][1],
    )
    assert_close(list(loader), expected)
