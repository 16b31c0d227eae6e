"""A small PointNet++ learns to tell spheres, cubes, cones and rings apart in cluttered clouds."""

import argparse
from itertools import pairwise

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import trange

import gradops.torch as ops

SHAPES = "sphere", "cube", "cone", "ring"
POINTS = 256  # of each shape


def surfaces(rng: np.random.Generator) -> np.ndarray:
    """One of each, as (shape, point, 3)."""
    normal = rng.standard_normal((POINTS, 3))
    turn, twist = rng.uniform(0, 2 * np.pi, (2, POINTS))
    circle, up = np.stack([np.cos(turn), np.sin(turn), 0 * turn], 1), np.array([0, 0, 1])
    depth = np.sqrt(rng.random((POINTS, 1)))
    return np.stack(
        [
            normal / np.linalg.norm(normal, axis=1, keepdims=True),
            0.8 * normal / np.abs(normal).max(1, keepdims=True),
            depth * circle + (1.2 - 2 * depth) * up,
            (0.9 + 0.3 * np.cos(twist))[:, None] * circle + 0.3 * np.sin(twist)[:, None] * up,
        ]
    )


def scenes(rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
    """Clouds (B, N, 3) of shapes that are turned and placed at random, and each point's shape."""
    corners, clouds, labels = np.array([[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]]), [], []
    for _ in range(count):
        kinds, order = rng.integers(len(SHAPES), size=4), rng.permutation(4 * POINTS)
        turned = surfaces(rng)[kinds] @ np.linalg.qr(rng.standard_normal((4, 3, 3)))[0]
        places = 1.3 * corners + rng.uniform(-0.2, 0.2, (4, 3))
        clouds.append((turned + places[:, None]).reshape(-1, 3)[order])
        labels.append(kinds.repeat(POINTS)[order])
    return torch.tensor(np.stack(clouds), dtype=torch.float32), torch.tensor(np.stack(labels))


def mlp(*widths: int) -> nn.Sequential:
    """The same small network for each point of (B, C, N)."""
    layers: list[nn.Module] = []
    for given, made in pairwise(widths):
        layers += [nn.Conv1d(given, made, 1, bias=False), nn.BatchNorm1d(made), nn.ReLU()]
    return nn.Sequential(*layers)


class SetAbstraction(nn.Module):
    """Picks far-apart centres, and sums up the ball around each."""

    def __init__(self, centres: int, radius: float, *widths: int) -> None:
        super().__init__()
        self.centres, self.radius, self.mlp = centres, radius, mlp(3 + widths[0], *widths[1:])

    def forward(self, points: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        centres = ops.gather_points(points.mT, ops.furthest_point_sample(points, self.centres))
        idx = ops.ball_query(0, self.radius, 16, points, centres.mT)
        groups = (ops.grouping_operation(points.mT, idx) - centres[..., None]) / self.radius
        if features is not None:
            groups = torch.cat([groups, ops.grouping_operation(features, idx)], 1)
        return centres.mT, self.mlp(groups.flatten(2)).unflatten(2, idx.shape[1:]).max(3).values


def propagate(target: Tensor, source: Tensor, features: Tensor) -> Tensor:
    distance, idx = ops.three_nn(target, source)
    weight = 1 / (distance + 1e-8)
    return ops.three_interpolate(features, idx, weight / weight.sum(2, keepdim=True))


class PointNet2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = SetAbstraction(192, 0.55, 0, 16, 32)
        self.coarse = SetAbstraction(48, 1.1, 32, 48, 64)
        self.merge, self.head = mlp(96, 48), nn.Conv1d(48, len(SHAPES), 1)

    def forward(self, points: Tensor) -> Tensor:
        some, fine = self.fine(points, None)
        few, coarse = self.coarse(some, fine)
        merged = self.merge(torch.cat([fine, propagate(some, few, coarse)], 1))
        logits: Tensor = self.head(propagate(points, some, merged))
        return logits


def draw(points: Tensor, guesses: Tensor, path: str) -> None:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    for at in range(3):
        axes = figure.add_subplot(1, 3, at + 1, projection="3d")
        for kind, name in enumerate(SHAPES):
            axes.scatter(*points[at, guesses[at] == kind].T, s=5, label=name)
        axes.set_aspect("equal")
        axes.view_init(55, -70)
        axes.set_axis_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="lower center", ncols=4, markerscale=3)
    figure.suptitle("What the network takes each point for, in new clouds")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="segment_shapes.png")
    parser.add_argument("--steps", type=int, default=1500)
    arguments = parser.parse_args()

    ops.enable()
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), PointNet2()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=arguments.steps)
    for _ in (progress := trange(arguments.steps, desc="learning", disable=None)):
        points, labels = scenes(rng, 8)
        loss = nn.functional.cross_entropy(model(points), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    points, labels = scenes(rng, 64)
    with torch.no_grad():
        guesses = model.eval()(points).argmax(1)
    print(f"points right in new clouds: {100 * (guesses == labels).float().mean():.1f}%")
    draw(points, guesses, arguments.picture)
    print(f"saved {arguments.picture}")


if __name__ == "__main__":
    main()
