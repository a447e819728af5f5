"""The commands as people type them."""

import csv
import json
import shutil

import pytest
from making import SMALL, run, write_videos

import caption
import featurize
from test_caption.stores import CHINESE, import_store, make_clips


def decoded_ids(*arguments):
    return [entry["image_id"] for entry in json.loads(run("caption", "decode", *arguments).stdout)]


def test_from_a_packed_store_to_a_comparison(world, tmp_path):
    store = tmp_path / "world.zip"
    featurize.pack(world, store)
    config = tmp_path / "small.yaml"
    config.write_text(json.dumps(SMALL))
    run("caption", "train", "--store", store, "--out", tmp_path / "run", "--config", config, "--set", "search.beam=2")
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")

    predictions = tmp_path / "predictions.json"
    result = run("caption", "decode", moved, "--store", store, "--n-best", 3, "--out", predictions)
    assert result.stderr.startswith("Wrote ")  # with no counts of splits, since every clip has features
    assert [len(entry["n_best"]) for entry in json.loads(predictions.read_text())] == [3] * 18
    scores = json.loads(run("caption", "evaluate", predictions, "--store", store, "--json", "--no-meteor").stdout)
    assert scores["BLEU-4"] > 0.9
    assert "+0.0%" in run("caption", "compare", predictions, moved, "--store", store, "--no-meteor").stdout


def test_chinese_words_to_a_spreadsheet_and_back(tmp_path):
    store = import_store(tmp_path / "store", clips=make_clips(CHINESE))
    folder = tmp_path / "run"
    table = tmp_path / "captions.csv"
    settings = [f"--set={key}={json.dumps(value)}" for key, value in SMALL.items()]
    run("caption", "train", "--store", store, "--out", folder, "--segmented", "--epochs", 30, *settings)
    run("caption", "decode", folder, "--store", store, "--out", table)
    text = table.read_text(encoding="utf-8")
    assert list(csv.reader(text.splitlines()))[:2] == [["\ufeffid", "caption"], ["c15", "一个 红色的 球在滚动"]]
    scores = json.loads(run("caption", "evaluate", table, "--store", store, "--segmented", "--json").stdout)
    assert scores == caption.evaluate(folder, store=store, segmented=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--features", "pictrue"], "Did you mean 'picture'"),
        (["--preset", "kim202"], "Did you mean 'kim2020'"),
        (["--preset", "best"], "--set retrieval.siglip=0"),
        (["--set", "encoder.pictrue=tanh"], "Did you mean 'picture'"),
        (["--set", "device=cpu"], "Give it as --device"),
        (["--set", "weights=x"], "Unknown key 'weights'"),
    ],
)
def test_mistakes_in_training(small, tmp_path, options, message):
    assert message in run("caption", "train", "--store", small.store, "--out", tmp_path, *options, status=2).stderr


def test_a_folder_of_other_files_is_not_trained_in(small, tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "is not a run" in run("caption", "train", "--store", small.store, "--out", tmp_path, status=2).stderr


@pytest.mark.parametrize("change", ["weights=x", "weights.picture=x"])
def test_weights_are_no_search_setting(small, change):
    result = run("caption", "decode", small.run, "--store", small.store, "--set", change, status=2)
    assert "--weights FEATURE=PATH" in result.stderr


def test_an_ending_that_names_no_format_gets_a_warning(small, tmp_path):
    result = run("caption", "decode", small.run, "--store", small.store, "--out", tmp_path / "captions.xlsx")
    assert "gets JSON" in result.stderr


def test_the_split_to_decode(small, tmp_path):
    uncaptioned = import_store(tmp_path / "store", clips=make_clips(sentences=()))
    assert len(decoded_ids(small.run, "--store", uncaptioned)) == 21
    assert len(decoded_ids(small.run, "--store", uncaptioned, "--split", "test")) == 6
    assert len(decoded_ids(small.run, "--store", small.store, "--split", "all", "--set", "search.beam=1")) == 21


def test_one_video_option_takes_what_a_glob_gives(filmed, tmp_path):
    videos = sorted(filmed.videos.glob("v00[0-2].mp4"))
    assert decoded_ids(filmed.run, "--video", *videos) == ["v000", "v001", "v002"]
    assert decoded_ids("--video", *videos, filmed.run, filmed.run) == ["v000", "v001", "v002"]
    assert "is not a run" in run("caption", "decode", filmed.run, tmp_path, "--video", *videos, status=2).stderr
    assert "Name a run" in run("caption", "decode", "--video", *videos, status=2).stderr
    result = run("caption", "decode", filmed.run, "--video", *videos, "--out", videos[1], status=2)
    assert "one of the inputs" in result.stderr


def test_subtitles_of_one_video(filmed):
    subtitles = run("caption", "decode", filmed.run, "--video", filmed.videos / "v000.mp4", "--every", 1).stdout
    assert subtitles.startswith("1\n00:00:00,000 --> 00:00:01,000\nclip")
    assert "3\n00:00:02,000 --> 00:00:02,500\n" in subtitles


def test_subtitles_of_namesakes_and_of_a_broken_video(filmed, tmp_path):
    folders = [write_videos(tmp_path / day, 1) for day in ("mon", "tue")]
    (tmp_path / "mon/empty.mp4").touch()
    out = tmp_path / "subtitles"
    options = ["--every", 2, "--format", "vtt", "--out", out]
    assert "empty.mp4" in run("caption", "decode", filmed.run, "--video", *folders, *options, status=1).stderr
    files = sorted(out.rglob("*.*"))
    assert files == [out / "mon/v000.vtt", out / "tue/v000.vtt"]
    assert files[0].read_text().startswith("WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.000\n")


def test_subtitles_of_an_archive(filmed, tmp_path):
    archive = shutil.make_archive(tmp_path / "two", "zip", write_videos(tmp_path / "two", 2))
    command = ["caption", "decode", filmed.run, "--video", archive, "--every", 1, "--out"]
    assert "a subtitle file each" in run(*command, tmp_path / "two.srt", status=2).stderr
    run(*command, tmp_path / "subtitles")
    assert sorted(path.name for path in (tmp_path / "subtitles").iterdir()) == ["v000.srt", "v001.srt"]
