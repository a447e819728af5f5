"""Recordings whose bytes were joined, as `cat` joins them."""

import numpy as np
import pytest
from making import V, ffmpeg

from featurize import Frames, View
from featurize.clip import Span
from featurize.media.decode import duration
from test_featurize.media.reference import RATE, events, faults, frames, join, samples, seconds_covered

pytestmark = pytest.mark.needs("ffmpeg")


LEVELS = list(range(20, 220, 20))
EACH_SECOND = Frames(View((8, 8)), 1)


def recording(path, first, seconds, options="", size="64x48", sound_seconds=None, rate=32_000):
    """Second k of the whole shows grey LEVELS[k], and has a click in its middle."""
    grey = f"nullsrc=s={size}:r=25:d={seconds},format=gray,geq=20+20*({first}+floor(T+0.001))"
    click = f"aevalsrc=between(mod(t\\,1)\\,0.5\\,0.52):s={rate}:d={sound_seconds or seconds}"
    return ffmpeg(f"-f lavfi -i {grey} -f lavfi -i {click} -pix_fmt yuv420p -g 12 {options}", path)


def greys(pictures):
    return pytest.approx(pictures.mean((1, 2, 3)).tolist(), abs=4)


def click_seconds(sound):
    loud = np.flatnonzero(np.abs(sound) > 0.3)
    starts = loud[np.diff(loud, prepend=-RATE) > RATE // 4]
    return pytest.approx((starts / RATE).tolist(), abs=0.07)


@pytest.mark.parametrize(
    ("extension", "options", "later"),
    [
        ("ts", "-c:v libx264 -c:a aac", ""),
        ("ts", "-c:v libx264 -c:a aac", "-output_ts_offset 500"),
        ("ts", "-bf 2", ""),
        ("mpg", "-c:v mpeg2video", ""),
    ],
)
def test_joined_recordings_have_one_clock(tmp_path, extension, options, later):
    path = join(
        tmp_path / f"joined.{extension}",
        recording(tmp_path / f"a.{extension}", 0, 3, options),
        recording(tmp_path / f"b.{extension}", 3, 2, f"{options} {later}"),
        recording(tmp_path / f"c.{extension}", 5, 5, options),
    )
    assert not faults(path)
    assert duration(Span(str(path))) == pytest.approx(10, abs=0.05)
    assert greys(frames(path, EACH_SECOND)) == LEVELS
    assert greys(frames(path, Frames(EACH_SECOND.view, count=10))) == LEVELS
    assert click_seconds(samples(path)) == [second + 0.5 for second in range(10)]
    whole = frames(path)
    for start, end in [(1, 4), (3, 5), (4, 7), (8, 10)]:
        assert not faults(path, start=start, end=end)
        np.testing.assert_array_equal(frames(path, start=start, end=end), whole[24 * start : 24 * end])
        assert click_seconds(samples(path, start=start, end=end)) == [second + 0.5 for second in range(end - start)]


def test_two_joined_matroska_files(tmp_path):
    options = "-c:v libx264 -c:a aac"
    first = recording(tmp_path / "a.mkv", 0, 4, options)
    path = join(tmp_path / "joined.mkv", first, recording(tmp_path / "b.mkv", 4, 6, options))
    assert not faults(path)
    assert greys(frames(path, Frames(EACH_SECOND.view, count=10))) == LEVELS
    assert greys(frames(path, EACH_SECOND, start=3.5, end=6.5)) == LEVELS[3:6]


@pytest.mark.parametrize("extension", ["mp4", "mkv"])
def test_recordings_that_ffmpeg_does_not_reach_are_not_dropped_in_silence(tmp_path, extension):
    part = ffmpeg(V, tmp_path / f"part.{extension}")
    found = events(join(tmp_path / f"joined.{extension}", part, part, part))["picture"]
    assert seconds_covered(found) > 5.9 or found[-1].extent == "incomplete"


def test_sound_stays_in_step_after_a_recording_with_little_of_it(tmp_path):
    first = recording(tmp_path / "a.ts", 0, 4, sound_seconds=1)
    path = join(tmp_path / "joined.ts", first, recording(tmp_path / "b.ts", 4, 2))
    assert not faults(path)
    assert click_seconds(samples(path)) == [0.5, 4.5, 5.5]


def test_size_and_sample_rate_change_at_a_join(tmp_path):
    options = "-c:v libx264 -c:a aac"
    second = recording(tmp_path / "b.ts", 2, 2, options, size="96x32", rate=48_000)
    path = join(tmp_path / "joined.ts", recording(tmp_path / "a.ts", 0, 2, options), second)
    assert not faults(path)
    assert greys(frames(path, Frames(View((8, 8), 8), 1))) == LEVELS[:4]
    assert click_seconds(samples(path)) == [0.5, 1.5, 2.5, 3.5]


def test_a_crop_follows_a_change_of_aspect(tmp_path):
    narrow = ffmpeg(f"{V} -aspect 4:3", tmp_path / "a.ts")
    wide = ffmpeg(f"{V} -aspect 16:9", tmp_path / "b.ts")
    crop = Frames(View((48, 48), 48), 24)
    joined = frames(join(tmp_path / "joined.ts", narrow, wide), crop)
    np.testing.assert_array_equal(joined, [*frames(narrow, crop), *frames(wide, crop)])


def test_segments_of_one_recording_are_healthy(tmp_path):
    whole = recording(tmp_path / "whole.ts", 0, 4, "-c:v libx264 -c:a aac")
    ffmpeg(f"-i {whole} -c copy -f segment -segment_time 1", tmp_path / "part%d.ts")
    path = join(tmp_path / "joined.ts", *sorted(tmp_path.glob("part*.ts")))
    assert not faults(path)
    np.testing.assert_array_equal(frames(path)[24:], frames(whole)[24:])


def test_a_recording_with_other_streams_is_not_dropped_in_silence(tmp_path):
    other = ffmpeg(f"{V} -mpegts_start_pid 900", tmp_path / "b.ts")
    path = join(tmp_path / "joined.ts", ffmpeg("-f lavfi -i testsrc2=s=64x48:d=4", tmp_path / "a.ts"), other)
    assert faults(path)["picture"].extent == "incomplete"


def pitches(sound):
    """The loudest frequency of each second."""
    seconds = sound[: len(sound) // RATE * RATE].reshape(-1, RATE)
    return np.abs(np.fft.rfft(seconds)).argmax(1).tolist()


@pytest.mark.parametrize(
    ("extension", "first_rate", "tags"),
    [
        ("mp3", 44_100, "-write_id3v1 1 -metadata title=x"),
        ("mp3", 22_050, ""),
        ("mp3", 44_100, "-f lavfi -i nullsrc=s=128x128:d=0.04,geq=255*random(1) -map 0 -map 1 -c:v png"),
        ("aac", 22_050, ""),
        ("ogg", 44_100, ""),
    ],
    ids=["mp3 with tags", "mp3 of two rates", "mp3 with cover art", "aac of two rates", "ogg"],
)
def test_joined_sound_files_are_heard_to_the_end(tmp_path, extension, first_rate, tags):
    first = ffmpeg(f"-f lavfi -i sine=440:r={first_rate}:d=3 {tags}", tmp_path / f"a.{extension}")
    second = ffmpeg(f"-f lavfi -i sine=880:r=44100:d=3 {tags}", tmp_path / f"b.{extension}")
    path = join(tmp_path / f"joined.{extension}", first, second)
    assert not faults(path)
    assert pitches(samples(path)) == [440] * 3 + [880] * 3
    assert pitches(samples(path, start=4.5, end=5.5)) == [880]
    assert duration(Span(str(path))) == pytest.approx(6, abs=0.3)
