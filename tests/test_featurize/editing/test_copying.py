"""`featurize copy`."""

import shutil

import pytest
from making import contents, counts, extract, run, write_video, write_videos
from probes import Cells, Loudness
from scored import scored_store

import featurize
from featurize import Clip, InputError, open_store
from featurize.columns import Column
from featurize.store.backends.disk import Disk
from featurize.store.decisions import Shot


def store_of(path, clips, **pipeline):
    featurize.extract(clips, path, pipeline or {"cells": Cells()}, workers=0)
    return path


def test_a_subset_under_another_name(world, tmp_path):
    run(
        "featurize",
        "copy",
        world,
        "--out",
        tmp_path / "c",
        "--split",
        "test",
        "--features",
        "picture",
        "--rename",
        "picture=p",
    )
    copy = open_store(tmp_path / "c")
    assert copy.clips() == open_store(world).clips("test") and copy.recipe("p") == open_store(world).recipe("picture")
    original = contents(world)
    assert contents(tmp_path / "c") == {("p", clip.id): original["picture", clip.id] for clip in copy.clips()}


def test_a_manifest_chooses_clips_and_may_relabel_them(world, tmp_path):
    (tmp_path / "m.jsonl").write_text('{"id": "c00", "split": "test", "caption": "new"}\n{"id": "c01"}\n')
    featurize.copy(world, tmp_path / "c", manifest=tmp_path / "m.jsonl")
    assert open_store(tmp_path / "c").clips() == [
        Clip("c00", None, "test", ("new",)),
        open_store(world).manifest["c01"],
    ]


def test_a_merged_store_resumes_as_if_it_had_been_extracted(tmp_path, into):
    videos = sorted(write_videos(tmp_path / "videos", 3).iterdir())
    first = store_of(tmp_path / "first", videos[:2], cells=Cells(faults=True))
    second = store_of(tmp_path / "second", videos[1:], cells=Cells(faults=True), loudness=Loudness())
    assert featurize.copy([first, second], tmp_path / "s.zarr").done == 3
    assert featurize.copy([first, second], tmp_path / "s.zarr").skipped == 3
    assert counts(extract(tmp_path / "videos", *into)) == [1, 2, 0, 0]  # the first lacks its loudness
    assert open_store(tmp_path / "s.zarr").recipe("cells").notes["device"] == "cpu"


def test_a_second_copy_follows_a_changed_video(tmp_path):
    video = write_video(tmp_path / "a.mp4")
    featurize.copy(store_of(tmp_path / "s", video), tmp_path / "c")
    featurize.copy(store_of(tmp_path / "s", write_video(video, seed=1)), tmp_path / "c")
    assert contents(tmp_path / "c") == contents(tmp_path / "s")


@pytest.mark.parametrize("at_once", [True, False], ids=["in one call", "into the first"])
@pytest.mark.parametrize(
    ("video", "split", "pipeline", "message"),
    [
        ("tue/clip.mp4", "train", {"cells": Cells()}, "stands for different videos"),
        ("tue/clip.mp4", "train", {"loudness": Loudness()}, "stands for different videos"),
        ("mon/clip.mp4", "test", {"cells": Cells()}, "in the train split of .* and in the test split"),
        ("mon/clip.mp4", "train", {"cells": Cells(fps=2)}, "different recipes .fps"),
        ("mon/clip.mp4", "train", {"cells": Cells(tone_map=False)}, "different recipes .tone_map"),
    ],
)
def test_stores_that_disagree_are_not_merged(tmp_path, at_once, video, split, pipeline, message):
    write_video(tmp_path / "tue/clip.mp4", seed=1)
    first = store_of(tmp_path / "first", [Clip("clip", write_video(tmp_path / "mon/clip.mp4"), "train")])
    second = store_of(tmp_path / "second", [Clip("clip", tmp_path / video, split)], **pipeline)
    before = contents(first)
    with pytest.raises(InputError, match=message):
        featurize.copy([first, second], tmp_path / "out") if at_once else featurize.copy(second, first)
    assert not (tmp_path / "out").exists() and contents(first) == before


