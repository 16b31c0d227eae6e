"""Normalisations and PReLU under enable(). Each check is against plain PyTorch."""

import copy
import itertools

import numpy as np
import pytest
from support import pick

torch = pytest.importorskip("torch")
from torch_support import assert_same, assert_same_call, assert_same_outcome, misaligned, relaid  # noqa: E402

from gradops.torch import enable, report  # noqa: E402

nn, functional, aten = torch.nn, torch.nn.functional, torch.ops.aten
assert_close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore")
BATCH = {"native_batch_norm", "native_batch_norm_backward"}
GROUP = {"native_group_norm", "native_group_norm_backward"}
LAYER = {"native_layer_norm", "native_layer_norm_backward"}
MODULES = {
    "batch": (lambda: nn.BatchNorm2d(20), BATCH),
    "plain": (lambda: nn.BatchNorm2d(20, affine=False, track_running_stats=False), BATCH),
    "cumulative": (lambda: nn.BatchNorm2d(20, momentum=None), BATCH),
    "instance": (lambda: nn.InstanceNorm2d(20), BATCH),
    "tracking": (lambda: nn.InstanceNorm2d(20, affine=True, track_running_stats=True), BATCH),
    "group": (lambda: nn.GroupNorm(4, 20), GROUP),
    "plain group": (lambda: nn.GroupNorm(1, 20, affine=False), GROUP),
    "layer": (lambda: nn.LayerNorm(7), LAYER),
    "layer of planes": (lambda: nn.LayerNorm((9, 7), bias=False), LAYER),
    "plain layer": (lambda: nn.LayerNorm((20, 9, 7), elementwise_affine=False), LAYER),
    "prelu": (lambda: nn.PReLU(20), {"prelu_backward"}),
    "one slope": (nn.PReLU, {"prelu_backward"}),
}
ORDERS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def randomised(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    return module


def steps(module, input, gradient):
    """Two of training and one of evaluation: the outputs, the gradients and the statistics."""
    found, input = [], input.detach().requires_grad_()
    for training in (True, True, False):
        output = module.train(training)(input)
        gradients = torch.autograd.grad(output, [input, *module.parameters()], gradient.to(output))
        found.append([output, *gradients, *(buffer.clone() for buffer in module.buffers())])
    return found


@pytest.mark.parametrize(("order", "gradient_order"), list(itertools.product(ORDERS, ORDERS)))
@pytest.mark.parametrize("name", MODULES)
def test_modules_train_and_evaluate(name, order, gradient_order):
    def work():
        x, g = torch.randn(2, 3, 20, 9, 7, dtype=torch.float64)
        x, g = x.contiguous(memory_format=order), g.contiguous(memory_format=gradient_order)
        found = steps(randomised(make()).double(), x + 1, g)
        return found, [(step[0].stride(), step[1].stride()) for step in found]

    make, ran = MODULES[name]
    assert not assert_same(work, ran, always=True).passed_on


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["batch", "plain", "group", "plain group", "layer of planes"])
def test_half_types_have_pytorch_s_dtypes_and_float64_s_values(name, dtype, mixed, order):
    module = randomised(MODULES[name][0]()).to(dtype).to(torch.float32 if mixed else dtype)
    x, g = (torch.randn(3, 20, 9, 7).to(dtype, memory_format=order) for _ in range(2))
    plain = steps(copy.deepcopy(module), x, g)
    exact = steps(copy.deepcopy(module).double(), x.double(), g)
    with enable(always=True):
        found = steps(module, x, g)
    assert set(report().ran) == MODULES[name][1]
    for ours, theirs, wanted in zip(
        *map(itertools.chain.from_iterable, (found, plain, exact)), strict=True
    ):
        assert ours.dtype == theirs.dtype
        assert (ours - wanted).abs().max() <= 2 * torch.finfo(dtype).eps * wanted.abs().max()


