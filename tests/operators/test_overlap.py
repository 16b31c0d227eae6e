"""Which tensors of one call the engine lets share an array. Python would hide a refusal."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import REAL_FLOATS, assert_exact, channels_last, normal, pick, small_integers

import gradops
from gradops._core import Operation, OverlapError


def refusal(input, output):
    """Of a pad by nothing, which is a copy."""
    copy = Operation("replication_pad", spatial_dims=1, low=(0,), high=(0,))
    wanted = input.copy()
    try:
        copy.run((input, output), 1)
    except OverlapError as error:
        return str(error)
    assert np.array_equal(output, wanted)
    assert np.array_equal(input, wanted)
    return None


def random_slice(rng, size, count):
    step = pick(rng, [n for n in (1, 1, 2, 3, 4, 6, 1000) if (count - 1) * n < size])
    start = rng.integers(size - (count - 1) * step)
    return np.s_[start : start + (count - 1) * step + 1 : step]


@pytest.mark.parametrize("seed", range(12))
def test_slices_of_one_array_are_refused_just_if_they_share_an_element(seed):
    rng, verdicts = np.random.default_rng(seed), set()
    for _ in range(150):
        shape = [pick(rng, [2, 5, 12, 31]) for _ in range(rng.integers(1, 5))]
        whole = rng.integers(100, size=shape).astype(pick(rng, ["u1", "f4", "c16"]))
        counts = [rng.integers(1, size + 1) // pick(rng, [1, 2, 3]) or 1 for size in shape]
        a, b = (
            whole[tuple(map(random_slice, [rng] * 4, shape, counts))][:: pick(rng, [1, -1])]
            for _ in range(2)
        )
        shares = np.shares_memory(a, b)
        assert refusal(a, b) == ("output overlaps input" if shares else None)
        verdicts.add(shares)
    assert verdicts == {True, False}


def test_any_strides_are_refused_if_they_share_an_element():
    rng, whole = np.random.default_rng(0), np.arange(4000, dtype=np.float32)
    for _ in range(2000):
        a = as_strided(whole[rng.integers(50) :], (4, 5, 3), 4 * rng.integers(60, size=3))
        b = whole[rng.integers(200) :: rng.integers(1, 9)][:60].reshape(4, 5, 3)
        assert (refusal(a, b) is not None) == np.shares_memory(a, b)


def test_long_axes_with_other_steps_are_told_apart_quickly():
    whole = np.zeros((901, 901, 7), np.uint8)
    assert refusal(whole[:600:2, :600:2, 0:4:2], whole[:900:3, :900:3, 1::4]) is None


def test_strides_that_take_too_long_are_refused_and_say_so():
    """All the strides are even, and the distance is odd."""
    whole, rng = np.zeros(2**22, np.uint8), np.random.default_rng(0)
    tangled = as_strided(whole, (2,) * 20, 2 * rng.integers(40000, 50000, size=20))
    with pytest.raises(OverlapError, match="may overlap input: their strides take too long"):
        Operation("replication_pad", spatial_dims=1, low=(0,), high=(0,)).run(
            (tangled, whole[900001 : 900001 + 2**21 : 2].reshape(tangled.shape)), 1
        )


@pytest.mark.parametrize("groups", [1, 40])
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_a_layer_between_the_halves_of_a_channels_last_buffer(algorithm, groups):
    rng = np.random.default_rng(0)
    buffer, w = channels_last(normal(rng, (2, 80, 30, 30))), normal(rng, (40, 40 // groups, 3, 3))
    x, kept = buffer[:, :40], buffer[:, :40].copy()
    plan = gradops.ConvPlan(x.shape, 40, 3, padding=1, groups=groups)
    plan.prepare(w, algorithm=algorithm)._operation.run((x, buffer[:, 40:]), 2)
    assert np.array_equal(x, kept)
    np.testing.assert_allclose(buffer[:, 40:], plan.forward(kept, w), atol=1e-3)


@pytest.mark.parametrize("seed", range(60))
def test_a_norm_runs_in_place_and_without_statistics(seed):
    """With few sets, several threads share one, and each still needs its first cell."""
    rng = np.random.default_rng(seed)
    name = ["batch_norm", "group_norm", "layer_norm", "batch_norm_inference"][seed % 4]
    shape = pick(
        rng, [(1, 2, 500, 301), (3, 38, 17, 9), (70, 6, 2, 1), (2, 16, 130, 90), (0, 2, 3, 3)]
    )
    x = pick(rng, [np.asarray, channels_last])(
        (normal(rng, shape) + 9).astype(pick(rng, REAL_FLOATS))
    )
    norm = Operation(name, eps=1e-5, groups=2, channels_last=False, inference=False, axes=2)
    given = [np.ones(shape[1], np.float32)] * 2 if "inference" in name else []
    options = dict(zip(("mean", "var"), given, strict=False))
    if name == "layer_norm":
        wanted = gradops.layer_norm(x, axes=2)[0]
    else:
        wanted = (
            gradops.group_norm(x, 2)[0] if "group" in name else gradops.batch_norm(x, **options)[0]
        )
    norm.run([x, None, None, *given, x] if given else [x, None, None, x, None, None], 7)
    assert x.tobytes() == wanted.tobytes()


def test_a_norm_s_output_is_its_input_or_apart_from_it():
    x = small_integers(np.random.default_rng(0), (4, 4))
    norm = Operation("batch_norm", eps=1, groups=0, channels_last=False, inference=False, axes=0)
    kept = x.copy()
    for tensors in ([x, None, None, x.T, None, None], [x, x[0], None, x, None, None]):
        with pytest.raises(OverlapError, match="output overlaps"):
            norm.run(tensors, 1)
    assert_exact(x, kept, np.float32)
