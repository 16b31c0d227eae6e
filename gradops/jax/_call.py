"""Puts a gradops operator into a JAX program, as a call of the library's own handler."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import numpy as jnp

from gradops import _core
from gradops._base.arguments import Shape

# The handler has a counter for each.
PRIMITIVES = "conv_general_dilated", "reduce_window_max", "select_and_scatter_add"
_LARGE_INPUTS = 2**14

jax.ffi.register_ffi_target("gradops", _core.xla_handler(), platform="cpu")


class Setting(NamedTuple):
    algorithm: str
    threads: int


class Operand(NamedTuple):
    """An array or a result's type, and the places of its axes in gradops's order."""

    array: Any
    axes: Shape
    is_flipped: bool = False  # on the spatial axes

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape[axis] for axis in self.axes)

    def exchanged(self) -> "Operand":
        return self._replace(axes=(self.axes[1], self.axes[0], *self.axes[2:]))

    def regrouped(self, groups: int) -> "Operand":
        """Takes the first two axes from (groups * a, b) to (a, groups * b), which needs a copy."""
        if groups == 1:
            return self
        (first, second), shape = self.axes[:2], list(self.array.shape)
        shape[first] //= groups
        split = self.array.reshape(*shape[:first], groups, *shape[first:])
        shape[second] *= groups
        return self._replace(array=jnp.moveaxis(split, first, second).reshape(shape))

    def seen_in(self, buffer: int) -> tuple[Any, ...]:
        """XLA's buffers are in C order."""
        strides, offset = [math.prod(self.array.shape[axis + 1 :]) for axis in self.axes], 0
        for axis in range(2, len(strides)) if self.is_flipped else ():
            offset += (self.shape[axis] - 1) * strides[axis]
            strides[axis] *= -1
        return np.dtype(self.array.dtype), self.shape, tuple(strides), buffer, offset


def new_array(shape: Any, dtype: Any) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype)  # type: ignore[no-untyped-call]


def _ballast(inputs: list[jax.Array]) -> Any:
    """An operand that nothing reads. XLA counts no operations for a call of gradops, and it makes
    the caller wait for a program that has under a thousand. So a large call brings that many."""
    if sum(array.size for array in inputs) < _LARGE_INPUTS:
        return np.float32(0)
    return inputs[0].ravel()[0].astype(np.float32) + jnp.arange(2048, dtype=np.float32)


def call(
    primitive: str, operation: _core.Operation, threads: int, *tensors: Operand | None
) -> list[jax.Array]:
    """The tensors are in the operator's order, so the inputs come first. Returns the results."""
    given = [tensor.array for tensor in tensors if tensor]
    results = [array for array in given if isinstance(array, jax.ShapeDtypeStruct)]
    inputs = given[: -len(results)]
    buffers = iter(range(1, len(given) + 1))  # the first is the ballast
    seen = [tensor and tensor.seen_in(next(buffers)) for tensor in tensors]
    size = operation.workspace_size([view and view[:2] for view in seen], threads)
    order = _core.xla_order(operation, seen, threads, PRIMITIVES.index(primitive))
    function = jax.ffi.ffi_call("gradops", [*results, new_array([max(size, 1)], np.uint8)])
    return list(function(_ballast(inputs), *inputs, order=order))[:-1]
