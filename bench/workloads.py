"""Each workload makes seeded inputs for a library, and returns the call to time."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench import activations, native
from bench.layers import Layer, Sizes

Run = Callable[[], Any]
OURS = {"gradops": "auto", "direct": "direct", "winograd": "winograd"}  # and their algorithms


def data(shape: Sizes, dtype: str = "float32", last: bool = False, seed: int = 0) -> np.ndarray:
    """Uniform around zero. `last` puts the channels innermost in memory."""
    import ml_dtypes  # noqa: F401 - gives NumPy the name bfloat16

    array = np.random.default_rng([seed, *shape]).random(shape, np.float32) - np.float32(0.5)
    if "complex" in dtype:
        array = array + 1j * data(shape, seed=seed + 100)
    array = array.astype(dtype, copy=False)
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if last else array


def tensors(library: str, *arrays: np.ndarray) -> list[Any]:
    """PyTorch's views of arrays. The library "exact" is PyTorch on widened copies."""
    import torch

    if library == "exact":
        arrays = [a.astype(np.float32) if a.itemsize == 2 else a for a in arrays]
    return [
        torch.from_numpy(a.view(np.int16)).view(torch.bfloat16)
        if a.dtype.name == "bfloat16"
        else torch.from_numpy(a)
        for a in arrays
    ]


def operator(name: str) -> Callable[..., Any]:
    import gradops

    return getattr(gradops, name)


def functional(name: str) -> Callable[..., Any]:
    import torch

    return getattr(torch.nn.functional, name)


def layer_data(layer: Layer, dtype: str = "float32", last: bool = False) -> list[np.ndarray]:
    shapes = layer.output_shape, layer.input_shape, layer.weight_shape
    return [data(shape, dtype, last, seed) for seed, shape in enumerate(shapes)]


def torch_gradient(name: str, layer: Layer) -> Callable[..., Any]:
    import torch

    return getattr(torch.nn.grad, f"conv{len(layer.size)}d_{name}")


def weights(
    library: str,
    layer: Layer,
    dtype: str = "float32",
    last: bool = False,
    algorithm: str = "",
    occurrence: int | None = None,
) -> Run:
    """With an occurrence of the layer in ResNet-50, the input is what it gets there."""
    g, x, w = layer_data(layer, dtype, last)
    x = x if occurrence is None else activations.load(layer, occurrence)
    geometry = layer.geometry
    if library in OURS:
        function, algorithm = operator("conv_backward_weights"), algorithm or OURS[library]
        return lambda: function(g, x, layer.kernel, **geometry, algorithm=algorithm)
    if library == "oneDNN":
        return native.OneDnn(layer, g, x)
    g, x, w = tensors(library, g, x, w)
    if "complex" in dtype:  # only autograd has it
        import torch

        y = functional(f"conv{len(layer.size)}d")(x, w.requires_grad_(), **geometry)
        return lambda: torch.autograd.grad(y, w, g, retain_graph=True)
    function = torch_gradient("weight", layer)
    return lambda: function(x, w.shape, g, **geometry)


def one_core_product(library: str, layer: Layer) -> Run:
    """MKL is the one in PyTorch. Both sides write to a result that they already have."""
    y, x, w = layer_data(layer, last=True)
    if library in OURS:
        return partial(operator("conv"), x, w, algorithm="auto", out=y, num_threads=1)
    import torch

    torch.set_num_threads(1)
    y, x, w = tensors(library, y, x, w)
    result, rows = (each.movedim(1, -1).flatten(0, -2) for each in (y, x))
    return lambda: (torch.mm(rows, w.flatten(1).T, out=result), y)[1]


def convolution(
    library: str,
    layer: Layer,
    result: str,
    algorithm: str = "direct",
    last: bool = False,
    transposed: bool = False,
    weights_algorithm: str = "auto",
) -> Run:
    """One pass, which gives the "output", or the gradient of the "input" or the "weight". A
    transposed layer takes the layer's output to its input."""
    g, x, w = layer_data(layer, last=last or library == "PyTorch last")
    g, x = (x, g) if transposed else (g, x)
    if library in OURS:
        name = "conv_transpose" if transposed else "conv"
        options = {**layer.geometry, "algorithm": algorithm}
        if result == "output":
            return partial(operator(name), x, w, **options)
        if result == "input":
            shape = () if transposed else (x,)
            return partial(operator(f"{name}_backward_input"), g, w, *shape, **options)
        options["algorithm"] = weights_algorithm
        return partial(operator(f"{name}_backward_weights"), g, x, layer.kernel, **options)
    import torch

    g, x, w = tensors(library, g, x, w)
    stride, padding, dilation, groups = layer.geometry.values()
    geometry = stride, padding, dilation, transposed, [0] * len(stride), groups
    if result == "output":
        return partial(torch.convolution, x, w, None, *geometry)
    backward, at = torch.ops.aten.convolution_backward.default, ("input", "weight").index(result)
    return lambda: backward(g, x, w, None, *geometry, [at == 0, at == 1, False])[at]


