"""CPU time to take a few frames of a long video, against decord and TorchCodec, and to take many spans of it.

Usage: sparse_decoding.py DATA [--keep FOLDER] [--only libraries|spans]

It needs `pip install decord torchcodec`. The videos, 720p H.264 with sound, are made from a clip in DATA.
All three use one thread, open the file anew each time, and scale the same frames to 224x224.
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import av
import numpy as np
from measure import ffmpeg, machine

from featurize import Clip, Frames, Sound, View
from featurize.extraction.feeding import Finished, feed
from featurize.media import packet_index
from featurize.media.decode import Needs
from featurize.media.full_decode import decode_fully

SIZE = 224
VIEW = View((SIZE, SIZE))
SOURCE = "sound/G0mjFqytJt4_000152_000162.mp4"
PIECE_SECONDS = 25  # three groups of pictures, at x264's default of 250 frames
SPANS_VIDEO_SECONDS = 100
EVERY_SECONDS = 5
Spans = Sequence[tuple[float | None, float | None]]
WHOLE: Spans = [(None, None)]


def make_video(data: Path, folder: Path, seconds: int) -> Path:
    """Encodes one piece, and repeats it by stream copy. Files that are there already are kept."""
    piece = folder / "piece.mp4"
    video = folder / f"{seconds}.mp4"
    if not piece.exists():
        picture = ["-vf", "scale=1280:720,fps=30", "-c:v", "libx264", "-preset", "fast"]
        ffmpeg("-stream_loop", -1, "-i", data / SOURCE, "-t", PIECE_SECONDS, *picture, piece)
    if not video.exists():
        ffmpeg("-stream_loop", seconds // PIECE_SECONDS - 1, "-i", piece, "-c", "copy", video)
    return video


def ours(video: Path, needs: Needs, spans: Spans = WHOLE) -> None:
    packet_index._packet_index.cache_clear()
    requests = [(Clip("clip", str(video), start=start, end=end), needs) for start, end in spans]
    for _, event in feed(requests, threads=1):
        if isinstance(event, Finished) and event.error:
            raise event.error


def ours_in_full(video: Path, needs: Needs) -> None:
    for _ in decode_fully(Clip("clip", str(video)), needs):
        pass


def with_decord(video: Path, numbers: list[int]) -> None:
    import decord

    decord.VideoReader(str(video), width=SIZE, height=SIZE, num_threads=1).get_batch(numbers).asnumpy()


def with_torchcodec(video: Path, numbers: list[int], seek_mode: str) -> None:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    decoder = VideoDecoder(video, num_ffmpeg_threads=1, seek_mode=seek_mode, transforms=[Resize((SIZE, SIZE))])
    decoder.get_frames_at(numbers)


def cpu_seconds(repeats: int, work: Callable[..., None], *arguments: object) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def frame_seconds(video: Path) -> np.ndarray:
    with av.open(str(video)) as container:
        seconds = np.sort([float(packet.pts * packet.time_base) for packet in container.demux(video=0) if packet.size])
    return seconds - seconds[0]


def compare_libraries(video: Path, need: Frames, repeats: int) -> None:
    length = packet_index.packet_index(str(video)).seconds
    if need.count:
        label = f"`count: {need.count}`"
        moments = (np.arange(need.count) + 0.5) * length / need.count
    else:
        assert need.fps
        label = f"`fps: {need.fps}`"
        moments = np.arange(0, length - 1e-3, 1 / need.fps)
    numbers = (np.searchsorted(frame_seconds(video), moments + 1e-3, "right") - 1).tolist()
    our_seconds = cpu_seconds(repeats, ours, video, {"frames": need})
    theirs = [
        cpu_seconds(repeats, with_decord, video, numbers),
        cpu_seconds(repeats, with_torchcodec, video, numbers, "exact"),
        cpu_seconds(repeats, with_torchcodec, video, numbers, "approximate"),
    ]
    cells = " | ".join(f"{value:.2f} s" for value in [our_seconds, *theirs])
    print(f"| {label} of {length / 60:.0f} minutes | {cells} | {min(theirs) / our_seconds:.2f}x |", flush=True)


def print_libraries(short: Path, long: Path) -> None:
    few = Frames(VIEW, count=8)
    print(f"Decoding all of the shorter video: {cpu_seconds(1, ours_in_full, short, {'frames': few}):.1f} s")
    with_decord(short, [0])  # so that importing is not timed
    with_torchcodec(short, [0], "approximate")
    print("| Frames | Ours | decord | TorchCodec | TorchCodec, approximate seeking | Ratio to the fastest |")
    compare_libraries(short, few, repeats=2)
    compare_libraries(long, few, repeats=1)
    compare_libraries(short, Frames(VIEW, 1), repeats=1)


def print_spans(video: Path) -> None:
    length = packet_index.packet_index(str(video)).seconds
    random = np.random.default_rng(0)
    starts = random.uniform(0, 0.7 * length, 8)
    kinds: dict[str, Spans] = {
        f"every {EVERY_SECONDS} s": [(start, start + EVERY_SECONDS) for start in range(0, int(length), EVERY_SECONDS)],
        "8 that overlap": [(start, start + random.uniform(0.1, 0.5) * length) for start in starts],
    }
    cases: dict[str, Needs] = {
        "`fps: 1`": {"frames": Frames(VIEW, 1)},
        "`fps: 1` and sound": {"frames": Frames(VIEW, 1), "sound": Sound(16_000, 16_000, 16_000)},
        "`fps: 24`": {"frames": Frames(VIEW, 24)},
    }
    print(f"| Features | One pass | {' | '.join(kinds)} |")
    for name, needs in cases.items():
        one_pass = cpu_seconds(1, ours, video, needs)
        ratios = [cpu_seconds(1, ours, video, needs, spans) / one_pass for spans in kinds.values()]
        print(f"| {name} | {one_pass:.1f} s | {' | '.join(f'{ratio:.2f}x' for ratio in ratios)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for the videos, 600 MB")
    parser.add_argument("--only", choices=["libraries", "spans"])
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        make = functools.partial(make_video, arguments.data, arguments.keep or Path(scratch))
        if arguments.only != "spans":
            print_libraries(make(5 * 60), make(30 * 60))
        if arguments.only != "libraries":
            print_spans(make(SPANS_VIDEO_SECONDS))


if __name__ == "__main__":
    main()
