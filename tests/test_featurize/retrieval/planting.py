"""Stores whose rows are chosen by the test."""

import sys
from types import SimpleNamespace

import numpy as np

import featurize
from featurize import Recipe, Store
from featurize.recipe import IMPORTED
from featurize.retrieval import faiss_choice
from featurize.store.record import Origin


def put(location, feature, rows_by_id, recipe=None, seconds=1.0, source="a"):
    """Each clip's rows are an array or a list of strings, and last so many seconds each."""
    store = Store(location)
    store.create()
    recipe = recipe or Recipe(IMPORTED, 1, {})
    store.add_feature(feature, recipe)
    store.add_clips([featurize.Clip(clip_id) for clip_id in rows_by_id])
    for clip_id, rows in rows_by_id.items():
        is_text = isinstance(rows, list)
        row_type = featurize.TextRow() if is_text else featurize.ArrayRow(rows.shape[1:], rows.dtype.name)
        writer = store.writer(feature, clip_id, Origin(recipe.id, source), row_type)
        writer.append(np.array(rows, object if is_text else None), seconds * (np.arange(len(rows))[:, None] + [0, 1]))
        writer.commit()
    return location


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def ids(hits):
    return [hit.id for hit in hits]


def pretend_macos(monkeypatch):
    """Where FAISS would crash beside PyTorch, so that importing it is an error."""
    monkeypatch.setattr(faiss_choice, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setitem(sys.modules, "featurize.retrieval.codes", None)


def put_shots(location, cuts_by_id):
    """Each clip's list has the start of each shot, and the end of the last."""
    store = Store(location)
    recipe = Recipe(IMPORTED, 1, {}, notes={"role": "shots"})
    store.add_feature("shots", recipe)
    for clip_id, cuts in cuts_by_id.items():
        writer = store.writer("shots", clip_id, Origin(recipe.id, "a"), featurize.TextRow())
        writer.append(np.array(["cut"] * (len(cuts) - 1), object), np.stack([cuts[:-1], cuts[1:]], axis=1))
        writer.commit()
    return location
