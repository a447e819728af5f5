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


def c3d() -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    widths = [3, 64, 128, 256, 256, 512, 512, 512, 512]
    pools = {"1a": nn.MaxPool3d((1, 2, 2)), "5b": nn.MaxPool3d(2, padding=(0, 1, 1))}
    pools |= dict.fromkeys(["2a", "3b", "4b"], nn.MaxPool3d(2))
    for index, name in enumerate(["1a", "2a", "3a", "3b", "4a", "4b", "5a", "5b"]):
        convolution = nn.Conv3d(widths[index], widths[index + 1], 3, padding=1)
        block = OrderedDict(conv=convolution, relu=nn.ReLU(True), pool=pools.get(name, nn.Identity()))
        layers[f"conv{name}"] = nn.Sequential(block)
    layers.update(flatten=nn.Flatten(), fc6=nn.Linear(8192, 4096), relu=nn.ReLU(True), fc7=nn.Linear(4096, 4096))
    return nn.Sequential(layers)


def write_weights(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for name, network in {"vgg16": torchvision.models.vgg16(init_weights=False), "c3d": c3d()}.items():
        state = {
            key: torch.randn_like(value) * (math.sqrt(2 / value[0].numel()) if value.ndim > 1 else 0.05)
            for key, value in network.state_dict().items()
        }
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


def pictures(video: Path, size: tuple[int, int]) -> np.ndarray:
    reader, taken, seen = cv2.VideoCapture(str(video)), [], 0
    while (frame := reader.read()[1]) is not None:
        seen += 1
        while len(taken) < (seen / reader.get(cv2.CAP_PROP_FPS) - 0.001) * 24:
            rgb = Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
            taken.append(np.asarray(rgb.resize(size, Image.Resampling.BILINEAR)))
    return np.stack(taken)


def rows(feature: str, network: nn.Module | None, video: Path, batch: int) -> np.ndarray:
    if network is None:
        import librosa

        pcm = subprocess.check_output(
            ["ffmpeg", "-v", "error", "-i", video, *["-f", "f32le", "-ar", "16000", "-ac", "1", "-"]]
        )
        cepstra = librosa.feature.mfcc(
            y=np.frombuffer(pcm, "<f4"), sr=16000, n_mfcc=13, n_mels=40, n_fft=800, hop_length=400
        )
        return cepstra[:, : cepstra.shape[1] - cepstra.shape[1] % 20].T.reshape(-1, 260)
    if feature == "c3d":
        frames = pictures(video, (171, 128))[:, 8:-8, 29:-30]
        inputs = np.pad(frames, [(0, -len(frames) % 16), *[(0, 0)] * 3], "edge").reshape(-1, 16, 112, 112, 3)
        mean, std = torch.tensor([104.0, 117.0, 128.0]), torch.ones(3)
    else:
        inputs = pictures(video, (224, 224))
        mean, std = 255 * torch.tensor([0.485, 0.456, 0.406]), 255 * torch.tensor([0.229, 0.224, 0.225])
    with torch.inference_mode():
        parts = torch.from_numpy(inputs).split(batch)
        return torch.cat([network(((part - mean) / std).movedim(-1, 1).contiguous()) for part in parts]).numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["weights", "run"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--features", default="vgg16,c3d,mfcc")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--out", type=Path, default=Path("usual-way"))
    parser.add_argument("--batch", type=int, default=1)
    given = parser.parse_args()
    if given.action == "weights":
        write_weights(given.paths[0])
    for name in given.features.split(",") if given.action == "run" else ():
        loaded = None if name == "mfcc" else load_network(name, given.weights)
        (given.out / name).mkdir(parents=True, exist_ok=True)
        for path in given.paths:
            np.save(given.out / name / path.stem, rows(name, loaded, path, given.batch))
