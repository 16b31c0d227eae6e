"""The gradients of indexing under enable(). Each check is against plain PyTorch."""

import numpy as np
import pytest
from support import pick

torch = pytest.importorskip("torch")
from torch_support import assert_same, assert_same_outcome, misaligned, relaid  # noqa: E402

from gradops.torch import enable, report  # noqa: E402

functional, aten = torch.nn.functional, torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore")
INDEX = torch.randint(6, (40, 50), generator=torch.Generator().manual_seed(0))
ROW = INDEX.flatten()
# What each reads of a tensor of shape (6, 7, 8), and the operator that its gradient runs.
READS = {
    "x[i]": (lambda x: x[INDEX - 3], "index_put"),
    "x[:, i]": (lambda x: x[:, ROW.int()], "index_put"),
    "x[b, i]": (lambda x: x[INDEX[:, :1], INDEX - 3], "index_put"),
    "x[:, i, j]": (lambda x: x[:, INDEX, INDEX[0].int()], "index_put"),
    "x[i, :, j]": (lambda x: x[INDEX, :, -INDEX], "index_put"),
    "index_select": (lambda x: x.index_select(-2, ROW), "index_add"),
    "gather": (lambda x: x.gather(1, INDEX[:5, :, None].expand(-1, -1, 8)), "scatter_add"),
    "gather each": (lambda x: x.gather(2, INDEX[:20].view(5, 4, 50)), "scatter_add"),
    "take": (lambda x: x.take(INDEX * 50 - 100), "put"),
    "embedding": (lambda x: functional.embedding(INDEX, x[:, 0]), "embedding_dense_backward"),
    "padded": (lambda x: functional.embedding(INDEX.int(), x[0], 2), "embedding_dense_backward"),
}


def gradient_of(read, x, seed=None):
    output = read(x.requires_grad_())
    return torch.autograd.grad(output, x, torch.ones_like(output) if seed is None else seed(output))


@pytest.mark.parametrize("name", READS)
def test_gradients_and_second_derivatives(name):
    def work():
        x = torch.randn(8, 7, 6, dtype=torch.float64).permute(2, 1, 0).requires_grad_()
        (gradient,) = torch.autograd.grad(read(x).sin().sum(), x, create_graph=True)
        return gradient, gradient.stride(), torch.autograd.grad(gradient.square().sum(), x)

    read, operator = READS[name]
    assert not assert_same(work, {operator}).passed_on


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", READS)
def test_half_types_round_once(name, dtype):
    exact = gradient_of(READS[name][0], torch.zeros(6, 7, 8, dtype=torch.float64))
    with enable():
        found = gradient_of(READS[name][0], torch.zeros(6, 7, 8, dtype=dtype))
    assert torch.equal(found[0], exact[0].to(dtype))


def test_the_gradient_has_the_same_bits_on_any_threads():
    index, g, found = torch.randint(100, (50_000,)), torch.randn(50_000, 16), []
    before = torch.get_num_threads()
    with enable():
        for threads in (1, 4, before):
            torch.set_num_threads(threads)
            found += gradient_of(lambda x: x[index], torch.zeros(100, 16), lambda _: g)
    assert all(torch.equal(found[0], other) for other in found)


