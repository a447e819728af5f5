import json
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from making import items, run

import featurize
from featurize import Clip, Frames, View
from featurize.media.container import decoding_on_all_cores

RATE = Fraction(30000, 1001)
CUTS = [0, 17, 40, 61]  # with the end
COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]


def write_film(path):
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", RATE, width=64, height=48)
        for colour, frames in zip(COLOURS, np.diff(CUTS)):
            for _ in range(frames):
                picture = np.full((48, 64, 3), colour, np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode(None))
    return path


@pytest.fixture
def film(tmp_path):
    return write_film(tmp_path / "videos" / "film.mp4")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_shot_holds_its_own_frames_and_no_other(tmp_path, suffix):
    shots = featurize.find_shots(write_film(tmp_path / f"film{suffix}"))
    assert [shot.start for shot in shots] == pytest.approx([float(cut / RATE) for cut in CUTS[:-1]], abs=1e-3)
    for number, shot in enumerate(shots):
        for need in (Frames(View((2, 2)), every_frame=True), Frames(View((2, 2)), 240), Frames(View((2, 2)), count=99)):
            pictures, _ = items(shot.video, need, start=shot.start, end=shot.end)
            assert (pictures.argmax(-1) == number).all()
            assert not need.every_frame or len(pictures) == np.diff(CUTS)[number]


def test_the_shots_of_a_span_have_the_files_seconds(film):
    clip = Clip("part", film, "val", ("all of it",), start=0.25, end=1, audio="sound.wav", audio_start=10.25)
    first, second = featurize.find_shots(clip)
    assert (first.id, first.start, second.end) == ("part_0.25_0.567233", 0.25, 1)
    assert (second.start, second.audio_start, second.audio_end) == (0.567233, 10.567233, 11)
    assert (second.split, second.captions) == ("val", ())


def test_the_manifest_is_extracted_from_any_folder(film, tmp_path, pipeline, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listed = json.loads(run("featurize", "shots", "videos", "--out", "lists/shots.jsonl", "--json").stdout)
    assert listed[1] == {"id": "film_0.567233_1.334667", "start": 0.567233, "end": 1.334667, "video": str(film)}
    monkeypatch.chdir(film.parent)
    summary = featurize.extract(tmp_path / "lists/shots.jsonl", tmp_path / "s.zarr", pipeline, workers=0)
    assert summary.done == 3
    assert sorted(featurize.open_store(summary.store).ids("cells")) == sorted(shot["id"] for shot in listed)


def test_stored_shots_are_not_found_again(film, tmp_path, monkeypatch):
    store = tmp_path / "s.zarr"
    featurize.extract(film, store, {"shots": {"extractor": "shots", "min_seconds": 0.3}}, workers=0)
    assert featurize.open_store(store).read("shots", "film").values.tolist() == ["start", "cut", "cut"]
    expected = featurize.find_shots(film)
    monkeypatch.setattr("featurize.extraction.executors.launch.launch", None)
    assert featurize.find_shots(film, store=store) == expected
    with pytest.raises(featurize.InputError, match=r"found with `min_seconds=0\.3`\. Leave out"):
        featurize.find_shots(film, store=store, min_seconds=1)


def test_a_bad_video_stops_no_other(film):
    bad = film.with_name("bad.mp4")
    bad.write_text("no video")
    result = run("featurize", "shots", film.parent, status=1)
    assert f"Failed {bad}" in result.stderr
    assert result.stdout.count("film_") == 3
    with pytest.raises(featurize.ClipError, match=r"bad\.mp4"):
        featurize.find_shots(film.parent)


def test_sound_alone_has_no_shots(tmp_path):
    with av.open(tmp_path / "sound.mp4", "w") as container:
        stream = container.add_stream("aac", 16_000, layout="mono")
        block = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f4"), "fltp", "mono")
        block.sample_rate = 16_000
        block.pts = 0
        container.mux([*stream.encode(block), *stream.encode(None)])
    with pytest.raises(featurize.ClipError, match="no picture"):
        featurize.find_shots(tmp_path / "sound.mp4")


def test_bad_arguments_are_refused(film):
    before = film.read_bytes()
    for other in (film, film.with_name("captions.srt")):
        assert "Name a .jsonl" in run("featurize", "shots", film.parent, "--out", other, status=2).stderr
    assert film.read_bytes() == before
    with pytest.raises(featurize.InputError, match="min_seconds"):
        featurize.find_shots(film, min_seconds=-1)


def test_torch_is_not_imported(film):
    code = "import sys, featurize; print(len(featurize.find_shots(sys.argv[1])), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, film]).split() == [b"3", b"False"]


def test_real_edits(data):
    for name, seconds in {"odd/nasa_13013.mp4": [5.5, 8.008], "sound/video7966.mp4": [2.8, 6.373, 8.842]}.items():
        assert [shot.start for shot in featurize.find_shots(data / name)[1:]] == pytest.approx(seconds, abs=0.15)


def test_all_cores_decode_the_same_frames(film):
    needs = Frames(View((8, 8)), every_frame=True)
    with decoding_on_all_cores():
        frames, times = items(film, needs)
    expected_frames, expected_times = items(film, needs)
    assert len(frames) == CUTS[-1]
    assert np.array_equal(frames, expected_frames)
    assert np.array_equal(times, expected_times)
