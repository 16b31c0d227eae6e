"""Every private or experimental name of JAX's that gradops uses."""

from collections.abc import Callable
from typing import Any

from jax import lax
from jax.experimental import buffer_callback
from jax.interpreters import mlir

_mlir: Any = mlir
# It gives a callback XLA's own buffers, so a result is written where it belongs.
call_in_place: Any = buffer_callback.buffer_callback
xla_rule = _mlir._platform_specific_lowerings["cpu"][lax.conv_general_dilated_p].rule


def register(rule: Callable[..., Any]) -> None:
    _mlir.register_lowering(lax.conv_general_dilated_p, rule, platform="cpu")


def lower(function: Callable[..., Any], context: Any, *operands: Any) -> Any:
    """Lowers what a function of JAX arrays does."""
    return _mlir.lower_fun(function, multiple_results=False)(context, *operands)


def types_of(context: Any) -> list[Any]:
    """The operands' and the result's, each with a shape and a dtype."""
    return [*context.avals_in, *context.avals_out]


def is_export(context: Any) -> bool:
    module = context.module_context
    return bool(module.lowering_parameters.for_export) or len(module.platforms) > 1


def count_devices(context: Any) -> int:
    axes = context.module_context.axis_context
    return int(axes.mesh.size if hasattr(axes, "mesh") else axes.num_devices)