def test_damage_is_not_copied(tmp_path):
    store = store_of(tmp_path / "s", write_videos(tmp_path / "videos", 3))
    (store / "cells/v000/c.0.0").write_bytes(b"torn")
    (store / "cells/v001/c.0.0").unlink()
    printed = run("featurize", "copy", store, "--out", tmp_path / "c", status=1).stdout
    assert "Failed v000" in printed and "Failed v001" in printed
    assert open_store(tmp_path / "c").ids("cells") == ["v002"] and featurize.verify(tmp_path / "c") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "pictures"}, "Did you mean 'picture'"),
        ({"rename": {"c00": "x"}}, "Unknown feature to rename"),
        ({"rename": {"mfcc": "picture"}}, "the same name"),
        ({"rename": {"mfcc": "Picture"}}, "letter case"),
        ({"rename": {"mfcc": "../x"}}, "cannot name a feature"),
    ],
)
def test_mistakes(world, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        featurize.copy(world, tmp_path / "c", **options)
    assert not (tmp_path / "c").exists()


def test_a_store_is_not_copied_into_itself(world):
    assert "one of the stores" in run("featurize", "copy", world, "--out", f"{world}/", status=2).stderr


@pytest.mark.parametrize("steps", range(5))
def test_a_stop_at_any_step_leaves_the_copy_whole(tmp_path, monkeypatch, steps):
    store = store_of(tmp_path / "s", write_videos(tmp_path / "videos", 4))
    allowed = iter(range(steps))
    move_in = Disk.move_in

    def stop_or_move_in(*arguments):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        move_in(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Disk, "move_in", stop_or_move_in)
        featurize.copy(store, tmp_path / "c")
    assert featurize.verify(tmp_path / "c") == []
    featurize.copy(store, tmp_path / "c")
    assert contents(tmp_path / "c") == contents(store)


def test_an_older_store_does_not_overwrite_a_newer_one(tmp_path):
    old = store_of(tmp_path / "old", write_video(tmp_path / "a.mp4"))
    new = store_of(tmp_path / "new", write_video(tmp_path / "a.mp4", seed=1))
    before = contents(new)
    with pytest.raises(InputError, match="stands for different videos"):
        featurize.copy(old, new)
    assert contents(new) == before


def test_a_copy_does_not_mix_the_features_of_a_replaced_video(tmp_path):
    both = store_of(tmp_path / "both", write_video(tmp_path / "a.mp4"), cells=Cells(), loudness=Loudness())
    new = store_of(tmp_path / "new", write_video(tmp_path / "a.mp4", seed=1))
    with pytest.raises(InputError, match="featurize remove --clip"):
        featurize.copy(new, both)


def test_the_target_keeps_its_captions_unless_a_manifest_gives_others(tmp_path):
    video = write_video(tmp_path / "a.mp4")
    first = store_of(tmp_path / "first", [Clip("a", video, "train", ("one",))])
    second = store_of(tmp_path / "second", [Clip("a", video, "train", ("two",))])
    for _ in range(2):
        featurize.copy(second, first)
        assert open_store(first).manifest["a"].captions == ("one", "two")
    featurize.write_manifest([Clip("a", captions=("three",))], tmp_path / "m.jsonl")
    featurize.copy(second, first, manifest=tmp_path / "m.jsonl")
    assert open_store(first).manifest["a"].captions == ("three",)


def test_what_the_source_lacks_is_told(tmp_path):
    store = store_of(tmp_path / "s", write_videos(tmp_path / "videos", 3))
    featurize.remove(store, clips="v000", features="cells")
    shutil.rmtree(store / "cells/v001")
    summary = featurize.copy(store, tmp_path / "c")
    assert (summary.done, summary.skipped, summary.missing_ids, list(summary.failures)) == (1, 0, ["v000"], ["v001"])


@pytest.mark.parametrize("pattern", ["cells/zarr.json", "_featurize/manifest/00000002-*"])
def test_a_store_that_has_lost_a_part_is_not_copied_as_if_whole(tmp_path, pattern):
    for name in ("a.mp4", "b.mp4"):
        store = store_of(tmp_path / "s", write_video(tmp_path / name))
    (lost,) = store.glob(pattern)
    lost.unlink()
    with pytest.raises(featurize.DamagedError, match="verify --repair"):
        featurize.copy(store, tmp_path / "c")


def test_no_store_is_made_within_another(tmp_path):
    store = store_of(tmp_path / "s", write_video(tmp_path / "a.mp4"))
    with pytest.raises(InputError, match="lies within the store"):
        featurize.copy(store, store / "subset")
    assert featurize.verify(store) == []


def test_a_made_up_split_yields_to_a_stated_one_in_either_order(tmp_path):
    clips = {"random": featurize.Clip("a").with_made_up_split("train", 0), "stated": featurize.Clip("a", split="test")}
    for name, clip in clips.items():
        store = featurize.Store(tmp_path / name)
        store.create()
        store.add_clips([clip])
    for first, second in (("random", "stated"), ("stated", "random")):
        featurize.copy([tmp_path / first, tmp_path / second], tmp_path / f"{first} first")
        assert featurize.open_store(tmp_path / f"{first} first").clips()[0].split == "test"


@pytest.fixture
def films(tmp_path):
    """The rows of `second` hold the second of the file at which each was seen."""
    seconds = {"a": range(6), "b": range(10, 14)}
    shots = {"a": [0, 2.5, 2.9, 6], "b": [0, 4]}
    return scored_store(tmp_path / "films", shots, {"second": ([Column("second")], seconds)}, starts={"b": 10})


@pytest.mark.parametrize("way", ["per", ".jsonl", ".csv", ".parquet"])
def test_shots_become_clips_with_the_rows_that_were_seen_in_them(way, films, tmp_path):
    films.decisions().add("a", "verdict", "drop", Shot(2.9, 6))
    films.decisions().add("a", "captions", ["a sunrise"], Shot(0, 2.5))
    options = ["--per", "shot"]
    if way != "per":
        run("featurize", "manifest", films.location, *options, "--out", tmp_path / f"shots{way}")
        options = ["--manifest", tmp_path / f"shots{way}"]
    run("featurize", "copy", films.location, *options, "--out", tmp_path / "c")
    copy = open_store(tmp_path / "c")
    kept = copy.decisions().apply(copy.clips())
    seen = {clip.id: copy.read("second", clip.id).values[:, 0].tolist() for clip in kept}
    assert seen == {"a_0_2.5": [0, 1, 2], "a_2.5_2.9": [], "b_10_14": [10, 11, 12, 13]}
    assert kept[0].captions == ("a sunrise",) and copy.read("second", "a_0_2.5").times[-1].tolist() == [2, 2.5]


def test_a_condition_chooses_clips_and_decisions_go_with_them(films, tmp_path):
    films.decisions().add("b", "verdict", "drop")
    featurize.copy(films.location, tmp_path / "c", where="second > 9")
    copy = open_store(tmp_path / "c")
    assert list(copy.manifest) == ["b"] and copy.decisions().of("b").verdict == "drop"


def test_a_copied_span_needs_no_extraction(tmp_path):
    video = write_video(tmp_path / "v.mp4")
    store = store_of(tmp_path / "s", [video], cells=Cells(), loudness=Loudness())
    span = Clip("middle", video, start=0.25, end=0.75)
    featurize.write_manifest([span], tmp_path / "m.jsonl")
    assert featurize.copy(store, tmp_path / "c", manifest=tmp_path / "m.jsonl").done == 1
    assert featurize.copy(store, tmp_path / "c", manifest=tmp_path / "m.jsonl").skipped == 1
    pipeline = {"cells": Cells(), "loudness": Loudness()}
    assert featurize.extract([span], tmp_path / "c", pipeline, workers=0).skipped == 1
