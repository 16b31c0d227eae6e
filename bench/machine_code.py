"""Finds the register tiles' loops in machine code, and has llvm-mca count their cycles.

Its models stand in for the CPUs that are not at hand. They know nothing of the caches.
"""

import platform
import re
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

INCLUDE = Path(__file__).resolve().parent.parent / "include"
TILES = re.compile(r"(reals|pairs|lanewise|sparse)_tile_\d+x\d+|inner_tile")
MULTIPLY_ADD = re.compile(r"vfn?madd|vdpbf16ps|fml[as]\b")
STACK_STORE = re.compile(r"v?mov\w+ %[xyz]mm\d+,.*\(%rsp|st(r|p|ur) q\d+.*\[(sp|x29)")
SOURCE = """
#include "kernels/inner.h"
#include "kernels/sparse.h"
void *kept[] = {inner_tile, multiply, multiply_lanewise, multiply_sparse,
#if REAL_BYTES == 4
                dot_pairs
#endif
};
"""


class Target(NamedTuple):
    machine: str
    vector_bytes: int
    registers: int
    flags: str
    models: str  # of llvm-mca


AVX2 = "-mavx2 -mfma -mf16c -mbmi"
AVX512 = f"{AVX2} -mavx512f -mavx512vl -mavx512bw -mavx512dq"
TARGETS = {
    "avx2": Target("x86_64", 32, 16, AVX2, "skylake alderlake znver3"),
    "avx512": Target("x86_64", 64, 32, AVX512, "icelake-server sapphirerapids znver4"),
    "neon": Target("aarch64", 16, 32, "", "neoverse-n1 neoverse-v1 neoverse-v2"),
}
COMPILERS = {"GCC": "{}-linux-gnu-gcc", "Clang": "clang-19 --target={}-linux-gnu"}


class Loop(NamedTuple):
    function: str
    instructions: list[str]

    @property
    def multiply_adds(self) -> int:
        return sum(bool(MULTIPLY_ADD.match(line)) for line in self.instructions)

    @property
    def spills(self) -> list[str]:
        return [line for line in self.instructions if STACK_STORE.match(line)]


def run(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def innermost_loops(code: dict[int, str]) -> Iterator[list[str]]:
    """A loop is the instructions from a branch's target up to that branch."""
    spans = [
        (int(jump[2], 16), end)
        for end, line in code.items()
        if (jump := re.match(r"(j\w+|b|b\.\w+|[ct]bn?z) .*?([0-9a-f]+) <", line))
        and min(code) <= int(jump[2], 16) <= end
    ]
    for first, end in spans:
        if not any(first <= start and stop < end for start, stop in spans):
            yield [line for address, line in code.items() if first <= address <= end]


def hot_loops(binary: Path, machine: str = platform.machine()) -> Iterator[Loop]:
    """The innermost loops of the tiles that multiply."""
    listing = run(f"{machine}-linux-gnu-objdump", "-d", "--no-show-raw-insn", binary)
    for name, body in re.findall(r"^\w+ <([\w.]+)>:\n(.*?)\n\n", listing + "\n", re.M | re.S):
        if tile := TILES.match(name):
            lines = re.findall(r"^ *(\w+):\t(.*)", body, re.M)
            code = {int(address, 16): " ".join(line.split()) for address, line in lines}
            # With a frame pointer, the compiler may reach the stack through that as well.
            if "mov %rsp,%rbp" in code.values():
                code = {address: line.replace("(%rbp", "(%rsp") for address, line in code.items()}
            loops = (Loop(tile[0], instructions) for instructions in innermost_loops(code))
            yield from (loop for loop in loops if loop.multiply_adds)


def compiled_loops(compiler: str, name: str, real_bytes: int = 4) -> list[Loop]:
    """Compiles the tiles alone, with the library's flags."""
    target = TARGETS[name]
    command = [*COMPILERS[compiler].format(target.machine).split(), *target.flags.split()]
    command += ["-O2", "-ffp-contract=fast", "-fPIC", f"-I{INCLUDE}", f"-DREAL_BYTES={real_bytes}"]
    command += [f"-DVECTOR_BYTES={target.vector_bytes}", f"-DVECTOR_REGISTERS={target.registers}"]
    with tempfile.TemporaryDirectory() as folder:
        run(*command, "-x", "c", "-c", "-", "-o", Path(folder, "tiles.o"), text=SOURCE)
        return list(hot_loops(Path(folder, "tiles.o"), target.machine))


def cycles(loop: Loop, machine: str, model: str) -> float:
    """Of one turn."""
    lines = [re.sub(r"[0-9a-f]+ <.*", "start", line) for line in loop.instructions]
    text = "\n".join(["start:", *(line for line in lines if "nop" not in line)])
    options = f"-mtriple={machine}", f"-mcpu={model}", "-iterations=200", "-all-views=false"
    if machine == "x86_64":
        options += ("-mattr=+avx512bf16",)
    summary = run("llvm-mca-19", *options, "-summary-view", text=text)
    return int(re.findall(r"Total Cycles: +(\d+)", summary)[0]) / 200


def table(compiler: str, name: str) -> str:
    """Each kind's largest tiles are the ones that run most."""
    target, largest = TARGETS[name], {}
    loops = sorted(compiled_loops(compiler, name), key=lambda loop: loop.multiply_adds)
    for loop in loops:
        kind = loop.function.split("_")[0]
        largest[kind, loop.function.split("x")[1] if kind == "reals" else ""] = loop
    models = target.models.split()
    lines = [
        f"| {name}, {compiler} | Multiply-adds | Instructions | Spills | {' | '.join(models)} |",
        "|---" + "|--:" * (3 + len(models)) + "|",
    ]
    for _, loop in sorted(largest.items()):
        counts = loop.multiply_adds, len(loop.instructions), len(loop.spills)
        timed = (f"{cycles(loop, target.machine, model):.1f}" for model in models)
        lines.append(f"| {' | '.join([loop.function, *map(str, counts), *timed])} |")
    return "\n".join(lines) + "\n"


def kernels(threads: int) -> str:
    pairs = [(compiler, name) for name in TARGETS for compiler in COMPILERS]
    with ThreadPoolExecutor(threads) as pool:
        tables = pool.map(lambda pair: table(*pair), pairs)
    return "\n".join(["### Cycles for one turn of each hot loop, from llvm-mca\n", *tables])
