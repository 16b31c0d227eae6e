"""compare=True: the first calls of each shape also run in PyTorch, and both sides are timed."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._frameworks.report import Finding
from gradops.torch import _internals
from gradops.torch._recipe import memory_order

_COMPARED_CALLS = 3
_NOISY_SPREAD = 1.5  # of the trials' speed-ups, as the highest over the lowest
_ROUNDING = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}
# The arguments that a shape's description shows, unless they have the usual value.
_USUAL = {
    "input_size": None,
    "output_size": None,
    "kernel_size": None,
    "stride": 1,
    "padding": 0,
    "dilation": 1,
    "transposed": False,
    "groups": 1,
}
_SHOWN_TENSORS = "input", "self", "weight", "mat1", "mat2", "grid", "index"
# These results can be zero but for rounding, as the gradient of a bias before a normalisation is.
# They are sums or means over the operator's first argument.
_SUMS = {
    "convolution_backward": (2,),
    "native_batch_norm_backward": (1, 2),
    "native_group_norm_backward": (1, 2),
    "native_layer_norm_backward": (1, 2),
}
_MEANS = {"native_batch_norm": (1,), "native_group_norm": (1,), "native_layer_norm": (1,)}


def describe(names: Sequence[str], arguments: Sequence[Any]) -> str:
    """One line that lets a user find the layer."""
    tensors = [value for value in arguments if isinstance(value, Tensor)]
    words = [str(tensors[0].dtype).removeprefix("torch.")]
    if memory_order(tensors[0]) != torch.contiguous_format:
        words.append("channels-last")
    for name, value in zip(names, arguments, strict=False):
        if name in _SHOWN_TENSORS and value is not None:
            words.append(f"{name.replace('self', 'input')}={tuple(value.shape)}")
        elif name in _USUAL and set(value if type(value) is list else [value]) - {_USUAL[name]}:
            words.append(f"{name}={value}")
    return " ".join(words)


def _difference(ours: Tensor, theirs: Tensor, least_scale: float) -> float:
    """It is infinite if only one side is NaN or infinite somewhere."""
    wide = torch.promote_types(theirs.dtype, torch.float32) if ours.is_floating_point() else None
    ours, theirs = ours.to(wide or torch.float64), theirs.to(wide or torch.float64)
    agree = (ours == theirs) | (ours.isnan() & theirs.isnan())
    gap = (ours - theirs).masked_fill_(agree, 0).abs_().nan_to_num_(math.inf, math.inf).max().item()
    scale = max(theirs.nan_to_num(0, 0, 0).abs_().max().item(), least_scale)
    return gap / scale if scale else math.inf if gap else 0.0


def _least_scale(name: str, at: int, terms: Tensor, result: Tensor) -> float:
    """Rounding noise is measured against the size that such a sum or mean usually has."""
    is_mean = at in _MEANS.get(name, ())
    if not is_mean and at not in _SUMS.get(name, ()):
        return 0
    size = terms.double().nan_to_num(0, 0, 0).norm().item()
    usual: float = size / math.sqrt((terms if is_mean else result).numel())
    return usual if result.abs().max().item() < 1e-2 * usual else 0


def _largest_difference(name: str, arguments: Sequence[Any], ours: Any, theirs: Any) -> float:
    pairs = [(ours, theirs)] if isinstance(ours, Tensor) else zip(ours, theirs, strict=True)
    differences = [
        _difference(mine, other, _least_scale(name, at, arguments[0], other))
        for at, (mine, other) in enumerate(pairs)
        if mine is not None and mine.numel()
    ]
    return max(differences, default=0.0)


def _timed(work: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def time_an_entry() -> float:
    """Returns what it costs a tiny convolution to go through a kernel that passes it on.

    The caches are swept first, as a model's layers sweep them. That doubles the cost.
    """
    convolve, sweep = _internals.own_kernel(_internals.ATEN_NAMES["convolution"]), np.ones(2**19)
    with _internals.without_overrides():
        ones = torch.ones(1, 1, 1, 1, dtype=torch.float32, device="cpu")
    arguments = ones, ones, None, (1, 1), (0, 0), (1, 1), False, (0, 0), 1, *[False] * 4

    def seconds(keys: Any) -> float:
        np.negative(sweep, out=sweep)
        return _timed(convolve, (keys, *arguments))[1]

    through, past = _internals.KEYS_THROUGH_AND_PAST
    return max(statistics.median(seconds(through) - seconds(past) for _ in range(15)), 1e-9)


def _widened(arguments: Sequence[Any]) -> list[Any]:
    return [x.double() if isinstance(x, Tensor) and x.is_floating_point() else x for x in arguments]


@dataclass
class Trial:
    """The calls of one operator on one shape."""

    name: str
    shape: str
    changed: tuple[int, ...]  # the places of the arguments that the operator writes
    calls: int = 0
    difference: float = 0
    errors: tuple[float, ...] = ()  # of both sides, from float64
    times: list[tuple[float, float]] = field(default_factory=list)  # of both sides
    own_seconds: float = 0  # that the comparing has added to the run

    def run(self, recipe: Callable[..., Any], original: Callable[..., Any], *arguments: Any) -> Any:
        """Returns gradops's result. Only the run that gives it may change the arguments."""
        if self.calls >= _COMPARED_CALLS:
            result = recipe(*arguments)
        else:
            start, spare = time.perf_counter(), self._spare(arguments)
            if not self.calls:  # each side sets itself up on its first run
                recipe(*self._spare(arguments))
                original(*self._spare(arguments))
            result, seconds = _timed(recipe, arguments)
            theirs, pytorch_seconds = _timed(original, self._spare(spare))
            self.times.append((seconds, pytorch_seconds))
            self._note_difference(original, spare, result, theirs)
            self.own_seconds += time.perf_counter() - start - seconds
        self.calls += 1
        return result

    def _note_difference(
        self, original: Callable[..., Any], arguments: Sequence[Any], *sides: Any
    ) -> None:
        difference = _largest_difference(self.name, arguments, *sides)
        dtype = next(x.dtype for x in arguments if isinstance(x, Tensor))
        if difference > max(self.difference, _ROUNDING.get(dtype, math.inf)):
            exact = original(*_widened(arguments))
            self.errors = tuple(_largest_difference(self.name, arguments, x, exact) for x in sides)
        self.difference = max(self.difference, difference)

    def _spare(self, arguments: Sequence[Any]) -> list[Any]:
        changed = [at for at in self.changed if arguments[at] is not None]
        return [x.clone() if at in changed else x for at, x in enumerate(arguments)]

    def finding(self) -> Finding:
        """A side's time is that of its fastest trial, for each call."""
        ours, theirs = (self.calls * min(side) for side in zip(*self.times, strict=True))
        speed_ups = [other / own for own, other in self.times]
        is_noisy = max(speed_ups) > _NOISY_SPREAD * min(speed_ups)
        return Finding(self.name, self.shape, self.difference, ours, theirs, is_noisy, *self.errors)
