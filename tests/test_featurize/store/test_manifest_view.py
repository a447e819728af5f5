"""The manifest that is read through the catalogue gives the answers of the plain reading."""

import json
import shutil

import numpy as np
import pytest

from featurize import Clip, InputError, Store
from featurize.clip import part_of
from featurize.store import manifest
from featurize.store.catalogue import clips as clip_tables
from featurize.store.catalogue import sizes, tables
from featurize.store.catalogue.folder import ROOT
from featurize.store.catalogue.keys import KEYS
from featurize.store.names import escape
from featurize.store.pieces import PieceLog
from featurize.store.splits import followers
from test_featurize.store.writing import new_store

NAMES = ["a", "b", "B2", "caf\udce9", "\u732b" * 40, "x/y", *(f"v{number}" for number in range(20))]


@pytest.fixture(autouse=True)
def tiny_tables(monkeypatch):
    monkeypatch.setattr(sizes, "MIN_CLIPS", 4)
    monkeypatch.setattr(sizes, "BATCH", 7)
    monkeypatch.setattr(tables, "BLOCK_BYTES", 64)
    monkeypatch.setattr(tables, "FEW_ROWS", 1)
    monkeypatch.setattr(tables, "SCATTERED_GROUPS", 2)
    monkeypatch.setattr(tables, "ROWS_AT_ONCE", 10)
    monkeypatch.setattr(clip_tables, "GROUP_ROWS", {"texts": 5, "numbers": 16})
    monkeypatch.setattr(clip_tables, "PATCHED_ROWS", 6)


def random_clip(random):
    def one_of(values):
        return values[random.integers(len(values))]

    name = one_of(NAMES)
    video = one_of([None, f"/films/{name}.mp4", f"/films/{name}.mp4", "/films/a.mp4"])
    clip = Clip(name, video, captions=one_of([(), ("a dog", "caf\udce9")]), fps=one_of([None, 25]))
    if random.random() < 0.5:
        clip = part_of(clip, one_of([0, 1]), one_of([2, 3.5]))
    split = one_of(["train", "val", "test"])
    stated = clip.with_split_of(Clip("any", split=split))
    return one_of([clip, stated, clip.with_made_up_split(split), clip.with_made_up_split(split, 7)])


def random_clips(random, count):
    return list({clip.id: clip for clip in (random_clip(random) for _ in range(count))}.values())


def lines(clips):
    return [json.dumps(clip.as_line()) for clip in clips]


def assert_is_plain(store):
    plain = manifest.read(store.backend)
    clips = list(plain.clips.values())
    found = store.manifest
    assert lines(found.values()) == lines(clips) and list(found) == list(plain.clips) and len(found) == len(clips)
    assert [found.get(name) for name in NAMES] == [plain.clips.get(name) for name in NAMES]
    assert list(found.find(NAMES)) == [clip.id for clip in clips if clip.id in NAMES]
    assert found.numbers_of(NAMES) == {clip.id: number for number, clip in enumerate(clips) if clip.id in NAMES}
    for key, key_of in KEYS.items():
        values = {None, *map(key_of, clips[::4])}
        expected = [clip for clip in clips if key_of(clip) in values]
        assert found.having(key, values) == expected and found.count_having(key, values) >= len(expected)
    prefixes = ("v1", "caf\udce9")
    assert found.starting_with(prefixes) == [clip for clip in clips if clip.id.startswith(prefixes)]
    assert [store.id_of(escape(clip.id)) for clip in clips] == list(plain.clips)
    assert found.column("split").to_pylist() == [clip.split for clip in clips]
    assert found.column("end").to_pylist() == [clip.end for clip in clips]
    assert store.retired_ids() == plain.retired


def catalogue_files(folder):
    return sorted(folder.glob(f"{ROOT}/clips/*.parquet"))


@pytest.mark.parametrize("seed", range(3))
def test_any_history_reads_as_the_plain_manifest_does(tmp_path, seed):
    random = np.random.default_rng(seed)
    store = new_store(tmp_path)
    for _ in range(14):
        before = manifest.read(store.backend).clips
        if before and random.random() < 0.25:
            store.remove_clips([name for name in before if random.random() < 0.2], [], retire=True)
        else:
            clips = random_clips(random, random.choice([1, 2, 20]))
            arriving = manifest.as_they_arrive(before, clips)
            expected = before | arriving | followers(arriving.values(), before)  # which sees the whole store
            store.add_clips(clips)
            assert [clip.split for clip in store.clips()] == [clip.split for clip in expected.values()]
        if random.random() < 0.3:
            store.flush()
        assert_is_plain(store)
        if random.random() < 0.5:
            store = Store(tmp_path)
            assert_is_plain(store)
    assert 2 <= len(catalogue_files(tmp_path)) <= 4


@pytest.fixture
def listed(tmp_path):
    store = new_store(tmp_path)
    store.add_clips(random_clips(np.random.default_rng(0), 40))
    store.flush()
    return tmp_path


def test_no_changed_or_lost_byte_changes_an_answer(listed):
    random = np.random.default_rng(0)
    for file in catalogue_files(listed):
        whole = file.read_bytes()
        damaged = [b"", whole[:-1], whole[: len(whole) // 2]]
        for place in [0, len(whole) - 1, *random.integers(len(whole), size=6)]:
            damaged.append(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        for data in damaged:
            file.write_bytes(data)
            assert_is_plain(Store(listed))
            assert file.read_bytes() == whole


def test_a_reader_goes_on_when_its_table_is_deleted(listed):
    store = Store(listed)
    assert store.manifest
    shutil.rmtree(listed / ROOT)
    assert_is_plain(store)


def test_a_piece_that_sorts_among_the_covered_ones_counts(listed):
    log = PieceLog(Store(listed).backend, manifest.FOLDER)
    log.put(0, b'{"id": "early"}\n')
    assert_is_plain(Store(listed))
    assert next(iter(Store(listed).manifest)) == "early"


def test_one_clip_reads_no_piece_that_the_table_covers(listed):
    (piece,) = (listed / manifest.FOLDER).iterdir()
    expected = manifest.read(Store(listed).backend).clips
    piece.write_bytes(b"")
    store = Store(listed)
    store.add_clips([Clip("new", "/films/new.mp4", "test")])
    store.flush()
    assert dict(Store(listed).manifest.items()) == expected | {"new": Clip("new", "/films/new.mp4", "test")}
    with pytest.raises(InputError, match="letter case"):
        store.check_ids([Clip("V1"), Clip("V2"), Clip("A")])


def test_a_dry_run_saves_nothing_and_no_secret_is_saved(listed):
    shutil.rmtree(listed / ROOT)
    assert_is_plain(Store(listed, saves_catalogue=False))
    line = {"id": "z.mp4?token=head.body", "video": "https://example.org/z.mp4?token=head.body.tail"}
    PieceLog(Store(listed).backend, manifest.FOLDER).append(json.dumps(line).encode() + b"\n")
    assert Store(listed).manifest["z"].video == "https://example.org/z.mp4"
    assert not (listed / ROOT).exists()
