"""A threaded call, a fork, and the same call in both processes. PyTorch joins in if loaded."""

import os
import signal
import sys

import numpy as np

import gradops

ones = np.ones((4, 32, 32, 32), np.float32)


def work():
    assert (gradops.conv_backward_weights(ones, ones, 1, num_threads=2) == 4096).all()
    if torch := sys.modules.get("torch"):
        assert torch.from_numpy(ones).sum() == ones.size


if "torch" in sys.modules:
    import gradops.torch
work()
if child := os.fork():
    work()
    assert os.waitpid(child, 0)[1] == 0
else:
    signal.alarm(30)
    work()
    os._exit(0)
