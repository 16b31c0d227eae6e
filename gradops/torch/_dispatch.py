"""Puts a kernel of gradops's in front of each of PyTorch's own.

That is below autograd and every tracer, so they all work unchanged. A kernel runs gradops on CPU
tensors while it is enabled, or for an accelerated module. Else it passes the call on to PyTorch's.
"""

import re
import sys
import threading
from collections.abc import Set
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from gradops._base.execute import kept_workspace
from gradops._core import signature
from gradops._frameworks.report import Report, Tally
from gradops.torch import (
    _convolution,
    _indexing,
    _internals,
    _norms,
    _planes,
    _products,
    _resampling,
)
from gradops.torch._compare import Trial, describe, time_an_entry
from gradops.torch._internals import (
    LAST_KEY,
    bits_of_keys,
    is_profiling,
    profiler_range,
    running_node,
    uses_onednn,
    without_overrides,
)
from gradops.torch._recipe import (
    OTHER_FORM,
    REFUSED,
    SKIPPED,
    SLOWER,
    Recipe,
    RefusedError,
    Setting,
    Writer,
)
from gradops.torch._speed import has_slow_blas

# Each of PyTorch's operators, and what writes its recipes. Users name them without a last "_".
OPERATORS: dict[str, Writer] = {
    "convolution": _convolution.convolution,
    "convolution_backward": _convolution.convolution_backward,
    **{
        f"{kind}_pad{n}d{suffix}": partial(writer, mode, n)
        for kind, mode in (("replication", "edge"), ("reflection", "reflect"))
        for suffix, writer in (("", _planes.pad), ("_backward", _planes.pad_backward))
        for n in (1, 2, 3)
    },
    **{f"max_pool{n}d_with_indices": partial(_planes.pool, n) for n in (2, 3)},
    **{f"max_pool{n}d_with_indices_backward": partial(_planes.pool_backward, n) for n in (2, 3)},
    **{f"max_unpool{n}d": partial(_planes.unpool, n) for n in (2, 3)},
    "native_batch_norm": _norms.batch_norm,
    "native_batch_norm_backward": _norms.batch_norm_backward,
    "native_group_norm": _norms.group_norm,
    "native_group_norm_backward": _norms.group_norm_backward,
    "native_layer_norm": _norms.layer_norm,
    "native_layer_norm_backward": _norms.layer_norm_backward,
    "prelu_backward": _norms.prelu_backward,
    **_resampling.WRITERS,
    "index_add": partial(_indexing.on_a_copy, _indexing.index_add),
    "index_add_": _indexing.index_add,
    "scatter_add": partial(_indexing.on_a_copy, _indexing.scatter_add),
    "scatter_add_": _indexing.scatter_add,
    "index_put_": _indexing.index_put,
    "put_": _indexing.put,
    "embedding_dense_backward": _indexing.embedding_backward,
    "mm": _products.mm,
    "addmm": _products.addmm,
    "bmm": _products.bmm,
}
_REPLACED = {
    name: _internals.ATEN_NAMES.get(name, name)
    for name in OPERATORS
    if name not in _internals.TAKING_NAMES
}
_PRODUCTS = {"mm", "addmm", "bmm"}
_OF_ACCELERATED = {name for name in _REPLACED if re.search("convolution|replication|unpool", name)}
_MOST_RECIPES = 512  # of an operator
_ACCUMULATE = 3  # its place among a put's arguments, where PyTorch leaves out the last defaults
_TRAINING = 5  # its place among a batch norm's arguments


class _Tally(Tally):
    def __init__(self) -> None:
        super().__init__()
        self.trials: dict[tuple[Any, ...], Trial] = {}
        self.entry_seconds = 0.0  # for one call to enter a kernel; only a comparison measures it

    def report(self, peer: str) -> Report:
        report = super().report(peer)
        trials = [trial for trial in self.trials.copy().values() if trial.calls]
        report._findings = [trial.finding() for trial in trials]
        report._comparing_seconds = sum(trial.own_seconds for trial in trials)
        report._entering_seconds = self.entry_seconds * (report.ran + report.passed_on).total()
        report.gradops_seconds -= report._comparing_seconds
        return report


