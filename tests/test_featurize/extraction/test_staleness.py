"""Rows of a video that has been replaced or edited are out of sight, and those of an unchanged one stay."""

import dataclasses
import os
import shutil
import wave

import numpy as np
import pytest
from making import contents, write_video
from probes import Cells, Loudness

import featurize
from featurize import Clip, open_store
from featurize.store import staleness
from featurize.store.record import Record

BOTH = {"cells": Cells(), "loudness": Loudness()}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


def extract(clips, store, features=None):
    return featurize.extract(clips, store, BOTH, features=features, workers=0)


def write_sound(path, muted=slice(0), time=1e9):
    """Of one size, and long enough for a muted stretch to lie between the samples of its fingerprint."""
    samples = np.random.default_rng(0).integers(-999, 999, 320_000).astype("<i2")
    samples[muted] = 0
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    os.utime(path, (time, time))
    return path


def as_earlier_releases_wrote(store):
    for path in store.glob("[!_]*/*/zarr.json"):
        record = Record.parse(path.read_bytes())
        origin = dataclasses.replace(record.origin, version=None, sound=None)
        path.write_bytes(dataclasses.replace(record, origin=origin).dump())


def test_other_features_and_spans_of_a_replaced_video_go_and_come_back_with_it(tmp_path, store):
    video = write_video(tmp_path / "a.mp4")
    extract([video, Clip("part", video, start=0, end=0.5)], store)
    before = contents(store)
    write_video(video, seed=1)
    extract(video, store, "cells")
    assert list(contents(store)) == [("cells", "a")] and featurize.verify(store) == []
    write_video(video)
    assert extract(video, store, "cells").done == 1
    assert contents(store) == before and featurize.verify(store) == []


@pytest.mark.parametrize("is_old_store", [False, True])
def test_readers_leave_out_a_replaced_video_before_any_extract(tmp_path, store, is_old_store):
    videos = [write_video(tmp_path / f"{name}.mp4", seed) for seed, name in enumerate("abcd")]
    extract(videos, store, "cells")
    if is_old_store:
        as_earlier_releases_wrote(store)
    searcher = featurize.Searcher(store)
    example = shutil.copy(videos[0], tmp_path / "example.mp4")
    assert searcher.like(example, top=1)[0].id == "a"
    write_video(videos[0], seed=9, frames=30)
    os.utime(videos[1], (1e9, 1e9))
    videos[2].unlink()
    assert sorted(hit.id for hit in searcher.like(example, top=3)) == ["b", "c", "d"]
    assert featurize.export(store, tmp_path / "out") == {"cells": 3}
    assert [clip.id for clip in open_store(store).dataset().clips] == ["b", "c", "d"]


@pytest.mark.parametrize("is_large_run", [False, True])
def test_an_edit_between_the_samples_is_seen_though_its_time_was_set_back(tmp_path, store, monkeypatch, is_large_run):
    if is_large_run:
        monkeypatch.setattr("featurize.store.catalogue.sizes.MIN_CLIPS", 1)
    sound = write_sound(tmp_path / "talk.wav")
    extract(sound, store, "loudness")
    before = contents(store)
    sound.chmod(0o600)
    assert extract(sound, store, "loudness").skipped == 1
    with monkeypatch.context() as patched:
        patched.setattr("featurize.store.staleness.with_checksum", None)  # it has been read whole once
        assert extract(sound, store, "loudness").skipped == 1
    write_sound(sound, slice(16_000, 32_000))
    assert extract(sound, store, "loudness").done == 1
    assert contents(store) != before


def test_a_reader_reads_a_video_only_once_its_time_has_changed(tmp_path, store, monkeypatch):
    sound = write_sound(tmp_path / "talk.wav")
    extract(sound, store, "loudness")
    with monkeypatch.context() as patched:
        patched.setattr(staleness, "fingerprint", lambda *_: pytest.fail("the file is read"))
        assert open_store(store).current_ids("loudness") == ["talk"]
    write_sound(sound, slice(16_000, 32_000), 2e9)
    assert open_store(store).current_ids("loudness") == []


