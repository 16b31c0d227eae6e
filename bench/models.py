"""The models whose training step is timed."""

from torch import Tensor, nn


def stack() -> nn.Module:
    return nn.Sequential(
        *(layer for _ in range(6) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()))
    )


def normalized(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            normalized(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            normalized(outputs, outputs, 3, 1),
        )
        self.skip = nn.Identity() if stride == 1 else normalized(inputs, outputs, 1, stride)

    def forward(self, input: Tensor) -> Tensor:
        return self.body(input).add_(self.skip(input)).relu_()


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        normalized(3, 64, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *map(Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )


class ConvNextBlock(nn.Module):
    def __init__(self, width: int = 96) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mixer = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, input: Tensor) -> Tensor:
        return input + self.mixer(self.depthwise(input).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
