"""`enable` beside other threads, and beside other OpenMP runtimes."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import CC, need, run, run_python

torch = pytest.importorskip("torch")
from gradops.torch import _enable, disable, enable, report  # noqa: E402


@pytest.fixture(autouse=True)
def _reset():
    disable()
    yield
    disable()


def is_on():
    before = report().ran["convolution"]
    torch.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 3))
    return report().ran["convolution"] > before


@pytest.mark.parametrize("first_to_end", [0, 1])
@pytest.mark.parametrize("first_to_enter", [0, 1])
def test_blocks_of_two_threads_may_overlap(first_to_enter, first_to_end):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        threads = one, other
        blocks = [thread.submit(enable).result() for thread in threads]
        for at in (first_to_enter, 1 - first_to_enter):
            threads[at].submit(blocks[at].__enter__).result()
        for at in (first_to_end, 1 - first_to_end):
            assert is_on()
            threads[at].submit(blocks[at].__exit__).result()
    assert not is_on()


def test_a_block_undoes_its_own_plain_calls_and_no_other_thread_s():
    with enable():
        enable("direct")
    assert not is_on()
    with enable():
        thread = threading.Thread(target=enable)
        thread.start()
        thread.join()
    assert is_on()
    with enable():
        disable()
        assert not is_on()
    assert is_on()
    before = len(_enable._switch._changes)
    for _ in range(50):
        enable()
        disable()
    assert len(_enable._switch._changes) <= before + 2


def test_kernels_go_only_where_no_other_thread_can_be_in_them():
    """It has a process of its own, as an accelerated model keeps the kernels for good."""
    run_python("""
import threading, time, torch, gradops.torch
from torch.nn import functional

def is_replaced():
    return "_dispatch.py" in torch._C._dispatch_dump("aten::replication_pad2d")

def work(x):
    return functional.max_pool2d(functional.conv2d(x, torch.ones(2, 2, 3, 3)), 2)

def switch_until(is_done):
    while not is_done():
        with gradops.torch.enable():
            time.sleep(1e-4)

with gradops.torch.enable():
    assert is_replaced()
assert not is_replaced()

x, results = torch.ones(1, 2, 12, 12), []
forking = torch.jit.CompilationUnit('''
def loop(x):
    total = torch.zeros(1, 2, 5, 5)
    for _ in range(2000):
        total += torch.max_pool2d(torch.conv2d(x, torch.ones(2, 2, 3, 3)), [2, 2])
    return total
def start(x):
    return torch.jit.fork(loop, x)
''')
future = forking.start(x)  # on a thread of PyTorch's own
switch_until(future.done)
assert (future.wait() == 2000 * 18).all()

thread = threading.Thread(target=lambda: results.extend(work(x) for _ in range(5000)))
thread.start()
switch_until(lambda: not thread.is_alive())
assert len(results) == 5000 and all((y == 18).all() for y in results)
assert is_replaced()
""")


@pytest.mark.parametrize("start", ["enable(skip='convolution')", "accelerate(torch.nn.ReLU())"])
def test_another_thread_runs_while_a_call_is_passed_on(start):
    """Python never takes the GIL away here, so the other thread runs only if the call frees it."""
    run_python(f"""
import sys, threading, torch, gradops.torch
gradops.torch.accelerate(torch.nn.Conv2d(1, 1, 1))
gradops.torch.{start}
x, w = torch.ones(8, 64, 64, 64), torch.ones(64, 64, 5, 5)
sys.setswitchinterval(1000)
go, seen = threading.Event(), []
def look():
    go.wait()
    for _ in range(10_000):
        seen.append(sys._current_frames()[threading.main_thread().ident].f_code.co_name)
        if seen[-1] == "kernel":
            break
        threading.Event().wait(1e-4)
thread = threading.Thread(target=look)
thread.start()
go.set()
while thread.is_alive():
    torch.conv2d(x, w)
assert seen[-1] == "kernel"
""")


def test_threads_share_a_model_and_the_report():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3), torch.nn.MaxPool2d(2))
    inputs = [torch.randn(2, 16, 12 + at % 7, 20) for at in range(64)]

    def step(input):
        report()
        return torch.autograd.grad(model(input).square().sum(), model[0].weight)

    with enable(compare=True), ThreadPoolExecutor(8) as pool:
        threaded = list(pool.map(step, inputs))
        assert set(report().ran.values()) == {64}
        torch.testing.assert_close(threaded, list(map(step, inputs)), rtol=0, atol=0)


@pytest.mark.skipif("clang" in CC, reason="Clang's library keeps its own threads")
def test_a_preloaded_openmp_runtime_is_the_only_team(tmp_path):
    """A renamed copy of libgomp stands for Intel's runtime."""
    need("patchelf")
    other = shutil.copy(run(CC, "-print-file-name=libgomp.so.1").strip(), tmp_path / "libother.so")
    run("patchelf", "--set-soname", "libother.so", other)
    code = """
import os, torch, gradops.torch
x = torch.ones(8, 32, 64, 64).exp()
before = len(os.listdir("/proc/self/task"))
with gradops.torch.enable():
    torch.conv2d(x, torch.ones(32, 32, 3, 3))
assert gradops.torch.report().ran and len(os.listdir("/proc/self/task")) == before
"""
    run_python(code, env={"LD_PRELOAD": str(other), "OMP_NUM_THREADS": "2"})
