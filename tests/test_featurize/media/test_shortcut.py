"""Decoding only what is needed gives, bit for bit, what decoding everything gives."""

import io
import itertools
import logging
import os
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from making import A, ffmpeg

from featurize import Clip, ClipError, Frames, View
from featurize.media import container, on_demand, shortcut
from featurize.media.decode import Finished, decode, decode_together, passes
from featurize.media.full_decode import decode_fully
from featurize.media.item import Item, StreamFault
from test_featurize.media.reference import SAMPLES, join, overwrite, packet_places

WIDTH = 64
HEIGHT = 48
VIEW = View((HEIGHT, WIDTH))
FPS = 25
SEEDS = range(int(os.environ.get("FEATURIZE_TEST_SEEDS", "24")))
CONTAINERS = {
    "libx264": ["mp4", "mkv", "ts", "flv"],
    "libx265": ["mp4", "mkv", "ts"],
    "mpeg4": ["mp4", "mkv", "avi"],
    "mpeg2video": ["ts", "mkv", "mov"],
    "libvpx": ["webm"],
    "libvpx-vp9": ["webm", "mp4"],
    "libsvtav1": ["mp4", "mkv"],
    "mjpeg": ["avi", "mov"],
}
CODECS = [*CONTAINERS, "libx264", "libx264", "libx264", "libx265"]


def encoder_options(codec, group, b_frames, is_open, more=""):
    if codec in ("libx264", "libx265"):
        settings = f"keyint={group}:bframes={b_frames}:b-adapt=0:open-gop={is_open:d}{more}"
        if codec == "libx264":
            return {"preset": "veryfast", "x264-params": settings}
        return {"preset": "ultrafast", "x265-params": f"{settings}:rc-lookahead=17:ctu=16:pools=none:log-level=none"}
    if codec in ("mpeg4", "mpeg2video"):
        return {"g": str(group), "bf": str(b_frames), "flags": "-cgop" if is_open else "+cgop", "sc_threshold": "1e9"}
    speeds = {"libsvtav1": {"preset": "12"}, "mjpeg": {}}
    return {"g": str(group)} | speeds.get(codec, {"deadline": "realtime", "cpu-used": "8"})


