"""The precision and recall of each of `select`'s defects, on clips of MSR-VTT that are spoiled in known ways.

    python benchmarks/curate_thresholds.py DATA FOLDER [--use choose] [--takes N]

DATA holds msrvtt800/. FOLDER keeps the clips and their scores, so a second run computes nothing.

curate_takes.csv lists three seconds without a cut from each of 357 clips of the training split. Those marked "choose"
served to choose the thresholds, and those marked "check" are the default here. Whether a take has text or bars of its
own is model-labelled, from one frame each. Takes that were unclear, blank or blurry by themselves were left out.
"""

import argparse
import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
from spoiling import SIZES, WAYS, save
from tabulate import tabulate

import featurize

RATE = 3  # frames for each second, as msrvtt800 has them
FRAMES = 9
DEFECTS = ("blank", "still", "blurry", "text", "bars")
HARMLESS = ("dim", "logo", "sign")
FEATURES = "quality,text_cover"


@dataclass(frozen=True)
class Sample:
    """A take that was treated in one `way`. `defects` are those that it then has, with its own."""

    path: Path
    way: str
    size: tuple[int, int]
    defects: frozenset[str]


def ways_for(number: int, own_defects: list[str]) -> list[str]:
    if "text" in own_defects:
        return ["clean"]
    return ["clean", HARMLESS[number % 3], "blurry", "text", ("blank", "still", "bars", "still")[number % 4]]


def samples(data: Path, folder: Path, use: str, most: int | None) -> Iterator[Sample]:
    """Each is made unless the folder has it."""
    with Path(__file__).with_name("curate_takes.csv").open() as file:
        takes = [(number, take) for number, take in enumerate(csv.DictReader(file)) if take["use"] == use]
    folder.mkdir(parents=True, exist_ok=True)
    for number, take in takes[:most]:
        own_defects = take["has"].split()
        for way in ways_for(number, own_defects):
            random = np.random.default_rng([number, list(WAYS).index(way)])
            size = SIZES[random.integers(len(SIZES))]
            path = folder / f"{take['video']}-{way}.mp4"
            if not path.exists():
                frames = frames_of(data / f"msrvtt800/videos/{take['video']}.mp4", int(take["first_frame"]), size)
                save(WAYS[way](frames, random), path, RATE, random)
            defects = {"blank"} if way == "blank" else {way, *own_defects} & set(DEFECTS)
            yield Sample(path, way, size, frozenset(defects))


def frames_of(video: Path, first: int, size: tuple[int, int]) -> list[np.ndarray]:
    with av.open(video) as container:
        frames = itertools.islice(container.decode(video=0), first, first + FRAMES)
        return [cv2.resize(frame.to_ndarray(format="rgb24"), size, interpolation=cv2.INTER_CUBIC) for frame in frames]


def report(made: list[Sample], dropped: dict[str, list[str]]) -> None:
    """A blank clip is still and has no edges too, so it counts only toward `blank`."""
    rows = []
    for defect in DEFECTS:
        judged = [sample for sample in made if defect == "blank" or sample.way != "blank"]
        spoiled = {sample for sample in judged if defect in sample.defects}
        found = {sample for sample in judged if defect in dropped[sample.path.stem]}
        right = len(spoiled & found)
        rows.append([defect, len(judged), len(spoiled), right / max(1, len(found)), right / max(1, len(spoiled))])
    print(tabulate(rows, ["defect", "clips", "spoiled", "precision", "recall"], floatfmt=".3f"), end="\n\n")

    groups: dict[str, list[bool]] = {}
    for sample in made:
        is_spoiled = bool(sample.defects - {"bars"})
        is_kept = not set(dropped[sample.path.stem]) - {"bars"}
        way = "text of its own" if sample.way == "clean" and is_spoiled else sample.way
        groups.setdefault(way, []).append(is_kept)
        width, height = sample.size
        groups.setdefault(f"~ {'spoiled' if is_spoiled else 'sound'}, {width}x{height}", []).append(is_kept)
    rows = [[name.removeprefix("~ "), len(kept), sum(kept)] for name, kept in sorted(groups.items())]
    print(tabulate(rows, ["with --drop blank,still,blurry,text", "clips", "kept"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--use", choices=["choose", "check"], default="check")
    parser.add_argument("--takes", type=int, help="use only the first so many")
    arguments = parser.parse_args()
    made = list(samples(arguments.data, arguments.folder / arguments.use, arguments.use, arguments.takes))
    store = arguments.folder / f"{arguments.use}.zarr"
    featurize.extract([sample.path for sample in made], store, "curate", features=FEATURES)
    rows = featurize.select(store, drop=DEFECTS, all=True)
    report(made, {Path(row["video"]).stem: row["dropped"] for row in rows})


if __name__ == "__main__":
    main()
