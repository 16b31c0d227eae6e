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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

HEADER = Path("include/gradops.h")
VERSION = re.findall(r'#define GRADOPS_VERSION "(.*)"', HEADER.read_text())[0]
LIMITED_API = "-DPy_LIMITED_API=0x030B0000"

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]
# For each machine, its instruction sets: vector bytes, vector registers and compiler flags.
INSTRUCTION_SETS: dict[str, dict[str, tuple[int, int, list[str]]]] = {
    "x86_64": {"baseline": (16, 16, []), "avx2": (32, 16, AVX2), "avx512": (64, 32, AVX512)},
    "aarch64": {"neon": (16, 32, [])},
}

# Engine code has no exceptions to raise, so Cython must generate none.
ENGINE_DIRECTIVES = {
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "cpow": True,
}


def run(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def to_c(sources: list[Any], directives: dict[str, bool]) -> list[Path]:
    from Cython.Build import cythonize  # noqa: PLC0415 - an sdist is made without it

    modules = cythonize(  # type: ignore[no-untyped-call]
        sources,
        build_dir="build/cython",
        language_level=3,
        compiler_directives=directives,
        nthreads=os.cpu_count() or 1,
        quiet=True,
    )
    return [Path(module.sources[0]) for module in modules]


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
        (package / "include").mkdir(parents=True, exist_ok=True)
        self.link_library(package / "libgradops.so", machine)
        self.copy_file(str(HEADER), str(package / "include"))
        for template in Path("include/glue").glob("*.in"):
            (package / template.stem).write_text(template.read_text().replace("@VERSION@", VERSION))
        if not self.library_only:
            core = self.extensions[0]
            core.sources = [str(source) for source in to_c([core], {})]
            core.library_dirs = [str(package)]
            super().run()

    def compile(self, source: Path, flags: list[str]) -> str:
        """Compiles one object, unless the same command made it from the same files."""
        command = [
            *self.cc,
            "-std=gnu11",
            "-fPIC",
            "-Iinclude",
            *flags,
            *self.cflags,
            "-c",
            str(source),
        ]
        headers = b"".join(header.read_bytes() for header in sorted(Path("include").rglob("*.h")))
        digest = hashlib.sha256(repr(command).encode() + source.read_bytes() + headers).hexdigest()
        result = Path(self.build_temp, f"{source.stem}-{digest[:16]}.o")
        if not result.exists():
            result.parent.mkdir(parents=True, exist_ok=True)
            run([*command, "-o", f"{result}.part"])
            Path(f"{result}.part").rename(result)
        return str(result)

    def link_library(self, library: Path, machine: str) -> None:
        jobs = []
        for name, (width, registers, flags) in INSTRUCTION_SETS[machine].items():
            for real in (4, 8):
                defines = {
                    "TABLE": f"{name}_{real}",
                    "REAL_BYTES": real,
                    "VECTOR_BYTES": width,
                    "VECTOR_REGISTERS": registers,
                }
                isa = [*AVX2, "-Wno-psabi"] if flags is AVX512 and self.avx512_on_avx2 else flags
                macros = [f"-D{key}={value}" for key, value in defines.items()]
                jobs.append(
                    (
                        Path("include/kernels/kernels.c"),
                        ["-O2", "-ffp-contract=fast", *isa, *macros],
                    )
                )

        sections = ["-fopenmp", "-ffunction-sections", "-fdata-sections"]
        glue = ["-O2", *sections, *(["-DGRADOPS_AVX512_ON_AVX2"] if self.avx512_on_avx2 else [])]
        jobs += [(source, glue) for source in sorted(Path("include/glue").glob("*.c"))]

        # Typed pointers into byte buffers are everywhere, hence -fno-strict-aliasing.
        engine = [
            "-O3",
            "-ffp-contract=off",
            "-fno-strict-aliasing",
            "-fno-math-errno",
            "-fno-semantic-interposition",
            "-DNDEBUG",
        ]
        # Inner loops take constant arguments, which only inlining makes use of.
        engine += ["-DCYTHON_INLINE=inline __attribute__((always_inline))"]
        engine += [*sections, LIMITED_API, "-isystem", sysconfig.get_path("include")]
        modules = sorted(str(path) for path in Path("pyx").rglob("*.pyx") if path.stem != "_core")
        jobs += [(source, engine) for source in to_c(modules, ENGINE_DIRECTIVES)]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda job: self.compile(*job), jobs))
        # The sanitizers' own symbols are left for the program to bring.
        sanitized = any(flag.startswith("-fsanitize") for flag in self.cflags)
        linker = [
            "--gc-sections",
            "--version-script=include/glue/exports.map",
            "-soname=libgradops.so",
        ]
        wrapped = re.findall(r"ROW\((\w+),", Path("include/glue/openmp.c").read_text())
        linker += (
            []
            if "clang" in run([*self.cc, "--version"])
            else [f"--wrap={name}" for name in wrapped]
        )
        linker += [] if sanitized else ["--no-undefined"]
        ldflags = [*self.cflags, *shlex.split(os.environ.get("LDFLAGS", ""))]
        run(
            [
                *self.cc,
                "-shared",
                "-fopenmp",
                *objects,
                f"-Wl,{','.join(linker)}",
                *ldflags,
                "-ldl",
                "-lm",
                "-o",
                str(library),
            ]
        )


if __name__ == "__main__":
    setup(
        version=VERSION,
        ext_modules=[
            Extension(
                "gradops._core",
                ["pyx/_core.pyx"],
                include_dirs=["include"],
                libraries=["gradops"],
                extra_compile_args=[LIMITED_API, "-g0"],
                extra_link_args=["-Wl,-rpath,$ORIGIN"],
                py_limited_api=True,
            )
        ],
        cmdclass={"build_ext": BuildLibrary},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
    )
