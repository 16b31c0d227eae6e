"""How each family would use many cores, measured on a machine that may have only a few.

Work is the process's CPU time with idle threads asleep, over that of one thread. Any machine can
count it, as it is counted on one core. For the prediction, the library runs the tasks that it has
cut for so many threads one after the other, and each is timed. They are then dealt to that many
cores. The prediction leaves out Python, and knows nothing of the bandwidth that real cores share.
So a machine that has the cores also times the calls.
"""

import ctypes
import heapq
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

import gradops
from bench import clouds, enabled, indexing, native, workloads
from bench.report import table
from bench.suites import LAYERS, Case, check
from bench.worker import Worker, keeping_allocator
from bench.workloads import Run

THREADS = [1, 16, 64]
ROUNDS = 5
BARRIER_SECONDS = 3e-6  # to start and end a parallel loop, on threads that are spinning
WORK_TARGETS = {16: (1.15, 1.35), 64: (1.3, 1.7)}  # for convolutions: the mean, and the worst
USE_TARGET = 0.7  # of 16 cores


def passes(*names: str) -> list[Case]:
    return [
        Case(
            f"{layer.name} {result}",
            partial(workloads.convolution, layer=layer, result=result, algorithm="auto"),
        )
        for layer in LAYERS
        if layer.name in names
        for result in ("output", "input", "weight")
    ]


def case(workload: Callable[..., Run], **arguments: Any) -> Case:
    words = ("channels-last" if name == "last" else str(x) for name, x in arguments.items())
    return Case(" ".join([workload.__name__, *words]), partial(workload, **arguments))


IMAGES, CLOUD = (16, 64, 56, 56), {"batch": 16, "channels": 128, "m": 1024}
CONVOLUTIONS = {
    "3x3": passes("r50_3x3_56", "r50_3x3_28", "r50_3x3_14", "r50_3x3_7"),
    "1x1 and strided": passes("r50_stem", "r50_3x3_28_s2", "r50_1x1_56", "r50_1x1_14", "r50_1x1_7"),
    "depthwise": passes("dw3_112", "dw7_56"),
}
FAMILIES = CONVOLUTIONS | {
    "norms": [
        case(enabled.norm, kind="batch", shape=IMAGES),
        case(enabled.norm, kind="batch", shape=IMAGES, last=True),
        case(enabled.norm, kind="batch", shape=(16, 1024, 14, 14), last=True),
        case(enabled.norm, kind="group", shape=(4, 128, 64, 64)),
        case(indexing.layer_norm, shape=(8, 512, 768)),
    ],
    "padding and pooling": [
        case(workloads.pad_backward, shape=IMAGES, padding=1),
        case(workloads.pool, shape=(16, 64, 112, 112), kernel=3, stride=2, padding=1),
        case(workloads.pool_backward, shape=(16, 64, 112, 112)),
        case(workloads.pool_backward, shape=(8, 64, 112, 112), last=True),
    ],
    "resampling": [
        case(enabled.resize, shape=(4, 64, 64, 64), mode="bilinear", factor=2),
        case(enabled.resize, shape=(1, 3, 512, 512), mode="bicubic", factor=2),
        case(enabled.average, shape=(8, 192, 35, 35), window=(3, 1, 1)),
    ],
    "grid_sample": [
        case(enabled.warp, shape=(1, 3, 96, 96, 96), grid="smooth"),
        case(enabled.warp, shape=(1, 64, 192, 192), grid="smooth"),
        case(enabled.warp, shape=(1, 64, 192, 192), grid="scattered"),
    ],
    "indexing": [
        case(indexing.take_backward, count=500_000, rows=50_000, width=64, spread="uniform"),
        case(indexing.take_backward, count=500_000, rows=50_000, width=64, spread="power"),
        case(indexing.take_backward, count=16_384, rows=30_000, width=768, spread="power"),
    ],
    "point clouds": [
        case(clouds.interpolate, **CLOUD, points=4096),
        case(clouds.interpolate_backward, **CLOUD, points=4096),
        case(clouds.group_backward, **CLOUD, centres=256),
    ],
}


class Dealt(NamedTuple):
    """A call's tasks on so many cores."""

    seconds: float
    tasks: int
    longest: float  # as a share of one core's time
    serial: float  # likewise


