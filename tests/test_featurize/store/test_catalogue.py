"""Whatever happens to a store or its catalogue, it gives the answers that reading each array gives."""

import errno
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import s3fs

import featurize
from featurize import ArrayRow, Clip, DamagedError, Recipe, Store
from featurize.columns import COLUMNS_NOTE, Column, dump_columns
from featurize.files.locations import fingerprint
from featurize.files.versions import version_of
from featurize.store.backends import disk
from featurize.store.catalogue import arrays, sizes, tables
from featurize.store.catalogue.entries import RecordEntries
from featurize.store.catalogue.folder import ROOT
from featurize.store.inspection import inspect_clips
from featurize.store.manifest_view import Manifest
from featurize.store.record import Origin
from featurize.table.clip_table import ClipTable

RECIPE = Recipe("made-up", 1, {}, notes={COLUMNS_NOTE: dump_columns([Column("level"), Column("peak", quantile=1)])})
IDS = [*(f"c{number}" for number in range(9)), "caf\udce9", "\u732b" * 40]
WHERE = "split = 'train' and duration > 1 and level > 0.3"


@pytest.fixture(autouse=True)
def tiny_tables(monkeypatch):
    monkeypatch.setattr(sizes, "MIN_CLIPS", 2)
    monkeypatch.setattr(sizes, "MIN_TRUSTED_ARRAYS", 2)
    monkeypatch.setattr(sizes, "BATCH", 8)
    monkeypatch.setattr(tables, "BLOCK_BYTES", 256)
    monkeypatch.setattr(arrays, "GROUP_ROWS", 4)
    monkeypatch.setattr(disk, "COARSEST_TICK_SECONDS", -1)  # a folder counts as settled at once
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def write(store, clip_id, seed, video=None):
    random = np.random.default_rng(seed)
    rows = seed % 4
    origin = Origin(RECIPE.id, fingerprint(video), version=version_of(video)) if video else Origin(RECIPE.id, f"{seed}")
    writer = store.writer("f", clip_id, origin, ArrayRow((1,)))
    writer.append(random.random((rows, 1), np.float32), np.arange(rows)[:, None] + [0.0, 1.0])
    writer.commit(damage="caf\udce9.mp4 is cut short" if seed == 5 else None)


def make(location, videos=None):
    """The first clip has no array, and one array has no clip."""
    store = Store(location)
    store.create()
    store.add_feature("f", RECIPE)
    clips = []
    for number, clip_id in enumerate(IDS):
        video = None
        if videos:
            video = str(videos / f"{number}.mp4")
            (videos / f"{number}.mp4").write_text(f"video {number}")
        clips.append(Clip(clip_id, video, "test" if number % 3 == 1 else "train", end=2.5 if number == 3 else None))
        if number:
            write(store, clip_id, number, None if number == 3 else video)
    write(store, "stray", 2)
    store.add_clips(clips)
    store.flush()
    return store


@pytest.fixture
def folder(tmp_path):
    make(tmp_path / "s.zarr", tmp_path)
    assert featurize.select(tmp_path / "s.zarr", where=WHERE)
    assert len(list((tmp_path / "s.zarr" / ROOT).rglob("*.seal"))) == 1
    return tmp_path / "s.zarr"


def assert_is_plain(location):
    """The plain reading is that of a few clips, or of a small store."""
    selected = featurize.select(location, where=WHERE)
    everything = featurize.select(location, all=True)
    facts = featurize.inspect(location, all_clips=True)
    store = Store(location)
    ids = [*IDS, "stray", "new", "absent"]
    assert store.entries("f").of(ids) == RecordEntries(store, "f").of(ids)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "MIN_CLIPS", 10**9)
        patch.setattr("featurize.store.catalogue.folder.Folder.names", lambda self: [])
        assert facts == featurize.inspect(location, all_clips=True)
        assert everything == featurize.select(location, all=True)
    meeting = [
        row
        for row in everything
        if row["split"] == "train" and (row["duration"] or 0) > 1 and (row["level"] or 0) > 0.3 and not row["dropped"]
    ]
    assert [row | {"dropped": []} for row in selected] == meeting


