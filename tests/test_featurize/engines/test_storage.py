"""The cache of compiled networks: used, mended, shared and pruned."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from featurize.engines import storage
from featurize.engines.interface import IMAGENET, NetworkSpec, load_on
from featurize.engines.target import Target
from featurize.files import cache_folders
from featurize.files.cache_folders import DAY, RECORD
from featurize.files.locks import locked
from test_featurize.engines.networks import EXACT_KERNELS, TINY_SHAPE, needs_kernels, pictures, tiny_network
from test_featurize.files.fixtures import flip_bit

pytestmark = needs_kernels
BATCH = pictures(2, TINY_SHAPE)


class Loader:
    """Loads the tiny network, and counts how often that has to build it."""

    def __init__(self):
        self.builds = 0

    def build(self):
        self.builds += 1
        return tiny_network()

    def __call__(self, key="key"):
        compute = load_on("kernels", NetworkSpec(self.build, key, TINY_SHAPE, IMAGENET), "exact")
        assert compute.use == EXACT_KERNELS
        return compute


@pytest.fixture
def load(own_cache):
    return Loader()


def folders(cache):
    return {plan.parent for plan in cache.glob(f"compiled/*/{RECORD}")}


def last_used(folder, days_ago):
    then = time.time() - days_ago * DAY
    for path in (folder / RECORD, folder):
        os.utime(path, (then, then))


def test_of_several_that_start_together_one_compiles(load):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(load, ["key"] * 3))
    assert load.builds == 1


@pytest.mark.parametrize("name", [RECORD, "weight2.npy", "bias1.npy"])
def test_a_damaged_file_is_made_again(load, own_cache, name):
    expected = load()(BATCH)
    (path,) = own_cache.glob(f"compiled/*/{name}")
    damages = [
        lambda: flip_bit(path, offset=10),
        lambda: flip_bit(path, offset=path.stat().st_size - 4),  # in an array, the least bit of a value
        lambda: path.write_bytes(b""),
        path.unlink,
    ]
    for damage in damages:
        damage()
        np.testing.assert_array_equal(load()(BATCH), expected)
    assert load.builds == 1 + len(damages)


def test_a_cache_that_cannot_be_written_only_costs_time(load, own_cache):
    own_cache.write_text("a file where the folder should be")
    for _ in range(2):
        assert load()(BATCH).shape == (2, 64)
    assert load.builds == 1


def test_a_lock_that_stays_taken_only_costs_time(load, own_cache, monkeypatch):
    expected = load()(BATCH)
    (folder,) = folders(own_cache)
    (folder / RECORD).unlink()
    monkeypatch.setattr(storage, "LOCK_SECONDS", 0.01)
    with locked(folder.with_suffix(".lock"), 0):
        np.testing.assert_array_equal(load()(BATCH), expected)
    assert not folders(own_cache)


def test_the_key_follows_every_source_file_of_the_engine(tmp_path):
    keys = set()
    for version in ("one", "two"):
        (tmp_path / version / "cpu/kernels").mkdir(parents=True)
        (tmp_path / version / "cpu/kernels/direct.py").write_text(version)
        keys.add(storage.source_key(tmp_path / version))
    assert len(keys) == 2
    assert (storage.PACKAGE_FOLDER / "engines/cpu/kernels/direct.py").is_file()


def test_an_unused_network_is_pruned_and_a_worker_that_has_it_goes_on(load, own_cache):
    running = load("old")
    expected = running(BATCH)
    (old,) = folders(own_cache)
    last_used(old, days_ago=29)
    load("new")
    assert old.exists()
    last_used(old, days_ago=31)
    load("newer")
    assert not list(old.parent.glob(f"{old.name}*"))
    np.testing.assert_array_equal(running(BATCH), expected)


def test_a_network_that_is_running_is_not_pruned(load, own_cache, monkeypatch):
    running = load()
    (folder,) = folders(own_cache)
    last_used(folder, days_ago=99)
    monkeypatch.setattr(cache_folders, "HOUR", -1)
    running(BATCH)
    load("another")
    assert folder.exists()


def test_a_full_cache_loses_its_older_networks_but_none_of_today(load, own_cache, monkeypatch):
    for key in "ab":
        load(key)
    today, older = folders(own_cache)
    last_used(older, days_ago=2)
    monkeypatch.setattr(storage, "MAX_BYTES", 0)
    load("c")
    assert (today.exists(), older.exists()) == (True, False)


def test_what_was_compiled_for_another_processor_is_not_taken(own_cache, monkeypatch):
    def compiled_for(cpu):
        monkeypatch.setattr(Target, "host", lambda: Target(cpu, "", lanes=8, rows=6, vectors=2))
        return storage.compiled_once(["key"], lambda: storage.Compiled({"cpu": cpu}, {})).facts["cpu"]

    assert [compiled_for(cpu) for cpu in ("haswell", "znver4")] == ["haswell", "znver4"]
