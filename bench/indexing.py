"""The workloads of the gradients of indexing, of graph networks, and of layer norm."""

from importlib import import_module
from typing import Any

import numpy as np

from bench.enabled import both_passes
from bench.layers import Sizes
from bench.workloads import Run, data, functional, operator, tensors


def draw(count: int, rows: int, spread: str, seed: int = 0) -> np.ndarray:
    """Under the "power" law, the row of rank k is named in proportion to 1 / k."""
    random = np.random.default_rng(seed)
    if spread == "uniform":
        return random.integers(rows, size=count)
    return random.permutation(rows)[(rows ** random.random(count)).astype(np.int64) - 1]


def rows_of(count: int, width: int) -> Sizes:
    return (count, width) if width > 1 else (count,)


def take_backward(library: str, count: int, rows: int, width: int, spread: str) -> Run:
    g, index, shape = data(rows_of(count, width)), draw(count, rows, spread), rows_of(rows, width)
    if library == "gradops":
        return lambda: operator("take_backward")(g, index, shape)
    if library == "SciPy":
        from scipy.sparse import csc_array

        ones, starts = np.ones(count, np.float32), np.arange(count + 1)
        return lambda: csc_array((ones, index, starts), (rows, count)) @ g

    def add_at() -> np.ndarray:
        np.add.at(result := np.zeros(shape, np.float32), index, g)
        return result

    if library == "np.add.at":
        return add_at
    g, index = tensors(library, g, index)
    if library == "index_add_":
        return lambda: g.new_zeros(shape).index_add_(0, index, g)
    expanded = index.view(-1, *[1] * (width > 1)).expand_as(g)
    return lambda: g.new_zeros(shape).scatter_add_(0, expanded, g)


def enabled(library: str, form: str, count: int, rows: int, width: int, spread: str) -> Run:
    shape = count if form == "scatter_add_" else rows, width
    x, index = tensors(library, data(shape), draw(count, rows, spread))
    expanded = index[:, None].expand(-1, width)
    function = {
        "x[i]": lambda x: x[index],
        "index_select": lambda x: x.index_select(0, index),
        "gather": lambda x: x.gather(0, expanded),
        "embedding": lambda x: functional("embedding")(index, x),
        "scatter_add_": lambda x: x.new_zeros(rows, width).scatter_add_(0, expanded, x),
    }[form]
    return both_passes(library, function, x)


def graph_step(library: str, model: str, nodes: int, edges: int, width: int, spread: str) -> Run:
    """Forward, backward and SGD, of two layers from PyTorch Geometric."""
    import torch
    from torch_geometric.nn import models

    if library == "gradops":
        import_module("gradops.torch").enable()
    torch.manual_seed(0)
    network = getattr(models, model)(width, width, num_layers=2, out_channels=16)
    ends = np.stack([draw(edges, nodes, spread, seed) for seed in range(2)])
    x, ends = tensors(library, data((nodes, width)), ends)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-6)

    def run() -> Any:
        optimizer.zero_grad()
        loss = network(x, ends).square().mean()
        loss.backward()
        optimizer.step()
        return loss, [parameter.grad for parameter in network.parameters()]

    return run


def layer_norm(library: str, shape: Sizes, dtype: str = "float32") -> Run:
    """The parameters are float32, as under autocast."""
    width, function = shape[-1:], functional("layer_norm")
    arrays = tensors(library, data(shape, dtype, seed=1), data(width), data(width, seed=1))
    return both_passes(library, lambda x, *rest: function(x, width, *rest), *arrays)
