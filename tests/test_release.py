"""Today's code goes on with a store, its zip file and a run that each release has just written."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from making import contents, downloaded, write_video, write_videos

import caption
import featurize

RELEASES = ("6c74e0d", "124587f")
CHECKOUT = Path(__file__).parents[1]
CLIPS = 8
ANIMALS = ("cat", "dog")
# The compiled kernels would take longer to build than these few frames take in PyTorch.
EXTRACTION = {"pipeline": "light", "workers": 0, "engine": "torch"}
TRAINING = {"projection": 16, "hidden": 16, "attention": 8, "embedding": 8, "learning_rate": 0.03, "patience": None}
EPOCHS = 15

# Run by the released code, in the folder that holds the videos.
WRITER = f"""
import json
import sys

import av
import numpy as np

import caption
import featurize

assert featurize.__file__.startswith(sys.argv[1]), featurize.__file__

# The first release passes an argument that PyAV 19 no longer takes. It matters only for titles that are not UTF-8.
if int(av.__version__.split(".")[0]) >= 19:
    real_open = av.open
    av.open = lambda *arguments, metadata_errors=None, **options: real_open(*arguments, **options)

summary = featurize.extract(featurize.find_clips("videos"), "store.zarr", **{EXTRACTION})
assert summary.done == {CLIPS}, summary
featurize.pack("store.zarr", "store.zip")
caption.train("store.zarr", "run", epochs={EPOCHS}, **{TRAINING})

store = featurize.open_store("store.zarr")
arrays = {{}}
for feature in store.features:
    for clip_id in store.ids(feature):
        rows = store.read(feature, clip_id)
        arrays[f"{{feature}} {{clip_id}} values"] = rows.values
        arrays[f"{{feature}} {{clip_id}} times"] = rows.times
np.savez("rows.npz", **arrays)

captions = {{found.id: found.text for found in caption.load("run").decode("store.zarr", "train")}}
clips = [[clip.id, clip.split, *clip.captions] for clip in store.clips()]
print(json.dumps({{"captions": captions, "clips": clips}}))
"""


@pytest.fixture(scope="module", params=RELEASES)
def installed_release(request, tmp_path_factory):
    """A folder for PYTHONPATH, with the release's packages and none of their dependencies."""
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    commit = request.param
    folder = tmp_path_factory.mktemp("release")
    archive = folder / "release.tar.gz"
    archived = subprocess.run(["git", "-C", CHECKOUT, "archive", "--output", archive, commit], capture_output=True)
    if archived.returncode:
        pytest.skip(f"this checkout does not have commit {commit}")
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, archive], check=True)
    return folder / "site"


def write_captioned_videos(folder):
    write_videos(folder, CLIPS)
    lines = ["video,caption,split"]
    for number in range(CLIPS):
        split = "train" if number < CLIPS - 2 else "val"
        lines.append(f"v{number:03d}.mp4,a {ANIMALS[number % 2]} runs,{split}")
    (folder / "captions.csv").write_text("\n".join(lines))


@pytest.fixture(scope="module")
def written(installed_release, tmp_path_factory):
    """The folder in which the release worked. Tests that change its store or its run take a copy."""
    downloaded(featurize.load_pipeline("light")["resnet18"])
    folder = tmp_path_factory.mktemp("written")
    write_captioned_videos(folder / "videos")
    environment = os.environ | {"PYTHONPATH": str(installed_release)}
    command = [sys.executable, "-c", WRITER, installed_release]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    (folder / "expected.json").write_text(result.stdout)
    return folder


@pytest.fixture(scope="module")
def expected(written):
    return json.loads((written / "expected.json").read_text())


@pytest.fixture
def store_copy(written, tmp_path):
    return shutil.copytree(written / "store.zarr", tmp_path / "store.zarr")


def modification_times(store):
    """Of every file of the features."""
    files = [*(store / "resnet18").rglob("c.*"), *(store / "mfcc").rglob("c.*")]
    assert len(files) >= 2 * CLIPS
    return {file: file.stat().st_mtime_ns for file in files}


def captions_of(run, store):
    return {found.id: found.text for found in caption.load(run).decode(store, "train")}


@pytest.mark.parametrize("name", ["store.zarr", "store.zip"])
def test_a_store_opens_whole(name, written, expected):
    assert featurize.verify(written / name) == []
    store = featurize.open_store(written / name)
    assert [[clip.id, clip.split, *clip.captions] for clip in store.clips()] == expected["clips"]
    with np.load(written / "rows.npz") as arrays:
        assert len(arrays) == 2 * 2 * CLIPS
        for key, array in arrays.items():
            feature, clip_id, part = key.split()
            np.testing.assert_array_equal(getattr(store.read(feature, clip_id), part), array, strict=True)


def test_extraction_resumes_without_recomputing(written, store_copy):
    before = modification_times(store_copy)
    summary = featurize.extract(featurize.find_clips(written / "videos"), store_copy, **EXTRACTION)
    assert (summary.done, summary.skipped, summary.failed) == (0, CLIPS, 0)
    assert modification_times(store_copy) == before


def test_a_store_is_packed_in_place_and_goes_on(written, store_copy, expected):
    before = contents(store_copy)
    assert featurize.pack(store_copy, in_place=True).packed == 2 * CLIPS
    summary = featurize.extract(featurize.find_clips(written / "videos"), store_copy, **EXTRACTION)
    assert (summary.done, summary.skipped, summary.failed) == (0, CLIPS, 0)
    assert contents(store_copy) == before and featurize.verify(store_copy) == []
    assert captions_of(written / "run", store_copy) == expected["captions"]


def test_a_store_takes_a_new_clip_and_gives_it_the_values_that_the_release_would(written, store_copy, tmp_path):
    twin = write_video(tmp_path / "twin.mp4", seed=3)  # the same pictures and sound as v003
    before = contents(store_copy)
    clips = [*featurize.find_clips(written / "videos"), *featurize.find_clips(twin)]
    summary = featurize.extract(clips, store_copy, **EXTRACTION)
    assert (summary.done, summary.skipped, summary.failed) == (1, CLIPS, 0)
    assert featurize.verify(store_copy) == []
    assert before.items() <= contents(store_copy).items()
    store = featurize.open_store(store_copy)
    for feature in ("resnet18", "mfcc"):
        new_rows = store.read(feature, "twin")
        old_rows = store.read(feature, "v003")
        np.testing.assert_allclose(new_rows.values, old_rows.values, rtol=1e-4, atol=1e-4)
        np.testing.assert_array_equal(new_rows.times, old_rows.times)


@pytest.mark.parametrize("name", ["store.zarr", "store.zip"])
def test_a_run_gives_the_same_captions(name, written, expected):
    assert len(set(expected["captions"].values())) > 1, "a run that says one thing of every clip would prove little"
    assert captions_of(written / "run", written / name) == expected["captions"]


def test_a_run_gives_the_same_caption_for_the_raw_video(written, expected):
    describer = caption.load(written / "run")
    assert describer.caption(written / "videos" / "v001.mp4") == expected["captions"]["v001"]


def test_training_resumes_after_its_last_epoch(written, tmp_path):
    run = shutil.copytree(written / "run", tmp_path / "run")
    old_history = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    history = caption.train(written / "store.zarr", run, epochs=EPOCHS + 1, **TRAINING)
    assert len(history) == EPOCHS + 1
    assert [entry["seconds"] for entry in history[:EPOCHS]] == [entry["seconds"] for entry in old_history]