def random_call(rng, target):
    """A method's name and arguments. Some are not valid, or are forms that gradops lacks."""
    shape, axis = list(target.shape), int(rng.integers(-3, 3))

    def indices(axis, *size):
        low = pick(rng, [0, 0, 0, 0, -shape[axis], -shape[axis] - 1])
        drawn = torch.randint(low, shape[axis] + pick(rng, [0] * 9 + [1]), size)
        return drawn.to(pick(rng, [torch.int64, torch.int64, torch.int32]))

    def values(*size):
        size = [n + pick(rng, [0] * 12 + [1]) for n in size]
        return relaid(rng, size, target.dtype) if len(size) > 1 else torch.randn(size).to(target)

    taken = [9 if at == axis % 3 else size for at, size in enumerate(shape)]
    spanned = [pick(rng, [1, size]) for size in taken]
    places = [pick(rng, [None, indices(at, *pick(rng, [(), (4,), (3, 1)]))]) for at in range(3)]
    places = places[: rng.integers(1, 4)]
    cells = torch.randint(-target.numel(), target.numel() + 1, (5, 4))
    try:
        put = torch.zeros(shape)[tuple(slice(None) if x is None else 0 * x for x in places)].shape
    except IndexError:
        put = (2,)
    return pick(
        rng,
        [
            ("index_add", axis, indices(axis, 9), values(*taken)),
            ("scatter_add", axis, indices(axis, *spanned), values(*taken)),
            ("scatter_add", axis, indices(axis, *spanned).expand(taken), values(*taken)),
            ("index_put", places, values(*put), True),
            ("index_put", places, values(*put[rng.integers(3) :]), True),
            ("put", cells, values(5, 4), True),
        ],
    )


@pytest.mark.parametrize("seed", range(400))
def test_any_call_gives_pytorch_s_result_or_error(seed):
    def work():
        torch.manual_seed(seed)
        rng = np.random.default_rng(seed)
        target = relaid(rng, [pick(rng, [1, 3, 20]) for _ in range(3)], torch.float64)
        name, *arguments = random_call(rng, target)
        if name == "index_put" and 0 in target.stride():  # PyTorch only warns, and then races
            target = target.clone()
        result = getattr(aten, name + pick(rng, ["", "_"])).default(target, *arguments)
        return result, result.stride(), target, target._version, result is target

    assert_same_outcome(work, (RuntimeError, IndexError))


def test_a_target_that_is_misaligned_or_its_own_source():
    def work():
        target, x = misaligned(torch.randn(6, 8)), torch.randn(6, 8)
        target[:, ::2].index_add_(0, ROW[:6], x[:, :4])
        return target.clone()

    assert_same(work, {"index_add"})
    x = torch.ones(6, 8)
    assert_same_outcome(lambda: x.index_add_(0, ROW[:6], x), RuntimeError)


FORMS = {
    "mask": (lambda x: x[x > 0], "index_put"),
    "sparse": (lambda x: functional.embedding(ROW, x, sparse=True), "embedding_dense_backward"),
    "sparse gather": (lambda x: x.gather(0, INDEX[:, :8], sparse_grad=True), "scatter_add"),
    "scaled": (
        lambda x: functional.embedding(ROW, x, scale_grad_by_freq=True),
        "embedding_dense_backward",
    ),
    "alpha": (lambda x: x.index_add(0, ROW[:6], x.detach(), alpha=2), "index_add"),
    "assignment": (lambda x: x.index_put((ROW[:1],), torch.ones(8)), "index_put"),
}


@pytest.mark.parametrize("name", FORMS)
def test_other_forms_are_passed_on_and_counted(name):
    read, operator = FORMS[name]
    found = assert_same(lambda: gradient_of(read, torch.randn(6, 8)), set())
    assert set(found.passed_on) == {(operator, "form")}


def test_one_name_skips_both_variants_and_a_comparison_adds_once():
    def work():
        x = torch.zeros(6).index_add(0, ROW, torch.ones(2000))
        return x.index_add_(0, ROW, torch.ones(2000)).sum().item()

    with enable(skip="index_add"):
        assert work() == 4000
    assert report().passed_on == {("index_add", "skipped"): 2}
    with enable(compare=True):
        assert work() == 4000
    assert report().compared["index_add"].difference == 0


def test_transforms_and_modules_of_pytorch():
    def work():
        x, bag = torch.randn(5, 6, 8), torch.nn.EmbeddingBag(6, 8, mode="max")
        bag(INDEX).sum().backward()
        each = torch.func.vmap(torch.func.grad(lambda x: x[INDEX].sin().sum()))(x)
        return each, bag.weight.grad

    assert_same(work, {"index_put"}, rtol=1e-4, atol=1e-3)
