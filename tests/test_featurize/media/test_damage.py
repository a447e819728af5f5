"""Files that are cut short or damaged, and healthy ones that look so."""

import numpy as np
import pytest
from making import A, V, ffmpeg

from featurize import Clip, ClipError
from featurize.clip import Span
from featurize.media.damage import is_concealed
from featurize.media.decode import decode_items, duration
from featurize.media.item import Item
from test_featurize.media.reference import (
    BOTH,
    SMALL,
    events,
    faults,
    frames,
    items,
    overwrite,
    packet_places,
    seconds_covered,
    their_errors,
)

pytestmark = pytest.mark.needs("ffmpeg")


LONG = "-f lavfi -i testsrc2=s=160x120:r=10:d=8"
NOISE = "-f lavfi -i anoisesrc=r=32000:d=8:seed=1"
X265 = "-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=10:pools=none"


def cut(path, share):
    """At an odd byte, as a download stops."""
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share) | 1])


def spoil_packets(path, kind, start, end, keep=8):
    """Overwrites the packets between two seconds, but for their first `keep` bytes."""
    for position, size, second in packet_places(path, kind):
        if start <= second < end:
            overwrite(path, position + keep, bytes([0xFF, 0]) * ((size - keep) // 2))
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", f"{V} {A} -movflags faststart"),
        ("index-last.mp4", V),
        ("a.mkv", f"{V} {A}"),
        ("a.avi", V),
        ("a.flv", V),
        ("a.ts", V),
        ("a.wmv", V),
        ("fragments.mp4", f"{V} -movflags frag_keyframe+empty_moov -g 12"),
        ("a.wav", A),
        ("a.mp3", A),
        ("a.flac", A),
        ("a.ogg", A),
    ],
)
def test_a_cut_download_is_never_whole(tmp_path, name, options):
    path = ffmpeg(options, tmp_path / name)
    assert not faults(path)
    cut(path, 0.7)
    with pytest.raises(ClipError, match="truncated"):
        list(decode_items(Clip("cut", str(path)), BOTH))


def test_what_comes_before_a_cut_is_kept(tmp_path):
    path = ffmpeg(f"{LONG} {NOISE} -g 10 -movflags faststart", tmp_path / "a.mp4")
    cut(path, 0.6)
    for feature_events in events(path).values():
        assert 3 < seconds_covered(feature_events) < 6
        assert feature_events[-1].extent == "incomplete"
    assert not faults(path, start=1, end=2)
    with pytest.raises(ClipError, match="truncated"):
        events(path, start=7, end=8)


def test_a_file_that_ends_before_what_its_index_lists(tmp_path):
    path = ffmpeg(f"{V} -movflags faststart", tmp_path / "a.mp4")
    overwrite(path, path.read_bytes().index(b"mdat") - 4, bytes(4))  # a size of 0 means "to the end of the file"
    assert not faults(path)
    position, _, _ = packet_places(path, "video")[30]
    path.write_bytes(path.read_bytes()[:position])
    assert "truncated" in faults(path)["picture"].cause


def test_a_cut_that_misses_the_shorter_stream(tmp_path):
    path = ffmpeg(f"{V} {NOISE} -movflags faststart", tmp_path / "a.mp4")
    cut(path, 0.8)
    assert list(faults(path)) == ["sound"]
    assert len(frames(path)) == 48


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.flv"])
def test_a_download_whose_second_half_is_zeros(tmp_path, name):
    path = ffmpeg(f"{LONG} -c:v libx264 -g 10 -movflags faststart", tmp_path / name)
    half = path.stat().st_size // 2
    overwrite(path, half, bytes(half))
    assert faults(path)["picture"].extent == "incomplete"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("h264.mp4", f"{LONG} -g 10"),
        ("h264.ts", f"{LONG} -c:v libx264 -g 10"),
        ("hevc.mkv", f"{LONG} {X265}"),
        ("vp9.webm", f"{LONG} -g 10 -deadline realtime -cpu-used 8"),
        ("mpeg4.avi", LONG),
        ("mjpeg.avi", f"{LONG} -c:v mjpeg"),
        ("mpeg2.mpg", f"{LONG} -c:v mpeg2video"),
        ("aac.m4a", NOISE),
        ("vorbis.ogg", NOISE),
        ("opus.webm", NOISE),
        ("a.flac", NOISE),
        ("a.ac3", NOISE),
    ],
)
def test_damage_that_the_ffmpeg_command_sees_is_reported(tmp_path, name, options):
    path = ffmpeg(f"{options} -threads 1", tmp_path / name)
    assert not faults(path)
    whole = path.read_bytes()
    random = np.random.default_rng(0)
    reported = 0
    for _ in range(4):
        path.write_bytes(whole)
        overwrite(path, int(len(whole) * random.uniform(0.2, 0.7)), random.bytes(2000))
        if faults(path):
            reported += 1
        else:
            assert not their_errors(path)
    assert reported


