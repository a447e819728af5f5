"""The decoder against the ffmpeg command."""

import socket
import subprocess

import av
import ffmpeg as reference
import numpy as np
import pytest
from making import A, V, ffmpeg, items

from featurize import Clip, ClipError, Frames, Sound, View
from featurize.media import container
from featurize.media.decode import decode

pytestmark = pytest.mark.needs("ffmpeg")
SMALL = Frames(View((48, 64)), 24)
SAMPLES = Sound(16_000, 1600, 1600)


def best(path, kind):
    """The stream that FFmpeg's library calls best, as an input of the command and as ffprobe describes it."""
    with av.open(f"file:{path}", **container.ANY_TITLE) as opened:
        stream = opened.streams.best(kind)
        index = stream and str(stream.index)
    if index:
        return reference.input(f"file:{path}")[index], reference.probe(f"file:{path}", select_streams=index)["streams"][
            0
        ]
    return None, None


def their_frames(path, height, width):
    scale = f"scale={width}:{height}:flags=bilinear+accurate_rnd+full_chroma_int"
    # Before version 7, the command has to be told where a stream's colour samples lie.
    source, facts = best(path, "video")
    if "420" in facts["pix_fmt"] and facts.get("chroma_location") in ("left", "topleft"):
        scale += ":in_h_chr_pos=0" + ":in_v_chr_pos=0" * (facts["chroma_location"] == "topleft")
    stream = source.output("-", format="rawvideo", pix_fmt="rgb24", vf=scale, vsync="passthrough")
    return np.frombuffer(stream.run(quiet=True)[0], np.uint8).reshape(-1, height, width, 3)


def their_samples(path):
    source, facts = best(path, "audio")
    raw = source.output("-", format="f32le", ar=16_000).run(quiet=True)[0]
    return np.frombuffer(raw, np.float32).reshape(-1, facts["channels"]).mean(1)


def samples(path, **span):
    windows, times = items(path, SAMPLES, **span)
    return windows.ravel()[: round(times[-1, 1] * 16_000)]


