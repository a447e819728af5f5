"""A small archive, and a server of it on a free port of loopback."""

import contextlib
import shutil
import time
from urllib.parse import urlsplit

import pytest
import requests
from browsing import HTML
from making import ffmpeg

import featurize
from featurize.server import library, serving
from test_featurize.files.fixtures import own_cache  # noqa: F401
from test_featurize.retrieval.planting import put, put_shots

ODD = '<img src=x onerror=document.title=666> "#1?&'
COLOURS = "-f lavfi -i color=red:64x48:4:4[a];color=lime:64x48:4:4[b];color=blue:64x48:4:8[c];[a][b][c]concat=3"
PIPELINE = {"cells": {"extractor": "cells"}}


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Red, green and blue for 4, 4 and 8 seconds. No browser plays the second."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    folder = tmp_path_factory.mktemp("served")
    return ffmpeg(f"{COLOURS} -pix_fmt yuv420p", folder / "film.mp4"), ffmpeg(COLOURS, folder / "old.avi")


@pytest.fixture
def archive(tmp_path, videos, own_cache):  # noqa: F811
    lost = shutil.copy(videos[0], tmp_path / "lost.mp4")
    clips = [
        featurize.Clip("film", videos[0], "train", captions=("three colours",)),
        featurize.Clip(ODD, videos[1], "test", captions=(HTML,)),
        featurize.Clip("lost", lost, "train", start=4, end=8),
    ]
    store = tmp_path / "s"
    featurize.extract(clips, store, PIPELINE, workers=0)
    lost.unlink()
    put(
        store,
        "transcript",
        {"film": ["hello", "a storm"], ODD: ["", "", HTML]},
        seconds=4,
    )
    return put_shots(store, {"film": [0, 4, 8, 16], ODD: [0, 4, 8, 16], "lost": [0, 4]})


class Client(requests.Session):
    def __init__(self, address):
        super().__init__()
        self.trust_env = False
        self.address = address
        self.port = urlsplit(address).port
        self.base, _, token = address.partition("/?token=")
        self.headers["Authorization"] = f"Bearer {token}"

    def api(self, path, status=200, json=None, **values):
        response = self.request("POST" if json else "GET", f"{self.base}/api/{path}", params=values, json=json)
        assert response.status_code == status, response.text
        return response.json() if "json" in response.headers.get("Content-Type", "") else response.content


@pytest.fixture
def serve(monkeypatch):
    """A context manager that gives a client."""
    monkeypatch.setattr(library, "WATCH_SECONDS", 0.2)

    @contextlib.contextmanager
    def served(store, port=0, labels=None, text_models=None):
        with (
            serving.running(library.Library(store, None, text_models, labels, "cpu"), port) as address,
            Client(address) as client,
        ):
            yield client

    return served


def until(condition):
    """Its first true value."""
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value
