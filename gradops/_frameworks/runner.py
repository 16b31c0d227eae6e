"""Runs a Python program as it is, with gradops enabled, then prints the report to stderr."""

import argparse
import atexit
import builtins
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
from importlib.machinery import BuiltinImporter, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from gradops._frameworks.report import Report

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


def _parser(package: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"python -m gradops.{package}",
        usage="%(prog)s [options] (script.py | -m module | -) [its arguments]",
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
    add("--report", type=os.path.abspath, metavar="FILE", help="also write the report as JSON")
    if package == "torch":
        add("--always", action="store_true", help="also take the calls where PyTorch is faster")
        add("--skip", action="append", default=[], metavar="NAME", help="leave this to PyTorch")
        add("--compare", action="store_true", help="report differences and times against PyTorch's")
    return parser


def _read_command_line(package: str) -> tuple[dict[str, Any], bool, list[str]]:
    """The options, whether the job is a module, and the job with its arguments."""
    parser, job = _parser(package), sys.argv[1:]
    own: list[str] = []
    while job and job[0].startswith("-") and job[0] not in ("-", "--") and job[0][:2] != "-m":
        count = 2 if job[0] in ("--algorithm", "--report", "--skip") else 1
        own, job = [*own, *job[:count]], job[count:]
    options = vars(parser.parse_args(own))
    is_module = bool(job) and job[0][:2] == "-m"
    if is_module or job[:1] == ["--"]:
        job[:1] = filter(None, [job[0][2:]])  # the name, if it is joined to the -m
    if not job:
        parser.error("name a script, or a module after -m")
    if not is_module and job[0] != "-" and not os.path.exists(job[0]):
        parser.error(f"there is no script {job[0]}")
    if (path := options["report"]) and (Path(path).is_dir() or not Path(path).parent.is_dir()):
        parser.error(f"cannot write the report to {path}, expected a file in a folder that exists")
    if options.get("skip"):  # the names need PyTorch, so another process checks them
        command = [sys.executable, "-Pc", _CHECK_SKIP, str(_STARTUP.parents[2]), *options["skip"]]
        checked = subprocess.run(command, check=False, capture_output=True, text=True)
        if checked.returncode == 2:
            parser.error(checked.stdout.strip())
    return options, is_module, job


def _print_report(package: str, reports: str, runner: int, json_path: str | None) -> None:
    if os.getpid() != runner:  # a forked child inherits this call
        return
    parts = [pickle.loads(path.read_bytes()) for path in Path(reports).glob("*.report")]
    shutil.rmtree(reports, ignore_errors=True)
    if module := sys.modules.get(f"gradops.{package}"):
        parts.append(module.report())
    total = Report.of_processes(parts)
    print(total, file=sys.stderr)
    if json_path:
        Path(json_path).write_text(json.dumps(total.as_json(), indent=2) + "\n")


def _forget(names: set[str]) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]


def _enable_here_and_in_workers(package: str, options: dict[str, Any]) -> None:
    json_path = options.pop("report")
    if "gradops._core" not in sys.modules:  # the packages are empty, unless a profiler started this
        _forget({"gradops"})
    startup = runpy.run_path(str(_STARTUP / "sitecustomize.py"))
    startup["enable_on_import"](package, options)
    reports = tempfile.mkdtemp(prefix="gradops-")
    # It is registered before the job's own, so it runs last.
    atexit.register(_print_report, package, reports, os.getpid(), json_path)
    runner = {"package": package, "options": options, "reports": reports, "prefix": sys.prefix}
    os.environ[startup["VARIABLE"]] = json.dumps(runner)
    paths = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def _put_first(folder: str, loaded: set[str]) -> None:
    """The job's own modules then hide those of the same names that only the runner has imported."""
    sys.path.insert(0, folder)
    added = {name for name in sys.modules.keys() - loaded if "." not in name}
    found = (PathFinder.find_spec(name, [folder]) for name in added - {*sys.builtin_module_names})
    _forget({spec.name for spec in found if spec and spec.origin})


def _run_as_main(is_module: bool, job: list[str], loaded: set[str]) -> None:
    """As Python itself would. runpy's public functions take `__main__` away before atexit runs."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    path, sys.argv = os.path.join(os.getcwd(), job[0]), job
    is_input = job[0] == "-"
    if not is_module and pkgutil.get_importer(path):  # a folder or a zip file, with a __main__.py
        _put_first(path, loaded)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    if not sys.flags.safe_path:
        folder = "" if is_input else os.path.dirname(os.path.realpath(path))
        _put_first(os.getcwd() if is_module else folder, loaded)
    if is_module:
        sys.argv = ["-m", *job[1:]]
        runpy._run_module_as_main(job[0])  # type: ignore[attr-defined]
        return
    path = "<stdin>" if is_input else path
    source = sys.stdin.buffer.read() if is_input else Path(path).read_bytes()
    loader = BuiltinImporter if is_input else SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __cached__=None)
    code = pkgutil.read_code(io.BytesIO(source)) or compile(source, path, "exec", dont_inherit=True)
    exec(code, vars(main))


def main(package: str, loaded: set[str]) -> None:
    """`loaded` has the modules that Python had before it imported this one."""
    options, is_module, job = _read_command_line(package)
    _enable_here_and_in_workers(package, options)
    _run_as_main(is_module, job, loaded)
