"""mm, addmm and bmm under enable()."""

import numpy as np
import pytest
from support import pick, run_python

torch = pytest.importorskip("torch")
from torch_support import assert_same, assert_same_error, relaid  # noqa: E402

from gradops.torch import _internals, _speed, enable, report  # noqa: E402

pytestmark = pytest.mark.skipif("mm" in _internals.TAKING_NAMES, reason="they stay PyTorch's")
DTYPES = [torch.float32, torch.float32, torch.float64, torch.bfloat16, torch.float16]


@pytest.mark.parametrize("seed", range(120))
def test_whole_numbers_are_exact_in_any_layout(seed):
    def integers(*shape):
        tensor = relaid(rng, shape, dtype)
        base = tensor if tensor._base is None else tensor._base
        base.mul_(2).round_()
        return tensor

    rng = np.random.default_rng(seed)
    dtype, batch = pick(rng, DTYPES), pick(rng, [1, 3])
    rows, terms, columns = rng.choice([1, 2, 7, 64, 130, 601], 3).tolist()
    left, right = integers(batch, rows, terms), integers(batch, terms, columns)
    bias = integers(columns, 2)[:, 0]
    exact = left.double() @ right.double()
    with enable(always=True):
        found = [left.bmm(right), left[0].mm(right[0]), bias.addmm(left[0], right[0])]
    assert report().ran == {"bmm": 1, "mm": 1, "addmm": 1}
    for result, wanted in zip(found, [exact, exact[0], exact[0] + bias], strict=True):
        assert torch.equal(result, wanted.to(dtype))
        assert result.is_contiguous()


def test_other_forms_go_to_pytorch():
    def work():
        a, b = torch.randn(2, 5, 5)
        scaled = torch.addmm(a[0], a, b, beta=0, alpha=2), torch.addmm(a[0], a, b, alpha=1.0)
        others = a.long() @ b.long(), (1j * a).mH @ b.cfloat(), a[:, :0] @ b[:0]
        return scaled, others, torch.addmm(a, a, b), torch.addmm(a[0, 0], a, b), a._neg_view() @ b

    passed_on = assert_same(work, {"mm"}, always=True).passed_on
    assert passed_on.keys() == {("addmm", "form"), ("mm", "dtype"), ("mm", "empty")}


A = torch.ones(3, 4)


@pytest.mark.parametrize(
    "work",
    [
        lambda: torch.mm(A, A),
        lambda: torch.mm(A, A[0]),
        lambda: torch.mm(A, A.T.double()),
        lambda: torch.addmm(A[0], A, A.T),
        lambda: torch.addmm(A[:, 0].double(), A, A.T),
        lambda: torch.bmm(A, A.T),
        lambda: torch.bmm(A[None], A.T.expand(2, 4, 3)),
    ],
)
def test_errors_are_pytorch_s_own(work):
    assert_same_error(work)


def test_a_transformer_s_gradients():
    def work():
        layer = torch.nn.TransformerEncoderLayer(32, 4, 48, 0.0, dtype=torch.float64)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            output = layer(torch.randn(9, 2, 32, dtype=torch.float64))
        return output, torch.autograd.grad(output.sin().sum(), [*layer.parameters()])

    assert_same(work, {"mm", "addmm", "bmm"}, always=True)


def test_only_large_products_are_taken(monkeypatch):
    monkeypatch.setattr(_speed, "has_slow_blas", lambda: True)
    assert _speed.wins_product(torch.float32, 1024, 512, 512)
    assert not _speed.wins_product(torch.float32, 8, 8, 8)
    assert not _speed.wins_product(torch.float32, 1, 4096, 4096)


def test_their_kernels_are_replaced_only_where_that_can_gain():
    code = """if True:
        import torch, gradops.torch as gt
        def show(): print("_dispatch.py" in torch._C._dispatch_dump("aten::mm"))
        gt._dispatch.has_slow_blas = lambda: False
        gt.accelerate(torch.nn.Conv1d(1, 1, 1))
        with gt.enable():
            show()
            with gt.enable(always=True):
                show()
            show()
        gt._dispatch.has_slow_blas = lambda: True
        show()
        with gt.enable():
            show()
    """
    assert run_python(code).split() == ["False", "True", "False", "False", "True"]
