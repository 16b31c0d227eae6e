"""What is not a race: workspace sizes, growth with the arrays, and rounding error."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import gradops
from bench import clouds, training, workloads
from bench.layers import Layer
from bench.report import table
from bench.suites import CLOUDS, IMAGES, LAYERS, NEIGHBOURS, VOLUMES
from bench.worker import Worker, median_seconds

MIB = 2**20


def workspace(threads: int) -> str:
    def largest(layers: list[Layer]) -> str:
        plans = [
            gradops.ConvPlan(x.input_shape, x.out_channels, x.kernel, **x.geometry) for x in layers
        ]
        return f"{max(plan.workspace_size(threads) for plan in plans) / threads / MIB:.1f}"

    layers = LAYERS + NEIGHBOURS
    lines = [
        ["as listed", largest(layers)],
        ["ten times the batch", largest([replace(x, batch=10 * x.batch) for x in layers])],
        [
            "ten times each image axis",
            largest([replace(x, size=tuple(10 * n for n in x.size)) for x in layers]),
        ],
    ]
    return f"### Workspace\n\n{table(['Layers', 'Most MiB a thread'], lines)}\n\n- Target 32 MiB.\n"


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def time_and_memory(workload: Any) -> tuple[float, int]:
    """Seconds, and the peak bytes of a call beyond its inputs and its result."""
    run = workload("gradops")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, size = resident("VmRSS"), np.asarray(run()).nbytes
    extra = max(resident("VmHWM") - before - size, 0)
    return min(median_seconds(run) for _ in range(5)), extra


def growth(threads: int) -> str:
    pairs = {
        f"NumPy's copy of {size} MiB": [
            partial(workloads.new_copy, size=n * size * MIB) for n in (1, 10)
        ]
        for size in (4, 24)
    }
    for shape in (IMAGES[0], IMAGES[-1]):
        pairs[f"pad {shape}"] = [
            partial(workloads.pad_backward, shape=(n * shape[0], *shape[1:]), padding=1)
            for n in (1, 10)
        ]
    for shape in (VOLUMES[0], VOLUMES[-1]):
        pairs[f"unpool {shape}"] = [
            partial(workloads.unpool_backward, shape=(*shape[:-1], n * shape[-1])) for n in (1, 10)
        ]
    for b, c, points, m in (CLOUDS[0], *CLOUDS[2:]):
        pairs[f"interpolate {b, c, points, m}"] = [
            partial(clouds.interpolate_backward, batch=b, channels=c, points=n * points, m=n * m)
            for n in (1, 10)
        ]
    pairs["three_nn (1, 200000, 50000)"] = [
        partial(clouds.knn, k=3, batch=1, points=n * 200000, m=n * 50000) for n in (1, 10)
    ]
    lines = []
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name, pair in tqdm(pairs.items(), desc="growth", leave=False, disable=None):
            (small, small_extra), (large, large_extra) = pool.map(time_and_memory, pair)
            lines.append(
                [
                    name,
                    f"{small * 1e3:.3g}",
                    f"{large * 1e3:.3g}",
                    f"{small_extra / MIB:.0f}",
                    f"{large_extra / MIB:.0f}",
                ]
            )
    header = ["Case", "ms", "at 10x", "Extra MiB", "at 10x"]
    return f"### Ten times the size\n\n{table(header, lines)}\n"


def forward_error(layer: Layer, input: np.ndarray) -> str:
    weight = np.random.default_rng(1).standard_normal(layer.weight_shape, np.float32)
    exact = gradops.conv(input.astype(float), weight, **layer.geometry)
    result = gradops.conv(input, weight, **layer.geometry, algorithm="winograd")
    return f"{np.abs(result - exact).max() / np.abs(exact).max():.1e}"


def accuracy(threads: int) -> str:
    names = (
        "r50_stem",
        "r50_3x3_56",
        "r50_3x3_7",
        "r50_1x1_56",
        "vgg_112",
        "unet3d",
        "alexnet_5x5",
        "tcn_1d",
        "dw3_112",
    )
    lines = []
    for layer in tqdm(
        [x for x in LAYERS if x.name in names], desc="accuracy", leave=False, disable=None
    ):
        rng = np.random.default_rng(0)
        g, x = (
            rng.standard_normal(shape, np.float32)
            for shape in (layer.output_shape, layer.input_shape)
        )
        theirs, exact = (
            workloads.torch_gradient("weight", layer)(
                input, layer.weight_shape, gradient, **layer.geometry
            ).numpy()
            for gradient, input in (
                workloads.tensors("PyTorch", g.astype(t), x.astype(t)) for t in "fd"
            )
        )
        ours = partial(gradops.conv_backward_weights, g, x, layer.kernel, **layer.geometry)
        tiled = layer.stride[-1] == 1 and layer.kernel[-1] > 1
        results = ours(algorithm="direct"), ours(algorithm="winograd") if tiled else None, theirs
        errors = [
            "" if r is None else f"{np.abs(r - exact).max() / np.abs(exact).max():.1e}"
            for r in results
        ]
        lines.append([layer.name, *errors, forward_error(layer, x) if tiled else ""])
    header = ["Layer", "Direct", "Winograd", "PyTorch", "Winograd, forward"]
    return f"### Error\n\n{table(header, lines)}\n"


def peak_memory(threads: int) -> str:
    lines = []
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in tqdm(training.MODELS, desc="memory", leave=False, disable=None):
            theirs, ours = pool.map(training.peak_bytes, ("PyTorch", "gradops"), [name] * 2)
            lines.append(
                [name, f"{theirs / MIB:.0f}", f"{ours / MIB:.0f}", f"{ours / theirs - 1:+.0%}"]
            )
    header = ["Model", "PyTorch, MiB", "With enable()", "Change"]
    return f"### Peak memory\n\n{table(header, lines)}\n\n- Target +5% at most.\n"


def overhead(threads: int) -> str:
    lines, workers = [], [Worker("PyTorch"), Worker("gradops")]
    for label, dtype, target in (("run by gradops", "float32", 30), ("passed on", "int64", 15)):
        for worker in workers:
            worker.load(partial(training.tiny_call, dtype=dtype))
        theirs, ours = 1e4 * np.min([[worker.time() for worker in workers] for _ in range(9)], 0)
        lines.append([label, f"{theirs:.1f}", f"{ours:.1f}", f"{ours - theirs:.1f}", str(target)])
    for worker in workers:
        worker.stop()
    header = ["A tiny call", "PyTorch, µs", "With enable()", "Added", "Target"]
    return f"### The cost of a call\n\n{table(header, lines)}\n"


STUDIES = {
    "memory": peak_memory,
    "overhead": overhead,
    "workspace": workspace,
    "growth": growth,
    "accuracy": accuracy,
}
