"""No password or token of a URL is kept or shown. The secrets here are made up."""

import functools
import http.server
import json
import threading
import traceback
from pathlib import Path

import pytest
from making import contents, run, write_video
from probes import Cells

import featurize
from featurize import Clip, open_store
from featurize.redaction import hide_secrets, without_secrets
from featurize.store import manifest, runs
from featurize.store.pieces import PieceLog
from featurize.store.store import Store

SECRET = "NOTREAL"


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:NOTREAL@host:8/a.mp4", "https://host:8/a.mp4"),
        ("https://me:NOT/RE@AL@host/a.mp4", "https://host/a.mp4"),
        ("https://NOTREAL@host/a@2.mp4#NOTREAL", "https://host/a@2.mp4"),
        ("https://host/my film.mp4?k=NOTREAL&versionId=3", "https://host/my film.mp4?versionId=3"),
        ("https://host/get?NOTREAL&id=7", "https://host/get?id=7"),
        ("https://host/get?file=a.mp4%3Fsig%3DNOTREAL", "https://host/get"),
        ("zip://a?.mp4::https://host/a.zip?sig=NOTREAL", "zip://a?.mp4::https://host/a.zip"),
        ("https://host/a;take=2.mp4;jsessionid=NOTREAL", "https://host/a;take=2.mp4"),
        ("sftp://me:NOTREAL@host/a.mp4", "sftp://host/a.mp4"),
        *((same, same) for same in ("/a/b?c=d@e.mp4", "s3://bucket/why?.mp4", "abfs://box@me/a", "http://h:8/a@b")),
    ],
)
def test_a_url_loses_its_secrets_alone(url, public):
    assert without_secrets(url) == public
    assert hide_secrets(f"Cannot read '{url}', or {url}.") == f"Cannot read '{public}', or {public}."


