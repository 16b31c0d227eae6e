"""Under `enable`, programs that count, mask and threshold with convolutions stay exact."""

import numpy as np
import pytest

import gradops

torch = pytest.importorskip("torch")
from gradops.torch import accelerate, disable, enable, report  # noqa: E402

nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _enabled():
    torch.manual_seed(0)
    enable(always=True)
    yield
    disable()


def test_counting():
    mask = torch.zeros(1, 1, 256, 256)
    mask[..., 100:120, 100:120] = 1
    counts = functional.conv2d(mask, torch.ones(1, 1, 11, 11), padding=5)
    assert ((counts > 0).sum(), (counts == 121).sum()) == (900, 100)


def test_a_mean_of_squares_is_never_negative():
    x = torch.randn(1, 1, 48_000)
    x[..., 10_000:20_000] = 0
    assert not functional.conv1d(x * x, torch.ones(1, 1, 64) / 64).sqrt().isnan().any()


def test_a_huge_value_reaches_only_its_own_windows():
    x = torch.ones(1, 1, 6000, dtype=torch.float64)
    x[..., 1500] = 1e40
    assert functional.conv1d(x, torch.ones_like(x[..., :600]))[0, 0, 0] == 600


def test_a_no_data_value_reaches_only_its_own_windows_in_a_learned_layer():
    layer, x = nn.Conv2d(32, 32, 3, padding=1, bias=False), torch.ones(2, 32, 32, 32)
    clean, x[0, 0, 13, 13] = layer(x), -1e9
    is_changed = ((layer(x) - clean).abs() > 0.01 * clean.abs()).any(1)
    assert is_changed.sum() == is_changed[0, 12:15, 12:15].sum() == 9


def test_a_weight_that_has_no_gradient_does_not_move_under_adam():
    layer, x = nn.Conv2d(32, 32, 3, padding=1, bias=False), torch.randn(8, 32, 28, 28)
    before, x[..., 14:] = layer.weight.detach().clone(), 0
    layer(x)[..., 14:].square().sum().backward()
    torch.optim.Adam(layer.parameters()).step()
    assert torch.equal(layer.weight[..., 1:], before[..., 1:])


def test_a_binary_network_keeps_its_signs():
    x, weight = torch.randn(4, 32, 28, 28).sign(), torch.randn(32, 32, 3, 3).sign() / 2
    exact = gradops.conv(x.double(), weight.double(), padding=1)
    assert np.array_equal(functional.conv2d(x, weight, padding=1), exact)


def test_a_mask_with_many_channels():
    mask = torch.ones(1, 16, 32, 32)
    mask[..., 9:23, 9:23] = 0
    for convolve in (functional.conv2d, functional.conv_transpose2d):
        counts = convolve(mask, torch.ones(16, 16, 3, 3), padding=1)
        assert not counts[..., 10:22, 10:22].any()
        assert torch.equal(counts, counts.round())


def gradient_of_one_output(model, input, *place):
    output = model(input.requires_grad_())[(0, ..., *place)]
    return torch.autograd.grad(output.sum(), input)[0][0].abs().sum(0)


def test_a_gradient_stays_in_the_receptive_field():
    model = nn.Sequential(*[nn.Conv2d(32, 32, 3, padding=1) for _ in range(3)])
    reached = gradient_of_one_output(model, torch.randn(2, 32, 32, 32), 15, 17) != 0
    assert reached[12:19, 14:21].all()
    assert reached.sum() == 49


def test_causal_layers_have_no_gradient_from_the_future():
    causal = nn.Sequential(nn.ZeroPad1d((6, 0)), nn.Conv1d(64, 64, 7))
    gradient = gradient_of_one_output(causal, torch.randn(4, 64, 512), 201)
    assert gradient.nonzero().flatten().tolist() == [*range(195, 202)]
    masked = nn.Conv2d(64, 64, 3, padding=1)
    masked.weight.data.flatten(2)[..., 4:] = 0
    gradient = gradient_of_one_output(masked, torch.randn(4, 64, 28, 28), 13, 13)
    assert gradient.nonzero().tolist() == [[12, 12], [12, 13], [12, 14], [13, 12]]


def algorithms_of(weight, groups=1):
    """Of the forward pass, the input gradient and the transposed layer, known by their bits."""
    x = torch.randn(4, weight.shape[1] * groups, 28, 28).to(weight.dtype).requires_grad_()
    options = {"padding": 1, "groups": groups}
    y = functional.conv2d(x, weight, **options)
    g, w = torch.randn_like(y), weight
    results = y, torch.autograd.grad(y, x, g)[0], functional.conv_transpose2d(g, w, **options)
    found = set()
    for algorithm in ("direct", "winograd"):
        output = gradops.conv(x.detach(), w, **options, algorithm=algorithm)
        back = gradops.conv_backward_input(g, w, x.shape, **options, algorithm=algorithm)
        for result, known in zip(results, (output, back, back), strict=True):
            if np.array_equal(result.detach().double(), known.astype(float)):
                found.add(algorithm)
    return found


