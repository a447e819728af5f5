"""Search and duplicates in a store of 100,000 clips, each with ten rows of 768 values.

Usage: search_scale.py DATA WORK [make] [index] [queries] [duplicates] [serve]

The rows are generated, with the mean and covariance of the SigLIP features of msrvtt800. The queries are captions of
its training clips, and go through the real SigLIP. The store takes 2.5 GB in WORK, and its index 1.6 GB in the cache.
Each clip also has two shots and a score, by which `serve` sorts and filters. $CLIPS gives another multiple of 1,000.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import requests
from measure import machine

import featurize
from featurize.columns import COLUMNS_NOTE, Column, dump_columns
from featurize.features import RowType
from featurize.recipe import IMPORTED
from featurize.retrieval.vectors import unit_length
from featurize.store.layout import chunk_name
from featurize.store.record import Origin
from featurize.store.writer import ArrayWriter

MODEL = {"siglip": "google/siglip-base-patch16-224"}
CLIPS = int(os.environ.get("CLIPS", 100_000))
ROWS = 10
ROW = featurize.ArrayRow((768,), "float16")
BATCH = 1000  # clips
COPIES_PER_BATCH = 10
COPY_NOISE = 0.012  # for each value, which leaves a copy's rows a cosine of 0.95 with the original's
QUERIES = 100
TOP = 10
ROUNDS = 5
PAGES_OF_A_KIND = int(os.environ.get("PAGES", 10))  # in each round


@contextmanager
def timed(task: str) -> Iterator[None]:
    wall = time.perf_counter()
    cpu = time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    seconds = f"{time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU"
    print(f"{task}: {seconds}, peak memory so far {peak:.2f} GB", flush=True)


def generated_clips(data: Path) -> Iterator[tuple[str, np.ndarray]]:
    real = unit_length(np.stack(list(np.load(data / "msrvtt800/features/siglip.npz").values())))
    scenes = real.mean(1)
    centre = scenes.mean(0)
    changes = (real - scenes[:, None]).reshape(-1, real.shape[-1])
    random = np.random.default_rng(0)
    for first in range(0, CLIPS, BATCH):
        mixtures = random.standard_normal((BATCH, len(scenes)), np.float32) / len(scenes) ** 0.5
        batch = (centre + mixtures @ (scenes - centre))[:, None] + random.choice(changes, (BATCH, ROWS))
        for number in range(BATCH - COPIES_PER_BATCH):
            yield f"clip{first + number}", batch[number]
        for number in range(COPIES_PER_BATCH):
            yield f"clip{first + number}-copy", batch[number] + random.normal(0, COPY_NOISE, batch[number].shape)


class UnsyncedDraft:
    """Writes an array in place, which is several times quicker than the store's safe way."""

    def __init__(self, folder: Path, chunk_name: str) -> None:
        self.folder = folder
        self.chunk_name = chunk_name
        self.chunk = b""

    def write(self, data: bytes) -> None:
        self.chunk += data

    def publish(self, metadata: bytes, describe_other: object) -> None:
        self.folder.mkdir()
        (self.folder / self.chunk_name).write_bytes(self.chunk)
        (self.folder / "zarr.json").write_bytes(metadata)


def make(data: Path, location: Path) -> None:
    store = featurize.Store(location)
    recipes = {
        "siglip": featurize.Recipe(IMPORTED, 1, {"width": 768}),
        "shots": featurize.Recipe("shots", 1, {}),
        "motion": featurize.Recipe(
            "made-up", 1, {}, notes={"role": "score", COLUMNS_NOTE: dump_columns([Column("motion")])}
        ),
    }
    store.create()
    for feature, recipe in recipes.items():
        store.remove_feature(feature)
        store.add_feature(feature, recipe)

    def write(feature: str, clip_id: str, values: np.ndarray, row_type: RowType) -> None:
        draft = UnsyncedDraft(location / feature / clip_id, chunk_name(row_type))
        writer = ArrayWriter(draft, clip_id, Origin(recipes[feature].id, "none"), row_type)
        writer.append(values, (np.arange(len(values))[:, None] + [0.0, 1.0]) * ROWS / len(values))
        writer.commit()

    random = np.random.default_rng(1)
    clips = []
    with timed("Write the store"):
        for clip_id, values in generated_clips(data):
            write("siglip", clip_id, values, ROW)
            write("shots", clip_id, np.array(["start", "cut"], object), featurize.TextRow())
            write("motion", clip_id, random.random((ROWS, 1)), featurize.ArrayRow((1,)))
            clips.append(featurize.Clip(clip_id, split=str(random.choice(["train", "val", "test"]))))
        store.add_clips(clips)


def index(data: Path, location: Path) -> None:
    with timed("First search, which loads the model and builds the index"):
        featurize.search(location, "a dog", text_models=MODEL, device="cpu")


def time_each(task: str, work: Callable[[str], Any], texts: list[str]) -> list[Any]:
    results = []
    seconds = []
    for text in texts:
        wall = time.perf_counter()
        cpu = time.process_time()
        results.append(work(text))
        seconds.append([time.perf_counter() - wall, time.process_time() - cpu])
    wall, cpu = 1000 * np.median(seconds, axis=0)
    print(f"{task}: median {wall:.1f} ms, {cpu:.1f} ms of CPU", flush=True)
    return results


