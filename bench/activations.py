"""What the convolutions of a pretrained ResNet-50 are given, on crops of photographs."""

import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from bench.layers import Layer, read_layers
from bench.native import BUILD

FOLDER = BUILD / "activations"  # 0.7 GB
PHOTOGRAPHS = "astronaut", "chelsea", "coffee", "rocket"  # that come with scikit-image


def record() -> None:
    import torch
    from skimage import data
    from transformers import ResNetForImageClassification

    layers = {(x.input_shape, x.weight_shape, x.stride): x for x in read_layers("layers.csv")}
    seen: Counter[str] = Counter()

    def save(module: Any, inputs: Any) -> None:
        name = layers[inputs[0].shape, module.weight.shape, module.stride].name
        np.save(FOLDER / f"{name}.{seen[name]}.npy", inputs[0].contiguous().numpy())
        seen[name] += 1

    rng, crops = np.random.default_rng(0), []
    for photograph in [getattr(data, name)() for name in PHOTOGRAPHS] * 4:
        top, left = (rng.integers(size - 224) for size in photograph.shape[:2])
        crops.append(photograph[top : top + 224, left : left + 224] / 255)
    images = (np.stack(crops) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_pre_hook(save)
    FOLDER.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        model(torch.from_numpy(images).float().permute(0, 3, 1, 2))


def prepare() -> None:
    """In a process of its own, which takes PyTorch's threads with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(record).result()


def load(layer: Layer, occurrence: int) -> np.ndarray:
    return np.load(FOLDER / f"{layer.name}.{occurrence}.npy")