def keep_to_one_core(_run: Run) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def use_threads(threads: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    native.limits().omp_set_num_threads(threads)


def in_turns(run: Run, timer: Callable[[Run, int], Any], counts: list[int]) -> list[list[Any]]:
    """The counts of threads alternate call by call, so that a slow spell hits them all alike."""
    rounds = []
    for _ in range(ROUNDS):
        rounds.append([])
        for threads in counts:
            use_threads(threads)
            run()  # starts the threads, and plans
            rounds[-1].append(timer(run, threads))
    return rounds


def cpu_seconds(run: Run, _threads: int) -> float:
    return timeit.timeit(run, timer=time.process_time, number=1)


def wall_seconds(run: Run, _threads: int) -> float:
    return timeit.timeit(run, number=1)


def trace(run: Run, _threads: int) -> np.ndarray:
    """Returns a row for each stretch of the call: the threads of its loop, and its seconds."""
    library = ctypes.CDLL(str(Path(gradops.get_library_dir(), "libgradops.so")))
    helper, notes = native.limits(), np.ones((1 << 13, 2))
    helper.start_notes(ctypes.c_void_p(notes.ctypes.data), len(notes))
    library.gradops_private_watch_tasks(helper.note_task)
    run()
    library.gradops_private_watch_tasks(None)
    threads, times = notes[: helper.count_notes()].T
    return np.stack([threads[:-1], np.diff(times)], 1)


def deal(stretches: np.ndarray) -> Dealt:
    """Each task goes to the core that comes free first."""
    serial, loops, cores, tasks = 0.0, 0.0, [], []
    for threads, seconds in stretches:
        if threads > 0:
            cores = cores or [BARRIER_SECONDS] * int(threads)
            heapq.heapreplace(cores, cores[0] + seconds)
            tasks.append(seconds)
        elif threads == 0:  # the engine runs, but not in a loop
            serial, loops, cores = serial + seconds, loops + max(cores, default=0), []
    total = serial + sum(tasks)
    return Dealt(serial + loops, len(tasks), max(tasks) / total, serial / total)


def deal_medians(rounds: list[list[np.ndarray]]) -> dict[int, Dealt]:
    return {n: deal(np.median(traces, 0)) for n, *traces in zip(THREADS, *rounds, strict=True)}


class Row(NamedTuple):
    name: str
    seconds: float  # on one thread
    work: dict[int, float]
    peer_work: dict[int, float]
    dealt: dict[int, Dealt]
    predicted: dict[int, float]  # speed-ups
    timed: dict[int, float]  # the same, for the counts that this machine has cores for


def over_one(rounds: list[list[float]], counts: list[int]) -> dict[int, float]:
    return dict(zip(counts, np.median(np.divide(rounds, np.array(rounds)[:, :1]), 0), strict=True))


def measure(case: Case, ours: Worker, theirs: Worker) -> Row:
    check(case, {"gradops": ours.load(case.workload), "PyTorch": theirs.load(case.workload)})
    work, peer_work = (
        over_one(worker.ask(partial(in_turns, timer=cpu_seconds, counts=THREADS)), THREADS)
        for worker in (ours, theirs)
    )
    dealt = deal_medians(ours.ask(partial(in_turns, timer=trace, counts=THREADS)))
    predicted = {n: dealt[1].seconds / dealt[n].seconds for n in THREADS}
    real, timed = [n for n in THREADS if n <= len(os.sched_getaffinity(0))], {}
    if len(real) > 1:
        spinning = Worker("gradops", **keeping_allocator())
        spinning.load(case.workload)
        rounds = spinning.ask(partial(in_turns, timer=wall_seconds, counts=real))
        timed = over_one(np.reciprocal(rounds), real)
        spinning.stop()
    return Row(case.name, dealt[1].seconds, work, peer_work, dealt, predicted, timed)


def describe(rows: list[Row], threads: int) -> str:
    header = ["Case", "ms on one", "Work", "PyTorch's", "Tasks", "Longest", "Serial", "Predicted"]
    lines = [
        [
            row.name,
            f"{1e3 * row.seconds:.3g}",
            f"{row.work[threads]:.2f}",
            f"{row.peer_work[threads]:.2f}",
            str(row.dealt[threads].tasks),
            f"{row.dealt[threads].longest:.1%}",
            f"{row.dealt[threads].serial:.1%}",
            f"{row.predicted[threads]:.1f}x",
            *([f"{row.timed[threads]:.1f}x"] if threads in row.timed else []),
        ]
        for row in rows
    ]
    header += ["Timed"] * (threads in rows[0].timed)
    return f"#### {threads} threads\n\n{table(header, lines)}\n"


def verdicts(families: dict[str, list[Row]]) -> list[str]:
    lines, mean = [], statistics.geometric_mean
    convolutions = [row for name in CONVOLUTIONS for row in families.get(name, [])]
    for threads, (wanted, most) in WORK_TARGETS.items() if convolutions else ():
        work = [row.work[threads] for row in convolutions]
        peer = mean(row.peer_work[threads] for row in convolutions)
        met = "met" if mean(work) <= wanted and max(work) <= most else "MISSED"
        lines.append(
            f"- Work of the convolutions on {threads} threads: {mean(work):.2f}, at most "
            f"{max(work):.2f}; PyTorch's {peer:.2f}. Target {wanted} ({most}): {met}."
        )
    for name, rows in families.items():
        at_16, at_64 = (mean(row.predicted[threads] for row in rows) for threads in THREADS[1:])
        met = "met" if at_16 >= USE_TARGET * 16 else "MISSED"
        lines.append(
            f"- Predicted speed-up, {name}: {at_16:.1f}x on 16 cores, {at_64:.1f}x on 64. "
            f"Target {USE_TARGET * 16:.1f}x on 16: {met}."
        )
    return lines


def scaling(_threads: int, only: Callable[[str], Any]) -> str:
    asleep = {"OMP_WAIT_POLICY": "passive", **keeping_allocator()}
    workers = Worker("gradops", **asleep), Worker("PyTorch", **asleep)
    for worker in workers:
        worker.ask(keep_to_one_core)
    cases = [(name, case) for name in FAMILIES for case in FAMILIES[name] if only(case.name)]
    families: dict[str, list[Row]] = {}
    for name, case in tqdm(cases, desc="scaling", leave=False, disable=None):
        families.setdefault(name, []).append(measure(case, *workers))
    for worker in workers:
        worker.stop()
    rows = [row for family in families.values() for row in family]
    tables = [describe(rows, threads) for threads in THREADS[1:] if rows]
    return "\n".join([f"### Many cores\n\n{__doc__}", *tables, *verdicts(families), ""])
