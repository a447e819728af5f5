"""Deinterlacing and tone mapping."""

import dataclasses
import subprocess

import numpy as np
import pytest
from making import V, ffmpeg

from featurize import Frames, View
from featurize.media.item import Item, Untreated
from test_featurize.media.reference import (
    SMALL,
    distance,
    events,
    frames,
    written_out,
)

pytestmark = pytest.mark.needs("ffmpeg")


GREYS = np.array([0, 30, 85, 160, 200])
COLOURS = np.array([(115, 82, 68), (98, 122, 157), (214, 126, 44), (70, 148, 73), (175, 54, 60), (56, 61, 150)])
TRANSFERS = pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"], ids=["PQ", "HLG"])
PATCH = 16


@pytest.fixture(scope="module", params=["top", "bottom"])
def interlaced(request, tmp_path_factory):
    """Which field comes first is the parameter."""
    fields = f"-vf tinterlace=interleave_{request.param} -flags +ilme+ildct -top {int(request.param == 'top')}"
    options = f"-f lavfi -i testsrc2=s=64x48:r=50:d=6 {fields} -c:v mpeg2video -q:v 2 -g 10 -bf 2"
    return ffmpeg(options, tmp_path_factory.mktemp("interlaced") / "a.ts")


def test_frames_are_those_of_yadif(interlaced, tmp_path):
    every_frame = Frames(SMALL.view, 25)
    theirs = frames(ffmpeg(f"-i {interlaced} -vf yadif -c:v libx264 -qp 0", tmp_path / "clean.mp4"), every_frame)
    assert max(map(distance, frames(interlaced, every_frame), theirs)) < 0.2
    assert distance(frames(interlaced, dataclasses.replace(every_frame, deinterlace=False)), theirs) > 1


def test_deinterlaced_frames_depend_on_neither_rate_nor_span(interlaced):
    every_frame = Frames(SMALL.view, 25)
    whole = frames(interlaced, every_frame)
    np.testing.assert_array_equal(frames(interlaced, Frames(SMALL.view, 5)), whole[::5])
    for first in range(70, 84):
        span = frames(interlaced, every_frame, start=first / 25, end=(first + 3) / 25)
        np.testing.assert_array_equal(span, whole[first : first + 3])


def test_only_the_feature_that_declines_a_treatment_is_told(interlaced):
    found = events(interlaced, {"on": SMALL, "off": dataclasses.replace(SMALL, deinterlace=False, tone_map=False)})
    assert [event for event in found["off"] if not isinstance(event, Item)] == [Untreated("deinterlace")]
    assert all(isinstance(event, Item) for event in found["on"])
    np.testing.assert_array_equal(written_out(found["on"])[0], frames(interlaced))


def test_ordinary_video_is_left_alone(tmp_path):
    path = ffmpeg(V, tmp_path / "a.mp4")
    found = events(path, {"off": dataclasses.replace(SMALL, deinterlace=False, tone_map=False)})
    np.testing.assert_array_equal(written_out(found["off"])[0], frames(path))


def hdr_patches(folder, transfer, light):
    """A row of patches, from their linear BT.709 light with white at 1. The zimg library encodes them."""
    if b"zscale" not in subprocess.check_output(["ffmpeg", "-v", "error", "-filters"]):
        pytest.skip("this ffmpeg has no zscale filter")
    rgb = np.asarray(light, "f4")[None].repeat(PATCH, 0).repeat(PATCH, 1)
    (folder / "light.raw").write_bytes(rgb.transpose(2, 0, 1)[[1, 2, 0]].tobytes())
    source = f"-f rawvideo -pix_fmt gbrpf32le -s {rgb.shape[1]}x{PATCH} -i {folder / 'light.raw'}"
    encode = f"zscale=tin=linear:pin=bt709:min=gbr:p=bt2020:t={transfer}:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
    tags = f"-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer}"
    return ffmpeg(f"{source} -vf {encode} {tags} -c:v ffv1", folder / "hdr.mkv")


def patch_colours(path, count, **settings):
    picture = frames(path, Frames(View((PATCH, PATCH * count)), 1, **settings))[0]
    return picture[PATCH // 2, PATCH // 2 :: PATCH].astype(int)


@TRANSFERS
def test_hdr_gives_the_colours_of_its_sdr_original(tmp_path, transfer):
    chart = np.concatenate([GREYS[:, None].repeat(3, 1), COLOURS])
    path = hdr_patches(tmp_path, transfer, (chart / 255) ** 2.4)
    assert distance(patch_colours(path, len(chart)), chart) < 6
    assert distance(patch_colours(path, len(chart), tone_map=False), chart) > 10
    assert events(path, {"off": Frames(SMALL.view, 1, tone_map=False)})["off"][-1] == Untreated("tone_map")


@TRANSFERS
def test_highlights_keep_their_order_and_their_hue(tmp_path, transfer):
    whites = [[times_white] * 3 for times_white in (1, 1.5, 2.5, 4.9, 20)]
    path = hdr_patches(tmp_path, transfer, [*whites, (4, 1.5, 0.25)])
    *shown, orange = patch_colours(path, len(whites) + 1)
    levels = [green for _, green, _ in shown]
    assert levels[0] > 215
    assert min(np.diff(levels[:4])) > 3
    assert levels[3] > 250 and levels[4] == 255
    assert orange[0] > orange[1] + 50 > orange[2] + 100
