"""Text-to-video recall on msrvtt800, in stores that hold no captions.

Usage: search_recall.py DATA WORK [--provided | --extracted]

DATA holds msrvtt800/ and annotations/. The stores are kept in WORK, so a second run does not make them again.
"""

import csv
import sys
from pathlib import Path

import numpy as np

import featurize
from featurize.retrieval.text_embedding import TextEncoder

XCLIP = "microsoft/xclip-base-patch32"
PROVIDED = {"siglip": "google/siglip-base-patch16-224", "xclip": XCLIP}
PIPELINE = {
    "siglip2": {"extractor": "hf-image", "model": "google/siglip2-base-patch16-224", "count": 8},
    "xclip": {"extractor": "xclip", "resize": "squash"},
}
RANKS = (1, 5, 10)


def read_queries(data: Path, ids: set[str]) -> dict[str, str]:
    """The query of each of these clips in the 1k-A list."""
    with (data / "annotations/msrvtt/MSRVTT_JSFUSION_test.csv").open() as file:
        return {row["video_id"]: row["sentence"] for row in csv.DictReader(file) if row["video_id"] in ids}


def report(data: Path, store: Path, text_models: dict[str, str]) -> None:
    opened = featurize.open_store(store)
    if any(clip.captions for clip in opened.clips()):
        raise SystemExit(f"{store} holds captions.")
    queries = read_queries(data, {clip.id for clip in opened.clips()})
    for features in [*opened.features, ",".join(opened.features)]:
        searcher = featurize.Searcher(store, features=features, text_models=text_models, device="cpu")
        found = np.array([[hit.id for hit in searcher.search(text, max(RANKS))] for text in queries.values()])
        is_right = found == np.array(list(queries))[:, None]
        recalls = ", ".join(f"R@{rank} {100 * is_right[:, :rank].any(1).mean():.1f}" for rank in RANKS)
        print(f"{store.name}, {features}: {recalls} ({len(queries)} queries)", flush=True)


def embed_each_query_once(queries: list[str]) -> None:
    """The same queries are asked of each feature alone, of both, and in later runs. So they are kept in the cache."""
    known: dict[tuple[str, str], np.ndarray] = {}

    def embed(self: TextEncoder, text: str) -> np.ndarray:
        if (self.weights.origin, text) not in known:
            texts = [text, *(" ".join(query.lower().split()) for query in queries)]
            known.update(zip([(self.weights.origin, each) for each in texts], self.embed_and_keep(texts)))
        return known[self.weights.origin, text]

    TextEncoder.embed = embed


def main(data: Path, work: Path, only: list[str]) -> None:
    clips = [featurize.Clip(video.stem, video) for video in sorted((data / "msrvtt800/videos").glob("*.mp4"))]
    embed_each_query_once(list(read_queries(data, {clip.id for clip in clips}).values()))
    if "--provided" not in only:
        featurize.extract(clips, work / "extracted.zarr", PIPELINE, precision="fast", workers=0)
        report(data, work / "extracted.zarr", {})
    if "--extracted" not in only:
        for feature in PROVIDED:
            featurize.import_features(
                data / f"msrvtt800/features/{feature}.npz", feature, work / "provided.zarr", clips
            )
        report(data, work / "provided.zarr", PROVIDED)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
