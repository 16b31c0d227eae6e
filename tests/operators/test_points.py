import numpy as np
import pytest
import reference
from reference import wide
from support import (
    FLOATS,
    INTEGERS,
    REAL_FLOATS,
    assert_exact,
    error_of,
    normal,
    pick,
    relaid,
    small_integers,
)

import gradops


@pytest.mark.parametrize("seed", range(150))
def test_interpolation_and_its_gradients_are_exact(seed):
    rng = np.random.default_rng(seed)
    batches, channels = pick(rng, [1, 1, 3]), pick(rng, [1, 2, 3, 16, 21, 40])
    points, m = pick(rng, [1, 7, 300, 5000]), pick(rng, [1, 2, 9, 700, 4500])
    dtype, accumulate, threads = pick(rng, FLOATS), seed % 3 == 0, pick(rng, [1, 2, 5])
    idx = rng.integers(m, size=(batches, points, 3)).astype(
        pick(rng, [np.int32, np.int64, np.uint16])
    )
    weight = small_integers(rng, idx.shape, pick(rng, REAL_FLOATS + INTEGERS[:2]))
    features, grad_output = (
        small_integers(rng, (batches, channels, n), dtype) for n in (m, points)
    )
    f, g, i, w = (relaid(rng, array) for array in (features, grad_output, idx, weight))

    output = reference.three_interpolate(features, idx, weight)
    assert_exact(gradops.three_interpolate(f, i, w, num_threads=threads), output, dtype)
    options = {"accumulate": accumulate, "num_threads": threads}
    grad_features = reference.three_interpolate_backward(grad_output, idx, weight, m)
    result = gradops.three_interpolate_backward(g, i, w, m, out=relaid(rng, features), **options)
    assert_exact(result, grad_features + accumulate * wide(features), dtype)
    grad_weight = reference.three_interpolate_backward_weight(grad_output, features, idx)
    old = small_integers(rng, idx.shape, features.real.dtype)
    result = gradops.three_interpolate_backward_weight(g, f, i, out=relaid(rng, old), **options)
    assert_exact(result, grad_weight + accumulate * wide(old), old.dtype)

    product = np.vdot(wide(grad_output), output)
    assert np.vdot(grad_features, wide(features)) == product
    assert np.vdot(grad_weight, wide(weight)) == product.real


def test_known_values():
    result = gradops.three_interpolate_backward(
        [[[4.0, 8]]], [[[0, 1, 2], [0, 0, 1]]], [[[0.5, 0.25, 0.25]] * 2], 3
    )
    assert result.tolist() == [[[8, 3, 1]]]


@pytest.mark.parametrize(
    ("channels", "points", "m"), [(1, 90000, 40000), (40, 30000, 300), (20, 50000, 3)]
)
def test_one_cloud_has_the_same_bits_on_any_threads(channels, points, m):
    rng = np.random.default_rng(0)
    grad_output, features = normal(rng, (1, channels, points)), normal(rng, (1, channels, m))
    idx, weight = rng.integers(m, size=(1, points, 3)), normal(rng, (1, points, 3))
    for name, arguments in {
        "three_interpolate": (features, idx, weight),
        "three_interpolate_backward": (grad_output, idx, weight, m),
        "three_interpolate_backward_weight": (grad_output, features, idx),
    }.items():
        results = [getattr(gradops, name)(*arguments, num_threads=n) for n in (1, 2, 3, 32)]
        assert len({result.tobytes() for result in results}) == 1
        assert error_of(results[0], getattr(reference, name)(*arguments)) < 2e-6


def test_long_sums_do_not_drift():
    tenths = np.full((1, 1, 1_400_000), 0.1, np.float32)
    idx = np.zeros((1, 1_400_000, 3), np.int32)
    result = gradops.three_interpolate_backward(
        tenths, idx, np.ones(idx.shape, np.float32), 500_000
    )
    np.testing.assert_allclose(result[0, 0, :2], [420000, 0], rtol=1e-6)
    tenths = tenths.reshape(1, -1, 1)
    result = gradops.three_interpolate_backward_weight(tenths, np.ones_like(tenths), idx[:, :1])
    np.testing.assert_allclose(result, 140000, rtol=1e-6)


@pytest.mark.parametrize(
    ("batches", "channels", "points", "m"), [(0, 2, 3, 4), (2, 0, 3, 4), (2, 3, 0, 4), (2, 3, 0, 0)]
)
def test_empty_axes(batches, channels, points, m):
    grad_output, features = np.ones((batches, channels, points)), np.ones((batches, channels, m))
    idx, weight = np.zeros((batches, points, 3), int), np.ones((batches, points, 3))
    assert gradops.three_interpolate(features, idx, weight).shape == grad_output.shape
    assert not gradops.three_interpolate_backward_weight(
        grad_output, features, idx, out=weight
    ).any()
    assert not gradops.three_interpolate_backward(grad_output, idx, weight, m, out=features).any()


