"""Calls that succeed and calls that fail leave neither memory nor references behind."""

import re
import sys
from pathlib import Path

import numpy as np

import gradops


def resident_bytes():
    return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0])


x, idx, bad = np.ones((1, 3, 3), np.float32), np.zeros((1, 3, 3), int), np.full((1, 3, 3), 3)


def five_calls():
    gradops.conv_backward_weights(x, x, 1, bias=True)
    gradops.replication_pad1d_backward(x, x, 0, out=x)
    gradops.three_interpolate_backward(x, idx, x, 3)
    for error, function, arguments in (
        (IndexError, gradops.max_pool1d_backward, (x, bad, x)),
        (ValueError, gradops.conv, (x, x, x)),
    ):
        try:
            function(*arguments)
        except error:
            continue
        sys.exit("no error")


for _ in range(1000):
    five_calls()
before, references = resident_bytes(), sys.getrefcount(x)
for _ in range(20_000):
    five_calls()
assert resident_bytes() - before < 2**19
assert sys.getrefcount(x) == references