def filter_step(library: str, size: Sizes, taps: Sizes, dtype: str) -> Run:
    """The output and the weight gradient of one filter. SciPy's libraries are its functions."""
    outputs = tuple(n - k + 1 for n, k in zip(size, taps, strict=True))
    g, x, w = (
        data((1, 1, *shape), dtype, seed=at) for at, shape in enumerate([outputs, size, taps])
    )
    if library in OURS:
        conv, gradient = operator("conv"), operator("conv_backward_weights")
        return lambda: (conv(x, w, algorithm="auto")[0, 0], gradient(g, x, taps)[0, 0])
    from scipy import fft, signal

    convolve, workers = getattr(signal, library), int(os.environ["OMP_NUM_THREADS"])
    x, conjugate, g, w = x[0, 0], x[0, 0].conj(), np.flip(g[0, 0]).copy(), np.flip(w[0, 0]).copy()

    def run() -> Any:
        with fft.set_workers(workers):
            return convolve(x, w, "valid"), convolve(conjugate, g, "valid")

    return run


def per_sample(library: str, layer: Layer) -> Run:
    g, x, w = layer_data(layer)
    if library in OURS:
        return lambda: operator("conv_backward_weights")(
            g, x, layer.kernel, **layer.geometry, per_sample=True
        )
    import torch

    def loss(weight: Any, input: Any, gradient: Any) -> Any:
        return (
            functional(f"conv{len(layer.size)}d")(input[None], weight, **layer.geometry) * gradient
        ).sum()

    g, x, w = tensors(library, g, x, w)
    return lambda: torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))(w, x, g)


def copy(library: str, size: int) -> Run:
    """Reads half of so many bytes, and writes the other half."""
    source, target, limits = (
        np.ones(size // 2, np.uint8),
        np.ones(size // 2, np.uint8),
        native.limits(),
    )
    addresses = target.ctypes.data, source.ctypes.data
    return lambda: limits.copy(*addresses, source.size) or (target, source)


def new_copy(library: str, size: int) -> Run:
    """NumPy's copy of so many bytes, which pays for fresh pages as an operator's result does."""
    return np.ones(size, np.uint8).copy


def multiply_add(library: str) -> Run:
    limits = native.limits()
    return lambda: limits.multiply_add(1_000_000)


def padded(shape: Sizes, padding: int) -> Sizes:
    return shape[:2] + tuple(size + 2 * padding for size in shape[2:])


def pad_backward(
    library: str, shape: Sizes, padding: int, dtype: str = "float32", last: bool = False
) -> Run:
    axes, g, x = len(shape) - 2, data(padded(shape, padding), dtype, last), data(shape, dtype, last)
    name, pads = f"replication_pad{axes}d_backward", [padding] * 2 * axes
    if library == "copy":
        return copy(library, g.nbytes + x.nbytes)
    if library in OURS:
        function = operator(name)
    else:
        import torch

        function, (g, x) = getattr(torch.ops.aten, name), tensors(library, g, x)
    return lambda: function(g, x, pads)


def mode_backward(library: str, shape: Sizes, padding: int, mode: str) -> Run:
    axes, g = len(shape) - 2, data(padded(shape, padding))
    if library in OURS:
        return partial(operator("pad_backward"), g, [(padding, padding)] * axes, mode)
    import torch

    g, x = tensors(library, g, data(shape))
    y = functional("pad")(x.requires_grad_(), [padding] * 2 * axes, mode)
    return lambda: torch.autograd.grad(y, x, g, retain_graph=True)


def pad(library: str, shape: Sizes, last: bool = False) -> Run:
    x, pads = data(shape, last=last), [1] * 2 * (len(shape) - 2)
    if library in OURS:
        return lambda: operator(f"replication_pad{len(shape) - 2}d")(x, pads)
    (x,) = tensors(library, x)
    return lambda: functional("pad")(x, pads, mode="replicate")


def pool(
    library: str, shape: Sizes, kernel: int, stride: int, padding: int, last: bool = False
) -> Run:
    name, x = f"max_pool{len(shape) - 2}d", data(shape, last=last)
    if library in OURS:
        return lambda: operator(name)(x, kernel, stride=stride, padding=padding)
    (x,) = tensors(library, x)
    return lambda: functional(name)(x, kernel, stride, padding, return_indices=True)


def pooled(library: str, shape: Sizes, last: bool = False) -> list[Any]:
    """The input, output and indices of a real max pool of size 2."""
    x = data(shape, last=last)
    arrays = x, *operator(f"max_pool{len(shape) - 2}d")(x, 2, num_threads=1)
    return list(arrays) if library in OURS else tensors(library, *arrays)


def pool_backward(library: str, shape: Sizes, last: bool = False) -> Run:
    name, (x, g, indices) = f"max_pool{len(shape) - 2}d", pooled(library, shape, last)
    if library in OURS:
        return lambda: operator(f"{name}_backward")(g, indices, x)
    import torch

    y = functional(name)(x.requires_grad_(), 2)
    return lambda: torch.autograd.grad(y, x, g, retain_graph=True)


def unpool(library: str, shape: Sizes, last: bool = False) -> Run:
    name, (_, y, indices) = f"max_unpool{len(shape) - 2}d", pooled(library, shape, last)
    if library in OURS:
        return lambda: operator(name)(y, indices, shape[2:])
    return lambda: functional(name)(y, indices, 2)


def unpool_backward(library: str, shape: Sizes, last: bool = False) -> Run:
    name, (g, y, indices) = f"max_unpool{len(shape) - 2}d", pooled(library, shape, last)
    if library in OURS:
        return lambda: operator(f"{name}_backward")(g, indices)
    import torch

    unpooled = functional(name)(y.requires_grad_(), indices, 2)
    return lambda: torch.autograd.grad(unpooled, y, g, retain_graph=True)