@pytest.mark.parametrize("seed", range(120))
def test_the_operators_have_pytorch_s_values_and_memory_order(seed):
    rng = np.random.default_rng(seed)
    shape = pick(rng, [5, 9]), pick(rng, [1, 6, 18]), *rng.choice([1, 5], rng.integers(4)).tolist()
    x, g = (relaid(rng, shape, torch.float64) for _ in range(2))
    weight, bias, mean, var = torch.rand(4, shape[1], dtype=torch.float64) + 1
    weight, training = pick(rng, [weight, None]), seed % 3 > 0
    mask = [bool(rng.integers(2)) and (weight is not None or at == 0) for at in range(3)]
    running = (None, None) if training else (mean, var)
    _, *saved = assert_same_call(
        "native_batch_norm", x, weight, bias, *running, training, 0.1, 1e-3
    )
    backward = "native_batch_norm_backward", g, x, weight, *running, *saved, training, 1e-3, mask
    assert_same_call(*backward)
    slopes = var[: pick(rng, [1, None])].view(1, -1, *[1] * (x.ndim - 2))
    assert_same_call("prelu_backward", g, x.clone(), slopes)


def test_prelu_treats_zeros_and_nans_as_pytorch_does():
    x = torch.tensor([0.0, -0.0, torch.nan, torch.inf, -torch.inf, 1, -1]).repeat(7, 1)
    arguments = x.T.repeat(1, 5)[None], x.repeat(1, 5)[None], torch.full((1, 1, 1), 0.25)
    expected = aten._prelu_kernel_backward(*arguments)
    with enable(always=True):
        assert_close(aten._prelu_kernel_backward(*arguments), expected, equal_nan=True)
    assert report().ran


def test_a_channels_last_group_norm_far_from_zero():
    x = (10 + 0.1 * torch.randn(2, 64, 64, 64)).to(memory_format=torch.channels_last)
    with enable():
        found = functional.group_norm(x, 8)
    assert_close(
        found.double(), functional.group_norm(x.double().contiguous(), 8), rtol=0, atol=1e-4
    )


def test_an_evaluation_goes_to_pytorch():
    with enable():
        nn.BatchNorm1d(4).eval()(X)
    assert report().passed_on == {("native_batch_norm", "PyTorch is faster"): 1}


def test_running_statistics_change_once_wherever_they_lie():
    x, expected = torch.randn(4, 3, 50, 50) + 2, (torch.zeros(3), torch.ones(3))
    functional.batch_norm(x, *expected, training=True)
    for place, compare in itertools.product([torch.clone, misaligned], [False, True]):
        running = place(torch.zeros(3)), place(torch.ones(3))
        with enable(always=True, compare=compare):
            functional.batch_norm(x, *running, training=True)
        assert report().ran
        assert_close(running, expected)


def test_compare_sees_no_difference_in_rounding_noise():
    model = nn.Sequential(nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8))
    with enable(always=True, compare=True):
        model(torch.randn(4, 8, 20, 20)).exp().sum().backward()
        model.eval()(torch.randn(4, 8, 20, 20))
        functional.group_norm(torch.randn(4, 8, 20), 2)
    assert set(report().compared) > BATCH
    assert max(found.difference for found in report().compared.values()) < 1e-3


X, C = torch.arange(48.0).reshape(2, 4, 6).cos(), torch.ones(4)


