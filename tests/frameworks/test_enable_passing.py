"""Each kind of call that enable() leaves to PyTorch for speed, against gradops in float64.

Every case runs in each dtype, at the edges of its rule, and with NaN. Whichever side it goes to has
to be right, and has to be the same side on any number of threads.
"""

import contextlib
import itertools

import pytest

torch = pytest.importorskip("torch")
from gradops.torch import enable, report  # noqa: E402

functional = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")
ROUNDING = {torch.float64: 1e-11, torch.float32: 2e-4, torch.float16: 2**-9, torch.bfloat16: 2**-6}
FASTER = "PyTorch is faster"


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def passes(function, inputs, gradient):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    return output, *torch.autograd.grad(output, inputs, gradient.to(output.dtype))


def check(function, *inputs, goes_to_pytorch=True):
    """Data of one sign shows a sum that drifts. A NaN has to show wherever it does in float64."""
    reasons = set()
    for (dtype, bound), has_nan in itertools.product(ROUNDING.items(), (False, True)):
        given = [tensor.to(dtype, copy=True) for tensor in inputs]
        for tensor in given if has_nan else ():
            tensor[tuple(size // 2 for size in tensor.shape)] = torch.nan
        with enable(always=True):
            gradient = (torch.rand_like(function(*given)) + 1) / 64
            exact = passes(function, [tensor.double() for tensor in given], gradient)
        sides = []
        for count in (1, 4):
            with threads(count), enable():
                found = passes(function, given, gradient)
            sides.append(report().passed_on)
        assert sides[0] == sides[1]
        reasons |= {reason for _, reason in sides[0]}
        for result, wanted in zip(found, exact, strict=True):
            assert has_nan or result.isfinite().all()
            assert result[wanted.isnan()].isnan().all()
            error = (result - wanted).nan_to_num(0).abs().max() - 2**-24 * (dtype == torch.half)
            assert error <= bound * wanted.nan_to_num(0).abs().max(), (dtype, has_nan)
    assert reasons == ({FASTER} if goes_to_pytorch else set())


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("shape", "size", "layout"),
    [
        ((1, 1, 4, 6), (2, 1), torch.clone),
        ((1, 1, 7, 2048), (1, 1024), torch.clone),
        ((1, 1, 1, 1), (7, 128), torch.clone),
        ((2, 3, 64, 64), (16, 1), torch.clone),
        ((1, 8, 2, 3), (64, 96), last),
        ((2, 9, 30, 1), (13, 8), last),
    ],
)
def test_resizes(shape, size, layout, mode):
    x, is_few_rows = layout(torch.rand(shape)), shape[:2] == (1, 1)
    check(
        lambda x: functional.interpolate(x, size, mode=mode),
        x,
        goes_to_pytorch=is_few_rows or mode != "bicubic",
    )
    if mode.startswith("bi"):
        options = {"mode": mode, "antialias": True}
        check(lambda x: functional.interpolate(x, size, **options), x, goes_to_pytorch=False)


def test_resizes_with_long_axes_or_long_sums():
    signal = torch.rand(1, 1, 50_000)
    check(lambda x: functional.interpolate(x, 33_333, mode="linear"), signal, goes_to_pytorch=False)
    check(lambda x: functional.interpolate(x, 600), last(torch.rand(1, 8, 1, 1)))
    with enable():
        assert torch.equal(
            functional.interpolate(torch.arange(2.0)[None, None], 41, mode="nearest-exact")[0, 0],
            (torch.arange(41) >= 20).float(),
        )


@pytest.mark.parametrize(
    ("shape", "window", "layout", "goes_to_pytorch"),
    [
        ((1, 1, 7, 600), ((3, 300), 1, 1), torch.clone, True),
        ((1, 1, 1, 9), ((1, 2), 2, 0, True, False), torch.clone, True),
        ((2, 8, 65, 64), (32, 32, 3, True), last, True),
        ((1, 8, 400, 400), (400,), last, False),
    ],
)
def test_average_pools(shape, window, layout, goes_to_pytorch):
    x = layout(torch.rand(shape))
    check(lambda x: functional.avg_pool2d(x, *window), x, goes_to_pytorch=goes_to_pytorch)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("shape", "points"),
    [((1, 3, 256, 256), (32, 32)), ((2, 3, 8, 8), (60, 60)), ((1, 2, 8, 16, 16), (3, 1, 5))],
)
def test_grid_samplers(shape, points, mode, padding):
    """The points are exact in every dtype, and lie neither on a cell nor halfway between two."""
    grid = (4 * torch.randint(-36, 36, (shape[0], *points, len(points))) + 1) / 128
    grid = grid / 4 if shape[-1] == 256 else grid
    is_volume_s_nearest = len(points) == 3 and mode == "nearest"
    check(
        lambda *inputs: functional.grid_sample(*inputs, mode, padding, False),
        torch.rand(shape),
        grid,
        goes_to_pytorch=padding == "zeros" or not is_volume_s_nearest,
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("axes", [2, 3])
def test_a_point_without_a_place_gives_pytorch_s_result(axes, mode, padding):
    x, grid = torch.rand(1, 3, *[4] * axes), torch.rand(1, *[6] * axes, axes)
    grid.view(-1)[::5] = torch.tensor([torch.nan, torch.inf, -torch.inf]).repeat(99)[
        : len(grid.view(-1)[::5])
    ]
    crashes = (axes, mode) == (2, "bilinear") and padding != "zeros"

    def work():
        def sample(*inputs):
            return functional.grid_sample(*inputs, mode, padding, False)

        gradient = torch.ones(1, 3, *[6] * axes)
        return sample(x, grid) if crashes else passes(sample, (x, grid), gradient)

    expected = work()
    with enable(always=True):
        torch.testing.assert_close(work(), expected, equal_nan=True)


@pytest.mark.parametrize("mode", ["replicate", "reflect"])
@pytest.mark.parametrize("shape", [(2, 5, 4, 2), (1, 3, 2, 3, 4)])
def test_pads(shape, mode):
    widths = (1, 0, 1, -1, 1, 1)[: 2 * (len(shape) - 2)]
    check(lambda x: functional.pad(x, widths, mode), last(torch.rand(shape)))


@pytest.mark.parametrize("layout", [torch.clone, last])
def test_a_batch_norm_with_running_statistics(layout):
    def evaluate(x):
        mean, var = torch.full((5,), 0.5, dtype=x.dtype), torch.full((5,), 0.25, dtype=x.dtype)
        return functional.batch_norm(x, mean, var)

    check(evaluate, layout(torch.rand(3, 5, 9, 1)))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN")
@pytest.mark.parametrize(
    ("shape", "taps", "groups", "layout"),
    [
        ((4, 16, 20, 20), 7, 16, last),
        ((8, 64, 24, 24), 3, 64, last),
        ((4, 32, 9, 9), 5, 4, torch.clone),
        ((16, 32, 9, 9), 1, 4, last),
        ((8, 8, 7, 5), 7, 1, torch.clone),
    ],
)
def test_convolutions(shape, taps, groups, layout):
    weight = torch.rand(shape[1], shape[1] // groups, taps, taps) / 8
    check(
        lambda weight, x: functional.conv2d(x, weight, padding=taps // 2, groups=groups),
        weight,
        layout(torch.rand(shape)),
    )


def test_a_layer_that_onednn_gets_only_with_threads_has_one_side():
    x, weight = last(torch.rand(4, 32, 40, 40)), torch.rand(32, 8, 1, 1)
    for count in (1, 4):
        with threads(count), enable():
            functional.conv2d(x, weight, groups=4)
        assert report().ran == {"convolution": 1}


@pytest.mark.parametrize(
    "work",
    [
        lambda x: functional.avg_pool2d(x, 7, ceil_mode=True),
        lambda x: functional.avg_pool3d(x.permute(1, 0, 3, 2), 2),
        lambda x: functional.max_pool2d(x[:, :, :1], (1, 2), dilation=2),
    ],
)
def test_a_valid_call_is_not_reported_as_invalid(work):
    x = torch.rand(2, 3, 6, 6)
    with enable(always=True):
        found = work(x)
    assert torch.equal(found, work(x))
    assert {reason for _, reason in report().passed_on} <= {"form"}


def test_other_kinds_of_tensor_go_by_unseen():
    matrix, image = torch.eye(3), torch.ones(1, 1, 4, 4)
    with enable(always=True):
        assert torch.equal(torch.mm(matrix.to_sparse(), matrix), matrix)
        assert torch.conv2d(image.to("meta"), image.to("meta")).shape == (1, 1, 1, 1)
        quantized = torch.quantize_per_tensor(image, 1, 0, torch.quint8)
        assert functional.avg_pool2d(quantized, 4).dequantize().item() == 1
    assert not report().ran + report().passed_on


@pytest.mark.parametrize("tracks", [True, False])
def test_the_batch_norm_of_exported_models(tracks):
    x, weight, bias = torch.randn(4, 3, 5), torch.randn(3), torch.randn(3)

    def work():
        running = [torch.zeros(3), torch.ones(3)] if tracks else []
        norm = torch.ops.aten._native_batch_norm_legit
        return norm(x, weight, bias, *running, True, 0.1, 1e-5), running

    expected = work()
    with enable():
        torch.testing.assert_close(work(), expected)
    assert report().ran == {"native_batch_norm": 1}
