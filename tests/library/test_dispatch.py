"""The choice of instruction set, and the operators on those that were not chosen."""

import sys

import pytest
from support import ROOT, run, run_python

import gradops

INFO = gradops.info()
KERNEL_TESTS = [
    *(f"conv/test_{name}" for name in ("conv", "methods", "winograd", "inner_product", "mending")),
    *(f"conv/test_{name}" for name in ("fft", "zeros", "prepared")),
    *(f"operators/test_{name}" for name in ("pad", "pool", "norm", "resample", "grid", "points")),
    *(f"operators/test_{name}" for name in ("take", "layer_norm")),
]


@pytest.mark.parametrize("isa", [isa for isa in INFO.available_isas if isa != INFO.isa])
def test_the_operators_on_the_other_instruction_sets(isa):
    env = {"GRADOPS_ISA": isa}
    assert f"isa: {isa}\n" in run(sys.executable, "-m", "gradops", env=env)
    # These two share all their kernels but the one for bfloat16.
    names = ["conv/test_methods"] if (isa, INFO.isa) == ("avx512", "avx512_bf16") else KERNEL_TESTS
    files = [ROOT / f"tests/{name}.py" for name in [*names, "operators/test_bfloat16"]]
    options = ["-q", "-p", "no:cacheprovider", "--fewer-seeds"]
    assert " passed" in run(sys.executable, "-m", "pytest", *options, *files, env=env)


@pytest.mark.parametrize(("variable", "known"), [("ISA", INFO.isa), ("CPU", INFO.cpu)])
def test_an_unknown_name_is_an_error(variable, known):
    with pytest.raises(AssertionError, match=f"GRADOPS_{variable} is 'sve', expected .*{known}"):
        run_python("import gradops", env={f"GRADOPS_{variable}": "sve"})


@pytest.mark.skipif(INFO.isa == "neon", reason="Arm has one record")
def test_a_pinned_record_is_named_and_sets_the_rules():
    code = "import gradops; print(*gradops.info()[-2:], gradops._core.peers()['has_slow_mkl'])"
    assert run_python(code, env={"GRADOPS_CPU": "zen4"}) == "zen4 True 0\n"
    assert run_python(code, env={"GRADOPS_CPU": "zen5"}) == "zen5 False 1\n"
    assert run_python(code, env={"GRADOPS_CPU": "", "GRADOPS_ISA": "baseline"}) == "x86 False 0\n"
