"""`python -m gradops.torch`: the job runs as under plain Python, with gradops on."""

import ast
import json
import os
import subprocess
import sys
import zipapp
from pathlib import Path

import pytest

import gradops

pytest.importorskip("torch")

SELF_PORTRAIT = """
import atexit, os, pickle, sys
class Own: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))).__name__))
print(__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__)
print(sys.argv, sys.path, sys.flags, sorted(globals()))
print({"numpy", "torch", "gradops"} & set(sys.modules))
import random
print(random.__file__)
sys.exit(3)
"""
TRAINING = """
import os, subprocess, sys
os.environ["OMP_NUM_THREADS"] = "1"

def work(_=None):
    import torch
    ones = torch.ones(1, 1, 4, 4)
    return torch.get_num_threads(), torch.max_pool2d(torch.conv2d(ones, ones), 1).item()

if __name__ == "__main__":
    import concurrent.futures, multiprocessing
    print(work())
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(*pool.map(work, [0]))
    code = "import gradops.torch, own, train; train.work()"
    subprocess.run([sys.executable, "-c", code], check=True)
"""


def python(*arguments, cwd, **env):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | env,
        input=SELF_PORTRAIT,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize(
    ("flags", "job"),
    [
        ([], ["folder/job.py", "--help", "-m", "--", "--al"]),
        ([], ["-m", "folder.job", "--compare", "--", "x"]),
        ([], ["-m", "folder"]),
        ([], ["-mfolder.job", "-mx"]),
        ([], ["--", "folder/job.py", "--"]),
        ([], ["-", "x"]),
        ([], ["folder", "1"]),
        ([], ["job.pyz"]),
        (["-P"], ["folder/job.py"]),
        (["-I", "-X", "utf8", "-OB"], ["folder"]),
    ],
    ids=str,
)
def test_the_job_sees_what_it_sees_under_python(flags, job, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("job", "__main__"):
        (tmp_path / f"folder/{name}.py").write_text(SELF_PORTRAIT)
    for folder in (tmp_path, tmp_path / "folder"):
        (folder / "random.py").touch()
    zipapp.create_archive(tmp_path / "folder", tmp_path / "job.pyz")
    plain = python(*flags, *job, cwd=tmp_path)
    ours = python(*flags, "-m", "gradops.torch", *job, cwd=tmp_path)
    assert (plain.returncode, plain.stderr) == (3, "")
    assert (ours.returncode, ours.stdout) == (3, plain.stdout)
    assert ours.stderr == "gradops saw no calls\n"


def test_the_flags_reach_the_job_and_its_workers(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.modules['own'] = sys")
    flags = "--algorithm", "direct", "--always", "--skip", "max_pool2d_with_indices", "--compare"
    flags += "--report", "report.json"
    paths = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    done = python("-umgradops.torch", *flags, "train.py", cwd=tmp_path, PYTHONPATH=paths)
    assert (done.returncode, done.stdout) == (0, "(1, 16.0)\n" * 2), done.stderr
    rows = [line.split() for line in done.stderr.splitlines()]
    assert rows[1] == ["convolution", "gradops", "3"]
    assert rows[2] == ["max_pool2d_with_indices", "PyTorch", "(skipped)", "3"]
    assert rows[5][:2] == ["convolution", "0.0e+00"]
    found = json.loads((tmp_path / "report.json").read_text())
    assert found["ran"] == {"convolution": 3}
    assert f"and made it {found['speed_up']:.2f} times as fast" in done.stderr.splitlines()[-1]


def test_a_worker_of_an_older_python_can_read_the_start_up_file():
    source = Path(gradops.get_library_dir(), "_frameworks/startup/sitecustomize.py").read_text()
    ast.parse(source, feature_version=(3, 8))
    assert "from __future__ import annotations" in source


def test_a_private_name_that_has_moved_is_explained():
    code = "import torch; del torch._C._current_autograd_node; import gradops.torch"
    done = python("-c", code, cwd=Path(gradops.get_library_dir()).parent)
    assert "works with PyTorch 2.9 to 2." in done.stderr.splitlines()[-1]
    assert "_current_autograd_node" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["missing.py"], "there is no script missing.py"),
        (["-m", "missing"], "No module named missing"),
        (["--report", "missing/report.json", "."], "cannot write the report"),
        (["--algorithm", "fft", "."], "invalid choice"),
        (["--skip", "conv", "."], "'conv', expected one of 'convolution', "),
    ],
)
def test_a_bad_command_says_why(arguments, message, tmp_path):
    done = python("-m", "gradops.torch", *arguments, cwd=tmp_path)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr
