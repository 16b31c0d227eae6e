"""Enables gradops at the moment when a process of the runner's job imports its framework.

The runner loads this file for the job. It also puts this folder on PYTHONPATH, so that Python loads
the file in each worker that the job starts. Nothing but the standard library is imported before the
job imports the framework, because the job may still have to set OMP_NUM_THREADS.
"""

from __future__ import annotations  # a worker may be an older Python's

import atexit
import contextlib
import importlib
import json
import os
import pickle
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

VARIABLE = "GRADOPS_RUNNER"  # in the environment: the runner's options, for its workers
FOLDER = Path(__file__).parent


class EnablingFinder:
    """Finds the framework as the other finders would, and enables gradops once it has loaded."""

    def __init__(self, package: str, options: dict[str, Any]) -> None:
        self._package, self._options = package, options

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name == "gradops":  # the runner's own, even if the job's sys.path lacks it
            return PathFinder.find_spec(name, [str(FOLDER.parents[2])])
        if name != self._package:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_enable(module: ModuleType) -> None:
                load(module)
                importlib.import_module(f"gradops.{name}._enable").enable(**self._options)

            spec.loader.exec_module = load_and_enable  # type: ignore[method-assign]
        return spec


def enable_on_import(package: str, options: dict[str, Any]) -> None:
    sys.meta_path.insert(0, EnablingFinder(package, options))
    if package in sys.modules:  # a profiler or a debugger has started the runner
        importlib.import_module(f"gradops.{package}").enable(**options)


def _save_report(package: str, folder: str) -> None:
    """For the runner to add to its own. It may have ended already, and removed the folder."""
    if module := sys.modules.get(f"gradops.{package}"):
        with contextlib.suppress(OSError):
            unfinished = Path(folder, str(os.getpid()))
            unfinished.write_bytes(pickle.dumps(module.report()))
            unfinished.rename(unfinished.with_suffix(".report"))


def _start_worker() -> None:
    runner = json.loads(os.environ.get(VARIABLE, "{}"))
    if runner.get("prefix") == sys.prefix:  # another environment's Python may not suit this gradops
        enable_on_import(runner["package"], runner["options"])
        atexit.register(_save_report, runner["package"], runner["reports"])


def _load_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != str(FOLDER)]
    if PathFinder.find_spec(__name__):
        del sys.modules[__name__]
        importlib.import_module(__name__)


if __name__ == "sitecustomize":
    _start_worker()
    _load_the_hidden_sitecustomize()