class _State:
    def __init__(self) -> None:
        self.setting: Setting | None = None  # while enabled
        self.tally = _Tally()
        # For each operator, what holds its kernels, and where those are.
        self.libraries: dict[str, tuple[torch.library.Library, list[tuple[str, str]]]] = {}
        self.has_accelerated = False  # such modules need their kernels for good
        self.has_other_threads = False  # a thread other than the main one has been in a kernel
        self.removed: dict[str, object] = {}  # each operator's kernels that were last taken out


class _Scope(threading.local):
    setting: Setting | None = None  # of the accelerated module that this thread is in

    def __init__(self) -> None:
        if threading.get_ident() != threading.main_thread().ident:
            _state.has_other_threads = True


_state = _State()
scope, lock = _Scope(), threading.RLock()
_known_keys: dict[int, tuple[Any, bool]] = {}  # by their bits


def _setting_of_node() -> Setting | None:
    node = running_node()
    return node.metadata.get("gradops") if node else None


def _read_keys(keys: Any) -> tuple[Any, bool]:
    return _known_keys.setdefault(bits_of_keys(keys), _internals.keys_after(keys))


class _Operator:
    """One of PyTorch's operators, with its own kernel and the recipes that gradops has for it."""

    def __init__(self, name: str) -> None:
        self._writer, self._aten_name = OPERATORS[name], _REPLACED[name]
        self._name = name.rstrip("_")
        self._label = f"gradops::{self._name}"
        self._original = _internals.own_kernel(self._aten_name)
        self._is_batch_norm, self._is_put = name == "native_batch_norm", name.endswith("put_")
        self._recipes: dict[tuple[Any, ...], Recipe | str] = {}

    @_internals.hidden_from_dynamo
    def kernel(self, keys: Any, *arguments: Any, **options: Any) -> Any:
        enabled, tally = _state.setting, _state.tally
        setting = scope.setting or (_state.has_accelerated and _setting_of_node()) or enabled
        keys, is_on_cpu = _known_keys.get(bits_of_keys(keys)) or _read_keys(keys)
        if not setting or not is_on_cpu:
            return self._original(keys, *arguments, **options)
        if enabled and self._name in enabled.skip:
            outcome = SKIPPED
        elif options or (self._is_put and not any(arguments[_ACCUMULATE:][:1])):
            outcome = OTHER_FORM  # a factor such as addmm's that is not 1, or a plain x[i] = y
        elif self._is_batch_norm and not arguments[_TRAINING] and not setting.always:
            outcome = SLOWER  # evaluation is one plain loop, too short to pay for finding a recipe
        else:
            with without_overrides():
                outcome = self._run(setting, enabled, keys, arguments)
        if isinstance(outcome, str):
            tally.passed_on[self._name, outcome] += enabled is not None
            return self._original(keys, *arguments, **options)
        tally.ran[self._name] += enabled is not None
        return outcome

    @_internals.hidden_from_dynamo
    def other_batch_norm(self, own_kernel: Any, keys: Any, *arguments: Any) -> Any:
        """On a CPU, PyTorch has the same kernel for all of them."""
        rest, is_on_cpu = _known_keys.get(bits_of_keys(keys)) or _read_keys(keys)
        if not is_on_cpu:
            return own_kernel(rest, *arguments)
        statistics = arguments[3:-3] or (None, None)
        return self.kernel(keys, *arguments[:3], *statistics, *arguments[-3:])

    @_internals.hidden_from_dynamo
    def sparse(self, own_kernel: Any, _: Any, *arguments: Any) -> Any:
        """Only counts a call that makes a sparse gradient in this operator's place."""
        _state.tally.passed_on[self._name, OTHER_FORM] += _state.setting is not None
        return own_kernel(*arguments)

    def _run(self, setting: Setting, enabled: Setting | None, keys: Any, arguments: Any) -> Any:
        """Returns the result, or the reason to pass the call on."""
        key = setting, torch.get_num_threads(), uses_onednn(), signature(arguments, Tensor)
        recipe = self._recipes.get(key) or self._write_recipe(key, setting, arguments)
        if isinstance(recipe, str):
            return recipe
        start = perf_counter()
        try:
            if enabled and enabled.compare:
                original = partial(self._original, keys)
                recipe = partial(self._trial(key, arguments).run, recipe, original)
            if not is_profiling():
                return recipe(*arguments)
            with profiler_range(self._label):
                return recipe(*arguments)
        except RefusedError:
            return REFUSED
        finally:
            if enabled:
                _state.tally.gradops_seconds += perf_counter() - start

    def _write_recipe(self, key: tuple[Any, ...], setting: Setting, arguments: Any) -> Recipe | str:
        try:
            recipe = self._writer(setting, *arguments)
        except (MemoryError, OverflowError, ValueError):  # gradops's own checks refuse the sizes
            recipe = REFUSED
        if len(self._recipes) >= _MOST_RECIPES:
            self._recipes.clear()
        self._recipes[key] = recipe
        return recipe

    def _trial(self, key: tuple[Any, ...], arguments: Any) -> Trial:
        """Calls that differ only in a real number, such as a momentum, share one."""
        trials = _state.tally.trials
        key = self._aten_name, *key[:-1], *(part for part in key[-1] if type(part) is not float)
        if trial := trials.get(key):
            return trial
        shape = describe(_internals.argument_names(self._aten_name), arguments)
        changed = (3, 4) if self._is_batch_norm else (0,) if self._aten_name.endswith("_") else ()
        return trials.setdefault(key, Trial(self._name, shape, changed))

    def kernels(self) -> dict[tuple[str, str], Any]:
        """All that it puts in, by PyTorch's name and the dispatch key."""
        kernels: dict[tuple[str, str], Any] = {(self._aten_name, LAST_KEY): self.kernel}
        for name in _internals.OTHER_BATCH_NORMS if self._is_batch_norm else ():
            kernels[name, LAST_KEY] = partial(self.other_batch_norm, _internals.own_kernel(name))
        if name := _internals.SPARSE_FORMS.get(self._aten_name, ""):
            kernels[name, "AutogradCPU"] = partial(self.sparse, _internals.composite_kernel(name))
        return kernels


