"""Registers two photographs, with NumPy and gradops alone.

They are a stereo pair from the Middlebury data set, which scikit-image carries. A displacement
field says where each pixel of the left one lies in the right one. Adam descends on that field,
first on small copies of the photographs and then on larger ones.

    pip install matplotlib scikit-image tqdm
    python examples/register_photos.py [PICTURE]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from skimage import data
from tqdm import tqdm

import gradops

Array = NDArray[np.float32]
SHRINKS = [32, 16, 8, 4, 2]
STEPS = 100  # at each size
STIFFNESS = 0.2


def warp_grid(field: Array) -> Array:
    """Each pixel's own place plus its displacement, which both run from -1 to 1 across an image."""
    y, x = ((2 * np.arange(size, dtype=np.float32) + 1) / size - 1 for size in field.shape[2:])
    return np.stack(np.meshgrid(x, y), -1) + np.moveaxis(field, 1, -1)


def warp(image: Array, field: Array) -> Array:
    grid = warp_grid(gradops.resize(field, image.shape[2:]))
    return gradops.grid_sample(image, grid, padding="border")


def gradient_of(field: Array, moving: Array, fixed: Array) -> Array:
    """Of the images' mismatch, plus a penalty on a field that differs from its local mean."""
    grid = warp_grid(gradops.resize(field, fixed.shape[2:]))
    error = gradops.grid_sample(moving, grid, padding="border") - fixed
    robust = error / np.sqrt(error**2 + 1e-3)  # what only one photograph shows counts for less
    _, grad_grid = gradops.grid_sample_backward(
        robust, moving, grid, padding="border", input_grad=False
    )
    mismatch = gradops.resize_backward(np.moveaxis(grad_grid, -1, 1), field)
    roughness = field - gradops.avg_pool2d(field, 3, 1, 1, count_include_pad=False)
    return mismatch + np.float32(STIFFNESS * fixed.shape[3] ** 2) * roughness


def register(moving: Array, fixed: Array) -> Array:
    field = np.zeros((1, 2, 1, 1), np.float32)
    with tqdm(total=len(SHRINKS) * STEPS, unit="step") as progress:
        for shrink in SHRINKS:
            size = [cells // shrink for cells in fixed.shape[2:]]
            small = [gradops.resize(image, size, antialias=True) for image in (moving, fixed)]
            field = gradops.resize(field, [cells // 2 for cells in size])
            mean, square = np.zeros_like(field), np.zeros_like(field)
            for step in range(1, STEPS + 1):
                gradient = gradient_of(field, *small)
                mean += 0.1 * (gradient - mean)
                square += max(0.01, 1 / step) * (gradient**2 - square)
                field -= 0.2 / size[1] * mean / (np.sqrt(square) + 1e-8)
                progress.update()
    return field


def draw(pictures: dict[str, Array], path: str) -> None:
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 2), pictures.items(), strict=True):
        axes.imshow(np.moveaxis(image[0], 0, -1).clip(0, 1))
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description="Registers a stereo pair of photographs.")
    parser.add_argument("picture", nargs="?", default="registered.png", help="where to draw")
    path = parser.parse_args().picture
    left, right, _ = data.stereo_motorcycle()
    fixed, moving = (np.moveaxis(photo, -1, 0)[None] / np.float32(255) for photo in (left, right))
    warped = warp(moving, register(moving, fixed))
    before, after = (np.abs(image - fixed).mean() for image in (moving, warped))
    print(f"Mean difference before: {before:.3f}, after: {after:.3f}\nDrew {path}")
    draw(
        {
            "Both photographs, overlaid": (fixed + moving) / 2,
            "After registration": (fixed + warped) / 2,
        },
        path,
    )


if __name__ == "__main__":
    main()
