"""Random sequences of all that can happen to a store, against a model of it that is two dicts."""

import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from making import write_video
from probes import BrightnessWords, Cells

import featurize
from featurize import Clip, open_store
from featurize.store.catalogue import sizes
from featurize.store.names import escape

IDS = ("a", "b", "c/d")
EXTRACTORS = {"cells": (Cells(fps=2), Cells(fps=4)), "words": (BrightnessWords(),) * 2}
some_ids = st.lists(st.sampled_from(IDS), min_size=1, unique=True)
versions = st.integers(0, 1)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Two contents that a clip's file may have."""
    folder = tmp_path_factory.mktemp("contents")
    return [write_video(folder / f"{version}.mp4", version, sound=False) for version in (0, 1)]


@functools.cache
def rows_of(feature, recipe, video):
    return featurize.Featurizer({feature: EXTRACTORS[feature][recipe]})(video)[feature].values.tolist()


class LifeOfAStore(RuleBasedStateMachine):
    def __init__(self, videos):
        super().__init__()
        self.videos = videos
        self.folder = Path(tempfile.mkdtemp())
        self.store = self.folder / "0.zarr"
        self.captions = {}  # by the id of each listed clip
        self.arrays = {}  # the rows, by feature and id
        self.set_aside = {}  # like `arrays`, for the content that a clip's file had before
        self.contents = {}  # by id
        self.files = {}  # like `contents`, also where the extraction was refused
        self.recipes = {}  # by feature
        self.damaged = set()  # keys of `arrays`
        self.copies = 0

    def teardown(self):
        shutil.rmtree(self.folder)

    def is_whole(self):
        return not self.damaged

    def is_current(self, feature, clip_id):
        """Readers leave out the rows of a file that has been replaced since."""
        return feature == "outside" or self.files[clip_id] == self.contents[clip_id]

    def forget(self, is_gone):
        self.arrays = {key: rows for key, rows in self.arrays.items() if not is_gone(*key)}
        self.set_aside = {key: rows for key, rows in self.set_aside.items() if not is_gone(*key)}

    def replace_video(self, clip_id):
        """There are only two contents, so what was set aside is of the one that comes back."""
        for key in ((feature, clip_id) for feature in EXTRACTORS):
            if key in self.arrays:
                self.set_aside[key] = self.arrays.pop(key)
            elif key in self.set_aside:
                self.arrays[key] = self.set_aside.pop(key)

    @initialize()
    def begin(self):
        self.extract(list(IDS), "cells", recipe=0, content=0, recompute=False, caption="")

    @precondition(is_whole)
    @rule(
        ids=some_ids,
        feature=st.sampled_from(sorted(EXTRACTORS)),
        recipe=versions,
        content=versions,
        recompute=st.booleans(),
        caption=st.sampled_from(["", "one", "two"]),
    )
    def extract(self, ids, feature, recipe, content, recompute, caption):
        extractor = EXTRACTORS[feature][recipe]
        paths = [shutil.copy(self.videos[content], self.folder / f"{escape(clip_id)}.mp4") for clip_id in ids]
        self.files |= dict.fromkeys(ids, content)
        clips = [Clip(clip_id, path, captions=[caption] if caption else []) for clip_id, path in zip(ids, paths)]
        call = functools.partial(
            featurize.extract,
            clips,
            self.store,
            {feature: extractor},
            workers=0,
            recompute=[feature] if recompute else [],
        )
        has_arrays = any(name == feature for name, _ in self.arrays)
        if has_arrays and self.recipes[feature] != extractor and not recompute:
            with pytest.raises(featurize.InputError, match="another recipe"):
                call()
            return
        if recompute or self.recipes.get(feature) != extractor:
            self.forget(lambda name, _: name == feature)
        for clip_id in ids:
            if self.contents.get(clip_id) != content:
                self.replace_video(clip_id)
            self.contents[clip_id] = content
        rows = rows_of(feature, recipe, self.videos[content])
        up_to_date = [clip_id for clip_id in ids if self.arrays.get((feature, clip_id)) == rows]
        summary = call()
        assert (summary.skipped, summary.done) == (len(up_to_date), len(ids) - len(up_to_date))
        self.recipes[feature] = extractor
        for clip in clips:
            self.arrays[feature, clip.id] = rows
            self.set_aside.pop((feature, clip.id), None)
            self.captions[clip.id] = clip.captions or self.captions.get(clip.id, ())

    @precondition(is_whole)
    @rule(ids=some_ids, value=versions, recompute=st.booleans())
    def import_(self, ids, value, recompute):
        rows = np.full((2, 3), value, "f4")
        np.savez(self.folder / "rows.npz", **{escape(clip_id): rows for clip_id in ids})
        clips = [Clip(clip_id) for clip_id in ids]
        featurize.import_features(self.folder / "rows.npz", "outside", self.store, clips, recompute=recompute)
        if recompute:
            self.forget(lambda name, _: name == "outside")
        self.recipes["outside"] = None
        for clip_id in ids:
            self.arrays["outside", clip_id] = rows.tolist()
            self.captions.setdefault(clip_id, ())

    @precondition(lambda self: self.captions)
    @rule(data=st.data())
    def remove_a_clip(self, data):
        clip_id = data.draw(st.sampled_from(sorted(self.captions)))
        featurize.remove(self.store, clips=clip_id)
        del self.captions[clip_id]
        self.forget(lambda _, other: other == clip_id)
        self.damaged &= self.arrays.keys()

    @precondition(lambda self: self.recipes)
    @rule(data=st.data())
    def remove_a_feature(self, data):
        feature = data.draw(st.sampled_from(sorted(self.recipes)))
        featurize.remove(self.store, features=feature)
        del self.recipes[feature]
        self.forget(lambda name, _: name == feature)
        self.damaged &= self.arrays.keys()

    @precondition(lambda self: self.captions and self.is_whole())
    @rule(data=st.data(), packed=st.booleans())
    def go_on_with_a_copy(self, data, packed):
        kept = data.draw(st.lists(st.sampled_from(sorted(self.captions)), min_size=1, unique=True))
        featurize.write_manifest(map(Clip, kept), self.folder / "kept.jsonl")
        source = self.store
        if packed:
            source = self.store.with_suffix(".zip")
            featurize.pack(self.store, source)
        self.copies += 1
        self.store = self.folder / f"{self.copies}.zarr"
        featurize.copy(source, self.store, manifest=self.folder / "kept.jsonl")
        self.captions = {clip_id: self.captions[clip_id] for clip_id in kept}
        self.forget(lambda feature, clip_id: clip_id not in kept or not self.is_current(feature, clip_id))
        self.set_aside = {}

    @precondition(is_whole)
    @rule()
    def pack_in_place(self):
        featurize.pack(self.store, in_place=True)
        assert not self.loose_arrays()

    def loose_arrays(self):
        return {(feature, clip) for feature, clip in self.arrays if (self.store / feature / escape(clip)).is_dir()}

    def only_copies(self):
        """The whole loose arrays of the features without packs. Deleting another might show an earlier, packed one."""
        loose = self.loose_arrays() - self.damaged
        return sorted(key for key in loose if not (self.store / key[0] / "~packs").exists())

    @precondition(lambda self: self.is_whole() and list(self.store.glob("*/~packs/0*")))
    @rule(data=st.data(), part=st.sampled_from(["zarr.json", "index/c.0.0", "names/c.0"]))
    def damage_a_pack_and_repair(self, data, part):
        pack = data.draw(st.sampled_from(sorted(self.store.glob("*/~packs/0*"))).map(lambda path: path / part))
        pack.write_bytes(pack.read_bytes()[:-3])
        assert len(featurize.verify(self.store, repair=True)) == 1

    @rule(harm=st.sampled_from(["keep a copy", "put the copy back", "delete", "cut short", "flip"]))
    def spoil_the_catalogue(self, harm):
        catalogue = self.store / "_featurize/catalogue"
        copy = self.folder / "catalogue"
        if harm in ("keep a copy", "put the copy back"):
            source, target = (catalogue, copy) if harm == "keep a copy" else (copy, catalogue)
            if source.exists():
                shutil.rmtree(target, ignore_errors=True)
                shutil.copytree(source, target)
            return
        for file in [path for path in catalogue.rglob("*") if path.is_file()]:
            content = bytearray(file.read_bytes())
            if harm == "delete":
                file.unlink()
            elif content:
                content[len(content) // 3] ^= 1
                file.write_bytes(content if harm == "flip" else content[: len(content) // 3])

    @precondition(only_copies)
    @rule(
        data=st.data(), part=st.sampled_from(["c.*", "zarr.json", ""]), place=st.floats(0, 0.99), delete=st.booleans()
    )
    def damage_an_array(self, data, part, place, delete):
        feature, clip_id = data.draw(st.sampled_from(self.only_copies()))
        array = self.store / feature / escape(clip_id)
        self.damaged.add((feature, clip_id))
        if not part:
            shutil.rmtree(array)
            return
        (file,) = array.glob(part)
        content = bytearray(file.read_bytes())
        content[int(place * len(content))] ^= 1
        file.unlink() if delete else file.write_bytes(content)

    @precondition(lambda self: self.arrays and self.is_whole())
    @rule(data=st.data())
    def lose_a_recipe_and_repair(self, data):
        feature, _ = data.draw(st.sampled_from(sorted(self.arrays)))
        (self.store / feature / "zarr.json").unlink()
        assert [damage.key for damage in featurize.verify(self.store, repair=True)] == [f"{feature}/zarr.json"]

    @precondition(lambda self: self.damaged)
    @rule()
    def repair(self):
        featurize.verify(self.store, repair=True)
        self.forget(lambda *key: key in self.damaged)
        self.damaged = set()

    @invariant()
    def the_store_is_what_the_model_says(self):
        assert {(damage.feature, damage.clip) for damage in featurize.verify(self.store)} == self.damaged
        store = open_store(self.store)
        assert {clip.id: clip.captions for clip in store.clips()} == self.captions
        assert store.features == sorted(self.recipes)
        for feature in store.features:
            for clip_id in IDS:
                if (feature, clip_id) in self.arrays.keys() - self.damaged:
                    assert store.read(feature, clip_id).values.tolist() == self.arrays[feature, clip_id]
                else:
                    with pytest.raises(featurize.Error):
                        store.read(feature, clip_id)

    @precondition(is_whole)
    @invariant()
    def the_totals_are_what_the_model_says(self):
        """They come from the catalogue, where there is one."""
        facts = featurize.inspect(self.store)
        assert facts["clips"] == len(self.captions)
        for feature, own in facts["features"].items():
            current = [clip for clip in IDS if self.is_current(feature, clip)]
            lengths = [len(self.arrays[feature, clip]) for clip in current if (feature, clip) in self.arrays]
            assert (own["clips"], own["rows"]) == (len(lengths), sum(lengths))


@pytest.mark.parametrize("has_catalogue", [False, True])
def test_any_sequence_of_changes(videos, monkeypatch, has_catalogue):
    if has_catalogue:
        monkeypatch.setattr(sizes, "MIN_CLIPS", 1)
    chosen = settings(
        max_examples=12, stateful_step_count=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(seed(int(has_catalogue))(lambda: LifeOfAStore(videos)), settings=chosen)
