"""The library as C, C++ and Cython programs use it."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, build_program, need, run, run_python

import gradops
from gradops import _core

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


def test_the_library_survives_unloading(tmp_path):
    run("cc", f"-I{FOLDER}/include", ROOT / "tests/c/unload.c", "-ldl", "-o", tmp_path / "unload")
    run(tmp_path / "unload", LIBRARY)


@pytest.mark.parametrize(
    ("folder", "shell"), [("café", ""), ("o'brien,(x86)", ""), ("two words", "eval")]
)
def test_the_flags_work_from_any_folder(folder, shell, tmp_path):
    shutil.copytree(FOLDER, tmp_path / folder / "gradops")
    script = f'{shell} cc "$1" $("$0" -m gradops --cflags --libs) && ./a.out && ldd a.out'
    printed = run(
        "sh", "-c", script, sys.executable, ROOT / "examples/embed.c", cwd=tmp_path / folder
    )
    assert f"{folder}/gradops/libgradops.so" in printed


@pytest.mark.parametrize(
    ("request_", "found"),
    [
        ("0.1...<1", True),
        ("0...0.1", True),
        ("0...<0.1", False),
        ("0...0.0.9", False),
        ("2", False),
        ("COMPONENTS unknown", False),
        ("OPTIONAL_COMPONENTS unknown", True),
    ],
)
def test_cmake_s_ranges_and_components(request_, found, tmp_path):
    need("cmake")
    lines = ["cmake_minimum_required(VERSION 3.19)", "project(consumer NONE)"]
    lines += [f"find_package(gradops {request_} QUIET)", 'message(STATUS "found ${gradops_FOUND}")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    printed = run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-Dgradops_DIR={FOLDER}")
    assert f"found {int(found)}" in printed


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


def test_each_operator_s_row_names_the_header_s_tensors():
    header = Path(gradops.get_include(), "gradops.h").read_text()
    operators = re.findall(r"\bgradops_([a-z0-9_]+)_workspace_size\(([^)]*)", header)
    assert len(operators) >= 14
    for name, parameters in operators:
        names = re.findall(r"gradops_tensor \*(\w+)", parameters)
        if name.startswith("three"):  # the others need parameters to be made
            with pytest.raises(ValueError, match=f"given 6 tensors, expected {len(names)}"):
                _core.Operation(name).run([None] * 6, 1)
        assert _core.tensor_names(name) == names


def test_a_line_that_can_raise_stops_the_build(tmp_path):
    source = "cdef public int first(int[::1] row) noexcept nogil:\n    return row[0]\n"
    (tmp_path / "unchecked.pyx").write_text(source)  # with Cython's default bounds check
    run(sys.executable, "-m", "cython", "-3", "unchecked.pyx", cwd=tmp_path)
    rewrite = runpy.run_path(str(ROOT / "include/glue/generate.py"))["engine_code"]
    (tmp_path / "engine.c").write_text(rewrite((tmp_path / "unchecked.c").read_text()))
    flags = [
        f"-I{sysconfig.get_path('include')}",
        "-DPy_LIMITED_API=0x030B0000",
        "-include",
        ROOT / "include/glue/no_python.h",
    ]
    with pytest.raises(AssertionError, match="Cython line 2 can raise"):
        run("cc", "-O1", "-c", *flags, "engine.c", cwd=tmp_path)


def test_a_rewrite_or_a_signature_that_does_not_fit_stops_the_build():
    generate = runpy.run_path(str(ROOT / "include/glue/generate.py"))
    with pytest.raises(ValueError, match="expected it to match"):
        generate["engine_code"]("__PYX_ERR(0, 1, label)")
    with pytest.raises(ValueError, match="expected a `desc` or only integers"):
        generate["parameters_struct"]("gradops_norm", ["double eps"])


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
            r"^cdef (?!extern|inline|public struct|struct|union|enum).*",
            path.read_text(),
            re.MULTILINE,
        ), path


def test_every_call_that_a_region_makes_can_change_runtime():
    """One that could not would ask the wrong runtime about the team, and never find it."""
    imported = set(re.findall(r" ((?:GOMP|omp)_\w+)", run("nm", "-D", "--undefined-only", LIBRARY)))
    wrapped = set(re.findall(r"ROW\((\w+),", (ROOT / "include/platform/openmp.c").read_text()))
    outside = {
        "omp_get_wtime",
        "omp_pause_resource_all",  # before a fork
        "omp_set_max_active_levels",  # after one
        *re.findall(r"int (omp_\w+)", (ROOT / "pyx/base/threads.pyx").read_text()),
    }
    assert imported <= wrapped | outside
