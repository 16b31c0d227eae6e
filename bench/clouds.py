"""The workloads of the point cloud operators."""

import os
from functools import partial
from typing import Any

import numpy as np

from bench.workloads import OURS, Run, data, operator, tensors

NEIGHBOURS = 32  # in a group


def interpolate_backward(library: str, batch: int, channels: int, points: int, m: int) -> Run:
    g, weight = data((batch, channels, points)), data((batch, points, 3))
    idx = np.random.default_rng(0).integers(m, size=weight.shape, dtype=np.int32)
    if library in OURS:
        return lambda: operator("three_interpolate_backward")(g, idx, weight, m)
    if library == "SciPy":
        from scipy.sparse import csr_array

        starts = np.arange(0, 3 * points + 1, 3, dtype=np.int32)
        return lambda: np.stack(
            [
                g[b] @ csr_array((weight[b].ravel(), idx[b].ravel(), starts), (points, m))
                for b in range(batch)
            ]
        )
    g, idx, weight = tensors(library, g, idx.astype(np.int64), weight)

    def scatter() -> Any:
        result = g.new_zeros(batch, channels, m)
        for at in range(3):
            result.scatter_add_(2, idx[:, None, :, at].expand_as(g), g * weight[:, None, :, at])
        return result

    return scatter


def interpolate(library: str, batch: int, channels: int, points: int, m: int) -> Run:
    features, weight = data((batch, channels, m)), data((batch, points, 3))
    idx = np.random.default_rng(0).integers(m, size=weight.shape)
    if library in OURS:
        return partial(operator("three_interpolate"), features, idx, weight)
    features, idx, weight = tensors(library, features, idx, weight)
    columns = [idx[:, None, :, at].expand(-1, channels, -1) for at in range(3)]
    return lambda: sum(features.gather(2, columns[at]) * weight[:, None, :, at] for at in range(3))


def groups(batch: int, centres: int, m: int) -> np.ndarray:
    return np.random.default_rng(0).integers(m, size=(batch, centres, NEIGHBOURS))


def group(library: str, batch: int, channels: int, centres: int, m: int) -> Run:
    features, idx = data((batch, channels, m)), groups(batch, centres, m)
    if library in OURS:
        return partial(operator("group_points"), features, idx.astype(np.int32))
    features, idx = tensors(library, features, idx)
    flat = idx.view(batch, 1, -1).expand(-1, channels, -1)
    return lambda: features.gather(2, flat).view(batch, channels, centres, -1)


def group_backward(library: str, batch: int, channels: int, centres: int, m: int) -> Run:
    g, idx = data((batch, channels, centres, NEIGHBOURS)), groups(batch, centres, m)
    if library in OURS:
        return partial(operator("group_points_backward"), g, idx.astype(np.int32), m)
    g, idx = tensors(library, g, idx)
    flat = idx.view(batch, 1, -1).expand(-1, channels, -1)
    return lambda: g.new_zeros(batch, channels, m).scatter_add_(2, flat, g.flatten(2))


def best_workers(queries: int) -> int:
    return int(os.environ["OMP_NUM_THREADS"]) if queries > 3000 else 1


def knn(library: str, batch: int, points: int, m: int, k: int) -> Run:
    target, source = data((batch, points, 3)), data((batch, m, 3), seed=1)
    if library in OURS:
        return lambda: operator("knn")(target, source, k)[0]
    from scipy.spatial import cKDTree

    pairs, workers = list(zip(target, source, strict=True)), best_workers(points * k // 3)
    return lambda: np.stack([cKDTree(s).query(t, k, workers=workers)[0] for t, s in pairs])


def sample_with_numpy(cloud: np.ndarray, count: int) -> np.ndarray:
    """Each coordinate is a row, and nothing is allocated in the loop."""
    rows, idx = cloud.T.copy(), np.zeros(count, np.int32)
    gaps, squared = np.empty_like(rows), np.empty_like(rows[0])
    nearest = np.full_like(squared, np.inf)
    for number in range(1, count):
        np.subtract(rows, rows[:, idx[number - 1], None], out=gaps)
        np.einsum("ij,ij->j", gaps, gaps, out=squared)
        idx[number] = np.minimum(nearest, squared, out=nearest).argmax()
    return idx


def on_a_grid(batch: int, m: int) -> np.ndarray:
    """Its squared distances are exact in float32, so that all libraries find the same points."""
    return np.round(2000 * data((batch, m, 3)))


def sample_and_query(library: str, batch: int, m: int, count: int) -> Run:
    """A ball holds about as many points as a group."""
    points, radius = on_a_grid(batch, m), round(2000 * (NEIGHBOURS / m / 4.19) ** (1 / 3)) + 0.5
    if library in OURS:
        sampler, query = operator("farthest_point_sample"), operator("ball_query")
        clouds = np.arange(batch)[:, None]
        return lambda: query(points[clouds, sampler(points, count)], points, radius, NEIGHBOURS)
    from scipy.spatial import cKDTree

    def run(cloud: np.ndarray) -> Any:
        balls = cKDTree(cloud).query_ball_point(
            cloud[sample_with_numpy(cloud, count)],
            radius,
            workers=best_workers(count),
            return_sorted=True,
        )
        return [(ball + ball[:1] * NEIGHBOURS)[:NEIGHBOURS] for ball in balls]

    return lambda: np.array([run(cloud) for cloud in points])


def sample(library: str, batch: int, m: int, count: int) -> Run:
    """fpsample's libraries end in the height of its tree. It starts from another point, so the
    answer is how well the samples cover the cloud."""
    points = data((batch, m, 3))

    def run() -> Any:
        if library in OURS:
            return operator("farthest_point_sample")(points, count)
        import fpsample

        height = int(library.split()[1])
        return [fpsample.bucket_fps_kdline_sampling(cloud, count, height, 0) for cloud in points]

    def coverage(idx: Any) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(points[0][idx[0]]).query(points[0])[0].mean()

    run.answer = coverage
    return run
