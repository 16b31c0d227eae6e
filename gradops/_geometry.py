"""The spellings of a convolution's geometry."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from gradops._arguments import PerAxis, Shape, choice, flag, integer, is_sequence, per_axis
from gradops._core import Operation

Padding: TypeAlias = PerAxis | Sequence[PerAxis] | str

ALGORITHMS = ("auto", "direct", "winograd")  # in the order of gradops_algorithm


class Geometry(NamedTuple):
    """The fields of gradops_conv_desc."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    pad_low: Shape
    pad_high: Shape
    same_padding: bool
    groups: int
    channels_last: bool
    algorithm: int
    per_sample: bool = False

    def operation(self, name: str) -> Operation:
        return Operation(name, spatial_dims=len(self.kernel), **self._asdict())

    def channels(self, activation: Shape, name: str) -> int:
        axes = len(self.kernel)
        if len(activation) - axes not in (1, 2):
            raise ValueError(
                f"{name} has shape {activation}, "
                f"expected {axes} spatial axes, channels and maybe a batch"
            )
        return activation[-1 if self.channels_last else -axes - 1]

    def samples(self, activation: Shape) -> int:
        return activation[0] if len(activation) == len(self.kernel) + 2 else 1


def spatial_axes(shape: Shape, name: str) -> int:
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"{name} has shape {shape}, expected 3 to 5 axes, 1 to 3 of them spatial")
    return len(shape) - 2


def kernel_of(kernel_size: Any, input_shape: Shape, name: str) -> Shape:
    if not is_sequence(kernel_size):
        return per_axis(kernel_size, spatial_axes(input_shape, name), "kernel_size")
    if not 1 <= len(kernel_size) <= 3:
        raise ValueError(f"kernel_size is {kernel_size!r}, expected an integer, or 1 to 3 of them")
    return per_axis(kernel_size, len(kernel_size), "kernel_size")


def kernel_in(weight_shape: Shape, channels_last: bool) -> Shape:
    spatial_axes(weight_shape, "weight")
    return weight_shape[:-2] if channels_last else weight_shape[2:]


def _pads(padding: Any, axes: int) -> tuple[Shape, Shape]:
    if type(padding) is int or not is_sequence(padding):
        both = per_axis(padding, axes, "padding")
        return both, both
    if len(padding) == 2 * axes and not any(map(is_sequence, padding)):
        flat = [integer(entry, "padding") for entry in padding]
        nested = list(zip(flat[::2], flat[1::2], strict=True))
        raise ValueError(
            f"padding is the flat list {flat}, expected one (low, high) pair "
            f"for each spatial axis, first axis first, as in {nested}"
        )
    if len(padding) != axes or any(is_sequence(entry) and len(entry) != 2 for entry in padding):
        raise ValueError(
            f"padding is {padding!r}, expected an integer or a (low, high) pair "
            f"for each of {axes} spatial axes"
        )
    low, high = zip(*[per_axis(entry, 2, "padding") for entry in padding], strict=True)
    return low, high


def read_geometry(
    kernel: Shape,
    channels_last: bool,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    algorithm: Any = "auto",
) -> Geometry:
    axes, same = len(kernel), False
    if isinstance(padding, str):
        same, padding = choice(padding, ("valid", "same"), "padding") == 1, 0
    return Geometry(
        kernel,
        per_axis(stride, axes, "stride"),
        per_axis(dilation, axes, "dilation"),
        *_pads(padding, axes),
        same,
        integer(groups, "groups"),
        flag(channels_last, "channels_last"),
        choice(algorithm, ALGORITHMS, "algorithm"),
    )
