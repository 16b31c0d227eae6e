"""`skip` and `compare`, and the report that they give."""

import itertools
import math
import pickle
from collections import Counter

import pytest

from gradops._frameworks.report import Finding, Report

torch = pytest.importorskip("torch")
from gradops.torch import _compare, _dispatch, _recipe, accelerate, disable, enable, report  # noqa: E402

nn, functional = torch.nn, torch.nn.functional
X, W = torch.ones(1, 2, 4, 4), torch.ones(2, 2, 3, 3)


@pytest.fixture(autouse=True)
def _reset():
    torch.manual_seed(0)
    yield
    disable()


@pytest.mark.parametrize("skip", ["convolution", ["convolution"], {"convolution", "max_unpool2d"}])
def test_a_skipped_operator_is_left_to_pytorch(skip):
    with enable(skip=skip):
        accelerate(nn.Conv2d(2, 2, 3))(X)
        functional.conv2d(X.clone().requires_grad_(), W).sum().backward()
    assert report().ran == {"convolution_backward": 1}
    assert report().passed_on == {("convolution", "skipped"): 2}
    assert not report().compared


def test_bad_arguments_change_nothing():
    enable()
    with pytest.raises(ValueError, match=r"skip is 'conv', expected one of .*'max_unpool3d'"):
        enable(skip=["conv"])
    with pytest.raises(TypeError, match="skip is 3, expected names"):
        enable(skip=3)
    with pytest.raises(TypeError, match="compare has type str"):
        enable(compare="yes")
    functional.conv2d(X, W)
    assert report().ran == {"convolution": 1}


def test_the_program_gets_gradops_s_results_and_the_difference_is_reported():
    x, w = torch.randn(4, 32, 16, 16), torch.randn(32, 32, 3, 3)
    theirs = functional.conv2d(x, w)
    with enable():
        ours = functional.conv2d(x, w)
    with enable(compare=True):
        for _ in range(5):
            assert torch.equal(functional.conv2d(x, w), ours)
        functional.pad(x, [1] * 4, "reflect")
    compared = pickle.loads(pickle.dumps(report())).compared
    assert report().ran == {"convolution": 5, "reflection_pad2d": 1}
    expected = ((ours - theirs).abs().max() / theirs.abs().max()).item()
    assert compared["convolution"].difference == pytest.approx(expected, rel=1e-3)
    assert compared["reflection_pad2d"].difference == 0
    assert f"{expected:.1e}" in str(report())


@pytest.mark.parametrize(
    ("spoil", "difference"), [(lambda y: y.mul_(1.5), 0.5), (lambda y: y.fill_(math.nan), math.inf)]
)
def test_a_wrong_value_shows(spoil, difference, monkeypatch):
    right = _recipe.Step.__call__
    monkeypatch.setattr(_recipe.Step, "__call__", lambda *given: [spoil(right(*given)[0])])
    with enable(compare=True):
        functional.conv2d(X, W)
    assert report().compared["convolution"].difference == difference


def test_nan_inf_zeros_and_cancelled_sums_are_no_difference():
    odd = torch.tensor([math.nan, math.inf, -math.inf, 1.0]).expand(1, 2, 4, 4).contiguous()
    model = nn.Sequential(nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8))  # its bias has no gradient
    with enable(compare=True):
        functional.pad(odd, [1] * 4, "reflect")
        functional.conv2d(0 * X, W)
        model(torch.randn(8, 2, 30, 30)).exp().sum().backward()
    assert len(report().compared) == 5
    assert max(found.difference for found in report().compared.values()) < 1e-3


def test_times_are_for_all_calls_and_slower_shapes_are_named(monkeypatch):
    """A made-up clock gives each side's time in turn."""
    clock = []
    with enable(compare=True):
        monkeypatch.setattr(_compare, "_timed", lambda work, given: (work(*given), next(clock[-1])))
        clock.append(iter([1, 4, 2, 3, 5, 5]))
        for _ in range(10):
            functional.conv2d(X, W)
        clock.append(itertools.cycle([2, 1]))
        functional.conv2d(X, W[:, :1], stride=2, groups=2)
    assert report().compared["convolution"] == (0, 12, 31)
    slower = str(report()).split("\n\n")[-2].splitlines()[1:]
    assert [line.split(None, 4)[3:] for line in slower] == [
        ["0.50x", "float32 input=(1, 2, 4, 4) weight=(2, 1, 3, 3) stride=[2, 2] groups=2"]
    ]
    assert "noisy 2.58x" in str(report())


def test_the_report_tells_the_share_and_the_speed_up_of_the_whole_run():
    slow = Finding("convolution", "", 0, 0.3, 0.4, False)
    found = Report(Counter(convolution=1), Counter(), 12, 0.3, "PyTorch", [slow], 2, 0.02)
    assert found.speed_up == pytest.approx(1.008)
    assert str(found).endswith("gradops ran 3% of this run, and made it 1.01 times as fast.")
    assert "torch.profiler" in str(found)
    found = Report(Counter(convolution=1), Counter(), 2, 1)
    assert found.speed_up is None
    assert str(found).endswith("1\n\ngradops ran 50% of this run.")


def test_the_clock_runs_only_while_gradops_is_enabled():
    with enable():
        functional.conv2d(X, W)
    assert 0 < report().gradops_seconds < report().seconds == report().seconds
    assert report().speed_up is None
    with enable(compare=True):
        functional.conv2d(X, W)
    assert 0 < report().gradops_seconds < report().seconds - report()._comparing_seconds
    assert report().speed_up > 0


def test_the_side_that_is_nearer_to_float64_is_named():
    with enable(compare=True):
        functional.interpolate(torch.randn(1, 1, 480_000), 441_000, mode="linear")
    (row,) = str(report()).split("\n\n")[2].splitlines()[1:]
    name, nearer, ours, theirs = row.split()[:4]
    assert (name, nearer) == ("upsample_linear1d", "gradops")
    assert float(ours) < float(theirs) / 2


def test_a_momentum_that_changes_starts_no_new_trials():
    norm, twin = (nn.BatchNorm2d(2, momentum=None) for _ in range(2))
    batches = torch.randn(6, 4, 2, 5, 5)
    with enable(compare=True):
        for batch in batches:
            norm(batch)
    for batch in batches:
        twin(batch)
    (trial,) = _dispatch._state.tally.trials.values()
    assert (trial.calls, len(trial.times)) == (6, 3)
    torch.testing.assert_close(norm.state_dict(), twin.state_dict())
