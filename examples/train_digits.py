"""Trains a small convolutional network on scikit-learn's digits, with NumPy and gradops alone.

Twice: pad, conv 3x3, batch norm, ReLU. Then max pool 2x2, and a linear layer.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import gradops

Arrays = dict[str, np.ndarray]
LAYERS = ("first", "second")


def initial_parameters(rng: np.random.Generator) -> Arrays:
    parameters = {}
    for name, shape in {
        "first": (32, 1, 3, 3),
        "second": (64, 32, 3, 3),
        "head": (10, 1024),
    }.items():
        scale = (2 / np.prod(shape[1:]).item()) ** 0.5
        parameters[name] = scale * rng.standard_normal(shape, np.float32)
        parameters[f"{name} bias"] = np.zeros(shape[0], np.float32)
        if name in LAYERS:
            parameters[f"{name} gain"] = np.ones(shape[0], np.float32)
    return parameters


def forward(
    parameters: Arrays, images: np.ndarray, statistics: Arrays
) -> tuple[np.ndarray, Arrays]:
    """The logits, and what the backward pass needs. Without statistics, the batch gives them."""
    saved, x = {}, images
    for name in LAYERS:
        saved[f"{name} input"] = gradops.replication_pad2d(x, 1)
        saved[f"{name} raw"] = gradops.conv(saved[f"{name} input"], parameters[name])
        x, saved[f"{name} mean"], saved[f"{name} var"] = gradops.batch_norm(
            saved[f"{name} raw"],
            parameters[f"{name} gain"],
            parameters[f"{name} bias"],
            mean=statistics.get(f"{name} mean"),
            var=statistics.get(f"{name} var"),
        )
        saved[name] = x = np.maximum(x, 0)
    pooled, saved["indices"] = gradops.max_pool2d(x, 2)
    saved["features"] = pooled.reshape(len(images), -1)
    logits = np.einsum("nf,cf->nc", saved["features"], parameters["head"])
    return logits + parameters["head bias"], saved


def backward(parameters: Arrays, saved: Arrays, grad_logits: np.ndarray) -> Arrays:
    gradients = {
        "head": np.einsum("nc,nf->cf", grad_logits, saved["features"]),
        "head bias": grad_logits.sum(0),
    }
    grad = np.einsum("nc,cf->nf", grad_logits, parameters["head"]).reshape(saved["indices"].shape)
    grad = gradops.max_pool2d_backward(grad, saved["indices"], saved["second"])
    for name in reversed(LAYERS):
        grad *= saved[name] > 0
        raw, mean, var, padded = (
            saved[f"{name} {part}"] for part in ("raw", "mean", "var", "input")
        )
        grad, gradients[f"{name} gain"], gradients[f"{name} bias"] = gradops.batch_norm_backward(
            grad, raw, mean, var, parameters[f"{name} gain"]
        )
        gradients[name] = gradops.conv_backward_weights(grad, padded, 3)
        if name == "second":
            grad = gradops.conv_backward_input(grad, parameters[name], padded.shape)
            grad = gradops.replication_pad2d_backward(grad, saved["first"], 1)
    return gradients


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean loss and its gradient."""
    chances = np.exp(logits - logits.max(1, keepdims=True))
    chances /= chances.sum(1, keepdims=True)
    truth = np.eye(10, dtype=np.float32)[labels]
    return -np.log((chances * truth).sum(1)).mean(), (chances - truth) / len(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="train_digits.png")
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()

    rng, digits = np.random.default_rng(0), load_digits()
    images = (digits.images[:, None] / 16 - 0.3).astype(np.float32)
    held_out, training = np.split(rng.permutation(len(images)), [len(images) // 4])
    parameters = initial_parameters(rng)
    velocities = {name: np.zeros_like(value) for name, value in parameters.items()}
    averages: Arrays = {}  # of the batches' statistics
    losses = []
    for epoch in trange(arguments.epochs, desc="training", disable=None):
        for batch in np.array_split(rng.permutation(training), len(training) // 32):
            logits, saved = forward(parameters, images[batch], {})
            for name in [key for key in saved if key.endswith(("mean", "var"))]:
                averages[name] = 0.9 * averages.get(name, saved[name]) + 0.1 * saved[name]
            loss, grad_logits = cross_entropy(logits, digits.target[batch])
            losses.append(loss)
            for name, gradient in backward(parameters, saved, grad_logits).items():
                velocities[name] = 0.9 * velocities[name] + gradient
                parameters[name] -= 0.02 * (1 - epoch / arguments.epochs) * velocities[name]

    guesses = forward(parameters, images[held_out], averages)[0].argmax(1)
    accuracy = (guesses == digits.target[held_out]).mean()
    print(f"accuracy on {len(held_out)} held-out digits: {accuracy:.1%}")
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.semilogy(losses, linewidth=0.7)
    axes.set(xlabel="step", ylabel="cross-entropy of the batch", title="Training on digits")
    figure.savefig(arguments.picture)
    print(f"saved {arguments.picture}")


if __name__ == "__main__":
    main()
