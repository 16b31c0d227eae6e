"""Times gradops against its peers, checks each answer, and prints Markdown."""

import argparse
import math
import os
import re
import textwrap
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from tqdm import tqdm

import gradops
from bench import (
    activations,
    charts,
    machine_code,
    native,
    plans,
    report,
    scaling,
    studies,
    tuning,
    workloads,
)
from bench.suites import SUITES, TOPICS, Case, Target, check
from bench.worker import Worker, keeping_allocator

STUDIES = studies.STUDIES | {
    "tuning": tuning.tuning,
    "margins": tuning.write_margins,
    "methods": plans.write_tables,
    "kernels": machine_code.kernels,
}


@dataclass
class Limits:
    """The best seen so far, since a shared machine can be slow for minutes."""

    peak: float = 0  # operations per second
    bandwidth: float = 0  # bytes per second

    def measure(self) -> None:
        worker, size = Worker("limits"), 512 * 2**20
        operations = worker.load(workloads.multiply_add)[0][0].real
        self.peak = max(self.peak, *(operations / worker.time() for _ in range(5)))
        worker.load(partial(workloads.copy, size=size))
        self.bandwidth = max(self.bandwidth, *(size / worker.time() for _ in range(3)))
        worker.stop()


@cache
def oracle() -> Worker:
    return Worker("exact")


def time_case(case: Case, workers: dict[str, Worker], rounds: int) -> report.Times:
    answers = {library: worker.load(case.workload) for library, worker in workers.items()}
    answers.pop("copy", None)
    if "float16" in case.workload.keywords.get("dtype", ""):  # PyTorch's half sums are no oracle
        answers["PyTorch"] = oracle().load(case.workload)
    check(case, answers)
    times = [{library: worker.time() for library, worker in workers.items()} for _ in range(rounds)]
    best = {library: min(one[library] for one in times) for library in workers}
    # Where gradops runs in both memory orders, as its peer does, its faster one counts too.
    return best | {"gradops": min(best["gradops"], best.get("gradops last", math.inf))}


def run_suite(name: str, arguments: argparse.Namespace) -> report.Rows:
    suite = SUITES[name]
    libraries = ["gradops", *(peer for peer in suite.peers if peer != "oneDNN" or arguments.onednn)]
    rows, workers, environment = [], {}, keeping_allocator() if suite.keeps_memory else {}
    for case in tqdm(
        [c for c in suite.cases if re.search(arguments.only, c.name)],
        desc=name,
        leave=False,
        disable=None,
    ):
        if arguments.build and not workers:
            theirs = Worker("gradops", LD_LIBRARY_PATH=arguments.build, **environment)
            workers = {"gradops": theirs, "the checkout": Worker("gradops", **environment)}
        workers = workers or {library: Worker(library, **environment) for library in libraries}
        rows.append((case, time_case(case, workers, arguments.rounds)))
    for worker in workers.values():
        worker.stop()
    return rows


def keep_best(rows: report.Rows, earlier: report.Rows) -> report.Rows:
    return [
        (case, {library: min(seconds, before[library]) for library, seconds in times.items()})
        for (case, times), (_, before) in zip(rows, earlier or rows, strict=True)
    ]


def list_topics() -> str:
    rows = [
        textwrap.fill(
            names,
            78,
            initial_indent=f"  {topic:17}",
            subsequent_indent=" " * 19,
            break_on_hyphens=False,
        )
        for topic, names in TOPICS.items()
    ]
    tools = [
        "  tuning           fits the planner's costs",
        "  margins          times what each method gains over the others",
        "  methods          rewrites bench/methods/",
        "  kernels          counts the hot loops' cycles on models of other CPUs",
    ]
    return "\n".join(["topics, and their suites:", *rows, "", "only when named:", *tools])


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=list_topics(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="topics or suites, as below; default: all topics")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose names match")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--rounds", type=int, default=5, help="turns that each library takes on a case"
    )
    parser.add_argument(
        "--passes", type=int, default=1, help="times through all the suites; the best times count"
    )
    parser.add_argument(
        "--onednn", type=Path, metavar="PREFIX", help="where oneDNN is installed, to time it too"
    )
    parser.add_argument(
        "--build", metavar="FOLDERS", help="time the libgradops.so there against the checkout's"
    )
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="where to draw the charts")
    arguments = parser.parse_args()
    chosen = [
        name for given in arguments.names or TOPICS for name in TOPICS.get(given, given).split()
    ]
    if unknown := set(chosen) - {*SUITES, *STUDIES, "scaling"}:
        parser.error(f"there is no topic or suite {', '.join(unknown)}; --help lists them")

    for name in SUITES if arguments.build else ():  # another compiler's is to be within 10%
        SUITES[name] = replace(SUITES[name], targets=[Target(("the checkout",), 0.9)], also=())
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)  # for the workers
    native.build(arguments.onednn)
    limits = Limits()
    if "activations" in chosen:
        activations.prepare()
    setting = f"{gradops.info().cpu}, {gradops.info().isa}, {arguments.threads} threads"
    best: dict[str, report.Rows] = {name: [] for name in chosen if name in SUITES}
    for passes_left in reversed(range(arguments.passes)):
        for name, earlier in best.items():
            limits.measure()
            best[name] = keep_best(run_suite(name, arguments), earlier)
            if best[name] and not passes_left:
                print(report.describe(SUITES[name], best[name], limits.peak), flush=True)
    every_study = STUDIES | {
        "scaling": partial(scaling.scaling, only=re.compile(arguments.only).search)
    }
    for name in chosen:
        if name in every_study:
            print(every_study[name](arguments.threads), flush=True)
    if arguments.charts:
        charts.draw(best, limits.peak, f"float32, {setting}", arguments.charts)
    limits.measure()
    print(f"{setting}. FMA peak {limits.peak / 1e9:.0f} GFLOP/s.")
    print(f"Copy {limits.bandwidth / 1e9:.0f} GB/s, read plus written.")


if __name__ == "__main__":
    main()