def write(path, codec="libx264", ticks=range(400), options=None, change=lambda packet: None):
    """A texture that drifts, so that every picture differs and is predicted from others."""
    texture = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8).repeat(4, 0).repeat(4, 1)
    with av.open(str(path), "w") as file:
        stream = file.add_stream(
            codec, FPS, options or encoder_options(codec, 50, 3, False), width=WIDTH, height=HEIGHT
        )
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.thread_count = 1
        packets = []
        for number, tick in enumerate(ticks):
            planes = np.roll(texture, (number // 3, number), (0, 1))[: HEIGHT * 3 // 2, :WIDTH]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(planes), "yuv420p")
            frame.pts = int(tick)
            frame.time_base = Fraction(1, FPS)
            packets += stream.encode(frame)
        for packet in [*packets, *stream.encode(None)]:
            change(packet)
            file.mux(packet)
    return path


def comparable(event):
    if isinstance(event, Item):
        return (None if event.data is None else event.data.tobytes(), *event[1:])
    return event


def in_full(clip, needs):
    """Each feature's events, and under None the error that ended them."""
    found = {name: [] for name in needs}
    try:
        for name, event in decode_fully(clip, needs):
            found[name].append(comparable(event))
    except ClipError as error:
        found[None] = str(error)
    return found


def together(requests):
    found = [{name: [] for name in needs} for _, needs in requests]
    finished = []
    for index, event in decode_together(requests):
        assert index not in finished
        if isinstance(event, Finished):
            finished.append(index)
            if event.error:
                found[index][None] = str(event.error)
        else:
            found[index][event[0]].append(comparable(event[1]))
    assert len(finished) == len(requests)
    return found


def assert_as_in_full(path, *spans, **needs):
    requests = [(Clip("clip", str(path), start=start, end=end), needs) for start, end in spans or [(None, None)]]
    found = together(requests)
    for request, events in zip(requests, found):
        is_equal = events == in_full(*request)  # so that a failure does not print the pixels
        assert is_equal, request
    return found


@pytest.fixture
def reasons(caplog):
    """Gives the reasons for which the shortcut has been given up."""
    caplog.set_level(logging.DEBUG, "featurize.media.decode")
    return lambda: [str(record.args[1]) for record in caplog.records if record.name == "featurize.media.decode"]


@pytest.fixture
def decoded(monkeypatch):
    """The frames that the shortcut has decoded."""
    frames = []
    accept = on_demand.OnDemandDecoder._accept

    def note_and_accept(decoder, frame):
        frames.append(frame.pts)
        accept(decoder, frame)

    monkeypatch.setattr(on_demand.OnDemandDecoder, "_accept", note_and_accept)
    return frames


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """16 s of H.264, with a key frame every 2 s and three B-frames in a row."""
    return write(tmp_path_factory.mktemp("plain") / "a.mp4")


def random_need(random):
    fps = float(random.choice([0.3, 1, 2.5, 7]))
    count = int(random.integers(1, 9))
    kinds = [
        {"fps": fps},
        {"count": count},
        {"count": count, "window": 3},
        {"count": count, "window": 4, "fps": 12},
        {"fps": 24, "window": 2, "hop": 60},
        {"fps": fps, "window": 3, "hop": 2},
    ]
    return Frames(VIEW, **kinds[random.integers(len(kinds))])


@pytest.mark.parametrize("seed", SEEDS)
def test_any_stream_and_any_need(tmp_path, seed, reasons, monkeypatch):
    random = np.random.default_rng(seed)
    codec = CODECS[seed % len(CODECS)]
    extension = random.choice(CONTAINERS[codec])
    b_frames = 0 if extension == "avi" else random.choice([0, 1, 2, 3, 7, 16])
    options = encoder_options(codec, random.choice([5, 12, 30, 90]), b_frames, is_open=bool(random.integers(2)))
    steps = random.choice([1, 1, 1, 2, 9], 150) if random.integers(2) else np.ones(150, int)
    ticks = np.cumsum(steps) - steps[0]
    path = write(tmp_path / f"a.{extension}", codec, ticks, options)

    assert_as_in_full(path, first=random_need(random))
    monkeypatch.setattr(shortcut, "SEEK_OVER_SECONDS", 0.4)
    assert_as_in_full(path, first=random_need(random))
    starts = random.uniform(0, ticks[-1] / FPS, 4).round(random.choice([1, 6])).clip(max=ticks[-1] / FPS)
    spans = [(float(start), float(start + random.uniform(0.1, 3))) for start in starts]
    assert_as_in_full(path, *spans, first=random_need(random), second=random_need(random))
    assert reasons() == []


def test_every_odd_file(data, reasons, monkeypatch):
    monkeypatch.setattr(shortcut, "SEEK_OVER_SECONDS", 0.4)
    view = View((60, 60), interpolation="bicubic")
    needs = {"count": Frames(view, count=3), "rate": Frames(view, 1.3)}
    paths = sorted((data / "odd").iterdir())
    for path in paths:
        clip = Clip("clip", str(path))
        expected = in_full(clip, needs)
        for name, need in needs.items():
            is_equal = together([(clip, {name: need})]) == [{name: expected[name]}]
            assert is_equal, (path.name, name)
    assert len(reasons()) < len(paths) / 2


def test_little_is_decoded(plain, decoded):
    assert_as_in_full(plain, few=Frames(VIEW, count=2))  # frames 100 and 300 are key frames
    assert len(decoded) <= 3 * 3
    decoded.clear()
    assert_as_in_full(plain, each_second=Frames(VIEW, 1))
    assert len(decoded) < 400 / 3


def test_most_of_a_long_mp4_file_is_not_read(tmp_path, monkeypatch, reasons):
    path = write(tmp_path / "a.mp4", ticks=range(0, 25_000, 25))
    listed = []
    add = on_demand.OnDemandDecoder._add
    monkeypatch.setattr(on_demand, "LOOKAHEAD_PACKETS", 16)
    monkeypatch.setattr(on_demand.OnDemandDecoder, "_add", lambda *arguments: listed.append(add(*arguments)))
    assert_as_in_full(path, few=Frames(VIEW, count=2))
    assert len(listed) < 400 and reasons() == []


def test_spans_that_overlap_decode_no_frame_twice(plain, decoded):
    spans = [(start, start + 3) for start in range(14)]
    assert_as_in_full(plain, *spans, dense=Frames(VIEW, 24), each=Frames(VIEW, every_frame=True))
    assert len(decoded) == len(set(decoded)) == 400


def test_spans_share_a_pass_if_they_are_of_one_file_and_near():
    spans = [("a", 500, 510), ("b", 0, 5), ("a", 20, 30), ("a", None, 10), ("b", 900, None), ("b", 2000, 2001)]
    requests = [(Clip("clip", video, start=start, end=end), {}) for video, start, end in spans]
    assert passes(requests) == [[3, 2], [0], [1], [4, 5]]


def test_a_span_after_the_end_fails_alone(plain):
    found = assert_as_in_full(plain, (1, 3), (15, 99), (30, 31), few=Frames(VIEW, count=2))
    assert [None in events for events in found] == [False, False, True]


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize("extension", ["mp4", "mkv"])
def test_spans_with_sound_that_outlasts_the_picture(plain, tmp_path, extension, reasons):
    path = ffmpeg(f"-i {plain} {A.replace('d=2', 'd=20')} -c:v copy -c:a aac", tmp_path / f"a.{extension}")
    assert_as_in_full(path, (3, 5), (4, 9), (15, 18), (18, 19), picture=Frames(VIEW, 1), sound=SAMPLES)
    assert reasons() == []
    assert_as_in_full(path, (18, None), picture=Frames(VIEW, 1), sound=SAMPLES)


@pytest.mark.needs("ffmpeg")
def test_an_edit_list(plain, tmp_path, reasons):
    path = ffmpeg(f"-ss 1.3 -i {plain} -t 9 -c copy", tmp_path / "a.mp4")
    assert_as_in_full(path, picture=Frames(VIEW, 0.7))
    assert_as_in_full(path, (2.1, 4), (8, None), picture=Frames(VIEW, count=3))
    assert reasons() == []


@pytest.mark.needs("ffmpeg")
def test_spans_are_turned_as_the_first_picture_of_the_file_says(plain, tmp_path):
    """H.264 may state its rotation in the stream, and FFmpeg then attaches it to the first frame only."""
    path = ffmpeg(f"-i {plain} -c copy -bsf:v h264_metadata=display_orientation=insert:rotate=90", tmp_path / "a.mp4")
    need = Frames(VIEW, 1)
    whole = in_full(Clip("clip", str(path)), {"picture": need})["picture"]
    (span,) = assert_as_in_full(path, (9, 10), picture=need)
    is_equal = span["picture"][0][0] == whole[9][0]
    assert is_equal
    assert_as_in_full(path, (0, 1), (9, 10), picture=need)


def test_memory_is_bounded_where_key_frames_are_far_apart(tmp_path, monkeypatch, decoded, reasons):
    path = write(tmp_path / "a.mp4", options=encoder_options("libx264", 1000, 2, False))
    monkeypatch.setattr(on_demand, "MAX_WAITING_BYTES", 0)
    assert_as_in_full(path, first_only=Frames(VIEW, count=1))
    assert len(decoded) > 200 / 3 + 10 and reasons() == []


def stamp_in_order_of_decoding(packet):
    packet.pts = packet.dts = packet.dts + 2


def mark_as_key_frame(packet):
    packet.is_keyframe = packet.is_keyframe or packet.pts % 20 == 0


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("a.mp4", {"change": stamp_in_order_of_decoding}, "gave no picture"),
        ("a.avi", {}, "do not say when"),
        ("a.mpg", {"codec": "mpeg2video"}, "mpeg2video in mpeg"),
        ("a.mp4", {"codec": "mpeg4", "change": mark_as_key_frame}, "key frame is none"),
        ("a.mp4", {"options": encoder_options("libx264", 30, 0, False, ":intra-refresh=1")}, "key frame is none"),
        ("a.mp4", {"options": encoder_options("libx264", 30, 2, False, ":tff=1")}, "interlaced"),
    ],
)
def test_a_stream_without_a_safe_shortcut_is_decoded_in_full(tmp_path, name, settings, reason, reasons):
    path = write(tmp_path / name, ticks=range(200), **settings)
    assert_as_in_full(path, few=Frames(VIEW, count=3), slow=Frames(VIEW, 0.3, window=2))
    assert reason in reasons()[0]


