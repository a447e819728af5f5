"""Writing and reading arrays and the manifest."""

import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr

import featurize
from featurize import Clip, DamagedError, InputError, Recipe, Store, open_store
from featurize.store.names import escape
from featurize.store.record import Origin
from test_featurize.store.writing import RECIPE, new_store, random_id, start


def test_round_trip_and_plain_zarr(tmp_path):
    random, store = np.random.default_rng(1), new_store(tmp_path / "s")
    clips = {*(random_id(random) for _ in range(40)), "\u732b" * 80}
    arrays = {
        c: random.normal(size=(random.integers(0, 9), 3)).astype(random.choice(["f2", "f4", "f8"]))
        for c in sorted(clips)
    }
    store.add_clips([Clip(clip) for clip in arrays])
    for clip, values in arrays.items():
        start(store, clip, values).commit()
    store, plain = open_store(tmp_path / "s"), zarr.open(tmp_path / "s", mode="r")
    assert store.ids("f") == sorted(arrays)
    for clip, values in arrays.items():
        for found in (store.read("f", clip).values, plain["f"][escape(clip)][:]):
            np.testing.assert_array_equal(found, values, strict=True)
        assert plain["f"][escape(clip)].attrs["times"] == store.read("f", clip).times.tolist()
        np.testing.assert_array_equal(store.read("f", clip, 3).values, store.read("f", clip).thinned(3).values)


def test_the_first_whole_result_wins_until_its_source_changes(tmp_path):
    store, ones = new_store(tmp_path / "s"), np.ones((2, 3), "f4")
    slow, quick = start(store, "c", ones), start(store, "c", 2 * ones)
    assert not store.has("f", "c")
    quick.commit()
    slow.commit()
    assert store.read("f", "c").values[0, 0] == 2
    start(store, "c", 3 * ones, source="b").commit()
    assert store.read("f", "c").values[0, 0] == 3
    assert not list((tmp_path / "s/_featurize/drafts").iterdir())


