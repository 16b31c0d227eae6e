"""Builds the C library, which needs no Python, and the abi3 binding that links to it.

The C compiler is CC, with CFLAGS and LDFLAGS, and it decides the platform. For the library alone:

    python setup.py build_ext --library-only --build-lib OUT --build-temp OBJECTS
"""

import hashlib
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError

sys.path.insert(0, str(Path("include/glue").resolve()))
import generate
from translate import BINDING, to_c, write

HEADER = Path("include/gradops.h")
VERSION = re.findall(r'#define GRADOPS_VERSION "(.*)"', HEADER.read_text())[0]

AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]
# For each machine, its instruction sets: vector bytes, vector registers and compiler flags.
INSTRUCTION_SETS: dict[str, dict[str, tuple[int, int, list[str]]]] = {
    "x86_64": {"baseline": (16, 16, []), "avx2": (32, 16, AVX2), "avx512": (64, 32, AVX512)},
    "aarch64": {"neon": (16, 32, [])},
}


class System(NamedTuple):
    """In the flags, {package} and {build} are folders, and {openmp} is where libomp is."""

    machines: tuple[str, ...]
    compiler: str  # unless CC is set
    advice: str  # where there is no such compiler with OpenMP
    library: str
    binding: str
    compile_flags: str
    link_flags: str
    binding_flags: str
    exports: tuple[str, str, str]  # a file's start, its line for each function, and its end


# By the macro that a compiler for it defines.
SYSTEMS = {
    "__linux__": System(
        machines=("x86_64", "aarch64"),
        compiler="cc",
        advice="Install GCC, or Clang and libomp: on Debian, `apt install gcc`.",
        library="libgradops.so",
        binding="_core.abi3.so",
        compile_flags="-fopenmp -fPIC -fno-semantic-interposition",
        link_flags="-fopenmp -ldl -lm -Wl,-soname=libgradops.so,-z,nodelete "
        "-Wl,--version-script={build}/exports.def -Wl,--no-undefined",
        binding_flags="-Wl,-rpath,$ORIGIN",
        exports=("{ global:", "{};", "local: *; };"),
    ),
    "_WIN64": System(
        machines=("x86_64",),
        compiler="gcc",
        advice="MSVC lacks the vector extensions that it needs. Install MinGW-w64's GCC: run "
        "`winget install BrechtSanders.WinLibs.POSIX.UCRT`, then open a new terminal.",
        library="gradops.dll",
        binding="_core.pyd",
        # GCC does not align this stack for wide vectors. The system's printf has no %jd.
        compile_flags="-fopenmp -Wa,-muse-unaligned-vector-move -D__USE_MINGW_ANSI_STDIO "
        "-DMS_WIN64",
        link_flags="-fopenmp -static {build}/exports.def -Wl,--out-implib,{package}/gradops.lib",
        binding_flags="-static-libgcc -L{python}/libs -lpython3",
        exports=("EXPORTS", "{}", ""),
    ),
    # A second libomp would abort the process. So PyTorch's or conda's is found before our copy.
    "__APPLE__": System(
        machines=("aarch64",),
        compiler="cc",
        advice="Run `xcode-select --install` and `brew install libomp`. "
        "For a libomp elsewhere, set OPENMP_PREFIX to the folder that has its include and lib.",
        library="libgradops.dylib",
        binding="_core.abi3.so",
        compile_flags="-Xclang -fopenmp -I{openmp}/include",
        link_flags="{openmp}/lib/libomp.dylib -Wl,-install_name,@rpath/libgradops.dylib "
        "-Wl,-exported_symbols_list,{build}/exports.def -Wl,-headerpad_max_install_names "
        "-Wl,-rpath,{site}/torch/lib -Wl,-rpath,{site}/../.. -Wl,-rpath,@loader_path",
        binding_flags="-Wl,-undefined,dynamic_lookup -Wl,-rpath,@loader_path",
        exports=("", "_{}", ""),
    ),
}
HOST = SYSTEMS[{"win32": "_WIN64", "darwin": "__APPLE__"}.get(sys.platform, "__linux__")]
OPENMP_PREFIX = os.environ.get("OPENMP_PREFIX", "/opt/homebrew/opt/libomp")

