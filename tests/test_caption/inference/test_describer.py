"""Captions from stores and from raw video."""

import dataclasses
import gc
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from making import extract, write_video

import caption
from caption.runs.tensors import load_tensors, save_tensors
from featurize import DamagedError, InputError
from test_caption.conftest import PIPELINE
from test_caption.stores import QUICK, beside_a_forked_child, import_store, make_clips, make_rows, share_right

searches = pytest.mark.parametrize("search", [{"beam": 4}, {"consensus": 30}], ids=["beam", "consensus"])


@searches
def test_a_caption_does_not_depend_on_its_batch(world, trained, search):
    describer = caption.load(trained, **search)
    for together in describer.decode(world)[::5]:
        (alone,) = describer.decode(world, ids=together.id)
        assert alone.text == together.text
        assert alone.alternatives[0][1] == pytest.approx(together.alternatives[0][1], abs=1e-4)


@searches
def test_an_ensemble(world, trained, search):
    assert share_right(world, [trained, trained], **search) > 0.9


def test_a_video_gets_the_caption_of_its_stored_features(filmed):
    describer = caption.load(filmed.run)
    stored = {own.id: own.text for own in describer.decode(filmed.store, "train")}
    assert len(set(stored.values())) > 5
    assert {own.id: own.text for own in describer.videos(sorted(filmed.videos.glob("*.mp4")))} == stored
    assert describer.caption(filmed.videos / "v003.mp4") == stored["v003"]


@pytest.mark.parametrize("in_store", [False, True])
def test_a_black_clip_gets_no_invented_scene_unless_the_run_hears_something(filmed, tmp_path, in_store):
    write_video(tmp_path / "in/black.mp4", colour=(1, 1, 1), sound=False)
    write_video(tmp_path / "in/radio.mp4", colour=(1, 1, 1))
    write_video(tmp_path / "in/silent.mp4", sound=False)
    captions = caption.describe(tmp_path / "in", filmed.run, store=tmp_path / "s" if in_store else None, workers=0)
    assert [own.id for own in captions if own.text == "a blank black screen"] == ["black"]
    if in_store:
        decoded = caption.load(filmed.run).decode(tmp_path / "s")
        assert [own.text for own in decoded] == [own.text for own in captions]


def test_two_videos_of_one_name_keep_their_own_captions(filmed, tmp_path):
    describer = caption.load(filmed.run)
    expected = {}
    for day, source in (("mon", "v001.mp4"), ("tue", "v002.mp4")):
        (tmp_path / day).mkdir()
        shutil.copy(filmed.videos / source, tmp_path / day / "clip.mp4")
        expected[f"{day}/clip"] = describer.caption(filmed.videos / source)
    assert len(set(expected.values())) == 2
    assert {own.id: own.text for own in describer.videos(tmp_path / "tue", tmp_path / "mon")} == expected


def test_features_of_another_recipe_are_refused(filmed, small, tmp_path):
    (tmp_path / "pipeline.yaml").write_text(PIPELINE.replace("extractor: cells", "extractor: cells, fps: 2"))
    extract(filmed.videos / "v000.mp4", "--pipeline", tmp_path / "pipeline.yaml", "--out", tmp_path / "store")
    with pytest.raises(InputError, match=r"fps: 2\.0 against 4"):
        caption.load(filmed.run).decode(tmp_path / "store")
    with pytest.raises(InputError, match="was imported"):
        caption.load(small.run).caption(write_video(tmp_path / "a.mp4"))


def test_a_store_without_captions_is_captioned_whole_unless_a_split_is_named(small, tmp_path):
    uncaptioned = import_store(tmp_path / "store", clips=make_clips(sentences=()))
    describer = caption.load(small.run)
    assert len(describer.decode(uncaptioned)) == 21
    assert len(describer.decode(uncaptioned, "test")) == 6
    assert len(describer.decode(small.store)) == 6
    assert len(describer.decode(small.store, "all")) == 21


def test_an_empty_split_is_refused(small, tmp_path):
    store = import_store(tmp_path / "store", clips=[dataclasses.replace(clip, split="val") for clip in make_clips()])
    with pytest.raises(InputError, match="another `split=`"):
        caption.load(small.run).decode(store)


@searches
def test_threads_share_a_model(filmed, search):
    videos = sorted(filmed.videos.glob("*.mp4"))
    alone = [own.text for own in caption.load(filmed.run, **search).videos(videos)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(caption.load(filmed.run, **search).caption, videos)) == alone


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_goes_on_with_a_model_that_has_used_threads(filmed):
    describer = caption.load(filmed.run, device="cpu", max_words=3)

    def captions():
        gc.collect()  # which frees what earlier decoding left behind
        torch.ones(1 << 20).exp()  # large enough for PyTorch to use its threads
        return [own.text for own in describer.decode(filmed.store, "all") + describer.videos(filmed.videos)]

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = captions()
        assert beside_a_forked_child(captions) == (expected, expected)
    finally:
        torch.set_num_threads(threads)


def with_changed_weight(run, folder, name, value):
    path = shutil.copytree(run, folder) / "weights.safetensors"
    weights, _ = load_tensors(path)
    save_tensors(path, weights | {name: torch.full_like(weights[name], value)})
    return folder


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_refused_with_their_file(small, tmp_path, value):
    with pytest.raises(DamagedError, match=r"weights\.safetensors.*output\.bias holds NaN or infinity"):
        caption.load(with_changed_weight(small.run, tmp_path / "run", "output.bias", value))


def test_huge_features_are_refused_with_their_clip(small, tmp_path):
    rows = make_rows()
    rows["c17"][1, 2] = 1e38
    with pytest.raises(InputError, match=r"'c17'.*picture.*too large"):
        caption.load(small.run).decode(import_store(tmp_path / "store", rows))


@searches
def test_an_overflow_inside_the_model_names_the_one_clip(small, tmp_path, search):
    folder = with_changed_weight(small.run, tmp_path / "run", "prepare.normalizers.0.std", 1e-25)
    rows = make_rows()
    rows["c17"] *= 1e16
    with pytest.raises(InputError, match=r"'c17'.*overflow"):
        caption.load(folder, **search).decode(import_store(tmp_path / "store", rows))


def test_runs_that_split_words_differently_are_no_ensemble(tmp_path):
    store = import_store(tmp_path / "store", clips=make_clips(["红色 球", "绿色 球", "蓝色 球"]))
    caption.train(store, tmp_path / "characters", **QUICK)
    caption.train(store, tmp_path / "words", segmented=True, **QUICK)
    with pytest.raises(InputError, match="into words differently"):
        caption.load(tmp_path / "characters", tmp_path / "words", consensus=4)


def test_a_batch_that_does_not_fit_is_captioned_in_parts(small, monkeypatch):
    describer = caption.load(small.run)
    expected = [own.text for own in describer.decode(small.store)]
    encode = describer.runs[0].model.encode

    def encode_few(inputs):
        if len(inputs[0].mask) > 2:
            raise RuntimeError("CUDA error: out of memory")
        return encode(inputs)

    monkeypatch.setattr(describer.runs[0].model, "encode", encode_few)
    assert [own.text for own in describer.decode(small.store)] == expected
