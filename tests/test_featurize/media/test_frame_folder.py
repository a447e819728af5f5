"""Folders of numbered pictures."""

import pytest
from making import ffmpeg

from featurize import ClipError, Frames, View
from featurize.clip import Span
from featurize.media.decode import duration
from test_featurize.media.reference import events, faults, frames

pytestmark = pytest.mark.needs("ffmpeg")


LEVELS = list(range(10, 250, 10))
EVERY_FRAME = Frames(View((8, 8)), 4)


@pytest.fixture
def folder(tmp_path):
    """Six seconds at 4 fps, numbered without leading zeros."""
    ffmpeg("-f lavfi -i nullsrc=s=32x24:r=4:d=6,format=gray,geq=10+10*N -pix_fmt rgb24", tmp_path / "walk" / "%d.png")
    return tmp_path / "walk"


def greys(folder, need=EVERY_FRAME, **span):
    return pytest.approx(frames(folder, need, fps=4, **span).mean((1, 2, 3)).tolist(), abs=2)


def test_rates_counts_and_spans(folder):
    assert greys(folder) == LEVELS
    assert greys(folder, Frames(EVERY_FRAME.view, 1)) == LEVELS[::4]
    assert greys(folder, Frames(EVERY_FRAME.view, count=3)) == LEVELS[4::8]
    assert greys(folder, start=1.25, end=2) == LEVELS[5:8]
    assert greys(folder, start=5.1, end=99) == LEVELS[20:]
    assert duration(Span(str(folder), 1, None, 4)) == 5
    assert events(folder, fps=4)["sound"] == []
    with pytest.raises(ClipError, match="span starts at 6"):
        greys(folder, start=6)


def test_sizes_and_pixel_formats_may_differ(folder):
    for number, (size, pixel_format) in enumerate([("15x33", "gray"), ("64x8", "rgba"), ("9x9", "gray16be")], 1):
        grey = f"nullsrc=s={size}:d=0.04,format=gray,geq={LEVELS[number - 1]},format=rgb24"
        ffmpeg(f"-f lavfi -i {grey} -pix_fmt {pixel_format}", folder / f"{number}.png")
    assert greys(folder) == LEVELS
    assert greys(folder, Frames(View((8, 8), 8), 4)) == LEVELS


def test_a_bad_frame_is_named_and_only_if_it_is_wanted(folder):
    (folder / "7.png").write_bytes((folder / "7.png").read_bytes()[:60])
    assert not faults(folder, {"picture": Frames(EVERY_FRAME.view, 1)}, fps=4)
    fault = faults(folder, fps=4)["picture"]
    assert fault.extent == "concealed"
    assert "7.png" in fault.cause
    assert greys(folder) == [*LEVELS[:6], LEVELS[5], *LEVELS[7:]]


@pytest.mark.parametrize(("bad", "extent"), [(8, "incomplete"), (24, "unreadable")])
def test_many_bad_frames(folder, bad, extent):
    for number in range(1, bad + 1):
        (folder / f"{number}.png").write_bytes(b"")
    fault = faults(folder, fps=4)["picture"]
    assert fault.extent == extent
    assert "1.png: the file is empty" in fault.cause


def test_a_folder_without_a_rate_or_without_frames(folder, tmp_path):
    with pytest.raises(ClipError, match="`frame_rate=`"):
        frames(folder)
    (tmp_path / "empty").mkdir()
    with pytest.raises(ClipError, match="no numbered pictures"):
        frames(tmp_path / "empty", fps=4)