def queries(data: Path, location: Path) -> None:
    listed = json.loads((data / "msrvtt800/videodatainfo.json").read_text())
    training = {video["video_id"] for video in listed["videos"] if video["split"] == "train"}
    captions = {line["video_id"]: line["caption"] for line in listed["sentences"] if line["video_id"] in training}
    texts = list(captions.values())[:QUERIES]
    with timed("First search of a later process, which loads the model and the index"):
        searcher = featurize.Searcher(location, text_models=MODEL, device="cpu")
        searcher.search("a dog")
    indexes = searcher._loaded(searcher.snapshot, ())
    found = time_each("A query", lambda text: {hit.id for hit in searcher.search(text, TOP)}, texts)
    vectors = time_each("Its embedding alone", indexes.spaces["siglip"].query, texts)

    rows = indexes.vectors["siglip"]
    scores = np.concatenate([segment.values.astype(np.float32) @ np.stack(vectors).T for segment in rows.segments])
    exact = np.argsort(-scores.reshape(-1, ROWS, len(texts)).max(1), axis=0)[:TOP].T
    shares = [len(ids & {rows.ids[clip] for clip in clips}) / TOP for ids, clips in zip(found, exact)]
    print(f"Of the exact top {TOP}: {100 * np.mean(shares):.1f}% ({len(texts)} queries, {len(scores):,} rows)")


def duplicates(data: Path, location: Path) -> None:
    with timed("Duplicates"):
        groups = featurize.find_duplicates(location)
    planted = sum(group.ids == (group.ids[0], f"{group.ids[0]}-copy") for group in groups)
    print(f"{planted} of {CLIPS // BATCH * COPIES_PER_BATCH} copies found, and {len(groups) - planted} other groups")


def serve(data: Path, location: Path) -> None:
    """Each request differs from those before it, except that the last kind turns the pages of one order."""
    options = ["--port", "0", "--no-browser", "--device", "cpu", "--text-model", f"siglip={MODEL['siglip']}"]
    command = [sys.executable, "-m", "featurize", "serve", str(location), *options]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, requests.Session() as session:
        try:
            base, _, token = server.stdout.readline().strip().partition("/?token=")
            session.trust_env = False
            session.headers["Authorization"] = f"Bearer {token}"
            session.get(f"{base}/api/items").raise_for_status()
            print(f"The first page: {time.perf_counter() - began:.1f} s after the start", flush=True)
            while not session.get(f"{base}/api/status").json()["is_loaded"]:
                time.sleep(1)
            print(f"The model, the index and every score are loaded after {time.perf_counter() - began:.0f} s")
            browse(session, base, psutil.Process(server.pid))
        finally:
            server.terminate()


def browse(session: requests.Session, base: str, server: psutil.Process) -> None:
    kinds = {
        "Clips, at any page": lambda n: {"offset": n * 997 % CLIPS},
        "Clips, with a new filter and order": lambda n: {"where": f"motion > {n / 1000}", "sort": "motion"},
        "Shots, with a new filter and order": lambda n: {
            "per": "shot",
            "where": f"motion > {n / 1000}",
            "sort": "motion",
        },
        "A search": lambda n: {"q": f"{n} dogs on a beach", "per_video": 3},
        "A search, with a new filter": lambda n: {"q": f"{n} cats", "where": f"motion > {0.5 + n / 1000}"},
        "More like this": lambda n: {"like": f"clip{n}", "start": 0, "end": 5, "per_video": 3},
        "Shots, at the next page": lambda n: {"per": "shot", "sort": "motion", "offset": 24 * n},
    }
    session.get(f"{base}/api/items", params=kinds["More like this"](0))  # which builds an index of its own
    seconds: dict[str, list[float]] = {kind: [] for kind in kinds}
    memory = []
    for first in range(0, ROUNDS * PAGES_OF_A_KIND, PAGES_OF_A_KIND):
        for kind, values in kinds.items():
            for number in range(first, first + PAGES_OF_A_KIND):
                response = session.get(f"{base}/api/items", params=values(number))
                response.raise_for_status()
                seconds[kind].append(response.elapsed.total_seconds())
        used = server.memory_info()  # without mapped files, whose pages count once a search has touched them
        memory.append(f"{(used.rss - getattr(used, 'shared', 0)) / 1e6:.0f}")
    for kind, own in seconds.items():
        print(f"{kind}: median {np.median(own):.3f} s, at most {max(own):.3f} s")
    print(f"The server's memory after each {PAGES_OF_A_KIND * len(kinds)} pages: {', '.join(memory)} MB")


STEPS = {step.__name__: step for step in (make, duplicates, index, queries, serve)}

if __name__ == "__main__":
    print(machine(), flush=True)
    for name in sys.argv[3:] or STEPS:
        STEPS[name](Path(sys.argv[1]), Path(sys.argv[2]) / "million.zarr")
