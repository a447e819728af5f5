"""Features made elsewhere: their files, their shapes, and which clip each is for."""

import json

import h5py
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
from making import counts, run, write_video

import featurize
from featurize import Clip, InputError, find_clips, open_store
from featurize.exchange.import_source import ImportSource

from ..inputs.writing import stand_ins, write

ROWS = np.random.default_rng(0).normal(size=(20, 4)).astype("f4")
ARRAYS = {"dog": ROWS[:5], "my_cat": ROWS[5:8]}
EXPECTED = {name: array.tolist() for name, array in ARRAYS.items()}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


def imported(source, store, clips=None, **options):
    """The stored values by clip, after an import in which nothing failed."""
    summary = featurize.import_features(source, "f", store, clips, **options)
    assert summary.failures == {}
    opened = open_store(store)
    return {clip_id: opened.read("f", clip_id).values.tolist() for clip_id in opened.ids("f")}


def save_npy(folder, arrays):
    for name, array in arrays.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", array)
    return folder


def save(path, arrays):
    """Named arrays, in the format of the path's extension."""
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".mat":
        scipy.io.savemat(path, arrays)
    elif path.suffix == ".safetensors":
        safetensors.numpy.save_file(arrays, path)
    elif path.suffix == ".pt":
        import torch

        torch.save({name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}, path)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


EXTENSIONS = pytest.mark.parametrize("extension", ["npz", "h5", "pt", "mat", "safetensors"])


@EXTENSIONS
def test_one_file_of_many_clips(tmp_path, store, extension):
    assert imported(save(tmp_path / f"all.{extension}", ARRAYS), store) == EXPECTED


@EXTENSIONS
def test_a_file_for_each_clip_with_its_times_and_rate_beside_the_features(tmp_path, store, extension):
    for name, array in ARRAYS.items():
        save(tmp_path / f"each/{name}.{extension}", {"x": array, "fps": np.ones(1), "timestamps": np.ones((5, 2))})
    assert imported(tmp_path / "each", store) == EXPECTED


def test_a_key_chooses_among_a_clips_arrays(tmp_path, store):
    for name, array in ARRAYS.items():
        save(tmp_path / f"each/{name}.npz", {"rgb": array, "flow": -array})
    summary = featurize.import_features(tmp_path / "each", "f", store)
    assert "(rgb, flow); choose one with `key=`" in summary.failures["dog"]
    assert imported(tmp_path / "each", store, key="rgb") == EXPECTED


@pytest.mark.parametrize(("pattern", "key"), [("{}/c3d_features", None), ("rgb/{}", "rgb"), ("{}/rgb", "rgb")])
@pytest.mark.parametrize("clips", [None, [Clip("dog"), Clip("my_cat")]], ids=["alone", "listed"])
def test_hdf5_groups(tmp_path, store, pattern, key, clips):
    arrays = {pattern.format(name): array for name, array in ARRAYS.items()}
    if key:
        arrays |= {name.replace("rgb", "flow"): -array for name, array in arrays.items()}
    assert imported(save(tmp_path / "all.h5", arrays), store, clips, key=key) == EXPECTED


