"""The page of `featurize inspect --html`."""

import itertools
import os
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from featurize.clip import SPLITS, Clip
from featurize.diagnostics.feature_tracks import FeatureTrack, feature_tracks
from featurize.diagnostics.filmstrip import filmstrip, heat_map_key
from featurize.diagnostics.pages import page_output, render_page, serve_command
from featurize.files.documents import PathLike
from featurize.redaction import without_secrets
from featurize.store.inspection import NO_SPLIT, describe_rows, inspect, named_clips
from featurize.store.record import Record
from featurize.store.store import Store, open_store

PICTURED_CLIPS = 6
STRIP_FRAMES = 8
MAX_DURATION_BINS = 12
SPLIT_LABELS = {split: split for split in SPLITS} | {NO_SPLIT: "no split"}


class _ListedClip(TypedDict):
    """What the page knows of every clip."""

    id: str
    split: str
    video: str | None
    seconds: float  # 0 where no row has a time
    captions: Sequence[str]
    rows: list[int | None]  # for each feature; None where it is not computed
    command: str  # writes the page again, with this clip's pictures


@dataclass
class _Coverage:
    """How many clips have one feature."""

    with_rows: Counter[str] = field(default_factory=Counter)  # by split
    empty: int = 0
    absent: int = 0


@dataclass
class _PicturedClip:
    frames: list[str]
    tracks: list[FeatureTrack]
    seconds: float


def write_report(store: PathLike, out: PathLike, clips: Sequence[str] = (), *, overwrite: bool = False) -> None:
    """Write one self-contained HTML page: coverage, durations, failures, and a list of all clips that can be searched.

    `clips` names those that come first, with frames and heat maps: by default the first six that have a feature.
    Raises InputError where there is no store or no such clip, and where `out` is not an earlier page, unless
    `overwrite`.
    """
    opened = open_store(store)
    output = page_output(opened, out, overwrite)
    features = opened.features
    with_features = set().union(*map(opened.ids, features)) & opened.manifest.keys()
    pictured = named_clips(opened, clips or sorted(with_features)[:PICTURED_CLIPS])
    others = sorted(opened.manifest.keys() - {clip.id for clip in pictured})
    in_order = pictured + named_clips(opened, others)
    listed = [_listed_clip(opened, features, clip, out) for clip in in_order]
    page = render_page(
        "featurize.diagnostics",
        "store.html",
        store=inspect(store),
        describe_rows=describe_rows,
        split_labels=SPLIT_LABELS,
        coverage={name: _coverage(in_order, listed, index) for index, name in enumerate(features)},
        durations=_histogram([clip["seconds"] for clip in listed if clip["seconds"]]),
        listed=listed,
        pictured=[_pictured_clip(opened, features, clip) for clip in pictured],
        key=heat_map_key(),
        serve_command=serve_command(opened),
    )
    output.write(page)


def _records(store: Store, features: list[str], clip_id: str) -> dict[str, Record]:
    records = {name: store.record(name, clip_id) for name in features}
    return {name: record for name, record in records.items() if record}


def _last_second(record: Record) -> float:
    return float(record.times[:, 1].max()) if record.rows and record.timed else 0


def _seconds(records: dict[str, Record]) -> float:
    return max(map(_last_second, records.values()), default=0)


def _listed_clip(store: Store, features: list[str], clip: Clip, out: PathLike) -> _ListedClip:
    records = _records(store, features, clip.id)
    return _ListedClip(
        id=clip.id,
        split=SPLIT_LABELS[clip.split or NO_SPLIT],
        video=clip.video,
        seconds=_seconds(records),
        captions=clip.captions,
        rows=[records[name].rows if name in records else None for name in features],
        command=shlex.join(
            ["featurize", "inspect", without_secrets(store.location), "--clip", clip.id, "--html", os.fspath(out)]
        ),
    )


def _coverage(clips: list[Clip], listed: list[_ListedClip], feature_index: int) -> _Coverage:
    coverage = _Coverage()
    for clip, facts in zip(clips, listed):
        rows = facts["rows"][feature_index]
        if rows is None:
            coverage.absent += 1
        elif rows == 0:
            coverage.empty += 1
        else:
            coverage.with_rows[clip.split or NO_SPLIT] += 1
    return coverage


def _histogram(seconds: list[float]) -> list[tuple[tuple[float, float], int]]:
    """Each bin's edges, and its count."""
    if not seconds:
        return []
    counts, edges = np.histogram(seconds, min(MAX_DURATION_BINS, len(set(seconds))))
    return list(zip(itertools.pairwise(edges.tolist()), counts.tolist()))


def _pictured_clip(store: Store, features: list[str], clip: Clip) -> _PicturedClip:
    seconds = _seconds(_records(store, features, clip.id))
    return _PicturedClip(filmstrip(clip, STRIP_FRAMES), feature_tracks(store, features, clip.id), seconds)
