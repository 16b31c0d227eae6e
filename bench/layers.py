"""The convolution layers in layers.csv and neighbours.csv."""

import csv
import math
import random
from dataclasses import dataclass
from pathlib import Path

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    batch: int
    in_channels: int
    out_channels: int
    size: Sizes
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    groups: int
    resnet50_count: int

    @property
    def input_shape(self) -> Sizes:
        return (self.batch, self.in_channels, *self.size)

    @property
    def output_shape(self) -> Sizes:
        axes = zip(self.size, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        return (
            self.batch,
            self.out_channels,
            *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes),
        )

    @property
    def weight_shape(self) -> Sizes:
        return (self.out_channels, self.in_channels // self.groups, *self.kernel)

    @property
    def geometry(self) -> dict[str, Sizes | int]:
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    @property
    def flops(self) -> int:
        """Of the direct algorithm."""
        return 2 * math.prod(self.output_shape) * math.prod(self.weight_shape[1:])


def read_layers(name: str) -> list[Layer]:
    layers = []
    with Path(__file__).with_name(name).open() as file:
        for row in csv.DictReader(file):
            axes = row["size"].count("x") + 1
            for column in ("size", "kernel", "stride", "padding", "dilation"):
                sizes = tuple(map(int, row[column].split("x")))
                row[column] = sizes * (axes // len(sizes))
            for column in ("batch", "in_channels", "out_channels", "groups", "resnet50_count"):
                row[column] = int(row[column])
            layers.append(Layer(**row))
    return layers


def random_layers(count: int, seed: int = 0) -> list[Layer]:
    """Layers of every kind that networks have, which take from 0.03 to 2 GFLOP."""
    rng, layers = random.Random(seed), []
    while len(layers) < count:
        kind = rng.choice(["dense", "dense", "1x1", "depthwise", "grouped"])
        axes = rng.choice([1, 2, 2, 2, 3])
        inputs, outputs = rng.choices([3, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512], k=2)
        taps = 1 if kind == "1x1" else rng.choice([3, 3, 3, 5, 7, 4, 2] + [15, 31] * (axes == 1))
        groups = {"depthwise": inputs, "grouped": rng.choice([2, 4, 8, 32])}.get(kind, 1)
        if groups > 1:
            inputs = outputs = groups * (rng.choice([2, 4, 8, 16, 24]) if kind == "grouped" else 1)
        side = rng.choice([[200, 1000, 8000], [7, 14, 20, 28, 56, 112], [8, 16, 32]][axes - 1])
        stride = rng.choice([1, 1, 1, 2])
        dilation = rng.choice([1, 1, 1, 1, 2, 4]) if taps > 1 else 1
        sizes = [(n,) * axes for n in (side, taps, stride, dilation * (taps // 2), dilation)]
        batch = rng.choice([1, 2, 8, 16])
        name = f"{batch}x{inputs}>{outputs} {side}^{axes} k{taps} s{stride} d{dilation} g{groups}"
        layer = Layer(name, kind, batch, inputs, outputs, *sizes, groups, 0)
        if 3e7 < layer.flops * (10 if kind == "depthwise" else 1) < 2e9:
            layers.append(layer)
    return layers
