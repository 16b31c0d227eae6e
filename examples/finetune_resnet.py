"""Fine-tunes a pretrained ResNet-18 on crops of photographs, with and without gradops.

Needs torch, scikit-image, huggingface_hub and safetensors. It downloads timm/resnet18.a1_in1k.
"""

import argparse
import copy
import time

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from skimage import data
from torch import Tensor, nn
from torch.nn import functional

import gradops.torch

PHOTOGRAPHS = (data.astronaut, data.chelsea, data.coffee, data.rocket)  # each is a class


class Block(nn.Module):
    """The attributes have the names that the checkpoint uses."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = (
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.conv2, self.bn2 = (
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def pretrained() -> nn.Module:
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.relu, model.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        model.add_module(
            f"layer{stage}", nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
        )
    model.pool, model.flatten, model.fc = (
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


def as_batch(images: np.ndarray) -> Tensor:
    pixels = (images / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return torch.tensor(pixels).float().permute(0, 3, 1, 2).contiguous()


def random_crops(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    photos, labels, crops = [load() for load in PHOTOGRAPHS], np.arange(16) % len(PHOTOGRAPHS), []
    for label in labels:
        top, left = rng.integers(np.subtract(photos[label].shape[:2], 224))
        crops.append(photos[label][top : top + 224, left : left + 224])
    return as_batch(np.stack(crops)), torch.tensor(labels)


def fine_tune(
    model: nn.Module, batches: list[tuple[Tensor, Tensor]]
) -> tuple[np.ndarray, Tensor, float]:
    """The losses, the first step's gradient, and the seconds of the fastest step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    losses, gradients, seconds = [], [], []
    for images, labels in batches:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
        gradients = gradients or [parameter.grad.flatten() for parameter in model.parameters()]
    return np.array(losses), torch.cat(gradients), min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), pretrained()
    model.fc = nn.Linear(512, len(PHOTOGRAPHS))
    batches = [random_crops(rng) for _ in range(steps)]
    plain = fine_tune(copy.deepcopy(model), batches)
    with gradops.torch.enable():
        fast = fine_tune(model, batches)
    print(gradops.torch.report())
    for name, (losses, _, seconds) in {"PyTorch": plain, "gradops": fast}.items():
        print(f"{name}: {seconds:.2f} s a step, losses {losses.round(4)}")
    print(f"largest difference in the loss: {np.abs(plain[0] - fast[0]).max():.1e}")
    difference = (plain[1] - fast[1]).norm() / plain[1].norm()
    print(f"relative difference in the first gradient: {difference:.1e}")


if __name__ == "__main__":
    main()
