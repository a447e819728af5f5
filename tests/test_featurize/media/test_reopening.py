"""The sound of many spans, from a file that stays open."""

import numpy as np
import pytest
from making import ffmpeg

from featurize import Clip
from featurize.extraction.feeding import feed
from featurize.media import reopening
from featurize.media.item import Item
from test_featurize.media.reference import SAMPLES, items

pytestmark = pytest.mark.needs("ffmpeg")
NOISE = "-f lavfi -i testsrc2=s=32x32:r=10:d=20 -f lavfi -i anoisesrc=r=22050:d=20"
SPANS = [(0, 0.5), (0.25, 9), (1.5, 3), (2.25, 3), (7.3, 8), (7.3, 9), (13, 13.5), (18.5, 99)]


@pytest.mark.parametrize(
    ("name", "options", "openings"),
    [
        ("a.mp4", "-g 20", 1),
        ("a.mov", "-g 20 -c:a ac3 -ar 32000", 1),
        ("a.m4a", "-vn", 1),
        ("a.mkv", "-g 20 -c:a aac", 1),
        ("a.webm", "-g 20 -c:v libvpx -c:a libopus", 1),
        ("a.mp3", "-vn", 1),
        ("a.ts", "-g 20 -c:a aac", None),
    ],
)
def test_each_span_is_as_if_read_alone(tmp_path, monkeypatch, name, options, openings):
    path = str(ffmpeg(f"{NOISE} {options}", tmp_path / name))
    opened = []
    open_media = reopening.open_media
    monkeypatch.setattr(reopening, "MIN_SECONDS", 10)
    monkeypatch.setattr(reopening, "open_media", lambda location: opened.append(location) or open_media(location))

    events = list(feed([(Clip("c", path, start=start, end=end), {"sound": SAMPLES}) for start, end in SPANS], 1))

    for index, (start, end) in enumerate(SPANS):
        *own, finished = [event for number, event in events if number == index]
        assert finished.error is None and all(isinstance(item, Item) for _, item in own)
        np.testing.assert_array_equal([item.data for _, item in own], items(path, SAMPLES, start=start, end=end)[0])
    assert len(opened) == openings if openings else len(opened) >= len(SPANS)
