"""Keeps `python -m gradops.torch` from loading anything before the job does.

Python imports both packages before it runs their `__main__`, and so would load NumPy, OpenMP and
PyTorch. Those read settings such as OMP_NUM_THREADS once, and a job often sets them in its first
lines. So this process is replaced by one that runs the same `__main__.py` as a plain script.
"""

import os
import sys
from typing import NoReturn

_RUNNER = "gradops.torch"


def runner_flags() -> list[str] | None:
    """Python's own flags, if it is now looking for the runner's module, and else None."""
    if sys.argv[:1] != ["-m"]:
        return None
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if words[-1:] == [_RUNNER]:
        words[-2:] = ["".join(words[-2:])]
    if not words or not words[-1].endswith(f"m{_RUNNER}"):
        return None
    joined = words.pop().removesuffix(f"m{_RUNNER}")  # as the u of `python -um gradops.torch` is
    return words if joined == "-" else [*words, joined]


def restart(flags: list[str]) -> NoReturn:
    runner = os.path.join(os.path.dirname(__file__), "torch", "__main__.py")
    command = [sys.executable, *flags, runner, *sys.argv[1:]]
    if os.name == "nt":  # where exec would return to the shell at once
        import subprocess  # noqa: PLC0415

        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
