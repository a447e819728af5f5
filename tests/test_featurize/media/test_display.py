"""Files in which what a player shows is not simply the decoder's frame."""

import struct

import numpy as np
import pytest
from making import V, ffmpeg
from PIL import ExifTags, Image, ImageCms, ImageOps

from featurize import ClipError, Frames, View
from featurize.clip import Span
from featurize.media.decode import duration
from featurize.media.image_formats import is_animation
from test_featurize.media.containers import tiled_photo, with_clean_aperture, with_pixel_crop
from test_featurize.media.reference import distance, faults, frames, their_frames, touched

pytestmark = pytest.mark.needs("ffmpeg")
PICTURES = {"frames", "count"}


def first_frame(path, height=48, width=64, **clip):
    return frames(path, Frames(View((height, width)), count=1), **clip)[0]


def patches(seed=0, channels=3):
    return np.random.default_rng(seed).integers(30, 226, (3, 4, channels), np.uint8).repeat(16, 0).repeat(16, 1)


def cut_out():
    """Opaque, half transparent and transparent rows, and how they look over black."""
    rgba = patches(channels=4)
    rgba[..., 3] = np.repeat([255, 128, 0], 16)[:, None]
    return rgba, rgba[..., :3] * (rgba[..., 3:] / 255)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.avif", "a.tiff", "palette.png"])
def test_a_transparent_picture_is_seen_over_black(tmp_path, name):
    rgba, shown = cut_out()
    picture = Image.fromarray(rgba)
    (picture.quantize() if "palette" in name else picture).save(tmp_path / name, exact=True, quality=95)
    assert distance(first_frame(tmp_path / name), shown) < 3
    assert touched(tmp_path / name) == PICTURES


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vp9.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p -crf 4 -g 10"),
        ("vp8.webm", "-c:v libvpx -pix_fmt yuva420p -crf 4 -auto-alt-ref 0 -g 10"),
        ("prores.mov", "-c:v prores_ks -pix_fmt yuva444p10le"),
        ("rle.mov", "-c:v qtrle"),
        ("a.apng", ""),
    ],
)
def test_a_transparent_video_is_seen_over_black(tmp_path, name, options):
    rgba, shown = cut_out()
    Image.fromarray(rgba).save(tmp_path / "source.png")
    path = ffmpeg(f"-loop 1 -r 10 -t 4 -i {tmp_path}/source.png {options}", tmp_path / name)
    assert distance(first_frame(path), shown) < 4
    assert distance(first_frame(path, start=3.2), shown) < 4
    assert not faults(path) and touched(path) == PICTURES


def test_a_gif_and_a_folder_are_seen_over_black(tmp_path):
    rgba, shown = cut_out()
    (tmp_path / "frames").mkdir()
    Image.fromarray(rgba).save(tmp_path / "frames" / "1.png")
    Image.fromarray(rgba).save(tmp_path / "a.gif")
    assert distance(first_frame(tmp_path / "frames", fps=1), shown) < 1
    assert first_frame(tmp_path / "a.gif")[32:].max() == 0
    assert touched(tmp_path / "frames", fps=1) == touched(tmp_path / "a.gif") == PICTURES


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.gif", ""),
        ("a.mov", "-c:v png -pix_fmt rgba"),
        ("prores.mov", "-c:v prores_ks -pix_fmt yuva444p10le"),
        ("a.webm", "-pix_fmt yuva420p -deadline realtime"),
    ],
)
def test_an_opaque_alpha_channel_changes_nothing(tmp_path, name, options):
    path = ffmpeg(f"{V} -t 0.2 {options}", tmp_path / name)
    assert distance(frames(path)[0], their_frames(path, 48, 64)[0]) < 4
    assert not touched(path)


def test_a_clean_aperture_is_cut_out_before_the_picture_is_turned(tmp_path):
    whole = ffmpeg(f"{V} -pix_fmt yuv420p", tmp_path / "whole.mp4")
    shown = first_frame(whole)[4:36, 20:60]
    path = with_clean_aperture(ffmpeg(f"-i {whole} -c copy", tmp_path / "a.mp4"), 40, 32, x=8, y=-4)
    assert distance(first_frame(path, 32, 40), shown) < 1
    assert touched(path) == PICTURES
    with_clean_aperture(path := ffmpeg(f"-i {whole} -c copy", tmp_path / "b.mp4"), 400, 32, x=0, y=0)
    assert distance(first_frame(path), first_frame(whole)) == 0

    turned = with_clean_aperture(ffmpeg(f"-i {whole} -c copy", tmp_path / "c.mp4"), 40, 32, x=8, y=-4)
    data = turned.read_bytes()
    matrix_at = data.index(b"tkhd") + 44
    turned.write_bytes(data[:matrix_at] + struct.pack(">5i", 0, 1 << 16, 0, 1 << 16, 0) + data[matrix_at + 20 :])
    assert distance(first_frame(turned, 40, 32), shown.swapaxes(0, 1)) < 1


