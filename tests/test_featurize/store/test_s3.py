"""Stores and videos on an S3 server on loopback."""

import threading

import numpy as np
import pytest
import s3fs
import zarr
from making import contents, counts, extract, write_videos
from moto.server import ThreadedMotoServer

import featurize
from featurize.store.backends import s3_client as s3
from test_featurize.store.test_store import new_store, start


class Server:
    """Its buckets outlive a stop."""

    port = 0

    def start(self):
        self.moto = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self.moto.start()
        self.port = self.moto.get_host_and_port()[1]

    def stop(self):
        self.moto.stop()
        self.moto._server.server_close()


@pytest.fixture(scope="module")
def server():
    server = Server()
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        keys = {
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "EC2_METADATA_DISABLED": "true",
            "MAX_ATTEMPTS": "1",
        }
        for key, value in (
            keys | {"ENDPOINT_URL": f"http://127.0.0.1:{server.port}", "DEFAULT_REGION": "us-east-1"}
        ).items():
            patch.setenv(f"AWS_{key}", value)
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().mkdir("data")
        yield server
    server.stop()


def test_videos_and_store(server, tmp_path, pipeline):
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
def test_rival_and_dead_writers(server, rows):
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


def test_an_outage(server, monkeypatch):
    store, ones = new_store("s3://data/outage"), np.ones((2, 3), "f4")
    store.add_clips([featurize.Clip("kept")])
    server.stop()
    with monkeypatch.context() as patch, pytest.raises(featurize.StorageError, match="Finished clips are safe"):
        patch.setattr(s3, "RETRY_SECONDS", 0)
        start(store, "lost", ones).commit()
    threading.Timer(3, server.start).start()
    start(store, "kept", ones).commit()
    assert store.ids("f") == ["kept"] and featurize.verify(store.location) == []


def test_a_bucket_that_is_not_there(server):
    with pytest.raises(featurize.StorageError, match="bucket"):
        new_store("s3://absent/s.zarr")
