"""Make altered copies of videos, as they turn up in collections from the web."""

from pathlib import Path

import numpy as np
from measure import ffmpeg

from featurize.clip import Span
from featurize.media.decode import duration

LOGO = "drawbox=iw*0.72:ih*0.06:iw*0.24:ih*0.14:red:fill,drawbox=iw*0.76:ih*0.1:iw*0.16:ih*0.06:white:fill"
# Each kind's filter, its quality as x264's CRF, and the share of the video that it cuts off.
ALTERATIONS = {
    "re-encoded": ("null", 36, 0),
    "resized": ("scale=trunc(iw/4)*2:-2", 26, 0),
    "trimmed": ("null", 26, 0.25),
    "cropped": ("crop=trunc(iw*0.44)*2:trunc(ih*0.44)*2", 26, 0),
    "brightened": ("eq=brightness=0.12:contrast=1.1", 26, 0),
    "logo": (LOGO, 26, 0),
    "trimmed-logo": (LOGO, 28, 0.15),
    "cropped-resized-brightened": ("crop=iw*0.92:ih*0.92,scale=-2:160,eq=brightness=0.08", 28, 0),
}
UPRIGHT = "scale=270:-2,pad=270:480:0:(oh-ih)/2"
REPOSTS = {
    "upright": (UPRIGHT, 26, 0),
    "upright-trimmed": (UPRIGHT, 28, 0.2),
    "upright-white": (f"{UPRIGHT}:white", 26, 0),
    "upright-titled": (f"{UPRIGHT},drawtext=text='Wait for it':fontcolor=white:fontsize=24:x=70:y=70", 26, 0),
    "upright-high": ("scale=270:-2,pad=270:480:0:60", 26, 0),
    "square": ("scale=240:240:force_original_aspect_ratio=decrease,pad=240:240:-1:-1", 26, 0),
    "pillarbox": ("scale=-2:160,pad=max(iw\\,380):160:-1:0", 26, 0),
    "windowbox": ("pad=iw*1.5:ih*1.5:-1:-1,scale=300:-2", 26, 0),
}


def make_copies(videos: list[Path], folder: Path, seed: int, alterations: dict = ALTERATIONS) -> list[Path]:
    """One copy of each video, named `VIDEO_KIND.mp4`. The kinds take turns. Copies that exist are kept."""
    random = np.random.default_rng(seed)
    kinds = list(alterations)
    folder.mkdir(parents=True, exist_ok=True)
    copies = []
    for number, video in enumerate(videos):
        kind = kinds[number % len(kinds)]
        filters, quality, cut_share = alterations[kind]
        seconds = duration(Span(str(video)))
        start = seconds * cut_share * random.random()
        kept = ["-ss", start, "-t", seconds * (1 - cut_share)] if cut_share else []
        copy = folder / f"{video.stem}_{kind}.mp4"
        if not copy.exists():
            ffmpeg("-i", video, *kept, "-vf", filters, "-c:v", "libx264", "-preset", "veryfast", "-crf", quality, copy)
        copies.append(copy)
    return copies
