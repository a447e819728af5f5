"""Small networks with every kind of layer that the kernels run, and plain PyTorch as their reference."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from featurize import Runtime
from featurize.engines.runtime import IMAGENET, EngineUse, NetworkSpec
from featurize.engines.target import Target

needs_kernels = pytest.mark.skipif(not Target.host().usable, reason="this processor has no vector multiply-add")
needs_avx2 = pytest.mark.skipif("+avx2" not in Target.host().features, reason="this processor has no AVX2")
EXACT_KERNELS = EngineUse("kernels", "exact")
TINY_SHAPE = (12, 12, 3)


class Residual(nn.Module):
    def __init__(self, in_channels, out_channels, stride=1):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
            nn.Conv2d(out_channels, out_channels, 3, padding=1),
        )
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(in_channels, out_channels, 1, stride)
        self.relu = nn.ReLU()

    def forward(self, maps):
        return self.relu(self.body(maps) + self.shortcut(maps))


def network_2d():
    return nn.Sequential(
        nn.Conv2d(3, 64, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        Residual(64, 64),
        nn.MaxPool2d(3, stride=1, padding=1),
        Residual(64, 128, stride=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 64),
    )


def network_3d():
    return nn.Sequential(
        nn.Conv3d(3, 64, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(64, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool3d(2),
        nn.Conv3d(64, 64, (1, 3, 3), padding=(0, 1, 1)),
        nn.Conv3d(64, 64, (3, 1, 1), padding=(1, 0, 0)),
        nn.MaxPool3d(2, ceil_mode=True),
        nn.Flatten(),
        nn.Linear(64 * 2 * 3 * 4, 64),
        nn.ReLU(),
    )


class Branches(nn.Module):
    """Widths that fill no vector, a join, a gate, a pool over zeros, and padding that depends on the input's size."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv3d(3, 20, (3, 5, 5), stride=(1, 2, 2))
        self.of_some_frames = nn.Conv3d(3, 5, (1, 3, 3), stride=(1, 2, 2), padding=(0, 1, 1))
        self.wide = nn.Conv3d(20, 45, 3, padding=1)
        self.each_channel = nn.Conv3d(20, 20, 3, padding=1, groups=20)
        self.gate = nn.Conv3d(20, 20, 1)
        self.norm = nn.BatchNorm3d(90)
        self.last = nn.Conv3d(90, 24, 1)

    def forward(self, frames):
        uneven = frames.shape[-1] % 2
        maps = self.stem(functional.pad(frames, (1 + uneven, 2, 1, 2, 1, 1)))
        gated = functional.silu(self.each_channel(maps) * self.gate(maps.mean((2, 3, 4), keepdim=True)).sigmoid())
        pooled = functional.max_pool3d(functional.pad(maps, (1,) * 6), 3, stride=1)
        shuffled = self.of_some_frames(frames[:, :, [1, 0, 3, 3]])
        joined = torch.cat([self.wide(maps).relu(), gated + maps, pooled, shuffled], 1)
        halved = functional.avg_pool3d(self.last(self.norm(joined).relu_()), (2, 2, 1))
        return halved.mean((3, 4)).transpose(1, 2)


CONVOLUTIONAL = pytest.mark.parametrize(
    ("build", "shape"),
    [(network_2d, (75, 92, 3)), (network_3d, (6, 10, 14, 3)), (Branches, (4, 12, 15, 3))],
    ids=["2d", "3d", "branches"],
)


def load(build, shape=TINY_SHAPE, normalization=IMAGENET, key="key", **settings):
    """The network's function, and how it runs."""
    runtime = Runtime(**settings)
    compute = runtime.load(NetworkSpec(build, key, shape, normalization))
    (use,) = runtime.used
    return compute, use


def tiny_network(activation=nn.ReLU):
    """Quick to compile."""
    layers = [nn.Conv2d(3, 64, 1), activation(), nn.Conv2d(64, 64, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return seeded(lambda: nn.Sequential(*layers))


def seeded(build):
    """The network that `build` makes, with the same weights each time."""
    network = build().eval()
    generator = torch.Generator().manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5, generator)
        elif isinstance(layer, nn.Conv2d | nn.Conv3d | nn.Linear):
            bound = layer.weight[0].numel() ** -0.5
            for tensor in layer.parameters():
                nn.init.uniform_(tensor, -bound, bound, generator)
    return network


def plain(network, batch, normalization=IMAGENET):
    """The network's rows for uint8 pictures, with none of our code."""
    pixels = torch.from_numpy(batch[..., ::-1].copy() if normalization.bgr else batch)
    inputs = (pixels - torch.tensor(normalization.mean)) / torch.tensor(normalization.std)
    with torch.no_grad():
        return network(inputs.movedim(-1, 1).contiguous()).numpy()


def pictures(count, shape, seed=1):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def assert_close(ours, theirs, tolerance=1e-4):
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()
