"""Runs a Python program as it is, with gradops enabled, then prints the report to stderr."""

import argparse
import atexit
import builtins
import importlib
import io
import json
import os
import pickle
import pkgutil
import runpy
import shutil
import subprocess
import sys
import tempfile
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_STARTUP = Path(__file__).absolute().with_name("startup")
_CHECK_SKIP = """
import sys
sys.path.insert(0, sys.argv[1])
import gradops.torch
try:
    gradops.torch.enable(skip=sys.argv[2:])
except ValueError as error:
    print(error)
    sys.exit(2)
"""


def _read_command_line() -> tuple[dict[str, Any], bool, list[str]]:
    """The arguments of `enable`, whether the job is a module, and the job with its arguments."""
    parser = argparse.ArgumentParser(
        prog="python -m gradops.torch",
        usage="%(prog)s [options] (script.py | -m module) [its arguments]",
        description=__doc__,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--algorithm",
        choices=("auto", "fastest", "direct"),
        default="auto",
        help="auto keeps hand-made filters exact; direct never runs Winograd or the FFT",
    )
    add("--always", action="store_true", help="also take the calls where PyTorch is faster")
    add("--skip", action="append", default=[], metavar="NAME", help="leave an operator to PyTorch")
    add("--compare", action="store_true", help="report differences and times against PyTorch's")
    add("-m", action="store_true", help="the job is a module")
    add("job", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    is_module, job = options.pop("m"), options.pop("job")
    if not job:
        parser.error("name a script, or a module after -m")
    if not is_module and not os.path.exists(job[0]):
        parser.error(f"there is no script {job[0]}")
    if options["skip"]:  # the names need PyTorch, so another process checks them
        command = [sys.executable, "-Pc", _CHECK_SKIP, str(_STARTUP.parents[2]), *options["skip"]]
        checked = subprocess.run(command, check=False, capture_output=True, text=True)
        if checked.returncode == 2:
            parser.error(checked.stdout.strip())
    return options, is_module, job


def _print_report(reports: str, runner: int) -> None:
    if os.getpid() != runner:  # a forked child inherits this call
        return
    parts = [pickle.loads(path.read_bytes()) for path in Path(reports).glob("*.report")]
    shutil.rmtree(reports, ignore_errors=True)
    if module := sys.modules.get("gradops.torch"):
        parts.append(module.report())
    total = importlib.import_module("gradops._frameworks.report").Report()
    for part in parts:
        total._add(part)
    print(total, file=sys.stderr)


def _forget_the_empty_packages() -> None:
    """The job then imports them in full. They are not empty if a profiler started the runner."""
    if "gradops._core" not in sys.modules:
        for name in [name for name in sys.modules if name.partition(".")[0] == "gradops"]:
            del sys.modules[name]


def _enable_here_and_in_workers(options: dict[str, Any]) -> None:
    startup = runpy.run_path(str(_STARTUP / "sitecustomize.py"))
    startup["enable_with_pytorch"](options)
    reports = tempfile.mkdtemp(prefix="gradops-")
    atexit.register(_print_report, reports, os.getpid())  # before the job's own, so it runs last
    runner = {"options": options, "reports": reports, "prefix": sys.prefix}
    os.environ[startup["VARIABLE"]] = json.dumps(runner)
    paths = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def _run_as_main(is_module: bool, job: list[str]) -> None:
    """As Python itself would. runpy's public functions take `__main__` away before atexit runs."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    path, sys.argv = os.path.join(os.getcwd(), job[0]), job
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(path))
    if is_module:
        sys.argv = ["-m", *job[1:]]
        runpy._run_module_as_main(job[0])  # type: ignore[attr-defined]
    elif pkgutil.get_importer(path):  # a folder or a zip file, which has a __main__.py
        sys.path[: 0 if sys.flags.safe_path else 1] = [path]
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
    else:
        loader, source = SourceFileLoader("__main__", path), Path(path).read_bytes()
        vars(main).update(__file__=path, __loader__=loader, __cached__=None)
        code = pkgutil.read_code(io.BytesIO(source)) or loader.source_to_code(source, path)
        exec(code, vars(main))


def main() -> None:
    options, is_module, job = _read_command_line()
    _forget_the_empty_packages()
    _enable_here_and_in_workers(options)
    _run_as_main(is_module, job)