def test_a_link_in_the_place_of_the_drafts_costs_no_other_file(tmp_path):
    store = new_store(tmp_path / "s")
    mine = tmp_path / "mine"
    mine.mkdir()
    for name in ("thesis.tex", f"elsewhere@1@{'0' * 32}"):
        (mine / name).touch()
        os.utime(mine / name, (0, 0))
    (tmp_path / "s/_featurize/drafts").rmdir()
    (tmp_path / "s/_featurize/drafts").symlink_to(mine)
    store.sweep()
    assert [path.name for path in mine.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize("file", ["c.0.0", "zarr.json"])
def test_no_flipped_bit_is_read(tmp_path, file):
    store = new_store(tmp_path / "s")
    start(store, "c", np.arange(6, dtype="f4").reshape(2, 3)).commit()
    path = tmp_path / "s/f/c" / file
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(DamagedError, match="'c'"):
            store.read("f", "c")


def test_a_thinned_read_checks_its_rows(tmp_path):
    store = new_store(tmp_path / "s")
    start(store, "c", np.ones((9, 3), "f4")).commit()
    (tmp_path / "s/f/c/c.0.0").write_bytes(bytes(9 * 12 + 4))
    with pytest.raises(DamagedError):
        store.read("f", "c", max_rows=2)


def test_manifest_pieces_merge(tmp_path):
    store = new_store(tmp_path / "s")
    store.add_clips([Clip("a", "/old.mp4", "train", ("one",), 1, 2), Clip("b", "/b.mp4")])
    store.add_clips([Clip("a", "/new.mp4"), Clip("b", split="val", captions=("two",))])
    store.add_clips([Clip("a", "/new.mp4")])
    assert open_store(tmp_path / "s").clips() == [
        Clip("a", "/new.mp4", "train", ("one",)),
        Clip("b", "/b.mp4", "val", ("two",)),
    ]
    assert len(list((tmp_path / "s/_featurize/manifest").iterdir())) == 2
    with pytest.raises(InputError, match="letter case"):
        store.add_clips([Clip("A")])


def test_a_feature_that_differs_by_letter_case_leaves_no_trace(tmp_path):
    store = new_store(tmp_path / "s")
    for change in (lambda: store.add_feature("F", RECIPE), lambda: store.remove_feature("F")):
        with pytest.raises(InputError, match="letter case"):
            change()
        assert store.features == ["f"]


def test_other_folders_and_newer_formats_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        Store(tmp_path).create()
    new_store(tmp_path / "s")
    root = tmp_path / "s/zarr.json"
    root.write_text(root.read_text().replace('"format": 2', '"format": 4'))
    with pytest.raises(InputError, match="newer release"):
        open_store(tmp_path / "s")


def test_reading_and_help_import_nothing_heavy(world):
    code = f"""import sys, featurize, featurize.cli, caption.cli
featurize.open_store({str(world)!r}).read("mfcc", "c00")
for main in (featurize.cli.main, caption.cli.main):
    for name in main.commands:
        main([name, "--help"], standalone_mode=False)
sys.exit(", ".join({{"torch", "dask", "distributed", "av", "cv2"}} & sys.modules.keys()) or None)"""
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


def test_a_folder_that_cannot_be_synced_is_no_error(tmp_path, monkeypatch):
    sync = os.fsync

    def refuse_folders(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", refuse_folders)
    store = new_store(tmp_path / "s")
    start(store, "c", np.ones((2, 3), "f4")).commit()
    assert store.ids("f") == ["c"]


@pytest.mark.parametrize("moment", ["before its check", "after its check"])
@pytest.mark.parametrize("recipe", [Recipe("test", 2, {}), Recipe("test", 1, {"size": 3}, notes={"tone_map": True})])
def test_a_writer_of_the_old_recipe_cannot_publish_into_a_feature_begun_anew(tmp_path, monkeypatch, moment, recipe):
    store = new_store(tmp_path / "s")
    late = start(store, "c", np.ones((2, 3), "f4"))
    other = open_store(tmp_path / "s")

    def begin_anew():
        other.remove_feature("f")
        other.add_feature("f", recipe)

    if moment == "before its check":
        begin_anew()
    else:
        move_in = store.backend.plain.move_in
        monkeypatch.setattr(store.backend.plain, "move_in", lambda *arguments: begin_anew() or move_in(*arguments))
    with pytest.raises(featurize.StorageError, match="begun it anew"):
        late.commit()
    assert other.ids("f") == []


def test_a_reader_is_told_that_its_feature_was_begun_anew(tmp_path):
    new_store(tmp_path / "s")
    reader = open_store(tmp_path / "s")
    reader.recipe("f")
    other = open_store(tmp_path / "s")
    other.remove_feature("f")
    other.add_feature("f", recipe := Recipe("test", 2, {}))
    other.writer("f", "c", Origin(recipe.id, "a"), featurize.ArrayRow((3,))).commit()
    with pytest.raises(featurize.StorageError, match="begun it anew"):
        reader.read("f", "c")


def test_an_attribute_that_a_user_adds_with_zarr_is_no_damage(tmp_path):
    store = new_store(tmp_path / "s")
    start(store, "c", np.ones((2, 3), "f4")).commit()
    zarr.open_array(tmp_path / "s/f/c").attrs["seen by"] = "me"
    assert store.read("f", "c").values.shape == (2, 3)


def test_threads_share_a_store(world):
    store = open_store(world)
    ids = store.ids("picture")
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda clip_id: store.read("picture", clip_id).values.tolist(), ids))
    assert together == [open_store(world).read("picture", clip_id).values.tolist() for clip_id in ids]


@pytest.mark.parametrize(
    ("span", "rows"),
    [
        ({"start": 2, "end": 4}, [2, 3]),
        ({"start": 7.5}, [7, 8]),
        ({"end": 0.5}, [0]),
        ({"start": 9}, []),
        ({"start": 3, "max_rows": 2}, [4, 7]),
    ],
)
def test_reading_a_span_of_time(tmp_path, span, rows):
    store = new_store(tmp_path / "s")
    start(store, "c", np.arange(9, dtype="f4")[:, None]).commit()
    found = store.read("f", "c", **span)
    assert found.values[:, 0].tolist() == found.times[:, 0].tolist() == rows
