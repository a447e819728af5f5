"""Frames a second through hori2017's two networks on a GPU. Needs torch and NumPy alone: the weights are random."""

import argparse
import time

import torch
from torch import nn

VGG16_STAGES = [[64] * 2, [128] * 2, [256] * 3, [512] * 3, [512] * 3]
C3D_STAGES = [[64], [128], [256] * 2, [512] * 2, [512] * 2]
C3D_WINDOW = 16
FC_WIDTH = 4096


def build(
    convolution: type[nn.Module], stages: list[list[int]], pools: list[nn.Module], fc_inputs: list[int]
) -> nn.Module:
    layers = nn.Sequential()
    in_channels = 3
    for widths, pool in zip(stages, pools):
        for width in widths:
            layers.extend([convolution(in_channels, width, 3, padding=1), nn.ReLU(inplace=True)])
            in_channels = width
        layers.append(pool)
    layers.append(nn.Flatten())
    for in_features in fc_inputs:
        layers.extend([nn.Linear(in_features, FC_WIDTH), nn.ReLU(inplace=True)])
    return layers


def build_vgg16() -> nn.Module:
    network = build(nn.Conv2d, VGG16_STAGES, [nn.MaxPool2d(2)] * 5, fc_inputs=[25088, FC_WIDTH])
    return network.to(memory_format=torch.channels_last)


def build_c3d() -> nn.Module:
    pools = [nn.MaxPool3d((1, 2, 2))] + [nn.MaxPool3d(2, ceil_mode=True)] * 4
    return build(nn.Conv3d, C3D_STAGES, pools, fc_inputs=[8192]).to(memory_format=torch.channels_last_3d)


@torch.inference_mode()
def seconds_per_frame(network: nn.Module, shape: tuple[int, ...], fast: bool, device: str, repeats: int) -> float:
    """From pinned uint8 pictures to rows in the host's memory, as a worker does it. The first run only warms up."""
    batch = torch.randint(0, 256, shape, dtype=torch.uint8, pin_memory=device == "cuda")
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        inputs = (batch.to(device, non_blocking=True) - 120.0) / 58
        with torch.autocast(device, torch.bfloat16, enabled=fast):
            network(inputs.movedim(-1, 1)).float().cpu()
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:]) / batch.shape[:-3].numel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--frames", type=int, default=256, help="in a batch")
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    device = arguments.device
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False

    vgg16 = build_vgg16().to(device)
    c3d = build_c3d().to(device)
    vgg16_shape = (arguments.frames, 224, 224, 3)
    c3d_shape = (max(1, arguments.frames // C3D_WINDOW), C3D_WINDOW, 112, 112, 3)
    precisions = ["exact", "fast"] if device == "cuda" else ["exact"]
    for precision in precisions:
        vgg16_seconds = seconds_per_frame(vgg16, vgg16_shape, precision == "fast", device, arguments.repeats)
        c3d_seconds = seconds_per_frame(c3d, c3d_shape, precision == "fast", device, arguments.repeats)
        both = 1 / (vgg16_seconds + c3d_seconds)
        print(f"{precision}: VGG-16 {1 / vgg16_seconds:.0f}, C3D {1 / c3d_seconds:.0f}, both {both:.0f} frames/s")


if __name__ == "__main__":
    main()
