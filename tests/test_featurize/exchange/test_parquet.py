"""Parquet tables of rows, as other tools read and write them."""

import json

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import contents, run

import featurize
from featurize import InputError, open_store
from featurize.exchange import parquet_rows

LENGTHS = {"dog": 5, "a/cat": 300, "none": 0, "zebra": 2}


def store_of(folder, shape=(4,), dtype="float32"):
    """With times beside them, arrays of any shape are imported."""
    random = np.random.default_rng(0)
    np.savez(folder / "f.npz", **{name: random.normal(size=(n, *shape)).astype(dtype) for name, n in LENGTHS.items()})
    np.savez(folder / "f.times.npz", **{name: (np.arange(n)[:, None] + [0, 1]) / 3 for name, n in LENGTHS.items()})
    (folder / "f.export.json").write_text("{}")
    featurize.import_features(folder / "f.npz", "f", folder / "s")
    return open_store(folder / "s")


@pytest.mark.parametrize(("shape", "dtype"), [((4,), "float32"), ((4,), "float16"), ((10, 3), "float32")])
def test_duckdb_polars_and_datasets_read_the_tables_as_they_are(shape, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    import datasets

    store = store_of(tmp_path, shape, dtype)
    run("featurize", "export", store.location, "--format", "parquet", "--out", tmp_path / "out")
    table = str(tmp_path / "out/f.parquet")
    expected = store.read("f", "dog").values

    query = "SELECT vector FROM read_parquet(?) JOIN read_parquet(?) ON clip = id WHERE id = 'dog' ORDER BY 1"
    found = duckdb.connect().execute(query, [table, str(tmp_path / "out/clips.parquet")]).fetchall()
    assert [vector for (vector,) in found] == sorted(expected.tolist())
    frame = polars.read_parquet(table)
    assert frame.columns == ["clip", "start", "end", "vector"] and len(frame) == sum(LENGTHS.values())
    assert np.array_equal(frame.filter(clip="dog")["vector"].to_numpy(), expected)
    dataset = datasets.Dataset.from_parquet(table, cache_dir=str(tmp_path / "cache"))
    assert dataset.features["vector"].length == shape[0] and dataset[300]["vector"] == expected[0].tolist()
    assert json.loads(pq.read_schema(table).metadata[b"featurize"])["recipes"]["f"]["extractor"] == "imported"


def test_clips_that_lie_across_row_groups_come_back_bit_for_bit(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_rows, "ROW_GROUP_BYTES", 2000)
    store = store_of(tmp_path)
    featurize.export(store.location, tmp_path / "out", format="parquet")
    assert pq.ParquetFile(tmp_path / "out/f.parquet").num_row_groups > 3
    featurize.import_features(tmp_path / "out/f.parquet", "f", tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(store.location)


def test_a_table_that_duckdb_has_shuffled_and_renamed_is_imported(tmp_path):
    store = store_of(tmp_path)
    featurize.export(store.location, tmp_path / "out", format="parquet")
    with duckdb.connect() as connection:
        rows = connection.read_parquet(str(tmp_path / "out/f.parquet"))
        renamed = rows.select('clip AS video_id, start, "end", vector AS embedding')
        renamed.order("embedding").write_parquet(str(tmp_path / "theirs.parquet"))
    assert featurize.import_features(tmp_path / "theirs.parquet", "f", tmp_path / "copy").done == 3
    assert contents(tmp_path / "copy").items() < contents(store.location).items()


def test_our_table_that_pyarrow_has_reversed_is_put_in_order(tmp_path):
    store = store_of(tmp_path)
    featurize.export(store.location, tmp_path / "out", format="parquet")
    pq.write_table(pq.read_table(tmp_path / "out/f.parquet")[::-1], tmp_path / "theirs.parquet")
    assert featurize.import_features(tmp_path / "theirs.parquet", "f", tmp_path / "copy").done == 3
    assert contents(tmp_path / "copy").items() < contents(store.location).items()


@pytest.mark.parametrize("source", ["data", "data/part*.parquet"])
@pytest.mark.parametrize("columns", [None, ["clip", "vector"]])
def test_shards_are_one_table_in_the_order_of_their_numbers(source, columns, tmp_path):
    store = store_of(tmp_path)
    featurize.export(store.location, tmp_path / "out", format="parquet")
    (tmp_path / "data").mkdir()
    for number, shard in enumerate(polars.read_parquet(tmp_path / "out/f.parquet", columns=columns).iter_slices(26)):
        shard.write_parquet(tmp_path / f"data/part{number}.parquet")
    assert featurize.import_features(tmp_path / source, "f", tmp_path / "copy").done == 3
    assert np.array_equal(open_store(tmp_path / "copy").read("f", "a/cat").values, store.read("f", "a/cat").values)


def test_tables_of_several_features_are_not_taken_for_shards(tmp_path):
    featurize.export(store_of(tmp_path).location, tmp_path / "out", format="parquet")
    with pytest.raises(InputError, match=r"Name one of them: f\.parquet"):
        featurize.import_features(tmp_path / "out", "f", tmp_path / "copy")
    (tmp_path / "data").mkdir()
    for name in ("rgb", "flow"):
        polars.read_parquet(tmp_path / "out/f.parquet").write_parquet(tmp_path / f"data/{name}.parquet")
    summary = featurize.import_features(tmp_path / "data", "f", tmp_path / "copy")
    assert summary.done == 0 and "different features" in summary.failures["dog"]
    (tmp_path / "out/clips.parquet").rename(tmp_path / "data/videos.parquet")
    with pytest.raises(InputError, match="differ in their columns"):
        featurize.import_features(tmp_path / "data", "f", tmp_path / "copy")


def test_a_clip_with_bad_rows_fails_alone(tmp_path):
    clips = ["good", "ragged", "ragged", "null", "hole", "wide"]
    vectors = [[1.0, 2.0], [1.0], [1.0, 2.0], None, [1.0, None], [1.0, 2.0, 3.0]]
    pq.write_table(pa.table({"id": clips, "features": vectors}), tmp_path / "t.parquet")
    summary = featurize.import_features(tmp_path / "t.parquet", "f", tmp_path / "s")
    assert summary.done == 1 and summary.failures.keys() == {"ragged", "null", "hole", "wide"}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"film": ["a"], "vector": [[1.0]]}, "needs a column `clip`"),
        ({"clip": ["a"], "rgb": [[1.0]], "flow": [[1.0]]}, "`key=`"),
        ({"clip": ["a", None], "vector": [[1.0], [2.0]]}, "names no clip"),
        ({"clip": [], "vector": []}, "has no rows"),
        (None, "Cannot read"),
    ],
)
def test_a_table_that_is_not_clear_is_refused(columns, cause, tmp_path):
    if columns:
        pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    else:
        (tmp_path / "t.parquet").write_text("clip,vector\n")
    with pytest.raises(InputError, match=cause):
        featurize.import_features(tmp_path / "t.parquet", "f", tmp_path / "s")
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize("form", ["npy", "npz", "parquet"])
def test_a_join_is_exported_with_its_mask(form, tmp_path):
    store = store_of(tmp_path)
    np.savez(tmp_path / "g.npz", dog=np.full((1, 2), 7.0, "f4"))
    featurize.import_features(tmp_path / "g.npz", "g", store.location, fps=1)
    out = tmp_path / "out"
    result = run("featurize", "export", store.location, "--join", "f,g", "--align", "f", "--format", form, "--out", out)
    assert result.stdout == "f+g: 1 clip\n" and "left out 3 clips" in result.stderr
    if form == "npy":
        values, mask = np.load(out / "f+g/dog.npy"), np.load(out / "f+g.mask/dog.npy")
    elif form == "npz":
        values, mask = (np.load(out / "f+g/dog.npz")[key] for key in ("features", "mask"))
    else:
        values, mask = (polars.read_parquet(out / "f+g.parquet")[key].to_numpy() for key in ("vector", "mask"))
    assert np.array_equal(values[:, :4], store.read("f", "dog").values)
    assert values[:, 4].tolist() == [7, 7, 7, 0, 0] and mask[:, 1].tolist() == [True] * 3 + [False] * 2