def test_a_replacement_that_fails_leaves_no_rows_in_sight_and_loses_none(tmp_path, store):
    video = write_video(tmp_path / "a.mp4")
    extract(video, store)
    before = contents(store)
    video.write_text("no video")
    assert extract(video, store).failed == 1 and contents(store) == {}
    write_video(video)
    assert extract(video, store).skipped == 1 and contents(store) == before


@pytest.mark.parametrize("end", ["renewed", "clip removed", "feature removed"])
def test_rows_that_are_set_aside_are_deleted_in_the_end(tmp_path, store, end):
    video = write_video(tmp_path / "a.mp4")
    extract(video, store)
    extract(write_video(video, seed=1), store, "cells")
    assert list(store.glob("_featurize/outdated/*/*"))
    if end == "renewed":
        extract(video, store)
    else:
        featurize.remove(store, **{"clips": "a"} if end == "clip removed" else {"features": "loudness"})
    assert not list(store.glob("_featurize/outdated/*/*"))


@pytest.mark.parametrize("is_old_store", [False, True])
def test_an_edit_that_keeps_the_size_is_told_from_a_copy(tmp_path, store, is_old_store, monkeypatch):
    sound = write_sound(tmp_path / "talk.wav")
    extract(sound, store, "loudness")
    if is_old_store:
        as_earlier_releases_wrote(store)
    (tmp_path / "copy").mkdir()
    sound = tmp_path / "copy" / "talk.wav"
    for time in (2e9, 3e9):
        assert extract(write_sound(sound, time=time), store, "loudness").skipped == 1
    with monkeypatch.context() as patched:
        patched.setattr(staleness, "with_checksum", lambda *_: pytest.fail("the copy is read again"))
        assert extract(sound, store, "loudness").skipped == 1
    assert extract(write_sound(sound, slice(16_000, 32_000), 4e9), store, "loudness").done == 1
    assert open_store(store).read("loudness", "talk").values[2] == 0


def test_a_large_file_is_not_read_whole_for_a_short_span(tmp_path, store, monkeypatch):
    monkeypatch.setattr(staleness, "ALWAYS_READ_BYTES", 0)
    sound = write_sound(tmp_path / "talk.wav")
    extract([Clip("part", sound, start=1, end=1.1)], store, "loudness")
    assert open_store(store).record("loudness", "part").origin.version.checksum is None
    copy = shutil.copy(sound, tmp_path / "copy.wav")
    assert extract([Clip("part", copy, start=1, end=1.1)], store, "loudness").skipped == 1
    write_sound(tmp_path / "copy.wav", slice(16_000, 32_000), 2e9)
    assert extract([Clip("part", copy, start=1, end=1.1)], store, "loudness").done == 1


class Listening(Cells):
    def takes_clips(self):
        return True

    def load(self, runtime):
        compute = super().load(runtime)
        return lambda batch, clips: compute(batch)


@pytest.mark.parametrize("is_old_store", [False, True])
def test_a_feature_of_pictures_that_also_reads_a_sound_file_follows_it(tmp_path, store, is_old_store):
    clip = Clip("a", write_video(tmp_path / "a.mp4"), audio=write_sound(tmp_path / "dub.wav"))

    def computed():
        return featurize.extract([clip], store, {"words": Listening()}, workers=0).done

    assert computed() == 1
    if is_old_store:
        as_earlier_releases_wrote(store)
    assert computed() == 0
    write_sound(tmp_path / "dub.wav", slice(None), 2e9)
    assert computed() == 1


def test_a_run_without_sound_leaves_the_features_of_a_sound_file_alone(tmp_path, store):
    video = write_video(tmp_path / "a.mp4")
    extract([Clip("a", video, audio=write_sound(tmp_path / "dub.wav"))], store, "loudness")
    extract(video, store, "cells")
    assert open_store(store).has("loudness", "a")
