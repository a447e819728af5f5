"""Make a store of shots and scores without any video."""

import numpy as np

from featurize.clip import Clip
from featurize.columns import COLUMNS_NOTE, dump_columns
from featurize.features import ArrayRow, TextRow, checked_rows
from featurize.recipe import Recipe
from featurize.store.record import Origin
from featurize.store.store import Store, open_store


def scored_store(path, shots, scores, starts=None):
    """`shots` has each clip's edges. `scores` has each feature's columns, and by clip its value for each second."""
    store = Store(path)
    store.create()
    store.add_clips([Clip(name, f"/videos/{name}.mp4", start=(starts or {}).get(name)) for name in shots])
    store.add_feature("shots", Recipe("shots", 1, {"min_seconds": 0.2}))
    for name, edges in shots.items():
        _write(store, "shots", name, np.array(["cut"] * (len(edges) - 1)), edges, TextRow())
    for feature, (columns, values) in scores.items():
        notes = {COLUMNS_NOTE: dump_columns(columns), "row_moment": "start"}
        store.add_feature(feature, Recipe("made-up", 1, {}, notes=notes))
        for name, seconds in values.items():
            rows = np.reshape(seconds, (len(seconds), -1))
            _write(store, feature, name, rows, range(len(rows) + 1), ArrayRow(rows.shape[1:]))
    store.flush()
    return open_store(path)


def _write(store, feature, clip_id, values, edges, row_type):
    rows = checked_rows(values, np.column_stack([edges[:-1], edges[1:]]), row_type)
    writer = store.writer(feature, clip_id, Origin(store.recipe(feature).id, "made-up"), row_type)
    writer.append(rows.values, rows.times)
    writer.commit()
