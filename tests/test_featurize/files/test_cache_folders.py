"""Folders in the cache that check themselves."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from featurize.features import TEXT
from featurize.files.cache_folders import DAY, CacheFolder
from test_featurize.files.fixtures import flip_bit

ARRAYS = {"values": np.arange(6.0).reshape(2, 3), "words": np.array(["a", "\u00e9\0"], TEXT), "none": np.zeros((0, 2))}


def test_what_several_writers_save_at_once_is_read_whole_and_damage_is_noticed(own_cache):
    folder = CacheFolder.named("kind", "key")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: folder.save({"fact": 1}, ARRAYS), range(4)))
    facts, arrays = folder.read()
    assert facts == {"fact": 1}
    assert {name: array.tolist() for name, array in arrays.items()} == {n: a.tolist() for n, a in ARRAYS.items()}
    assert list((own_cache / "kind").iterdir()) == [folder.path]
    for name in ("values.npy", "contents.json"):
        folder.save({}, ARRAYS)
        flip_bit(folder.path / name)
        assert folder.read() is None


def test_pruning_spares_what_is_used_or_locked(own_cache):
    kind = CacheFolder.named("kind")
    for name, days in {"new": 0, "recent": 2, "old": 40, "locked": 40}.items():
        kind.child(name).save(None, ARRAYS)
        for path in (kind.path / name, kind.path / name / "contents.json"):
            os.utime(path, (time.time() - days * DAY,) * 2)
    with kind.child("locked").locked(0):
        kind.prune()
    assert [folder.path.name for folder in kind.children()] == ["locked", "new", "recent"]
    kind.prune(max_bytes=0)
    assert [folder.path.name for folder in kind.children()] == ["new"]
