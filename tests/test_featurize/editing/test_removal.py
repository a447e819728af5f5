"""`featurize remove`."""

import json

import pytest
from click.testing import CliRunner
from making import contents, counts, extract, run, write_video, write_videos

import featurize
from featurize import open_store
from featurize.cli import main
from featurize.store.backends.disk import Disk
from featurize.store.inventory import MARKERS


@pytest.fixture
def store(tmp_path, into):
    videos = write_videos(tmp_path / "videos", 12)
    (videos / "captions.csv").write_text("video,caption\nv000,a wall\n")
    extract(videos, *into)
    return tmp_path / "s.zarr"


def ids(store):
    return sorted(open_store(store).manifest)


def test_a_clip_leaves_with_its_captions_and_may_come_back(store, tmp_path, into):
    assert run("featurize", "remove", store, "--clip", "v000").stdout == "Removed 1 clip (v000)\n"
    assert "v000" not in ids(store) and len(contents(store)) == 22 and featurize.verify(store) == []
    assert "nothing to remove" in run("featurize", "remove", store, "--clip", "v000").stdout
    assert counts(extract(tmp_path / "videos/v000.mp4", *into)) == [1, 0, 0, 0]
    assert open_store(store).manifest["v000"].captions == () and featurize.verify(store) == []


def test_a_feature_of_all_clips_or_of_some(store):
    featurize.remove(store, clips="v001", features="cells")
    assert "v001" in ids(store) and "v001" not in open_store(store).ids("cells")
    assert featurize.remove(store, features="cells").arrays == 11
    assert open_store(store).features == ["loudness"] and len(ids(store)) == 12 and featurize.verify(store) == []


def test_what_a_manifest_does_not_list(store, tmp_path, into):
    namesake = write_video(tmp_path / "other/v001.mp4", seed=99)
    extract(namesake, *into)
    (tmp_path / "keep.jsonl").write_text('{"id": "v000"}\n{"video": "other/v001.mp4"}\n{"id": "never stored"}\n')
    before = contents(store)
    planned = run("featurize", "remove", store, "--not-in", tmp_path / "keep.jsonl", "--dry-run", "--json").stdout
    assert len(json.loads(planned)["clips"]) == 11 and contents(store) == before
    run("featurize", "remove", store, "--not-in", tmp_path / "keep.jsonl")
    assert [clip.video for clip in open_store(store).clips()] == [str(tmp_path / "videos/v000.mp4"), str(namesake)]
    assert (
        "nothing to remove"
        in run("featurize", "remove", store, "--not-in", tmp_path / "keep.jsonl", "--feature", "cells").stdout
    )
    assert len(contents(store)) == 4


def test_a_mistake_removes_nothing(store, tmp_path):
    (tmp_path / "other.jsonl").write_text('{"id": "elsewhere"}\n')
    before = contents(store)
    mistakes = {
        "Say what to remove": [],
        "no clip 'v99'": ["--clip", "v000", "--clip", "v99"],
        "Did you mean 'cells'": ["--feature", "loudness", "--feature", "cell"],
        "Unknown feature '..'": ["--feature", ".."],
        "lists none of the clips": ["--not-in", tmp_path / "other.jsonl"],
    }
    for message, options in mistakes.items():
        assert message in run("featurize", "remove", store, *options, status=2).stderr
    assert contents(store) == before


@pytest.mark.parametrize(
    ("options", "answer", "arrays_left"),
    [
        (["--feature", "cells"], "n\n", 24),
        (["--feature", "cells"], "y\n", 12),
        (["--feature", "cells", "--yes"], "", 12),
        ([f"--clip=v{number:03d}" for number in range(11)], "\n", 24),
        (["--clip", "v000"], "", 22),
    ],
)
def test_a_terminal_is_asked_before_much_is_removed(store, monkeypatch, options, answer, arrays_left):
    monkeypatch.setattr("featurize.cli.editing._is_terminal", lambda: True)
    result = CliRunner().invoke(main, ["remove", str(store), *options], input=answer)
    assert ("[y/N]" in result.output) == bool(answer) and len(contents(store)) == arrays_left


@pytest.mark.parametrize("steps", range(7))
def test_a_stop_at_any_step_leaves_the_store_whole(store, monkeypatch, steps):
    allowed = iter(range(steps))

    def stopping(write):
        def stop_or_write(*arguments):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            write(*arguments)

        return stop_or_write

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Disk, "put", stopping(Disk.put))
        patch.setattr(Disk, "remove", stopping(Disk.remove))
        featurize.remove(store, clips=["v000", "v001"])
    assert featurize.verify(store) == []
    featurize.remove(store, clips=["v000", "v001"])
    assert len(ids(store)) == 10 and len(contents(store)) == 20 and featurize.verify(store) == []


def test_an_empty_choice_is_not_taken_for_everything(store):
    before = contents(store)
    assert featurize.remove(store, clips=[], features="cells").arrays == 0
    with pytest.raises(featurize.InputError, match="names no feature"):
        featurize.remove(store, clips="v000", features=[])
    run("featurize", "remove", store, "--feature", "cells", "--not-in", "", status=2)
    assert contents(store) == before


def test_features_go_by_a_list_with_commas_and_without_their_recipes(store):
    (store / "cells/zarr.json").unlink()
    assert "its recipe is lost" in run("featurize", "inspect", store, status=2).stderr
    run("featurize", "remove", store, "--feature", "cells,loudness")
    assert open_store(store).features == [] and featurize.verify(store) == []


@pytest.mark.parametrize("chosen", [{"clips": "v000"}, {"features": "cells"}])
def test_a_run_that_ends_during_a_removal_leaves_no_false_damage(store, monkeypatch, chosen):
    remove = Disk.remove

    def end_a_run_and_remove(disk, prefix):
        if prefix != MARKERS:  # which the run itself removes as it ends
            open_store(store).flush()
        remove(disk, prefix)

    monkeypatch.setattr(Disk, "remove", end_a_run_and_remove)
    featurize.remove(store, **chosen)
    assert featurize.verify(store) == []
