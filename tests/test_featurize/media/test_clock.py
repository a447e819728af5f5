"""Edit lists, idle screens and late pictures: what is shown and played at each second."""

import numpy as np
import pytest
from making import ffmpeg

from featurize import Frames, View
from featurize.clip import Span
from featurize.media import timeline
from featurize.media.decode import duration
from test_featurize.media.containers import with_edits
from test_featurize.media.reference import RATE, faults, frames, items, samples, their_frames, touched

pytestmark = pytest.mark.needs("ffmpeg")
VIEW = View((16, 16))
ALL = {"frames", "count", "sound"}
H264 = "-c:v libx264 -pix_fmt yuv420p -g 25 -sc_threshold 0 -qp 5"


def counting(seconds, more=""):
    """Frame n, at 10 a second, is 2n levels of luma above black."""
    return f"-f lavfi -i color=s=16x16:r=10:d={seconds},geq=16+2*N:128:128{more}"


def rising(seconds):
    """During second s, the tone has 200 (s + 1) Hz."""
    return f"-f lavfi -i aevalsrc=sin(2*PI*200*(floor(t)+1)*t)/2:s=16000:d={seconds}"


def numbers(pictures):
    return np.rint(pictures.mean((1, 2, 3)) * 219 / 255 / 2).astype(int).tolist()


def seconds_heard(sound):
    """For each second, which of `rising` is heard in it. -1 is silence."""
    whole = sound[: len(sound) // RATE * RATE].reshape(-1, RATE)
    return [round(np.abs(np.fft.rfft(part)).argmax() / 200) - 1 if part.std() > 0.1 else -1 for part in whole]


@pytest.mark.parametrize(
    ("parts", "b_frames"),
    [([(1, 4), (7, 10)], 3), ([(6, 9), (1, 4)], 0), ([(2, 4), (2, 4), (3, 5)], 3)],
    ids=["cut", "swapped", "repeated"],
)
def test_parts_of_an_edit_list_follow_each_other(tmp_path, parts, b_frames):
    path = with_edits(ffmpeg(f"{counting(10)} {rising(10)} {H264} -bf {b_frames}", tmp_path / "a.mp4"), parts)
    seconds = [second for start, end in parts for second in range(start, end)]
    shown = [10 * second + tenth for second in seconds for tenth in range(10)]
    assert numbers(their_frames(path, 16, 16)) == shown
    slack = b_frames  # by so many frames FFmpeg may misplace a part
    assert not faults(path) and duration(Span(str(path))) == pytest.approx(6, abs=slack / 10 + 1e-6)
    at_each_tenth = numbers(frames(path, Frames(VIEW, fps=10)))
    assert at_each_tenth[5::10] == pytest.approx(shown[5::10], abs=slack)
    assert numbers(frames(path, Frames(VIEW, count=6))) == pytest.approx(shown[5::10], abs=slack)
    assert numbers(frames(path, Frames(VIEW, fps=10), start=3.5, end=5)) == at_each_tenth[35:50]
    assert seconds_heard(samples(path)) == seconds
    assert seconds_heard(samples(path, start=4, end=5)) == seconds[4:5]
    assert touched(path) == ALL


def test_a_gap_in_an_edit_list_keeps_the_last_picture_and_is_silent(tmp_path):
    path = with_edits(ffmpeg(f"{counting(10)} {rising(10)} {H264}", tmp_path / "a.mp4"), [(3, 5), 1.5, (6.5, 9)])
    for fps in (1, 20):
        assert numbers(frames(path, Frames(VIEW, fps)))[: 6 * fps : fps] == pytest.approx(
            [30, 40, 49, 49, 70, 80], abs=2
        )
    assert seconds_heard(np.pad(samples(path), (0, RATE // 10))) == [3, 4, -1, 6, 7, 8]
    assert not faults(path)


@pytest.mark.parametrize(
    ("name", "later"), [("a.mkv", (40, 119)), ("a.mp4", (40, 80, 119)), ("a.mp4", (119,)), ("a.mp4", (117, 118, 119))]
)
def test_a_screen_that_stands_still_near_the_end(tmp_path, name, later):
    kept = "+".join(["lt(n\\,30)", *(f"eq(n\\,{number})" for number in later)])
    path = ffmpeg(f"{counting(12, f',select={kept}')} -fps_mode vfr {H264}", tmp_path / name)
    on_screen = [max(number for number in [*range(30), *later] if number <= tenth) for tenth in range(120)]
    assert numbers(frames(path, Frames(VIEW, count=6))) == on_screen[10::20]
    for fps in (1, 20):
        assert numbers(frames(path, Frames(VIEW, fps)))[::fps] == on_screen[::10]
    assert ("count" in touched(path)) == (name == "a.mp4")


@pytest.mark.parametrize(("name", "head_frames"), [("a.mp4", 4096), ("a.mp4", 8), ("a.mkv", 8), ("a.ts", 4096)])
def test_the_clock_starts_with_the_sound_where_the_picture_is_late(tmp_path, monkeypatch, name, head_frames):
    monkeypatch.setattr(timeline, "MAX_HEAD_FRAMES", head_frames)
    path = ffmpeg(f"-itsoffset 3 {counting(3)} {rising(6)} -fps_mode passthrough {H264} -c:a aac", tmp_path / name)
    assert seconds_heard(samples(path)) == [0, 1, 2, 3, 4, 5]
    assert seconds_heard(samples(path, start=2.1, end=3.1)) == [2]
    assert duration(Span(str(path))) == pytest.approx(6, abs=0.1)
    for need in (Frames(VIEW, fps=1), Frames(VIEW, fps=20)):
        assert numbers(frames(path, need))[:: int(need.fps)][:6] == pytest.approx([0, 0, 0, 0, 10, 20], abs=1)
        assert set(numbers(frames(path, need, end=1))) == {0}
    assert numbers(frames(path, Frames(VIEW, count=3))) == pytest.approx([0, 0, 20], abs=1)
    assert items(path, Frames(VIEW, every_frame=True))[1][0].tolist() == pytest.approx([0, 3.1], abs=0.1)
    assert not faults(path) and touched(path) == ALL


def test_a_frame_from_before_a_very_late_picture_is_not_sought_past(tmp_path):
    late = f"-itsoffset 20 {counting(60)} -f lavfi -i anullsrc=r=8000:d=80"
    path = ffmpeg(f"{late} -fps_mode passthrough {H264}", tmp_path / "a.mp4")
    assert numbers(frames(path, Frames(VIEW, count=1, spans=((1, 2), (70, 71)))))[0] == 0


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.flv", "a.mov"])
def test_ordinary_files_are_read_as_they_were(tmp_path, name):
    assert not touched(ffmpeg(f"{counting(2)} {rising(2)} {H264} -c:a aac -ac 2", tmp_path / name))
