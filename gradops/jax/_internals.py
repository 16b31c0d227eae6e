"""Every private or experimental name of JAX's that gradops uses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import lax
from jax._src.lax import windowed_reductions
from jax.interpreters import mlir

_mlir: Any = mlir
_on_any_platform, _on_the_cpu = _mlir._lowerings, _mlir._platform_specific_lowerings["cpu"]
_windows: Any = windowed_reductions
# What JAX's own rule for a CPU lowers.
select_and_scatter = partial(_windows._select_and_scatter_add_impl, expand_padding=True)


def rule_of(name: str) -> Any:
    primitive = getattr(lax, f"{name}_p")
    return (_on_the_cpu.get(primitive) or _on_any_platform[primitive]).rule


def register(name: str, rule: Callable[..., Any]) -> None:
    _mlir.register_lowering(getattr(lax, f"{name}_p"), rule, platform="cpu")


def lower(function: Callable[..., Any], context: Any, *operands: Any) -> Any:
    """Lowers what a function of JAX arrays does. The program's rules for dtypes do not bind it."""
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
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