def test_one_bad_frame_is_concealed_and_placed(tmp_path):
    path = ffmpeg(f"{LONG} {NOISE} -g 10 -bf 0", tmp_path / "a.mp4")
    whole = frames(path)
    spoil_packets(path, "video", 3.5, 3.55, keep=0)
    found = faults(path)
    assert list(found) == ["picture"]
    assert found["picture"].extent == "concealed"
    assert "at 3.5 s: 0.10 s of 8.0 s" in found["picture"].cause
    np.testing.assert_array_equal(frames(path)[4 * 24 :], whole[4 * 24 :])


def test_a_span_is_told_of_the_damage_that_reaches_it(tmp_path):
    path = spoil_packets(ffmpeg(f"{LONG} -g 10 -bf 0", tmp_path / "a.mp4"), "video", 1.2, 1.25, keep=0)
    assert not faults(path, start=0, end=1)
    assert faults(path, start=1.5, end=3)
    assert not faults(path, start=2, end=3)
    assert not faults(path, start=5, end=6)


def test_lost_first_frames_do_not_move_the_clock(tmp_path):
    path = ffmpeg(f"{LONG} -g 10 -bf 0", tmp_path / "a.mp4")
    later = frames(path, start=4, end=5)
    spoil_packets(path, "video", 0, 0.05, keep=0)
    assert "at 0.0 s" in faults(path)["picture"].cause
    np.testing.assert_array_equal(frames(path, start=4, end=5), later)


@pytest.mark.parametrize(("kind", "hurt", "healthy"), [("video", "picture", "sound"), ("audio", "sound", "picture")])
@pytest.mark.parametrize(("start", "end", "extent"), [(2, 5, "incomplete"), (-1, 9, "unreadable")])
def test_one_streams_damage_is_not_the_others(tmp_path, kind, hurt, healthy, start, end, extent):
    path = spoil_packets(ffmpeg(f"{LONG} {NOISE} -g 10", tmp_path / "a.mp4"), kind, start, end, keep=0)
    found = events(path)
    assert found[hurt][-1].extent == extent
    assert all(isinstance(event, Item) for event in found[healthy])
    assert seconds_covered(found[healthy]) == pytest.approx(8, abs=0.05)
    if extent == "incomplete":
        assert seconds_covered(found[hurt]) == pytest.approx(8, abs=0.05)


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.avi", "a.flv"])
def test_lost_packets_that_the_decoder_cannot_notice(tmp_path, name):
    """Every frame is a key frame, and whole ones are lost."""
    path = ffmpeg(f"{LONG} -c:v libx264 -g 1 -cluster_time_limit 500", tmp_path / name)
    places = packet_places(path, "video")
    first, _, _ = places[30]
    last, _, _ = places[51]
    header = {"a.ts": 0, "a.mkv": 3, "a.avi": 8, "a.flv": 0}[name]
    overwrite(path, first - header, bytes(last - first))
    assert faults(path)["picture"].extent == "incomplete"


@pytest.mark.parametrize("codec", ["-c:v libx264 -g 10", "-c:v libx264 -g 10 -x264-params open-gop=1", X265, "-bf 2"])
def test_a_broadcast_that_starts_between_key_frames_is_healthy(tmp_path, codec):
    path = ffmpeg(f"{LONG} {NOISE} {codec}", tmp_path / "a.ts")
    data = path.read_bytes()
    path.write_bytes(data[len(data) // 3 // 188 * 188 :])
    assert not faults(path)
    assert duration(Span(str(path))) == pytest.approx(items(path, SMALL)[1][-1, 1], abs=1e-3)


def test_an_edit_list_is_no_damage(tmp_path):
    whole = ffmpeg(f"{LONG} {NOISE} -g 30", tmp_path / "whole.mp4")
    path = ffmpeg(f"-ss 1.5 -i {whole} -t 3 -c copy", tmp_path / "trimmed.mp4")
    assert not faults(path)
    np.testing.assert_array_equal(frames(path)[:48], frames(whole, start=1.5, end=3.5))


@pytest.mark.parametrize("name", ["a.mkv", "a.flv", "a.ts", "a.avi"])
def test_a_varying_frame_rate_is_no_damage(tmp_path, name):
    gaps = "-vf select='not(between(mod(n,20),5,15))' -fps_mode vfr"
    assert not faults(ffmpeg(f"{LONG} {NOISE} {gaps} -c:v libx264 -c:a aac", tmp_path / name))


def test_a_long_hole_is_not_concealed_however_long_the_film():
    assert is_concealed([6, 6], read_seconds=3600)
    assert not is_concealed([12], read_seconds=3600)
