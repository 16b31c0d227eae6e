"""Builds libgradops.so, which needs no Python, and the abi3 binding that links to it.

For the library alone, say with a cross-compiler or sanitizers in CC and CFLAGS:

    python setup.py build_ext --library-only --build-lib OUT --build-temp OBJECTS
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

sys.path.insert(0, str(Path("include/glue").resolve()))
import generate
from translate import BINDING, to_c, write

HEADER = Path("include/gradops.h")
VERSION = re.findall(r'#define GRADOPS_VERSION "(.*)"', HEADER.read_text())[0]
LIMITED_API = "-DPy_LIMITED_API=0x030B0000"

AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]
# For each machine, its instruction sets: vector bytes, vector registers and compiler flags.
INSTRUCTION_SETS: dict[str, dict[str, tuple[int, int, list[str]]]] = {
    "x86_64": {"baseline": (16, 16, []), "avx2": (32, 16, AVX2), "avx512": (64, 32, AVX512)},
    "aarch64": {"neon": (16, 32, [])},
}

ENGINE_HEADERS = ["kernels/tuning.h", "kernels/kernels.h", "platform/platform.h", "glue/private.h"]
IN_EVERY_TABLE = Path("pyx/base/scatter.pyx")  # compiled as often as the kernels are
SECTIONS = ["-fopenmp", "-ffunction-sections", "-fdata-sections"]
ENGINE_FLAGS = [
    *SECTIONS,
    *["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-semantic-interposition", "-DNDEBUG"],
    "-fno-strict-aliasing",  # typed pointers into byte buffers are everywhere
    # Inner loops take constant arguments, which only inlining makes use of.
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
    *[LIMITED_API, "-isystem", sysconfig.get_path("include"), "-include", "glue/no_module.h"],
]


def run(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def with_progress(label: str, pool: Executor, work: Callable[..., Any], jobs: Sequence[Any]) -> Any:
    """Counts the files on one line of a terminal, or now and then in a log."""
    results, shown = [], time.monotonic()
    terminal = sys.stderr.isatty()
    with pool:
        for result in pool.map(work, jobs):
            results.append(result)
            if time.monotonic() - shown > (0.2 if terminal else 3):
                line, shown = f"{label}: {len(results)} of {len(jobs)} files", time.monotonic()
                print(line, end="\033[K\r" if terminal else "\n", file=sys.stderr, flush=True)
    print("\033[K" if terminal else "", end="", file=sys.stderr)
    return results


class BuildLibrary(build_ext):
    user_options: ClassVar[list[Any]] = [
        *build_ext.user_options,
        ("library-only", None, "build libgradops.so and not the binding"),
        ("avx512-on-avx2", None, "for tests: compile the AVX-512 kernels' source for AVX2"),
    ]
    boolean_options: ClassVar[list[str]] = [
        *build_ext.boolean_options,
        "library-only",
        "avx512-on-avx2",
    ]

    def initialize_options(self) -> None:
        super().initialize_options()
        self.library_only = False
        self.avx512_on_avx2 = False

    def run(self) -> None:
        self.cc = shlex.split(os.environ.get("CC", "cc"))
        self.cflags = shlex.split(os.environ.get("CFLAGS", ""))
        target = (
            run([*self.cc, "-dumpmachine"]).strip() if sys.platform == "linux" else sys.platform
        )
        machine = target.split("-")[0]
        if "linux" not in target or machine not in INSTRUCTION_SETS or sys.maxsize < 2**32:
            raise PlatformError(
                f"gradops builds on 64-bit Linux, x86-64 or aarch64, not on {target}"
            )

        package = Path("gradops") if self.inplace else Path(self.build_lib, "gradops")
        write(package / "include" / HEADER.name, HEADER.read_text())
        for folder in (Path("gradops"), package):  # the engine cimports it from the first
            write(folder / "capi.pxd", generate.declarations(HEADER.name))
        declared = generate.declarations(*ENGINE_HEADERS)
        write(Path("pyx/headers.pxd"), f"from gradops.capi cimport *\n{declared}")
        for template in Path("include/glue").glob("*.in"):
            write(package / template.stem, template.read_text().replace("@VERSION@", VERSION))

        sources = sorted(Path("pyx").rglob("*.pyx"))
        translated = with_progress("Translating Cython", ProcessPoolExecutor(), to_c, sources)
        modules = dict(zip(sources, translated, strict=True))
        binding = modules.pop(BINDING)
        work = partial(self.compile, headers=sorted(Path("include").rglob("*.h")))
        jobs = self.list_jobs(modules, machine)
        objects = with_progress("Compiling C", ThreadPoolExecutor(os.cpu_count()), work, jobs)
        self.link(objects, package / "libgradops.so")
        if not self.library_only:
            self.extensions[0].sources = [str(binding)]
            self.extensions[0].library_dirs = [str(package)]
            super().run()

    def list_jobs(self, modules: dict[Path, Path], machine: str) -> list[tuple[Path, list[str]]]:
        """Each C file of the library, with its flags."""
        jobs = [(c, ENGINE_FLAGS) for source, c in modules.items() if source != IN_EVERY_TABLE]
        for name, (width, registers, flags) in INSTRUCTION_SETS[machine].items():
            isa = [*AVX2, "-Wno-psabi"] if flags is AVX512 and self.avx512_on_avx2 else flags
            for real in (4, 8):
                table = ["-O2", "-ffp-contract=fast", *isa, f"-DTABLE={name}_{real}"]
                table += [f"-DREAL_BYTES={real}", f"-DVECTOR_BYTES={width}"]
                table += [f"-DVECTOR_REGISTERS={registers}"]
                jobs.append((Path("include/kernels/kernels.c"), table))
                jobs.append((modules[IN_EVERY_TABLE], [*ENGINE_FLAGS, *table]))
        glue = [
            write(Path("build/entry_points.c"), generate.entry_points()),
            Path("include/glue/no_python.c"),
            Path("include/kernels/tuning.c"),
            *sorted(Path("include/platform").glob("*.c")),
        ]
        flags = ["-O2", *SECTIONS, *(["-DGRADOPS_AVX512_ON_AVX2"] if self.avx512_on_avx2 else [])]
        return jobs + [(source, flags) for source in glue]

    def compile(self, job: tuple[Path, list[str]], headers: list[Path]) -> str:
        """Compiles one object, unless the same command made it from the same files."""
        source, flags = job
        command = [*self.cc, "-std=gnu11", "-fPIC", "-Iinclude", *flags, *self.cflags]
        inputs = b"".join(path.read_bytes() for path in (source, *headers))
        digest = hashlib.sha256(repr(command).encode() + inputs).hexdigest()
        result = Path(self.build_temp, f"{source.stem}-{digest[:16]}.o")
        if not result.exists():
            result.parent.mkdir(parents=True, exist_ok=True)
            run([*command, "-c", str(source), "-o", f"{result}.part"])
            Path(f"{result}.part").rename(result)
        return str(result)

    def link(self, objects: list[str], library: Path) -> None:
        linker = Path("include/platform/linux.link").read_text().split()
        if "clang" not in run([*self.cc, "--version"]):
            wrapped = re.findall(r"ROW\((\w+),", Path("include/platform/openmp.c").read_text())
            linker += [f"--wrap={name}" for name in wrapped]
        # The sanitizers' own symbols are left for the program to bring.
        if not any(flag.startswith("-fsanitize") for flag in self.cflags):
            linker.append("--no-undefined")
        flags = [
            f"-Wl,{','.join(linker)}",
            *self.cflags,
            *shlex.split(os.environ.get("LDFLAGS", "")),
        ]
        run([*self.cc, "-shared", "-fopenmp", *objects, *flags, "-ldl", "-lm", "-o", str(library)])


if __name__ == "__main__":
    setup(
        version=VERSION,
        ext_modules=[
            Extension(
                "gradops._core",
                [str(BINDING)],
                include_dirs=["include"],
                libraries=["gradops"],
                extra_compile_args=[LIMITED_API, "-g0", "-O1"],
                extra_link_args=["-Wl,-rpath,$ORIGIN"],
                py_limited_api=True,
            )
        ],
        cmdclass={"build_ext": BuildLibrary},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
    )
