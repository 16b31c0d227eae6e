"""Single operators through PyTorch, forward and backward, with `enable()` and without."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from bench.layers import Layer, Sizes
from bench.workloads import Run, data, functional, layer_data, tensors


def both_passes(library: str, function: Callable[..., Any], *inputs: Any) -> Run:
    import torch

    if library == "gradops":
        import_module("gradops.torch").enable()
    inputs = tuple(tensor.clone().requires_grad_() for tensor in inputs)
    gradient = function(*inputs).detach()
    gradient.copy_(*tensors("", data(tuple(gradient.shape), "bfloat16")))

    def run() -> Any:
        output = function(*inputs)
        return output, torch.autograd.grad(output, inputs, gradient)

    return run


def layer(library: str, layer: Layer, dtype: str = "float32", last: bool = False) -> Run:
    convolve = functional(f"conv{len(layer.size)}d")
    _, input, weight = tensors(library, *layer_data(layer, dtype, last))
    return both_passes(library, lambda x, w: convolve(x, w, **layer.geometry), input, weight)


def pool(
    library: str, shape: Sizes, window: tuple[Any, ...], dtype: str = "float32", last: bool = False
) -> Run:
    """The window is the kernel, the stride and the padding."""
    function = functional(f"max_pool{len(shape) - 2}d")
    input = tensors(library, data(shape, dtype, last))
    return both_passes(library, lambda x: function(x, *window), *input)


def pad(library: str, shape: Sizes, mode: str, dtype: str = "float32", last: bool = False) -> Run:
    function = functional("pad")
    input = tensors(library, data(shape, dtype, last))
    return both_passes(library, lambda x: function(x, [1] * 4, mode), *input)


def norm(library: str, kind: str, shape: Sizes, dtype: str = "float32", last: bool = False) -> Run:
    """The parameters of a norm are float32, as under autocast."""
    import torch

    running, channels = torch.ones(2, shape[1]), shape[1]
    function = {
        "batch": lambda x, *rest: functional("batch_norm")(x, *running, *rest, training=True),
        "group": lambda x, *rest: functional("group_norm")(x, min(channels // 2, 32), *rest),
        "instance": lambda x, *rest: functional("instance_norm")(x, None, None, *rest),
        "prelu": lambda x, weight, bias=None: functional("prelu")(x, weight.to(x.dtype)),
    }[kind]
    parameters = [data((channels,), seed=seed) for seed in range(1 if kind == "prelu" else 2)]
    return both_passes(
        library, function, *tensors(library, data(shape, dtype, last, 1), *parameters)
    )


def linear(library: str, rows: int, inputs: int, outputs: int, dtype: str = "float32") -> Run:
    shapes = (rows, inputs), (outputs, inputs), (outputs,)
    arrays = tensors(library, *(data(shape, dtype, seed=1) for shape in shapes))
    return both_passes(library, functional("linear"), *arrays)


def resize(library: str, shape: Sizes, mode: str, factor: float, last: bool = False) -> Run:
    name, *antialias = mode.split()
    options = {"scale_factor": factor, "mode": name, "antialias": bool(antialias)}
    function, input = functional("interpolate"), tensors(library, data(shape, last=last))
    return both_passes(library, lambda x: function(x, **options), *input)


def average(library: str, shape: Sizes, window: tuple[Any, ...], last: bool = False) -> Run:
    """The window is the arguments of avg_pool2d, or the one of adaptive_avg_pool2d."""
    function = functional(f"{'adaptive_' * (len(window) == 1)}avg_pool{len(shape) - 2}d")
    input = tensors(library, data(shape, last=last))
    return both_passes(library, lambda x: function(x, *window), *input)


def warp(library: str, shape: Sizes, grid: str) -> Run:
    """A smooth grid is the identity, moved by a few cells. A scattered one is uniform noise."""
    import torch

    axes, function = len(shape) - 2, functional("grid_sample")
    input, noise = tensors(library, data(shape), data((shape[0], *shape[2:], axes)))
    identity = functional("affine_grid")(torch.eye(axes, axes + 1)[None], shape, False)
    points = identity + 0.05 * (3 * identity.flip(-1)).sin() if grid == "smooth" else 2 * noise
    return both_passes(
        library, lambda *inputs: function(*inputs, align_corners=False), input, points
    )
