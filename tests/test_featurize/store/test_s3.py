"""Stores and videos on an S3 server on loopback."""

import logging
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import s3fs
import zarr
from botocore.exceptions import ClientError
from making import contents, counts, extract, write_video, write_videos

import featurize
from featurize.features import spread_rows
from featurize.store import inventory
from featurize.store.backends import s3_client as s3
from test_featurize.store.writing import new_store, start


def test_videos_and_store(s3_server, tmp_path, pipeline):
    videos = write_videos(tmp_path / "videos", 4)
    s3fs.S3FileSystem().put(str(videos), "data/videos", recursive=True)
    extract(videos, "--pipeline", pipeline, "--out", tmp_path / "s.zarr")
    remote = ["s3://data/videos", "--pipeline", pipeline, "--out", "s3://data/s.zarr"]
    assert counts(extract(*remote)) == [4, 0, 0, 0] and counts(extract(*remote)) == [0, 4, 0, 0]
    store = featurize.open_store("s3://data/s.zarr")
    assert contents(store.location) == contents(tmp_path / "s.zarr")
    np.testing.assert_array_equal(
        zarr.open(store.location, mode="r")["cells"]["v000"][1::2], store.read("cells", "v000", 2).values
    )
    s3fs.S3FileSystem().rm("data/s.zarr/cells/v002/c.0.0")
    assert [damage.clip for damage in featurize.verify(store.location, repair=True)] == ["v002"]
    assert counts(extract(*remote)) == [1, 3, 0, 0] and counts(extract(*remote, "--recompute", "cells")) == [
        4,
        0,
        0,
        0,
    ]
    assert contents(store.location) == contents(tmp_path / "s.zarr")