def test_matroskas_pixel_crop(tmp_path):
    path = ffmpeg(
        f"{V} -pix_fmt yuv420p -write_crc32 0 -color_primaries bt709 -color_trc bt709 -colorspace bt709",
        tmp_path / "a.mkv",
    )
    shown = first_frame(path)[8:, 16:]
    assert distance(first_frame(with_pixel_crop(path, top=8, left=16), 40, 48), shown) < 1
    assert touched(path) == PICTURES


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tiff", "a.avif"])
def test_each_exif_orientation(tmp_path, name):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(patches()).save(tmp_path / name, exif=exif, quality=95)
        shown = np.array(ImageOps.exif_transpose(Image.open(tmp_path / name)))
        assert distance(first_frame(tmp_path / name, *shown.shape[:2]), shown) < 4, orientation


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tiff", "a.avif"])
def test_a_colour_profile_is_applied(tmp_path, name):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_and_blue_swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    for profile, shown in [(red_and_blue_swapped, patches()[..., ::-1]), (srgb, patches()), (bytes(200), patches())]:
        Image.fromarray(patches()).save(tmp_path / name, icc_profile=profile, quality=95)
        assert distance(first_frame(tmp_path / name), shown) < 4
        assert bool(touched(tmp_path / name)) == (profile is red_and_blue_swapped or name == "a.avif")


@pytest.mark.parametrize(
    ("name", "coding"),
    [
        ("a.heic", "libx265 -x265-params log-level=none:pools=none:info=0 -tag:v hvc1"),
        ("a.avif", "libaom-av1 -cpu-used 8"),
    ],
)
def test_a_tiled_photo_is_whole(tmp_path, name, coding):
    tiles = ffmpeg(f"-f lavfi -i testsrc2=s=64x64:r=1:d=3 -g 1 -crf 10 -c:v {coding}", tmp_path / "tiles.mp4")
    photo = tiled_photo(tmp_path / name, tiles)
    assert distance(first_frame(photo, 64, 192), np.hstack(their_frames(tiles, 64, 64))) < 12
    assert touched(photo) == PICTURES


@pytest.mark.parametrize("name", ["a.webp", "a.avif"])
def test_an_animation_has_its_frames_own_times(tmp_path, name):
    path = tmp_path / name
    rgba, shown = cut_out()
    first, *others = [Image.fromarray(pixels).convert("RGBA") for pixels in (patches(1), rgba, patches(2))]
    first.save(path, save_all=True, append_images=others, duration=[500, 1500, 1000], quality=95)
    assert is_animation(str(path)) and duration(Span(str(path))) == 3
    assert distance(frames(path, Frames(View((48, 64)), fps=1)), [patches(1), shown, patches(2)]) < 4
    assert distance(first_frame(path, start=0.6, end=1), shown) < 4

    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ClipError, match="truncated"):
        frames(path)
    first.save(path)
    assert not is_animation(str(path))


@pytest.mark.parametrize(
    ("name", "options", "level"),
    [
        ("a.mkv", "-disposition:v:0 default", 0),
        ("a.mp4", "-disposition:v:0 0 -disposition:v:1 default", 255),
        ("a.ts", "", 255),
        ("a.mp4", "-filter:v:0 trim=end_frame=1", 255),
    ],
    ids=["default", "later default", "largest", "still cover"],
)
def test_of_several_pictures_the_default_or_the_largest_is_read(tmp_path, name, options, level):
    sources = "-f lavfi -i color=black:s=32x32:d=1,noise=alls=9:allf=t -f lavfi -i color=white:s=64x64:d=1"
    path = ffmpeg(f"{sources} -map 0 -map 1 {options}", tmp_path / name)
    assert first_frame(path).mean() == pytest.approx(level, abs=9)