@pytest.mark.parametrize("seed", range(40))
def test_neighbours_match_a_full_search(seed):
    """Small integers make many ties, and repeated points."""
    rng = np.random.default_rng(seed)
    make, dtype = pick(rng, [normal, small_integers]), pick(rng, REAL_FLOATS)
    batches = pick(rng, [1, 3])
    target, source = (
        make(rng, (batches, pick(rng, [3, 13, 200, 900]), 3), dtype) for _ in range(2)
    )
    distance, idx = gradops.three_nn(
        relaid(rng, target), relaid(rng, source), num_threads=pick(rng, [1, 2, 5])
    )
    exact, nearest = reference.knn(target, source, 3)
    assert_exact(idx, nearest, np.int32)
    assert_exact(distance, exact, dtype)

    count, options = pick(rng, [1, 2, 16, 33, 1100]), {"num_threads": pick(rng, [1, 2, 64])}
    clouds = relaid(rng, target), relaid(rng, source)
    for result, exact, kind in zip(
        gradops.knn(*clouds, count, **options),
        reference.knn(target, source, count),
        (dtype, np.int32),
        strict=True,
    ):
        assert_exact(result, exact, kind)
    low, radius = sorted(pick(rng, [0, 0, 0.4, 1, np.sqrt(2), np.sqrt(5), 3, np.inf]) for _ in "ab")
    idx = gradops.ball_query(*clouds, radius, count, min_radius=low, **options)
    assert_exact(idx, reference.ball_query(target, source, radius, count, low), np.int32)
    count = min(count, source.shape[1])
    idx = gradops.farthest_point_sample(clouds[1], count, **options)
    assert_exact(idx, reference.farthest_point_sample(source, count), np.int32)


@pytest.mark.parametrize("start", [7, np.uint8(199), [3, 0, 150], np.uint64([9, 9, 1])[::-1]])
def test_sampling_from_a_start(start):
    points = small_integers(np.random.default_rng(0), (3, 200, 3))
    exact = reference.farthest_point_sample(points, 50, start)
    assert_exact(gradops.farthest_point_sample(points, 50, start=start), exact, np.int32)


@pytest.mark.parametrize("exponent", [-1000, -665, -500, 499, 665, 1000])
def test_searches_hold_where_squares_leave_the_range(exponent):
    rng, scale = np.random.default_rng(0), 2.0**exponent
    target, source = (small_integers(rng, (2, count, 3), np.float64) for count in (40, 300))
    distance, idx = gradops.knn(scale * target, scale * source, 120)
    np.testing.assert_equal((distance / scale, idx), reference.knn(target, source, 120))
    idx = gradops.ball_query(scale * target, scale * source, 3 * scale, 9, min_radius=2 * scale)
    np.testing.assert_equal(idx, reference.ball_query(target, source, 3, 9, 2))
    idx = gradops.farthest_point_sample(scale * source, 99)
    np.testing.assert_equal(idx, reference.farthest_point_sample(source, 99))


def test_one_cloud_may_span_the_whole_range():
    source = np.zeros((1, 6, 3))
    source[0, :, 0] = 3e200, 2.0, 3e-200, 1e200, 1e-200, 1.0
    distance, idx = gradops.knn([[[0, 0, 0], [1.1e200, 0, 0]]], source, 6)
    assert idx[0].tolist() == [[4, 2, 5, 1, 3, 0], [3, 1, 2, 4, 5, 0]]
    assert distance[0, 0].tolist() == sorted(source[0, :, 0])
    assert gradops.knn([[[1e200, 0, 0]]], np.ones((1, 1, 3)), 1)[0] == 1e200


def test_sampling_a_large_cloud_is_exact():
    points = normal(np.random.default_rng(0), (1, 30_000, 3)) * [1, 5, 0.01]
    exact = reference.farthest_point_sample(points, 300)
    assert_exact(gradops.farthest_point_sample(points, 300), exact, np.int32)


