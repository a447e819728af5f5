"""Search and duplicates in a store of 100,000 clips, each with ten rows of 768 values.

Usage: search_scale.py DATA WORK [make] [index] [queries] [duplicates] [serve]

The rows are generated, with the mean and covariance of the SigLIP features of msrvtt800. The queries are captions of
its training clips, and go through the real SigLIP. The store takes 5 GB in WORK, and its indexes 3.5 GB in the cache.
Each clip also has two shots and a score, by which `serve` sorts and filters. $CLIPS gives another multiple of 1,000,
and $ROUNDS how many pages of each kind `serve` asks for.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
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
ROUNDS = int(os.environ.get("ROUNDS", 50))
ROUNDS_PER_READING = 5  # of the memory
PAGE = 24  # cards
BROWSERS_CONNECTIONS = 6
WITH_VIDEOS = range(100, 900)  # the numbers of the clips that are given msrvtt800's videos, for thumbnails
BY_NAME = "contains(lower(concat(id, ' ', captions::varchar)), 'p{}')"  # as the page writes that filter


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
    files = sorted((data / "msrvtt800/videos").iterdir())
    videos = {f"clip{number}": file for number, file in zip(WITH_VIDEOS, files)}
    clips = []
    with timed("Write the store"):
        for clip_id, values in generated_clips(data):
            write("siglip", clip_id, values, ROW)
            write("shots", clip_id, np.array(["start", "cut"], object), featurize.TextRow())
            write("motion", clip_id, random.random((ROWS, 1)), featurize.ArrayRow((1,)))
            split = str(random.choice(["train", "val", "test"]))
            clips.append(featurize.Clip(clip_id, videos.get(clip_id), split))
        store.add_clips(clips)
        store.flush()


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
            process = psutil.Process(server.pid)
            seconds = f"{time.perf_counter() - began:.0f} s ({cpu_seconds(process):.0f} s of CPU)"
            print(f"The model, the indexes and every score are loaded after {seconds}", flush=True)
            browse(session, base, process)
        finally:
            server.terminate()


def browse(session: requests.Session, base: str, server: psutil.Process) -> None:
    """A round asks for one page of each kind, and no page is asked for twice."""

    def get(path: str, **values: Any) -> None:
        session.get(f"{base}/api/{path}", params=values).raise_for_status()

    def judge_and_list(number: int) -> None:
        change = {"id": f"clip{number}", "shot": [0, ROWS / 2], "decision": "keep"}
        session.post(f"{base}/api/decisions", json=change).raise_for_status()
        get("items", per="shot", where="decision is null and duration > 2", offset=PAGE * number)

    def thumbnails(number: int) -> None:
        def thumbnail(place: int) -> None:
            turn, video = divmod(PAGE * number + place, len(WITH_VIDEOS))
            get("thumbnail", id=f"clip{WITH_VIDEOS[video]}", at=1 + turn / 10)

        with ThreadPoolExecutor(BROWSERS_CONNECTIONS) as pool:
            list(pool.map(thumbnail, range(PAGE)))

    def above(number: int) -> str:
        return f"motion > {0.6 * number / ROUNDS}"

    kinds: dict[str, Callable[[int], None]] = {
        "Clips, at any page": lambda n: get("items", offset=n * 997 % CLIPS),
        "Shots, with a new filter and order": lambda n: get("items", per="shot", where=above(n), sort="motion"),
        "Shots, by a part of their name": lambda n: get("items", per="shot", where=BY_NAME.format(n), sort="id"),
        "A decision, and then the undecided shots": judge_and_list,
        "A search": lambda n: get("items", q=f"{n} dogs on a beach", per_video=3),
        "A search, at its fifth page": lambda n: get("items", q=f"{n} cars", per_video=3, offset=4 * PAGE),
        "A search, with a new filter": lambda n: get("items", q=f"{n} cats", where=above(n), per_video=3),
        "More like this": lambda n: get("items", like=f"clip{n}", start=0, end=ROWS / 2, per_video=3),
        f"{PAGE} thumbnails": thumbnails,
    }
    seconds: dict[str, list[tuple[float, float]]] = {kind: [] for kind in kinds}
    memory = [own_megabytes(server)]
    for number in range(ROUNDS):
        for kind, ask in kinds.items():
            wall = time.perf_counter()
            cpu = cpu_seconds(server)
            ask(number)
            seconds[kind].append((time.perf_counter() - wall, cpu_seconds(server) - cpu))
        memory.append(own_megabytes(server))
    for kind, pairs in seconds.items():
        wall, cpu = np.median(pairs, axis=0)
        most_wall, most_cpu = np.max(pairs, axis=0)
        print(f"{kind}: median {wall:.3f} s ({cpu:.2f} s of CPU), at most {most_wall:.3f} s ({most_cpu:.2f} s of CPU)")
    shown = ", ".join(map(str, memory[::ROUNDS_PER_READING]))
    print(f"The server's memory at first, and after each {ROUNDS_PER_READING * len(kinds)} pages: {shown} MB")


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def own_megabytes(process: psutil.Process) -> int:
    """Without mapped files, such as the index, whose pages the system takes back when it needs them."""
    used = process.memory_info()
    return round((used.rss - getattr(used, "shared", 0)) / 1e6)


STEPS = {step.__name__: step for step in (make, duplicates, index, queries, serve)}

if __name__ == "__main__":
    print(machine(), flush=True)
    for name in sys.argv[3:] or STEPS:
        STEPS[name](Path(sys.argv[1]), Path(sys.argv[2]) / "million.zarr")
