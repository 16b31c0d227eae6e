"""Upsampling, average pools and grid samplers under enable(), against plain PyTorch."""

import numpy as np
import pytest
from support import pick

torch = pytest.importorskip("torch")
from torch_support import assert_same, assert_same_outcome, relaid  # noqa: E402

from gradops.torch import enable, report  # noqa: E402

functional, aten = torch.nn.functional, torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = [torch.float32, torch.float64]


def assert_same_passes(rng, function, *inputs, tolerance=1e-4):
    """The values and memory orders of the output and the gradients. Returns what was passed on."""

    def passes():
        output = function(*inputs)
        return output, *torch.autograd.grad(output, inputs, gradient)

    inputs = [tensor.requires_grad_() for tensor in inputs]
    gradient = relaid(rng, function(*inputs).shape, inputs[0].dtype)
    expected = passes()
    with enable(always=True):
        found = passes()
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() <= tolerance * max(theirs.abs().max(), 1)
        strides = zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
        assert all(size == 1 or first == second for size, first, second in strides)
    return report().passed_on


def random_input(rng, axes, lengths):
    torch.manual_seed(rng.integers(99))
    shape = pick(rng, [1, 2]), pick(rng, [1, 3, 5]), *rng.choice(lengths, axes).tolist()
    return relaid(rng, shape, pick(rng, DTYPES))


@pytest.mark.parametrize("seed", range(300))
def test_interpolate_reads_pytorch_s_cells(seed):
    rng = np.random.default_rng(seed)
    axes = pick(rng, [1, 2, 2, 3])
    x = random_input(rng, axes, range(2, [200, 90, 14][axes - 1]))
    linear = ["linear", "bilinear", "trilinear"][axes - 1]
    mode = pick(
        rng, ["nearest", "nearest-exact", "area", linear, "bicubic" if axes == 2 else linear]
    )
    options = {"size": rng.integers(2, 3 * max(x.shape[2:]), axes).tolist()}
    if rng.integers(2):
        factors = rng.choice([0.5, 0.7, 1, 1.01, 1.3, 2, 2.02, 7 / 3, 3], axes).tolist()
        options = {"scale_factor": factors, "recompute_scale_factor": pick(rng, [None, True])}
    if "near" in mode[:4] or mode == "area":
        options["mode"] = mode
    else:
        options |= {"mode": mode, "align_corners": rng.random() < 0.3}
        options["antialias"] = axes == 2 and rng.random() < 0.5
    passed_on = assert_same_passes(rng, lambda x: functional.interpolate(x, **options), x)
    is_plain = "size" in options and x.dtype == torch.float32
    assert {reason for _, reason in passed_on} <= (set() if is_plain else {"form"})


