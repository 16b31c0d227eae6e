"""enable, disable and report, and the lowering rules that they switch."""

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
from gradops.jax import _convolution, _internals, _pooling
from gradops.jax._call import PRIMITIVES, Setting

_FLOATS = {"float16", "bfloat16", "float32", "float64", "complex64", "complex128"}
# For each primitive, what says why gradops does not take it, and what gradops does in its place.
_LOWERINGS: dict[str, tuple[Any, Any]] = {
    "conv_general_dilated": (_convolution.reason_to_pass_on, _convolution.convolve),
    "reduce_window_max": (_pooling.reason_to_pass_on, _pooling.pool),
    "select_and_scatter_add": (_pooling.reason_to_pass_on, _pooling.pool_backward),
}
_XLA_RULES = {name: _internals.rule_of(name) for name in _LOWERINGS}


class _Tally(Tally):
    """The handler does the counting, for the whole life of the process."""

    def __init__(self) -> None:
        super().__init__()
        self._calls_before, self._seconds_before = _core.xla_tally()

    def report(self, peer: str) -> Report:
        calls, seconds = _core.xla_tally()
        self.gradops_seconds = seconds - self._seconds_before
        for at, name in enumerate(PRIMITIVES):
            self.ran[name] = calls[at] - self._calls_before[at]
        return super().report(peer)


class _State:
    def __init__(self) -> None:
        self.setting: Setting | None = None
        self.tally = _Tally()
        self.release = threading.Event()  # of the thread that keeps the others from spinning


_state = _State()


def _reason_to_pass_on(name: str, context: Any, parameters: dict[str, Any]) -> Any:
    types = _internals.types_of(context)
    if _internals.is_export(context):  # which has to run where gradops is not installed
        return "export"
    if _internals.count_devices(context) > 1:
        return "several devices"
    if any(str(own.dtype) not in _FLOATS for own in types):
        return "dtype"
    if not all(own.size for own in types):
        return "empty"
    return _LOWERINGS[name][0](types, parameters)


def _rule(name: str, context: Any, *operands: Any, **parameters: Any) -> Any:
    setting, (input, *_, output) = _state.setting, _internals.types_of(context)
    if setting and (reason := _reason_to_pass_on(name, context, parameters)):
        _state.tally.passed_on[name, reason] += 1
    elif setting and not jnp.issubdtype(input.dtype, jnp.complexfloating):
        function = partial(_LOWERINGS[name][1], setting, output, parameters)
        return _internals.lower(function, context, *operands)
    # JAX's own rule splits a complex convolution into real ones, which then come back here.
    return _XLA_RULES[name](context, *operands, **parameters)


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
        _state.tally.set_clock(runs=setting is not None)
        for name, rule in _XLA_RULES.items():
            _internals.register(name, partial(_rule, name) if setting else rule)
        jax.clear_caches()  # type: ignore[no-untyped-call]


_switch = Switch(_apply, threading.RLock())


def enable(algorithm: str = "auto") -> Change:
    """Makes gradops run JAX's convolutions and max pools on the CPU.

    Jitted functions are compiled again. `algorithm` is "auto", which keeps hand-made filters exact,
    "fastest" or "direct". As a context manager, it restores the earlier setting at its end.
    """
    choice(algorithm, FRAMEWORK_ALGORITHMS, "algorithm")
    _state.tally = _Tally()
    return _switch.change_to(Setting(algorithm, _core.max_threads()))


def disable() -> None:
    """Ends `enable`."""
    _switch.change_to(None)


def report() -> Report:
    """Since the latest `enable`: the calls that gradops ran, and those compiled for XLA instead."""
    return _state.tally.report("XLA")
