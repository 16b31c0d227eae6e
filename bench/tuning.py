"""Fits the costs of include/kernels/tuning.c to the time that each method takes on one core."""

import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

import gradops
from bench.layers import Layer, read_layers
from bench.suites import ONE_CHANNEL
from bench.workloads import layer_data
from gradops import _core
from gradops._geometry import Spelling, read_geometry

CYCLES_PER_SECOND = 3e9
HOPELESS = 5  # times the lowest estimate; such a method is not timed


@dataclass
class Trial:
    layer: Layer
    name: str
    tensors: list[Any]  # dtypes and shapes
    method: str
    cycles: float = 0

    def operation(self) -> _core.Operation:
        _core.force_method(self.method)
        spelling = Spelling(False, False, **self.layer.geometry)
        return read_geometry(self.layer.kernel, spelling).operation(self.name)

    def estimate(self) -> float:
        """Infinite if the method does not apply."""
        operation = self.operation()
        try:
            operation.workspace_size(self.tensors, 1)
        except ValueError:
            return math.inf
        summary = operation.summary
        return summary["cycles"] if summary["method"].decode() == self.method else math.inf


def time_layer(layer: Layer) -> Iterator[list[Trial]]:
    """For each pass, the methods that stand a chance."""
    g, x, w = layer_data(layer)
    for name, arrays in (
        ("conv", [x, w, None, g.copy()]),
        ("conv_backward_input", [g, w, x.copy()]),
        ("conv_backward_weights", [g, x, w.copy(), None]),
    ):
        tensors = [array if array is None else (array.dtype, array.shape) for array in arrays]
        trials = [Trial(layer, name, tensors, method) for method in _core.methods()]
        lowest = min(trial.estimate() for trial in trials)
        trials = [trial for trial in trials if trial.estimate() < HOPELESS * lowest]
        for trial in trials:
            operation, seconds = trial.operation(), []
            while len(seconds) < 2 or (sum(seconds) < 0.03 and len(seconds) < 20):
                start = time.perf_counter()
                operation.run(arrays, 1)
                seconds.append(time.perf_counter() - start)
            trial.cycles = min(seconds) * CYCLES_PER_SECOND
        yield trials


def regrets(contests: list[list[Trial]]) -> str:
    """How much slower the chosen method is than the fastest."""
    ratios = [
        min(trials, key=Trial.estimate).cycles / min(trial.cycles for trial in trials)
        for trials in contests
    ]
    return f"{statistics.geometric_mean(ratios):.3f}x in the mean, {max(ratios):.2f}x at most"


def fit(contests: list[list[Trial]]) -> dict[str, float]:
    """What counts most is how a pass's methods compare, so their common error counts little."""
    from scipy.optimize import least_squares

    start = _core.swap_costs()

    def errors(logs: np.ndarray) -> np.ndarray:
        _core.swap_costs(dict(zip(start, np.exp(logs), strict=True)))
        found = [np.log([t.estimate() / t.cycles for t in trials]) for trials in contests]
        return np.concatenate([*(each - 0.7 * each.mean() for each in found), 0.3 * (logs - first)])

    first = np.log(list(start.values()))
    errors(least_squares(errors, first, loss="soft_l1", f_scale=0.2, diff_step=1e-3, max_nfev=15).x)
    return _core.swap_costs()


def measure() -> list[list[Trial]]:
    names = "layers.csv", "neighbours.csv", "transposed.csv", "unusual.csv", "depthwise.csv"
    layers = [layer for name in names for layer in read_layers(name) if layer.flops < 4e9]
    layers += ONE_CHANNEL
    progress = tqdm(layers, desc="tuning", leave=False, disable=None)
    return [trials for layer in progress for trials in time_layer(layer)]


def tuning() -> str:
    contests = measure()
    before = regrets(contests)
    record = ", ".join(f".{name} = {cost:.3g}" for name, cost in fit(contests).items())
    return (
        f"### Costs for {gradops.info().isa}\n\n    {{{record}}}\n\n"
        f"The chosen method was slower than the fastest by {before}.\n"
        f"With these costs it is by {regrets(contests)}.\n"
    )
