import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import Layer
from support import (
    BFLOAT16,
    FLOATS,
    normal,
    pick,
    random_layer,
    relaid,
    small_integers,
)

import gradops
from gradops import ConvPlan


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_runs_what_the_functions_do_in_any_dirty_workspace(seed):
    rng = np.random.default_rng(seed)
    layer, dtype = random_layer(rng, winograd=seed % 2), pick(rng, FLOATS)
    plan = ConvPlan(layer.input_shape, layer.outputs, layer.kernel, **layer.geometry, dtype=dtype)
    assert (plan.output_shape, plan.weight_shape) == (layer.output_shape, layer.weight_shape)
    g, x, w = arrays = plan.empty_output(), plan.empty_input(), plan.empty_weight()
    for array in arrays:
        array[...] = normal(rng, array.shape, dtype)

    size = plan.workspace_size(6)
    memory = np.full(size + 2 * seed + 64, 255, np.uint8)
    options = {"workspace": memory[seed : seed + size], "num_threads": 1 + seed % 6}
    expected = gradops.conv_backward_weights(
        g, x, layer.kernel, **layer.geometry, bias=True, algorithm=plan.algorithm
    )
    pairs = [
        *zip(plan.backward_weights(g, x, bias=True, **options), expected, strict=True),
        (
            plan.forward(x, w, expected[1], **options),
            gradops.conv(x, w, expected[1], **layer.geometry),
        ),
        (
            plan.backward_input(g, w, **options),
            gradops.conv_backward_input(g, w, x.shape, **layer.geometry),
        ),
    ]
    assert all(result.tobytes() == wanted.tobytes() for result, wanted in pairs)
    assert (memory[:seed] == 255).all()
    assert (memory[seed + size :] == 255).all()


def test_auto_tells_its_choice():
    assert ConvPlan((16, 128, 28, 28), 128, 3, padding=1).algorithm == "winograd"
    assert ConvPlan((16, 128, 28, 28), 128, 1).algorithm == "direct"
    assert ConvPlan((16, 128, 28, 28), 128, 3, groups=128).algorithm == "direct"
    assert ConvPlan((1, 1, 4, 4), 1, 3, algorithm="winograd").algorithm == "winograd"


def test_plans_pickle_copy_and_compare():
    plan = ConvPlan(
        (2, 9, 9, 4), 6, (3, 2), padding="same", groups=2, dtype=BFLOAT16, channels_last=True
    )
    for twin in (pickle.loads(pickle.dumps(plan)), copy.deepcopy(plan), eval(repr(plan))):
        assert twin == plan
        assert hash(twin) == hash(plan)
        assert twin.empty_weight().shape == (3, 2, 2, 6)
    assert plan != ConvPlan((2, 4, 9, 9), 6, 3)


def test_plans_are_immutable():
    plan = ConvPlan((2, 4, 9), 6, 3)
    with pytest.raises(AttributeError, match="immutable"):
        plan.input_shape = (1, 1, 1)
    with pytest.raises(AttributeError, match="immutable"):
        del plan.algorithm


def test_threads_share_a_plan():
    plan = ConvPlan((4, 24, 20, 20), 40, 3)
    rng = np.random.default_rng(0)
    jobs = [(normal(rng, plan.output_shape), normal(rng, plan.input_shape)) for _ in range(64)]
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda job: plan.backward_weights(*job), jobs))
    np.testing.assert_array_equal(
        results, [plan.backward_weights(*job, num_threads=1) for job in jobs]
    )


def test_arrays_and_workspaces_must_fit_the_plan():
    plan = ConvPlan((2, 4, 9), 6, 3)
    g, x = np.ones(plan.output_shape, np.float32), np.ones(plan.input_shape, np.float32)
    memory = np.zeros(plan.workspace_size(), np.uint8)
    inside = memory[64 : 64 + x.nbytes].view(np.float32).reshape(x.shape)
    for arguments, workspace, error, message in (
        ((g[:1], x[:1]), None, ValueError, "input has shape"),
        ((g.astype(float), x), None, TypeError, "expected the plan's float32"),
        ((g, x), memory[1:], ValueError, f"expected at least {memory.size}"),
        ((g, x), memory.view(np.int8), TypeError, "expected a uint8 array"),
        ((g, x), memory[::-1], ValueError, "contiguous"),
        ((g, inside), memory, ValueError, "workspace overlaps input"),
    ):
        with pytest.raises(error, match=message):
            plan.backward_weights(*arguments, workspace=workspace)


@pytest.mark.parametrize("seed", range(40))
def test_a_workspace_holds_for_each_pass_and_algorithm(seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(rng) if seed else Layer(2, 4, 1, (494,), (3,), (2,), ((2, 2),), (2,))
    plan = ConvPlan(layer.input_shape, layer.outputs, layer.kernel, **layer.geometry)
    shapes = layer.input_shape, layer.output_shape, layer.weight_shape
    x, g, w = (relaid(rng, small_integers(rng, shape)) for shape in shapes)
    workspace = np.empty(plan.workspace_size(), np.uint8)
    for algorithm in ("direct", "auto", "winograd", "fft"):
        for method, source in ((plan.forward, x), (plan.backward_input, g)):
            expected = method(source, w, algorithm=algorithm)
            result = method(source, w, algorithm=algorithm, workspace=workspace)
            np.testing.assert_array_equal(result, expected)
