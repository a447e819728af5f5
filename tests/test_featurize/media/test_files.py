"""Files that are no video, limits, and headers that are wrong."""

import socket
import struct
import subprocess

import numpy as np
import pytest
from making import A, V, ffmpeg

from featurize import ClipError, Frames
from featurize.clip import Span
from featurize.media import container
from featurize.media.decode import duration
from test_featurize.media.reference import SMALL, distance, events, faults, frames, items, overwrite, seconds_covered

pytestmark = pytest.mark.needs("ffmpeg")


def test_title_that_is_not_utf8(tmp_path):
    path = ffmpeg(V, tmp_path / "title.avi", "-metadata", b"title=caf\xe9", "-metadata:s:v", b"title=caf\xe9")
    assert len(frames(path)) == 48


def test_webm_from_a_pipe(tmp_path):
    path = tmp_path / "piped.webm"
    path.write_bytes(
        subprocess.check_output(["ffmpeg", "-v", "error", *V.split(), "-c:v", "libvpx", "-f", "webm", "-"])
    )
    assert len(frames(path)) == 48
    spread, times = items(path, Frames(SMALL.view, count=4))
    assert distance(spread, frames(path)[[6, 18, 30, 42]]) == 0
    np.testing.assert_allclose(times[:, 1], [0.5, 1, 1.5, 2], atol=0.002)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"<!DOCTYPE html><p>Not found", "HTML"), (b"\x01\x02" * 999, "not a video")],
)
def test_files_that_are_no_video(tmp_path, content, cause):
    (tmp_path / "x.mp4").write_bytes(content)
    with pytest.raises(ClipError, match=cause):
        items(tmp_path / "x.mp4", SMALL)


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8", "list.ffconcat"])
def test_playlists_open_nothing(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    ffmpeg(V, tmp_path / "real.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/real.ts"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in (hls.format(url), hls.format("real.ts"), "ffconcat version 1.0\nfile real.ts\n"):
            (tmp_path / name).write_text(text)
            with pytest.raises(ClipError, match="playlist"):
                items(tmp_path / name, SMALL)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(ClipError, match="24 hours"):
        items(ffmpeg("-f lavfi -i color=s=16x16:r=1/50000:d=150000", tmp_path / "long.mkv"), SMALL)
    monkeypatch.setattr(container, "MAX_PIXELS", 32 * 32)
    with pytest.raises(ClipError, match="limit"):
        items(ffmpeg(V, tmp_path / "large.mp4"), SMALL)


def test_frames_that_are_too_large_leave_the_sound(tmp_path, monkeypatch):
    path = ffmpeg(f"{V} {A}", tmp_path / "large.mp4")
    monkeypatch.setattr(container, "MAX_PIXELS", 32 * 32)
    found = events(path)
    assert [event.extent for event in found["picture"]] == ["unreadable"]
    assert seconds_covered(found["sound"]) == pytest.approx(2, abs=0.05)


def scale_field(path, marker, offset, layout, factor):
    """Multiplies the number that lies `offset` bytes after the start of `marker`."""
    data = path.read_bytes()
    position = data.index(marker) + offset
    (value,) = struct.unpack_from(layout, data, position)
    overwrite(path, position, struct.pack(layout, type(value)(value * factor)))


@pytest.mark.parametrize("factor", [0.25, 3, 50_000], ids=["short", "long", "over a day"])
@pytest.mark.parametrize(
    ("name", "options", "fields"),
    [
        ("a.mp4", "-use_editlist 0 -movflags faststart", [(b"mvhd", 20, ">I"), (b"mdhd", 20, ">I")]),
        ("a.mkv", "", [(b"\x44\x89\x88", 3, ">d")]),
        ("a.flv", "-c:v libx264", [(b"duration\0", 9, ">d")]),
        ("a.avi", "", [(b"avih", 24, "<I"), (b"strh", 40, "<I")]),
    ],
)
def test_a_wrong_duration_in_the_header_changes_nothing(tmp_path, name, options, fields, factor):
    path = ffmpeg(f"-f lavfi -i testsrc2=s=64x48:r=25:d=4 -g 10 {options}", tmp_path / name)

    def read():
        return [items(path, SMALL), items(path, Frames(SMALL.view, count=3)), items(path, SMALL, start=3, end=9)]

    before = read()
    for field in fields:
        scale_field(path, *field, factor)
    for (data, times), (right_data, right_times) in zip(read(), before):
        np.testing.assert_array_equal(data, right_data)
        np.testing.assert_allclose(times, right_times)
    assert duration(Span(str(path))) == pytest.approx(4)


@pytest.mark.parametrize(("name", "field"), [("a.mp3", (b"Info", 8, ">I")), ("a.flac", (b"fLaC", 22, ">I"))])
def test_a_wrong_count_in_a_sound_files_header(tmp_path, name, field):
    path = ffmpeg(A, tmp_path / name)
    scale_field(path, *field, 3)
    assert not faults(path)
    assert duration(Span(str(path))) == pytest.approx(2, abs=0.1)
