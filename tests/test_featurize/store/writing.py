"""Write small arrays straight into a store."""

import numpy as np

import featurize
from featurize import Recipe, Store
from featurize.store.record import Origin

RECIPE = Recipe("test", 1, {"size": 3})


def new_store(location):
    store = Store(location)
    store.create()
    store.add_feature("f", RECIPE)
    return store


def start(store, clip, values, source="a"):
    writer = store.writer("f", clip, Origin(RECIPE.id, source), featurize.ArrayRow(values.shape[1:], values.dtype.name))
    for part, times in zip(np.array_split(values, 3), np.array_split(np.arange(len(values))[:, None] + [0.0, 1.0], 3)):
        writer.append(part, times)
    return writer


def random_id(random):
    pieces = [*"ab.-_%/\\ ~:\xe9\u732b\0\udce9", "__", "zarr.json", "con", "NUL.", "%41", "..", ".zattrs"]
    return "".join(pieces[index] for index in random.integers(len(pieces), size=random.integers(1, 5)))