def distance(a, b):
    return np.abs(a.astype(float) - b).mean()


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
    plain, path = ffmpeg(f"{V} -pix_fmt yuv444p", tmp_path / "plain.mp4"), tmp_path / "turned.mp4"
    with av.open(plain) as source, av.open(path, "w") as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees)
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            out.mux(packet)
    size = (48, 64) if degrees == 180 else (64, 48)
    ours = items(path, Frames(View(size), 24))[0]
    assert distance(ours, their_frames(path, *size)) < 2
    assert distance(ours, np.rot90(items(plain, SMALL)[0], degrees // 90, (1, 2))) == 0


def test_a_crop_uses_the_display_shape(tmp_path):
    path = ffmpeg(f"{V} -vf setsar=64/45 -pix_fmt yuv444p", tmp_path / "wide.mp4")
    ours = items(path, Frames(View((48, 48), 48), 24))[0]
    assert distance(ours, their_frames(path, 48, 91)[:, :, 21:69]) < 2


def test_title_that_is_not_utf8(tmp_path):
    path = ffmpeg(V, tmp_path / "title.avi", "-metadata", b"title=caf\xe9")
    assert len(items(path, SMALL)[0]) == 48


def test_webm_from_a_pipe(tmp_path):
    path = tmp_path / "piped.webm"
    path.write_bytes(
        subprocess.check_output(["ffmpeg", "-v", "error", *V.split(), "-c:v", "libvpx", "-f", "webm", "-"])
    )
    assert len(items(path, SMALL)[0]) == 48
    spread, times = items(path, Frames(SMALL.view, count=4))
    assert distance(spread, items(path, SMALL)[0][[6, 18, 30, 42]]) == 0
    np.testing.assert_allclose(times[:, 1], [0.5, 1, 1.5, 2], atol=0.002)


def test_a_gap_holds_the_frame_and_computes_it_once(tmp_path):
    path = ffmpeg(f"{V} -vf select='not(between(n,12,23))' -fps_mode vfr", tmp_path / "gap.mp4")
    found = [item for _, item in decode(Clip("gap", str(path)), {"x": SMALL})]
    assert [item.data is None for item in found] == [12 <= k <= 23 for k in range(48)]


def test_short_clips_and_last_windows(tmp_path):
    assert len(items(ffmpeg(f"{V} -frames:v 1", tmp_path / "one.mp4"), Frames(SMALL.view, 0.1))[0]) == 1
    windows, times = items(ffmpeg(f"{V} -frames:v 17", tmp_path / "17.mp4"), Frames(SMALL.view, 24, window=16))
    np.testing.assert_allclose(times, [[0, 16 / 24], [16 / 24, 17 / 24]], atol=1e-3)
    assert (windows[1] == windows[1, 0]).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", f"{V} {A} -movflags faststart"),
        ("index-last.mp4", V),
        ("a.mkv", f"{V} {A}"),
        ("a.avi", V),
        ("a.flv", V),
        ("a.ts", V),
        ("a.wav", A),
        ("a.mp3", A),
        ("a.flac", A),
        ("a.ogg", A),
    ],
)
def test_a_cut_download_is_never_whole(tmp_path, name, options):
    path = ffmpeg(options, tmp_path / name)
    needs = {"picture": SMALL, "sound": SAMPLES}
    assert list(decode(Clip("whole", str(path)), needs))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10 | 1])
    with pytest.raises(ClipError, match="truncated"):
        list(decode(Clip("cut", str(path)), needs))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"<!DOCTYPE html><p>Not found", "HTML"), (b"\x01\x02" * 999, "not a video")],
)
def test_files_that_are_no_video(tmp_path, content, cause):
    (tmp_path / "x.mp4").write_bytes(content)
    with pytest.raises(ClipError, match=cause):
        items(tmp_path / "x.mp4", SMALL)


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8", "list.ffconcat"])
def test_playlists_open_nothing(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    ffmpeg(V, tmp_path / "real.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/real.ts"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in (hls.format(url), hls.format("real.ts"), "ffconcat version 1.0\nfile real.ts\n"):
            (tmp_path / name).write_text(text)
            with pytest.raises(ClipError, match="playlist"):
                items(tmp_path / name, SMALL)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(ClipError, match="24 hours"):
        items(ffmpeg("-f lavfi -i color=s=16x16:r=1/50000:d=150000", tmp_path / "long.mkv"), SMALL)
    monkeypatch.setattr(container, "MAX_PIXELS", 32 * 32)
    with pytest.raises(ClipError, match="limit"):
        items(ffmpeg(V, tmp_path / "large.mp4"), SMALL)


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
    ours, theirs = samples(path), their_samples(path)
    assert len(ours) >= 32_000 and abs(len(ours) - len(theirs)) < 500
    np.testing.assert_allclose(ours[:31_900], theirs[:31_900], atol=2e-3)
    assert len(items(path, SMALL)[0]) == 0


def test_no_sound_short_sound_and_cover_art(tmp_path):
    assert len(items(ffmpeg(V, tmp_path / "silent.mp4"), SAMPLES)[0]) == 0
    windows, times = items(ffmpeg("-f lavfi -i sine=r=44100:d=0.01", tmp_path / "short.wav"), SAMPLES)
    assert windows.shape == (1, 1600) and times[0, 1] == pytest.approx(0.01, abs=1e-3)
    cover = ffmpeg(
        f"{A} -f lavfi -i color=s=16x16:d=0.04 -map 0 -map 1 -c:v png -disposition:v attached_pic",
        tmp_path / "a.mp3",
    )
    assert len(items(cover, SMALL)[0]) == 0 and len(samples(cover)) == 32_000


@pytest.mark.parametrize(("video_at", "sound_at"), [(5, 5), (0, 0.5), (0.5, 0)])
def test_sound_is_on_the_pictures_clock(tmp_path, video_at, sound_at):
    click = "-f lavfi -i aevalsrc=between(t\\,1\\,1.1):s=16000:d=2"
    options = f"-itsoffset {video_at} {V} -itsoffset {sound_at} {click} -copyts -fps_mode passthrough -c:a pcm_s16le"
    assert np.argmax(samples(ffmpeg(options, tmp_path / "a.mkv")) > 0.5) / 16_000 == pytest.approx(
        1 + sound_at - video_at, abs=2e-3
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", "-g 40 -aac_pns 0"),
        ("a.mkv", "-g 40 -c:a aac -aac_pns 0"),
        ("a.ts", "-c:v libx264 -g 100"),
        ("a.avi", "-c:v libx264 -g 40 -c:a pcm_s16le"),
        ("a.mpg", "-g 40 -bf 2"),
    ],
)
def test_a_span_equals_that_part_of_a_full_decode(tmp_path, name, options):
    path = ffmpeg(
        f"-f lavfi -i testsrc2=s=64x48:r=25:d=20 -f lavfi -i sine=r=44100:d=20:b=4 {options}", tmp_path / name
    )
    frames, sound = items(path, SMALL)[0], samples(path)
    for start, end in [(0.5, 2), (7.25, 9), (13, 13.5), (18.5, 99)]:
        np.testing.assert_array_equal(
            items(path, SMALL, start=start, end=end)[0], frames[round(start * 24) : round(end * 24)]
        )
        np.testing.assert_allclose(
            samples(path, start=start, end=end), sound[round(start * 16_000) : round(end * 16_000)], atol=2e-3
        )
    with pytest.raises(ClipError, match="span starts at 30"):
        items(path, SMALL, start=30, end=31)


def test_sound_from_another_file(tmp_path):
    video, sound = ffmpeg(V, tmp_path / "v.mp4"), ffmpeg("-f lavfi -i sine=r=16000:d=9:b=3", tmp_path / "s.wav")
    np.testing.assert_array_equal(
        samples(video, audio=str(sound), audio_start=6, audio_end=8), samples(sound)[96_000:128_000]
    )


def test_every_odd_file(data):
    for path in sorted((data / "odd").iterdir()):
        streams = {kind: facts for kind in ("video", "audio") if (facts := best(path, kind)[1])}
        if "video" in streams:
            entries = reference.probe(
                path,
                select_streams=str(streams["video"]["index"]),
                show_entries="frame=best_effort_timestamp_time",
            )
            shown = np.array(
                [float(f["best_effort_timestamp_time"]) for f in entries["frames"] if "best_effort_timestamp_time" in f]
            )
            ours, times = items(path, Frames(View((60, 60)), 5))
            expected = their_frames(path, 60, 60)[np.searchsorted(shown - shown[0], times[:, 0] + 1e-3, "right") - 1]
            assert max(map(distance, ours, expected)) < 3, path.name
            assert times[-1, 1] > shown[-1] - shown[0], path.name
        if "audio" in streams:
            ours, theirs = samples(path), their_samples(path)
            lead = float(streams["audio"].get("start_time", 0)) - float(
                streams.get("video", streams["audio"]).get("start_time", 0)
            )
            assert abs(len(ours) - len(theirs) - lead * 16_000) < 1200, path.name
            if not lead:
                common = min(len(ours), len(theirs)) - 100
                assert np.abs(ours[:common] - theirs[:common]).mean() < 1e-3, path.name
