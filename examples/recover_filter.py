"""Blurs a photograph with a filter, then learns the filter back by gradient descent."""

import argparse
import time
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from scipy import fft, signal
from skimage import data
from tqdm import trange

import gradops

SIZE = 9
Pass = Callable[[np.ndarray, np.ndarray], np.ndarray]


def shaky_blur() -> np.ndarray:
    """A curved streak, as a moving camera leaves. It has no symmetry to hide a flipped axis."""
    y, x = np.mgrid[:SIZE, :SIZE] - SIZE // 2
    streak = np.exp(-((y - 0.25 * x**2 + 0.4 * x + 2) ** 2) / 1.2) * np.exp(-((x - 1) ** 2) / 12)
    return (streak / streak.sum()).astype(np.float32)[None, None]


def blur(input: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return gradops.conv(input, weight, algorithm="auto")


def filter_gradient(input: np.ndarray, grad_output: np.ndarray) -> np.ndarray:
    return gradops.conv_backward_weights(grad_output, input, SIZE)


def correlate_with_scipy(input: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Either pass, on as many threads."""
    with fft.set_workers(gradops.info().max_threads):
        return signal.fftconvolve(input[0, 0], np.flip(other[0, 0]), "valid")[None, None]


def learn(
    photo: np.ndarray, blurred: np.ndarray, steps: int, conv: Pass, gradient_of: Pass
) -> np.ndarray:
    # Neighbouring pixels are nearly equal, which makes descent crawl. The same filter takes the
    # photograph's edges to the blurred one's, so it is fitted on those.
    edges = np.array([[[[0, -0.5], [-0.5, 1]]]], np.float32)
    input, target = conv(photo, edges), conv(blurred, edges)

    learned, residual = np.zeros((1, 1, SIZE, SIZE), np.float32), -target
    for _ in trange(steps, desc="learning", disable=None):
        gradient = gradient_of(input, residual)
        change = conv(input, gradient)
        rate = np.square(gradient).sum() / np.square(change).sum()  # the best along this line
        learned -= rate * gradient
        residual = conv(input, learned) - target
    return learned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="recover_filter.png")
    parser.add_argument("--steps", type=int, default=150)
    arguments = parser.parse_args()

    photo = data.camera().astype(np.float32)[None, None] / 255
    true = shaky_blur()
    blurred = gradops.conv(photo, true)
    start = time.perf_counter()
    learned = learn(photo, blurred, arguments.steps, blur, filter_gradient)
    middle = time.perf_counter()
    theirs = learn(photo, blurred, arguments.steps, correlate_with_scipy, correlate_with_scipy)
    end = time.perf_counter()

    info = gradops.info()
    print(f"instruction set: {info.isa}, threads: {info.max_threads}")
    ours, scipys = (np.abs(fit - true).max() / true.max() for fit in (learned, theirs))
    print(f"error left: {ours:.1e} of the largest tap; with SciPy: {scipys:.1e}")
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    panels = {
        "photograph": photo,
        "blurred": blurred,
        "true filter": true,
        "learned filter": learned,
    }
    for axes, (title, image) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        style = {"vmin": 0, "vmax": true.max()} if "filter" in title else {"cmap": "gray"}
        axes.imshow(image[0, 0], **style)
        axes.set_title(title)
        axes.axis("off")
    figure.savefig(arguments.picture)
    print(f"saved {arguments.picture}")
    print(f"the fit took {middle - start:.2f} s, and the same fit with SciPy {end - middle:.2f} s")


if __name__ == "__main__":
    main()
