"""The features and clips that a run takes."""

import dataclasses
import shutil

import numpy as np
import pytest
from making import extract, run
from making import run as run_command

import caption
from caption.runs.clips import KeptRows
from caption.runs.run import read_run
from caption.training.setup import is_sound
from caption.training.splits import fold_ids, split_clips
from featurize import Clip, InputError, Recipe, open_store
from featurize.store.decisions import Shot
from test_caption.stores import QUICK, import_store, make_clips, make_rows

TINY_OPTIONS = ["--epochs=1", "--set=hidden=8", "--set=projection=8", "--set=attention=8", "--set=embedding=8"]


@pytest.fixture(scope="module")
def silent_store(tmp_path_factory):
    """Two of Hori et al.'s three features, for videos without sound."""
    store = import_store(tmp_path_factory.mktemp("silent") / "store", feature="vgg16")
    return import_store(store, dict.fromkeys(make_rows(), np.empty((0, 5), "f4")), feature="mfcc")


@pytest.mark.parametrize("features", [["--features=vgg16"], ["--features=vgg16,mfcc"], []], ids=str)
@pytest.mark.parametrize("model", ["attentional-fusion", "temporal-attention"])
def test_horis_preset_takes_whichever_features_there_are(silent_store, tmp_path, features, model):
    options = ["--preset=hori2017", "--model", model, *features, *TINY_OPTIONS]
    command = ["caption", "train", "--store", silent_store, "--out", tmp_path / "run", *options]
    warned = "row of mfcc, so the model leaves it out" in run(*command).stderr
    assert warned == (features != ["--features=vgg16"])
    assert list(read_run(tmp_path / "run").recipes) == ["vgg16"]
    assert "Epoch 2" in run(*command, "--epochs=2").stderr
    assert len(caption.load(tmp_path / "run").decode(silent_store)) == 6


def test_an_empty_feature_alone_is_refused(silent_store, tmp_path):
    with pytest.raises(InputError, match="lack a picture or sound"):
        caption.train(silent_store, tmp_path / "run", features="mfcc", **QUICK)


@pytest.mark.parametrize(
    ("feature", "extractor", "notes", "expected"),
    [
        ("loudness", "my_own", {"input": "sound"}, True),
        ("whisper", "lip_reader", {"input": "frames"}, False),
        ("audio", "vggish", {}, True),
        ("mfcc", "imported", {}, True),
        ("resnet", "timm", {}, False),
    ],
)
def test_which_features_are_sound(feature, extractor, notes, expected):
    assert is_sound(feature, Recipe(extractor, 1, {}, notes=notes)) is expected


def test_without_a_validation_split(tmp_path):
    store = import_store(tmp_path / "store", clips=[dataclasses.replace(clip, split="train") for clip in make_clips()])
    assert "held out" in run("caption", "train", "--store", store, "--out", tmp_path / "run", *TINY_OPTIONS).stderr
    assert len(read_run(tmp_path / "run").held_out) == 3
    train, val, held_out = split_clips(open_store(store), read_run(tmp_path / "run").settings)
    assert [clip.id for clip in val] == held_out
    assert {clip.id for clip in train} == {clip.id for clip in make_clips()} - set(held_out)


def test_many_cut_captions_get_a_warning(small, tmp_path):
    result = run("caption", "train", "--store", small.store, "--out", tmp_path, "--set=max_words=3", *TINY_OPTIONS)
    assert "100% of the training captions have over 3 tokens" in result.stderr


def test_folds_keep_a_video_together_and_tell_namesakes_apart():
    def folds(root):
        clips = []
        for day in range(6):
            video = f"{root}/day{day}/clip.mp4"
            clips += [Clip(f"{day}-whole", video), Clip(f"{day}-a", video, end=1), Clip(f"{day}-b", video, start=1)]
        return [fold_ids(clips, index, 3) for index in range(3)]

    for fold in folds("/data"):
        assert len(fold) == 6
        assert len({clip_id[0] for clip_id in fold}) == 2
    assert folds("/moved/elsewhere") == folds("/data")


