"""The page of `featurize inspect --html`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from featurize.clip import Clip
from featurize.diagnostics.filmstrip import filmstrip, heat_map
from featurize.diagnostics.pages import write_page
from featurize.features import TextRow, spread_rows
from featurize.files.documents import PathLike
from featurize.store.inspection import describe_rows, inspect, named_clips
from featurize.store.record import Record
from featurize.store.store import Store, open_store

SHOWN_CLIPS = 6
STRIP_FRAMES = 8
MAX_SHOWN_ROWS = 480
MAX_READ_BYTES = 32 << 20  # for one heat map, since a row may be a whole flow field
MAX_TIMED_CLIPS = 5000
MAX_DURATION_BINS = 12


@dataclass
class _ShownFeature:
    """A heat map, lines of text with their start seconds, or neither for a feature without rows."""

    name: str
    image: str | None = None
    share: float = 0  # of the clip's length that the heat map covers
    lines: list[tuple[float, str]] = field(default_factory=list)


@dataclass
class _ShownClip:
    clip: Clip
    seconds: float
    frames: list[str]
    features: list[_ShownFeature]


def write_report(store: PathLike, out: PathLike, clips: Sequence[str] = ()) -> None:
    """Write one self-contained HTML page: coverage, durations, failures, and the features of a few clips.

    `clips` names those to show, by default the first six. Raises InputError where there is no store or no such clip.
    """
    opened = open_store(store)
    features = opened.features
    with_features = set().union(*map(opened.ids, features))
    stored = sorted(with_features & opened.manifest.keys())
    shown = named_clips(opened, clips or stored[:SHOWN_CLIPS])
    timed = [stored[index] for index in spread_rows(len(stored), MAX_TIMED_CLIPS)]
    seconds = [_seconds(_records(opened, features, clip_id)) for clip_id in timed]
    write_page(
        "featurize.diagnostics",
        "store.html",
        out,
        store=inspect(store),
        describe_rows=describe_rows,
        durations=_histogram(seconds),
        timed=len(seconds),
        clips=[_shown_clip(opened, features, clip) for clip in shown],
    )


def _records(store: Store, features: list[str], clip_id: str) -> dict[str, Record]:
    records = {name: store.record(name, clip_id) for name in features}
    return {name: record for name, record in records.items() if record}


def _seconds(records: dict[str, Record]) -> float:
    return max((float(record.times[:, 1].max()) for record in records.values() if record.rows), default=0)


def _histogram(seconds: list[float]) -> list[tuple[tuple[float, float], int]]:
    """Each bin's edges, and its count."""
    if not seconds:
        return []
    counts, edges = np.histogram(seconds, min(MAX_DURATION_BINS, len(set(seconds))))
    return list(zip(itertools.pairwise(edges.tolist()), counts.tolist()))


def _shown_clip(store: Store, features: list[str], clip: Clip) -> _ShownClip:
    records = _records(store, features, clip.id)
    seconds = _seconds(records)
    shown = [_shown_feature(store, name, record, seconds) for name, record in records.items()]
    return _ShownClip(clip, seconds, filmstrip(clip, STRIP_FRAMES), shown)


def _shown_feature(store: Store, name: str, record: Record, clip_seconds: float) -> _ShownFeature:
    if not record.rows:
        return _ShownFeature(name)
    rows_that_fit = max(1, MAX_READ_BYTES * record.rows // record.size)
    rows = store.read(name, record.id, min(MAX_SHOWN_ROWS, rows_that_fit))
    if isinstance(record.row_type, TextRow):
        return _ShownFeature(name, lines=list(zip(rows.times[:, 0].tolist(), rows.values.tolist())))
    return _ShownFeature(name, heat_map(rows.values), share=record.times[:, 1].max() / (clip_seconds or 1))
