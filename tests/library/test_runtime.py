"""Threads and memory."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support import CC, ROOT, need, run, run_python
from threadpoolctl import threadpool_limits

import gradops

INFO = gradops.info()


def test_the_default_threads_follow_openmp():
    assert "max_threads: 3\n" in run(sys.executable, "-m", "gradops", env={"OMP_NUM_THREADS": "3"})
    with threadpool_limits(1, "openmp"):
        assert gradops.info().max_threads == 1
    assert gradops.info() == INFO
    limited = {"OMP_NUM_THREADS": "3", "OMP_THREAD_LIMIT": "1"}
    assert "max_threads: 1\n" in run(sys.executable, "-m", "gradops", env=limited)


def test_one_thread_and_small_problems_start_none():
    run_python("""
import os, numpy as np, gradops
def started(size, threads):
    before, x = len(os.listdir("/proc/self/task")), np.ones((4, 4, size, size))
    gradops.conv_backward_weights(x, x, 3, padding=1, bias=True, num_threads=threads)
    return len(os.listdir("/proc/self/task")) - before
assert (started(200, 1), started(4, 3), started(200, 3)) == (0, 0, 2)
""")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize(
    ("groups", "files", "setting", "threads"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, "", 1),
        ("0::/", {"cpu.max": "150000 100000"}, "", 2),
        ("0::/", {"cpu.max": "50000 100000"}, "OMP_NUM_THREADS=2", 2),
        ("0::/", {"cpu.max": "50000 100000"}, "OMP_NUM_THREADS=", 1),
        ("0::/host/a", {"a/cpu.max": "50000 100000"}, "", 1),
        *(
            (
                "3:cpu,cpuacct:/docker/1/job",
                {f"{mount}/job/cpu.cfs_{name}_us": "100000" for name in ("quota", "period")},
                "",
                1,
            )
            for mount in ("cpu", "cpu,cpuacct")
        ),
        (
            "3:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
            "",
            1,
        ),
    ],
)
def test_a_container_s_cpu_quota_limits_the_default(groups, files, setting, threads, tmp_path):
    """The process sees made-up control group files, in a mount namespace of its own."""
    need("unshare")
    if setting.endswith("=") and "clang" in CC:
        pytest.skip("LLVM's runtime aborts on an empty OMP_NUM_THREADS")
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    for name, text in {"groups": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    script = 'mount --bind "$0" /sys/fs/cgroup && mount --bind "$0/groups" /proc/$$/cgroup'
    script += f' && exec env -u OMP_NUM_THREADS {setting} "$1" -m gradops'
    assert f"max_threads: {threads}\n" in run(
        "unshare", "-rm", "sh", "-c", script, tmp_path, sys.executable
    )


@pytest.mark.parametrize("llvm_sees_to_it", ["TRUE", "FALSE"])
def test_a_forked_child_finishes(llvm_sees_to_it):
    program = ROOT / "tests/fork_program.py"
    run(sys.executable, program, env={"KMP_INIT_AT_FORK": llvm_sees_to_it})


def test_the_gil_is_released():
    """With no switching on a timer, the other thread can only run if the call lets it."""
    x, go, ran = np.ones((8, 64, 64, 64), np.float32), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval, out = sys.getswitchinterval(), np.empty((64, 64, 9, 9), np.float32)
    sys.setswitchinterval(100)
    try:
        other.start()
        go.set()
        gradops.conv_backward_weights(x, x, 9, padding=4, out=out, num_threads=1)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_memory_does_not_grow_over_many_calls():
    """It runs alone, as Linux may grow other tests' heap to a huge page at any time."""
    run(sys.executable, Path(__file__).with_name("leak_program.py"))


@pytest.mark.huge
def test_arrays_past_two_to_the_31_elements():
    size = 2**31 + 2**20
    x = np.zeros((1, 1, size), np.float16)  # pages that are only read take no memory
    x[..., -2:] = 3, 5
    ones = np.broadcast_to(np.float16(1), (1, 1, size - 1))
    assert gradops.conv_backward_weights(ones, x, 2).tolist() == [[[3, 8]]]
    assert gradops.max_unpool1d_backward(x, [[[size - 1, size - 2]]]).tolist() == [[[5, 3]]]
    assert gradops.replication_pad1d_backward(x, x, (-1, 1))[0, 0, -3:].tolist() == [0, 0, 8]
    output, indices = gradops.max_pool1d(x, 2, stride=size - 2)
    assert (output.tolist(), indices.tolist()) == ([[[0, 5]]], [[[0, size - 1]]])
    features = x.reshape(1, -1, 2**10)
    result = gradops.three_interpolate(features, [[[1023, 1022, 0]]], [[[1, 2, 3]]])
    assert result[0, -2:, 0].tolist() == [0, 11]
