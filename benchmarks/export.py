"""Time and memory of `export` in each format, and of importing Parquet, at one size and at ten times the clips."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from measure import FEATURIZE, Measured, machine, measure

from featurize import ArrayRow, Clip, Recipe, Store
from featurize.store.record import Origin

SECONDS = 32
FEATURES = {"picture": (64, 768), "sound": (33, 128)}  # a clip's rows, and their width
WAYS = {
    "npy": ["--format", "npy"],
    "npz": ["--format", "npz"],
    "join": ["--join", "picture,sound", "--normalize"],
    "parquet": ["--format", "parquet"],  # the last, which is then imported
}


def make_store(path: Path, clips: int) -> None:
    random = np.random.default_rng(0)
    store = Store(path)
    store.create()
    store.add_clips([Clip(f"clip{number}", split="train", captions=("a dog runs",)) for number in range(clips)])
    for feature, (rows, width) in FEATURES.items():
        recipe = Recipe("noise", 1, {"width": width})
        store.add_feature(feature, recipe)
        times = (np.arange(rows)[:, None] + [0, 1]) * SECONDS / rows
        for clip in store.clips():
            writer = store.writer(feature, clip.id, Origin(recipe.id, "0:noise"), ArrayRow((width,)))
            writer.append(random.random((rows, width), np.float32), times)
            writer.commit()
    store.flush()


def measure_each_way(clips: int) -> dict[str, Measured]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_store(folder / "store", clips)
        results = {}
        for way, options in WAYS.items():
            shutil.rmtree(folder / "out", ignore_errors=True)
            results[way] = measure(*FEATURIZE, "export", folder / "store", "--out", folder / "out", *options)
        table = folder / "out/picture.parquet"
        results["import parquet"] = measure(*FEATURIZE, "import", table, "--feature", "f", "--out", folder / "copy")
        return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=1000, help="of the smaller store; a clip takes 214 kB")
    clips = parser.parse_args().clips
    print(machine())
    small = measure_each_way(clips)
    large = measure_each_way(10 * clips)
    print(f"{clips:,} clips, and then {10 * clips:,}")
    for way in small:
        seconds = (small[way].seconds, large[way].seconds)
        megabytes = (small[way].peak_bytes / 1e6, large[way].peak_bytes / 1e6)
        print(
            f"{way}: {seconds[0]:.1f} s and {seconds[1]:.1f} s ({seconds[1] / seconds[0]:.1f}x),"
            f" {megabytes[0]:.0f} MB and {megabytes[1]:.0f} MB ({megabytes[1] / megabytes[0]:.2f}x)"
        )
