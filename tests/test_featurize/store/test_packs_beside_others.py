"""Packing beside other commands. One is stopped before each of its calls to the disk in turn, and the other acts."""

import contextlib
import itertools
import os
import shutil
import types

import numpy as np
import pytest

import featurize
from featurize import Clip, open_store
from featurize.store import verification
from featurize.store.backends.disk import Disk
from featurize.store.packs import log
from test_featurize.store.writing import RECIPE, new_store, start

CALLS = (
    "get",
    "ranges",
    "list",
    "arrays",
    "put",
    "publish_folder",
    "remove",
    "remove_file",
    "remove_unchanged",
    "move",
)
BEFORE = {"packed": 1, "hidden": 2, "loose": 3}  # each clip's value. "hidden" is loose, and has another value in a pack


class Killed(BaseException):
    pass


def write(store, clip_id, value):
    start(store, clip_id, np.full((2, 3), value, "f4"), source=str(value)).commit()


def values(location):
    store = open_store(location)
    return {clip_id: store.read("f", clip_id).values[0, 0] for clip_id in store.ids("f")}


def pack(location):
    featurize.pack(location, in_place=True)


@pytest.fixture
def each_moment(tmp_path, monkeypatch):
    """For each moment of `first`, gives a store in which `second` has come in between."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    # Other threads would wait for the locks that the stopped command holds.
    in_this_thread = contextlib.nullcontext(types.SimpleNamespace(map=map))
    monkeypatch.setattr(verification, "ThreadPoolExecutor", lambda threads: in_this_thread)
    store = new_store(tmp_path / "original")
    store.add_clips([Clip(clip_id) for clip_id in BEFORE])
    write(store, "packed", 1)
    write(store, "hidden", 0)
    pack(store.location)
    write(store, "hidden", 2)
    write(store, "loose", 3)
    store.flush()
    state = {"before call": None}

    def interrupted(method):
        def call(*arguments):
            if state["before call"]:
                state["before call"](arguments[1])
            return method(*arguments)

        return call

    for name in CALLS:
        monkeypatch.setattr(Disk, name, interrupted(getattr(Disk, name)))

    def stores(first, second):
        for moment in itertools.count():
            location = shutil.copytree(store.location, tmp_path / "copy")
            calls = itertools.count()

            def before_call(key, moment=moment, location=location, calls=calls):
                if str(key).startswith(("f", "_featurize/packs", "/")) and next(calls) >= moment:
                    if second is kill:
                        raise Killed  # at every later call too, since a dead process tidies nothing
                    state["before call"] = None
                    second(location)

            state["before call"] = before_call
            with contextlib.suppress(Killed):
                first(location)
            state["before call"] = None
            if next(calls) <= moment:
                assert moment > 5
                shutil.rmtree(location)
                return
            yield location
            shutil.rmtree(location)

    return stores


def kill(location):
    raise Killed


def remove(location):
    open_store(location).remove_clips(list(BEFORE), ["f"], retire=False)


def replace(location):
    store = open_store(location)
    for clip_id in BEFORE:
        write(store, clip_id, 9)


def set_aside_and_bring_back(location):
    arrays = [("f", clip_id) for clip_id in BEFORE]
    store = open_store(location)
    store.set_aside(arrays)
    store.bring_back(arrays)


def replace_and_pack(location):
    replace(location)
    pack(location)


def begin_anew(location):
    store = open_store(location)
    store.remove_feature("f")
    store.add_feature("f", RECIPE)
    write(store, "loose", 9)


def read(location):
    assert values(location) == BEFORE


def verify(location):
    assert featurize.verify(location) == []


RESULTS = {
    remove: {},
    replace: dict.fromkeys(BEFORE, 9),
    set_aside_and_bring_back: BEFORE,
    replace_and_pack: dict.fromkeys(BEFORE, 9),
    read: BEFORE,
    verify: BEFORE,
}


@pytest.mark.parametrize("other", RESULTS)
def test_another_command_at_any_moment_of_packing(each_moment, other):
    for location in each_moment(pack, other):
        assert values(location) == RESULTS[other]


@pytest.mark.parametrize("other", [remove, replace, set_aside_and_bring_back, read, verify])
def test_packing_at_any_moment_of_another_command(each_moment, other):
    for location in each_moment(other, pack):
        assert values(location) == RESULTS[other]


def test_no_array_of_a_removed_feature_enters_the_new_one(each_moment):
    def pack_or_stop(location):
        with contextlib.suppress(featurize.StorageError):
            pack(location)

    for location in each_moment(pack_or_stop, begin_anew):
        assert values(location) == {"loose": 9}


def test_a_kill_at_any_moment_loses_nothing_and_the_next_run_tidies_up(each_moment, monkeypatch):
    monkeypatch.setattr(log, "is_running", lambda pid: False)
    for location in each_moment(pack, kill):
        assert values(location) == BEFORE and featurize.verify(location) == []
        pack(location)
        assert values(location) == BEFORE
        assert len(list(location.glob("f/*/"))) == len(list(location.glob("f/~packs/*/"))) == 1
        assert len(list(location.glob("_featurize/packs/f/*"))) == 1


@pytest.mark.parametrize("command", [remove, begin_anew, set_aside_and_bring_back])
def test_a_killed_removal_brings_no_earlier_array_into_sight(each_moment, command):
    for location in each_moment(command, kill):
        if open_store(location).features:
            assert values(location).items() <= BEFORE.items() | {("loose", 9)}
