"""Pictures against those of the ffmpeg command."""

import av
import numpy as np
import pytest
from making import V, ffmpeg

from featurize import Clip, Frames, View
from featurize.media.decode import decode
from test_featurize.media.reference import SMALL, distance, faults, frames, items, their_frames

pytestmark = pytest.mark.needs("ffmpeg")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.mp4", ""),
        ("full.mp4", "-vf scale=out_range=full -color_range pc -pix_fmt yuvj420p"),
        ("709.mp4", "-vf scale=out_color_matrix=bt709 -colorspace bt709"),
        ("ten.mkv", "-c:v ffv1 -pix_fmt yuv420p10le"),
        ("twelve.mkv", "-c:v ffv1 -pix_fmt yuv444p12le"),
        ("odd.mkv", "-vf scale=63:47 -c:v ffv1"),
        ("reordered.avi", "-c:v libx264 -bf 3"),
        ("packed.avi", "-c:v mpeg4 -bf 2"),
        ("late.mkv", "-output_ts_offset 5"),
        ("stream.ts", "-c:v libx264"),
        ("program.mpg", "-bf 2"),
        ("bare.h264", ""),
        ("flash.flv", "-c:v libx264"),
        ("windows.wmv", ""),
        ("fragments.mp4", "-movflags frag_keyframe+empty_moov -g 12"),
    ],
)
def test_all_frames_in_order(tmp_path, name, options):
    path = ffmpeg(f"{V} {options}", tmp_path / name)
    size = (41, 57)
    ours, times = items(path, Frames(View(size), 24))
    theirs = their_frames(path, *size)
    assert ours.shape == theirs.shape == (48, *size, 3)
    assert max(map(distance, ours, theirs)) < 2
    assert distance(ours[:, :, -1], theirs[:, :, -1]) < 3
    np.testing.assert_allclose(times[:, 0], np.arange(48) / 24)
    assert times[-1, 1] == pytest.approx(2, abs=0.002)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation(tmp_path, degrees):
    plain = ffmpeg(f"{V} -pix_fmt yuv444p", tmp_path / "plain.mp4")
    path = tmp_path / "turned.mp4"
    with av.open(plain) as source, av.open(path, "w") as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees)
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            out.mux(packet)
    size = (48, 64) if degrees == 180 else (64, 48)
    ours = items(path, Frames(View(size), 24))[0]
    assert distance(ours, their_frames(path, *size)) < 2
    assert distance(ours, np.rot90(frames(plain), degrees // 90, (1, 2))) == 0


def test_a_crop_uses_the_display_shape(tmp_path):
    path = ffmpeg(f"{V} -vf setsar=64/45 -pix_fmt yuv444p", tmp_path / "wide.mp4")
    ours = items(path, Frames(View((48, 48), 48), 24))[0]
    assert distance(ours, their_frames(path, 48, 91)[:, :, 21:69]) < 2


def test_a_gap_holds_the_frame_and_computes_it_once(tmp_path):
    path = ffmpeg(f"{V} -vf select='not(between(n,12,23))' -fps_mode vfr", tmp_path / "gap.mp4")
    found = [item for _, item in decode(Clip("gap", str(path)), {"x": SMALL})]
    assert [item.data is None for item in found] == [12 <= k <= 23 for k in range(48)]


def test_short_clips_and_last_windows(tmp_path):
    assert len(items(ffmpeg(f"{V} -frames:v 1", tmp_path / "one.mp4"), Frames(SMALL.view, 0.1))[0]) == 1
    windows, times = items(ffmpeg(f"{V} -frames:v 17", tmp_path / "17.mp4"), Frames(SMALL.view, 24, window=16))
    np.testing.assert_allclose(times, [[0, 16 / 24], [16 / 24, 17 / 24]], atol=1e-3)
    assert (windows[1] == windows[1, 0]).all()


def test_overlapping_windows_hold_the_clips_frames(tmp_path):
    path = ffmpeg(V, tmp_path / "a.mp4")
    windows, times = items(path, Frames(SMALL.view, 24, window=16, hop=8))
    pictures = frames(path)
    np.testing.assert_array_equal(windows, [pictures[start : start + 16] for start in range(0, 33, 8)])
    np.testing.assert_allclose(times[-1], [32 / 24, 2])


@pytest.mark.parametrize("matrix", [3, 8, 10, 11, 14])
def test_a_colour_tag_that_swscale_refuses(tmp_path, matrix):
    plain = ffmpeg(V, tmp_path / "plain.mp4")
    tagged = ffmpeg(f"-i {plain} -c copy -bsf:v h264_metadata=matrix_coefficients={matrix}", tmp_path / "tagged.mp4")
    assert distance(frames(tagged), frames(plain)) < 12


def test_a_view_that_cannot_be_made_fails_alone(tmp_path):
    path = ffmpeg("-f lavfi -i testsrc2=s=1040x16:d=0.2", tmp_path / "strip.mp4")
    found = faults(path, {"crop": Frames(View((8, 8), 8), 5), "squash": SMALL})
    assert list(found) == ["crop"]
    assert found["crop"].extent == "unreadable"
    assert "64 times" in found["crop"].cause
