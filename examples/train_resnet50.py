"""Fine-tunes ResNet-50 on photographs. It is an ordinary program, which knows nothing of gradops.

    python examples/train_resnet50.py
    python -m gradops.torch --compare examples/train_resnet50.py

Needs torch, scikit-image and transformers. It downloads microsoft/resnet-50.
"""

import argparse
import time

import numpy as np
import torch
from skimage import data
from transformers import AutoModelForImageClassification

PHOTOGRAPHS = (data.astronaut, data.chelsea, data.coffee, data.rocket)  # each is a class


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--batch", type=int, default=8)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    rng, photos = np.random.default_rng(0), [load() for load in PHOTOGRAPHS]
    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").train()
    model.classifier[1] = torch.nn.Linear(2048, len(photos))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    labels = torch.arange(arguments.batch) % len(photos)
    for step in range(arguments.steps):
        corners = [rng.integers(np.subtract(photos[label].shape[:2], 224)) for label in labels]
        crops = [
            photos[n][y : y + 224, x : x + 224] for n, (y, x) in zip(labels, corners, strict=True)
        ]
        images = (
            torch.tensor(np.stack(crops)).permute(0, 3, 1, 2).contiguous() / 255 - 0.45
        ) / 0.225

        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images).logits, labels)
        loss.backward()
        optimizer.step()
        print(f"step {step}, loss: {loss.item():.5f}, {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