@pytest.mark.parametrize("seed", range(120))
def test_average_pools(seed):
    rng = np.random.default_rng(seed)
    axes = pick(rng, [1, 2, 2, 3])
    x, kernel = random_input(rng, axes, [4, 5, 11]), rng.integers(1, 5, axes)
    x = x[0] if seed % 4 == 0 and axes < 3 else x
    window = (
        kernel.tolist(),
        rng.integers(1, 4, axes).tolist(),
        rng.integers(kernel // 2 + 1).tolist(),
    )
    options = [rng.random() < 0.5, rng.random() < 0.5, pick(rng, [None, None, 1, -7])][: axes + 1]
    pool, adaptive = (getattr(functional, f"{kind}avg_pool{axes}d") for kind in ("", "adaptive_"))
    assert not assert_same_passes(rng, lambda x: pool(x, *window, *options), x)
    assert len(report().ran) == 2
    assert not assert_same_passes(rng, lambda x: adaptive(x, (kernel + 1).tolist()), x)
    assert len(report().ran) == 2


@pytest.mark.parametrize("seed", range(120))
def test_grid_samplers(seed):
    """The identity puts each point on a cell, or nearly. There the grid has two gradients."""
    rng = np.random.default_rng(seed)
    axes, align_corners = pick(rng, [2, 3]), bool(rng.integers(2))
    x = random_input(rng, axes, [2, 5, 14, 23])
    identity = torch.eye(axes, axes + 1, dtype=x.dtype).expand(len(x), -1, -1)
    grid = functional.affine_grid(identity, x.shape, align_corners)
    grid = relaid(rng, grid.shape, x.dtype) if seed % 2 else grid
    options = (
        pick(rng, ["bilinear", "bilinear", "nearest"]),
        pick(rng, ["zeros", "border", "reflection"]),
    )
    assert not assert_same_passes(
        rng, lambda *inputs: functional.grid_sample(*inputs, *options, align_corners), x, grid
    )
    assert report().ran == {f"grid_sampler_{axes}d": 1, f"grid_sampler_{axes}d_backward": 1}


def test_the_mean_of_bfloat16_ones_is_one():
    with enable():
        found = functional.adaptive_avg_pool3d(torch.ones(1, 2, 32, 32, 32).bfloat16(), 2)
    assert (found == 1).all()


X, GRID = (
    torch.arange(240.0).reshape(2, 4, 5, 6).cos(),
    torch.arange(24.0).reshape(2, 2, 3, 2).sin(),
)


def test_the_kinds_that_pytorch_runs_faster_go_to_it():
    last = X.repeat(1, 4, 1, 1).contiguous(memory_format=torch.channels_last)
    with enable():
        for x in (X, last):
            functional.avg_pool2d(functional.interpolate(x, 10), 2)
        functional.grid_sample(X, GRID, "nearest")
    assert report().ran == {"upsample_nearest2d": 1, "avg_pool2d": 1}
    assert {reason for _, reason in report().passed_on} == {"PyTorch is faster"}
    assert report().passed_on.total() == 3


def test_integer_images_and_bicubic_grids_go_to_pytorch():
    def work():
        image = functional.interpolate((100 * X + 100).byte(), 9, mode="bilinear", antialias=True)
        return (
            image,
            functional.avg_pool2d((9 * X).long(), 2),
            functional.grid_sample(X, GRID, "bicubic"),
        )

    assert assert_same(work, set(), always=True).passed_on.keys() == {
        ("_upsample_bilinear2d_aa", "dtype"),
        ("avg_pool2d", "dtype"),
        ("grid_sampler_2d", "form"),
    }


@pytest.mark.parametrize(
    "work",
    [
        lambda: functional.interpolate(X, (0, 3)),
        lambda: functional.interpolate(X[:0], 3, mode="bilinear"),
        lambda: functional.interpolate(X[:, :0], 3),
        lambda: functional.interpolate(X.cfloat(), 3),
        lambda: functional.interpolate(X, scale_factor=0.01),
        lambda: aten.upsample_bilinear2d(X, [7, 7], False, 0.1, -1.0),
        lambda: aten.upsample_bilinear2d(X[0], [7, 7], False),
        lambda: aten.upsample_nearest2d(X, [7, 7, 7]),
        lambda: aten.upsample_nearest2d_backward(X, [5, 6], [2, 3, 4, 4]),
        lambda: aten.upsample_nearest2d_backward(X, [5, 6], [2, 4, 4]),
        lambda: functional.avg_pool2d(X, 6),
        lambda: functional.avg_pool2d(X, 6, 2, ceil_mode=True),
        lambda: functional.avg_pool2d(X, 2, 0),
        lambda: functional.avg_pool2d(X, 2, 2, 2),
        lambda: functional.avg_pool2d(X, 2, divisor_override=0),
        lambda: functional.avg_pool2d(X[0, 0], 2),
        lambda: functional.avg_pool3d(X, 5, 1, 2),
        lambda: functional.avg_pool3d(X.bfloat16(), 1),
        lambda: aten.avg_pool2d_backward(X, X, [2], [], [0], False, True, None),
        lambda: functional.adaptive_avg_pool2d(X, (0, 2)),
        lambda: functional.adaptive_avg_pool2d(X, (-1, 2)),
        lambda: functional.adaptive_avg_pool3d(X, (None, 7, 2)),
        lambda: functional.grid_sample(X, GRID[:1]),
        lambda: functional.grid_sample(X, GRID.double()),
        lambda: functional.grid_sample(X, GRID[..., :1]),
        lambda: functional.grid_sample(X, GRID[:, :0]),
        lambda: functional.grid_sample(X, GRID * 1e9),
        lambda: aten.grid_sampler_3d(X, GRID, 0, 0, False),
    ],
)
def test_odd_calls_end_as_in_pytorch(work):
    assert_same_outcome(work, (IndexError, RuntimeError, ValueError))


def test_second_derivatives_torch_func_and_torch_compile():
    def model(x):
        x = functional.avg_pool2d(functional.interpolate(x, 9, mode="bicubic"), 3, 1, 1)
        return functional.adaptive_avg_pool2d(x, 4).sin().sum()

    def warp(x, grid):
        return functional.grid_sample(x, grid).sin().sum()

    def work():
        x = X.double().requires_grad_()
        (first,) = torch.autograd.grad(model(x), x, create_graph=True)
        compiled = torch.compile(lambda x: model(x) + warp(x, GRID.double()), backend="aot_eager")
        return (
            torch.autograd.grad(first.square().sum() + compiled(x), x),
            torch.func.vmap(torch.func.grad(model))(X[:, None]),
            *(
                torch.func.vmap(torch.func.grad(warp, at))(X[:, None], GRID[:, None])
                for at in (0, (0, 1))
            ),
        )

    ran = {"upsample_bicubic2d_backward", "avg_pool2d_backward", "grid_sampler_2d_backward"}
    assert_same(work, ran, always=True, rtol=1e-4, atol=1e-4)
