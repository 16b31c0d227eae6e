"""One library in a process of its own, so that no two teams of threads spin on the same cores."""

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


def median_seconds(run: Callable[[], Any]) -> float:
    def once() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    timer, end = getattr(run, "seconds", once), time.perf_counter() + SECONDS_PER_ROUND
    times = [timer()]
    while time.perf_counter() < end:
        times.append(timer())
    return statistics.median(times)


def serve(connection: Connection, library: str) -> None:
    run = None
    while request := connection.recv():
        if request == "time":
            connection.send(median_seconds(run))
        else:
            run = None  # frees the last case's arrays first
            run = request(library)
            connection.send(sample(getattr(run, "answer", lambda result: result)(run())))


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
        self.connection.send(workload)
        return self.connection.recv()

    def time(self) -> float:
        time.sleep(0.02)  # until the last library's threads have stopped spinning
        self.connection.send("time")
        return self.connection.recv()

    def stop(self) -> None:
        self.connection.send(None)
        self.process.join()