def test_sampling_and_balls_among_unusable_repeated_or_no_points():
    points = [[[np.nan, 0, 0], [1, 0, 0], [0, np.inf, 0], [5, 0, 0], [1, 0, 0], [2, 0, 0]]]
    assert gradops.farthest_point_sample(points, 6).tolist() == [[0, 1, 3, 5, 1, 1]]
    assert gradops.farthest_point_sample(np.full((1, 4, 3), np.nan), 3).tolist() == [[0, 0, 0]]
    idx = gradops.ball_query(points, points, 4, 4, min_radius=2)[0]
    assert idx.tolist() == [
        [0] * 4,
        [1, 4, 1, 1],
        [0] * 4,
        [3, 5, 3, 3],
        [1, 4, 1, 1],
        [3, 5, 3, 3],
    ]
    none = np.ones((1, 0, 3))
    assert gradops.farthest_point_sample(none, 0).shape == (1, 0)
    assert gradops.ball_query(points, none, 1, 2).tolist() == [[[0, 0]] * 6]
    assert gradops.ball_query(none, points, 1, 2).shape == (1, 0, 2)
    assert gradops.knn(points, points, 0)[0].shape == (1, 6, 0)


@pytest.mark.parametrize("seed", range(120))
def test_grouping_and_its_gradient_are_exact(seed):
    rng = np.random.default_rng(seed)
    batches, channels, m = (
        pick(rng, [1, 3]),
        pick(rng, [1, 2, 3, 16, 37]),
        pick(rng, [1, 9, 700, 9000]),
    )
    points = pick(
        rng, [(), (1,), (1500,), (70, 32), (300, 1), (2, 700), (3, 4, 5), (2, 3, 1, 4, 5)]
    )
    idx = rng.integers(m, size=(batches, *points)).astype(
        pick(rng, [np.int32, np.int64, np.uint16])
    )
    features = small_integers(rng, (batches, channels, m), pick(rng, FLOATS + INTEGERS))
    options = {"num_threads": pick(rng, [1, 2, 64])}
    output = gradops.group_points(relaid(rng, features), relaid(rng, idx), **options)
    assert_exact(output, reference.group_points(features, idx), features.dtype)

    dtype, accumulate = pick(rng, FLOATS), seed % 3 == 0
    grad_output, old = (small_integers(rng, array.shape, dtype) for array in (output, features))
    options |= {"out": relaid(rng, old), "accumulate": accumulate}
    result = gradops.group_points_backward(relaid(rng, grad_output), relaid(rng, idx), m, **options)
    exact = reference.group_points_backward(grad_output, idx, m) + accumulate * wide(old)
    assert_exact(result, exact, dtype)


def test_grouping_keeps_channels_last():
    features, idx = np.ones((2, 9, 5)).transpose(0, 2, 1), np.zeros((2, 4, 3), int)
    output = gradops.group_points(features, idx)
    assert np.moveaxis(output, 1, -1).flags.c_contiguous
    assert gradops.group_points_backward(output, idx, 9).strides == features.strides


@pytest.mark.parametrize(("channels", "m"), [(1, 2), (4, 2), (4, 2_000_000)])
def test_the_gradient_of_a_crowded_group_does_not_drift(channels, m):
    tenths, idx = (
        np.full((1, channels, 1_000_000), 0.1, np.float32),
        np.ones((1, 1_000_000), np.int32),
    )
    result = gradops.group_points_backward(tenths, idx, m)
    np.testing.assert_allclose(result[0, :, :2], [[0, 100000]] * channels, rtol=1e-6)


def test_neighbours_among_too_few_or_unusable_points():
    target = [[[0, 0, 0], [np.nan, 0, 0]]]
    distance, idx = gradops.three_nn(
        target, [[[np.nan, 0, 0], [3, 4, 0], [0, np.inf, 0], [0, 0, 1]]]
    )
    np.testing.assert_array_equal(distance, [[[1, 5, np.inf], [np.nan] * 3]])
    assert idx.tolist() == [[[3, 1, 0], [0, 0, 0]]]
    distance, idx = gradops.three_nn(np.ones((1, 1, 3)), np.ones((1, 0, 3)))
    assert (distance.tolist(), idx.tolist()) == ([[[np.inf] * 3]], [[[0, 0, 0]]])
    assert gradops.three_nn(np.ones((2, 0, 3)), np.ones((2, 5, 3)))[1].shape == (2, 0, 3)


def test_neighbours_among_identical_points():
    _, idx = gradops.three_nn(np.zeros((1, 200_000, 3)), np.ones((1, 200_000, 3)))
    assert (idx == [0, 1, 2]).all()
    points = np.ones((1, 200_000, 3))
    assert (gradops.ball_query(points, points, 1, 3) == [0, 1, 2]).all()
    assert not gradops.ball_query(0 * points, points, 3, 3, min_radius=2).any()
    assert not gradops.farthest_point_sample(points, 200_000).any()
