"""The index follows the store, wherever that lies, and a shortlist finds what exact search does."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import featurize
from featurize.retrieval import segments, vector_index
from featurize.retrieval.vectors import unit_length
from featurize.store.reader import StoreReader
from test_featurize.files.fixtures import flip_bit
from test_featurize.retrieval.planting import ids, noise, pretend_macos, put

WIDTH = 30
ROWS = {f"c{number}": noise(number, 3, WIDTH) for number in range(8)}


@pytest.fixture(autouse=True)
def small_segments(own_cache, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 3 * ROWS["c0"].astype("f2").nbytes)


@pytest.fixture
def read_whole(monkeypatch):
    """The ids of the clips that are read for an index."""
    found = []
    read = StoreReader.read

    def noting(self, feature, clip_id, max_rows=None):
        if max_rows is None:
            found.append(clip_id)
        return read(self, feature, clip_id, max_rows)

    monkeypatch.setattr(StoreReader, "read", noting)
    return found


def expected_scores(rows_by_id, example):
    """The mean, over the example's rows, of each one's best cosine."""
    queries = unit_length(rows_by_id[example])
    return {name: (queries @ unit_length(rows).T).max(1).mean() for name, rows in rows_by_id.items() if len(rows)}


def assert_answers_from(searcher, rows_by_id):
    found = {hit.id: hit.score for hit in searcher.like("c0", 99)}
    assert found == pytest.approx(expected_scores(rows_by_id, "c0"), abs=2e-3)


def follow_changes(location, read_whole):
    rows = ROWS | {"empty": noise(0, 0, WIDTH)}
    searcher = featurize.Searcher(put(location, "f", rows))
    assert_answers_from(searcher, rows)
    read_whole.clear()

    changes = {"c1": rows["c0"], "new": noise(20, 5, WIDTH)}
    put(location, "f", changes, source="b")
    featurize.remove(location, clips=["c4"])
    rows |= changes
    del rows["c4"]
    assert_answers_from(searcher, rows)
    assert_answers_from(featurize.Searcher(location), rows)
    assert sorted(read_whole) == ["c1", "new"]

    featurize.remove(location, features="f")
    rows = {name: values[:, :7] for name, values in ROWS.items()}
    put(location, "f", rows, featurize.Recipe("other", 1, {}))
    assert_answers_from(searcher, rows)


def test_it_follows_a_folder(tmp_path, read_whole):
    follow_changes(tmp_path / "s", read_whole)


def test_it_follows_s3(s3_server, read_whole):
    follow_changes("s3://data/searched", read_whole)


def test_a_settled_folder_is_not_listed_until_it_changes(tmp_path, monkeypatch):
    store = put(tmp_path / "s", "f", ROWS)
    for folder in (store, store / "f", store / "_featurize/manifest"):
        os.utime(folder, (1, 1))
    searcher = featurize.Searcher(store)
    searcher.like("c0")
    with monkeypatch.context() as patch:
        patch.delattr(StoreReader, "versions")
        assert_answers_from(searcher, ROWS)
    put(store, "f", {"c1": ROWS["c0"]}, source="b")
    assert_answers_from(searcher, ROWS | {"c1": ROWS["c0"]})


def test_a_packed_store_that_is_replaced(tmp_path):
    store = put(tmp_path / "s", "f", ROWS)
    featurize.pack(store, tmp_path / "s.zip")
    searcher = featurize.Searcher(tmp_path / "s.zip")
    assert_answers_from(searcher, ROWS)
    featurize.pack(put(store, "f", {"c1": ROWS["c0"]}, source="b"), tmp_path / "new.zip")
    (tmp_path / "new.zip").replace(tmp_path / "s.zip")
    assert_answers_from(searcher, ROWS | {"c1": ROWS["c0"]})


def test_nothing_is_written_to_the_store_and_the_cache_is_not_needed(tmp_path, monkeypatch):
    store = put(tmp_path / "s", "f", ROWS)
    before = sorted(store.rglob("*"))
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEATURIZE_CACHE", str(tmp_path / "file" / "cache"))
    assert_answers_from(featurize.Searcher(store), ROWS)
    assert sorted(store.rglob("*")) == before


@pytest.mark.parametrize("name", ["values.*", "times.*", "contents.json"])
def test_a_damaged_index_is_built_again(tmp_path, own_cache, name):
    store = put(tmp_path / "s", "f", ROWS)
    expected = featurize.search(store, like="c0")
    for path in own_cache.glob(f"indexes/*/*/{name}"):
        flip_bit(path, path.stat().st_size - 3)
    assert featurize.search(store, like="c0") == expected


def test_an_unused_index_is_deleted(tmp_path, own_cache):
    featurize.search(put(tmp_path / "old", "f", ROWS), like="c0")
    (old,) = own_cache.glob("indexes/*")
    os.utime(old, (1, 1))
    featurize.search(put(tmp_path / "new", "f", ROWS), like="c0")
    assert not old.exists() and len(list(own_cache.glob("indexes/*/"))) == 1


def test_threads_and_other_processes_share_a_searcher(tmp_path):
    searcher = featurize.Searcher(put(tmp_path / "s", "f", ROWS))
    with ThreadPoolExecutor(4) as pool:
        assert [hits[0].id for hits in pool.map(searcher.like, ROWS)] == list(ROWS)
    assert_answers_from(pickle.loads(pickle.dumps(searcher)), ROWS)


def test_faiss_finds_wide_rows(tmp_path, monkeypatch):
    """Its release 1.12 overflows on rows of this width, and finds a quarter of them."""
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 1 << 27)
    monkeypatch.setattr(vector_index, "MAX_EXACT_VALUES", 0)
    monkeypatch.setattr(vector_index, "MIN_SHORTLIST", 1)
    rows = {f"c{number}": noise(number, 1, 2048) for number in range(20)} | {"many": noise(99, 1000, 2048)}
    searcher = featurize.Searcher(put(tmp_path / "s", "f", rows))
    assert [searcher.like(name, 1)[0].id for name in rows] == list(rows)


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_shortlist_finds_the_exact_top(tmp_path, monkeypatch, platform):
    """One long video resembles the example throughout, and so fills the first shortlist."""
    if platform == "darwin":
        pretend_macos(monkeypatch)
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 1 << 16)
    rows = {f"c{number}": noise(number, 50, WIDTH) for number in range(1, 45)}
    rows["c0"] = noise(0, 1, WIDTH)
    rows["long"] = rows["c0"] + noise(99, 300, WIDTH) / 2
    store = put(tmp_path / "s", "f", rows)
    put(store, "g", {name: np.roll(values, 1, axis=1) + noise(7, *values.shape) for name, values in rows.items()})
    exact = {features: featurize.search(store, like="c0", top=5, features=features) for features in ("f", "f,g")}
    monkeypatch.setattr(vector_index, "MAX_EXACT_VALUES", 0)
    monkeypatch.setattr(vector_index, "MIN_SHORTLIST", 100)
    monkeypatch.delattr(vector_index.VectorIndex, "best")
    for features, expected in exact.items():
        hits = featurize.search(store, like="c0", top=5, features=features)
        assert [(hit.id, hit.start) for hit in hits] == [(hit.id, hit.start) for hit in expected]
    assert ids(exact["f"])[:2] == ["c0", "long"]
