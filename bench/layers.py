"""The convolution layers in layers.csv and neighbours.csv."""

import csv
import math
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
