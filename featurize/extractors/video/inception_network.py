"""The inflated Inception-v1 of Carreira and Zisserman (2017), with the tensor names of pytorch-i3d's files."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional

Triple = tuple[int, int, int]
# The widths of b0, b1a, b1b, b2a, b2b and b3b.
BLOCKS = {
    "3b": (64, 96, 128, 16, 32, 32),
    "3c": (128, 128, 192, 32, 96, 64),
    "4b": (192, 96, 208, 16, 48, 64),
    "4c": (160, 112, 224, 24, 64, 64),
    "4d": (128, 128, 256, 24, 64, 64),
    "4e": (112, 144, 288, 32, 64, 64),
    "4f": (256, 160, 320, 32, 128, 128),
    "5b": (256, 160, 320, 32, 128, 128),
    "5c": (384, 192, 384, 48, 128, 128),
}
POOL_AFTER = {"3c": 3, "4f": 2}


def pad_same(x: torch.Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> torch.Tensor:
    """TensorFlow's SAME padding, which puts the smaller half first."""
    totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(x.shape[2:], kernel, stride)]
    return functional.pad(x, [half for total in reversed(totals) for half in (total // 2, total - total // 2)])


class Pool(nn.Module):
    def __init__(self, kernel: Triple, stride: Triple) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.max_pool3d(pad_same(x, self.kernel, self.stride), self.kernel, self.stride)


class Unit(nn.Module):
    def __init__(self, before: int, width: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv3d = nn.Conv3d(before, width, kernel, stride, padding=kernel // 2 * (stride == 1), bias=False)
        self.bn = nn.BatchNorm3d(width, eps=0.001)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.conv3d.stride[0] > 1:
            x = pad_same(x, self.conv3d.kernel_size, self.conv3d.stride)
        return functional.relu(self.bn(self.conv3d(x)), inplace=True)


class Mixed(nn.Module):
    def __init__(self, before: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.b0 = Unit(before, widths[0])
        self.b1a, self.b1b = Unit(before, widths[1]), Unit(widths[1], widths[2], 3)
        self.b2a, self.b2b = Unit(before, widths[3]), Unit(widths[3], widths[4], 3)
        self.b3a, self.b3b = Pool((3, 3, 3), (1, 1, 1)), Unit(before, widths[5])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.b0(x), self.b1b(self.b1a(x)), self.b2b(self.b2a(x)), self.b3b(self.b3a(x))], 1)


class Inception(nn.Module):
    """(batch, 3, T, 224, 224) to (batch, T / 8, 1024): Mixed_5c, averaged over space as VATEX's features are."""

    def __init__(self, classes: int | None, one_row: bool) -> None:
        super().__init__()
        layers: dict[str, nn.Module] = {
            "Conv3d_1a_7x7": Unit(3, 64, 7, 2),
            "pool_1": Pool((1, 3, 3), (1, 2, 2)),
            "Conv3d_2b_1x1": Unit(64, 64),
            "Conv3d_2c_3x3": Unit(64, 192, 3),
            "pool_2": Pool((1, 3, 3), (1, 2, 2)),
        }
        before = 192
        for name, widths in BLOCKS.items():
            layers[f"Mixed_{name}"], before = (
                Mixed(before, widths),
                widths[0] + widths[2] + widths[4] + widths[5],
            )
            if size := POOL_AFTER.get(name):
                layers[f"pool_{name}"] = Pool((size, size, size), (2, 2, 2))
        if classes:
            layers["logits"] = nn.Sequential(OrderedDict(conv3d=nn.Conv3d(before, classes, 1)))
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.one_row = one_row or bool(classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.children():
            x = layer(x)
        return x.mean((2, 3, 4)) if self.one_row else x.mean((3, 4)).transpose(1, 2)
