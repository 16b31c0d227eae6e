"""Other builds of the library: with sanitizers, for other CPUs, and as a wheel."""

import platform
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support import CC, ROOT, build_library, build_program, need, run

import gradops

LIBRARY = Path(gradops.get_library_dir(), "libgradops.so")
pytestmark = pytest.mark.builds
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")


def test_sanitizers(tmp_path):
    flags = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    flags += " -fno-sanitize=null,object-size"  # slow to compile, and `address` finds the same
    flags += " -ftrivial-auto-var-init=pattern"  # so that an offset that was never set overflows
    flags += " -Dalways_inline=unused"  # one copy of each kernel compiles in half the time
    if "clang" not in CC:
        flags += " --param=asan-instrumentation-with-call-threshold=0"  # compiles a third faster
    fuzz = build_program(
        "fuzz.c", build_library("sanitized", CFLAGS=flags), tmp_path / "fuzz", *flags.split()
    )
    for isa in gradops.info().available_isas:
        assert run(fuzz, isa, 600, env={"GRADOPS_ISA": isa}).endswith(f"on {isa}\n")


@on_x86
def test_an_old_cpu_gets_the_baseline(tmp_path):
    need("qemu-x86_64")
    fuzz = build_program("fuzz.c", gradops.get_library_dir(), tmp_path / "fuzz")
    assert run("qemu-x86_64", "-cpu", "Nehalem", fuzz, "baseline", 200).endswith("on baseline\n")


@on_x86
@pytest.mark.parametrize(
    ("model", "record"), [("Nehalem", "x86"), ("Haswell", "intel_avx2"), ("EPYC-Milan", "zen3")]
)
def test_each_cpu_gets_its_record(model, record):
    need("qemu-x86_64")
    code = "import ctypes, sys; f = ctypes.CDLL(sys.argv[1]).gradops_cpu"
    code += "; f.restype = ctypes.c_char_p; print(f().decode())"
    command = "qemu-x86_64", "-cpu", model, sys.executable, "-S", "-c", code
    env = {"GRADOPS_ISA": "", "GRADOPS_CPU": ""}
    assert run(*command, LIBRARY, env=env).split()[0] == record


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The repaired wheel, built from the sdist."""
    need("patchelf")
    folder = tmp_path_factory.mktemp("wheel")
    # An object is named by all that it was made from, so the checkout's own can stand in.
    config = folder / "setup.cfg"
    config.write_text(f"[build_ext]\nbuild_temp = {ROOT / 'build/objects'}\n")
    env = {"DIST_EXTRA_CONFIG": str(config)}
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT, env=env)
    run(sys.executable, "-m", "auditwheel", "repair", "-w", folder, *folder.glob("dist/*.whl"))
    (path,) = folder.glob("*.whl")
    return path


def test_the_wheel_is_abi3_and_complete(wheel):
    assert "-cp311-abi3-manylinux" in wheel.name
    run(sys.executable, "-m", "abi3audit", "--strict", wheel)
    files = (
        "include/gradops.h",
        "libgradops.so",
        "py.typed",
        "_core.pyi",
        "capi.pxd",
        "gradops.pc",
        "gradopsConfig.cmake",
    )
    assert {f"gradops/{name}" for name in files} <= set(zipfile.ZipFile(wheel).namelist())


def newest_python():
    """Among those on the path and pyenv's."""
    candidates = [Path(sys.executable), *Path.home().glob(".pyenv/versions/3.*/bin/python")]
    candidates += [
        path
        for minor in range(12, 30)
        if (path := shutil.which(f"python3.{minor}")) and "shims" not in path
    ]
    return max(
        candidates, key=lambda python: int(run(python, "-c", "import sys; print(sys.hexversion)"))
    )


def environment(python, folder, *requirements):
    run(python, "-m", "venv", "--without-pip", folder)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder,
        "install",
        "--no-compile",
        *requirements,
        env={"PYTHONPATH": ""},
    )
    return lambda *arguments: run(
        folder / "bin/python", *arguments, cwd=folder, env={"PYTHONPATH": ""}
    )


def test_the_wheel_runs_the_main_job_on_the_newest_python(wheel, tmp_path):
    python = environment(newest_python(), tmp_path, f"{wheel}[examples]")
    assert "error left" in python(ROOT / "examples/recover_filter.py", "--steps", 20)
    run(
        "cc",
        ROOT / "examples/embed.c",
        *shlex.split(python("-m", "gradops", "--cflags", "--libs")),
        "-o",
        tmp_path / "embed",
    )
    assert run(tmp_path / "embed").count(": ok") == 6


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="NumPy 1.26 ends at Python 3.12")
def test_the_wheel_works_with_the_oldest_numpy(wheel, tmp_path):
    python = environment(sys.executable, tmp_path, wheel, "numpy==1.26.*", "ml_dtypes", "pytest")
    assert " passed" in python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        ROOT / "tests/operators/test_rules.py",
        ROOT / "tests/conv/test_plan.py",
    )


@pytest.mark.skipif("clang" in CC, reason="LLVM's calls cannot run on PyTorch's runtime")
@pytest.mark.parametrize("imports", ["torch, gradops", "gradops, torch"])
def test_the_wheel_shares_pytorch_s_threads(wheel, imports, tmp_path):
    """The wheel has an OpenMP runtime of its own, whose team would spin beside PyTorch's."""
    pytest.importorskip("torch")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    code = f"""
import os, runpy, {imports}, gradops.torch
assert gradops.__file__.startswith({str(tmp_path)!r})
torch.set_num_threads(2)
x = torch.ones(4, 32, 32, 32).exp().numpy()
before = len(os.listdir("/proc/self/task"))
gradops.conv_backward_weights(x, x, 1, num_threads=2)
assert len(os.listdir("/proc/self/task")) == before
torch.set_num_threads(3)
assert gradops.info().max_threads == 3
torch.set_num_threads(2)
runpy.run_path({str(ROOT / "tests/fork_program.py")!r})
"""
    run(sys.executable, "-c", code, cwd=tmp_path)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo __linux__ __riscv64__", "and macOS on arm64, not for __linux__ __riscv64__"),
        ("echo __linux__ __x86_64__ __GNUC__ 9", "needs GCC 10 or newer, or Clang, and .* GCC 9"),
        ("exit 1", "needs GCC or Clang, and cannot run .* `apt install gcc`"),
        ('[ "$1" = -dM ] && echo __APPLE__ __aarch64__', "needs OpenMP.*`brew install libomp`"),
        ('[ "$1" = -dM ] && echo _WIN64 __x86_64__', "needs OpenMP.*`winget install "),
    ],
    ids=["another CPU", "old GCC", "no compiler", "no libomp", "no libgomp"],
)
def test_the_build_says_what_it_lacks(script, message, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(f"#!/bin/sh\n{script}\n")
    compiler.chmod(0o755)
    with pytest.raises(AssertionError, match=message):
        build_library("refused", CC=str(compiler))
