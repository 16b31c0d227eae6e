"""The spellings of a convolution's geometry."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from gradops._base.arguments import PerAxis, Shape, choice, integer, is_sequence, per_axis
from gradops._core import DATA_CAREFUL, Operation

Padding: TypeAlias = PerAxis | Sequence[PerAxis] | str

ALGORITHMS = ("auto", "direct", "winograd", "fft")  # in the order of gradops_algorithm
DATA_ALGORITHMS = ("direct", "auto", "winograd", "fft")  # and of gradops_data_algorithm
FRAMEWORK_ALGORITHMS = ("auto", "fastest", "direct")  # of enable

_ADD_AXES = (
    ". A plain signal, image or filter needs batch and channel axes, as in "
    "conv(image[None, None], filter[None, None])[0, 0]"
)


class Spelling(NamedTuple):
    """A convolution's arguments. All but the first two are as the caller gave them."""

    transposed: bool
    channels_last: bool
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    output_padding: Any = 0
    data_algorithm: Any = "direct"
    algorithm: Any = "direct"
    kernel_size: Any = 0  # where there is no weight to tell it


class Geometry(NamedTuple):
    """The fields of gradops_conv_desc."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    pad_low: Shape
    pad_high: Shape
    output_padding: Shape
    same_padding: bool
    full_padding: bool
    groups: int
    channels_last: bool
    algorithm: int
    data_algorithm: int
    per_sample: bool = False
    activation: int = 0
    slope: float = 0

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

    def transposed_input(self, output: Shape, channels: int) -> Shape:
        """The shape that a transposed convolution takes to this one."""
        self.channels(output, "grad_output")
        axes = len(self.kernel)
        first = len(output) - axes - self.channels_last
        sizes = []
        for axis, size in enumerate(output[first : first + axes]):
            stride, reach = max(self.stride[axis], 1), self.dilation[axis] * (self.kernel[axis] - 1)
            cropped = 2 * reach if self.full_padding else self.pad_low[axis] + self.pad_high[axis]
            spare = 0 if self.same_padding else reach + 1 - stride - cropped
            cells, left = divmod(size - self.output_padding[axis] - spare, stride)
            if left or not 0 <= cells < 2**63:
                raise ValueError(
                    f"grad_output has {size} cells on spatial axis {axis}, expected a multiple of "
                    f"the stride {stride}, plus {spare + self.output_padding[axis]}"
                )
            sizes.append(cells)
        batch = output[: len(output) - axes - 1]
        return (*batch, *sizes, channels) if self.channels_last else (*batch, channels, *sizes)


def spatial_axes(shape: Shape, name: str) -> int:
    if not 3 <= len(shape) <= 5:
        hint = _ADD_AXES if len(shape) < 3 else ""
        raise ValueError(
            f"{name} has shape {shape}, expected 3 to 5 axes, 1 to 3 of them spatial{hint}"
        )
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


def read_geometry(kernel: Shape, spelling: Spelling) -> Geometry:
    axes, padding, named = len(kernel), spelling.padding, 0
    if isinstance(padding, str):
        named, padding = choice(padding, ("valid", "same", "full"), "padding"), 0
    return Geometry(
        kernel,
        per_axis(spelling.stride, axes, "stride"),
        per_axis(spelling.dilation, axes, "dilation"),
        *_pads(padding, axes),
        per_axis(spelling.output_padding, axes, "output_padding"),
        named == 1,
        named == 2,
        integer(spelling.groups, "groups"),
        spelling.channels_last,
        choice(spelling.algorithm, ALGORITHMS, "algorithm"),
        choice(spelling.data_algorithm, DATA_ALGORITHMS, "algorithm"),
    )


def for_framework(geometry: Geometry, algorithm: str) -> Geometry:
    """Under enable's "auto", the engine keeps the passes over data exact for hand-made filters."""
    own = "direct" if algorithm == "direct" else "auto"
    for_data = DATA_CAREFUL if algorithm == "auto" else DATA_ALGORITHMS.index(own)
    return geometry._replace(algorithm=ALGORITHMS.index(own), data_algorithm=for_data)
