"""gradops for PyTorch models. Nothing is compiled against PyTorch, and no tensor is copied."""

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "gradops.torch needs PyTorch: pip install 'torch>=2.13'", name="torch"
    ) from error

import copy
import functools
import os
from typing import Any, TypeVar

from torch import Tensor, nn

from gradops import _core
from gradops.torch import _functions as functions

__all__ = ["accelerate", "three_interpolate", "three_nn"]

_Model = TypeVar("_Model", bound=nn.Module)

# Two OpenMP runtimes would each leave threads spinning on the cores that the other needs.
_core.adopt_openmp(
    os.fsencode(os.path.join(os.path.dirname(torch.__file__), "lib/libtorch_cpu.so"))
)


class _Accelerated:
    """Goes in front of a module's own class, `_plain`. An instance gains no state."""

    _plain: type[nn.Module]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _revive, (self._plain,), self.__getstate__()

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets the plain module, with the same parameters."""
        plain: Any = copy.copy(self)
        plain.__class__ = self._plain
        return plain  # type: ignore[no-any-return]


class _Conv(_Accelerated):
    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        if functions.wants_gradient(input, weight, bias):
            try:
                return functions.conv(self, input, weight, bias)
            except (TypeError, ValueError):
                pass  # PyTorch runs it, or says what is wrong in its own words
        return self._plain._conv_forward(self, input, weight, bias)


class _Pad(_Accelerated):
    def forward(self: Any, input: Tensor) -> Any:
        if functions.wants_gradient(input):
            return functions.replication_pad(input, self.padding)
        return self._plain.forward(self, input)


class _Unpool(_Accelerated):
    def forward(self: Any, input: Tensor, indices: Tensor, output_size: Any = None) -> Any:
        plain = functools.partial(self._plain.forward, self, output_size=output_size)
        if functions.wants_gradient(input) and functions.is_ordinary(indices):
            return functions.max_unpool(plain, len(self.kernel_size), input, indices)
        return plain(input, indices)


_MIXINS: dict[type[nn.Module], type[_Accelerated]] = {
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), _Conv),
    **dict.fromkeys((nn.ReplicationPad1d, nn.ReplicationPad2d, nn.ReplicationPad3d), _Pad),
    **dict.fromkeys((nn.MaxUnpool1d, nn.MaxUnpool2d, nn.MaxUnpool3d), _Unpool),
}
_COMPUTING = ("forward", "_conv_forward")


@functools.cache
def _accelerated(plain: type[nn.Module]) -> type[nn.Module]:
    """The class to give its instances. That is the class itself if it computes its own way."""
    for known, mixin in _MIXINS.items():
        if issubclass(plain, known) and all(
            getattr(plain, name, None) is getattr(known, name, None) for name in _COMPUTING
        ):
            members: dict[str, Any] = {"_plain": plain, "__module__": __name__}
            if getattr(plain, "cls_to_become", None):  # a lazy module, after its first call
                members["cls_to_become"] = _accelerated(plain.cls_to_become)  # type: ignore[attr-defined]
            return type(plain.__name__, (mixin, plain), members)
    return plain


def _revive(plain: Any) -> nn.Module:
    """Pickled models call this by name, so the name and the argument stay."""
    return object.__new__(_accelerated(plain))


def accelerate(model: _Model) -> _Model:
    """Makes a model's Conv, ReplicationPad and MaxUnpool modules take gradients from gradops.

    It changes the model in place and returns it. Parameters, state_dict keys and hooks stay as
    they are. Other devices, second derivatives, torch.compile and torch.func go to PyTorch.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected a torch.nn.Module")
    for module in model.modules():
        kind: Any = type(module)
        if torch.nn.utils.parametrize.is_parametrized(module):
            # PyTorch made this class for the module, and expects it to stay the outermost.
            kind.__bases__ = (_accelerated(kind.__bases__[0]),)
        else:
            module.__class__ = _accelerated(kind)
    return model


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """For each point of `target` (B, N, 3), the three nearest of `source` (B, M, 3).

    Returns their distances, which are differentiable, and their int32 indices.
    """
    distance, idx = functions.three_nn(target, source)
    return distance, idx


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """Takes `features` (B, C, M) to (B, C, N), with `idx` and `weight` of shape (B, N, 3)."""
    return functions.three_interpolate(features, idx, weight)
