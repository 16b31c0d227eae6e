"""The library as C, C++ and Cython programs use it."""

import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, build_program, need, run, run_python

import gradops

FOLDER = Path(gradops.get_library_dir())
LIBRARY = FOLDER / "libgradops.so"
CONSUMERS = ROOT / "tests" / "consumers"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    return {
        name: build_program(f"{name}.c", FOLDER, folder / name, "-fopenmp")
        for name in ("fuzz", "host")
    }


@pytest.mark.parametrize("isa", gradops.info().available_isas)
def test_random_problems_beside_guard_pages(programs, isa):
    assert run(programs["fuzz"], isa, 1000, env={"GRADOPS_ISA": isa}) == f"1000 problems on {isa}\n"


@pytest.mark.parametrize(
    "check", ["no_allocation", "host_threads", "openmp_region", "failed_allocation"]
)
def test_what_a_host_relies_on(programs, check):
    run(programs["host"], check)


@pytest.mark.parametrize("source", ["module", "pkg-config"])
def test_the_example_builds_and_runs_without_python(source, tmp_path):
    if source == "module":
        flags = "".join(
            run(sys.executable, "-m", "gradops", option) for option in ("--cflags", "--libs")
        )
    else:
        need("pkg-config")
        flags = run(
            "pkg-config", "--cflags", "--libs", "gradops", env={"PKG_CONFIG_PATH": str(FOLDER)}
        )
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, ROOT / "examples/embed.c", *shlex.split(flags), "-o", tmp_path / "embed")
    printed = subprocess.check_output([tmp_path / "embed"], env={}, text=True)
    assert printed.count(": ok") == 6
    assert "handled: indices at position (1,) is 4" in printed
    assert "libpython" not in run("ldd", tmp_path / "embed")


def test_cmake_finds_the_package(tmp_path):
    need("cmake", "c++", "make")
    run("cmake", "-S", CONSUMERS, "-B", tmp_path, f"-Dgradops_DIR={FOLDER}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "consumer") == "1 26 100352 28 1 784"


def test_cython_calls_it_without_the_gil(tmp_path):
    source = tmp_path / "consumer.c"
    run(
        sys.executable,
        "-m",
        "cython",
        "-3",
        "-I",
        FOLDER.parent,
        CONSUMERS / "consumer.pyx",
        "-o",
        source,
    )
    flags = shlex.split(run(sys.executable, "-m", "gradops", "--cflags", "--libs"))
    run(
        "cc",
        "-shared",
        "-fPIC",
        f"-I{sysconfig.get_path('include')}",
        source,
        *flags,
        "-o",
        tmp_path / "consumer.so",
    )
    code = "import consumer, numpy as np; x = np.zeros(2)\n"
    code += "print(consumer.fold_edges(np.arange(4.0), x), *x)"
    assert run_python(code, cwd=tmp_path) == "0 1.0 5.0\n"


def test_the_library_exports_the_header_and_nothing_else():
    header = Path(gradops.get_include(), "gradops.h").read_text()
    declared = set(re.findall(r"^(?!static)\w[\w *]*?\s*\b(gradops_\w+)\(", header, re.MULTILINE))
    exported = set(run("nm", "-D", "--defined-only", "--format=just-symbols", LIBRARY).split())
    assert {name for name in exported if not name.startswith("gradops_private_")} == declared
    assert declared <= set(re.findall(r"gradops_\w+", (FOLDER / "capi.pxd").read_text()))
    assert "Py" not in run("nm", "-D", "--undefined-only", LIBRARY)


def test_the_engine_needs_no_module_set_up():
    """That code never runs. A variable that it would set reads 0, and a function that it would
    import is a null pointer."""
    for path in (ROOT / "pyx").rglob("*.pyx"):
        if path.stem != "_core":
            assert not re.findall(
                r"^cdef (?!const \w+ \w+ =)[^(\n]*=", path.read_text(), re.MULTILINE
            ), path
    for path in (ROOT / "pyx").rglob("*.pxd"):
        assert not re.findall(
            r"^cdef (?!extern|inline|struct|enum).*", path.read_text(), re.MULTILINE
        ), path


def test_every_call_that_a_region_makes_can_change_runtime():
    """One that could not would ask the wrong runtime about the team, and never find it."""
    imported = set(re.findall(r" ((?:GOMP|omp)_\w+)", run("nm", "-D", "--undefined-only", LIBRARY)))
    wrapped = set(re.findall(r"ROW\((\w+),", (ROOT / "include/glue/openmp.c").read_text()))
    outside = {
        "omp_pause_resource_all",
        *re.findall(r"int (omp_\w+)", (ROOT / "pyx/base/threads.pyx").read_text()),
    }
    assert imported <= wrapped | outside