def test_matlab_7_3_has_its_axes_reversed(tmp_path, store):
    with h5py.File(tmp_path / "dog.mat", "w", userblock_size=512) as file:
        file["dog"] = ROWS.T
    with (tmp_path / "dog.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert imported(tmp_path / "dog.mat", store) == {"dog": ROWS.tolist()}


def test_the_output_of_video_features(tmp_path, store):
    folder = tmp_path / "i3d [1]"
    for name, array in ARRAYS.items():
        save_npy(folder, {f"{name}_rgb": array, f"{name}_fps": 25.0, f"{name}_timestamps_ms": array[:, 0]})
    assert imported(folder, tmp_path / "one stream") == EXPECTED
    save_npy(folder, {f"{name}_flow": -array for name, array in ARRAYS.items()})
    with pytest.raises(InputError, match=r"\*_rgb\.npy"):
        imported(folder, store)
    assert imported(folder / "*_rgb.npy", store) == EXPECTED


def test_shapes_and_types(tmp_path, store):
    rows = ROWS[:3].astype("f8")
    arrays = {
        "vatex": rows[None],
        "x.avi": rows.astype(">f4"),
        "pooled": rows[0],
        "unflattened": rows[0, :, None, None],
        "kept": rows[..., None, None],
        "batched": rows[:, None],
        "whole": np.int32(rows),
    }
    command = ["featurize", "import", save(tmp_path / "f.h5", arrays), "--feature", "f", "--out", store, "--fps", 2]
    assert counts(json.loads(run(*command, "--json").stdout)) == [7, 0, 0, 0]
    assert counts(json.loads(run(*command, "--json").stdout)) == [0, 7, 0, 0]
    opened = open_store(store)
    for name, array in arrays.items():
        np.testing.assert_array_equal(opened.read("f", name.removesuffix(".avi")).values, array.reshape(-1, 4))
    assert opened.read("f", "x").times.tolist() == [[0, 0.5], [0.5, 1], [1, 1.5]]


def test_rows_have_times_only_where_a_rate_is_given(tmp_path, store):
    for fps, timed in ((None, False), (1, True)):
        imported(save(tmp_path / "f.npz", ARRAYS), store, fps=fps)
        assert open_store(store).record("f", "dog").timed == timed


def test_bad_arrays_fail_alone(tmp_path, store):
    bad = {
        "nan": ROWS * np.nan,
        "narrow": ROWS[:, :3],
        "cube": np.ones((2, 2, 4)),
        "pickled": np.array([{}]),
        "text": ["a"],
    }
    summary = featurize.import_features(save(tmp_path / "f.npz", ARRAYS | bad), "f", store)
    assert summary.done == 2
    assert summary.failures.keys() == bad.keys()
    assert "never loaded" in summary.failures["pickled"]
    assert featurize.verify(store) == []


@EXTENSIONS
def test_damaged_files_fail_alone(tmp_path, store, extension):
    whole = save(tmp_path / f"each/good.{extension}", {"x": ROWS}).read_bytes()
    for name, content in {"cut": whole[:150], "empty": b"", "page": b"<html>Not found</html>" * 9}.items():
        write(tmp_path / f"each/{name}.{extension}", content)
    summary = featurize.import_features(tmp_path / "each", "f", store)
    assert summary.done == 1
    assert summary.failures.keys() == {"cut", "empty", "page"}


def test_a_pt_file_with_other_objects_is_not_unpickled(tmp_path, store):
    import torch

    torch.save(Clip("an object"), tmp_path / "dog.pt")
    with pytest.raises(InputError, match="never loaded"):
        imported(tmp_path / "dog.pt", store)


def test_bad_times_fail_alone(tmp_path, store):
    times = {"good": [[0, 2], [2, 5]], "flat": [0, 2], "nan": [[0, 2], [2, np.nan]]}
    save(tmp_path / "f.times.npz", times)
    summary = featurize.import_features(save(tmp_path / "f.npz", dict.fromkeys(times, ROWS[:2])), "f", store)
    assert summary.failures.keys() == {"flat", "nan"}
    assert "start and end" in summary.failures["flat"]
    assert open_store(store).read("f", "good").times.tolist() == times["good"]


def test_a_courses_float64_files(data, store):
    clips = find_clips(dataset="msvd", root=data / "annotations/msvd", need_videos=False)
    summary = featurize.import_features(data / "msvd/features", "vgg", store, clips)
    assert (summary.done, summary.missing) == (2, 1968)
    found = open_store(store).read("vgg", "0lh_UWF9ZP4_27_31").values
    np.testing.assert_array_equal(found, np.load(data / "msvd/features/0lh_UWF9ZP4_27_31.avi.npy"), strict=True)


def test_a_span_gets_the_rows_whose_middle_it_holds(tmp_path, store):
    source = save_npy(tmp_path / "whole", {"soup": ROWS})
    clips = [Clip("chop", "soup.mp4", start=1.25, end=2.5), Clip("eat", "soup.mp4", start=9), Clip("all", "soup.mp4")]
    with pytest.raises(InputError, match="`fps=`"):
        imported(source, store, clips)
    assert imported(source, store, clips, fps=2) == {
        "chop": ROWS[3:5].tolist(),
        "eat": ROWS[18:].tolist(),
        "all": ROWS.tolist(),
    }
    assert open_store(store).read("f", "chop").times.tolist() == [[0.25, 0.75], [0.75, 1.25]]
    assert "check `fps=`" in featurize.import_features(source, "fast", store, clips, fps=25).failures["eat"]


@pytest.mark.parametrize(
    ("name", "content", "source"),
    [
        ("train.json", {"v_soup": {"timestamps": [[1, 3]], "sentences": ["chop"]}}, {"dataset": "activitynet"}),
        ("vatex_training.json", [{"videoID": "soup_000001_000003"}], {"dataset": "vatex"}),
        ("spans.csv", "video,start,end\nsoup.mp4,1,3", {}),
        ("spans.json", [{"id": "chop", "video": "soup.mp4", "start": 1, "end": 3}], {}),
    ],
)
def test_spans_are_cut_without_any_video(tmp_path, store, name, content, source):
    (clip,) = find_clips(annotations=write(tmp_path / name, content), need_videos=False, **source)
    assert imported(save_npy(tmp_path / "whole", {"soup": ROWS}), store, [clip], fps=2) == {clip.id: ROWS[2:6].tolist()}


@pytest.fixture
def namesakes(tmp_path):
    stand_ins(tmp_path, "mon/clip.mp4", "tue/clip.mp4")
    return [Clip("clip", tmp_path / "mon/clip.mp4"), Clip("second", tmp_path / "tue/clip.mp4")]


@pytest.mark.parametrize("source", ["arrays", "arrays/tue"])
def test_among_videos_of_one_name_the_folder_decides(tmp_path, store, namesakes, source):
    save_npy(tmp_path / "arrays", {"tue/clip": ROWS})
    assert list(imported(tmp_path / source, store, namesakes)) == ["second"]


def test_an_array_of_an_unlisted_or_unclear_namesake_is_refused(tmp_path, store, namesakes):
    with pytest.raises(InputError, match="has arrays for tue/clip"):
        imported(save_npy(tmp_path / "a", {"tue/clip": ROWS}), store, namesakes[:1])
    with pytest.raises(InputError, match="'wed/clip' could be for any"):
        imported(save_npy(tmp_path / "b", {"wed/clip": ROWS}), store, namesakes)
    with pytest.raises(InputError, match="both for clip"):
        imported(save_npy(tmp_path / "c", {"train/dog": ROWS, "test/dog": ROWS}), store, [Clip("dog")])


@pytest.mark.parametrize("array", [ROWS, ROWS[2:6]], ids=["whole video", "already cut"])
def test_a_span_whose_id_is_its_videos_name(tmp_path, store, array):
    source = save_npy(tmp_path / "features", {"dog": array})
    span = Clip("dog", str(tmp_path / "dog.mp4"), start=1, end=3)
    assert imported(source, store, [span], fps=2) == {"dog": ROWS[2:6].tolist()}


@pytest.mark.parametrize("key", [None, "resnet/pool5"])
def test_groups_inside_each_clips_group(tmp_path, store, key):
    source = save(tmp_path / "all.h5", {f"{name}/resnet/pool5": array for name, array in ARRAYS.items()})
    assert imported(source, store, key=key) == EXPECTED


def test_streams_are_no_clips_when_one_is_incomplete(tmp_path, store):
    source = save_npy(tmp_path / "i3d", {"dog_rgb": ROWS, "dog_flow": ROWS, "cat_rgb": ROWS})
    with pytest.raises(InputError, match="several arrays for each clip"):
        imported(source, store)


def test_files_that_are_left_out_get_a_warning(tmp_path, store):
    source = save_npy(tmp_path / "features", {"dog": ROWS})
    save(source / "cat.npz", {"features": ROWS})
    assert "not 1 other file (cat.npz)" in run("featurize", "import", source, "--feature", "f", "--out", store).stderr


def test_a_column_is_taken_for_rows_only_with_their_rate(tmp_path, store):
    source = save_npy(tmp_path / "features", {"dog": ROWS[:, :1]})
    with pytest.raises(InputError, match="a column of 20 values"):
        featurize.import_features(source, "f", store)
    assert featurize.import_features(source, "f", store, fps=2).done == 1


def test_a_span_that_outlasts_its_rows_fails(tmp_path, store):
    source = save_npy(tmp_path / "features", {"dog": ROWS})
    summary = featurize.import_features(source, "f", store, [Clip("late", "dog.mp4", start=1, end=9)], fps=10)
    assert "check `fps=`" in summary.failures["late"]


def test_a_dataset_s_videos_are_recorded_where_they_are(tmp_path, store):
    notes = {"duration": 10, "timestamps": [[1, 3]], "sentences": ["A man runs."]}
    names = ["v_aaaaaaaaaaa", "v_bbbbbbbbbbb"]
    (tmp_path / "train.json").write_text(json.dumps(dict.fromkeys(names, notes)))
    video = write_video(tmp_path / "videos" / f"{names[0]}.mp4")
    source = save_npy(tmp_path / "features", dict.fromkeys(names, ROWS))
    dataset = ["--dataset", "activitynet", "--root", tmp_path, "--fps", 2]
    run("featurize", "import", source, "--feature", "f", "--out", store, *dataset)
    assert [clip.video for clip in featurize.open_store(store).clips()] == [str(video), None]


def test_an_import_that_gives_a_clip_another_span_hides_its_old_rows(tmp_path, store, pipeline):
    video = write_video(tmp_path / "v.mp4")
    featurize.extract([Clip("part", video, end=0.5)], store, pipeline, workers=0)
    source = save_npy(tmp_path / "features", {"part": ROWS})
    featurize.import_features(source, "f", store, [Clip("part", video, start=0.5)])
    assert open_store(store).ids("f") == ["part"] and open_store(store).ids("cells") == []


@pytest.mark.parametrize("kind", ["folder", "npz"])
def test_a_large_rerun_reads_only_what_may_have_changed(tmp_path, store, monkeypatch, kind):
    monkeypatch.setattr("featurize.exchange.importing.MIN_CLIPS_FOR_RECEIPTS", 1)
    monkeypatch.setattr("featurize.inputs.clip_list.BATCH_CLIPS", 2)
    source = tmp_path / ("arrays" if kind == "folder" else "arrays.npz")
    arrays = {name: ROWS[number : number + 2] for number, name in enumerate("abcde")}
    read = []
    original = ImportSource.read
    monkeypatch.setattr(ImportSource, "read", lambda self, name, load: read.append(name) or original(self, name, load))

    def save(*names):
        if kind == "npz":
            np.savez(source, **arrays)
        for name in names if kind == "folder" else ():
            source.mkdir(exist_ok=True)
            np.save(source / name, arrays[name])

    def done_and_read(**options):
        read.clear()
        summary = featurize.import_features(source, "f", store, **options)
        assert summary.done + summary.skipped == 5
        return summary.done, "".join(read)

    save(*arrays)
    assert done_and_read() == (5, "abcde")
    assert done_and_read() == (0, "a")
    arrays["c"] = ROWS[10:12]
    save("c")
    assert done_and_read() == (1, "ac" if kind == "folder" else "abcde")
    featurize.import_features(saved_alone(tmp_path, "d", ROWS[:9]), "f", store)
    (store / "f/e/zarr.json").write_text("{")
    assert done_and_read() == (2, "ade")
    assert open_store(store).read("f", "d").values.tolist() == arrays["d"].tolist()
    assert done_and_read(fps=2) == (5, "abcde")


def saved_alone(folder, name, array):
    np.save(folder / name, array)
    return folder / f"{name}.npy"


def test_arrays_find_their_clips_across_batches(tmp_path, store, monkeypatch):
    monkeypatch.setattr("featurize.inputs.clip_list.BATCH_CLIPS", 1)
    clips = [
        Clip("first", "/v/mon/x.mp4"),
        Clip("y_0_2", "/v/y.mp4", start=0, end=2),
        Clip("own", "/v/z.mp4"),
        Clip("second", "/v/tue/x.mp4"),
        Clip("y_2_4", "/v/y.mp4", start=2, end=4),
    ]
    np.savez(tmp_path / "a.npz", **{"tue/x": ROWS[:1], "y": ROWS[1:5], "z": ROWS[5:6], "mon/x": ROWS[6:7]})
    expected = {"second": ROWS[:1], "y_0_2": ROWS[1:3], "y_2_4": ROWS[3:5], "own": ROWS[5:6], "first": ROWS[6:7]}
    assert imported(tmp_path / "a.npz", store, clips, fps=1) == {name: rows.tolist() for name, rows in expected.items()}
    assert featurize.import_features(tmp_path / "a.npz", "g", store, fps=1).done == 5
    assert open_store(store).ids("g") == sorted(expected)
