"""Imported features that are not those of a run are refused, and those that are, are not."""

import dataclasses
import shutil

import numpy as np
import pytest

import caption
import featurize
from caption.runs.samples import evidence_against, take_sample
from featurize import InputError
from test_caption.runs.test_formats import edit_description
from test_caption.stores import CHINESE, import_store, make_clips, make_rows


def test_other_values_for_the_same_clips_are_refused_by_every_reader(small, tmp_path):
    store = import_store(tmp_path / "store", make_rows(seed=1))
    calls = [
        lambda: caption.load(small.run).decode(store),
        lambda: caption.evaluate(small.run, store=store),
        lambda: caption.explain(small.run, store),
        lambda: caption.train(store, tmp_path / "further", init=small.run, epochs=1),
    ]
    for call in calls:
        with pytest.raises(InputError, match=r"picture .* is not the feature"):
            call()


@pytest.mark.parametrize("sentences", [{}, {"sentences": ()}], ids=["captions", "none"])
def test_one_test_clip_is_enough_to_tell(small, tmp_path, sentences):
    store = import_store(tmp_path / "store", {"c20": make_rows(seed=1)["c20"]}, make_clips(**sentences))
    with pytest.raises(InputError, match="other values"):
        caption.load(small.run).decode(store)


def test_rounded_values_and_another_dataset_of_the_same_ids_are_taken(small, tmp_path):
    rounded = import_store(tmp_path / "rounded", {key: rows.astype("f2") for key, rows in make_rows().items()})
    other = import_store(tmp_path / "other", make_rows(seed=1), make_clips(CHINESE))
    for store in (rounded, other):
        assert len(caption.load(small.run).decode(store)) == 6


def test_a_run_that_kept_only_a_digest(small, tmp_path):
    folder = shutil.copytree(small.run, tmp_path / "run")
    digest = featurize.open_store(small.store).record("picture", "c00").sha256
    edit_description(folder, samples=None, import_samples={"picture": {"clip": "c00", "sha256": digest}})
    assert len(caption.load(folder).decode(small.store)) == 6
    with pytest.raises(InputError, match="'c00' has other values"):
        caption.load(folder).decode(import_store(tmp_path / "store", make_rows(seed=1)))


def test_new_clips_are_judged_by_their_columns_and_scale(tmp_path):
    random = np.random.default_rng(0)
    ours, theirs = random.normal(size=(2, 128))

    def store_of(name, usual, scale=1):
        clips = [dataclasses.replace(clip, id=name + clip.id) for clip in make_clips()]
        rows = {clip.id: scale * (usual + random.normal(size=(2, 128))) for clip in clips}
        return featurize.open_store(import_store(tmp_path / name, rows, clips))

    sample = take_sample(store_of("training", ours), "picture")
    assert evidence_against(sample, store_of("same", ours), "picture") is None
    assert "unrelated" in evidence_against(sample, store_of("other", theirs), "picture")
    assert "scale" in evidence_against(sample, store_of("normalised", ours, 1 / 16), "picture")
    standardised = take_sample(store_of("standardised", 0), "picture")
    assert evidence_against(standardised, store_of("alike", 0), "picture") is None
