"""Frames and sound for an encoder show what the features see."""

import numpy as np
import pytest
from making import V, ffmpeg
from PIL import Image

from featurize import Clip, Frames, View
from featurize.media.playback import media_facts, played_sound, shown_frames
from test_featurize.media.reference import distance, items

pytestmark = pytest.mark.needs("ffmpeg")


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("", (48, 64)),
        ("-vf setsar=3/2 -pix_fmt yuvj444p", (48, 96)),
        ("-pix_fmt yuv420p10le -color_trc arib-std-b67 -colorspace bt2020nc", (48, 64)),
        ("-bsf:v h264_metadata=display_orientation=insert:rotate=90", (64, 48)),
    ],
)
def test_a_spans_frames(tmp_path, options, size):
    path = ffmpeg(f"{V},boxblur=4 {options}", tmp_path / "a.mp4")
    clip = Clip("clip", str(path), start=0.5, end=1)
    facts = media_facts(clip.span())
    assert (facts.height, facts.width, facts.frame_rate, facts.has_sound) == (*size, 24, False)
    shown = list(shown_frames(clip, size))
    seen, times = items(path, Frames(View(size), every_frame=True), start=0.5, end=1)
    assert distance(np.array([own.frame.to_ndarray(format="rgb24") for own in shown]), seen) < 4
    np.testing.assert_allclose([own[1:] for own in shown], times)
    assert len(list(shown_frames(clip, size, fps=60))) == 30


def test_facts_of_pictures(tmp_path):
    black, white = (Image.new("RGB", (40, 30), colour) for colour in ("black", "white"))
    black.save(tmp_path / "1.webp", save_all=True, append_images=[white], duration=200)
    assert media_facts(Clip("clip", str(tmp_path / "1.webp")).span())[:3] == (30, 40, 5)
    assert media_facts(Clip("clip", str(tmp_path), fps=12).span())[:3] == (30, 40, 12)


@pytest.mark.parametrize(("channels", "sides"), [("0.5|-0.25", [0.5, -0.25]), ("0.5", [0.5, 0.5])])
def test_a_spans_sound_keeps_its_sides(tmp_path, channels, sides):
    path = ffmpeg(f"-f lavfi -i aevalsrc={channels}:s=44100:d=3", tmp_path / "a.wav")
    sound = np.hstack(list(played_sound(Clip("clip", str(path), start=1, end=2.5))))
    assert sound.shape == (2, 72_000) and sound.mean(1) == pytest.approx(sides, abs=1e-3)


def test_surround_sound_is_mixed_to_stereo(tmp_path):
    path = ffmpeg("-f lavfi -i aevalsrc=0.5|0|0.25|0|0|0:c=5.1:d=1", tmp_path / "a.flac")
    theirs = ffmpeg(f"-i {path} -ac 2 -sample_fmt s16 -f s16le", tmp_path / "a.raw")
    sides = np.fromfile(theirs, "<i2").reshape(-1, 2).mean(0) / 2**15
    assert np.hstack(list(played_sound(Clip("clip", str(path))))).mean(1) == pytest.approx(sides, abs=1e-3)
