"""The choice of instruction set, and the operators on those that were not chosen."""

import sys

import pytest
from support import ROOT, run, run_python

import gradops

INFO = gradops.info()
KERNEL_TESTS = [
    "conv",
    "methods",
    "winograd",
    "mending",
    "fft",
    "zeros",
    "prepared",
    "pad",
    "pool",
    "norm",
    "resample",
    "grid",
    "points",
]


@pytest.mark.parametrize("isa", [isa for isa in INFO.available_isas if isa != INFO.isa])
def test_the_operators_on_the_other_instruction_sets(isa):
    env = {"GRADOPS_ISA": isa}
    assert f"isa: {isa}\n" in run(sys.executable, "-m", "gradops", env=env)
    # These two share all their kernels but the one for bfloat16.
    names = ["methods"] if (isa, INFO.isa) == ("avx512", "avx512_bf16") else KERNEL_TESTS
    files = [ROOT / f"tests/test_{name}.py" for name in [*names, "bfloat16"]]
    options = ["-q", "-p", "no:cacheprovider", "--half-the-seeds"]
    assert " passed" in run(sys.executable, "-m", "pytest", *options, *files, env=env)


def test_an_unknown_instruction_set_is_an_error():
    with pytest.raises(AssertionError, match=f"GRADOPS_ISA is 'sve', expected .*{INFO.isa}"):
        run_python("import gradops", env={"GRADOPS_ISA": "sve"})