ENGINE_HEADERS = ["kernels/tuning.h", "kernels/kernels.h", "platform/platform.h", "glue/private.h"]
ENGINE_HEADERS += ["glue/xla.h"]
IN_EVERY_TABLE = Path("pyx/scatter/rows.pyx")  # compiled as often as the kernels are
PYTHON_FLAGS = [
    "-DPy_LIMITED_API=0x030B0000",
    "-DNDEBUG",
    "-isystem",
    sysconfig.get_path("include"),
]
ENGINE_FLAGS = [
    *["-O3", "-ffp-contract=off", "-fno-math-errno"],
    "-Wno-tautological-compare",  # a fused function tests integers for NaN too
    "-fno-delete-null-pointer-checks",  # a plan crops views that have no memory yet
    "-fno-strict-aliasing",  # typed pointers into byte buffers are everywhere
    # Inner loops take constant arguments, which only inlining makes use of.
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
    *[*PYTHON_FLAGS, "-include", "glue/no_python.h"],
]
CLANG_FLAGS = ["-fno-inline-functions"]  # or it merges every dtype's loops, and spills registers


def run(command: list[str]) -> str:
    done = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True, errors="replace")
    if done.returncode:
        raise CompileError(f"{command[0]} failed on {command[-1]}")
    return done.stdout


def words_in(variable: str, default: str = "") -> list[str]:
    value = os.environ.get(variable, default)
    return shlex.split(value.replace("\\", "/") if os.name == "nt" else value)