def test_maps_and_text_are_left_out_or_refused(filmed, tmp_path):
    store = shutil.copytree(filmed.store, tmp_path / "store")
    pipeline = tmp_path / "more.yaml"
    pipeline.write_text("features:\n  maps: {extractor: maps}\n  words: {extractor: brightness-words}\n")
    extract(filmed.videos / "v000.mp4", "--pipeline", pipeline, "--out", store)
    command = ["caption", "train", "--store", store, "--out", tmp_path / "run", *TINY_OPTIONS]
    assert "are arrays of shape (3, 4, 4)" in run(*command, "--features=cells,maps", status=2).stderr
    assert "are text" in run(*command, "--features=words", status=2).stderr
    assert "leaves out: maps, words" in run(*command).stderr
    modalities = read_run(tmp_path / "run").modalities
    assert [(modality.name, modality.sound) for modality in modalities] == [("cells", False), ("loudness", True)]


def test_a_feature_that_is_left_out_does_not_choose_the_clips(tmp_path):
    store = import_store(tmp_path / "store")
    import_store(store, dict.fromkeys(make_rows().keys() - {"c03"}, np.empty((0, 5), "f4")), feature="mfcc")
    caption.train(store, tmp_path / "run", **QUICK)
    assert "c03" in read_run(tmp_path / "run").training_captions
    assert len(caption.train(store, tmp_path / "run", epochs=2)) == 2
    assert len(caption.train(store, tmp_path / "run", epochs=3, features="picture,mfcc")) == 3


def test_segmented_warns_of_captions_without_spaces(tmp_path):
    store = import_store(tmp_path / "store", clips=make_clips(["红色的球", "绿色的球", "蓝色的球"]))
    result = run(
        "caption", "train", "--store", store, "--out", tmp_path / "run", "--segmented", *TINY_OPTIONS, status=2
    )
    assert "Most captions have no spaces" in result.stderr


def test_long_captions_are_learnt_whole_unless_a_limit_is_given(tmp_path):
    store = import_store(tmp_path / "store", clips=make_clips(["a ball " * 21, "a dog", "a cat"]))
    for name, settings, limit in (("whole", {}, 42), ("cut", {"max_words": 30}, 30)):
        caption.train(store, tmp_path / name, **QUICK | settings)
        chosen = read_run(tmp_path / name).settings
        assert (chosen.max_words, chosen.search.max_words) == (limit, limit)


def test_what_a_person_has_decided_counts(filmed, tmp_path):
    store = open_store(shutil.copytree(filmed.store, tmp_path / "store"))
    whole = KeptRows(store)
    decisions = store.decisions()
    decisions.add("v000", "verdict", "drop")
    decisions.add("v001", "captions", ["a corrected caption"])
    decisions.add("v002", "verdict", "drop", Shot(0, 1), 2.5)
    caption.train(store.location, tmp_path / "run", **QUICK | {"fold": [0, 11]})
    run = read_run(tmp_path / "run")
    assert "v000" not in [*run.training_captions, *run.held_out]
    assert run.training_captions["v001"] == ["a corrected caption"]
    rows = KeptRows(store)
    assert rows.read("cells", "v002", None).times.min() == 1
    assert rows.clip_digest("cells", "v002") != whole.clip_digest("cells", "v002")
    assert rows.clip_digest("cells", "v001") == whole.clip_digest("cells", "v001")


def test_an_epoch_shows_how_far_it_is_in_a_file(small, tmp_path, monkeypatch):
    monkeypatch.setattr("featurize.files.progress_bar.LOG_SECONDS", 0)
    monkeypatch.setattr("featurize.files.progress_bar.DELAY_SECONDS", 0)
    arguments = ["--store", small.store, "--out", tmp_path, "--epochs", 1, "--set", "hidden=8", "--set", "batch_size=6"]
    printed = run_command("caption", "train", *arguments).stderr
    assert "Epoch 1: 1 of 2 batches" in printed and "Validation: 1 of 1" in printed
    assert "train:" not in printed and "val:" not in printed
