"""Frames a second through hori2017's two networks on a GPU. Needs torch and NumPy alone: the weights are random."""

import argparse
import time

import torch
from torch import nn


def convolutional(dimensions: int, stages: list[list[int]], dense: list[int]) -> nn.Module:
    convolution, pool = (nn.Conv2d, nn.MaxPool2d) if dimensions == 2 else (nn.Conv3d, nn.MaxPool3d)
    layers, before = nn.Sequential(), 3
    for number, widths in enumerate(stages):
        for width in widths:
            layers += nn.Sequential(convolution(before, width, 3, padding=1), nn.ReLU(True))
            before = width
        layers.append(pool((1, 2, 2)) if (dimensions, number) == (3, 0) else pool(2, ceil_mode=True))
    layers.append(nn.Flatten())
    for before in dense:
        layers += nn.Sequential(nn.Linear(before, 4096), nn.ReLU(True))
    return layers.to(memory_format=torch.channels_last if dimensions == 2 else torch.channels_last_3d)


@torch.inference_mode()
def seconds_for_each_frame(network: nn.Module, shape: tuple[int, ...], fast: bool, device: str, repeats: int) -> float:
    """From pinned uint8 pictures to rows in the host's memory, as a worker does it."""
    batch = torch.randint(0, 256, shape, dtype=torch.uint8, pin_memory=device == "cuda")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = fast
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        with torch.autocast(device, torch.float16, enabled=fast):
            network(((batch.to(device, non_blocking=True) - 120.0) / 58).movedim(-1, 1)).float().cpu()
        times.append(time.perf_counter() - start)
    return min(times[1:]) / batch.shape[:-3].numel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--frames", type=int, default=256, help="in a batch")
    parser.add_argument("--repeats", type=int, default=10)
    given = parser.parse_args()
    vgg16 = convolutional(2, [[64] * 2, [128] * 2, [256] * 3, [512] * 3, [512] * 3], [25088, 4096]).to(given.device)
    c3d = convolutional(3, [[64], [128], [256] * 2, [512] * 2, [512] * 2], [8192]).to(given.device)
    for fast in (False, True) if given.device == "cuda" else (False,):
        shapes = {vgg16: (given.frames, 224, 224, 3), c3d: (max(1, given.frames // 16), 16, 112, 112, 3)}
        each = [
            seconds_for_each_frame(network, shape, fast, given.device, given.repeats)
            for network, shape in shapes.items()
        ]
        print(
            f"{'fast' if fast else 'exact'}: VGG-16 {1 / each[0]:.0f}, C3D {1 / each[1]:.0f},"
            f" both {1 / sum(each):.0f} frames/s"
        )
