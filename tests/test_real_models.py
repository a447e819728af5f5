"""The smallest real models, from a video to a result, through the commands. CI runs these."""

import json
import math
import re

import pytest
from making import ffmpeg, run

import featurize

pytestmark = [pytest.mark.models, pytest.mark.needs("ffmpeg")]

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
COLOURS = ("red", "green", "blue", "yellow")


@pytest.fixture
def screens(tmp_path):
    """A clip for each colour, of a square on white."""
    for colour in COLOURS:
        drawing = f"color=white:s=224x224:r=4:d=1,drawbox=32:32:160:160:{colour}:fill"
        ffmpeg(f"-f lavfi -i {drawing} -pix_fmt yuv420p", tmp_path / "screens" / f"{colour}.mp4")
    return tmp_path / "screens"


def test_describe_names_what_is_shown(data):
    printed = run("caption", "describe", data / "sound/women_long_jump.mp4", "--model", SMOLVLM).stdout
    assert len(printed.splitlines()) == 1
    assert re.search(r"track|jump|athlet|runn", printed)


def test_a_search_finds_each_colour(screens, tmp_path):
    store = tmp_path / "s.zarr"
    model = ["--model", "google/siglip-base-patch16-224", "--fps", 1]
    run("featurize", "extract", screens, *model, "--out", store, "--workers", 0)
    for colour in COLOURS:
        hits = json.loads(run("featurize", "search", store, f"a {colour} square", "--json").stdout)
        assert hits[0]["id"] == colour


def test_a_transcript_has_the_words_at_their_time(tmp_path):
    speech = "flite=voice=rms:text='the storm broke the bridge last night',adelay=3000,apad=pad_dur=2"
    video = ffmpeg("-f lavfi -i testsrc2=s=64x48:r=4:d=8 -f lavfi", tmp_path / "news.mp4", "-i", speech)
    pipeline = tmp_path / "speech.yaml"
    pipeline.write_text("features:\n  transcript: {extractor: transcript, model: openai/whisper-tiny}\n")
    run("featurize", "extract", video, "--pipeline", pipeline, "--out", tmp_path / "s.zarr", "--workers", 0)
    lines = featurize.open_store(tmp_path / "s.zarr").read("transcript", "news")
    assert "bridge last night" in " ".join(lines.values).lower()
    assert lines.times[0, 0] == pytest.approx(3.1, abs=0.6)


def test_a_step_of_fine_tuning_gives_a_run_that_captions(screens, tmp_path):
    splits = dict(zip(COLOURS, ("train", "train", "val", "test")))
    rows = [f"{colour}.mp4,a {colour} square,{split}" for colour, split in splits.items()]
    (screens / "captions.csv").write_text("\n".join(["video,caption,split", *rows]))
    pipeline = tmp_path / "tokens.yaml"
    pipeline.write_text("features:\n  tokens: {extractor: vision-tokens, count: 1}\n")
    store = tmp_path / "s.zarr"
    run("featurize", "extract", screens, "--pipeline", pipeline, "--out", store, "--workers", 0)

    tuned = tmp_path / "tuned"
    without_retrieval = ["--set", "retrieval.siglip=0", "--set", "retrieval.xclip=0"]
    log = run("caption", "train", "--store", store, "--preset", "finetune", *without_retrieval, "--out", tuned).output
    loss = float(re.search(r"validation loss ([\d.]+)", log)[1])
    assert loss < math.log(35_000) * 0.8  # a model without its pretrained weights guesses among 35,000 subwords

    (prediction,) = json.loads(run("caption", "decode", tuned, "--store", store, "--split", "test").stdout)
    assert prediction["image_id"] == "yellow"
    assert prediction["caption"].strip()
