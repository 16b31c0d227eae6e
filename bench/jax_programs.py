"""JAX programs, with `gradops.jax.enable()` and without."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np


def _norm(x: Any) -> Any:
    from flax import linen as nn

    return nn.BatchNorm(use_running_average=False)(x)


def _conv(x: Any, features: int, taps: int = 3, stride: int = 1, groups: int = 1) -> Any:
    from flax import linen as nn

    kernel = (taps,) * (x.ndim - 2)
    return _norm(nn.Conv(features, kernel, stride, feature_group_count=groups, use_bias=False)(x))


def _stages(x: Any, widths: tuple[int, ...], depth: int) -> Any:
    from flax import linen as nn

    for width in widths:
        for _ in range(depth):
            stride = 1 if width == x.shape[-1] else 2
            shortcut = x if stride == 1 else _conv(x, width, 1, stride)
            x = nn.relu(shortcut + _conv(nn.relu(_conv(x, width, 3, stride)), width))
    return x


def resnet_20(x: Any) -> Any:
    from flax import linen as nn

    return _stages(nn.relu(_conv(x, 16)), (16, 32, 64), 3)


def resnet_18(x: Any) -> Any:
    from flax import linen as nn

    x = nn.max_pool(nn.relu(_conv(x, 64, 7, 2)), (3, 3), (2, 2), "SAME")
    return _stages(x, (64, 128, 256, 512), 2)


def mobilenet_v2(x: Any) -> Any:
    from flax import linen as nn

    x = _conv(nn.relu6(_conv(nn.relu6(_conv(x, 32, 3, 2)), 32, groups=32)), 16, 1)
    for width, depth, first_stride in [
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ]:
        for stride in [first_stride] + [1] * (depth - 1):
            wide = 6 * x.shape[-1]
            y = _conv(nn.relu6(_conv(nn.relu6(_conv(x, wide, 1)), wide, 3, stride, wide)), width, 1)
            x = x + y if x.shape == y.shape else y
    return nn.relu6(_conv(x, 1280, 1))


def volumes(x: Any) -> Any:
    from flax import linen as nn

    x = _stages(nn.relu(_conv(x, 16)), (16, 32, 64), 1)
    return nn.ConvTranspose(16, (2, 2, 2), (2, 2, 2))(x)


MODELS = {
    "CIFAR ResNet-20": (resnet_20, (64, 32, 32, 3)),
    "ResNet-18": (resnet_18, (8, 224, 224, 3)),
    "MobileNetV2": (mobilenet_v2, (8, 224, 224, 3)),
    "3-D network": (volumes, (2, 32, 32, 32, 1)),
}


def gradient(library: str, name: str) -> Callable[[], Any]:
    import jax
    from flax import linen as nn

    features, shape = MODELS[name]

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x: Any) -> Any:
            return nn.Dense(10)(features(x).mean(range(1, x.ndim - 1)))

    def loss(parameters: Any, x: Any) -> Any:
        logits, _ = Model().apply({**variables, "params": parameters}, x, mutable="batch_stats")
        return (logits**2).mean()

    x = jax.random.normal(jax.random.key(0), shape)
    variables = jax.jit(Model().init)(jax.random.key(1), x)
    if library == "gradops":
        import_module("gradops.jax").enable()
    step = partial(jax.jit(jax.value_and_grad(loss)), variables["params"], x)

    def run() -> Any:
        value, gradients = jax.block_until_ready(step())
        return value, gradients["Conv_0"]["kernel"], gradients["Dense_0"]["kernel"]

    return run


def keras_mnist(library: str) -> Callable[[], Any]:
    """A training step of Keras's example network, at its batch size. It is run without learning."""
    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    from keras import layers

    if library == "gradops":
        import_module("gradops.jax").enable()
    keras.utils.set_random_seed(0)
    stages = [
        layer
        for width in (32, 64)
        for layer in (layers.Conv2D(width, 3, activation="relu"), layers.MaxPooling2D(2))
    ]
    head = [layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, activation="softmax")]
    model = keras.Sequential([keras.Input((28, 28, 1)), *stages, *head])
    model.compile(keras.optimizers.Adam(1e-12), "sparse_categorical_crossentropy")
    rng = np.random.default_rng(0)
    images = np.maximum(rng.standard_normal((128, 28, 28, 1), np.float32) - 1, 0)
    labels = rng.integers(10, size=128)
    return lambda: np.float32([model.train_on_batch(images, labels)])


def tiny_loop(library: str, shape: tuple[int, ...], taps: int) -> Callable[[], Any]:
    """Two hundred convolutions, one after the other, in one program."""
    import jax

    if library == "gradops":
        import_module("gradops.jax").enable()
    rng, axes = np.random.default_rng(0), len(shape) - 2
    x = rng.standard_normal(shape, np.float32)
    w = (
        rng.standard_normal((shape[1], shape[1], *[taps] * axes), np.float32)
        / shape[1]
        / taps**axes
    )

    def step(x: Any, _: Any) -> Any:
        return jax.numpy.tanh(jax.lax.conv(x, w, [1] * axes, "SAME") + 1), None

    loop = jax.jit(lambda x: jax.lax.scan(step, x, None, 200)[0])
    return lambda: loop(x).block_until_ready()
