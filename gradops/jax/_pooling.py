"""JAX's max pool and its gradient. Both pad as JAX does, and then need no padding of gradops's."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax
from jax import numpy as jnp

from gradops._base.arguments import Shape
from gradops._core import Operation
from gradops.jax import _internals
from gradops.jax._call import Operand, Setting, call, new_array

_FEW_CELLS = 2**12


class _Pool(NamedTuple):
    """JAX's window may span any axes. Those before it are a batch, and those after it channels."""

    window: Shape
    stride: Shape
    dilation: Shape
    padding: Any

    @classmethod
    def of(cls, parameters: dict[str, Any]) -> "_Pool":
        window = parameters["window_dimensions"]
        dilation = parameters.get("window_dilation", (1,) * len(window))
        return cls(window, parameters["window_strides"], dilation, parameters["padding"])

    @property
    def span(self) -> slice:
        moving = np.flatnonzero(np.maximum(self.window, self.stride) > 1).tolist() or [0, -1]
        return slice(moving[0], moving[-1] + 1)

    def padded(self, array: Array) -> Array:
        widths = [(low, high, 0) for low, high in self.padding]
        return lax.pad(array, array.dtype.type(-np.inf), widths)

    def planes(self, array: Any) -> Operand:
        """Sees an array, or a result's type, as (N, C, *size)."""
        before, size = array.shape[: self.span.start], array.shape[self.span]
        shape = math.prod(before), *size, math.prod(array.shape[self.span.stop :])
        merged = array.reshape(shape) if isinstance(array, Array) else array.update(shape=shape)
        outer = (0, len(shape) - 1) if shape[-1] > 1 else (len(shape) - 1, 0)
        return Operand(merged, (*outer, *range(1, len(shape) - 1)))

    def maxima(self, setting: Setting, padded: Array, shape: Shape) -> list[Array]:
        """The results have merged axes. XLA makes one call of the forward's and the gradient's."""
        kernel, stride, dilation = (values[self.span] for values in self[:3])
        operation = Operation(
            "max_pool",
            spatial_dims=len(kernel),
            ceil_mode=False,
            kernel=kernel,
            stride=stride,
            dilation=dilation,
            padding=(0,),
        )
        tensors = padded, new_array(shape, padded.dtype), new_array(shape, np.int64)
        return call("reduce_window_max", operation, setting.threads, *map(self.planes, tensors))


def reason_to_pass_on(types: list[Any], parameters: dict[str, Any]) -> str | None:
    pool = _Pool.of(parameters)
    is_maximum = parameters.get("select_prim", lax.ge_p) is lax.ge_p
    if not is_maximum or max(parameters.get("base_dilation") or [1]) > 1:
        return "form"
    if any(jnp.issubdtype(own.dtype, jnp.complexfloating) for own in types):
        return "dtype"
    if not 1 <= len(pool.window[pool.span]) <= 3:
        return "spatial axes"
    return "XLA is faster" if max(own.size for own in types) < _FEW_CELLS else None


def pool(setting: Setting, output: Any, parameters: dict[str, Any], input: Array) -> Array:
    pool = _Pool.of(parameters)
    return pool.maxima(setting, pool.padded(input), output.shape)[0].reshape(output.shape)


def pool_backward(
    setting: Setting, _: Any, parameters: dict[str, Any], gradient: Array, input: Array
) -> Array:
    """On a tie both take the first. But XLA forgets all before a NaN, so it gets any such input."""
    pool = _Pool.of(parameters)
    padded = pool.padded(input)
    maxima, indices = pool.maxima(setting, padded, gradient.shape)

    def scatter(gradient: Array, _: Array) -> Array:
        values = pool.planes(gradient)
        operation = Operation(
            "max_pool_backward",
            spatial_dims=len(values.axes) - 2,
            duplicates=0,
            most_repeats=math.prod(map(math.ceil, np.divide(pool.window, pool.stride))),
        )
        result = pool.planes(new_array(padded.shape, padded.dtype))
        tensors = values, values._replace(array=indices), result
        (found,) = call("select_and_scatter_add", operation, setting.threads, *tensors)
        widths = [(-low, -high, 0) for low, high in pool.padding]
        return lax.pad(found.reshape(padded.shape), found.dtype.type(0), widths)

    by_xla = partial(_internals.select_and_scatter, **parameters)
    found: Array = lax.cond(jnp.isnan(maxima).any(), by_xla, scatter, gradient, input)
    return found
