"""`caption describe`, `caption.describe` and `caption.load`, with a tiny model and with runs."""

import dataclasses
import json
import pickle
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from making import SMALL, ffmpeg, run, write_video, write_videos
from test_featurize.extractors.text.tiny import SIZE, save_tiny, smolvlm
from test_featurize.files.fixtures import own_cache, server  # noqa: F401

import caption
import featurize
from caption.inference.cues import Timing, cues_of
from featurize.extractors.text import captioner
from featurize.extractors.text.captions import ANSWER_TOKENS, SENTENCE_TOKENS
from featurize.files.cache import cache_folder
from featurize.inputs.manifest_output import ManifestOutput
from featurize.pipeline import pipeline_of
from featurize.store.decisions import Shot

QUICK = {"size": SIZE, "max_tokens": 6}
TWO_SHOTS = "-f lavfi -i testsrc2=s=64x48:d=1 -f lavfi -i smptebars=s=64x48:d=1 -filter_complex concat"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"), smolvlm)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_videos(tmp_path_factory.mktemp("videos"), 3, frames=16)


@pytest.fixture(scope="module")
def describer(model):
    return caption.load(model, **QUICK)


def describe(model, *arguments, status=0):
    return run("caption", "describe", "--model", model, "--size", SIZE, "--max-tokens", 6, *arguments, status=status)


def publish(server, folder):  # noqa: F811
    server.files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_one_video_prints_its_sentence_and_several_their_ids(model, videos, describer):
    expected = describer.videos(videos)
    assert len({own.text for own in expected}) > 1
    assert all(own.text.endswith(".") for own in expected if own.text)  # random weights may write nothing
    assert describe(model, videos / "v001.mp4").stdout == f"{expected[1].text}\n"
    assert describe(model, videos).stdout.splitlines() == [f"{own.id}: {own.text}" for own in expected]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(describer.caption, sorted(videos.iterdir()))) == [own.text for own in expected]
    assert pickle.loads(pickle.dumps(describer)).videos(videos) == expected


def test_timed_captions_in_each_format(model, videos, describer, tmp_path):
    video = videos / "v000.mp4"
    expected = describer.videos(video, every=1.0)
    assert [(own.id, own.start, own.end) for own in expected] == [("v000", 0, 1), ("v000", 1, pytest.approx(2, 0.1))]
    assert describe(model, video, "--every", 1).stdout.strip() == caption.to_subtitles(expected).strip()
    describe(model, video, "--every", 1, "--out", tmp_path / "a.json")
    assert (tmp_path / "a.json").read_text() == caption.to_json(expected)
    describe(model, videos, "--format", "vtt", "--out", tmp_path / "subtitles")
    whole = (tmp_path / "subtitles" / "v002.vtt").read_text()
    assert whole.startswith("WEBVTT\n\n1\n00:00:00.000 --> 00:00:02.") and whole.count("-->") == 1


def test_shots_are_found_once_and_get_a_caption_each(model, tmp_path, monkeypatch):
    video = ffmpeg(TWO_SHOTS, tmp_path / "two.mp4")
    shots = [("two", shot.start, shot.end) for shot in featurize.find_shots(video)]
    assert len(shots) == 2
    captions = caption.describe(video, model, shots=True, store=tmp_path / "s.zarr", **QUICK)
    assert [(own.id, own.start, own.end) for own in captions] == shots
    assert caption.describe(video, model, shots=True, **QUICK) == captions
    monkeypatch.setattr(av, "open", None)
    assert caption.describe(video, model, shots=True, store=tmp_path / "s.zarr", **QUICK) == captions


@pytest.mark.parametrize("timing", [[], ["--shots"]])
def test_no_subtitle_stays_for_a_long_time(model, tmp_path, timing):
    video = write_video(tmp_path / "still.mp4", colour=(0, 0, 0), frames=8 * 36, sound=False)
    cues = describe(model, video, *timing, "--format", "srt").stdout.strip().split("\n\n")
    assert len(cues) == 3
    assert cues[1] == "2\n00:00:12,000 --> 00:00:24,000\nA blank black screen."


