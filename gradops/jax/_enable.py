"""enable, disable and report, and the lowering rule that they switch."""

import threading
from functools import partial
from typing import Any

import jax
from jax import numpy as jnp

from gradops import _core
from gradops._base.arguments import choice
from gradops._conv.geometry import FRAMEWORK_ALGORITHMS
from gradops._frameworks.report import Report, Tally
from gradops._frameworks.switch import Change, Switch
from gradops.jax import _internals
from gradops.jax._convolution import Setting, convolve

_NAME = "conv_general_dilated"
_FEW_PRODUCTS = 2**19
_FLOATS = {"float16", "bfloat16", "float32", "float64", "complex64", "complex128"}


class _State:
    def __init__(self) -> None:
        self.setting: Setting | None = None
        self.tally = Tally()
        self.release = threading.Event()  # of the thread that keeps the others from spinning


_state = _State()


def _is_small_product(types: list[Any], parameters: dict[str, Any]) -> bool:
    """XLA finishes such a matrix product in less time than a callback takes."""
    left, right, output = types
    pairs = zip(types, parameters["dimension_numbers"], strict=True)
    has_one_cell = all(own.shape[axis] == 1 for own, axes in pairs for axis in axes[2:])
    has_groups = parameters["feature_group_count"] * parameters["batch_group_count"] > 1
    is_small = left.size * right.size * output.size < _FEW_PRODUCTS**2
    return bool(has_one_cell and is_small and not has_groups and left.dtype == jnp.float32)


def _reason_to_pass_on(context: Any, parameters: dict[str, Any]) -> str | None:
    types = _internals.types_of(context)
    if _internals.is_export(context):  # a callback cannot leave this process
        return "export"
    if _internals.count_devices(context) > 1:
        return "several devices"
    if any(str(own.dtype) not in _FLOATS for own in types):
        return "dtype"
    if not 3 <= types[0].ndim <= 5:
        return "spatial axes"
    if not all(own.size for own in types):
        return "empty"
    return "XLA is faster" if _is_small_product(types, parameters) else None


def _rule(context: Any, *operands: Any, **parameters: Any) -> Any:
    setting, (input, _, output) = _state.setting, _internals.types_of(context)
    if setting and (reason := _reason_to_pass_on(context, parameters)):
        _state.tally.passed_on[_NAME, reason] += 1
    elif setting and not jnp.issubdtype(input.dtype, jnp.complexfloating):
        return _internals.lower(partial(convolve, setting, output, parameters), context, *operands)
    # JAX's own rule splits a complex convolution into real ones, which then come back here.
    return _internals.xla_rule(context, *operands, **parameters)


def _keep_threads_from_spinning(release: threading.Event) -> None:
    _core.stop_spinning()
    release.wait()


def _apply(setting: Setting | None) -> None:
    if setting and not _state.setting:
        _state.release = threading.Event()
        threading.Thread(
            target=_keep_threads_from_spinning, args=[_state.release], daemon=True
        ).start()
    if not setting:
        _state.release.set()
    if setting or _state.setting:
        _state.setting = setting
        _internals.register(_rule if setting else _internals.xla_rule)
        jax.clear_caches()  # type: ignore[no-untyped-call]


_switch = Switch(_apply, threading.RLock())


def _count_call() -> None:
    _state.tally.ran[_NAME] += 1


def enable(algorithm: str = "auto") -> Change:
    """Makes gradops run JAX's convolutions on the CPU. Jitted functions are compiled again.

    `algorithm` is "auto", which keeps hand-made filters exact, "fastest" or "direct". As a context
    manager, it restores the earlier setting at its end.
    """
    choice(algorithm, FRAMEWORK_ALGORITHMS, "algorithm")
    _state.tally = Tally()
    return _switch.change_to(Setting(algorithm, _core.max_threads(), _count_call))


def disable() -> None:
    """Ends `enable`."""
    _switch.change_to(None)


def report() -> Report:
    """Since the latest `enable`: the calls that gradops ran, and those compiled for XLA instead."""
    return _state.tally.report("XLA")
