"""States JAX's one convolution as whichever of gradops's three passes it is.

JAX writes both gradients as further convolutions. That of the input dilates its left operand, and
is a transposed convolution. That of the weight exchanges the batch with the features, and has the
output's gradient for its filter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax
from jax import numpy as jnp

from gradops._conv.geometry import Spelling, for_framework, read_geometry
from gradops.jax._call import Operand, Setting, call, new_array

_FEWEST_LEARNED_CHANNELS = 16
_FEW_PRODUCTS = 2**17


class Convolution(NamedTuple):
    """The primitive's parameters. `low` and `high` are its padding."""

    setting: Setting
    stride: Any
    low: Any
    high: Any
    spread: Any  # the left operand's dilation
    dilation: Any
    groups: int

    def run(self, name: str, spelling: Spelling, algorithm: str, *operands: Operand) -> Array:
        """The last operand is the result."""
        is_weights = name.endswith("weights")
        kernel = operands[2 if is_weights else 1].shape[2:]
        geometry = read_geometry(kernel, spelling._replace(groups=self.groups))
        operation = for_framework(geometry, algorithm).operation(name)
        tensors: list[Operand | None] = [*operands]
        tensors.insert(3 if is_weights else 2, None)  # there is no bias
        return call("conv_general_dilated", operation, self.setting.threads, *tensors)[0]

    def undilated(self, left: Operand) -> tuple["Convolution", Operand]:
        """Writes the zeros of the left operand's dilation out."""
        gaps = dict(zip(left.axes[2:], self.spread - 1, strict=True))
        widths = [(0, 0, int(gaps.get(axis, 0))) for axis in range(len(left.axes))]
        array = lax.pad(left.array, left.array.dtype.type(0), widths)
        return self._replace(spread=np.ones_like(self.spread)), left._replace(array=array)

    def forward(self, left: Operand, right: Operand, result: Operand) -> Array:
        if max(self.spread) > 1 and max(self.stride) > 1:
            plain, left = self.undilated(left)
            return plain.forward(left, right, result)
        padding, algorithm = np.transpose([self.low, self.high]), self.setting.algorithm
        if max(self.spread) == 1:
            spelling = Spelling(False, False, self.stride, padding, self.dilation)
            return self.run("conv", spelling, algorithm, left, right, result)
        reach = np.subtract(right.shape[2:], 1) * self.dilation
        spelling = Spelling(True, False, self.spread, reach[:, None] - padding, self.dilation)
        weight = right.regrouped(self.groups).exchanged()._replace(is_flipped=True)
        return self.run("conv_transpose", spelling, algorithm, left, weight, result)

    def weight_gradient(
        self, left: Operand, right: Operand, result: Operand, algorithm: str
    ) -> Array:
        """The groups are on the left operand's batch axis."""
        if max(self.spread) > 1 and max(self.dilation) > 1:
            plain, left = self.undilated(left)
            return plain.weight_gradient(left, right, result, algorithm)
        reach = np.subtract(result.shape[2:], 1) * self.stride
        input, gradient, weight = left.exchanged(), right.exchanged(), result.exchanged()
        stride, low, is_transposed = self.dilation, self.low, max(self.spread) > 1
        if is_transposed:  # the same sum then runs over the left operand's cells
            input, gradient, stride, low = gradient, input, self.spread, reach - self.low
            shape = list(result.array.shape)
            shape[result.axes[0]] *= self.groups
            shape[result.axes[1]] //= self.groups
            weight = Operand(result.array.update(shape=shape), result.axes, is_flipped=True)
        high = np.subtract(gradient.shape[2:], 1) * stride + reach + 1 - input.shape[2:] - low
        spelling = Spelling(False, False, stride, np.transpose([low, high]), self.stride)
        found = self.run("conv_backward_weights", spelling, algorithm, gradient, input, weight)
        return Operand(found, result.axes).regrouped(self.groups).array if is_transposed else found


def reason_to_pass_on(types: list[Any], parameters: dict[str, Any]) -> str | None:
    """A call costs some microseconds, in which XLA finishes a tiny layer or a small product."""
    left, right, output = types
    if not 3 <= left.ndim <= 5:
        return "spatial axes"
    columns, terms, *kernel = (right.shape[axis] for axis in parameters["dimension_numbers"][1])
    products = output.size * terms * math.prod(kernel)
    is_product = math.prod(kernel) == 1 or (left.ndim == 3 and output.size <= 64 * columns)
    is_tiny = products < _FEW_PRODUCTS // (1 if is_product else 64)
    has_groups = parameters["feature_group_count"] * parameters["batch_group_count"] > 1
    return "XLA is faster" if is_tiny and not has_groups and left.dtype == jnp.float32 else None


def convolve(setting: Setting, output: Any, parameters: dict[str, Any], *arrays: Array) -> Array:
    """Takes real floats, with one to three spatial axes and no empty one."""
    dtype = jnp.promote_types(arrays[0].dtype, output.dtype)
    wide = *(array.astype(dtype) for array in arrays), new_array(output.shape, dtype)
    left, right, result = map(Operand, wide, parameters["dimension_numbers"])
    feature_groups = parameters["feature_group_count"]
    batch_groups = parameters["batch_group_count"]
    low, high = np.transpose(parameters["padding"])
    convolution = Convolution(
        setting,
        np.array(parameters["window_strides"]),
        low,
        high,
        np.array(parameters["lhs_dilation"]),
        np.array(parameters["rhs_dilation"]),
        feature_groups * batch_groups,
    )
    # A weight's gradient has a model's batch, its first axis, for the features of both operands.
    is_gradient = left.axes[1] == right.axes[1] == 0
    has_long_filter = math.prod(right.shape[2:]) > math.prod(result.shape[2:])
    if not (is_gradient or has_long_filter or batch_groups > 1):
        return convolution.forward(left, right, result).astype(output.dtype)
    # A hand-made filter can look like a weight gradient too, and "auto" has to keep it exact.
    width = min(result.shape[0], result.shape[1] // convolution.groups)
    may_be_hand_made = not is_gradient or width < _FEWEST_LEARNED_CHANNELS
    algorithm = "direct" if may_be_hand_made and setting.algorithm == "auto" else setting.algorithm
    left = left.exchanged().regrouped(feature_groups).exchanged()
    return convolution.weight_gradient(left, right, result, algorithm).astype(output.dtype)
