"""Batches that cross clips."""

import av
import pytest
from making import contents, extract, write_video, write_videos


def test_one_pass_feeds_every_extractor(tmp_path, into, monkeypatch):
    write_video(tmp_path / "a.mp4")
    opened, real = [], av.open
    monkeypatch.setattr(av, "open", lambda *a, **k: opened.append(a) or real(*a, **k))
    extract(tmp_path / "a.mp4", *into)
    assert len(opened) == 1


@pytest.mark.parametrize("trouble", ["little memory", "decoding threads"])
def test_the_values_do_not_depend_on_batching(tmp_path, into, monkeypatch, trouble):
    videos = write_videos(tmp_path / "videos", 7, frames=50)
    (videos / "empty.mp4").touch()
    extract(videos, *into, status=1)
    monkeypatch.setenv("PROBE_MOST", "3" if trouble == "little memory" else "999")
    summary = extract(
        videos, *into[:-1], tmp_path / "t.zarr", "--decoders", 1 if trouble == "little memory" else 3, status=1
    )
    assert summary["failed"] == 1 and contents(tmp_path / "t.zarr") == contents(tmp_path / "s.zarr")
