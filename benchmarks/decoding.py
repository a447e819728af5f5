"""CPU time to decode and scale to 224x224 at 24 fps, against the ffmpeg command. Usage: decoding.py VIDEO..."""

import resource
import sys
import tempfile
import time
from pathlib import Path

from measure import ffmpeg, machine

from featurize import Clip, Frames, View
from featurize.media.decode import decode

FLAGS = {"our scaling": ":flags=bilinear+accurate_rnd+full_chroma_int", "its default scaling": ""}


def ours(video: Path) -> float:
    start = time.process_time()
    for _ in decode(Clip("clip", str(video)), {"frames": Frames(View((224, 224)), 24)}):
        pass
    return time.process_time() - start


def theirs(video: Path, flags: str) -> float:
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    scaling = ["-filter_threads", 1, "-vf", f"fps=24,scale=224:224{flags}", "-pix_fmt", "rgb24"]
    ffmpeg("-threads", 1, "-i", video, "-an", *scaling, "-f", "null", "-")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


print(machine())
with tempfile.TemporaryDirectory() as scratch:
    for source in map(Path, sys.argv[1:]):
        ffmpeg("-stream_loop", 4, "-i", source, "-c", "copy", looped := Path(scratch, source.name))  # hides start-up
        seconds = min(ours(looped) for _ in range(3))
        ratios = [
            f"{seconds / min(theirs(looped, flags) for _ in range(3)):.2f}x ffmpeg with {name}"
            for name, flags in FLAGS.items()
        ]
        print(f"{source.name}: {seconds:.2f} s, {', '.join(ratios)}")
