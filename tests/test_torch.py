"""gradops against PyTorch in float64, and gradops.torch."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import reference
from support import BFLOAT16, assert_exact, pick, random_layer, run_python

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

    class Spy(gradops._core.Operation):
        def __init__(self, name, **_):
            self.name = name

        def run_at(self, *arguments):
            seen[self.name] = arguments[3]
            super().run_at(*arguments)

    for module in (gradops._geometry, gradops.torch._planes):
        monkeypatch.setattr(module, "Operation", Spy)
    gradops.torch._dispatch._state.library = None  # forgets the recipes
    gradops.torch._dispatch.install()
    return seen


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
    assert gradops.conv_backward_bias(torch._efficientzerotensor(1, 1, 9)) == 0
    with pytest.raises(ValueError, match="out is a lazily negated"):
        gradops.conv_backward_bias(tensor.real, out=tensor.conj().imag[0, 0, :1])


@pytest.mark.filterwarnings("ignore")
def test_tensors_without_their_values_are_refused():
    ones = torch.ones(1, 1, 2)
    fake = torch._subclasses.FakeTensorMode().from_tensor(ones)
    for tensor in (torch.masked.masked_tensor(ones, ones > 1), ones.to("meta"), fake):
        with pytest.raises(TypeError, match="grad_output cannot be read as a CPU array"):
            gradops.conv_backward_bias(tensor)


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16, torch.float32])
def test_point_operators_take_mixed_dtypes(narrow):
    wide = torch.float64 if narrow == torch.float32 else torch.float32
    target, source = torch.randn(2, 7, 3).to(narrow), torch.randn(2, 5, 3, dtype=wide)
    for clouds in ((target, source), (source, target)):
        exact = torch.cdist(*(cloud.to(wide) for cloud in clouds)).topk(3, largest=False)[0]
        assert_close(gradops.torch.three_nn(*clouds)[0], exact)
    features, idx = torch.randn(2, 40, 5).to(narrow), torch.randint(5, (2, 7, 3))
    weight = torch.rand(2, 7, 3, dtype=wide, requires_grad=True)
    gradients = [
        torch.autograd.grad(gradops.torch.three_interpolate(given, idx, weight).sum(), weight)
        for given in (features, features.to(wide))
    ]
    assert_close(*gradients, rtol=0, atol=1e-13 if wide == torch.float64 else 1e-5)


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


def test_point_operators_pass_gradcheck():
    target, source, features = (
        torch.randn(s).double().requires_grad_() for s in [(2, 7, 3), (2, 5, 3), (2, 4, 5)]
    )
    distance, idx = gradops.torch.three_nn(target, source)
    assert idx.dtype == torch.int32
    assert_close((distance, idx.long()), tuple(torch.cdist(target, source).topk(3, largest=False)))
    assert torch.autograd.gradcheck(
        lambda *clouds: gradops.torch.three_nn(*clouds)[0], (target, source)
    )
    inputs = features, idx, distance.detach().requires_grad_()
    assert torch.autograd.gradcheck(
        gradops.torch.three_interpolate, inputs, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(gradops.torch.three_interpolate, inputs)
    assert gradops.torch.three_nn(target, source[:, :2])[0][..., 2].isinf().all()


def test_point_operators_are_library_operators():
    target, source, features, values, weight = (
        torch.randn(shape, requires_grad=True)
        for shape in [(2, 7, 3), (2, 5, 3), (2, 4, 5), (2, 4, 7), (2, 7, 3)]
    )
    idx, ops = torch.randint(5, (2, 7, 3)), torch.ops.gradops
    for operator, arguments in (
        (ops.knn, (target, source, 3)),
        (ops.ball_query, (target.detach(), source.detach(), 3, 0.0, 1.0)),
        (ops.farthest_point_sample, (target.detach(), 3)),
        (ops.group_points, (features, idx)),
        (ops.group_points_backward, (values, idx[..., 0], 5)),
        (ops.three_interpolate, (features, idx, weight)),
        (ops.three_interpolate_backward, (values, idx, weight, 5)),
        (ops.three_interpolate_backward_weight, (values, features, idx, torch.float32)),
    ):
        torch.library.opcheck(operator, arguments)

    fixed = source.detach(), features.detach()

    def propagate(target):
        distance, idx = gradops.torch.three_nn(target, fixed[0])
        return gradops.torch.three_interpolate(fixed[1], indices=idx, weight=distance)

    for twin in (
        torch.jit.trace(propagate, target),
        torch.compile(propagate, backend="aot_eager", fullgraph=True),
    ):
        assert_close(twin(5 * target), propagate(5 * target))
    summed = torch.func.grad(
        lambda x: gradops.torch.three_interpolate(x, idx=idx, weight=weight).sum()
    )
    assert_close(summed(features), ops.three_interpolate_backward(values**0, idx, weight, 5))


@pytest.mark.parametrize("imports", ["torch, gradops", "gradops, torch"])
def test_either_may_be_imported_first(imports):
    program = str(Path(__file__).with_name("fork_program.py"))
    run_python(f"import {imports}, runpy; runpy.run_path({program!r})")


def test_without_pytorch_the_import_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None\n"
    code += "try: import gradops.torch\nexcept ImportError as e: print(e)"
    assert "pip install" in run_python(code)


def set_abstraction(points, features):
    centres = gradops.torch.furthest_point_sample(points, 5)
    centres = gradops.torch.gather_points(points.mT, centres).mT
    near = gradops.torch.ball_query(0.1, 0.6, 4, points, centres)
    nearest = gradops.torch.knn(4, points, centres).mT
    return sum(gradops.torch.grouping_operation(features, idx) for idx in (near, nearest))


def test_mmcvs_sampling_and_grouping():
    torch.manual_seed(0)
    points, features = torch.rand(2, 30, 3), torch.randn(2, 6, 30, dtype=torch.float64)
    cloud = points.numpy()
    centres = np.take_along_axis(cloud, reference.farthest_point_sample(cloud, 5)[..., None], 1)
    groups = reference.ball_query(centres, cloud, 0.6, 4, 0.1), reference.knn(centres, cloud, 4)[1]
    expected = torch.from_numpy(sum(reference.group_points(features.numpy(), i) for i in groups))
    work = partial(set_abstraction, points.requires_grad_())
    assert torch.equal(work(features), expected)
    assert torch.equal(torch.compile(work, fullgraph=True, backend="aot_eager")(features), expected)
    assert torch.autograd.gradcheck(work, features.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda f: work(f).square(), features, fast_mode=True)
    idx = gradops.torch.knn(3, points.mT, transposed=True)
    assert (idx.shape, idx.dtype) == ((2, 3, 30), torch.int32)
    assert (idx[:, 0] == torch.arange(30)).all()
    group = partial(gradops.torch.grouping_operation, indices=idx)
    assert torch.equal(torch.func.vmap(group)(features[None])[0], group(features))
    samples = gradops.torch.furthest_point_sample(points, 33)
    assert samples[:, :30].sort().values.tolist() == [[*range(30)]] * 2
    assert not samples[:, 30:].any()


def test_point_operators_under_every_transform():
    target, source, features = (torch.randn(s).double() for s in [(2, 7, 3), (2, 5, 3), (2, 4, 5)])

    def propagate(target, source):
        distance, idx = gradops.torch.three_nn(target, source)
        return gradops.torch.three_interpolate(features, idx, distance)

    expected = torch.autograd.functional.jacobian(propagate, (target, source))
    for transform in (torch.func.jacfwd, torch.func.jacrev):
        assert_close(transform(propagate, (0, 1))(target, source), expected)
    assert_close(
        torch.func.grad(lambda x: propagate(x, source).sum())(target), expected[0].sum((0, 1, 2))
    )

    def tangent(target):
        return torch.func.jvp(propagate, (target, source), (target**0, 0 * source))[1]

    for work in (tangent, torch.compile(tangent, backend="aot_eager")):
        assert_close(work(target), expected[0].sum((3, 4, 5)))
    inputs = target.clone().requires_grad_(), source
    assert torch.autograd.gradcheck(propagate, inputs, check_forward_ad=True, fast_mode=True)
    stacked = torch.stack([target, 2 * target])
    assert_close(
        torch.func.vmap(propagate, (0, None))(stacked, source),
        torch.stack([propagate(cloud, source) for cloud in stacked]),
    )
    on_itself = torch.func.jacfwd(lambda x: gradops.torch.three_nn(x, x[:, :2])[0])(source)
    assert on_itself.isfinite().all()


@pytest.mark.parametrize("bad", [-1, 5])
def test_a_bad_index_is_an_error_under_a_transform_too(bad):
    features, idx = torch.randn(2, 4, 5), torch.full((2, 7, 3), bad)
    for work in (
        lambda x, idx: gradops.torch.gather_points(x, idx[..., 0]),
        lambda x, idx: gradops.torch.three_interpolate(x, idx, torch.ones(2, 7, 3)),
    ):
        with pytest.raises(IndexError, match=f"is {bad}, expected at least 0 and less than 5"):
            torch.func.jacfwd(work)(features, idx)
        with pytest.raises(IndexError, match=f"is {bad},"):
            torch.func.vmap(work)(features[None], idx[None])
