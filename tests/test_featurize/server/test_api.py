"""The server's API, and who may use it."""

import gc
import io
import json
import logging
import re
import socket
import subprocess
import sys
import weakref

import av
import cv2
import numpy as np
import psutil
import pytest
from examples import ROOT
from making import run

import featurize
from featurize.server.api import Api
from featurize.server.library import Library
from featurize.store.decisions import Shot
from test_featurize.retrieval.planting import noise
from test_featurize.retrieval.test_searcher import WIDTH, WORDS, model, searcher  # noqa: F401
from test_featurize.server.conftest import ODD, PIPELINE, until


def colour(jpeg):
    return "bgr"[cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).mean((0, 1)).argmax()]


def moments(answer):
    return [(item["id"], item["start"]) for item in answer["items"]]


def test_only_its_own_page_with_the_token_is_answered(archive, serve):
    with serve(archive) as client:

        def status(path, **headers):
            return client.get(client.base + path, headers=headers, cookies=cookies).status_code

        listening = [each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]
        assert [address.ip for address in listening if address.port == client.port] == ["127.0.0.1"]
        cookies = client.get(client.address).cookies
        client.cookies.clear()
        for path in ("/api/status", "/api/video?id=film", "/api/thumbnail?id=film"):
            assert status(path) == status(path, Host="localhost:1") == 200
            assert status(path, Authorization=None) == status(path, Authorization="Bearer é") == 403
            assert status(path, Host="other.example") == status(path, Origin="http://127.0.0.1:1") == 403
            assert status(path, Host="localhost.other.example") == 403
        assert status("/", Authorization=None) == status("/static/app.js", Authorization=None) == 200
        cookies = None
        assert status("/", Authorization=None) == 403


def test_only_the_stores_videos_are_served(archive, serve, tmp_path):
    (tmp_path / "notes.mp4").write_text("no video")
    featurize.Store(archive).add_clips([featurize.Clip("notes", tmp_path / "notes.mp4")])
    with serve(archive) as client:
        for path in ("video", "thumbnail"):
            for clip_id in ("notes", "lost", str(tmp_path / "notes.mp4")):
                assert 'no video"' not in json.dumps(client.api(path, 404, id=clip_id))
        client.api("items", 404, like=str(tmp_path / "notes.mp4"))
        client.api("items", 400, picture="../notes")
        assert client.post(f"{client.base}/api/pictures", b"no picture").status_code == 400
        for wrong in ({"limit": 0}, {"sort": "x"}, {"where": "x > 1"}, {"q": " "}, {"per": "x"}, {"unknown": 1}):
            assert client.api("items", 400, **wrong)["error"]


def test_browsing_and_searching(archive, serve):
    with serve(archive) as client:
        page = client.api("items", per="shot", where="split = 'train'", sort="start", descending=True, limit=2)
        assert (moments(page), page["total"], page["has_more"]) == ([("film", 8), ("film", 4)], 4, True)
        (hit,) = client.api("items", q="storms")["items"]
        assert (hit["shot"], hit["why"][0]["text"]) == ([4, 8], "a storm")
        green = client.api("thumbnail", id=ODD, at=5)
        assert [colour(green), colour(client.api("thumbnail", id="film", at=15.9))] == ["g", "b"]
        key = client.post(f"{client.base}/api/pictures", green).json()["key"]
        for example in ({"picture": key}, {"like": "film", "start": 4, "end": 8}):
            assert set(moments(client.api("items", **example))) == {("film", 4), (ODD, 4), ("lost", 4)}
        groups = until(lambda: client.api("duplicates")["groups"])
        assert [{item["id"] for item in group} for group in groups] == [{"film", ODD}]


