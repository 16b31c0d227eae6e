"""Which convolutions enable() leaves to PyTorch, on CPUs that are only described here."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
from gradops._conv.geometry import Spelling, read_geometry  # noqa: E402
from gradops.torch import _internals, _speed, enable, report  # noqa: E402

CPUS = {
    "skylake": ("avx512", False, False),
    "zen4": ("avx512_bf16", True, False),
    "sapphire_rapids": ("avx512_bf16", True, True),
}


@pytest.fixture
def pretend(monkeypatch):
    def describe(cpu, cap=None):
        isa, has_dot, has_amx = CPUS[cpu]
        monkeypatch.setattr(_speed, "info", lambda: SimpleNamespace(isa=isa))
        monkeypatch.setattr(_internals, "has_avx512", lambda: True)
        monkeypatch.setattr(_internals, "has_bfloat16_dot", lambda: has_dot)
        monkeypatch.setattr(_internals, "has_amx", lambda: has_amx)
        monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap or "ALL")

    return describe


def passed_on(dtype=torch.bfloat16, width=128, groups=1, taps=3, dilation=1, last=True, samples=8):
    geometry = read_geometry((taps, taps), Spelling(False, False, 1, 1, dilation, groups))
    kind = _speed.Kind(dtype, geometry, samples, (28, 28), width, width, last, False)
    return _speed.loses_forward(kind), _speed.loses_backward(kind)


@pytest.mark.parametrize(
    ("cpu", "cap", "expected"),
    [
        ("skylake", None, False),
        ("zen4", None, False),
        ("sapphire_rapids", None, True),
        ("sapphire_rapids", "AVX512_CORE_BF16", False),
        ("sapphire_rapids", "AVX512_CORE_VNNI", False),
    ],
)
def test_dense_bfloat16_goes_to_pytorch_only_for_better_arithmetic(pretend, cpu, cap, expected):
    pretend(cpu, cap)
    assert passed_on() == (expected, expected)
    assert passed_on(torch.float32) == passed_on(torch.float64) == (False, False)


def test_dense_float16_goes_to_onednn_where_that_has_it(pretend):
    pretend("sapphire_rapids")
    assert passed_on(torch.float16) == (True, True)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("layer", [{"taps": 7}, {"taps": 31}, {"dilation": 2}])
def test_gradients_that_onednn_is_slow_at_stay_on_any_cpu(pretend, cpu, layer):
    pretend(cpu)
    assert passed_on(width=1, groups=96, last=False, **layer) == (False, False)
    assert not passed_on(width=1, groups=96, **layer)[1]


def test_a_depthwise_forward_pass_stays_if_it_is_brief_or_leaves_the_cache(pretend):
    pretend("zen4")
    found = [passed_on(torch.float32, 1, 96, samples=samples) for samples in (1, 8, 64)]
    assert found == [(False, False), (True, False), (False, False)]


def test_emulated_bfloat16_is_never_preferred(pretend):
    for cpu, cap in [("skylake", None), ("zen4", "AVX512_CORE_VNNI")]:
        pretend(cpu, cap)
        assert passed_on(width=1, groups=96) == passed_on(width=16) == (False, False)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN")
def test_the_report_says_so_and_always_overrides_it():
    x = torch.randn(4, 64, 20, 20).to(memory_format=torch.channels_last)
    layer = torch.nn.Conv2d(64, 64, 7, padding=3, groups=64)
    with enable():
        layer(x).sum().backward()
    assert report().passed_on == {("convolution", "PyTorch is faster"): 1}
    assert report().ran == {"convolution_backward": 1}
    for setting in ({"always": True}, {}):
        with torch.backends.mkldnn.flags(enabled=bool(setting)), enable(**setting):
            layer(x)
        assert report().ran == {"convolution": 1}