def test_a_manifests_clips_keep_their_ids_and_spans(model, videos, describer, tmp_path):
    line = {"id": "late_1_2", "video": str(videos / "v000.mp4"), "start": 1, "end": 2, "split": "val", "caption": "a"}
    manifest = tmp_path / "m.jsonl"
    manifest.write_text(json.dumps(line) + "\n" + json.dumps({"id": "gone", "video": "gone.mp4"}))
    options = ["--manifest", manifest, "--store", tmp_path / "s.zarr", "--format", "json"]
    (entry,) = json.loads(describe(model, *options, status=1).stdout)
    text = describer.videos(featurize.Clip("span", line["video"], start=1, end=2))[0].text
    assert entry == {"image_id": "late_1_2", "caption": text, "start": 1, "end": 2}
    assert featurize.open_store(tmp_path / "s.zarr").ids("caption") == ["late_1_2"]
    timed = caption.describe(manifest, model, every=0.5, **QUICK)
    assert [(own.id, own.start) for own in timed] == [("late_1_2", 1), ("late_1_2", 1.5), ("gone", None)]


def test_a_cue_takes_its_own_part_of_a_sound_file(videos):
    dubbed = featurize.Clip("dubbed", videos / "v000.mp4", audio="dub.wav", audio_start=10)
    cues, _ = cues_of([dubbed], Timing(every=1))
    assert [cue.audio_start for cue in cues] == [10, 11]


@pytest.mark.parametrize("with_store", [False, True])
def test_ctrl_c_keeps_the_batch_that_is_being_written(model, videos, tmp_path, monkeypatch, own_cache, with_store):  # noqa: F811
    arguments = [videos / "v000.mp4", "--every", 0.1, "--workers", 0]
    arguments += ["--store", tmp_path / "s.zarr"] if with_store else []
    written = []

    def write(self, viewing, prompts):
        written.extend(prompts)
        if len(written) == 16:
            signal.raise_signal(signal.SIGTERM)
        return ["A dog."] * len(prompts)

    monkeypatch.setattr(captioner.PretrainedCaptions, "_sentences", write)
    describe(model, *arguments, status=143)
    result = describe(model, *arguments)
    assert "16 already" in result.stderr
    assert len(written) == result.stdout.count("A dog.") > 16
    assert not list(cache_folder().glob("unfinished-*/*"))


def test_a_store_keeps_the_captions(model, videos, describer, tmp_path):
    store = tmp_path / "s.zarr"
    describe(model, videos / "v001.mp4", "--store", store)
    assert "2 done, 1 already in the store" in describe(model, videos, "--store", store).stderr
    opened = featurize.open_store(store)
    stored = [opened.read("caption", own).values[0] for own in opened.ids("caption")]
    assert sorted(stored) == sorted(own.text for own in describer.videos(videos))
    assert "prompt" in describe(model, videos, "--store", store, "--prompt", "what", status=2).stderr
    describe(model, videos, "--store", store, "--prompt", "what", "--feature", "answer", "--shard", "0/2")
    assert 0 < len(featurize.open_store(store).ids("answer")) < 3


def test_another_video_of_a_stored_name_gets_its_own_caption(model, videos, tmp_path):
    other = write_video(tmp_path / "tue" / "v000.mp4", seed=9)
    (first,) = caption.describe(videos / "v000.mp4", model, store=tmp_path / "s.zarr", **QUICK)
    (second,) = caption.describe(other, model, store=tmp_path / "s.zarr", **QUICK)
    assert sorted(featurize.open_store(tmp_path / "s.zarr").ids("caption")) == sorted([first.id, second.id])


