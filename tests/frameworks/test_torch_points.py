"""mmcv's point operators in gradops.torch."""

from functools import partial

import numpy as np
import pytest
import reference

import gradops

torch = pytest.importorskip("torch")
import gradops.torch  # noqa: E402

assert_close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore:.*(padding='same'|torch.jit)")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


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
