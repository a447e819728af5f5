"""Which channels and tracks of a file are heard."""

import numpy as np
import pytest
from making import V, ffmpeg

from test_featurize.media.reference import RATE, events, faults, samples, their_samples, touched

pytestmark = pytest.mark.needs("ffmpeg")
LOW = "sin(2*PI*300*t)/4"
HIGH = "sin(2*PI*700*t)/4"


def source(channels, seconds=2):
    return f"-f lavfi -i aevalsrc={channels}:s=44100:d={seconds}"


def tones(sound):
    """The amplitudes of LOW and HIGH in one second, where 1 is their own."""
    spectrum = np.abs(np.fft.rfft(sound[-RATE:])) / (RATE / 8)
    return pytest.approx([spectrum[300], spectrum[700]], abs=0.06)


@pytest.mark.parametrize("name", ["a.wav", "a.m4a", "a.mp3"])
@pytest.mark.parametrize(("channels", "level"), [(f"{LOW}|-{LOW}", 1), (f"-{LOW}|0.8*{LOW}", 0.9)])
def test_channels_of_opposite_sign_do_not_cancel(tmp_path, name, channels, level):
    path = ffmpeg(source(channels), tmp_path / name)
    assert tones(samples(path)) == [level, 0]
    assert touched(path) == {"sound"}


def test_an_inverted_pair_among_more_channels(tmp_path):
    assert tones(samples(ffmpeg(source(f"0|0|{LOW}|-{LOW}"), tmp_path / "a.wav"))) == [0.5, 0]


def test_only_the_inverted_part_changes_and_a_span_has_the_same_samples(tmp_path):
    path = ffmpeg(source(f"{LOW}|if(lt(t\\,4.2)\\,{HIGH}\\,-{LOW})", seconds=7), tmp_path / "a.wav")
    whole = samples(path)
    np.testing.assert_allclose(whole[: 4 * RATE], their_samples(path)[: 4 * RATE], atol=1e-4)
    assert tones(whole) == [1, 0]
    np.testing.assert_array_equal(samples(path, start=4.3, end=4.7), whole[68_800:75_200])
    assert not touched(path, end=3)


@pytest.mark.parametrize("channels", [f"{LOW}|{HIGH}", f"{LOW}|-0.05*{LOW}", f"{LOW}|{HIGH}|{LOW}|0|0|-{LOW}", "0|0"])
def test_other_channels_give_their_mean(tmp_path, channels):
    path = ffmpeg(source(channels), tmp_path / "a.wav")
    np.testing.assert_allclose(samples(path), their_samples(path), atol=1e-4)
    assert not touched(path)


@pytest.mark.parametrize(
    ("name", "first", "options", "heard"),
    [
        ("a.mkv", LOW, "", [1, 1]),
        ("a.mp4", LOW, "-ac:a:0 1 -ar:a:1 48000", [1, 1]),
        ("a.mp4", "0", "", [0, 1]),
        ("a.mp4", HIGH, "-ar:a:1 8000", [0, 1]),
        ("a.mkv", "0", "-metadata:s:a:1 language=ger -c:a:1 flac", [0, 1]),
        ("a.mkv", LOW, "-metadata:s:a:0 language=eng -metadata:s:a:1 language=ger", [1, 0]),
        ("a.mkv", LOW, "-disposition:a:0 default -disposition:a:1 comment", [1, 0]),
        ("a.mkv", LOW, "-metadata:s:a:1 title=Commentary", [1, 0]),
        ("a.mp4", LOW, "-c:a:1 ac3", [1, 0]),
        ("a.mp4", LOW, "-disposition:a:0 0 -disposition:a:1 default", [0, 1]),
    ],
)
def test_tracks_of_one_recording_are_added_and_alternatives_are_not(tmp_path, name, first, options, heard):
    path = ffmpeg(f"{V} {source(first)} {source(HIGH)} -map 0 -map 1 -map 2 {options}", tmp_path / name)
    assert tones(samples(path)) == heard
    assert tones(samples(path, start=0.5, end=1.5)) == heard
    assert len(events(path)["picture"]) == 48 and not faults(path)
    assert touched(path) == ({"sound"} if heard == [1, 1] or first == "0" else set())


@pytest.mark.parametrize(("delay", "heard"), [(0.1, [1, 0]), (1, [1, 1])], ids=["a dub", "a reply"])
def test_an_untagged_track_that_is_loud_when_the_first_is_counts_as_a_dub(tmp_path, delay, heard):
    first = source(f"{LOW}*lt(mod(t\\,2)\\,1)", seconds=8)
    second = source(f"{HIGH}*lt(mod(t-{delay}\\,2)\\,1)", seconds=8)
    sound = samples(ffmpeg(f"{first} {second} -map 0 -map 1 -c:a flac", tmp_path / "a.mka"))
    assert tones(2 * sound[RATE // 2 :][:RATE]) == heard


@pytest.mark.parametrize(("gain", "heard"), [(1, [0, 1]), (0.1, [0, 0])])
def test_a_main_track_of_hiss_gives_way_to_a_clear_one(tmp_path, gain, heard):
    tracks = f"{source('random(0)/100')} {source(f'{gain}*{HIGH}')} -map 0 -map 1 -c:a:0 aac -c:a:1 flac"
    assert tones(samples(ffmpeg(tracks, tmp_path / "a.mka"))) == heard


def test_tracks_that_start_and_end_apart_stay_in_step(tmp_path):
    tracks = f"{source(LOW, 2)} -itsoffset 1 {source(HIGH, 4)} -map 0 -map 1 -c:a flac"
    path = ffmpeg(tracks, tmp_path / "a.mka")
    sound = samples(path)
    assert len(sound) == pytest.approx(5 * RATE, abs=20)
    assert [tones(sound[: end * RATE]) for end in (1, 2, 3)] == [[1, 0], [1, 1], [0, 1]]
    assert tones(samples(path, start=3.5, end=4.5)) == [0, 1]


def test_the_mix_keeps_its_sign_when_the_other_channel_becomes_the_louder(tmp_path):
    path = ffmpeg(source(f"{LOW}|-{LOW}*(0.9+0.1*t)"), tmp_path / "a.wav")
    first_channel = samples(ffmpeg(source(LOW), tmp_path / "first.wav"))
    np.testing.assert_allclose(samples(path), first_channel, atol=0.02)
