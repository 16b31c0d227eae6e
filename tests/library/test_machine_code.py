"""A register tile that keeps a sum on the stack is right, but a third slower on Intel's CPUs."""

import sys
from pathlib import Path

import pytest
from support import ROOT, need

import gradops

sys.path.append(str(ROOT))
from bench import machine_code

pytestmark = pytest.mark.builds


def assert_no_spills(loops):
    kinds = {loop.function.split("_")[0] for loop in loops}
    assert kinds >= {"reals", "lanewise", "sparse", "inner"}
    assert not {loop.function: loop.spills for loop in loops if loop.spills}


def test_the_library_s_tiles_do_not_spill():
    library = Path(gradops.get_library_dir(), "libgradops.so")
    assert_no_spills(list(machine_code.hot_loops(library)))


@pytest.mark.parametrize("isa", machine_code.TARGETS)
@pytest.mark.parametrize("compiler", machine_code.COMPILERS)
def test_no_compiler_makes_them_spill(compiler, isa):
    machine = machine_code.TARGETS[isa].machine
    need(machine_code.COMPILERS[compiler].format(machine).split()[0], f"{machine}-linux-gnu-gcc")
    for real_bytes in (4, 8):
        assert_no_spills(machine_code.compiled_loops(compiler, isa, real_bytes))


@pytest.mark.parametrize("store", ["vmovaps %zmm3,-0x40(%rsp)", "stp q7, q6, [sp, #96]"])
def test_a_spill_is_seen(store):
    assert machine_code.Loop("reals_tile_6x4", [store, "vmovups %ymm0,(%rax)"]).spills == [store]
