"""compare=True: the first calls of each shape also run in PyTorch, and both sides are timed."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradops._report import Comparison
from gradops.torch._recipe import memory_order

_COMPARED_CALLS = 3
# The arguments that a shape's description shows, unless they have the usual value.
_USUAL = {
    "kernel_size": None,
    "stride": 1,
    "padding": 0,
    "dilation": 1,
    "transposed": False,
    "groups": 1,
}


def describe(names: Sequence[str], arguments: Sequence[Any]) -> str:
    """One line that lets a user find the layer."""
    tensors = [value for value in arguments if isinstance(value, Tensor)]
    words = [str(tensors[0].dtype).removeprefix("torch.")]
    if memory_order(tensors[0]) != torch.contiguous_format:
        words.append("channels-last")
    for name, value in zip(names, arguments, strict=False):
        if name in ("input", "self", "weight"):
            words.append(f"{name.replace('self', 'input')}={tuple(value.shape)}")
        elif name in _USUAL and set(value if type(value) is list else [value]) - {_USUAL[name]}:
            words.append(f"{name}={value}")
    return " ".join(words)


def _difference(ours: Tensor, theirs: Tensor, least_scale: float) -> float:
    """It is infinite if only one side is NaN or infinite somewhere."""
    wide = torch.promote_types(ours.dtype, torch.float32) if ours.is_floating_point() else None
    ours, theirs = ours.to(wide or torch.float64), theirs.to(wide or torch.float64)
    agree = (ours == theirs) | (ours.isnan() & theirs.isnan())
    gap = (ours - theirs).masked_fill_(agree, 0).abs_().nan_to_num_(math.inf, math.inf).max().item()
    scale = max(theirs.nan_to_num(0, 0, 0).abs_().max().item(), least_scale)
    return gap / scale if scale else math.inf if gap else 0.0


def _largest_difference(name: str, arguments: Sequence[Any], ours: Any, theirs: Any) -> float:
    if isinstance(ours, Tensor):
        ours, theirs = [ours], [theirs]
    least_scales = [0.0] * len(ours)
    if name == "convolution_backward" and ours[2] is not None:
        # A bias before a normalisation has a gradient of zero, so both sides give only rounding
        # noise. That is measured against the size that a sum of such terms usually has.
        usual = arguments[0].double().nan_to_num(0, 0, 0).norm().item() / math.sqrt(len(ours[2]))
        least_scales[2] = usual if theirs[2].abs().max().item() < 1e-2 * usual else 0
    rows = zip(ours, theirs, least_scales, strict=True)
    return max((_difference(*row) for row in rows if row[0] is not None), default=0.0)


def _timed(work: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


@dataclass
class Trial:
    """The calls of one operator on one shape. The times are those of each side's fastest call."""

    name: str
    shape: str
    calls: int = 0
    difference: float = 0
    seconds: float = math.inf
    pytorch_seconds: float = math.inf

    def run(
        self, recipe: Callable[..., Any], original: Callable[..., Any], arguments: Sequence[Any]
    ) -> Any:
        """Returns gradops's result. No operator here changes its arguments, so none is copied."""
        if self.calls >= _COMPARED_CALLS:
            result = recipe(*arguments)
        else:
            for _ in range(1 if self.calls else 2):  # each side sets itself up on its first run
                result, seconds = _timed(recipe, arguments)
                theirs, pytorch_seconds = _timed(original, arguments)
                self.seconds = min(self.seconds, seconds)
                self.pytorch_seconds = min(self.pytorch_seconds, pytorch_seconds)
            difference = _largest_difference(self.name, arguments, result, theirs)
            self.difference = max(self.difference, difference)
        self.calls += 1
        return result

    def comparison(self) -> Comparison:
        return Comparison(
            self.difference, self.calls * self.seconds, self.calls * self.pytorch_seconds
        )
