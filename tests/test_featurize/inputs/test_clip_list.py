"""The compact list of clips, and the batches in which ids and splits are resolved."""

import random

import numpy as np
import pytest
import scipy.sparse.csgraph

from featurize import Clip
from featurize.clip import DerivedNames, seconds_label
from featurize.files.locations import name_of, pure_path, stem_of
from featurize.files.versions import local_status, version_of
from featurize.inputs import clip_list
from featurize.inputs.clip_list import ClipList, linked_by
from featurize.inputs.identity import StoredVideos, resolve_against
from featurize.inputs.resolution import resolve
from featurize.store.store import Store


def test_clips_come_back_as_they_were():
    stated = Clip("caf\udce9", "/a.mp4", "test", ("one", "two"), np.float64(1), 2, "/a.wav", 3, 4, given_label="dog")
    clips = [stated, stated.with_made_up_split("test"), Clip("b").with_made_up_split("val", 7), Clip("c")]
    assert [(clip, clip.made_up, clip.split_rank) for clip in ClipList(clips)] == [
        (clip, clip.made_up, clip.split_rank) for clip in clips
    ]


def test_rows_are_linked_by_chains_of_keys():
    keys = np.random.default_rng(0).integers(0, 900, (2, 400))
    shares_a_key = (keys[:, None, :, None] == keys[None, :, None, :]).any(axis=(0, 1))
    components = scipy.sparse.csgraph.connected_components(shares_a_key)[1].tolist()
    assert linked_by(list(keys)).tolist() == [components.index(component) for component in components]


@pytest.mark.parametrize("location", ["/a/b.c.mp4", "/a/.b", "/a/b.", "/a/b/", "a", "/", "http://h/a.mp4?t=1.2"])
def test_names_without_a_path_object(location):
    assert (name_of(location), stem_of(location)) == (pure_path(location).name, pure_path(location).stem)


def test_one_stat_gives_the_time_of_a_version():
    assert local_status(__file__).time == version_of(__file__).time


def random_clips(rng, folder):
    """Few names for many videos, so that ids and splits clash."""
    clips = {}
    for _ in range(12):
        video = (
            folder / rng.choice("pq") / (rng.choice(["x", "X", "y", "x_0_1", "z", "w"]) + rng.choice([".mp4", ".avi"]))
        )
        video.parent.mkdir(exist_ok=True)
        video.write_text(str(video))
        start, end = rng.choice([(None, None), (None, None), (0, 1), (1, 2)])
        clip_id = video.stem + seconds_label(start, end)
        clip = Clip(clip_id, str(video), start=start, end=end, made_up=DerivedNames(clip_id))
        if rng.random() < 0.2:
            clip = Clip(rng.choice(["x", "p/y", "own"]), str(video), start=start, end=end)
        split = rng.choice(["train", "test"])
        kinds = [clip, clip.with_made_up_split(split), clip.with_made_up_split(split, 0)]
        clip = rng.choice([*kinds, clip.with_split_of(Clip("any", split=split))])
        clips[(clip.video, start) if clip.made_up.id else clip.id] = clip
    return list(clips.values())


@pytest.mark.parametrize("seed", range(20))
def test_ids_and_splits_are_those_of_all_clips_side_by_side(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(clip_list, "BATCH_CLIPS", 1)
    rng = random.Random(seed)
    store = Store(tmp_path / "s.zarr")
    for _ in range(3):
        given = random_clips(rng, tmp_path)
        clips = ClipList(given)
        resolve(clips, StoredVideos(store))
        with monkeypatch.context() as patched:
            patched.setattr("featurize.inputs.identity._related", lambda manifest, arriving: dict(manifest.items()))
            expected = resolve_against(given, StoredVideos(store))
        assert [clip.as_line() for clip in clips] == [clip.as_line() for clip in expected]
        store.create()
        store.add_clips([clip for clip in expected if clip.id.islower()])