class SignedFiles(http.server.BaseHTTPRequestHandler):
    """Serves the file that the query's `n` names, or else the path, to those who bring a token."""

    def __init__(self, folder, *arguments):
        self.folder = folder
        super().__init__(*arguments)

    def do_GET(self):
        path, _, query = self.path.partition("?")
        file = self.folder / (query.partition("&n=")[2] or Path(path).name)
        if SECRET not in query or not file.is_file():
            self.send_error(403)
            return
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        data = file.read_bytes()[int(first) : int(last) + 1 if last else None]
        self.send_response(206 if last else 200)
        self.send_header("Content-Length", len(data))
        self.send_header("ETag", file.stat().st_mtime_ns)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for seed, name in enumerate("ab"):
        write_video(tmp_path / "served" / f"{name}.mp4", seed, sound=False)
    handler = functools.partial(SignedFiles, tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def extract(store, *lines):
    listed = store.with_name("clips.jsonl")
    listed.write_text("".join(json.dumps(line if isinstance(line, dict) else {"video": line}) + "\n" for line in lines))
    return featurize.extract(listed, store, {"cells": Cells()}, workers=0)


def assert_no_secret(path):
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    assert files and not [file for file in files if SECRET.encode() in file.read_bytes() or SECRET in file.name]


def test_a_new_signature_is_the_same_clip(host, tmp_path):
    store = tmp_path / "s.zarr"
    spans = [{"video": f"{host}/b.mp4?t={SECRET}{start}", "start": start, "end": start + 0.5} for start in (0, 0.5)]
    assert extract(store, f"{host}/a.mp4?t=x.{SECRET}.y/z", *spans).done == 3
    assert extract(store, f"{host}/a.mp4?t={SECRET}2", spans[1]).skipped == 2
    assert open_store(store).ids("cells") == ["a", "b_0.5_1", "b_0_0.5"]
    write_video(tmp_path / "served/a.mp4", 5, sound=False)
    assert extract(store, f"{host}/a.mp4?t={SECRET}3").done == 1
    assert len(open_store(store).clips()) == 3
    assert_no_secret(store)


@pytest.mark.parametrize("path", ["download", "video.mp4"])
def test_videos_that_only_their_queries_tell_apart_stay_apart(host, tmp_path, path):
    store = tmp_path / "s.zarr"
    assert extract(store, *(f"{host}/{path}?t={SECRET}&n={name}.mp4" for name in "ab")).done == 2
    before = contents(store)
    assert len(set(before.values())) == 2
    for name in "ba":
        assert extract(store, f"{host}/{path}?t={SECRET}2&n={name}.mp4").skipped == 1
    assert contents(store) == before
    assert_no_secret(store)


@pytest.mark.parametrize("ids", [(None, None), ("first", "second")])
def test_a_later_run_with_another_query_adds_a_clip_and_one_with_the_same_replaces_it(host, tmp_path, ids):
    store = tmp_path / "s.zarr"

    def line(number, signature):
        video = f"{host}/video.mp4?t={SECRET}{signature}&n={'ab'[number]}.mp4"
        return {"video": video, "id": ids[number]} if ids[number] else video

    assert extract(store, line(0, 1)).done == 1
    first = contents(store)
    assert extract(store, line(1, 2)).done == 1
    both = contents(store)
    assert len(both) == 2 and first.items() < both.items()
    assert extract(store, line(0, 3)).skipped == 1 and contents(store) == both
    write_video(tmp_path / "served/a.mp4", 5, sound=False)
    assert extract(store, line(0, 4)).done == 1
    assert (
        contents(store).keys() == both.keys() and contents(store).items() & both.items() == both.items() - first.items()
    )
    assert_no_secret(store)


def test_messages_show_no_secret(host, tmp_path, into):
    (tmp_path / "served/bad.mp4").write_text("no video")
    said = run("featurize", "extract", f"{host}/bad.mp4?t={SECRET}", *into, "--workers", 0, status=1).output
    said += run("featurize", "extract", f"{host}/absent.mp4?t={SECRET}", *into, status=2).output
    with pytest.raises(featurize.ClipError) as raised:
        featurize.Featurizer({"cells": Cells()})(f"{host}/absent.mp4?t={SECRET}")
    assert "absent.mp4" in said and SECRET not in said + str(raised.value)


@pytest.mark.parametrize("path", ["download", "folder/"])
def test_a_refused_url_without_a_videos_ending_is_a_plain_error(host, path):
    with pytest.raises(featurize.InputError) as raised:
        featurize.find_clips(f"{host}/{path}?t={SECRET}")
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.fixture
def old_store(host, tmp_path):
    """As earlier releases wrote it: with the token in a clip's id and URL, in a recipe, and in a run's record."""
    old_id = f"a.mp4?t=x.{SECRET}"
    url = f"{host}/{old_id}.y"
    location = tmp_path / "old.zarr"
    featurize.extract([Clip(old_id, tmp_path / "served/a.mp4")], location, {"cells": Cells()}, workers=0)
    backend = Store(location).backend
    PieceLog(backend, manifest.FOLDER).append(json.dumps({"id": old_id, "video": url}).encode() + b"\n")
    backend.put(f"{runs.FOLDER}/1.json", json.dumps({"failures": {old_id: f"{url}: it is gone"}}).encode())
    group = json.loads(backend.get("cells/zarr.json"))
    group["attributes"]["featurize"]["recipe"]["notes"]["weights"] = f"{host}/w.pt?t={SECRET}"
    backend.put("cells/zarr.json", json.dumps(group).encode())
    return location


def test_nothing_made_from_an_older_store_holds_a_secret(old_store, tmp_path):
    assert SECRET not in json.dumps(featurize.inspect(old_store, all_clips=True))
    featurize.pack(old_store, tmp_path / "made.zip")
    featurize.copy(old_store, tmp_path / "made.zarr")
    featurize.export(old_store, tmp_path / "made")
    for made in tmp_path.glob("made*"):
        assert_no_secret(made)
    for store in (old_store, tmp_path / "made.zip", tmp_path / "made.zarr"):
        assert list(contents(store)) == [("cells", "a")] and featurize.verify(store) == []


def test_an_older_store_resumes_and_can_be_changed(old_store, host, tmp_path):
    assert extract(old_store, {"video": f"{host}/a.mp4?t={SECRET}2", "caption": "new"}).skipped == 1
    assert [(clip.id, clip.captions) for clip in open_store(old_store).clips()] == [("a", ("new",))]
    write_video(tmp_path / "served/a.mp4", 5, sound=False)
    assert extract(old_store, f"{host}/a.mp4?t={SECRET}3").done == 1
    assert open_store(old_store).ids("cells") == ["a"] and featurize.verify(old_store) == []
    featurize.remove(old_store, clips="a")
    assert open_store(old_store).ids("cells") == [] and featurize.verify(old_store) == []