def _install(names: Set[str]) -> None:
    for name in names - _state.libraries.keys():
        library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        kernels = _Operator(name).kernels()
        for (aten_name, key), kernel in kernels.items():
            library.impl(aten_name, kernel, key, with_keyset=True)
        _state.libraries[name] = library, list(kernels)


def _remove(names: Set[str]) -> None:
    """Takes our kernels out, but only while no other thread can be on its way into one.

    PyTorch would fail such a thread's call, and frees a removed kernel at once. So where there are
    other threads ours stay, and pass every call on. A thread of PyTorch's own is unknown to Python
    until it has the GIL in a kernel, so the removed ones are also kept alive for it.
    """
    for name in names:
        _, places = _state.libraries[name]
        kernels = [torch.library.get_kernel(f"aten::{x}", key) for x, key in places]
        if _state.has_other_threads or len(sys._current_frames()) > 1:
            return
        del _state.libraries[name]
        _state.removed[name] = kernels


def switch(setting: Setting | None) -> None:
    """Installs only the kernels that can gain, as each call pays to enter one. Needs the lock."""
    wanted = _OF_ACCELERATED if _state.has_accelerated else set()
    if setting:
        wanted = _REPLACED.keys() - (set() if setting.always or has_slow_blas() else _PRODUCTS)
    _install(wanted)
    if setting and setting.compare and not _state.tally.entry_seconds:
        _state.setting = None
        _state.tally.entry_seconds = time_an_entry()
    _state.setting = setting
    _state.tally.set_clock(runs=setting is not None)
    _remove(_state.libraries.keys() - wanted)
    if not wanted:
        vars(kept_workspace).clear()


def serve_accelerated() -> None:
    with lock:
        _state.has_accelerated = True
        _install(_OF_ACCELERATED)


def start_tally() -> None:
    _state.tally = _Tally()


def report() -> Report:
    """The calls since the latest `enable`, until `disable`. It prints as a table."""
    return _state.tally.report("PyTorch")
