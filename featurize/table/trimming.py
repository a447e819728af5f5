"""Shots meet in the middle of a fade or a dissolve. Trimming leaves each with only the frames that are its own."""

import numpy as np

from featurize.store.store import Store

EXTRACTOR = "transitions"
GRADUAL = ("fade", "dissolve")


def transitions_feature(store: Store) -> str | None:
    return next((name for name, recipe in store.readable_recipes().items() if recipe.extractor == EXTRACTOR), None)


def trimmed_times(store: Store, shots_feature: str, feature: str | None, clip_id: str) -> np.ndarray | None:
    """The start and end of each of a clip's shots, (shots, 2). None where `feature` knows of no transition in it.

    A shot that is all transition does not end after it starts.
    """
    record = store.record(feature, clip_id) if feature else None
    if feature is None or record is None or record.rows < 2:
        return None
    shots = store.read(shots_feature, clip_id)
    parts = store.read(feature, clip_id)
    boundaries = shots.times[np.isin(shots.values, GRADUAL), 0]
    starts, ends = shots.times.T.copy()
    for first, last in parts.times[parts.values == "transition"]:
        if ((first <= boundaries) & (boundaries <= last)).any():  # others divide no shots, and may be only motion
            starts[(first <= starts) & (starts <= last)] = last
            ends[(first <= ends) & (ends <= last)] = first
    return np.column_stack([starts, ends])
