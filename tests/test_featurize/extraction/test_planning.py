"""Clips are planned in batches, and nothing depends on where a batch ends."""

import json
import os
import shutil
import threading

import pytest
from making import contents, write_video, write_videos

import featurize
from featurize import Clip, InputError, StorageError, open_store
from featurize.extraction import extraction_run, plan, upkeep
from featurize.inputs import clip_list
from featurize.store import staleness
from featurize.store.catalogue import sizes
from featurize.store.store import Store

CELLS = {"cells": {"extractor": "cells"}}
BOTH = CELLS | {"loudness": {"extractor": "loudness"}}


def extract(clips, store, pipeline=CELLS, **options):
    summary = featurize.extract(clips, store, pipeline, **{"workers": 0, **options})
    return summary.done, summary.skipped, sorted(summary.missing_ids), summary.failed


def make_small(monkeypatch):
    """Every run is now a large one, in batches of two clips."""
    monkeypatch.setattr(clip_list, "BATCH_CLIPS", 2)
    monkeypatch.setattr(extraction_run, "CLIPS_TO_START_WITH", 1)
    monkeypatch.setattr(sizes, "MIN_CLIPS", 1)


@pytest.fixture
def small_batches(monkeypatch):
    make_small(monkeypatch)


@pytest.fixture
def videos(tmp_path):
    return write_videos(tmp_path / "videos", 7, frames=2, sound=False)


