"""examples/run_onnx.py, against ONNX Runtime."""

import runpy
import sys
import warnings

import numpy as np
import pytest
from support import ROOT, error_of, normal, run

sys.path.append(str(ROOT))
from bench import networks

torch, onnxruntime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
nn, functional = torch.nn, torch.nn.functional
EXAMPLE = ROOT / "examples/run_onnx.py"


def assert_agrees(path, shapes):
    network = runpy.run_path(str(EXAMPLE))["Network"](str(path))
    session, rng = onnxruntime.InferenceSession(path), np.random.default_rng(0)
    for shape in [*shapes, shapes[0]]:
        input = normal(rng, shape)
        found, (wanted,) = network(input), session.run(None, {"input": input})
        assert found.shape == wanted.shape
        assert error_of(found, wanted) < 2e-4
    return {node.kind for node in network.nodes if node.output not in network.shapes}


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("ResNet-50", "MaxPool GlobalAveragePool Flatten Gemm"),
        ("MobileNetV2", "GlobalAveragePool Flatten Gemm"),
        ("EfficientNet-B0", "GlobalAveragePool Sigmoid Mul AveragePool Reshape Gemm"),
        ("U-Net, 2-D", "InstanceNormalization LeakyRelu MaxPool ConvTranspose Pad Concat"),
    ],
)
def test_a_network_at_two_sizes(name, left, tmp_path):
    """Everything but what is `left` has been fused into the convolutions."""
    networks.export(name, tmp_path / "a.onnx", folds_norms=False)
    kinds = assert_agrees(tmp_path / "a.onnx", [(1, 3, 224, 224), (2, 3, 96, 160)])
    assert kinds == {"Conv", *left.split()}


class Oddities(nn.Module):
    """The other operators, and values that a careless fusion would overwrite."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1) for _ in range(7))
        self.norm, self.prelu, self.head = nn.BatchNorm2d(8), nn.PReLU(8, 1.5), nn.Linear(24, 5)
        self.norm.running_mean += torch.randn(8)

    def forward(self, x):
        a, b, c, d, e, f, g = self.convs
        y = a(x) + x
        y = functional.hardswish(b(y) + x)
        z = functional.leaky_relu(c(self.norm(y)) + y.mean((2, 3), keepdim=True), 0.2)
        twice = d(z)
        z = self.prelu(twice + twice) * functional.hardsigmoid(y) + functional.silu(z)
        gate = torch.sigmoid(twice := e(z))
        z = (twice * gate + gate).clamp(max=2) + (f(y) + g(y))
        z = functional.pad(functional.pad(z, (1, 2, 0, 1), "reflect"), (0, 1, 2, 1), value=0.5)
        z = functional.avg_pool2d(functional.hardswish(z), 3, 2, 1, count_include_pad=False)
        scaled = [
            functional.interpolate(z, scale_factor=2, mode=m) for m in ("nearest", "bilinear")
        ]
        z = torch.cat([*scaled, torch.relu(scaled[0])], 1)
        return self.head(torch.mean(z * z, (2, 3))).softmax(1)


def export(module, path):
    axes = {"input_names": ["input"], "dynamic_axes": {"input": [0, 2, 3]}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (torch.ones(1, 8, 6, 6),), path, dynamo=False, **axes)


def test_the_other_operators(tmp_path):
    torch.manual_seed(0)
    export(Oddities(), tmp_path / "a.onnx")
    assert_agrees(tmp_path / "a.onnx", [(2, 8, 9, 14), (1, 8, 30, 5)])
    assert "output of shape (3, 5)" in run(sys.executable, EXAMPLE, tmp_path / "a.onnx", *"3877")


def test_an_unknown_operator_is_named(tmp_path):
    export(nn.Sequential(nn.Conv2d(8, 4, 1), nn.Softplus()), tmp_path / "a.onnx")
    with pytest.raises(AssertionError, match="does not know the operator Softplus"):
        run(sys.executable, EXAMPLE, tmp_path / "a.onnx", *"1866")
