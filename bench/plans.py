"""Plans each pass of the benchmark layers, in both layouts, without running any.

bench/methods/ keeps the method that each CPU's record chooses, so that a diff shows what a refit
or a new estimate changes.
"""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from bench.layers import Layer, Sizes, read_layers
from gradops import _core
from gradops._conv.geometry import Spelling, read_geometry

FILES = "layers", "neighbours", "transposed", "unusual", "depthwise", "narrow"
PASSES = "conv", "conv_backward_input", "conv_backward_weights"


@dataclass(frozen=True)
class Pass:
    layer: Layer
    name: str
    channels_last: bool

    def shapes(self) -> list[Sizes | None]:
        """Of its tensors, in the order of gradops.h."""
        x, g, w = self.layer.input_shape, self.layer.output_shape, self.layer.weight_shape
        if self.channels_last:
            x, g, w = (x[0], *x[2:], x[1]), (g[0], *g[2:], g[1]), (*w[2:], w[1], w[0])
        return [[x, w, None, g], [g, w, x], [g, x, w, None]][PASSES.index(self.name)]

    def operation(self, method: str | None = None) -> _core.Operation:
        """It runs that method, or else the one that "auto" chooses."""
        _core.force_method(method)
        algorithms = {"algorithm": "auto", "data_algorithm": "auto"}
        spelling = Spelling(False, self.channels_last, **self.layer.geometry, **algorithms)
        return read_geometry(self.layer.kernel, spelling).operation(self.name)

    def summary(self, method: str | None = None) -> dict[str, Any]:
        operation = self.operation(method)
        operation.workspace_size([s and (np.dtype(np.float32), s) for s in self.shapes()], 1)
        return operation.summary


def passes_of(layer: Layer) -> Iterator[Pass]:
    return (Pass(layer, name, last) for last in (False, True) for name in PASSES)


def all_layers() -> list[Layer]:
    return [layer for name in FILES for layer in read_layers(f"{name}.csv")]


def table() -> str:
    lines = ["name,forward,input,weight,forward_last,input_last,weight_last"]
    for layer in all_layers():
        methods = [each.summary()["method"].decode() for each in passes_of(layer)]
        lines.append(",".join([layer.name, *methods]))
    return "\n".join(lines) + "\n"


def tables() -> Iterator[tuple[Path, str]]:
    """After this the process must run no operator."""
    for name in takewhile(bool, map(_core.plan_for, count())):
        yield Path(__file__).with_name("methods") / f"{name}.csv", table()


def write_tables(_threads: int) -> str:
    subprocess.run([sys.executable, "-m", "bench.plans"], check=True)
    return "Wrote the methods of each record to bench/methods/.\n"


if __name__ == "__main__":
    for path, text in tables():
        path.write_text(text)