@pytest.mark.needs("ffmpeg")
def test_packed_b_frames_are_decoded_in_full(plain, tmp_path, reasons):
    if b"libxvid" not in subprocess.check_output(["ffmpeg", "-v", "error", "-encoders"]):
        pytest.skip("this ffmpeg has no Xvid encoder")
    packed = ffmpeg(f"-i {plain} -t 6 -c:v libxvid -bf 2 -g 40", tmp_path / "a.avi")
    path = ffmpeg(f"-fflags +genpts -i {packed} -c copy", tmp_path / "a.mkv")
    assert_as_in_full(path, picture=Frames(VIEW, 1.1))
    assert "packed" in reasons()[0]


def test_temporal_layers_of_hevc_are_not_skipped(tmp_path, decoded, reasons):
    numbers = itertools.count()

    def stamp_by_count(packet):
        packet.dts = next(numbers) - 8  # x265's own are out of order with layers

    options = encoder_options("libx265", 200, 7, False, ":temporal-layers=4")
    assert_as_in_full(write(tmp_path / "a.mp4", "libx265", range(80), options, stamp_by_count), picture=Frames(VIEW, 1))
    assert len(decoded) == 80 and reasons() == []


def test_headers_that_come_with_a_key_frame_that_is_left_out(tmp_path, reasons):
    """The second part has another quantiser in its headers, and only its first key frame has those."""
    packets = []
    for quantiser in (20, 35):
        options = encoder_options("libx264", 25, 0, False, f":qp={quantiser}:cabac=0")
        with av.open(str(write(tmp_path / f"{quantiser}.ts", ticks=range(100), options=options))) as part:
            for number, packet in enumerate(packet for packet in part.demux() if packet.size):
                data = bytes(packet)
                if number and packet.is_keyframe:
                    data = data[data.index(b"\0\0\1\x65") :]
                packets.append((data, packet.is_keyframe))
    with av.open(str(tmp_path / "20.ts")) as first, av.open(str(tmp_path / "a.mp4"), "w") as out:
        stream = out.add_stream_from_template(first.streams.video[0])
        for number, (data, is_keyframe) in enumerate(packets):
            packet = av.Packet(data)
            packet.stream = stream
            packet.time_base = Fraction(1, FPS)
            packet.pts = packet.dts = number
            packet.is_keyframe = is_keyframe
            out.mux(packet)
    assert_as_in_full(tmp_path / "a.mp4", far_apart=Frames(VIEW, 1 / 7))
    assert reasons() == []


