"""`cut`, checked with the ffmpeg command and with the libraries that read its layouts."""

import gc
import json
import signal
import struct
import subprocess
import time

import numpy as np
import pytest
from examples import ROOT
from making import FEATURIZE, ffmpeg, run, write_video
from scored import scored_store

import featurize
from featurize import Clip, InputError
from featurize.clip import part_of
from featurize.curation import layouts
from featurize.media.on_demand import OnDemandDecoder
from featurize.store.decisions import Shot


def cut(clips, out, **arguments):
    return featurize.cut(clips, out, **{"workers": 0} | arguments)


def decoded(path, *options):
    command = ["ffmpeg", "-v", "error", "-i", f"file:{path}", *options, "-"]
    return subprocess.run(command, check=True, capture_output=True).stdout


def streams(path):
    command = ["ffprobe", "-v", "error", "-show_streams", "-of", "json", f"file:{path}"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["streams"]


def frames_of(path, height, width):
    return np.frombuffer(decoded(path, "-f", "rawvideo", "-pix_fmt", "rgb24"), np.uint8).reshape(-1, height, width, 3)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def three_shots(tmp_path_factory):
    """Red, green and blue, of 30 frames each at 29.97 fps, with one key frame. It clicks at 1.5 s."""
    colours = ":".join(f"{name}='if(eq(floor(N/30),{number}),200,20)'" for number, name in enumerate("rgb"))
    picture = f"color=s=64x48:r=30000/1001:d=3,format=gbrp,geq={colours}"
    sound = "aevalsrc='if(between(t,1.5,1.52),sin(6000*t),0)':s=44100:d=3"
    path = tmp_path_factory.mktemp("cut") / "film.mp4"
    return ffmpeg(f"-f lavfi -i {picture} -f lavfi -i {sound} -pix_fmt yuv420p -sc_threshold 0", path)


@pytest.fixture
def clips(tmp_path):
    video = write_video(tmp_path / "film.mp4", frames=24)
    return [
        Clip("train_1.5", video, start=0, end=1.5, captions=["a café", "a shop"]),
        Clip("../b/c", video, start=1.5, end=3),
    ]


@pytest.mark.parametrize(
    ("arguments", "count", "rate"),
    [
        ({}, 30, "30000/1001"),
        ({"fps": 16, "frames": "4n+1"}, 13, "16/1"),
        ({"fps": 50, "frames": "8n+1"}, 49, "50/1"),
        ({"fps": 24, "frames": 20}, 20, "24/1"),
    ],
)
def test_a_clip_has_its_own_frames_and_colours_and_its_sound_in_step(three_shots, tmp_path, arguments, count, rate):
    cut(Clip("green", three_shots, start=1.001, end=2.002), tmp_path, **arguments)
    path = tmp_path / "green.mp4"
    frames = frames_of(path, 48, 64)
    assert len(frames) == count
    assert np.abs(frames.mean((1, 2)) - [20, 200, 20]).max() < 5
    video, audio = streams(path)
    facts = [video[key] for key in ("codec_name", "pix_fmt", "color_space", "avg_frame_rate")]
    assert facts == ["h264", "yuv420p", "bt470bg", rate]
    assert float(audio["duration"]) == pytest.approx(float(video["duration"]), abs=0.03)
    samples = np.frombuffer(decoded(path, "-f", "f32le", "-ac", "1", "-ar", "48000"), np.float32)
    assert np.argmax(np.abs(samples) > 0.2) / 48_000 == pytest.approx(0.499, abs=0.003)
    content = path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    (line,) = lines_of(tmp_path / "manifest.jsonl")
    assert (line["video"], line["source"], line["source_start"]) == ("green.mp4", str(three_shots), 1.001)
    assert line["source_end"] == pytest.approx(min(2.002, 1.001 + float(video["duration"])), abs=1e-3)


@pytest.mark.parametrize(("matrix", "tag", "scale"), [("bt709", "bt709", "tv"), ("bt601", "smpte170m", "pc")])
def test_colours_survive_whatever_the_source_says_of_them(tmp_path, matrix, tag, scale):
    picture = (
        f"color=0x14c814:s=64x48:d=0.2,format=rgb24,scale=out_color_matrix={matrix}:out_range={scale},format=yuv444p"
    )
    source = ffmpeg(
        f"-f lavfi -i {picture} -pix_fmt yuv444p -colorspace {tag} -color_range {scale}", tmp_path / "a.mp4"
    )
    cut(source, tmp_path / "set", size=(32, 32))
    assert np.abs(frames_of(tmp_path / "set/a.mp4", 32, 32).mean((0, 1, 2)) - [20, 200, 20]).max() < 5


@pytest.mark.parametrize("name", ["rounded.mkv", "late.ts"])
@pytest.mark.parametrize("fps", [None, 60])
def test_shots_that_were_found_are_cut_at_their_very_frames(three_shots, tmp_path, name, fps):
    shots = featurize.find_shots(ffmpeg(f"-i {three_shots} -c copy", tmp_path / name))
    assert cut(shots, tmp_path / "set", fps=fps).done == 3
    for channel, shot in enumerate(shots):
        colours = frames_of(tmp_path / f"set/{shot.id}.mp4", 48, 64).mean((1, 2))
        assert (colours[:, channel] > 190).all()


@pytest.mark.parametrize(("effect", "seconds"), [("fade", 0.4), ("fade", 1.2), ("fadeblack", 1)])
def test_no_frame_of_a_dissolve_or_a_fade_is_cut(tmp_path, effect, seconds):
    pictures = "-f lavfi -i smptebars=s=96x64:d=4 -f lavfi -i rgbtestsrc=s=96x64:d=4"
    blend = f"[0]format=yuv420p[a];[1]format=yuv420p[b];[a][b]xfade={effect}:{seconds}:2.5"
    film = ffmpeg(f"{pictures} -filter_complex {blend}", tmp_path / "film.mp4")
    pipeline = featurize.load_pipeline(ROOT / "pipelines/curate.yaml", features="shots,transitions")
    featurize.extract(film, tmp_path / "s", pipeline, workers=0)
    rows = featurize.select(tmp_path / "s", per="shot")
    assert [row["duration"] > 1.5 for row in rows] == [True, True]
    cut(rows, tmp_path / "set")
    for row, outermost in zip(rows, (0, -1)):
        frames = frames_of(tmp_path / f"set/{row['id']}.mp4", 64, 96)
        assert np.abs(frames - frames[outermost].astype(int)).mean((1, 2, 3)).max() < 1

    first, _ = featurize.find_shots(film, store=tmp_path / "s", workers=0)
    featurize.open_store(tmp_path / "s").decisions().add("film", "verdict", "drop", Shot(first.start, first.end))
    assert [clip.id for clip in featurize.find_clips(tmp_path / "s", per="shot")] == [rows[1]["id"]]


def test_a_turned_video_with_bars_is_upright_cropped_and_not_stretched(tmp_path):
    picture = "color=gray:s=120x60:d=0.3,drawbox=50:10:20:20:white:fill,pad=120:100:0:20"
    lying = ffmpeg(f"-f lavfi -i {picture} -pix_fmt yuv420p", tmp_path / "lying.mp4")
    turned = tmp_path / "turned.mp4"
    upright = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
    to_the_left = struct.pack(">9i", 0, -1 << 16, 0, 1 << 16, 0, 0, 0, 0, 1 << 30)
    before, _, after = lying.read_bytes().rpartition(upright)  # the track's display matrix
    turned.write_bytes(before + to_the_left + after)
    cut(turned, tmp_path / "own", crop_bars=True)
    (video,) = streams(tmp_path / "own/turned.mp4")
    assert (video["width"], video["height"], "side_data_list" in video) == (56, 120, False)
    cut(turned, tmp_path / "sized", crop_bars=True, size="112x112")
    frame = frames_of(tmp_path / "sized/turned.mp4", 112, 112)[0].mean(2)
    rows, columns = np.nonzero(frame > 200)
    assert frame.min() > 100
    assert [np.ptp(rows), np.ptp(columns), columns.mean()] == pytest.approx([39, 39, 36], abs=2)


def test_short_and_unreadable_clips_are_named_and_the_rest_is_written(clips, tmp_path):
    (tmp_path / "junk.mp4").write_text("no video")
    others = [Clip("brief", clips[0].video, start=0, end=1), Clip("tail", clips[0].video, start=2)]
    others += [Clip("junk", tmp_path / "junk.mp4"), Clip("gone", tmp_path / "gone.mp4")]
    featurize.write_manifest(clips + others, tmp_path / "list.jsonl")
    options = ["--out", tmp_path / "set", "--fps", 8, "--frames", 12, "--workers", 0]
    printed = run("featurize", "cut", "--manifest", tmp_path / "list.jsonl", *options, status=1).stdout
    assert "2 written, 0 already in the folder, 2 too short, 2 failed" in printed
    for name in ("12: brief", "12: tail", "Failed junk", "Failed gone"):
        assert name in printed
    assert names_in(tmp_path / "set") == ["_._b_c.mp4", "manifest.jsonl", "train_1.5.mp4", "train_1.5.txt"]
    assert (tmp_path / "set/train_1.5.txt").read_text("utf-8") == "a café"


def test_a_second_run_encodes_only_what_has_changed(clips, tmp_path):
    out = tmp_path / "set"
    cut(clips, out)
    (out / "notes.txt").write_text("mine")
    assert cut(clips, out).skipped == 2
    assert cut(clips, out, fps=4).done == 2
    write_video(tmp_path / "film.mp4", seed=1, frames=24)
    assert cut(clips, out, fps=4).done == 2
    (tmp_path / "film.mp4").unlink()
    summary = cut(clips[1:], out, fps=4)
    assert (summary.skipped, summary.removed) == (1, 2)
    assert names_in(out) == ["_._b_c.mp4", "manifest.jsonl", "notes.txt"]


def test_no_input_and_no_edited_file_is_lost(clips, tmp_path):
    with pytest.raises(InputError, match="one of the inputs"):
        cut(clips[0].video, tmp_path, overwrite=True)
    cut(clips, tmp_path / "set")
    with pytest.raises(InputError, match="one of the inputs"):
        cut(Clip("again", tmp_path / "set/train_1.5.mp4"), tmp_path / "set")
    (tmp_path / "set/train_1.5.txt").write_text("a better caption")
    with pytest.raises(InputError, match="changed since"):
        cut(clips, tmp_path / "set")


def test_a_killed_run_goes_on_where_it_stopped_on_a_worker(film, tmp_path):
    clips = [Clip(f"c{start}", film / "film.mp4", start=start, end=start + 1) for start in range(20)]
    featurize.write_manifest(clips, tmp_path / "list.jsonl")
    out = tmp_path / "set"
    process = subprocess.Popen(
        [*FEATURIZE, "cut", "--manifest", tmp_path / "list.jsonl", "--out", out, "--workers", "0"]
    )
    while process.poll() is None and not list(out.glob("*.mp4")):
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    summary = cut(clips, out, workers=1)
    assert (summary.done + summary.skipped, summary.done > 0, summary.skipped > 0) == (20, True, True)
    assert [line["frames"] for line in lines_of(out / "manifest.jsonl")] == [24] * 20
    assert len(names_in(out)) == 21


def test_no_decoder_outlives_its_clip(three_shots, tmp_path):
    """Each holds megabytes of frames, which the garbage collector does not count."""
    gc.collect()
    gc.disable()
    try:
        assert cut(Clip("a", three_shots, start=1, end=2), tmp_path, fps=4).done == 1
        assert [each for each in gc.get_objects() if type(each) is OnDemandDecoder] == []
    finally:
        gc.enable()


def test_footage_that_a_person_dropped_is_not_written(tmp_path):
    store = scored_store(tmp_path / "s", {"a": [0, 1, 2]}, {})
    store.decisions().add("a", "verdict", "drop", Shot(0, 1), 2)
    with pytest.raises(InputError, match="no clips"):
        cut(tmp_path / "s", tmp_path / "set")
    assert featurize.select(tmp_path / "s") == []
    older = [part_of(store.manifest["a"], *span) for span in ((0, 1), (1, 2), (0, 2))]
    featurize.write_manifest(older, tmp_path / "older.jsonl")
    options = ["--store", tmp_path / "s", "--out", tmp_path / "set", "--workers", 0, "--json"]
    result = run("featurize", "cut", "--manifest", tmp_path / "older.jsonl", *options, status=1)
    assert list(json.loads(result.stdout)["failures"]) == ["a_1_2"]  # it alone is tried, and has no video
    assert "a_0_1, a_0_2" in result.stderr


def test_datasets_loads_the_hub_layout(clips, tmp_path):
    import datasets

    cut(clips, tmp_path / "set", layout="hub")
    builder = datasets.load_dataset_builder(
        "videofolder", data_dir=str(tmp_path / "set"), cache_dir=str(tmp_path / "c")
    )
    builder.download_and_prepare()
    rows = builder.as_dataset()["train"].cast_column("video", datasets.Video(decode=False))
    found = [(row["id"], row["caption"], len(frames_of(row["video"]["path"], 32, 32))) for row in rows]
    assert found == [("train_1.5", "a café", 12), ("../b/c", "", 12)]


def test_webdataset_loads_the_shards_and_a_second_run_encodes_nothing(clips, tmp_path, monkeypatch):
    import webdataset

    monkeypatch.setattr(layouts, "SHARD_BYTES", 1)
    out = tmp_path / "set"
    cut(clips[:1], out, layout="webdataset")
    summary = cut(clips, out, layout="webdataset")
    assert (summary.done, summary.skipped) == (1, 1)
    assert names_in(out) == ["manifest.jsonl", "shard-000000.tar", "shard-000001.tar"]
    samples = list(webdataset.WebDataset(str(out / "shard-{000000..000001}.tar"), shardshuffle=False))
    found = [(json.loads(sample["json"])["id"], sample["txt"].decode(), sample["mp4"][4:8]) for sample in samples]
    assert found == [("train_1.5", "a café", b"ftyp"), ("../b/c", "", b"ftyp")]
    assert cut(out / "manifest.jsonl", tmp_path / "again").done == 2


def test_conversations_are_as_qwen_reads_them(clips, tmp_path):
    cut(clips, tmp_path / "set", layout="conversations")
    entries = json.loads((tmp_path / "set/conversations.json").read_text())
    turns = [{"from": "human", "value": "<video>\nDescribe this video."}, {"from": "gpt", "value": "a shop"}]
    assert (len(entries), entries[1]) == (2, {"video": "train_1.5.mp4", "conversations": turns})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": "831x480"}, "even"),
        ({"size": "480p"}, "832x480"),
        ({"frames": "4n"}, r"4n\+1"),
        ({"fps": float("nan")}, "`fps=`"),
        ({"layout": "tar"}, "webdataset"),
        ({"layout": "conversations"}, "needs captions"),
    ],
)
def test_a_wrong_argument_is_told_before_the_work(clips, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        cut(clips[1:], tmp_path / "set", **arguments)
    assert not (tmp_path / "set").exists()
