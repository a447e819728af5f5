import json

import h5py
import numpy as np
import pytest
from making import contents, counts, extract, run, write_video

import featurize
from featurize import open_store


def imported(*arguments, status=0):
    return json.loads(run("featurize", "import", *arguments, "--json", status=status).stdout)


@pytest.mark.parametrize("form", ["npy", "hdf5"])
def test_round_trip(tmp_path, pipeline, form):
    for seed, name in enumerate(["a/x.mp4", "50%.mp4", "y.mp4", "y.webm", "__z.mp4"]):
        write_video(tmp_path / "videos" / name, seed, sound=bool(seed))
    extract(tmp_path / "videos", "--pipeline", pipeline, "--out", tmp_path / "a")
    run("featurize", "export", tmp_path / "a", "--out", tmp_path / "out", "--format", form)
    for name in ("cells", "loudness"):
        source = tmp_path / "out" / (name + ".h5" * (form == "hdf5"))
        imported(source, "--feature", name, "--out", tmp_path / "b", "--manifest", tmp_path / "out/manifest.jsonl")
    assert contents(tmp_path / "b") == contents(tmp_path / "a")
    assert (
        open_store(tmp_path / "b").read("cells", "a/x").times == open_store(tmp_path / "a").read("cells", "a/x").times
    ).all()
    assert (
        "exists"
        in run("featurize", "export", tmp_path / "a", "--out", tmp_path / "out", "--format", form, status=2).stderr
    )


def test_shapes_and_types(tmp_path):
    rows = np.random.default_rng(0).normal(size=(3, 4))
    arrays = {
        "vatex": rows[None],
        "x.avi": rows.astype(">f4"),
        "pooled": rows[0],
        "kept": rows[..., None, None],
        "whole": np.int32(rows),
    }
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.update(arrays)
    assert counts(imported(tmp_path / "f.h5", "--feature", "f", "--out", tmp_path / "s", "--fps", 2)) == [
        5,
        0,
        0,
        0,
    ]
    assert counts(imported(tmp_path / "f.h5", "--feature", "f", "--out", tmp_path / "s", "--fps", 2)) == [
        0,
        5,
        0,
        0,
    ]
    store = open_store(tmp_path / "s")
    for name, array in arrays.items():
        np.testing.assert_array_equal(store.read("f", name.removesuffix(".avi")).values, array.reshape(-1, 4))
    assert store.read("f", "x").times.tolist() == [[0, 0.5], [0.5, 1], [1, 1.5]]


def test_bad_arrays_fail_alone(tmp_path):
    good = np.ones((2, 4), "f4")
    arrays = {
        "a": good,
        "b": good,
        "nan": good * np.nan,
        "narrow": good[:, :3],
        "cube": np.ones((2, 2, 4)),
        "pickled": np.array([{}]),
    }
    np.savez(tmp_path / "f.npz", **arrays)
    summary = imported(tmp_path / "f.npz", "--feature", "f", "--out", tmp_path / "s", status=1)
    assert summary["done"] == 2 and "never loaded" in summary["failures"]["pickled"] and len(summary["failures"]) == 4
    assert featurize.verify(tmp_path / "s") == []


def test_a_courses_float64_files(data, tmp_path):
    listing = ["--dataset", "msvd", "--root", data / "annotations/msvd"]
    assert counts(imported(data / "msvd/features", "--feature", "vgg", "--out", tmp_path / "s", *listing)) == [
        2,
        0,
        1968,
        0,
    ]
    found = open_store(tmp_path / "s").read("vgg", "0lh_UWF9ZP4_27_31").values
    np.testing.assert_array_equal(found, np.load(data / "msvd/features/0lh_UWF9ZP4_27_31.avi.npy"), strict=True)


def test_an_id_too_long_for_a_file_name_comes_back(tmp_path):
    clips, rows = [featurize.Clip("\u732b" * 80)], np.arange(6, dtype="f4").reshape(2, 3)
    np.savez(tmp_path / "f.npz", **{clips[0].id: rows})
    featurize.import_features(tmp_path / "f.npz", "f", tmp_path / "a", clips)
    featurize.export(tmp_path / "a", tmp_path / "out")
    featurize.import_features(tmp_path / "out/f", "f", tmp_path / "b", clips)
    assert contents(tmp_path / "b") == {("f", clips[0].id): rows.tobytes()}


def test_bad_times_fail_alone(tmp_path):
    times = {"good": [[0, 2], [2, 5]], "flat": [0, 2], "nan": [[0, 2], [2, np.nan]]}
    np.savez(tmp_path / "f.npz", **dict.fromkeys(times, np.ones((2, 3))))
    np.savez(tmp_path / "f.times.npz", **times)
    summary = featurize.import_features(tmp_path / "f.npz", "f", tmp_path / "s")
    assert summary.failures.keys() == {"flat", "nan"} and "start and end" in summary.failures["flat"]
    assert open_store(tmp_path / "s").read("f", "good").times.tolist() == times["good"]
