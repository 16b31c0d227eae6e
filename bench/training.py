"""One whole training step of a model from transformers, MONAI or diffusers."""

import resource
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple


class Model(NamedTuple):
    kind: str
    input_shape: tuple[int, ...]
    package: str
    make: Callable[[Any], Any]  # from that package


def resnet(library: Any, **options: Any) -> Any:
    return library.ResNetForImageClassification(library.ResNetConfig(num_labels=1000, **options))


def voxelmorph(library: Any) -> Any:
    """It takes its two volumes as the channels of one input."""
    network = library.VoxelMorph()
    network.register_forward_pre_hook(lambda _, inputs: inputs[0].split(1, 1))
    return network


RESNET_18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
VAE = {
    "down_block_types": ["DownEncoderBlock2D"] * 3,
    "up_block_types": ["UpDecoderBlock2D"] * 3,
    "block_out_channels": [64, 128, 256],
}
EFFICIENTNET_B0 = {
    "width_coefficient": 1.0,
    "depth_coefficient": 1.0,
    "image_size": 224,
    "hidden_dim": 1280,
    "dropout_rate": 0.0,  # its mask would depend on the memory order
    "drop_connect_rate": 0.0,
}
REGNET_Y_400MF = {"hidden_sizes": [48, 104, 208, 440], "depths": [1, 3, 6, 6], "groups_width": 8}
SEGFORMER_B0 = {"num_labels": 19, "classifier_dropout_prob": 0.0, "drop_path_rate": 0.0}
VIT_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
IMAGES, MONAI = (8, 3, 224, 224), "monai.networks.nets"
MODELS = {
    "ResNet-18": Model("classifier", IMAGES, "transformers", lambda m: resnet(m, **RESNET_18)),
    "ResNet-50": Model("classifier", IMAGES, "transformers", resnet),
    "MobileNetV2": Model(
        "classifier",
        IMAGES,
        "transformers",
        lambda m: m.MobileNetV2ForImageClassification(
            m.MobileNetV2Config(num_labels=1000, tf_padding=False, classifier_dropout_prob=0)
        ),
    ),
    "DenseNet-121": Model("classifier", IMAGES, MONAI, lambda m: m.DenseNet121(2, 3, 1000)),
    "EfficientNet-B0": Model(
        "modern",
        IMAGES,
        "transformers",
        lambda m: m.EfficientNetForImageClassification(
            m.EfficientNetConfig(num_labels=1000, **EFFICIENTNET_B0)
        ),
    ),
    "RegNetY": Model(
        "modern",
        IMAGES,
        "transformers",
        lambda m: m.RegNetForImageClassification(m.RegNetConfig(num_labels=1000, **REGNET_Y_400MF)),
    ),
    "ConvNeXt-T": Model(
        "modern",
        IMAGES,
        "transformers",
        lambda m: m.ConvNextForImageClassification(m.ConvNextConfig(num_labels=1000)),
    ),
    "ViT-S": Model(
        "modern",
        IMAGES,
        "transformers",
        lambda m: m.ViTForImageClassification(m.ViTConfig(num_labels=1000, **VIT_SMALL)),
    ),
    "U-Net, 2-D": Model(
        "dense",
        (2, 3, 128, 128),
        MONAI,
        lambda m: m.BasicUNet(2, 3, 2, (64, 64, 128, 256, 512, 64)),
    ),
    "U-Net, 3-D": Model("dense", (1, 1, 48, 48, 48), MONAI, lambda m: m.BasicUNet(3, 1, 2)),
    "SegResNet": Model("dense", (1, 4, 48, 48, 48), MONAI, lambda m: m.SegResNet(3, 16, 4, 3)),
    "VAE": Model("dense", (4, 3, 64, 64), "diffusers", lambda m: m.AutoencoderKL(**VAE)),
    "HiFi-GAN": Model(
        "dense",
        (2, 32, 80),
        "transformers",
        lambda m: m.SpeechT5HifiGan(m.SpeechT5HifiGanConfig(initializer_range=0.03)),
    ),
    "U-Net, bilinear": Model(
        "resampling",
        (2, 3, 256, 256),
        MONAI,
        lambda m: m.BasicUNet(2, 3, 2, upsample="nontrainable"),
    ),
    "SegFormer-B0": Model(
        "resampling",
        (2, 3, 256, 256),
        "transformers",
        lambda m: m.SegformerForSemanticSegmentation(m.SegformerConfig(**SEGFORMER_B0)),
    ),
    "VoxelMorph": Model("resampling", (1, 2, 64, 64, 64), MONAI, voxelmorph),
}


def load(library: str, name: str, batch: int | None = None) -> tuple[Any, Any]:
    """A network and its input. A library whose name ends in "last" runs channels-last."""
    import torch

    model = MODELS[name]
    package = import_module(model.package)
    torch.manual_seed(0)
    network, input = model.make(package).train(), torch.randn(model.input_shape)[:batch]
    for module in network.modules():  # transformers starts some so small that all values die out
        if isinstance(module, torch.nn.BatchNorm2d):
            module.reset_parameters()
    if library.endswith("last") and input.ndim > 3:
        order = torch.channels_last if input.ndim == 4 else torch.channels_last_3d
        network, input = network.to(memory_format=order), input.to(memory_format=order)
    if library.startswith("gradops"):
        import_module("gradops.torch").enable()
    return network, input


def for_inference(library: str, name: str) -> tuple[Any, Any]:
    """As load, at batch 1."""
    import torch

    network, input = load(library, name, batch=1)
    # Batch norms take their statistics from the input. Fresh ones would let the values die out.
    for module in network.eval().modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    network(input)
    return network.eval(), input


def infer(library: str, name: str) -> Callable[[], Any]:
    """One forward pass at batch 1."""
    import torch

    network, input = for_inference(library, name)

    def run() -> Any:
        with torch.inference_mode():
            output = network(input)
        return output if isinstance(output, torch.Tensor) else output[0]

    return run


def step(
    library: str, name: str, compiled: bool = False, bfloat16: bool = False
) -> Callable[[], Any]:
    """Forward, backward and SGD."""
    import torch

    network, input = load(library, name)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-6, momentum=0.9)
    forward = torch.compile(network) if compiled else network

    def run() -> Any:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            output = forward(input)
        loss = (output if isinstance(output, torch.Tensor) else output[0]).float().square().mean()
        loss.backward()
        optimizer.step()
        return loss, torch.stack([p.grad.norm() for p in network.parameters()][-2:])

    return run


def peak_bytes(library: str, name: str) -> int:
    """Of a fresh process that takes three steps."""
    run = step(library, name)
    for _ in range(3):
        run()
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def tiny_call(library: str, dtype: str) -> Callable[[], Any]:
    """A hundred of them. gradops runs float32, and passes int64 on."""
    import torch

    x, w = (torch.ones(shape, dtype=getattr(torch, dtype)) for shape in [(1, 1, 3), (1, 1, 3)])
    if library == "gradops":
        import_module("gradops.torch").enable()
    return lambda: [torch.conv1d(x, w) for _ in range(100)][0]  # noqa: RUF015
