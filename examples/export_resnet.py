"""Writes what classify.c reads: a pretrained ResNet-18, its classes' names, and a photograph.

Needs scikit-image, huggingface_hub and safetensors. It downloads timm/resnet18.a1_in1k.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from skimage import data


def folded_layers() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each convolution's weight and bias, with its batch norm folded in, in the order of use."""
    stored = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    pairs = [("conv1", "bn1")]
    for block in (f"layer{stage}.{at}." for stage in (1, 2, 3, 4) for at in (0, 1)):
        names = [("conv1", "bn1"), ("downsample.0", "downsample.1"), ("conv2", "bn2")]
        pairs += [(block + c, block + n) for c, n in names if f"{block}{c}.weight" in stored]
    for conv, norm in pairs:
        scale = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
        bias = stored[f"{norm}.bias"] - scale * stored[f"{norm}.running_mean"]
        yield stored[f"{conv}.weight"] * scale[:, None, None, None], bias
    yield stored["fc.weight"][:, :, None, None], stored["fc.bias"]


def export(folder: Path) -> None:
    arrays = [array.ravel() for layer in folded_layers() for array in layer]
    np.concatenate(arrays, dtype=np.float32).tofile(folder / "resnet18.bin")
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())
    names = [config["id2label"][str(at)] for at in range(1000)]  # the same ImageNet classes
    (folder / "classes.txt").write_text("\n".join(names) + "\n")
    ImageOps.fit(Image.fromarray(data.chelsea()), (224, 224)).save(folder / "cat.ppm")


if __name__ == "__main__":
    export(Path())
    print("Wrote resnet18.bin, classes.txt and cat.ppm")
