"""CPU time to decode and scale to 224x224 at 24 fps, against the ffmpeg command. Usage: decoding.py VIDEO..."""

import resource
import sys
import tempfile
import time
from pathlib import Path

from measure import ffmpeg, machine

from featurize import Clip, Frames, View
from featurize.media.decode import decode_items

SCALING_FLAGS = {"our scaling": ":flags=bilinear+accurate_rnd+full_chroma_int", "its default scaling": ""}
REPEATS = 3
EXTRA_LOOPS = 4  # a longer video hides the command's start-up


def our_seconds(video: Path) -> float:
    start = time.process_time()
    for _ in decode_items(Clip("clip", str(video)), {"frames": Frames(View((224, 224)), 24)}):
        pass
    return time.process_time() - start


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def their_seconds(video: Path, flags: str) -> float:
    start = children_seconds()
    scaling = ["-filter_threads", 1, "-vf", f"fps=24,scale=224:224{flags}", "-pix_fmt", "rgb24"]
    ffmpeg("-threads", 1, "-i", video, "-an", *scaling, "-f", "null", "-")
    return children_seconds() - start


def compare(video: Path) -> str:
    ours = min(our_seconds(video) for _ in range(REPEATS))
    ratios = []
    for name, flags in SCALING_FLAGS.items():
        theirs = min(their_seconds(video, flags) for _ in range(REPEATS))
        ratios.append(f"{ours / theirs:.2f}x ffmpeg with {name}")
    return f"{ours:.2f} s, {', '.join(ratios)}"


def main() -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for source in map(Path, sys.argv[1:]):
            looped = Path(scratch, source.name)
            ffmpeg("-stream_loop", EXTRA_LOOPS, "-i", source, "-c", "copy", looped)
            print(f"{source.name}: {compare(looped)}")


if __name__ == "__main__":
    main()