def test_any_picture_that_search_reads_can_be_sent(archive, serve):
    grey = np.full((20, 30), 100 * 257, np.uint16)
    with serve(archive) as client:
        for ending in (".png", ".tiff"):
            key = client.post(f"{client.base}/api/pictures", bytes(cv2.imencode(ending, grey)[1])).json()["key"]
            shown = cv2.imdecode(np.frombuffer(client.api("picture", key=key), np.uint8), cv2.IMREAD_COLOR)
            assert shown.mean() == pytest.approx(100, abs=2)
        assert "playlist" in client.post(f"{client.base}/api/pictures", b"#EXTM3U\nfilm.mp4\n").json()["error"]


def test_each_address_is_documented():
    paths = [route.path for route in Api(None, None).application().routes if route.path.startswith("/api/")]
    documented = re.findall(r"`(?:GET|POST) (/api/[a-z/]+)", (ROOT / "docs/serve.md").read_text())
    assert set(paths) == set(documented)


def test_an_earlier_state_of_the_store_is_freed_at_once(archive):
    served = Library(archive, None, None, None, "cpu")
    served._load()
    served.searcher.search("storm", where="duration > 1")
    earlier = weakref.ref(served.shelf.snapshot.table("shot"))
    featurize.Store(archive).add_clips([featurize.Clip("later")])
    gc.disable()  # which a large heap seldom runs in full
    try:
        served._follow()
        assert earlier() is None
    finally:
        gc.enable()


def test_a_piece_begins_at_its_second(archive, serve):
    with serve(archive) as client:
        assert [client.api("clip", id=name)["playback"]["mode"] for name in ("film", ODD)] == ["file", "pieces"]
        client.api("video", 404, id=ODD)
        with av.open(io.BytesIO(client.api("video", id=ODD, at=7))) as piece:
            colours = "".join(
                "rgb"[frame.to_ndarray(format="rgb24").mean((0, 1)).argmax()] for frame in piece.decode(video=0)
            )
        assert colours == 4 * "g" + 32 * "b"


def test_other_commands_respect_decisions(archive, serve, videos, tmp_path):
    with serve(archive) as client:
        client.api("decisions", json={"id": "film", "shot": [4, 8], "decision": "drop"})
        client.api("decisions", json={"id": "lost", "shot": [4, 8], "decision": "drop"})
        client.api("decisions", json={"id": "film", "captions": [" red and blue ", ""]})
        client.api("decisions", 409, {"id": "film", "captions": ["late"], "captions_before": ["three colours"]})
        client.api("decisions", 404, {"id": "film", "shot": [4, 9], "decision": "drop"})
        (tmp_path / "saved.csv").write_bytes(client.api("manifest", per="shot", where="split = 'train'", format="csv"))
        (whole,) = client.api("manifest", per="clip").splitlines()
        assert json.loads(whole)["id"] == ODD
        assert client.api("items", where="id = 'film'")["items"][0]["captions"] == ["red and blue"]
    assert [clip.start for clip in featurize.read_manifest(tmp_path / "saved.csv")] == [0, 8]
    again = featurize.Clip("film", videos[0], "train", captions=("three colours",))
    assert featurize.extract(again, archive, PIPELINE, workers=0, recompute=["cells"]).done == 1
    assert [row["start"] for row in featurize.select(archive, per="shot", where="split = 'train'")] == [0, 8]
    rows = featurize.select(archive, all=True)
    assert [row["dropped"] for row in rows] == [["shot"], [], ["person"]] and rows[0]["captions"] == ["red and blue"]
    run("featurize", "export", archive, "--features", "cells", "--out", tmp_path / "rows")
    assert not (tmp_path / "rows/cells/lost.npy").exists() and len(np.load(tmp_path / "rows/cells/film.npy")) == 48
    run(
        "featurize",
        "cut",
        archive,
        "--per",
        "shot",
        "--where",
        "split = 'train'",
        "--workers",
        0,
        "--out",
        tmp_path / "cut",
    )
    lines = map(json.loads, (tmp_path / "cut/manifest.jsonl").read_text().splitlines())
    assert [(line["source_start"], line["source_end"]) for line in lines] == [(0, 4), (8, 16)]