@pytest.mark.parametrize("timing", [[], ["--every", 5], ["--shots"]])
def test_a_broken_video_costs_only_itself(model, videos, tmp_path, timing):
    (tmp_path / "broken.mp4").write_text("no video")
    result = describe(model, tmp_path / "broken.mp4", videos / "v000.mp4", *timing, status=1)
    assert result.stdout.startswith("v000") and "broken" not in result.stdout
    assert f"Failed {tmp_path / 'broken.mp4'}" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--every", 1, "--shots"], "not both"),
        (["--every", 0], "at least 0.1"),
        (["--frames", 0], "frames"),
        (["--scheduler", "tcp://127.0.0.1:1"], "needs --store"),
        (["absent.mp4"], "absent.mp4"),
    ],
)
def test_wrong_arguments(model, videos, arguments, message):
    assert message in describe(model, videos, *arguments, status=2).stderr


def test_help_states_the_extractors_defaults():
    text = " ".join(run("caption", "describe", "--help").stdout.split())
    default = captioner.PretrainedCaptions()
    assert default.model.replace("-", "") in text.replace("- ", "").replace("-", "")
    assert f"[default: {default.frames}]" in text and f"[default: {default.size}]" in text
    assert f"{SENTENCE_TOKENS}, or {ANSWER_TOKENS}" in text


def test_with_no_name_the_default_model_comes_from_the_hub(model, videos, describer, server):  # noqa: F811
    publish(server, model)
    result = run("caption", "describe", videos / "v000.mp4", "--size", SIZE, "--max-tokens", 6)
    assert f"{captioner.DEFAULT_MODEL} needs a download of" in result.stderr
    assert result.stdout.strip() == describer.caption(videos / "v000.mp4")
    assert caption.load(**QUICK).videos(videos) == describer.videos(videos)
    assert caption.load("some/model", **QUICK).videos(videos) == describer.videos(videos)
    assert "caption describe --model" in run("caption", "decode", "some/model", "--video", videos, status=2).stderr


def test_a_run_describes_with_or_without_a_store(filmed, tmp_path):
    video = filmed.videos / "v003.mp4"
    expected = caption.load(filmed.run).videos(video, every=1)
    for store in (None, tmp_path / "s.zarr"):
        captions = caption.describe(video, filmed.run, every=1, store=store, workers=0)
        assert caption.to_json(captions) == caption.to_json(expected)
    stored = featurize.open_store(tmp_path / "s.zarr")
    assert np.size(stored.read("cells", "v003_0_1").values)
    with pytest.raises(featurize.InputError, match="`prompt=` goes with a pretrained model"):
        caption.describe(video, filmed.run, prompt="what")


def test_a_store_keeps_the_captions_of_each_run_and_search(filmed, tmp_path):
    video = filmed.videos / "v003.mp4"
    decode = ["caption", "decode", filmed.run, "--video", video, "--store", tmp_path / "s.zarr", "--workers", 0]
    text = json.loads(run(*decode).stdout)[0]["caption"]
    assert "0 done, 1 already in the store" in run(*decode).stderr
    assert "1 done" in run(*decode, "--beam", 1).stderr
    caption.describe(video, filmed.run, store=tmp_path / "s.zarr", feature="mine", workers=0)
    store = featurize.open_store(tmp_path / "s.zarr")
    assert len([name for name in store.features if name.startswith("caption-")]) == 2
    assert list(store.read("mine", "v003").values) == [text]
    assert str(filmed.run) not in repr(store.recipe("mine"))


