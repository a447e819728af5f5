"""Features whose rows are maps or text, or have times of their own, through all that a store can do."""

import contextlib
import os
import signal
import subprocess
import time

import av
import numpy as np
import pytest
import xarray
import zarr
from making import FEATURIZE, contents, counts, extract, run, write_video, write_videos
from probes import BrightnessWords, Changes, Maps

import featurize
from featurize import ArrayRow, Features, Featurizer, TextRow, open_store

PIPELINE = {"maps": Maps(), "words": BrightnessWords(), "changes": Changes()}
PIPELINE_FILE = (
    "features: {maps: {extractor: maps}, words: {extractor: brightness-words}, changes: {extractor: changes}}"
)


def write_steps(path, levels):
    """A frame of each grey level, at 8 fps."""
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 8, width=32, height=32)
        for level in levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, "u1"), "rgb24")))
        container.mux(stream.encode(None))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Videos, one of them with sound alone, and a store that this process made of them."""
    folder = tmp_path_factory.mktemp("rows")
    videos = write_videos(folder / "videos", 3)
    write_steps(videos / "steps.mp4", [20] * 3 + [230] * 9 + [20] * 4)
    with av.open(videos / "sound.wav", "w") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 800), "i2"), "s16", "mono")
        samples.sample_rate = 8000
        container.mux(stream.encode(samples))
    (folder / "rows.yaml").write_text(PIPELINE_FILE)
    assert featurize.extract(videos, folder / "s.zarr", PIPELINE, workers=0, dtype="float16").done == 5
    return folder


def test_each_kind_of_row_is_stored_as_declared(folder):
    store = open_store(folder / "s.zarr")
    maps = store.read("maps", "steps")
    assert maps.values.shape == (8, 3, 4, 4) and maps.values.dtype == np.uint8
    assert maps.values.mean((1, 2, 3)).tolist() == pytest.approx([20] * 2 + [230] * 4 + [20] * 2, abs=3)
    words = store.read("words", "steps")
    assert words.values[1].startswith("<b>\u4eae\u5ea6</b> 2") and words.times[1].tolist() == [0.5, 1]
    assert store.read("words", "steps", max_rows=2).values.tolist() == words.values[[1, 3]].tolist()
    changes = store.read("changes", "steps")
    assert changes.values.tolist() == [[3], [9], [4]]
    assert changes.times.tolist() == [[0, 0.375], [0.375, 1.5], [1.5, 2]]
    assert [store.read(name, "sound").values.shape for name in PIPELINE] == [(0, 3, 4, 4), (0,), (0, 1)]
    assert [store.row_type(name) for name in PIPELINE] == [Maps().row_type(), TextRow(), ArrayRow((1,), "float16")]


def test_a_featurizer_gives_the_stored_rows(folder):
    for name, rows in Featurizer(PIPELINE)(folder / "videos/steps.mp4").items():
        stored = open_store(folder / "s.zarr").read(name, "steps")
        assert rows.values.tolist() == stored.values.tolist() and rows.times.tolist() == stored.times.tolist()


def test_zarr_and_xarray_read_them(folder):
    store = open_store(folder / "s.zarr")
    for name in PIPELINE:
        dataset = xarray.open_zarr(folder / "s.zarr", group=name, consolidated=False)
        for clip_id in store.ids(name):
            expected = store.read(name, clip_id).values.tolist()
            assert zarr.open(folder / "s.zarr", mode="r")[name][clip_id][:].tolist() == expected
            assert dataset[clip_id].values.tolist() == expected
    maps = xarray.open_zarr(folder / "s.zarr", group="maps", consolidated=False)
    assert maps["steps"].dims == ("time:steps", "channel", "y", "x")


def test_the_dataset_pads_maps_and_lists_text(folder):
    dataset = open_store(folder / "s.zarr").dataset(["maps", "words"])
    clips, batch = dataset.collate([dataset[index] for index in range(len(dataset))])
    steps = [clip.id for clip in clips].index("steps")
    assert batch["maps"][0].shape == (5, 8, 3, 4, 4) and batch["maps"][1][steps].all()
    assert len(batch["words"][0][steps]) == 4


def test_inspect_and_its_page(folder, tmp_path):
    printed = run("featurize", "inspect", folder / "s.zarr", "--html", tmp_path / "page.html").stdout
    assert "3x4x4" in printed and " text " in printed
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;\u4eae\u5ea6&lt;/b&gt;" in page and "Heat map of maps" in page


def test_pack_and_copy(folder, tmp_path):
    featurize.pack(folder / "s.zarr", tmp_path / "s.zip")
    featurize.copy(tmp_path / "s.zip", tmp_path / "copy.zarr")
    for store in (tmp_path / "s.zip", tmp_path / "copy.zarr"):
        assert contents(store) == contents(folder / "s.zarr") and featurize.verify(store) == []


@pytest.mark.parametrize("form", ["npy", "hdf5"])
@pytest.mark.parametrize("name", PIPELINE)
def test_export_and_import(folder, tmp_path, name, form):
    featurize.export(folder / "s.zarr", tmp_path / "out", features=[name], format=form)
    source = tmp_path / "out" / (name if form == "npy" else f"{name}.h5")
    assert featurize.import_features(source, name, tmp_path / "back.zarr").failures == {}
    assert contents(tmp_path / "back.zarr").items() == {
        (key, rows) for key, rows in contents(folder / "s.zarr").items() if key[0] == name
    }


@pytest.mark.parametrize("name", PIPELINE)
def test_verify_finds_a_flipped_bit(folder, tmp_path, name):
    featurize.copy(folder / "s.zarr", tmp_path / "s.zarr", features=name)
    (chunk,) = (tmp_path / "s.zarr" / name / "steps").glob("c.*")
    data = bytearray(chunk.read_bytes())
    data[5] ^= 1
    chunk.write_bytes(data)
    assert [(damage.feature, damage.clip) for damage in featurize.verify(tmp_path / "s.zarr")] == [(name, "steps")]
    with pytest.raises(featurize.DamagedError):
        open_store(tmp_path / "s.zarr").read(name, "steps", max_rows=2 if name == "words" else None)


def test_on_s3(folder, s3_server):
    command = [folder / "videos", "--pipeline", folder / "rows.yaml", "--dtype", "float16", "--out", "s3://data/rows"]
    assert counts(extract(*command)) == [5, 0, 0, 0] and counts(extract(*command)) == [0, 5, 0, 0]
    assert contents("s3://data/rows") == contents(folder / "s.zarr") and featurize.verify("s3://data/rows") == []
    assert zarr.open("s3://data/rows", mode="r")["words"]["steps"][1].item().startswith("<b>")


def test_on_dask_workers_that_are_killed(folder, tmp_path):
    videos = write_videos(tmp_path / "videos", 60, sound=False)
    featurize.extract(videos, tmp_path / "clean.zarr", PIPELINE, workers=0)
    store = tmp_path / "killed.zarr"
    command = [*FEATURIZE, "extract", videos, "--pipeline", folder / "rows.yaml", "--out", store, "--workers", "2"]
    with subprocess.Popen(command, start_new_session=True) as process:
        while process.poll() is None and len(list(store.glob("maps/v*"))) < 3:
            time.sleep(0.005)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert featurize.verify(store) == [] and contents(store).items() <= contents(tmp_path / "clean.zarr").items()
    subprocess.run(command, check=True)
    assert contents(store) == contents(tmp_path / "clean.zarr")


class Returning(Maps):
    """Declares maps of bytes, and its last stage returns what it is told to."""

    values: list
    times: list

    def finish_clip(self, rows):
        return Features(
            np.broadcast_to(np.reshape(self.values, (-1, 1, 1, 1)), (len(self.values), 3, 4, 4)), self.times
        )


@pytest.mark.parametrize(
    ("values", "times", "cause"),
    [
        ([300], [[0, 1]], "uint8 cannot hold its values"),
        ([0.5], [[0, 1]], "uint8 cannot hold its values"),
        (["a"], [[0, 1]], "expected numbers"),
        ([1], [[2, 1]], "an end that is no earlier"),
        ([1, 2], [[0, 1]], "do not fit together"),
    ],
)
def test_rows_that_are_not_as_declared_fail_their_clip(tmp_path, values, times, cause):
    video = write_video(tmp_path / "a.mp4")
    summary = featurize.extract(video, tmp_path / "s", {"f": Returning(values=values, times=times)}, workers=0)
    assert cause in summary.failures["a"] and open_store(tmp_path / "s").ids("f") == []


def test_a_last_stage_may_find_nothing(tmp_path):
    rows = Featurizer({"f": Returning(values=[], times=[])})(write_video(tmp_path / "a.mp4"))["f"]
    assert rows.values.shape == (0, 3, 4, 4)


def test_a_last_stage_gets_objects_of_any_kind(tmp_path):
    class Segments(BrightnessWords):
        def load(self, runtime):
            return lambda batch: [[{"text": "a"}] * (1 + int(frame.sum()) % 3) for frame in batch]

        def finish_clip(self, rows):
            return Features([segments[0]["text"] for segments in rows.values], rows.times)

    assert Featurizer({"f": Segments()})(write_video(tmp_path / "a.mp4"))["f"].values.tolist() == ["a", "a"]
