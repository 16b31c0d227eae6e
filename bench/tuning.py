"""Fits the costs of include/kernels/tuning.c to the time that each method takes on one core,
in both layouts.
"""

import math
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

import gradops
from bench.plans import Pass, all_layers, passes_of
from bench.suites import ONE_CHANNEL
from bench.workloads import data
from gradops import _core

CYCLES_PER_SECOND = 3e9
HOPELESS = 2.5  # times the lowest estimate; such a method is not timed


@dataclass
class Trial:
    work: Pass
    method: str
    cycles: float = 0

    def estimate(self) -> float:
        """Infinite if the method does not apply."""
        try:
            return self.work.summary(self.method)["cycles"]
        except ValueError:
            return math.inf


def time_pass(work: Pass) -> list[Trial]:
    """Times the methods that stand a chance, and at least two."""
    trials = sorted((Trial(work, method) for method in _core.methods()), key=Trial.estimate)
    most = HOPELESS * trials[0].estimate()
    trials = trials[:2] + [trial for trial in trials[2:] if trial.estimate() < most]
    arrays = [shape and data(shape) for shape in work.shapes()]
    for trial in trials:
        operation, seconds = work.operation(trial.method), []
        while len(seconds) < 2 or (sum(seconds) < 0.02 and len(seconds) < 20):
            start = time.perf_counter()
            operation.run(arrays, 1)
            seconds.append(time.perf_counter() - start)
        trial.cycles = min(seconds) * CYCLES_PER_SECOND
    return trials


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
    errors(least_squares(errors, first, loss="soft_l1", f_scale=0.2, diff_step=1e-3, max_nfev=8).x)
    return _core.swap_costs()


def measure() -> list[list[Trial]]:
    layers = [layer for layer in all_layers() if layer.flops < 4e9] + ONE_CHANNEL
    works = [work for layer in layers for work in passes_of(layer)]
    return [*map(time_pass, tqdm(works, desc="tuning", leave=False, disable=None))]


def write_margins(_threads: int) -> str:
    """Where a method is the fastest, its margin is the time of the next fastest over its own."""
    margins: dict[str, list[float]] = {method: [] for method in _core.methods()}
    for trials in measure():
        first, second, *_ = sorted(trials, key=lambda trial: trial.cycles)
        margins[first.method].append(second.cycles / first.cycles)
    lines = ["method,passes_won,median_margin,largest_margin"] + [
        f"{method},{len(found)},{statistics.median(found):.2f},{max(found):.2f}"
        for method, found in margins.items()
        if found
    ]
    path = Path(__file__).with_name("methods") / f"{gradops.info().cpu}_margins.csv"
    path.write_text("\n".join(lines) + "\n")
    return "\n".join([f"Wrote bench/methods/{path.name}:", *lines, ""])


def tuning(_threads: int) -> str:
    contests = measure()
    before = regrets(contests)
    record = ", ".join(f".{name} = {cost:.3g}" for name, cost in fit(contests).items())
    return (
        f"### Costs for {gradops.info().cpu}\n\n    {{{record}}}\n\n"
        f"The chosen method was slower than the fastest by {before}.\n"
        f"With these costs it is by {regrets(contests)}.\n"
    )