def test_a_dropped_shot_is_dropped_where_it_is_stored_as_a_clip_too(archive, tmp_path):
    shots = featurize.select(archive, per="shot", where="split = 'test'")
    featurize.extract(shots[:2], archive, PIPELINE, workers=0)
    featurize.open_store(archive).decisions().add(ODD, "verdict", "drop", Shot(4, 8))
    assert [row["id"] for row in featurize.select(archive, where="split = 'test'")] == [shots[0]["id"]]
    run("featurize", "export", archive, "--features", "cells", "--split", "test", "--out", tmp_path / "rows")
    assert len(list((tmp_path / "rows/cells").glob("*.npy"))) == 2


PAUSING_EXTRACTION = f"""
import sys
import featurize

def writer(store, feature, clip_id, *others, unpaused=featurize.Store.writer, **options):
    made = unpaused(store, feature, clip_id, *others, **options)
    commit = made.commit

    def commit_when_told(*arguments, **options):
        input()
        return commit(*arguments, **options)

    if clip_id == "second":
        made.commit = commit_when_told
    return made

featurize.Store.writer = writer
clips = [featurize.Clip("first", sys.argv[2], start=1), featurize.Clip("second", sys.argv[3], start=1)]
featurize.extract(clips, sys.argv[1], {PIPELINE}, workers=0)
"""


def test_one_searches_and_decides_while_another_process_extracts(archive, serve, videos):
    command = [sys.executable, "-c", PAUSING_EXTRACTION, archive, *videos]
    with serve(archive) as client, subprocess.Popen(command, stdin=subprocess.PIPE) as extraction:
        until(lambda: client.api("status")["features"]["cells"] == 4)
        assert "first" in [hit["id"] for hit in client.api("items", like="film")["items"]]
        client.api("decisions", json={"id": "second", "decision": "drop"})
        assert extraction.poll() is None
        extraction.communicate(b"\n")
        assert extraction.returncode == 0
        until(lambda: client.api("status")["features"]["cells"] == 5)
        assert moments(client.api("items", where="decision = 'drop'")) == [("second", 1)]


def test_a_warning_is_not_repeated_while_the_store_grows(archive, serve, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("featurize"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("featurize"), "propagate", False)
    featurize.Store(archive).add_clips([featurize.Clip("waiting")])
    with serve(archive) as client:
        until(lambda: client.api("status")["is_loaded"])
        featurize.Store(archive).add_clips([featurize.Clip("later")])
        until(lambda: client.api("status")["clips"] == 5)
    assert caplog.text.count("whose shots have not been found") == 1


def test_a_store_on_s3_is_searched_and_takes_decisions(s3_server, archive, serve):
    featurize.copy(archive, "s3://data/served")
    with serve("s3://data/served") as client:
        assert moments(client.api("items", q="storm")) == [("film", 4)]
        client.api("decisions", json={"id": "film", "shot": [4, 8], "decision": "drop"})
        assert moments(client.api("items", per="shot", where="decision = 'drop'")) == [("film", 4)]
    assert featurize.search("s3://data/served", "storm") == []


def test_labels_are_filtered_by(searcher, model, serve, monkeypatch):  # noqa: F811
    monkeypatch.setitem(WORDS, "a person", WORDS["dog"])  # which the server searches for at its start
    store = searcher(f={f"c{number}": noise(number, 2, WIDTH) for number in range(8)}).snapshot.store.location
    options = {"labels": "dog,cat", "text_models": {"f": model}}
    expected = [row["id"] for row in featurize.select(store, where="label = 'dog'", **options)]
    with serve(store, **options) as client:
        until(lambda: client.api("status")["is_loaded"])
        assert client.api("status")["labels"] == ["dog", "cat"]
        assert [item["id"] for item in client.api("items", where="label = 'dog'")["items"]] == expected
    assert 0 < len(expected) < 8


def test_a_port_in_use_is_named(archive):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(featurize.InputError, match="in use"):
        featurize.serve(archive, port=taken.getsockname()[1])