@pytest.mark.parametrize("rows", [2, 1_500_000])  # one request, and an upload in parts
def test_rival_and_dead_writers(s3_server, rows):
    store, ones = (
        new_store(f"s3://data/rivals{rows}"),
        np.ones((rows // 1000 or rows, 3000 if rows > 2 else 3), "f4"),
    )
    slow, quick = start(store, "c", ones), start(store, "c", 2 * ones)
    quick.commit()
    s3fs.S3FileSystem().rm(f"{store.location}/f/c/zarr.json")  # as if it had died before its second step
    assert not store.has("f", "c") and store.ids("f") == []
    slow.commit()
    assert (store.read("f", "c").values == 2).all()
    start(store, "c", 3 * ones, source="changed").commit()
    assert (store.read("f", "c").values == 3).all()


def test_an_outage(s3_server, monkeypatch):
    store, ones = new_store("s3://data/outage"), np.ones((2, 3), "f4")
    store.add_clips([featurize.Clip("kept")])
    s3_server.stop()
    with monkeypatch.context() as patch, pytest.raises(featurize.StorageError, match="Finished clips are safe"):
        patch.setattr(s3, "RETRY_SECONDS", 0)
        start(store, "lost", ones).commit()
    threading.Timer(3, s3_server.start).start()
    start(store, "kept", ones).commit()
    assert store.ids("f") == ["kept"] and featurize.verify(store.location) == []


def test_a_bucket_that_is_not_there(s3_server):
    with pytest.raises(featurize.StorageError, match="bucket"):
        new_store("s3://absent/s.zarr")


@pytest.fixture
def requests_sent(caplog):
    """The lines of the server's log since the last call."""

    def take():
        time.sleep(0.1)  # the server logs a request after it has answered
        lines = [record.getMessage() for record in caplog.records if record.name == "werkzeug"]
        caplog.clear()
        return lines

    caplog.set_level(logging.INFO, "werkzeug")
    return take


def test_spread_rows_take_three_requests_at_most(s3_server, requests_sent):
    values = np.random.default_rng(0).random((720, 4096), np.float32)
    start(new_store("s3://data/spread"), "c", values).commit()
    store = featurize.open_store("s3://data/spread")
    requests_sent()
    rows = store.read("f", "c", max_rows=32)
    assert 1 <= len(requests_sent()) <= 3
    np.testing.assert_array_equal(rows.values, values[spread_rows(720, 32)])


def test_rows_that_lie_far_apart_are_fetched_without_the_gaps(s3_server, monkeypatch):
    values = np.arange(300, dtype="f4").reshape(100, 3)
    store = new_store("s3://data/far")
    start(store, "c", values).commit()
    monkeypatch.setattr("featurize.store.backends.s3.MAX_GAP_BYTES", 100)
    np.testing.assert_array_equal(store.read("f", "c", max_rows=2).values, values[[25, 75]])


def test_markers_join_the_inventory(s3_server):
    backend = new_store("s3://data/inventory").backend
    for key in ("f/a", "f/b"):
        inventory.mark(backend, key)
    inventory.Inventory(backend).remove(["f/a"])
    assert {"f/a", "f/b"} & inventory.Inventory(backend).keys == {"f/b"}


@pytest.mark.parametrize("markers", [["marked1/"], ["marked2/", "marked2/_featurize/", "marked2/f/"]])
def test_folders_made_in_a_web_console(s3_server, markers):
    files = s3fs.S3FileSystem()
    files.call_s3("put_object", Bucket="data", Key=markers[0], Body=b"")
    store = new_store(f"s3://data/{markers[0]}")
    for marker in markers[1:]:
        files.call_s3("put_object", Bucket="data", Key=marker, Body=b"")
    store.add_clips([featurize.Clip("c")])
    start(store, "c", np.ones((2, 3), "f4")).commit()
    assert store.features == ["f"] and store.ids("f") == ["c"] and featurize.verify(store.location) == []


@pytest.mark.parametrize(
    "method", ["create_multipart_upload", "upload_part", "complete_multipart_upload", "put_object"]
)
def test_a_conflict_is_tried_again(s3_server, monkeypatch, method):
    store = new_store(f"s3://data/conflict-{method}")
    files = store.backend.plain.client.files
    call = files.call_s3
    conflicts = []

    def conflict_once(name, **arguments):
        if name != method or conflicts:
            return call(name, **arguments)
        conflicts.append(name)
        if name == "complete_multipart_upload":  # after which S3 knows the upload no more
            call("abort_multipart_upload", **{key: arguments[key] for key in ("Bucket", "Key", "UploadId")})
        response = {"Error": {"Code": "ConditionalRequestConflict"}, "ResponseMetadata": {"HTTPStatusCode": 409}}
        raise s3fs.errors.translate_boto_error(ClientError(response, name))

    monkeypatch.setattr(files, "call_s3", conflict_once)
    monkeypatch.setattr(s3, "PAUSE_SECONDS", 0)
    values = np.random.default_rng(0).random((1500, 3000), np.float32)
    start(store, "c", values).commit()
    assert conflicts == [method]
    np.testing.assert_array_equal(store.read("f", "c").values, values)


@pytest.mark.parametrize("left", ["another type", "a damaged chunk"])
def test_a_dead_writers_chunk_that_does_not_fit_is_replaced(s3_server, left):
    store = new_store(f"s3://data/{left.replace(' ', '-')}")
    files = s3fs.S3FileSystem()
    start(store, "c", np.ones((2, 3), "f2" if left == "another type" else "f4")).commit()
    files.rm(f"{store.location}/f/c/zarr.json")
    if left == "a damaged chunk":
        chunk = f"{store.location}/f/c/c.0.0"
        tags = files.call_s3("head_object", Bucket="data", Key=chunk.removeprefix("s3://data/"))["Metadata"]
        files.pipe_file(chunk, bytes(28), Metadata=tags)
    start(store, "c", np.full((2, 3), 2, "f4")).commit()
    assert store.read("f", "c").values.tolist() == [[2] * 3] * 2


def test_a_writer_of_the_old_recipe_leaves_nothing_in_a_feature_begun_anew(s3_server):
    late = start(new_store("s3://data/anew"), "c", np.ones((2, 3), "f4"))
    other = featurize.open_store("s3://data/anew")
    other.remove_feature("f")
    other.add_feature("f", featurize.Recipe("test", 2, {}))
    with pytest.raises(featurize.StorageError, match="begun it anew"):
        late.commit()
    assert other.ids("f") == []


FORKING_READER = """
import os, featurize

store = featurize.open_store("s3://data/forked")
for _ in range(3):
    print(len(store.read("f", "c")), flush=True)
    if os.fork() == 0:
        print(len(store.read("f", "c")), flush=True)
        os._exit(0)
    os.wait()
"""


def test_a_forked_process_and_its_parent_both_read(s3_server):
    start(new_store("s3://data/forked"), "c", np.ones((2, 3), "f4")).commit()
    assert subprocess.check_output([sys.executable, "-c", FORKING_READER], timeout=120).split() == [b"2"] * 6


def test_rows_of_a_replaced_video_are_set_aside_and_come_back(s3_server, tmp_path, pipeline):
    store = "s3://data/replaced.zarr"

    def extract_version(seed, *options):
        s3fs.S3FileSystem().put(str(write_video(tmp_path / "a.mp4", seed)), "data/replaced/a.mp4")
        extract("s3://data/replaced/a.mp4", "--pipeline", pipeline, "--out", store, *options)
        assert featurize.verify(store) == []
        return contents(store)

    first = extract_version(0)
    assert list(extract_version(1, "--features", "cells")) == [("cells", "a")]
    assert extract_version(0, "--features", "cells") == first


@pytest.mark.parametrize(("header", "answer"), [("IfNoneMatch", None), ("IfMatch", None), ("IfNoneMatch", 501)])
def test_a_server_without_conditional_writes_is_read_and_never_written(s3_server, monkeypatch, header, answer):
    old = new_store(f"s3://data/old-{header}{answer}")
    start(old, "c", np.ones((2, 3), "f4")).commit()
    files = old.backend.plain.client.files
    call = files.call_s3

    def without_the_condition(name, **arguments):
        if arguments.pop(header, None) and answer:
            response = {"Error": {"Code": "NotImplemented"}, "ResponseMetadata": {"HTTPStatusCode": answer}}
            raise s3fs.errors.translate_boto_error(ClientError(response, name))
        return call(name, **arguments)

    monkeypatch.setattr(files, "call_s3", without_the_condition)
    before = files.find("data")
    with pytest.raises(featurize.StorageError, match="does not honour If-"):
        new_store("s3://data/new")
    with pytest.raises(featurize.StorageError, match="does not honour If-"):
        featurize.remove(old.location, features=["f"])
    assert featurize.open_store(old.location).read("f", "c").values.shape == (2, 3)
    assert files.find("data") == before


def test_conditional_writes_are_checked_once(s3_server, requests_sent):
    store = new_store("s3://data/checked")
    assert any("probes" in line for line in requests_sent())
    start(store, "c", np.ones((2, 3), "f4")).commit()
    assert not any("probes" in line for line in requests_sent())
