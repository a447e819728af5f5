"""A store that is packed in place: what it holds, how Zarr reads it, and its damage."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import s3fs
import zarr
from making import contents, counts, extract, run, write_video, write_videos
from probes import BrightnessWords, Cells

import featurize
from featurize import Clip, open_store
from featurize.files.cache import key_of
from featurize.store import packer
from featurize.store.backends.base import content_version
from featurize.store.backends.disk import Disk
from featurize.store.backends.s3 import S3
from featurize.store.names import escape
from featurize.store.packs import building, view
from featurize.store.packs.pack import Limits
from test_featurize.store.writing import RECIPE, new_store, random_id, start


def filled(location, arrays):
    store = new_store(location)
    store.add_clips([Clip(clip_id) for clip_id in arrays])
    for clip_id, values in arrays.items():
        start(store, clip_id, values).commit()
    store.flush()
    return store


def numbered(count, first=0):
    return {f"c{n}": np.full((n % 4, 3), n + 0.5, "f4") for n in range(first, first + count)}


def pack(location):
    return featurize.pack(location, in_place=True)


def files_of(location):
    return {path.relative_to(location): path.read_bytes() for path in location.rglob("*") if path.is_file()}


def read_by_zarr(location, feature):
    """As docs/store.md shows it."""
    found = {}
    for _, group in zarr.open(str(location), mode="r")[feature]["~packs"].groups():
        for name, (first, end) in zip(group["names"][:], group["row_ranges"][:]):
            assert name not in found
            found[name] = (group["rows"][first:end].tolist(), group["times"][first:end].tolist())
    return found


def read_by_us(location, feature):
    store = open_store(location)
    rows = {escape(clip_id): store.read(feature, clip_id) for clip_id in store.ids(feature)}
    return {name: (own.values.tolist(), own.times.tolist()) for name, own in rows.items()}


@pytest.mark.parametrize("clips_per_read", [2_000, 0.001], ids=["merged index", "buckets"])
def test_any_ids_and_types_are_read_as_before_by_us_and_by_zarr(tmp_path, monkeypatch, clips_per_read):
    monkeypatch.setattr(packer, "LIMITS", Limits(clips=7))
    monkeypatch.setattr(view, "CLIPS_PER_READ", clips_per_read)
    monkeypatch.setattr("featurize.store.packs.building.CLIPS_PER_BUCKET", 2)
    random = np.random.default_rng(0)
    ids = {clip_id.casefold(): clip_id for clip_id in ["x" * 300, *(random_id(random) for _ in range(30))]}.values()
    arrays = {name: random.random((n % 5, 2, 3)).astype("f2" if n % 3 else "f4") for n, name in enumerate(ids)}
    store = filled(tmp_path / "s", arrays)
    before = read_by_us(store.location, "f")
    assert pack(store.location).packed == len(arrays)
    assert sorted(path.name for path in (tmp_path / "s/f").iterdir()) == ["zarr.json", "~packs"]
    assert read_by_us(store.location, "f") == read_by_zarr(store.location, "f") == before
    assert not store.has("f", "absent") and featurize.verify(store.location) == []
    for clip_id, values in arrays.items():
        assert store.read("f", clip_id).values.dtype == values.dtype
        assert store.read("f", clip_id, start=1, end=3).values.tolist() == values[1:3].tolist()


def test_a_few_rows_of_a_large_clip_and_a_pack_without_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "LIMITS", Limits(bytes=1000))
    large = np.random.default_rng(0).random((300, 100), np.float32)
    store = filled(tmp_path / "s", {"a": large, "b": large[:0]})
    assert pack(store.location).packs == 2
    assert store.read("f", "a", start=298).values.tolist() == large[298:].tolist()
    assert read_by_zarr(store.location, "f") == read_by_us(store.location, "f")


def test_a_packed_store_resumes_takes_new_clips_and_is_packed_again(tmp_path):
    videos = write_videos(tmp_path / "videos", 3)
    store = tmp_path / "s.zarr"
    features = {"cells": Cells(), "words": BrightnessWords()}
    featurize.extract(videos, store, features, workers=0)
    facts = featurize.inspect(store)
    assert run("featurize", "pack", store, "--in-place").stdout == f"Packed 6 arrays. {store} has 2 packs.\n"
    assert featurize.inspect(store) == facts | {"format": 3}
    assert featurize.extract(videos, store, features, workers=0).skipped == 3

    write_video(videos / "new.mp4", 7)
    write_video(videos / "v001.mp4", 8)
    assert featurize.extract(videos, store, features, workers=0).done == 2
    featurize.extract(videos, tmp_path / "clean.zarr", features, workers=0)
    assert contents(store) == contents(tmp_path / "clean.zarr")
    assert pack(store) == featurize.PackSummary(str(store), packed=4, packs=2)
    for feature in features:
        assert read_by_zarr(store, feature) == read_by_us(tmp_path / "clean.zarr", feature)

    files = files_of(store)
    assert pack(store).packed == 0 and files_of(store) == files
    featurize.pack(store, tmp_path / "s.zip")
    featurize.copy(store, tmp_path / "copy.zarr")
    assert contents(tmp_path / "s.zip") == contents(tmp_path / "copy.zarr") == contents(store)


def test_a_removed_clip_leaves_no_byte_behind(tmp_path):
    arrays = numbered(4)
    store = filled(tmp_path / "s", arrays)
    pack(store.location)
    assert featurize.remove(store.location, clips="c3").arrays == 1
    assert not any(arrays["c3"].tobytes() in data for data in files_of(tmp_path / "s").values())
    assert sorted(read_by_zarr(store.location, "f")) == store.ids("f") == ["c0", "c1", "c2"]
    featurize.remove(store.location, features="f")
    assert not list((tmp_path / "s/_featurize/packs").iterdir()) and featurize.verify(store.location) == []


def test_small_packs_are_merged_and_large_ones_are_left(tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "ALWAYS_MERGED_CLIPS", 0)
    packs = []
    for first, count in ((0, 9), (9, 1), (10, 1), (11, 3)):
        packs.append(pack(filled(tmp_path / "s", numbered(count, first)).location).packs)
    assert packs == [1, 2, 2, 1]


def test_packs_are_written_anew_one_after_the_other(tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "LIMITS", Limits(clips=4))
    for batch in range(4):  # whose names alternate, as those of a store that grows do
        pack(filled(tmp_path / "s", {f"c{n}-{batch}": np.ones((1, 3), "f4") for n in range(4)}).location)
    publish = Disk.publish_folder
    counts = []

    def counting(*arguments):
        publish(*arguments)
        counts.append(len(list(tmp_path.glob("s/f/~packs/*/"))))

    monkeypatch.setattr(Disk, "publish_folder", counting)
    featurize.remove(tmp_path / "s", clips=[f"c0-{batch}" for batch in range(4)])
    assert max(counts) == 5 and len(read_by_zarr(tmp_path / "s", "f")) == 12


def test_a_version_comes_from_the_record_and_a_listing_from_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr("featurize.store.backends.disk.COARSEST_TICK_SECONDS", -1)
    store = filled(tmp_path / "s", numbered(2))
    record = (tmp_path / "s/f/c1/zarr.json").read_bytes()
    pack(store.location)
    mark = store.change_mark()
    assert store.versions("f")["c1"] == content_version(record)
    store.remove_clips(["c1"], ["f"], retire=False)
    assert store.change_mark() != mark and list(store.versions("f")) == ["c0"]


def test_wrong_arguments(tmp_path):
    store = filled(tmp_path / "s", numbered(1))
    both = run("featurize", "pack", store.location, "--in-place", "--out", tmp_path / "s.zip", status=2)
    assert "either --out" in both.stderr
    featurize.pack(store.location, tmp_path / "s.zip")
    with pytest.raises(featurize.InputError, match="read-only"):
        pack(tmp_path / "s.zip")


@pytest.mark.parametrize("version", ["1", "2"])
def test_the_stores_of_earlier_releases_are_packed(tmp_path, version):
    store = shutil.copytree(Path(__file__).parents[2] / f"formats/{version}/store.zarr", tmp_path / "s.zarr")
    before = contents(store)
    assert pack(store).packed == len(before) and contents(store) == before and featurize.verify(store) == []
    for feature in open_store(store).features:
        assert read_by_zarr(store, feature) == read_by_us(store, feature)


def test_a_damaged_array_stays_loose_and_is_named(tmp_path):
    store = filled(tmp_path / "s", numbered(4))
    (tmp_path / "s/f/c1/c.0.0").write_bytes(bytes(16))
    (tmp_path / "s/f/c2/zarr.json").write_text("{")
    with pytest.raises(featurize.DamagedError, match=r"2 damaged arrays \(f of clip 'c1', f of clip 'c2'\)"):
        pack(store.location)
    assert sorted(read_by_zarr(store.location, "f")) == ["c0", "c3"]
    assert [damage.clip for damage in featurize.verify(store.location)] == ["c1", "c2"]


def test_damage_within_a_pack_costs_that_clip_alone(tmp_path):
    arrays = numbered(4)
    store = filled(tmp_path / "s", arrays)
    pack(store.location)
    (shard,) = (tmp_path / "s").glob("f/~packs/*/rows/c.0.0")
    data = shard.read_bytes().replace(arrays["c2"].tobytes(), bytes(24))
    shard.write_bytes(data.replace(b'"id":"c1"', b'"id":"c7"'))
    for clip_id in ("c1", "c2"):
        with pytest.raises(featurize.DamagedError, match=clip_id):
            store.read("f", clip_id)
    assert [damage.clip for damage in featurize.verify(store.location, repair=True)] == ["c1", "c2"]
    assert store.ids("f") == ["c0", "c3"] and featurize.verify(store.location) == []


@pytest.mark.parametrize("harm", ["flip", "delete"])
@pytest.mark.parametrize("file", ["zarr.json", "index/c.0.0", "names/c.0", "times/c.0.0", "rows/zarr.json"])
def test_a_damaged_pack_gives_no_wrong_answer_and_loses_no_clip(tmp_path, file, harm):
    store = filled(tmp_path / "s", numbered(4))
    pack(store.location)
    store.remove_clips(["c2"], ["f"], retire=True)
    before = contents(store.location)
    (path,) = (tmp_path / "s").glob(f"f/~packs/*/{file}")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink() if harm == "delete" else path.write_bytes(data)
    try:
        assert contents(store.location) == before
    except featurize.DamagedError as error:
        assert "verify --repair" in str(error)
    (damage,) = featurize.verify(store.location, repair=True)
    assert "a pack of f is damaged" in damage.cause
    assert contents(store.location) == before and featurize.verify(store.location) == []


def test_remove_says_when_a_damaged_pack_keeps_the_rows(tmp_path, caplog):
    arrays = numbered(4)
    store = filled(tmp_path / "s", arrays)
    pack(store.location)
    (shard,) = (tmp_path / "s").glob("f/~packs/*/rows/c.0.0")
    shard.write_bytes(shard.read_bytes().replace(arrays["c2"].tobytes(), bytes(24)))
    featurize.remove(store.location, clips="c3")
    assert "may still hold removed rows" in caplog.text and store.ids("f") == ["c0", "c1", "c2"]


def test_verify_reads_the_texts_that_only_zarr_reads(tmp_path):
    store = tmp_path / "s.zarr"
    featurize.extract(write_videos(tmp_path / "videos", 2), store, {"words": BrightnessWords()}, workers=0)
    pack(store)
    before = read_by_zarr(store, "words")
    (shard,) = store.glob("words/~packs/*/rows/c.0")
    text = before["v001"][0][-1].encode()
    head, _, tail = shard.read_bytes().rpartition(text)
    shard.write_bytes(head + text.swapcase() + tail)
    (damage,) = featurize.verify(store, repair=True)
    assert "one of its texts" in damage.cause and read_by_us(store, "words") == before


@pytest.mark.parametrize("name", ["../../mine", "..", "", "zarr.json", "~packs"])
def test_no_name_in_a_pack_leads_to_other_files(tmp_path, monkeypatch, name):
    mine = tmp_path / "mine"
    mine.write_text("not the store's")
    store = filled(tmp_path / "s", numbered(2))
    finish = building.PackBuilder.finish

    def finish_with_the_name(builder):
        true_names, builder.names = builder.names, [name, *builder.names[1:]]
        finish(builder)
        builder.names = true_names

    monkeypatch.setattr(building.PackBuilder, "finish", finish_with_the_name)
    with pytest.raises(featurize.DamagedError, match="a name that no clip's array can have"):
        pack(store.location)
    featurize.verify(store.location, repair=True)
    assert mine.exists() and store.ids("f") == ["c0", "c1"] and featurize.verify(store.location) == []


@pytest.mark.parametrize("change", [{"buckets": 0}, {"slots": 7}, {"bytes": 1}, {"crc32": {}}, {"shard": "../../x"}])
def test_a_pack_with_impossible_attributes_is_damaged(tmp_path, change):
    store = filled(tmp_path / "s", numbered(2))
    pack(store.location)
    (path,) = (tmp_path / "s").glob("f/~packs/*/zarr.json")
    group = json.loads(path.read_text())
    facts = {key: value for key, value in group["attributes"]["featurize"].items() if key != "check"} | change
    path.write_text(json.dumps(group | {"attributes": {"featurize": facts | {"check": key_of(facts)}}}))
    with pytest.raises(featurize.DamagedError):
        contents(store.location)
    assert len(featurize.verify(store.location, repair=True)) == 1 and len(contents(store.location)) == 2


def test_a_pack_that_is_cut_short_or_deleted_is_missed(tmp_path):
    store = filled(tmp_path / "s", numbered(4))
    pack(store.location)
    (shard,) = (tmp_path / "s").glob("f/~packs/*/rows/c.0.0")
    shard.write_bytes(shard.read_bytes().partition(b'"id":"c3"')[0])
    assert [damage.clip for damage in featurize.verify(store.location, repair=True)] == [None, "c3"]
    assert pack(store.location).packed == 3
    shutil.rmtree(tmp_path / "s/f/~packs")
    assert [damage.clip for damage in featurize.verify(store.location)] == ["c0", "c1", "c2"]


def test_on_s3_a_packed_clip_takes_one_request(s3_server, tmp_path, pipeline, monkeypatch):
    videos = write_videos(tmp_path / "videos", 4)
    store = "s3://data/packed.zarr"
    arguments = [videos, "--pipeline", pipeline, "--out", store, "--workers", 0]
    extract(*arguments)
    before = contents(store)
    assert pack(store).packed == len(before) and contents(store) == before
    assert {path.rpartition("/")[2] for path in s3fs.S3FileSystem().ls(f"{store}/cells", refresh=True)} == {
        "zarr.json",
        "~packs",
    }
    assert read_by_zarr(store, "cells") == read_by_us(store, "cells")

    dataset = open_store(store).dataset("cells", max_rows=2)
    reader = open_store(store)
    dataset[0], reader.read("cells", "v000")
    files = reader.backend.plain.client.files
    call = files._call_s3
    requests = []
    with monkeypatch.context() as patch:
        patch.setattr(
            files, "_call_s3", lambda name, *given, **named: requests.append(name) or call(name, *given, **named)
        )
        dataset[1], dataset[2], reader.read("cells", "v003")
    assert requests == ["get_object"] * 3

    write_video(videos / "v001.mp4", 9)
    assert counts(extract(*arguments)) == [1, 3, 0, 0]
    renewed = contents(store)
    featurize.remove(store, clips="v002")
    pack(store)
    assert contents(store) == {key: rows for key, rows in renewed.items() if key[1] != "v002"} and renewed != before
    assert reader.read("cells", "v003").values.tobytes() == before["cells", "v003"][0]  # from another pack by now
    assert featurize.verify(store) == []


def test_on_s3_an_array_that_comes_back_with_the_same_bytes_is_not_deleted(s3_server, monkeypatch):
    store = filled("s3://data/back.zarr", numbered(2))
    before = contents(store.location)
    remove_unchanged = S3.remove_unchanged

    def after_another_run(*arguments):
        time.sleep(1)  # S3 gives times in whole seconds
        store.set_aside([("f", "c1")])
        store.bring_back([("f", "c1")])
        remove_unchanged(*arguments)

    monkeypatch.setattr(S3, "remove_unchanged", after_another_run)
    pack(store.location)
    assert contents(store.location) == before


def test_on_s3_no_pack_outlives_the_feature_that_is_removed_meanwhile(s3_server, monkeypatch):
    store = filled("s3://data/anew.zarr", numbered(2))
    files_under = S3._files_under

    def and_then_a_packer(backend, prefix):
        listed = files_under(backend, prefix)
        if prefix == "f":
            pack(store.location)
        return listed

    monkeypatch.setattr(S3, "_files_under", and_then_a_packer)
    store.remove_feature("f")
    store.add_feature("f", RECIPE)
    assert store.ids("f") == []


def test_on_s3_a_read_is_no_older_than_the_last_listing(s3_server):
    store = filled("s3://data/renewed.zarr", numbered(1, first=1))
    pack(store.location)
    reader = open_store(store.location)
    reader.read("f", "c1")
    store.set_aside([("f", "c1")])
    start(store, "c1", np.zeros((1, 3), "f4"), source="another").commit()
    assert list(reader.versions("f")) == ["c1"] and not reader.read("f", "c1").values.any()
