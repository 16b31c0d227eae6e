"""Runs a Python script with gradops enabled, then prints the report to stderr."""

import argparse
import os
import runpy
import sys

import gradops.torch


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gradops.torch", description=__doc__)
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    script = parser.parse_args(sys.argv[1:2]).script
    if not os.path.exists(script):
        parser.error(f"there is no script {script}")

    sys.argv = sys.argv[1:]
    sys.path[0] = os.path.dirname(os.path.realpath(script))  # as `python script` has it
    gradops.torch.enable()
    try:
        runpy.run_path(script, run_name="__main__")
    finally:
        print(gradops.torch.report(), file=sys.stderr)


if __name__ == "__main__":
    main()
