"""How often search puts the right moment first.

Usage: search_moments.py DATA WORK edited [tuning] | joined

`edited` extracts the pipeline `archive` from DATA/edited, and asks the questions of search_questions.tsv, which a
language model wrote and answered. An answer is a source of footage, or VIDEO@SECOND for a spoken sentence. The
settings were chosen on the set `tuning`, and `reported` was written after they were fixed.

`joined` joins the provided SigLIP rows of msrvtt800 into 20 videos of 40 clips, and asks the 1k-A queries.
"""

import csv
import inspect
import json
import sys
from pathlib import Path

import numpy as np
from search_recall import PROVIDED, embed_each_query_once, read_queries

import featurize

CLIPS_PER_VIDEO = 40
TOP = 10


def is_right(hit: featurize.Hit, answer: str, truth: dict) -> bool:
    """The hit's middle lies in a part with that footage, or in the part in which the sentence is spoken."""
    video, _, second = answer.partition("@")
    middle = (hit.start + hit.end) / 2
    (part,) = (part for part in truth[hit.id]["parts"] if part["start"] <= middle < part["end"])
    if second:
        return hit.id == video and part["start"] <= float(second) < part["end"]
    return part["source"] == answer


def edited(data: Path, work: Path, question_set: str) -> None:
    store = work / "edited.zarr"
    if not store.exists():
        featurize.extract(sorted((data / "edited").glob("*.mp4")), store, "archive", workers=0)
    truth = json.loads((data / "edited/truth.json").read_text())
    with Path(__file__).with_name("search_questions.tsv").open() as file:
        questions = [row for row in csv.DictReader(file, delimiter="\t") if row["set"] == question_set]
    searcher = featurize.Searcher(store, device="cpu")
    results: dict[str, list[bool]] = {"seen": [], "said": []}
    for row in questions:
        (hit,) = searcher.search(row["question"], 1)
        right = is_right(hit, row["answer"], truth)
        results["said" if "@" in row["answer"] else "seen"].append(right)
        if not right:
            print(f"  wrong: {row['question']!r} gave {hit.id} {hit.start:.1f} to {hit.end:.1f} by {hit.feature}")
    for kind, rights in results.items():
        print(f"{kind}: {sum(rights)} of {len(rights)} first")


def join_rows(data: Path, store: Path) -> dict[str, tuple[str, float, float]]:
    """Makes the store. Returns each clip's video, start and end."""
    listed = json.loads((data / "msrvtt800/videodatainfo.json").read_text())["videos"]
    seconds = {video["video_id"]: video["end time"] - video["start time"] for video in listed}
    rows = dict(np.load(data / "msrvtt800/features/siglip.npz"))
    order = np.random.default_rng(0).permutation(sorted(rows)).reshape(-1, CLIPS_PER_VIDEO).tolist()
    values, times, places = {}, {}, {}
    for number, clip_ids in enumerate(order):
        name = f"video{number}"
        cuts = np.cumsum([0, *(seconds[clip_id] for clip_id in clip_ids)])
        places |= {clip_id: (name, start, end) for clip_id, start, end in zip(clip_ids, cuts, cuts[1:])}
        edges = [np.linspace(*places[clip_id][1:], len(rows[clip_id]) + 1) for clip_id in clip_ids]
        times[name] = np.concatenate([np.stack([own[:-1], own[1:]], axis=1) for own in edges])
        values[name] = np.concatenate([rows[clip_id] for clip_id in clip_ids])
    np.savez(store.with_name("joined.npz"), **values)
    np.savez(store.with_name("joined.times.npz"), **times)
    featurize.import_features(store.with_name("joined.npz"), "siglip", store)
    return places


def joined(data: Path, work: Path) -> None:
    places = join_rows(data, work / "joined.zarr")
    queries = read_queries(data, set(places))
    embed_each_query_once(list(queries.values()))
    searcher = featurize.Searcher(work / "joined.zarr", text_models={"siglip": PROVIDED["siglip"]}, device="cpu")
    # So that the script can measure a release that gives one row for each video.
    options = {"per_video": TOP} if "per_video" in inspect.signature(searcher.search).parameters else {}
    is_within = np.zeros((len(queries), TOP), bool)
    overlaps = np.zeros((len(queries), TOP))
    for number, (clip_id, text) in enumerate(queries.items()):
        video, start, end = places[clip_id]
        for rank, hit in enumerate(searcher.search(text, TOP, **options)):
            if hit.id == video:
                is_within[number, rank] = start <= (hit.start + hit.end) / 2 < end
                shared = min(end, hit.end) - max(start, hit.start)
                overlaps[number, rank] = shared / (max(end, hit.end) - min(start, hit.start))
    for title, is_found in (("its middle is in the clip", is_within), ("IoU of 0.5 or more", overlaps >= 0.5)):
        recalls = ", ".join(f"R@{rank} {100 * is_found[:, :rank].any(1).mean():.1f}" for rank in (1, 5, TOP))
        print(f"{title}: {recalls} ({len(queries)} queries)")


if __name__ == "__main__":
    data_folder, work_folder = map(Path, sys.argv[1:3])
    work_folder.mkdir(parents=True, exist_ok=True)
    if sys.argv[3] == "edited":
        edited(data_folder, work_folder, sys.argv[4] if sys.argv[4:] else "reported")
    else:
        joined(data_folder, work_folder)
