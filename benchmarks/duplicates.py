"""Precision and recall of `featurize duplicates`, on the 800 clips of msrvtt800 and altered copies of 168 of them.

Usage: duplicates.py DATA WORK [FEATURE...]

Each feature is tried with the videos, and as imported rows without them. The copies and the stores are kept in WORK.
Pairs among the originals are listed with their place in the YouTube source, and WORK/pairs.jpg shows their frames,
because MSR-VTT has real duplicates. The thresholds were chosen on copies of 64 other clips.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from altered_copies import REPOSTS, make_copies

import featurize
from featurize.media.decode import decode_items

COPIES = 120
REPOSTED = 48  # between bars
PIPELINE = {
    "resnet18": {"extractor": "timm", "model": "resnet18.a1_in1k", "count": 4},
    "siglip": {"extractor": "hf-image", "model": "google/siglip-base-patch16-224", "count": 4},
}
STRIP = featurize.Frames(featurize.View((90, 120)), count=8)
Pair = tuple[str, str]


def original_of(clip_id: str) -> str:
    return clip_id.partition("_")[0]


def report(feature: str, groups: list[featurize.DuplicateGroup], copies: list[Path]) -> set[Pair]:
    """Returns the pairs of different originals. Each counts as wrong here, whatever it shows."""
    found = {pair for group in groups for pair in itertools.combinations(group.ids, 2)}
    planted = {(original_of(copy.stem), copy.stem) for copy in copies}
    right = len(found & planted)
    print(f"{feature}: precision {right / len(found):.3f} ({right} of {len(found)}), recall {right / len(planted):.3f}")
    kept = sum(group.keep == original_of(group.keep) for group in groups)
    print(f"  the original is kept in {kept} of {len(groups)} groups")
    print("  missed:", *sorted(copy for _, copy in planted - found), flush=True)
    others = {(original_of(first), original_of(second)) for first, second in found - planted}
    print("  others:", *sorted("=".join(pair) for pair in found - planted), flush=True)
    return {(first, second) for first, second in others if first != second}


def show(pairs: list[Pair], folder: Path, out: Path) -> None:
    listed = json.loads((folder / "videodatainfo.json").read_text())["videos"]
    sources = {video["video_id"]: f"{video['url']} {video['start time']}-{video['end time']} s" for video in listed}
    strips = []
    for clip_id in itertools.chain(*pairs):
        print(clip_id, sources[clip_id])
        frames: list[np.ndarray] = []
        for _, item in decode_items(featurize.Clip(clip_id, folder / f"videos/{clip_id}.mp4"), {"strip": STRIP}):
            frames.append(frames[-1] if item.data is None else item.data)
        strips.append(np.hstack(frames))
    if strips:
        cv2.imwrite(str(out), np.vstack(strips)[..., ::-1])


def without_videos(store: Path, feature: str, work: Path) -> Path:
    opened = featurize.open_store(store)
    np.savez(work / f"{feature}.npz", **{name: opened.read(feature, name).values for name in opened.ids(feature)})
    featurize.import_features(work / f"{feature}.npz", feature, work / "rows.zarr")
    return work / "rows.zarr"


def main(data: Path, work: Path, features: list[str]) -> None:
    videos = sorted((data / "msrvtt800/videos").glob("*.mp4"))
    originals = [videos[number] for number in np.random.default_rng(0).permutation(len(videos))]
    copies = make_copies(originals[:COPIES], work / "copies", seed=0)
    copies += make_copies(originals[COPIES : COPIES + REPOSTED], work / "copies", 0, REPOSTS)
    clips = [featurize.Clip(video.stem, video) for video in originals + copies]
    store = work / "copies.zarr"
    featurize.extract(clips, store, PIPELINE, features=features, precision="fast", workers=1)
    pairs = set()
    for feature in features:
        for title, location in ((feature, store), (f"{feature}, rows alone", without_videos(store, feature, work))):
            began = time.process_time()
            pairs |= report(title, featurize.find_duplicates(location, feature=feature), copies)
            print(f"  {time.process_time() - began:.0f} s of processor time")
    show(sorted(pairs), data / "msrvtt800", work / "pairs.jpg")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(PIPELINE))
