"""Trains a graph network from PyTorch Geometric to find the communities of a graph that it makes.

Then it takes the gradient of `x[edges]` on 1 and on 4 threads, with PyTorch and with gradops.
"""

import argparse

import torch
from torch import Tensor
from torch_geometric.nn.models import GraphSAGE
from tqdm import trange

import gradops.torch

NODES, EDGES, COMMUNITIES, FEATURES = 5000, 100_000, 8, 32


def make_graph() -> tuple[Tensor, Tensor, Tensor]:
    """A node's features hint at its community, and most edges stay inside one."""
    labels = torch.arange(NODES) % COMMUNITIES
    features = torch.randn(NODES, FEATURES) + 0.2 * torch.randn(COMMUNITIES, FEATURES)[labels]
    sources, targets = (NODES * torch.rand(EDGES) ** 2).long(), torch.randint(NODES, (EDGES,))
    inside = targets - labels[targets] + labels[sources]
    targets = torch.where(torch.rand(EDGES) < 0.7, inside, targets)
    return features, torch.stack([sources, targets]), labels


def cells_that_differ(features: Tensor, edges: Tensor) -> int:
    messages, gradients = torch.randn(EDGES, FEATURES), []
    for threads in (1, 4):
        torch.set_num_threads(threads)
        x = features.clone().requires_grad_()
        gradients += torch.autograd.grad(x[edges[0]], x, messages)
    return int((gradients[0] != gradients[1]).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    features, edges, labels = make_graph()
    known = torch.rand(NODES) < 0.2
    model = GraphSAGE(FEATURES, 64, num_layers=2, out_channels=COMMUNITIES)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with gradops.torch.enable():
        for _ in trange(arguments.steps, desc="training", disable=None):
            optimizer.zero_grad()
            logits = model(features, edges)
            torch.nn.functional.cross_entropy(logits[known], labels[known]).backward()
            optimizer.step()
    print(gradops.torch.report())
    accuracy = (model(features, edges).argmax(1) == labels)[~known].float().mean()
    print(f"\naccuracy on the other nodes: {accuracy:.1%}")

    print(f"Of the gradient's {features.numel()} cells, so many differ between 1 and 4 threads:")
    print(f"with PyTorch: {cells_that_differ(features, edges)}")
    with gradops.torch.enable():
        print(f"with gradops: {cells_that_differ(features, edges)}")


if __name__ == "__main__":
    main()