def test_a_lost_or_stale_catalogue(folder, tmp_path):
    shutil.copytree(folder / ROOT, tmp_path / "old")
    shutil.rmtree(folder / ROOT)
    assert_is_plain(folder)
    store = Store(folder)
    store.add_clips([Clip("new", split="train"), Clip("c1", split="train"), Clip("c4", split="train")])
    write(store, "new", 7)
    write(store, "c2", 11)
    featurize.remove(folder, clips=["c6"])
    assert_is_plain(folder)
    shutil.rmtree(folder / ROOT)
    shutil.copytree(tmp_path / "old", folder / ROOT)
    assert_is_plain(folder)


def test_a_truncated_or_changed_table(folder):
    expected = featurize.select(folder, where=WHERE, all=True)
    for place in [None, *np.linspace(0, 0.999, 9)]:
        (file,) = (folder / ROOT / "arrays/f").glob("*.parquet")
        data = bytearray(file.read_bytes())
        if place is None:
            del data[-9:]
        else:
            data[int(place * len(data))] ^= 1
        file.write_bytes(data)
        assert featurize.select(folder, where=WHERE, all=True) == expected


def test_arrays_that_are_deleted_or_replaced_by_hand(folder, tmp_path):
    other = make(tmp_path / "other.zarr")
    write(other, "c2", 23)
    write(other, "c5", 27)
    shutil.rmtree(folder / "f/c6")
    shutil.rmtree(folder / "f/c2")
    shutil.copytree(tmp_path / "other.zarr/f/c2", folder / "f/c2")
    assert_is_plain(folder)
    # Overwritten where it lies, it leaves the feature's folder unchanged. Whatever compares the arrays sees it.
    shutil.copytree(tmp_path / "other.zarr/f/c5", folder / "f/c5", dirs_exist_ok=True)
    assert featurize.inspect(folder)["features"]["f"]["partial"] == []
    assert_is_plain(folder)


def test_a_later_copy_that_is_laid_over_the_store(folder, tmp_path):
    later = shutil.copytree(folder, tmp_path / "later.zarr")
    write(Store(later), "c2", 1)
    write(Store(later), "c6", 4)
    expected = featurize.select(later, where=WHERE, all=True)
    shutil.copytree(later, folder, dirs_exist_ok=True)
    assert featurize.select(folder, where=WHERE, all=True) == expected


@pytest.mark.parametrize("file", ["zarr.json", "c.0.0"])
def test_a_damaged_array_is_reported_and_not_remembered(folder, file):
    shutil.rmtree(folder / ROOT)
    whole = (folder / "f/c2" / file).read_bytes()
    (folder / "f/c2" / file).write_bytes(whole[:-1])
    with pytest.raises(DamagedError, match="'c2'"):
        featurize.select(folder, where=WHERE)
    assert Store(folder).entries("f").of(["c2"])[0].is_damaged == (file == "zarr.json")
    (folder / "f/c2" / file).write_bytes(whole)
    assert_is_plain(folder)


def test_a_replaced_video_is_left_out(folder, tmp_path):
    (first, *others) = featurize.select(folder, where=WHERE)
    (tmp_path / f"{IDS.index(first['id'])}.mp4").write_text("another video")
    assert featurize.select(folder, where=WHERE) == others
    assert first["id"] not in Store(folder).current_ids("f")
    assert_is_plain(folder)


def test_an_unchanged_or_packed_feature_is_not_read_again(folder, monkeypatch):
    entries = Store(folder).entries("f").of(IDS)
    with monkeypatch.context() as patch:
        patch.setattr(arrays._Update, "_row", None)
        featurize.pack(folder, in_place=True)
        assert Store(folder).entries("f").of(IDS) == entries
        patch.setattr(disk.Disk, "versions", None)
        assert ClipTable(Store(folder)).where(WHERE)
    assert_is_plain(folder)