def with_whole_numbers(weight, share, value):
    chosen = torch.randperm(weight.numel())[: round(share * weight.numel())]
    weight.view(-1)[chosen] = value
    return weight


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_only_a_learned_layer_runs_winograd(dtype):
    """The channels are odd in number, as paired bfloat16 products would beat Winograd."""

    def learned(outputs=47, inputs=33):
        return (torch.randn(outputs, inputs, 3, 3) / 20).to(dtype)

    no_centre = learned()
    no_centre[..., 1, 1] = 0
    thinnest = [] if dtype == torch.bfloat16 else [learned(16, 16)]
    for weight in (learned(), with_whole_numbers(learned(), 0.05, 0), *thinnest):
        assert algorithms_of(weight) == {"winograd"}
    for weight in (
        learned(15, 64),
        learned(64, 15),
        learned().abs(),
        -learned().abs(),
        no_centre,
        *(with_whole_numbers(learned(), 0.1, value) for value in (0, 1, -3) for _ in range(3)),
    ):
        assert algorithms_of(weight) == {"direct"}
    assert algorithms_of(learned(24, 32), groups=2) == {"direct"}


def test_the_weights_are_judged_at_every_call():
    weight = torch.randn(32, 32, 3, 3)
    assert algorithms_of(weight) == {"winograd"}
    assert algorithms_of(weight.round_()) == {"direct"}


def test_the_fft_runs_only_for_weights_or_if_the_fastest_is_asked_for():
    x, w = torch.randn(1, 16, 4000), torch.randn(16, 16, 300, requires_grad=True)
    fft = gradops.conv(x, w.detach(), algorithm="fft")
    output = functional.conv1d(x, w)
    assert not np.array_equal(output.detach(), fft)
    expected = gradops.conv_backward_weights(fft, x, 300, algorithm="fft")
    assert np.array_equal(torch.autograd.grad(output, w, torch.from_numpy(fft))[0], expected)
    model = nn.Conv1d(16, 16, 300, bias=False)
    model.weight.data = w.data
    assert not np.array_equal(accelerate(model)(x).detach(), fft)
    assert np.array_equal(accelerate(model, algorithm="fastest")(x).detach(), fft)
    with enable("fastest"):
        assert np.array_equal(functional.conv1d(x, w).detach(), fft)


def test_monai_s_morphology_and_local_correlation():
    monai = pytest.importorskip("monai")
    from monai.transforms.utils_morphological_ops import dilate, erode  # noqa: PLC0415

    voxel = torch.zeros(1, 1, 12, 12, 12)
    voxel[..., 6, 6, 6] = 1
    assert dilate(voxel, 5).sum() == 125
    assert torch.equal(erode(dilate(voxel, 5), 5), voxel)
    cube = torch.zeros(1, 1, 32, 32, 32)
    cube[..., 8:16, 8:16, 8:16] = 1
    loss = monai.losses.LocalNormalizedCrossCorrelationLoss(3, 21)(cube, cube.roll(2, -1))
    assert loss.item() == pytest.approx(-0.3077, abs=1e-4)


def library_calls():
    kornia, monai = pytest.importorskip("kornia"), pytest.importorskip("monai")
    filters, layers, square = kornia.filters, monai.networks.layers, torch.ones(7, 7)
    return {
        "box": lambda x: filters.box_blur(x, (15, 15)),
        "gaussian": lambda x: filters.gaussian_blur2d(x, (21, 21), (4.0, 4.0), separable=False),
        "laplacian": lambda x: filters.laplacian(x.round(), 9, normalized=False),
        "canny": lambda x: filters.canny(x)[1],
        "closing": lambda x: kornia.morphology.closing(x, square, engine="convolution"),
        "ssim": lambda x: kornia.losses.ssim_loss(x, x.roll(3, -1), 11),
        "sums": lambda x: layers.apply_filter(x, torch.ones(19, 19)),
        "smooth": layers.GaussianFilter(2, 4.0),
        "skeleton": lambda x: monai.losses.SoftclDiceLoss()(x, x.roll(3, -1)),
    }


@pytest.mark.parametrize("kind", ["mask", "sparse", "photograph"])
def test_other_libraries_filters_give_pytorch_s_results(kind):
    pixels = pytest.importorskip("skimage.data").astronaut()[:160, 150:310] / 255
    image = torch.tensor(pixels).float().permute(2, 0, 1)[None]
    image = {
        "mask": (image > 0.8).float(),
        "sparse": image * (torch.rand(160, 160) < 0.002),
        "photograph": image,
    }[kind]
    for name, call in library_calls().items():
        disable()
        expected = call(image)
        enable(always=True, compare=True)
        result = call(image)
        assert report().ran, name
        assert max(found.difference for found in report().compared.values()) < 1e-5, name
        assert torch.equal(result == 0, expected == 0), name
        torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-5, msg=name)