def find_target(cc: list[str]) -> tuple[System, str, list[str]]:
    """The system and the machine that a compiler builds for, and its own flags."""
    try:
        macros = run([*cc, "-dM", "-E", "-x", "c", os.devnull]).split()
    except (OSError, CompileError):
        raise PlatformError(
            f"gradops needs GCC or Clang, and cannot run {cc[0]}. {HOST.advice}"
        ) from None
    major = dict(itertools.pairwise(macros)).get("__GNUC__", "10")
    if "__clang__" not in macros and int(major) < 10:
        raise PlatformError(f"gradops needs GCC 10 or newer, or Clang, and {cc[0]} is GCC {major}")
    for macro, system in SYSTEMS.items():
        for machine in system.machines:
            if macro in macros and f"__{machine}__" in macros and "__ILP32__" not in macros:
                return system, machine, CLANG_FLAGS if "__clang__" in macros else []
    raise PlatformError(
        "gradops builds for Linux on x86-64 or aarch64, Windows on x86-64 and macOS on arm64, "
        f"not for {run([*cc, '-dumpmachine']).strip()}"
    )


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
        ("library-only", None, "build the C library and not the binding"),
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
        self.cc, self.cflags = words_in("CC", HOST.compiler), words_in("CFLAGS")
        self.system, machine, self.own_flags = find_target(self.cc)
        self.folder = package = Path("gradops") if self.inplace else Path(self.build_lib, "gradops")
        try:
            openmp = run([*self.command([]), "-E", "include/platform/openmp.c"])
        except CompileError:
            raise PlatformError(f"gradops needs OpenMP. {self.system.advice}") from None

        write(package / "include" / HEADER.name, HEADER.read_text())
        for folder in (Path("gradops"), package):  # the engine cimports it from the first
            write(folder / "capi.pxd", generate.declarations(HEADER.name))
        declared = generate.declarations(*ENGINE_HEADERS)
        write(Path("pyx/headers.pxd"), f"from gradops.capi cimport *\n{declared}")
        for template in Path("include/glue").glob("*.in"):
            text = template.read_text().replace("@LIBRARY@", self.system.library)
            write(package / template.stem, text.replace("@VERSION@", VERSION))

        sources = sorted(Path("pyx").rglob("*.pyx"))
        translated = with_progress("Translating Cython", ProcessPoolExecutor(), to_c, sources)
        modules = dict(zip(sources, translated, strict=True))
        binding = modules.pop(BINDING)
        work = partial(self.compile, headers=sorted(Path("include").rglob("*.h")))
        jobs = [] if self.library_only else [(binding, ["-O1", *PYTHON_FLAGS])]
        jobs += self.list_jobs(modules, machine)
        objects = with_progress("Compiling C", ThreadPoolExecutor(os.cpu_count()), work, jobs)
        self.link_library(objects[not self.library_only :], re.findall(r"__wrap_(\w+)", openmp))
        if not self.library_only:
            inputs = [objects[0], f"-L{package}", "-lgradops"]
            self.link(self.system.binding, [*inputs, *self.filled(self.system.binding_flags)])

    def filled(self, flags: str) -> list[str]:
        folders = {
            "package": self.folder,
            "build": self.build_temp,
            "openmp": OPENMP_PREFIX,
            "python": sys.base_prefix,
            "site": sysconfig.get_path("platlib") if self.inplace else "@loader_path/..",
        }
        return [flag.format(**folders) for flag in flags.split()]

    def command(self, flags: list[str]) -> list[str]:
        common = ["-std=gnu11", "-Iinclude", *self.filled(self.system.compile_flags)]
        return [*self.cc, *common, *self.own_flags, *flags, *self.cflags]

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
                jobs.append((modules[IN_EVERY_TABLE], [*ENGINE_FLAGS, *table, "-O3"]))
        glue = [
            write(Path("build/entry_points.c"), generate.entry_points()),
            Path("include/kernels/tuning.c"),
            *sorted(Path("include/platform").glob("*.c")),
        ]
        flags = ["-O2", *(["-DGRADOPS_AVX512_ON_AVX2"] if self.avx512_on_avx2 else [])]
        return jobs + [(source, flags) for source in glue]

    def compile(self, job: tuple[Path, list[str]], headers: list[Path]) -> str:
        """Compiles one object, unless the same command made it from the same files."""
        source, flags = job
        command = self.command(flags)
        inputs = b"".join(path.read_bytes() for path in (source, *headers))
        digest = hashlib.sha256(repr(command).encode() + inputs).hexdigest()
        result = Path(self.build_temp, f"{source.stem}-{digest[:16]}.o")
        if not result.exists():
            result.parent.mkdir(parents=True, exist_ok=True)
            run([*command, "-c", str(source), "-o", f"{result}.part"])
            Path(f"{result}.part").rename(result)
        return str(result)

    def link(self, name: str, arguments: list[str]) -> None:
        flags = [*self.cflags, *words_in("LDFLAGS")]
        run([*self.cc, "-shared", *arguments, *flags, "-o", str(self.folder / name)])

    def link_library(self, objects: list[str], wrapped: list[str]) -> None:
        start, line, end = self.system.exports
        lines = [start, *map(line.format, generate.exports()), end]
        write(Path(self.build_temp, "exports.def"), "\n".join(lines) + "\n")
        flags = self.filled(self.system.link_flags) + [f"-Wl,--wrap={name}" for name in wrapped]
        # Some Windows compilers, such as WinLibs's, have a static libgomp that calls into libdl.
        if "-static" in flags and os.path.isabs(run([*self.cc, "-print-file-name=libdl.a"])):
            flags += ["-lgomp", "-ldl"]
        if any(flag.startswith("-fsanitize") for flag in self.cflags):
            flags = [flag for flag in flags if "no-undefined" not in flag]  # the program has them
        self.link(self.system.library, [*objects, *flags])
        for libomp in (flag for flag in flags if flag.endswith("libomp.dylib")):
            shutil.copyfile(libomp, self.folder / "libomp.dylib")
            # Homebrew's goes by its full path, which would pass over the search.
            tool = [*words_in("INSTALL_NAME_TOOL", "install_name_tool"), "-change", libomp]
            run([*tool, "@rpath/libomp.dylib", str(self.folder / self.system.library)])


if __name__ == "__main__":
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit(
            "gradops does not build for free-threaded Python: its binding uses the stable ABI. "
            "Use a standard Python, in which every operator releases the GIL."
        )
    setup(
        version=VERSION,
        ext_modules=[Extension("gradops._core", [str(BINDING)], py_limited_api=True)],
        cmdclass={"build_ext": BuildLibrary},
        options={
            "bdist_wheel": {"py_limited_api": "cp311"},
            "build_ext": {"build_temp": "build/objects"},
        },
    )
