"""The usual way to extract features, which our speed is measured against.

Each feature reads each video again with OpenCV, resizes with PIL, and runs eager float32 PyTorch on all cores.
`weights DIR` writes VGG-16 and C3D checkpoints with the published layout and seeded random values.
"""

import argparse
import math
import subprocess
from collections import OrderedDict
from pathlib import Path

import cv2
import numpy as np
import torch
import torchvision
from PIL import Image
from torch import nn

FPS = 24
C3D_WIDTHS = {"1a": 64, "2a": 128, "3a": 256, "3b": 256, "4a": 512, "4b": 512, "5a": 512, "5b": 512}
C3D_WINDOW = 16
MFCC_COEFFICIENTS = 13
MFCC_STACK = 20


def c3d() -> nn.Module:
    pools = {"1a": nn.MaxPool3d((1, 2, 2)), "5b": nn.MaxPool3d(2, padding=(0, 1, 1))}
    pools |= dict.fromkeys(["2a", "3b", "4b"], nn.MaxPool3d(2))
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    in_channels = 3
    for name, width in C3D_WIDTHS.items():
        convolution = nn.Conv3d(in_channels, width, 3, padding=1)
        block = OrderedDict(conv=convolution, relu=nn.ReLU(inplace=True), pool=pools.get(name, nn.Identity()))
        layers[f"conv{name}"] = nn.Sequential(block)
        in_channels = width
    layers.update(
        flatten=nn.Flatten(), fc6=nn.Linear(8192, 4096), relu=nn.ReLU(inplace=True), fc7=nn.Linear(4096, 4096)
    )
    return nn.Sequential(layers)


def write_weights(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    networks = {"vgg16": torchvision.models.vgg16(init_weights=False), "c3d": c3d()}
    for name, network in networks.items():
        state = {}
        for key, tensor in network.state_dict().items():
            deviation = math.sqrt(2 / tensor[0].numel()) if tensor.ndim > 1 else 0.05
            state[key] = torch.randn_like(tensor) * deviation
        torch.save(state, folder / f"{name}.pth")


def load_network(feature: str, weights: Path) -> nn.Module:
    if feature == "vgg16":
        network = torchvision.models.vgg16()
        network.load_state_dict(torch.load(weights / "vgg16.pth", weights_only=True))
        del network.classifier[5:]
    elif feature == "c3d":
        network = c3d()
        network.load_state_dict(torch.load(weights / "c3d.pth", weights_only=True))
        del network[-1]
    else:
        import timm

        network = timm.create_model(feature, pretrained=True, num_classes=0)
    return network.eval()


def read_frames(video: Path, size: tuple[int, int]) -> np.ndarray:
    """At 24 fps, resized to (width, height)."""
    reader = cv2.VideoCapture(str(video))
    frames = []
    decoded = 0
    while (frame := reader.read()[1]) is not None:
        decoded += 1
        shown_until = decoded / reader.get(cv2.CAP_PROP_FPS) - 0.001
        while len(frames) < shown_until * FPS:
            rgb = Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
            frames.append(np.asarray(rgb.resize(size, Image.Resampling.BILINEAR)))
    return np.stack(frames)


def mfcc_rows(video: Path) -> np.ndarray:
    import librosa

    command = ["ffmpeg", "-v", "error", "-i", video, "-f", "f32le", "-ar", "16000", "-ac", "1", "-"]
    samples = np.frombuffer(subprocess.check_output(command), "<f4")
    cepstra = librosa.feature.mfcc(y=samples, sr=16000, n_mfcc=MFCC_COEFFICIENTS, n_mels=40, n_fft=800, hop_length=400)
    rows = cepstra.shape[1] // MFCC_STACK
    return cepstra[:, : rows * MFCC_STACK].T.reshape(rows, MFCC_STACK * MFCC_COEFFICIENTS)


def network_rows(feature: str, network: nn.Module, video: Path, batch_size: int) -> np.ndarray:
    if feature == "c3d":
        frames = read_frames(video, (171, 128))[:, 8:-8, 29:-30]
        padding = [(0, -len(frames) % C3D_WINDOW), (0, 0), (0, 0), (0, 0)]
        inputs = np.pad(frames, padding, "edge").reshape(-1, C3D_WINDOW, 112, 112, 3)
        mean = torch.tensor([104.0, 117.0, 128.0])
        std = torch.ones(3)
    else:
        inputs = read_frames(video, (224, 224))
        mean = 255 * torch.tensor([0.485, 0.456, 0.406])
        std = 255 * torch.tensor([0.229, 0.224, 0.225])
    with torch.inference_mode():
        batches = torch.from_numpy(inputs).split(batch_size)
        return torch.cat([network(((batch - mean) / std).movedim(-1, 1).contiguous()) for batch in batches]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["weights", "run"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--features", default="vgg16,c3d,mfcc")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--out", type=Path, default=Path("usual-way"))
    parser.add_argument("--batch", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.action == "weights":
        write_weights(arguments.paths[0])
        return
    for feature in arguments.features.split(","):
        network = None if feature == "mfcc" else load_network(feature, arguments.weights)
        folder = arguments.out / feature
        folder.mkdir(parents=True, exist_ok=True)
        for video in arguments.paths:
            rows = mfcc_rows(video) if network is None else network_rows(feature, network, video, arguments.batch)
            np.save(folder / video.stem, rows)


if __name__ == "__main__":
    main()
