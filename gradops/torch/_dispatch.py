"""Makes gradops the CPU kernel of PyTorch's own operators.

That is below autograd and every tracer, so they all work unchanged. A kernel runs gradops while it
is enabled, or for an accelerated module, and else calls the kernel that it replaced.
"""

import threading
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradops._arguments import choice, flag
from gradops._core import signature
from gradops.torch import _convolution, _planes
from gradops.torch._internals import is_tracing, profiler_range, running_node, uses_onednn
from gradops.torch._recipe import REFUSED, TRACING, Recipe, Setting, Writer, workspace

# Each of PyTorch's operators, and what writes its recipes.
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
}
_MOST_RECIPES = 512  # of an operator


@dataclass
class Report:
    """The calls that gradops ran, by operator, and those that it passed on, by reason too."""

    ran: Counter[str] = field(default_factory=Counter)
    passed_on: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __str__(self) -> str:
        rows = [(name, "gradops", calls) for name, calls in self.ran.items()]
        rows += [(name, f"PyTorch ({why})", calls) for (name, why), calls in self.passed_on.items()]
        if not rows:
            return "gradops saw no calls"
        table = [("Operator", "Run by", "Calls"), *sorted(rows)]
        name, by = (max(len(str(row[column])) for row in table) for column in (0, 1))
        return "\n".join(f"{row[0]:{name}}  {row[1]:{by}}  {row[2]:>6}" for row in table)

    __repr__ = __str__


class _Scope(threading.local):
    setting: Setting | None = None  # of the accelerated module that this thread is in


class _State:
    setting: Setting | None = None  # while enabled
    report = Report()
    library: torch.library.Library | None = None
    stays = False  # accelerated modules need the kernels for good
    lock = threading.RLock()


scope, _state = _Scope(), _State()


def _accelerated_setting() -> Setting | None:
    node = running_node()
    return scope.setting or (node and node.metadata.get("gradops"))


def _kernel(name: str, write: Writer) -> Callable[..., Any]:
    original = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed
    recipes: dict[tuple[Any, ...], Recipe | str] = {}
    label = f"gradops::{name}"

    def recipe_for(setting: Setting, arguments: tuple[Any, ...]) -> Any:
        key = setting, torch.get_num_threads(), uses_onednn(), signature(arguments, Tensor)
        recipe = recipes.get(key)
        if recipe is None:
            if len(recipes) >= _MOST_RECIPES:
                recipes.clear()
            recipe = recipes[key] = write(setting, *arguments)
        return recipe

    def kernel(keyset: Any, *arguments: Any) -> Any:
        setting = (_state.stays and _accelerated_setting()) or _state.setting
        if not setting:
            return original(keyset, *arguments)
        recipe = TRACING if is_tracing() else recipe_for(setting, arguments)
        if not isinstance(recipe, str):
            with profiler_range(label):
                result = recipe(*arguments)
            if result is not NotImplemented:
                _state.report.ran[name] += _state.setting is not None
                return result
            recipe = REFUSED
        _state.report.passed_on[name, recipe] += _state.setting is not None
        return original(keyset, *arguments)

    return kernel


def install(*, for_good: bool = False) -> None:
    with _state.lock, warnings.catch_warnings():
        _state.stays |= for_good
        if _state.library is None:
            warnings.filterwarnings("ignore", r"(?s).*Overriding a previously registered kernel")
            _state.library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
            for name, write in OPERATORS.items():
                _state.library.impl(name, _kernel(name, write), "CPU", with_keyset=True)  # type: ignore[no-untyped-call]


def _switch(setting: Setting | None) -> None:
    with _state.lock:
        if setting:
            install()
        _state.setting = setting
        if not setting and not _state.stays:
            _state.library = None  # which gives PyTorch its kernels back
            vars(workspace).clear()


def read_setting(algorithm: str, always: bool) -> Setting:
    choice(algorithm, ("auto", "direct"), "algorithm")
    return Setting(algorithm, flag(always, "always"))


@dataclass
class _Restorer:
    _earlier: Setting | None = field(repr=False)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(self._earlier)


def enable(algorithm: str = "auto", *, always: bool = False) -> _Restorer:
    """Makes gradops run PyTorch's convolutions, padding and pooling on the CPU, in every thread.

    `algorithm` is "auto" or "direct". A call goes on to PyTorch where gradops cannot take it, or,
    unless `always` is set, where PyTorch is faster. As a context manager, it restores the earlier
    setting at its end.
    """
    setting, restorer = read_setting(algorithm, always), _Restorer(_state.setting)
    _state.report = Report()
    _switch(setting)
    return restorer


def disable() -> None:
    """Ends `enable`. Accelerated models stay accelerated."""
    _switch(None)


def report() -> Report:
    """The calls since the latest `enable`, until `disable`. It prints as a table."""
    return Report(+_state.report.ran, +_state.report.passed_on)