def test_a_manifest_of_shots_comes_back_with_captions_and_a_persons_corrections(model, tmp_path):
    store = tmp_path / "s.zarr"
    shots = featurize.find_shots(ffmpeg(TWO_SHOTS, tmp_path / "two.mp4"), store=store, workers=0)
    featurize.write_manifest(shots, tmp_path / "kept.jsonl")
    featurize.open_store(store).decisions().add("two", "captions", ["Bars."], Shot(shots[1].start, shots[1].end))
    describe(model, "--manifest", tmp_path / "kept.jsonl", "--store", store, "--out", tmp_path / "captioned.jsonl")
    written = featurize.open_store(store).read("caption", shots[0].id).values[0]
    expected = [dataclasses.replace(shot, captions=[text]) for shot, text in zip(shots, [written, "Bars."])]
    assert featurize.read_manifest(tmp_path / "captioned.jsonl") == expected
    describe(model, store, "--per", "shot", "--limit", 1, "--format", "manifest", "--out", tmp_path / "first.csv")
    assert featurize.read_manifest(tmp_path / "first.csv") == expected[:1]


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
def test_a_manifest_keeps_its_scores(model, videos, tmp_path, ending):
    scores = [{"motion": 0.5, "screen_text": "12", "caption": "Old."}, {"motion": None, "screen_text": "=Exit"}]
    ManifestOutput(tmp_path / f"kept.{ending}").write_clips(featurize.find_clips(videos)[:2], scores)
    describe(model, "--manifest", tmp_path / f"kept.{ending}", "--out", tmp_path / "captioned.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "captioned.jsonl").read_text().splitlines()]
    assert [(line["motion"], line["screen_text"]) for line in lines] == [(0.5, "12"), (None, "=Exit")]
    assert "caption" not in lines[0]


def test_a_run_with_features_of_two_types_recomputes_one(filmed, tmp_path):
    trained_on = shutil.copytree(filmed.store, tmp_path / "store")
    opened = featurize.open_store(trained_on)
    cells = pipeline_of({"cells": opened.recipe("cells")})["cells"]
    featurize.extract(opened.clips(), trained_on, {"half": cells}, dtype="float16", workers=0)
    caption.train(trained_on, tmp_path / "run", **SMALL | {"epochs": 1})
    arguments = ["describe", filmed.videos / "v003.mp4", "--model", tmp_path / "run", "--store", tmp_path / "s.zarr"]
    arguments += ["--workers", 0]
    expected = run("caption", *arguments).stdout
    again = run("caption", *arguments, "--recompute", "half")
    assert again.stdout == expected
    assert "1 done" in again.stderr and "1 already in the store" in again.stderr
    assert "'hlaf'" in run("caption", *arguments, "--recompute", "hlaf", status=2).stderr


def test_a_run_comes_from_the_hub_without_its_other_files(filmed, server, tmp_path, monkeypatch):  # noqa: F811
    publish(server, filmed.run)
    server.files |= {"setup.py": b"code", "weights.bin": b"pickled"}
    monkeypatch.chdir(tmp_path)
    video = filmed.videos / "v003.mp4"
    expected = caption.load(filmed.run).caption(video)
    assert json.loads(run("caption", "decode", "some/run", "--video", video).stdout)[0]["caption"] == expected
    assert [server.downloads_of(name) for name in ("setup.py", "weights.bin", "state.safetensors")] == [0, 0, 0]
    server.requests.clear()
    assert run("caption", "describe", video, "--model", "some/run").stdout.strip() == expected
    shutil.copytree(filmed.run, tmp_path / "runs" / "first")
    assert "is not a run" in run("caption", "decode", "runs/frist", "--video", video, status=2).stderr
    assert server.requests == []
    server.lasting_fault = 404
    assert "no such folder, and the Hugging Face Hub" in describe("some/other", video, status=2).stderr


def test_no_output_or_message_shows_the_secret_of_a_url(filmed, server, tmp_path, monkeypatch):  # noqa: F811
    def signed(name):
        return f"http://127.0.0.1:{server.server_port}/{name}?token=MADEUP"

    monkeypatch.setattr("caption.scoring.predictions.read_text", lambda url: '[{"id": "1", "caption": "a dog"}]')
    manifest = tmp_path / "m.jsonl"
    manifest.write_text(json.dumps({"video": signed("gone.mp4")}))
    _, failure = caption.describe([manifest, filmed.videos / "v000.mp4"], filmed.run)
    assert "gone.mp4" in failure.error and "MADEUP" not in repr(failure)
    table = caption.compare([signed("p.json")], {"1": ["a dog"]}, baseline=signed("p.json"), meteor=False).table()
    assert "p.json" in table and "MADEUP" not in table
    assert "MADEUP" not in describe(signed("model"), filmed.videos, status=2).output
