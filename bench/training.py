"""One whole training step of a PyTorch model."""

import importlib
from collections.abc import Callable
from typing import Any

# The input of each model.
MODELS = {
    "3x3 stack": (16, 64, 56, 56),
    "ResNet-18": (16, 3, 224, 224),
    "ConvNeXt block": (8, 96, 56, 56),
}


def step(library: str, model: str, first: str) -> Callable[[], Any]:
    """`first` is imported first, which decides whose OpenMP runtime gradops binds to."""
    importlib.import_module(first)
    import torch

    from bench import models

    torch.manual_seed(0)
    network = {
        "3x3 stack": models.stack,
        "ResNet-18": models.resnet18,
        "ConvNeXt block": models.ConvNextBlock,
    }[model]()
    input = torch.randn(
        MODELS[model], requires_grad=model == "ConvNeXt block"
    )  # a block is never first
    if library == "gradops":
        import gradops.torch

        gradops.torch.accelerate(network)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.9)

    def run() -> Any:
        optimizer.zero_grad()
        loss = network(input).square().mean()
        loss.backward()
        optimizer.step()
        return loss, next(network.parameters()).grad

    return run