def test_a_small_share_of_a_large_store_is_selected_without_its_records(folder, monkeypatch):
    condition = "id in ('c1', 'c2')"
    expected = featurize.select(folder, where=condition)
    monkeypatch.setattr(sizes, "is_few", lambda count, clips: count < clips // 2)
    monkeypatch.setattr(Store, "record_in", None)
    assert featurize.select(folder, where=condition) == expected
    assert [row["duration"] for row in expected] == [1, 2]


def test_writers_and_readers_side_by_side(folder):
    def work(number):
        store = Store(folder)
        clip_ids = [f"w{number}-{own}" for own in range(3)]
        store.add_clips([Clip(clip_id, split="train") for clip_id in clip_ids])
        for clip_id in clip_ids:
            write(store, clip_id, 7)
        store.flush()
        assert all(Store(folder).entries("f").of(clip_ids))
        assert Store(folder).manifest.find(clip_ids).keys() == set(clip_ids)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    assert_is_plain(folder)
    assert len(list((folder / ROOT / "arrays/f").glob("*.parquet"))) == 1


def test_a_store_that_cannot_be_written_and_a_zip(folder, tmp_path, monkeypatch):
    Store(folder).remove_clips(["stray"], ["f"], retire=False)
    featurize.pack(folder, tmp_path / "s.zip")
    assert_is_plain(tmp_path / "s.zip")

    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    write(Store(folder), "c0", 3)
    shutil.rmtree(folder / ROOT / "clips")
    monkeypatch.setattr(disk.Disk, "new_draft_path", refuse)
    assert_is_plain(folder)


def test_on_s3(s3_server):
    store = make("s3://data/catalogued.zarr")
    files = s3fs.S3FileSystem(use_listings_cache=False)
    (table,) = files.ls(f"{store.location}/{ROOT}/arrays/f")
    write(store, "c2", 11)
    files.rm(f"{store.location}/f/c6", recursive=True)
    assert [entry and entry.rows for entry in Store(store.location).entries("f").of(["c2", "c5", "c6"])] == [3, 1, None]
    assert not files.exists(table)
    for path in files.find(f"{store.location}/{ROOT}"):
        files.pipe(path, files.cat(path)[:100])
    expected = [(clip_id, float(seed % 4) or None) for seed, clip_id in enumerate(IDS)]
    expected[2:4] = [("c2", 3), ("c3", 2.5)]
    expected[6] = ("c6", None)
    assert [(row["id"], row["duration"]) for row in featurize.select(store.location)] == expected


def test_a_removed_clip_or_feature_leaves_the_catalogue(folder):
    featurize.remove(folder, clips=["c2"], features=["f"])
    (file,) = (folder / ROOT / "arrays/f").glob("*.parquet")
    assert "c2" not in tables.pq.read_table(file)["name"].to_pylist()
    featurize.remove(folder, features=["f"])
    assert not (folder / ROOT / "arrays/f").exists()


def test_a_link_in_the_place_of_a_table_costs_no_other_file(folder, tmp_path, monkeypatch):
    mine = shutil.move(folder / ROOT / "arrays/f", tmp_path / "mine")
    (folder / ROOT / "arrays/f").symlink_to(mine)
    (mine / "thesis.tex").touch()
    monkeypatch.setattr(sizes, "MIN_CLIPS", 100)
    featurize.remove(folder, clips="c1")
    assert [path.name for path in mine.iterdir()] == ["thesis.tex"]


def test_one_clip_lists_no_feature(folder, monkeypatch):
    monkeypatch.setattr(sizes, "MIN_CLIPS", 4)
    listing = disk.Disk.arrays
    monkeypatch.setattr(disk.Disk, "arrays", lambda self, prefix: None if prefix == "f" else listing(self, prefix))
    store = Store(folder)
    store.add_clips([Clip("new")])
    write(store, "new", 7)
    store.flush()
    assert store.row_type("f") == ArrayRow((1,)) and "f/new" in store.expected_keys()
    assert inspect_clips(folder, "new")[0]["rows"] == {"f": 3}


def test_a_small_store_needs_no_pyarrow(tmp_path, monkeypatch):
    monkeypatch.undo()
    make(tmp_path / "s.zarr", tmp_path)
    program = (
        "import sys, featurize; sys.modules['pyarrow'] = None; store = featurize.open_store(sys.argv[1]);"
        " store.add_clips([featurize.Clip('new')]); store.flush(); store.current_ids('f');"
        " featurize.inspect(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "s.zarr"], check=True)
    assert not (tmp_path / "s.zarr" / ROOT).exists()


def test_an_output_spares_the_videos_and_walks_no_clips_for_an_earlier_one(folder, tmp_path, monkeypatch):
    (tmp_path / "link.jsonl").hardlink_to(tmp_path / "0.mp4")
    with pytest.raises(featurize.InputError, match="one of the inputs"):
        featurize.select(folder, where=WHERE, out=tmp_path / "link.jsonl", overwrite=True)
    monkeypatch.setattr(Manifest, "batches", None)
    monkeypatch.setattr(sizes, "is_few", lambda count, clips: count < clips)
    for _ in range(2):
        kept = featurize.select(folder, where=WHERE, out=tmp_path / "kept.jsonl")
    assert len((tmp_path / "kept.jsonl").read_text().splitlines()) == len(kept) > 0
