"""Times gradops against its peers, checks each answer, and prints Markdown."""

import argparse
import os
import platform
import re
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

import gradops
from bench import native, report, studies, workloads
from bench.suites import SUITES, Case
from bench.worker import Worker


def measure_limits() -> tuple[float, float]:
    """Operations and bytes per second."""
    worker, size = Worker("limits"), 512 * 2**20
    operations = worker.load(workloads.multiply_add)[0][0].real
    peak = operations / min(worker.time() for _ in range(10))
    worker.load(partial(workloads.copy, size=size))
    bandwidth = size / min(worker.time() for _ in range(5))
    worker.stop()
    return peak, bandwidth


def check(case: Case, answers: dict[str, list[np.ndarray]]) -> None:
    for library, answer in answers.items():
        for ours, theirs in zip(answers["gradops"], answer, strict=True):
            error = np.abs(ours - theirs).max() / np.abs(theirs).max()
            if not error <= case.tolerance:
                raise SystemExit(f"{case.name}: gradops and {library} differ by {error:.1e}")


def time_case(case: Case, workers: dict[str, Worker], rounds: int) -> report.Times:
    answers = {library: worker.load(case.workload) for library, worker in workers.items()}
    answers.pop("copy", None)
    if "float16" in case.workload.keywords.get("dtype", ""):  # PyTorch's half sums are no oracle
        oracle = Worker("exact")
        answers["PyTorch"] = oracle.load(case.workload)
        oracle.stop()
    check(case, answers)
    times = [{library: worker.time() for library, worker in workers.items()} for _ in range(rounds)]
    return {library: min(one[library] for one in times) for library in workers}


def run_suite(name: str, arguments: argparse.Namespace) -> report.Rows:
    suite = SUITES[name]
    libraries = ["gradops", *(peer for peer in suite.peers if peer != "oneDNN" or arguments.onednn)]
    rows, workers = [], {}
    for case in tqdm(
        [c for c in suite.cases if re.search(arguments.only, c.name)],
        desc=name,
        leave=False,
        disable=None,
    ):
        workers = workers or {library: Worker(library) for library in libraries}
        rows.append((case, time_case(case, workers, arguments.rounds)))
        while name == "training" and workers:  # each case has its own order of imports
            workers.popitem()[1].stop()
    for worker in workers.values():
        worker.stop()
    return rows


def main() -> None:
    names = [*SUITES, *studies.STUDIES]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="suite", help=f"default: all of {', '.join(names)}"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose names match")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--rounds", type=int, default=5, help="turns that each library takes on a case"
    )
    parser.add_argument(
        "--onednn", type=Path, metavar="PREFIX", help="where oneDNN is installed, to time it too"
    )
    parser.add_argument("--chart", type=Path, metavar="PNG", help="draw the weights suite")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no suite {', '.join(unknown)}; there are {', '.join(names)}")

    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)  # for the workers
    native.build(arguments.onednn)
    peak, bandwidth = measure_limits()
    setting = f"{platform.machine()}, {gradops.info().isa}, {arguments.threads} threads"
    print(f"{setting}. FMA peak {peak / 1e9:.0f} GFLOP/s.")
    print(f"Copy {bandwidth / 1e9:.0f} GB/s, read plus written.\n")
    for name in arguments.suites or names:
        if name in studies.STUDIES:
            print(studies.STUDIES[name](arguments.threads), flush=True)
        elif rows := run_suite(name, arguments):
            print(report.describe(SUITES[name], rows, peak), flush=True)
            if name == "weights" and arguments.chart:
                report.draw(
                    rows, peak, f"Convolution weight gradient, float32 ({setting})", arguments.chart
                )


if __name__ == "__main__":
    main()
