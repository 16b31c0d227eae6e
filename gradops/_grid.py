"""Sampling an image or a volume at the points of a grid, and its gradients."""

from typing import Any, SupportsIndex, TypeAlias

from gradops._base.arguments import choice, flag
from gradops._base.arrays import Array, Data, floats
from gradops._base.execute import Options, execute, execute_all
from gradops._core import Operation
from gradops._resample.resize import read_mode

_PADDINGS = ("zeros", "border", "reflection")
Pair: TypeAlias = tuple[Array | None, Array | None]


def _operation(name: str, mode: Any, padding: Any, align_corners: Any) -> Operation:
    return Operation(
        name,
        mode=read_mode(mode, ("nearest", "linear")),
        padding=choice(padding, _PADDINGS, "padding"),
        align_corners=flag(align_corners, "align_corners"),
    )


def grid_sample(
    input: Data,
    grid: Data,
    mode: str = "linear",
    *,
    padding: str = "zeros",
    align_corners: bool = False,
    out: Array | None = None,
    num_threads: SupportsIndex | None = None,
) -> Array:
    """Reads `input` (N, C, H, W) at the points of `grid` (N, h, w, 2), and gives (N, C, h, w).

    A point is (x, y), each from -1 to 1 across the input, as in PyTorch. A volume has one more axis
    and coordinate. `mode` is "nearest" or "linear". `padding` is "zeros", "border" or "reflection".
    """
    (input,), (grid,) = floats(input=input), floats(grid=grid)
    operation = _operation("grid_sample", mode, padding, align_corners)
    result = input.shape[:2] + grid.shape[1:-1], input.dtype, input
    return execute(operation, [input, grid], result, Options(out, num_threads))


def grid_sample_backward(
    grad_output: Data,
    input: Data,
    grid: Data,
    mode: str = "linear",
    *,
    padding: str = "zeros",
    align_corners: bool = False,
    input_grad: bool = True,
    grid_grad: bool = True,
    out: Pair | None = None,
    accumulate: bool = False,
    num_threads: SupportsIndex | None = None,
) -> tuple[Any, Any]:
    """The gradients of grid_sample's input and grid.

    One that `input_grad` or `grid_grad` turns off is None, in `out` too.
    """
    (grad_output, input), (grid,) = floats(grad_output=grad_output, input=input), floats(grid=grid)
    wanted = [
        (input.shape, input.dtype, input) if flag(input_grad, "input_grad") else None,
        (grid.shape, grid.dtype, grid) if flag(grid_grad, "grid_grad") else None,
    ]
    operation = _operation("grid_sample_backward", mode, padding, align_corners)
    inputs = [grad_output, input, grid]
    if all(wanted):
        pair: Pair = execute_all(operation, inputs, wanted, Options(out, num_threads, accumulate))
        return pair
    if not any(wanted):
        raise ValueError("input_grad and grid_grad are both False, expected one gradient or both")
    at = 0 if wanted[0] else 1
    is_pair = isinstance(out, tuple | list) and len(out) == 2
    if out is not None and not (is_pair and out[1 - at] is None):
        raise ValueError("out does not fit, expected a pair: one array, and None for the other")
    options = Options(out and out[at], num_threads, accumulate)
    found = execute_all(operation, inputs, wanted, options)
    return (found, None) if at == 0 else (None, found)