@pytest.mark.parametrize(
    "work",
    [
        lambda: functional.batch_norm(X, C[1:], C[1:]),
        lambda: functional.batch_norm(X, C, C, C.double()),
        lambda: functional.batch_norm(X.double(), C, C),
        lambda: functional.batch_norm(X.half(), C, C, C.half()),
        lambda: functional.batch_norm(X.long(), C, C),
        lambda: functional.batch_norm(X, C, None, training=True),
        lambda: functional.batch_norm(X, C, C, C[None]),
        lambda: functional.batch_norm(X, *[C.clone()] * 2, training=True),
        lambda: functional.batch_norm(X, C, 0 * C, eps=0),
        lambda: functional.batch_norm(X[:0], C, C),
        lambda: functional.batch_norm(X[..., None, None, None], C, C),
        lambda: functional.batch_norm(X, *torch.ones(4, 2).T, training=True),
        lambda: functional.group_norm(X, 3),
        lambda: functional.group_norm(X, 2, C[1:]),
        lambda: functional.group_norm(X, 2, C.double()),
        lambda: functional.group_norm(X, 2, eps=-1),
        lambda: functional.group_norm(X, 2, eps=0),
        lambda: functional.group_norm(X[..., :1], 4),
        lambda: functional.group_norm(X[:0], 2),
        lambda: aten.native_group_norm(X, None, None, 2, 4, 5, 2, 1e-5),
        lambda: aten.native_batch_norm(X[:1, :, 0], None, None, None, None, True, 0.1, 1e-5),
        lambda: aten._prelu_kernel_backward(X[0, 0], X[0, 0], C[:1]),
        lambda: aten._prelu_kernel_backward(X[:1], X, X),
        lambda: aten._prelu_kernel_backward(X, X[:1].expand_as(X), C[None, :, None]),
    ],
)
def test_odd_calls_end_as_in_pytorch(work):
    assert_same_outcome(work, (RuntimeError, ValueError), equal_nan=True, rtol=1e-4, atol=1e-4)


def test_second_derivatives_torch_func_and_torch_compile():
    def work():
        layers = nn.BatchNorm1d(4, track_running_stats=False), nn.PReLU(4), nn.GroupNorm(2, 4)
        model, x = randomised(nn.Sequential(*layers)).double(), X.double().requires_grad_()
        parameters = dict(model.named_parameters())
        (first,) = torch.autograd.grad(model(x).sin().sum(), x, create_graph=True)
        second = torch.autograd.grad(first.square().sum(), [x, *model.parameters()])
        loss = torch.func.grad(lambda p, x: torch.func.functional_call(model, p, x).sin().sum())
        per_sample = torch.func.vmap(loss, (None, 0))(parameters, x.detach()[:, None])
        compiled = torch.compile(model, backend="aot_eager")(x).sin().sum()
        forward = torch.func.jvp(model, (x,), (x.cos(),))
        return second, per_sample, forward, torch.autograd.grad(compiled, [*model.parameters()])

    assert_same(work, BATCH | GROUP | {"prelu_backward"}, always=True)


@pytest.mark.parametrize("name", MODULES)
def test_a_cropped_input_and_a_gradient_from_a_concatenation(name):
    make, ran = MODULES[name]

    def work():
        x = torch.randn(8, 20, 58, 58, requires_grad=True)
        inner = x[..., 1:-1, 1:-1]
        module = nn.LayerNorm(inner.shape[-len(name.split()) :]) if ran == LAYER else make()
        joined = torch.cat([module(inner), inner], 3)
        return joined, *torch.autograd.grad(joined, x, torch.randn_like(joined))

    assert_same(work, ran, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        ((3,),),
        ((),),
        ((2, 2, 3, 4),),
        ((2, 3, 4),),
        ((4,), torch.ones(3)),
        ((4,), None, torch.ones(1, 4)),
        ((4,), torch.ones(4).double()),
        ((4,), torch.ones(8)[::2], None, 0.0),
        ((4,), None, None, -1e-3),
    ],
)
def test_any_layer_norm_gives_pytorch_s_result_or_error(arguments):
    x = torch.randn(2, 3, 4)
    assert_same_outcome(lambda: functional.layer_norm(x, *arguments), RuntimeError)


def test_a_layer_norm_s_bias_gradient_rounds_once():
    norm = nn.LayerNorm(8).bfloat16()
    with enable():
        norm(torch.randn(5000, 8).bfloat16()).sum().backward()
    assert (norm.bias.grad == torch.tensor(5000).bfloat16()).all()
