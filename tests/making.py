"""Build the files that tests read, and run the commands on them."""

import json
import subprocess
import sys

import av
import numpy as np
import pytest
from click.testing import CliRunner

import featurize
from caption.cli import main as caption_main
from featurize.cli import main as featurize_main
from featurize.media.decode import decode_items

V = "-f lavfi -i testsrc2=s=64x48:r=24:d=2"
A = "-f lavfi -i sine=r=44100:d=2"
FEATURIZE = [sys.executable, "-m", "featurize"]
SMALL = {"projection": 24, "hidden": 32, "attention": 16, "embedding": 12, "batch_size": 12, "dropout": 0.1}
SMALL |= {"learning_rate": 0.02, "epochs": 12, "patience": None}
COLOURS, NOISES = ("red", "green", "blue"), ("hums", "whistles", "beeps")


def ffmpeg(arguments, out, *more):
    out.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments.split(), *more, f"file:{out}"], check=True)
    return out


def write_video(path, seed=0, colour=None, frames=8, sound=True):
    """At 8 fps. Without a colour, random blocks that differ with the seed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        video = container.add_stream("mpeg4", 8, width=32, height=32)
        if sound:
            audio = container.add_stream("aac", 16_000, layout="mono")
            block = av.AudioFrame.from_ndarray(
                random.uniform(-0.3, 0.3, (1, 2000 * frames)).astype("f4"), "fltp", "mono"
            )
            block.sample_rate, block.pts = 16_000, 0
            container.mux([*audio.encode(block), *audio.encode(None)])
        for _ in range(frames):
            cells = np.full((4, 4, 3), colour) if colour else random.integers(30, 220, (4, 4, 3))
            container.mux(
                video.encode(av.VideoFrame.from_ndarray(cells.repeat(8, 0).repeat(8, 1).astype("u1"), "rgb24"))
            )
        container.mux(video.encode(None))
    return path


def write_videos(folder, count, **options):
    for number in range(count):
        write_video(folder / f"v{number:03d}.mp4", number, **options)
    return folder


def items(path, need, **span):
    """The inputs that an extractor would get, with repeats written out, and their times."""
    found, times = [], []
    for _, item in decode_items(featurize.Clip("clip", str(path), **span), {"x": need}):
        found.append(found[-1] if item.data is None else item.data)
        times.append(item.times()[0])
    return np.array(found), np.array(times)


def run(command, *arguments, status=0):
    main = {"featurize": featurize_main, "caption": caption_main}[command]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def extract(*arguments, status=0):
    """In this process. Gives the summary, or for bad input the message."""
    result = run("featurize", "extract", *arguments, "--workers", 0, "--json", status=status)
    return result.stderr if status == 2 else json.loads(result.stdout)


def downloaded(extractor):
    """The path of its real weights. Without a network the test is skipped."""
    try:
        return extractor.checkpoint().path
    except featurize.InputError as error:
        pytest.skip(str(error))


def counts(summary):
    return [summary[key] for key in ("done", "skipped", "missing", "failed")]


def contents(store):
    """Every array's values and times, in a form that can be compared."""
    opened = featurize.open_store(store)
    found = {}
    for name in opened.features:
        for clip_id in opened.ids(name):
            rows = opened.read(name, clip_id)
            values = tuple(rows.values) if rows.values.dtype.kind == "T" else rows.values.tobytes()
            found[name, clip_id] = (values, rows.times.tobytes())
    return found


def make_world(folder):
    """A store of imported features in which the picture tells the colour and the sound tells the noise."""
    random = np.random.default_rng(0)
    clips = []
    arrays = {"picture": {}, "mfcc": {}}
    for number in range(90):
        clip_id = f"c{number:02d}"
        colour = number % 3
        noise = number // 3 % 3
        split = "train" if number < 63 else "val" if number < 72 else "test"
        words = f"{COLOURS[colour]} ball {NOISES[noise]}"
        clips.append(featurize.Clip(clip_id, split=split, captions=(f"A {words}.", f"a {words}")))
        for name, width, kind in (("picture", 6, colour), ("mfcc", 5, noise)):
            rows = np.eye(width)[kind] + random.normal(0, 0.1, (random.integers(1, 7), width))
            arrays[name][clip_id] = rows.astype("f4")
    for name, keyed in arrays.items():
        np.savez(folder / f"{name}.npz", **keyed)
        featurize.import_features(folder / f"{name}.npz", name, folder / "world.zarr", clips)
    return folder / "world.zarr"
