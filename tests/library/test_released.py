"""What users stored with a release. The files in released/ never change."""

import pickle

import numpy as np
import pytest
from support import ROOT

import gradops
from gradops import ConvPlan

RELEASED = ROOT / "tests/released"


def test_plans_load_and_run():
    plans = pickle.loads((RELEASED / "plans.pickle").read_bytes())
    geometry = {"stride": (2, 1), "padding": [(1, -1), 2], "dilation": (1, 3), "groups": 2}
    last = {"padding": "same", "channels_last": True}
    assert plans == [
        ConvPlan((2, 4, 9, 8), 6, (3, 2), **geometry, dtype=np.float64, algorithm="direct"),
        ConvPlan((2, 9, 9, 4), 6, 3, **last, dtype=np.float16, algorithm="winograd"),
    ]
    output = plans[1].forward(np.ones((2, 9, 9, 4), "f2"), np.ones((3, 3, 4, 6), "f2"))
    assert output[0, :2, :2, 0].tolist() == [[16, 24], [24, 36]]


def test_an_accelerated_model_loads_and_is_accelerated():
    torch = pytest.importorskip("torch")
    model, unpool = pickle.loads((RELEASED / "model.pickle").read_bytes())
    for module, plain in ((model[1], torch.nn.Conv1d(1, 1, 1)), (unpool, torch.nn.MaxUnpool1d(2))):
        assert type(module) is type(gradops.torch.accelerate(plain))
    output = model(torch.tensor([[1.0, 2]]))
    output.sum().backward()
    assert output.tolist() == [[6, 7], [16, 20]]
    assert model[1].weight.grad.tolist() == [[[2, 3, 4]]] * 2


def test_the_second_format_loads():
    (plan,) = pickle.loads((RELEASED / "plans_2.pickle").read_bytes())
    assert plan == ConvPlan((1, 1, 9), 1, 4, padding="full", algorithm="fft")
    torch = pytest.importorskip("torch")
    models = pickle.loads((RELEASED / "models_2.pickle").read_bytes())
    for model, algorithm in zip(models, ("auto", "direct"), strict=True):
        twin = gradops.torch.accelerate(torch.nn.Conv1d(1, 1, 1), algorithm=algorithm)
        assert type(model) is type(twin)
        assert model(torch.tensor([[1.0, 2]])).tolist() == [[6], [12]]
