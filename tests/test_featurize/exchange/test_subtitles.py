"""Text features exported as SRT and WebVTT."""

import av
import numpy as np
import pytest
from making import run

import featurize
from featurize import ArrayRow, Clip, InputError, Recipe, TextRow
from featurize.store.record import Origin
from featurize.store.store import Store

LINES = np.array(["Caf\xe9 <b> & \u732b", " ", "two\n\nparts"])
TIMES = np.array([[0.5, 2], [2, 3], [3599.9996, 3601.25]])


def add(path, clips, feature="speech", row_type=TextRow(), values=LINES, timed=True, times=TIMES):  # noqa: B008
    store = Store(path)
    store.create()
    recipe = Recipe("test", 1, {})
    store.add_feature(feature, recipe)
    store.add_clips(clips)
    for clip in clips:
        writer = store.writer(feature, clip.id, Origin(recipe.id, "1:source"), row_type)
        writer.append(values, times[: len(values)])
        writer.commit(timed=timed)
    return path


def test_both_formats_go_into_one_folder_and_leave_numbers_out(tmp_path):
    store = add(tmp_path / "s", [Clip("my talk")])
    add(store, [Clip("my talk")], "vectors", ArrayRow((2,)), np.ones((3, 2), "f4"))
    assert run("featurize", "export", store, "--out", tmp_path, "--format", "srt").stdout == "speech: 1 clip\n"
    assert featurize.export(store, tmp_path, format="vtt") == {"speech": 1}
    assert (tmp_path / "speech/my talk.srt").read_text("utf-8") == (
        "1\n00:00:00,500 --> 00:00:02,000\nCaf\xe9 \u2039b\u203a & \u732b\n\n"
        "2\n01:00:00,000 --> 01:00:01,250\ntwo parts\n\n"
    )
    assert (tmp_path / "speech/my talk.vtt").read_text("utf-8") == (
        "WEBVTT\n\n1\n00:00:00.500 --> 00:00:02.000\nCaf\xe9 &lt;b&gt; &amp; \u732b\n\n"
        "2\n01:00:00.000 --> 01:00:01.250\ntwo parts\n\n"
    )


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_ffmpeg_reads_a_span_s_subtitles_at_the_video_s_times(tmp_path, form):
    featurize.export(add(tmp_path / "s", [Clip("a", start=60, end=4000)]), tmp_path, format=form)
    with av.open(tmp_path / f"speech/a.{form}") as file:
        starts = [float(packet.pts * packet.time_base) for packet in file.demux() if packet.size]
    assert starts == [60.5, 3660]


def test_any_id_gets_a_file_inside_the_folder(tmp_path):
    ids = ["../../up", "up", "/root", "day/one", "nul\0", "\u732b" * 200, ".."]
    store = add(tmp_path / "s", [Clip(clip_id) for clip_id in ids], values=LINES[:0])
    featurize.export(store, tmp_path / "out", format="vtt")
    files = list((tmp_path / "out/speech").rglob("*.vtt"))
    assert [file.read_text() for file in files] == ["WEBVTT\n\n"] * len(ids)
    assert tmp_path / "out/speech/day/one.vtt" in files


def test_refusals_come_before_any_file_is_written(tmp_path):
    clips = [Clip("a"), Clip("b")]
    out = tmp_path / "out"
    store = add(tmp_path / "s", clips, "vectors", ArrayRow((2,)), np.ones((3, 2), "f4"))
    with pytest.raises(InputError, match=r"has only vectors.*--pipeline transcript"):
        featurize.export(store, out, format="srt")
    add(store, clips)
    with pytest.raises(InputError, match="vectors holds numbers"):
        featurize.export(store, out, features=["speech", "vectors"], format="srt")
    add(store, clips, "untimed", timed=False)
    with pytest.raises(InputError, match="untimed has no times for clip 'a'"):
        featurize.export(store, out, format="srt")
    (out / "speech").mkdir(parents=True)
    (out / "speech/b.srt").write_text("mine")
    with pytest.raises(InputError, match=r"b\.srt exists"):
        featurize.export(store, out, features=["speech"], format="srt")
    assert [file.read_text() for file in out.rglob("*.srt")] == ["mine"]


def test_one_text_for_a_long_clip_is_no_subtitle(tmp_path):
    store = add(tmp_path / "s", [Clip("film")], values=LINES[:1], times=np.array([[0, 600.0]]))
    result = run("featurize", "export", store, "--out", tmp_path / "out", "--format", "srt", status=2)
    assert "caption describe" in result.stderr and not (tmp_path / "out").exists()
