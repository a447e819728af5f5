"""Sound against that of the ffmpeg command."""

import gc
from pathlib import Path

import av
import numpy as np
import pytest
from making import A, V, ffmpeg

from featurize import Sound
from featurize.media import sound_samplers
from featurize.media.sound_samplers import SoundSamplers
from test_featurize.media.reference import SAMPLES, events, frames, items, samples, their_samples

pytestmark = pytest.mark.needs("ffmpeg")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp3", "-ar 22050"),
        ("a.opus", "-ar 48000 -ac 2"),
        ("a.ac3", "-ac 6"),
        ("a.wav", "-ar 8000"),
        ("a.m4a", ""),
    ],
)
def test_sound_to_its_last_sample(tmp_path, name, options):
    path = ffmpeg(f"{A} {options}", tmp_path / name)
    ours = samples(path)
    theirs = their_samples(path)
    assert len(ours) >= 32_000 and abs(len(ours) - len(theirs)) < 500
    np.testing.assert_allclose(ours[:31_900], theirs[:31_900], atol=2e-3)
    assert len(frames(path)) == 0


def test_no_sound_short_sound_and_cover_art(tmp_path):
    assert len(items(ffmpeg(V, tmp_path / "silent.mp4"), SAMPLES)[0]) == 0
    windows, times = items(ffmpeg("-f lavfi -i sine=r=44100:d=0.01", tmp_path / "short.wav"), SAMPLES)
    assert windows.shape == (1, 1600) and times[0, 1] == pytest.approx(0.01, abs=1e-3)
    cover = ffmpeg(
        f"{A} -f lavfi -i color=s=16x16:d=0.04 -map 0 -map 1 -c:v png -disposition:v attached_pic",
        tmp_path / "a.mp3",
    )
    assert len(frames(cover)) == 0 and len(samples(cover)) == 32_000


@pytest.mark.parametrize(("video_at", "sound_at"), [(5, 5), (0, 0.5), (0.125, 0)])
def test_sound_is_on_the_pictures_clock(tmp_path, video_at, sound_at):
    click = "-f lavfi -i aevalsrc=between(t\\,1\\,1.1):s=16000:d=2"
    options = f"-itsoffset {video_at} {V} -itsoffset {sound_at} {click} -copyts -fps_mode passthrough -c:a pcm_s16le"
    assert np.argmax(samples(ffmpeg(options, tmp_path / "a.mkv")) > 0.5) / 16_000 == pytest.approx(
        1 + sound_at - video_at, abs=2e-3
    )


def test_sound_from_another_file(tmp_path):
    video = ffmpeg(V, tmp_path / "v.mp4")
    sound = ffmpeg("-f lavfi -i sine=r=16000:d=9:b=3", tmp_path / "s.wav")
    np.testing.assert_array_equal(
        samples(video, audio=str(sound), audio_start=6, audio_end=8), samples(sound)[96_000:128_000]
    )


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), (b"<html>", "HTML")])
def test_a_bad_sound_file_costs_only_the_sound(tmp_path, content, cause):
    video = ffmpeg(V, tmp_path / "v.mp4")
    sound = tmp_path / "s.wav"
    if content:
        sound.write_bytes(content)
    found = events(video, audio=str(sound))
    assert len(found["picture"]) == 48
    (fault,) = found["sound"]
    assert fault.extent == "unreadable"
    assert "s.wav" in fault.cause and cause in fault.cause


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="threads are counted in /proc")
def test_decoding_leaves_no_thread_for_a_forked_child_to_wait_for(tmp_path):
    path = ffmpeg(f"{V} {A} -flags +ilme+ildct", tmp_path / "a.ts")
    gc.disable()
    try:
        before = set(Path("/proc/self/task").iterdir())
        assert all(events(path).values())
        assert set(Path("/proc/self/task").iterdir()) <= before
    finally:
        gc.enable()


@pytest.mark.parametrize(("layout", "sample_format"), [("mono", "s16"), ("stereo", "fltp"), ("5.1", "fltp")])
def test_gathering_frames_into_blocks_changes_no_sample(monkeypatch, layout, sample_format):
    """With timestamps that wobble, leave a gap and overlap, and a change of rate."""

    def windows():
        random = np.random.default_rng(0)
        samplers = SoundSamplers({"slow": Sound(16_000, 8400, 8000), "fast": Sound(48_000, 999, 2000)}, 0.3, 9.0)
        found = []
        second = 0.0
        for number in range(420):
            values = random.uniform(-1, 1, (av.AudioLayout(layout).nb_channels, 1024)).astype("f4")
            values = (values * 30_000).astype("i2") if sample_format == "s16" else values
            frame = av.AudioFrame.from_ndarray(values, sample_format, layout)
            frame.sample_rate = 44_100 if number < 350 else 22_050
            found += samplers.push(frame, second + random.uniform(0, 0.01))
            second += 1024 / frame.sample_rate + {200: 0.4, 250: -0.1}.get(number, 0)
        found += samplers.finish()
        return sorted((name, *item[1:], item.data.tobytes()) for name, item in found)

    gathered = windows()
    monkeypatch.setattr(sound_samplers, "MAX_GATHERED_CHANNELS", 0)
    is_equal = gathered == windows()
    assert is_equal and len(gathered) > 200