def test_joined_recordings(tmp_path, reasons):
    part = write(tmp_path / "part.ts", ticks=range(150))
    assert_as_in_full(join(tmp_path / "a.ts", part, part), picture=Frames(VIEW, 1))
    assert "joined" in reasons()[0]


def spoilt(source, path, second, keep=12):
    """Overwrites one packet, but for its first `keep` bytes."""
    path.write_bytes(source.read_bytes())
    position, size, _ = next(place for place in packet_places(path, "video") if place[2] == second)
    return overwrite(path, position + keep, b"\xff" * (size - keep))


def test_damage_that_is_met_midway_is_judged_by_a_full_decode(plain, tmp_path):
    path = spoilt(plain, tmp_path / "a.mp4", second=10.16)
    (found,) = assert_as_in_full(path, picture=Frames(VIEW, 1))
    assert "damaged at 10.2 s" in found["picture"][-1].cause
    found = assert_as_in_full(path, (0, 5), (5, 11), (12, 16), picture=Frames(VIEW, 2))
    assert [isinstance(events["picture"][-1], StreamFault) for events in found] == [False, True, False]


def test_damage_in_a_part_that_is_not_decoded_is_not_seen(plain, tmp_path):
    needs = {"few": Frames(VIEW, count=2)}
    path = spoilt(plain, tmp_path / "a.mp4", second=10.16)
    assert together([(Clip("clip", str(path)), needs)]) == [in_full(Clip("clip", str(plain)), needs)]


def test_a_packet_whose_start_is_spoilt_is_seen_anywhere(plain, tmp_path):
    path = spoilt(plain, tmp_path / "a.mp4", second=10.16, keep=0)
    (found,) = assert_as_in_full(path, few=Frames(VIEW, count=2))
    assert found["few"][-1].extent == "concealed"


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv"])
@pytest.mark.parametrize("fill", [b"", b"\0"])
def test_a_download_that_stops_after_the_last_wanted_frame(plain, tmp_path, name, fill, monkeypatch):
    monkeypatch.setattr(shortcut, "SEEK_OVER_SECONDS", 1)
    path = ffmpeg(f"-i {plain} -c copy -movflags faststart", tmp_path / name)
    data = path.read_bytes()
    kept = int(len(data) * 0.8) | 1
    path.write_bytes(data[:kept] + fill * (len(data) - kept))
    (found,) = assert_as_in_full(path, middle=Frames(VIEW, count=1))
    assert found["middle"][-1].extent == "incomplete"


def test_a_read_that_fails_is_not_the_end_of_the_file(tmp_path, monkeypatch):
    data = write(tmp_path / "a.mkv", "mjpeg").read_bytes()

    class FailingFile(io.BytesIO):
        def read(self, size=-1):
            if self.tell() > len(data) / 2:
                raise OSError("the disk has gone")
            return super().read(size)

    monkeypatch.setattr(container, "open_location", lambda location: FailingFile(data))
    with pytest.raises(OSError, match="the disk has gone"):
        list(decode(Clip("clip", str(tmp_path / "a.mkv")), {"picture": Frames(VIEW, 1)}))


def test_frames_of_each_shot_are_those_of_a_full_decode(tmp_path, reasons, decoded):
    shots = ((0, 0.04), (0.04, 1), (0.5, 0.6), (14, 15.2), (15.9, 17))
    (found,) = assert_as_in_full(write(tmp_path / "a.mp4"), picture=Frames(VIEW, count=2, window=2, spans=shots))
    assert len(found["picture"]) == 2 * len(shots)
    assert not reasons() and len(decoded) < 150
