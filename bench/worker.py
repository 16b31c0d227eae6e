"""One library in a process of its own, so that no two teams of threads spin on the same cores."""

import ctypes.util
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import numpy as np

SECONDS_PER_ROUND = 0.08
SAMPLES = 20_000


def sample(result: Any) -> list[np.ndarray]:
    """Seeded elements of each of a workload's results, to compare between libraries."""
    if isinstance(result, tuple | list):
        return [values for part in result for values in sample(part)]
    if hasattr(result, "detach"):
        result = result.detach()
        result = (result.float() if result.element_size() == 2 else result).resolve_conj()
    array = np.atleast_1d(np.asarray(result))
    places = np.random.default_rng(0).integers(array.size, size=SAMPLES)
    return [array[np.unravel_index(places, array.shape)].astype(np.complex128)]


def median_seconds(run: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    def once() -> float:
        start = clock()
        run()
        return clock() - start

    timer, end = getattr(run, "seconds", once), time.perf_counter() + SECONDS_PER_ROUND
    times = [timer()]
    while time.perf_counter() < end:
        times.append(timer())
    return statistics.median(times)


def let_threads_rest() -> None:
    """They would spin through the next library's turn: LLVM's for a fifth of a second."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.02)
        if time.process_time() - start < 0.002:
            return
    raise RuntimeError("a library's threads never stop spinning; is OMP_WAIT_POLICY active?")


def keeping_allocator() -> dict[str, str]:
    """glibc's returns large blocks at once, and the page faults that follow cost PyTorch most."""
    library = ctypes.util.find_library("tcmalloc_minimal")
    if not library:
        raise SystemExit("whole models need tcmalloc: on Debian, apt install libtcmalloc-minimal4")
    return {"LD_PRELOAD": library}


def serve(connection: Connection, library: str) -> None:
    run = None
    while request := connection.recv():
        function, is_workload = request
        if not is_workload:
            reply = function(run)
        else:
            run = None  # frees the last case's arrays first
            run = function(library)
            reply = sample(getattr(run, "answer", lambda result: result)(run()))
        let_threads_rest()
        connection.send(reply)


class Worker:
    def __init__(self, library: str, **environment: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, library), daemon=True)
        with mock.patch.dict(os.environ, environment):
            self.process.start()
        theirs.close()

    def load(self, workload: Callable[[str], Callable[[], Any]]) -> list[np.ndarray]:
        """Sets a workload up, runs it once, and returns a sample of its answer."""
        self.connection.send((workload, True))
        return self.connection.recv()

    def ask(self, function: Callable[[Callable[[], Any]], Any]) -> Any:
        """Calls a function there, with the loaded workload."""
        self.connection.send((function, False))
        return self.connection.recv()

    def time(self) -> float:
        return self.ask(median_seconds)

    def stop(self) -> None:
        self.connection.send(None)
        self.process.join()
