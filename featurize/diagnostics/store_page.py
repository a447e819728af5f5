"""The page of `featurize inspect --html`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from featurize.diagnostics.filmstrip import filmstrip, heat_map
from featurize.diagnostics.pages import write_page
from featurize.errors import InputError
from featurize.features import spread_rows
from featurize.files.documents import PathLike
from featurize.store.store import Store, open_store
from featurize.store.upkeep import inspect

SHOWN_CLIPS, FRAMES, MAP_ROWS, TIMED_CLIPS = 6, 8, 480, 5000


def _seconds(store: Store, features: list[str], clip_id: str) -> float:
    records = (store.record(feature, clip_id) for feature in features)
    return max((float(record.times[-1, 1]) for record in records if record and record.rows), default=0)


def _clip(store: Store, features: list[str], clip_id: str) -> dict[str, Any]:
    if clip_id not in store.manifest:
        raise InputError(f"{store.location} has no clip {clip_id!r}.")
    found = {name: store.read(name, clip_id, MAP_ROWS) for name in features if store.has(name, clip_id)}
    seconds = _seconds(store, features, clip_id)
    maps = [
        {
            "name": name,
            "image": len(rows) and heat_map(rows.values),
            "share": len(rows) and rows.times[-1, 1] / (seconds or 1),
        }
        for name, rows in found.items()
    ]
    clip = store.manifest[clip_id]
    return {"clip": clip, "seconds": seconds, "frames": filmstrip(clip, FRAMES), "maps": maps}


def write_report(store: PathLike, out: PathLike, clips: Sequence[str] = ()) -> None:
    """One self-contained page: coverage, durations, failures, and the heat maps of a few clips."""
    opened = open_store(store)
    features = opened.features
    stored = sorted({clip for feature in features for clip in opened.ids(feature)} & opened.manifest.keys())
    seconds = [_seconds(opened, features, stored[index]) for index in spread_rows(len(stored), TIMED_CLIPS)]
    counts, edges = np.histogram(seconds, max(1, min(12, len(set(seconds)))))
    write_page(
        "featurize.diagnostics",
        "store.html",
        out,
        store=inspect(store),
        durations=list(zip(itertools.pairwise(edges.tolist()), counts.tolist())) if seconds else [],
        timed=len(seconds),
        clips=[_clip(opened, features, clip_id) for clip_id in clips or stored[:SHOWN_CLIPS]],
    )