def history(folder):
    """What a store holds after each of several runs, whose clips bear on each other from far apart in their lists."""
    store = folder / "s.zarr"
    for seed, name in enumerate(["a/x", "a/y", "a/z", "b/x", "b/Y", "b/w", "c/x", "c/v"]):
        write_video(folder / f"videos/{name}.mp4", seed)

    def manifest(*lines):
        (folder / "m.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return folder / "m.jsonl"

    def after(clips, pipeline=CELLS):
        counts = extract(clips, store, pipeline)
        lines = {clip.id: (clip.as_line() | {"video": None}, clip.video[-7:]) for clip in open_store(store).clips()}
        return counts, lines, contents(store)

    shots = [
        {"video": f"videos/a/{name}.mp4", "start": start, "end": start + 0.5} for start in (0, 0.5) for name in "xyz"
    ]
    yield after(manifest(*shots, {"video": "videos/b/x.mp4"}, {"video": "gone.mp4"}, {"video": "videos/a/x.mp4"}), BOTH)
    yield after(folder / "videos")
    yield after(manifest(*({"video": f"videos/a/{name}.mp4", "split": "test"} for name in "zyx")))
    write_video(folder / "videos/a/y.mp4", 99)
    yield after([folder / "videos/c/v.mp4", folder / "videos/c/x.mp4", folder / "videos/a/y.mp4"])
    shutil.move(folder / "videos", folder / "moved")
    yield after(folder / "moved", BOTH)
    yield after(folder / "moved", BOTH)


def test_small_batches_give_what_one_batch_gives(tmp_path, monkeypatch):
    folder = tmp_path / "work"
    in_one = list(history(folder))
    shutil.rmtree(folder)
    make_small(monkeypatch)
    assert list(history(folder)) == in_one
    assert featurize.verify(folder / "s.zarr") == []
    assert in_one[-1][0] == (0, 8, [], 0)
    assert {line["split"] for line, video in in_one[2][1].values() if video.startswith("a/")} == {"test"}
    assert not any(name == "loudness" and "y_" in clip_id for name, clip_id in in_one[3][2])


@pytest.mark.parametrize("workers", [0, 1])
def test_the_first_clips_are_computed_before_the_last_are_checked(
    tmp_path, videos, small_batches, monkeypatch, workers
):
    has_outcome = threading.Event()
    plan_for = plan.Planner._plan_for

    def waiting(self, rows):
        assert rows[0] == 0 or has_outcome.wait(100)
        return plan_for(self, rows)

    monkeypatch.setattr(plan.Planner, "_plan_for", waiting)
    monkeypatch.setattr(extraction_run.ExtractionRun, "_note_outcome", lambda *_: has_outcome.set())
    assert extract(videos, tmp_path / "s.zarr", workers=workers) == (7, 0, [], 0)


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ({"id": "V000", "video": "v001.mp4"}, {}, "letter case"),
        ({"id": "STORED", "video": "v001.mp4"}, {}, "letter case"),
        ({"id": "late", "video": "v001.mp4", "start": "soon"}, {}, "line 8"),
        ({"video": "gone.mp4"}, {"max_missing": 0}, "max_missing"),
        ({"video": "gone.mp4"}, {"max_missing": 0, "recompute": ["cells"]}, "max_missing"),
    ],
)
def test_a_fault_in_the_last_batch_changes_nothing(tmp_path, videos, small_batches, last, options, message):
    store = tmp_path / "s.zarr"
    extract([Clip("stored", videos / "v000.mp4")], store)
    before = contents(store), open_store(store).clips()
    write_video(videos / "v000.mp4", 99)
    lines = [*({"id": path.stem, "video": path.name} for path in sorted(videos.iterdir())), last]
    (videos / "m.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(InputError, match=message):
        extract(videos / "m.jsonl", store, **options)
    assert (contents(store), open_store(store).clips()) == before


@pytest.mark.parametrize("error", [KeyboardInterrupt, StorageError])
def test_a_run_that_is_stopped_while_it_plans_can_go_on(tmp_path, videos, small_batches, monkeypatch, error):
    store = tmp_path / "s.zarr"
    has_outcome = threading.Event()
    plan_for = plan.Planner._plan_for

    def slow(self, rows):
        if rows[0] and error is StorageError and has_outcome.wait(100):
            raise StorageError("the disk is full")
        assert rows[0] == 0 or self._stopping.wait(100)
        return plan_for(self, rows)

    def note(run, outcome):
        has_outcome.set()
        if error is KeyboardInterrupt:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(plan.Planner, "_plan_for", slow)
        patched.setattr(extraction_run.ExtractionRun, "_note_outcome", note)
        with pytest.raises(error):
            extract(videos, store)
    assert "planning" not in {thread.name for thread in threading.enumerate()}
    kept = len(open_store(store).ids("cells"))
    assert kept in (1, 2) and extract(videos, store) == (7 - kept, kept, [], 0)
    assert featurize.verify(store) == []


def edit_and_set_time_back(video):
    status = video.stat()
    video.write_bytes(video.read_bytes().replace(b"Lavf", b"lavf"))
    os.utime(video, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_hidden_edit_is_seen_in_a_packed_store_that_has_lost_its_catalogue(tmp_path, videos, small_batches):
    store = tmp_path / "s.zarr"
    extract(videos, store)
    featurize.pack(store, in_place=True)
    shutil.rmtree(store / "_featurize/catalogue")
    edit_and_set_time_back(videos / "v004.mp4")
    assert extract(videos, store) == (1, 6, [], 0)


def test_a_hidden_edit_from_before_the_store_was_copied_is_seen(tmp_path, videos, small_batches):
    extract(videos, tmp_path / "s.zarr")
    edit_and_set_time_back(videos / "v004.mp4")
    copy = shutil.copytree(tmp_path / "s.zarr", tmp_path / "copy.zarr", copy_function=shutil.copy)
    assert extract(videos, copy) == (1, 6, [], 0)


@pytest.mark.parametrize("in_archive", [False, True])
def test_older_videos_of_the_same_size_and_time_are_seen_to_take_the_place(tmp_path, videos, small_batches, in_archive):
    others = shutil.copytree(videos, tmp_path / "others")
    edit_and_set_time_back(others / "v004.mp4")
    clips = videos
    if in_archive:
        for folder in (videos, others):
            os.utime(shutil.make_archive(folder / "all", "tar", shutil.copytree(folder, f"{folder}-members")), (9, 9))
        clips = videos / "all.tar"
    store = tmp_path / "s.zarr"
    extract(clips, store)
    videos.rename(tmp_path / "earlier")
    others.rename(videos)
    assert extract(clips, store) == (1, 6, [], 0)


def test_a_large_rerun_opens_only_the_files_that_have_been_touched(tmp_path, videos, small_batches, monkeypatch):
    store = tmp_path / "s.zarr"
    extract(videos, store)
    extract(videos, store)
    opened = set()
    fingerprint = staleness.fingerprint
    monkeypatch.setattr(staleness, "fingerprint", lambda path: opened.add(path[-8:-4]) or fingerprint(path))
    assert extract(videos, store) == (0, 7, [], 0) and not opened

    os.utime(videos / "v001.mp4", (1e9, 1e9))
    write_video(videos / "v002.mp4", 99)
    (store / "cells/v003/zarr.json").write_text("{")
    edit_and_set_time_back(videos / "v004.mp4")
    assert extract(videos, store) == (3, 4, [], 0)
    assert opened == {"v001", "v002", "v004"}


def test_a_first_run_leaves_the_whole_catalogue(tmp_path, videos, small_batches):
    extract(videos, tmp_path / "s.zarr")
    tables = (tmp_path / "s.zarr/_featurize/catalogue").rglob("*.parquet")
    assert {table.name.split("-")[2] for table in tables} == {"texts", "numbers", "arrays"}


def test_one_more_clip_lists_no_feature(tmp_path, videos, small_batches, monkeypatch):
    store = tmp_path / "s.zarr"
    extract(videos, store)
    monkeypatch.setattr(sizes, "MIN_CLIPS", 5)
    listed = []
    backend = type(Store(store).backend.plain)
    for name in ("arrays", "versions"):
        original = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda self, key, call=original: listed.append(key) or call(self, key))
    assert extract(write_video(tmp_path / "new.mp4", 50), store) == (1, 0, [], 0)
    assert "cells" not in listed


def test_a_long_run_says_when_packing_would_help(tmp_path, videos, monkeypatch):
    said = []
    monkeypatch.setattr(upkeep.log, "info", lambda text, *values: said.append(text % values))
    monkeypatch.setattr(upkeep, "LONG_RUN_CLIPS", 2)
    monkeypatch.setattr(upkeep, "MANY_LOOSE_ARRAYS", 5)
    store = tmp_path / "my store"
    extract(sorted(videos.iterdir())[:4], store)
    assert said == []
    extract(videos, store)
    assert len(said) == 1 and f"featurize pack '{store}' --in-place" in said[0]
