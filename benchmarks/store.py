"""Our own writing and reading of an array against the Zarr library's, for 1,000 clips of 32x1024 float32."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import zarr
from measure import machine

import featurize
from featurize.store import layout
from featurize.store.record import Origin

CLIPS = [f"clip{number}" for number in range(1000)]
VALUES = np.random.default_rng(0).random((32, 1024), np.float32)
TIMES = np.arange(32.0)[:, None] + [0, 1]
ROW = featurize.ArrayRow((1024,))


def milliseconds(work: Callable[[str], object]) -> float:
    """CPU time for each clip, on all threads."""
    work("warm-up")
    started = time.process_time()
    for clip_id in CLIPS:
        work(clip_id)
    return (time.process_time() - started) / len(CLIPS) * 1000


def compare(task: str, ours: Callable[[str], object], theirs: Callable[[str], object]) -> None:
    our_time = milliseconds(ours)
    their_time = milliseconds(theirs)
    print(f"{task}: ours {our_time:.3f} ms, Zarr {their_time:.3f} ms, {their_time / our_time:.1f}x")


def main(folder: Path) -> None:
    store = featurize.Store(folder / "s.zarr")
    recipe = featurize.Recipe("benchmark", 1, {})
    store.create()
    store.add_feature("f", recipe)
    for clip_id in ["warm-up", *CLIPS]:
        writer = store.writer("f", clip_id, Origin(recipe.id, "none"), ROW)
        writer.append(VALUES, TIMES)
        writer.commit()
    group = zarr.open_group(store.location, path="f", mode="r")
    compare(
        "Build an array's metadata",
        lambda clip_id: layout.zarr_metadata(ROW, len(VALUES), clip_id),
        lambda clip_id: zarr.create_array({}, shape=VALUES.shape, dtype="f4", compressors=zarr.codecs.Crc32cCodec()),
    )
    compare("Read all rows", lambda clip_id: store.read("f", clip_id), lambda clip_id: group[clip_id][:])
    compare("Read 8 rows", lambda clip_id: store.read("f", clip_id, 8), lambda clip_id: group[clip_id][2::4])


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
