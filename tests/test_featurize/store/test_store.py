import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import zarr
from making import contents, run

import featurize
from featurize import Clip, DamagedError, InputError, Recipe, Store, open_store
from featurize.store.names import escape, unescape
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


def test_escaping_is_reversible_and_safe():
    random = np.random.default_rng(0)
    for clip in (random_id(random) for _ in range(3000)):
        name = escape(clip)
        assert unescape(name) == clip
        assert set(name) <= set("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.%")
        assert not name.startswith("__") and not name.endswith(".")
        assert name != "zarr.json" and name.split(".")[0].lower() not in ("con", "nul")
    assert [escape(c) for c in ("video0", "-a_b.c", "__x", "a/b", "aux")] == [
        "video0",
        "-a_b.c",
        "%5F_x",
        "a%2Fb",
        "%61ux",
    ]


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
    root.write_text(root.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(InputError, match="newer release"):
        open_store(tmp_path / "s")


def test_pack(world, tmp_path):
    packed = tmp_path / "world.zip"
    run("featurize", "pack", world, "--out", packed)
    assert contents(packed) == contents(world) and open_store(packed).clips() == open_store(world).clips()
    plain = zarr.open(zarr.storage.ZipStore(packed), mode="r")
    np.testing.assert_array_equal(plain["picture"]["c00"][:], open_store(world).read("picture", "c00").values)
    assert "exists" in run("featurize", "pack", world, "--out", packed, status=2).stderr
    assert (
        "read-only"
        in run("featurize", "import", world.parent / "mfcc.npz", "--feature", "x", "--out", packed, status=2).stderr
    )


def test_pytorch_dataset(world):
    dataset = pickle.loads(pickle.dumps(open_store(world).dataset(["picture"], "test", max_rows=4)))
    clips, batch = next(iter(torch.utils.data.DataLoader(dataset, batch_size=18, collate_fn=dataset.collate)))
    values, mask = batch["picture"]
    assert values.shape == (18, 4, 6) and {clip.split for clip in clips} == {"test"}
    np.testing.assert_array_equal(values[5][mask[5]], open_store(world).read("picture", clips[5].id, 4).values)


def test_reading_and_help_import_nothing_heavy(world):
    code = f"""import sys, featurize, featurize.cli, caption.cli
featurize.open_store({str(world)!r}).read("mfcc", "c00")
for main in (featurize.cli.main, caption.cli.main):
    for name in main.commands:
        main([name, "--help"], standalone_mode=False)
sys.exit(", ".join({{"torch", "dask", "distributed", "av", "cv2"}} & sys.modules.keys()) or None)"""
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


def test_format_1_opens_whole(tmp_path):
    """These files stand for users' own. They are never made again: a new format adds a folder beside them."""
    import caption

    folder = shutil.copytree(Path(__file__).parents[2] / "formats/1", tmp_path / "1")
    expected = json.loads((folder / "expected.json").read_text())
    for location in (folder / "store.zarr", folder / "store.zip"):
        store = open_store(location)
        assert featurize.verify(location) == []
        assert {clip.id: [clip.split, *clip.captions] for clip in store.clips()} == expected["clips"]
        for key, (values, times) in expected["features"].items():
            found = store.read(*key.split(" ", 1))
            assert (found.values.tolist(), found.times.tolist()) == (values, times)
    assert {
        clip.id: [clip.split, *clip.captions] for clip in featurize.read_manifest(folder / "clips.jsonl")
    } == expected["clips"]
    assert {c.id: c.text for c in caption.load(folder / "run").decode(folder / "store.zarr", "train")} == expected[
        "captions"
    ]
    settings = json.loads((folder / "run/run.json").read_text())["settings"]
    history = caption.train(folder / "store.zarr", folder / "run", **settings | {"epochs": settings["epochs"] + 1})
    assert len(history) == settings["epochs"] + 1
