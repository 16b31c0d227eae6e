"""accelerate: the kernels of `enable`, for one model alone.

A module's forward pass sets this thread's setting, and leaves it on the autograd nodes that it
makes. The kernels look in both places.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

# TorchScript compiles a wrapped forward's own source, but with this file's names.
from torch.nn import functional as F  # noqa: F401

from gradops._base.arguments import choice
from gradops._conv.geometry import FRAMEWORK_ALGORITHMS
from gradops.torch import _dispatch, _internals
from gradops.torch._internals import next_node_number, node_number
from gradops.torch._recipe import Setting

_Model = TypeVar("_Model", bound=nn.Module)
_KINDS = [
    getattr(nn, f"{kind}{n}d")
    for kind in ("Conv", "ReplicationPad", "MaxUnpool")
    for n in (1, 2, 3)
]


def _mark(last: Any, before: Any, numbers: range, setting: Setting) -> None:
    """Marks the nodes between a module's input, whose node is `before`, and its output.

    Each thread counts its nodes by itself, so their `numbers` alone do not tell them from another
    model's. The walk also ends at the input, and never follows a weight or a bias.
    """
    waiting, seen = [last], {None, before}
    while waiting:
        node = waiting.pop()
        if node not in seen and node_number(node) in numbers:
            seen.add(node)
            node.metadata["gradops"] = setting
            edges = node.next_functions[: 1 if node.name().startswith("Convolution") else None]
            waiting += [earlier for earlier, _ in edges]


def _with_setting(forward: Callable[..., Any], setting: Setting) -> Callable[..., Any]:
    @functools.wraps(forward)
    def accelerated(self: nn.Module, input: Tensor, *arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling() or not isinstance(input, Tensor):
            return forward(self, input, *arguments, **options)
        before, first_number, outer = input.grad_fn, next_node_number(), _dispatch.scope.setting
        _dispatch.scope.setting = setting
        try:
            output = forward(self, input, *arguments, **options)
        finally:
            _dispatch.scope.setting = outer
        _mark(output.grad_fn, before, range(first_number, next_node_number()), setting)
        return output

    return accelerated


@functools.cache
def _accelerated(plain: Any, algorithm: str) -> Any:
    """The class to give its instances. That is the class itself if it computes its own way."""
    if "_plain" in vars(plain):
        return _accelerated(plain._plain, algorithm)
    if not any(
        issubclass(plain, kind)
        and all(
            getattr(plain, name, 0) is getattr(kind, name, 0) for name in _internals.FORWARD_METHODS
        )
        for kind in _KINDS
    ):
        return plain
    _dispatch.serve_accelerated()
    arguments = (plain,) if algorithm == "auto" else (plain, algorithm)
    members = {
        "__module__": "gradops.torch",
        "__reduce_ex__": lambda self, _: (_revive, arguments, self.__getstate__()),
        "_plain": plain,
        "forward": _with_setting(plain.forward, Setting(algorithm, accelerated=True)),
    }
    if getattr(plain, "cls_to_become", None):  # a lazy module, after its first call
        members["cls_to_become"] = _accelerated(plain.cls_to_become, algorithm)
    return type(plain.__name__, (plain,), members)


def _revive(plain: Any, algorithm: str = "auto") -> Any:
    """Pickled models call this as gradops.torch._revive, so that name and the arguments stay."""
    return object.__new__(_accelerated(plain, algorithm))


_revive.__module__ = "gradops.torch"


def accelerate(model: _Model, *, algorithm: str = "auto") -> _Model:
    """Makes gradops run a model's Conv, ReplicationPad and MaxUnpool modules, and no others.

    It changes `model` in place and returns it. Parameters, state_dict keys and hooks stay as
    they are. `algorithm` is as for `enable`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected a torch.nn.Module")
    choice(algorithm, FRAMEWORK_ALGORITHMS, "algorithm")
    for module in model.modules():
        kind: Any = type(module)
        if torch.nn.utils.parametrize.is_parametrized(module):
            # PyTorch expects the class that it made to stay the outermost. Copies share it.
            base = _accelerated(kind.__bases__[0], algorithm)
            module.__class__ = type(kind.__name__, (base,), dict(vars(kind)))
        else:
            module.__class__ = _accelerated(kind, algorithm)
    return model
