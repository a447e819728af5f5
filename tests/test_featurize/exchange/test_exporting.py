"""What `export` writes, and that `import` reads it back whole."""

import errno
import resource
import subprocess

import h5py
import numpy as np
import pytest
from making import FEATURIZE, contents, extract, run, write_video
from scored import scored_store

import featurize
from featurize import ArrayRow, Clip, InputError, Recipe, TextRow, open_store
from featurize.columns import Column
from featurize.files.outputs import OutputFolder
from featurize.store.decisions import Shot
from featurize.store.record import Origin
from featurize.store.store import Store

FORMATS = pytest.mark.parametrize(
    ("form", "ending"), [("npy", ""), ("npz", ""), ("hdf5", ".h5"), ("parquet", ".parquet")]
)
TIMES = np.array([[0, 0.5], [2, 3.25]])
ROWS = {
    "maps": (ArrayRow((1, 2, 3), "uint8", ("channel", "y", "x")), np.arange(12, dtype="u1").reshape(2, 1, 2, 3)),
    "flags": (ArrayRow((2,), "bool"), np.array([[True, False], [False, False]])),
    "scores": (ArrayRow((), "float16"), np.array([0.5, 2], "f2")),
    "words": (TextRow(), np.array(["a caf\xe9\n\u732b", "a\0b"])),
}


def manifest_of(form):
    return "clips.parquet" if form == "parquet" else "manifest.jsonl"


def store_of(path, row_type, values):
    """Three clips: a whole one, a partial one with a long id and no times, and one without rows."""
    store = Store(path)
    store.create()
    recipe = Recipe("test", 1, {})
    store.add_feature("f", recipe)
    clips = [Clip("a/x.mp4", split="val", captions="a cat"), Clip("\u732b" * 80), Clip("empty")]
    store.add_clips(clips)
    for clip, count, damage in zip(clips, [2, 1, 0], [None, "truncated", None]):
        writer = store.writer("f", clip.id, Origin(recipe.id, "1:source"), row_type)
        writer.append(values[:count], TIMES[:count])
        writer.commit(damage, timed=damage is None)
    return store


def everything(store):
    found = {}
    for clip in store.clips():
        record = store.record("f", clip.id)
        rows = store.read("f", clip.id)
        found[clip] = (record.row_type, record.timed, record.damage, rows.values.tolist(), rows.times.tolist())
    return found


@FORMATS
@pytest.mark.parametrize("kind", ROWS)
def test_any_kind_of_row_comes_back_whole(tmp_path, form, ending, kind):
    original = store_of(tmp_path / "a", *ROWS[kind])
    assert featurize.export(tmp_path / "a", tmp_path / "out", format=form) == {"f": 3}
    summary = featurize.import_features(tmp_path / f"out/f{ending}", "f", tmp_path / "b")
    assert summary.failures == {}
    assert everything(open_store(tmp_path / "b")) == everything(original)
    assert featurize.import_features(tmp_path / f"out/f{ending}", "f", tmp_path / "b").skipped == 3


def test_text_is_readable_without_featurize_or_pickle(tmp_path):
    store_of(tmp_path / "a", TextRow(), np.array(["a caf\xe9", ""]))
    for form in ("npy", "hdf5"):
        featurize.export(tmp_path / "a", tmp_path / form, format=form)
    assert np.load(tmp_path / "npy/f/a%2Fx.mp4.npy", allow_pickle=False).tolist() == ["a caf\xe9", ""]
    with h5py.File(tmp_path / "hdf5/f.h5") as file:
        assert file["a%2Fx.mp4"].asstr()[:].tolist() == ["a caf\xe9", ""]


@FORMATS
def test_awkward_ids_through_the_commands(tmp_path, pipeline, form, ending):
    for seed, name in enumerate(["a/x.mp4", "x.mp4", "50%.mp4", "y.mp4", "y.webm", "__z.mp4"]):
        write_video(tmp_path / "videos" / name, seed, sound=bool(seed))
    extract(tmp_path / "videos", "--pipeline", pipeline, "--out", tmp_path / "a")
    export = ["featurize", "export", tmp_path / "a", "--out", tmp_path / "out", "--format", form]
    run(*export)
    for name, listing in (("cells", []), ("loudness", ["--manifest", tmp_path / "out" / manifest_of(form)])):
        run(
            "featurize",
            "import",
            tmp_path / f"out/{name}{ending}",
            "--feature",
            name,
            "--out",
            tmp_path / "b",
            *listing,
        )
    assert contents(tmp_path / "b") == contents(tmp_path / "a")
    assert set(open_store(tmp_path / "b").clips()) == set(open_store(tmp_path / "a").clips())
    run(*export)


def test_an_export_does_not_go_to_another_video_of_the_same_name(tmp_path, pipeline):
    for seed, day in enumerate(["mon", "tue"]):
        extract(
            write_video(tmp_path / day / "clip.mp4", seed), "--pipeline", pipeline, "--out", tmp_path / f"{day}.zarr"
        )
    featurize.export(tmp_path / "tue.zarr", tmp_path / "out")
    featurize.import_features(tmp_path / "out/cells", "copy", tmp_path / "mon.zarr")
    assert open_store(tmp_path / "mon.zarr").ids("copy") == ["tue/clip"]


def test_an_export_of_a_newer_format_is_refused(tmp_path):
    store_of(tmp_path / "a", *ROWS["flags"])
    featurize.export(tmp_path / "a", tmp_path / "out")
    (tmp_path / "out/f.export.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer release"):
        featurize.import_features(tmp_path / "out/f", "f", tmp_path / "b")


@FORMATS
def test_a_full_disk_leaves_no_half_and_the_same_command_finishes(tmp_path, form, ending, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would keep a module's bytecode, cut off at the limit
    np.savez(
        tmp_path / "f.npz", **{f"c{rows}": np.random.default_rng(0).random((rows, 64), "f4") for rows in (1, 2, 900)}
    )
    featurize.import_features(tmp_path / "f.npz", "f", tmp_path / "s")
    export = ["export", tmp_path / "s", "--out", tmp_path / "out", "--format", form]

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    stopped = subprocess.run([*FEATURIZE, *export], preexec_fn=limit_file_size, capture_output=True, text=True)
    assert stopped.returncode == 2 and stopped.stderr.endswith(": File too large.\n")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [manifest_of(form)]
    run("featurize", *export)
    assert featurize.import_features(tmp_path / f"out/f{ending}", "f", tmp_path / "copy").done == 3


def test_an_export_that_stopped_while_it_moved_its_files_is_not_imported(tmp_path, monkeypatch):
    store_of(tmp_path / "a", *ROWS["flags"])
    featurize.export(tmp_path / "a", tmp_path / "out")
    featurize.remove(tmp_path / "a", clips="empty")

    def fail(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(featurize.StorageError):
        patch.setattr(OutputFolder, "_publish", fail)
        featurize.export(tmp_path / "a", tmp_path / "out")
    with pytest.raises(InputError, match="was stopped"):
        featurize.import_features(tmp_path / "out/f", "f", tmp_path / "b")
    featurize.export(tmp_path / "a", tmp_path / "out")
    assert featurize.import_features(tmp_path / "out/f", "f", tmp_path / "b").done == 2


@pytest.mark.parametrize("form", ["npy", "npz"])
@pytest.mark.parametrize(("meanwhile", "read_again"), [(None, "cd"), ("torn", "acd"), ("changed", "abcd")])
def test_a_stopped_export_goes_on_at_its_clip(tmp_path, monkeypatch, form, meanwhile, read_again):
    def import_rows(value):
        np.savez(tmp_path / "f.npz", **dict.fromkeys("abcd", np.full((3, 2), value, "f4")))
        featurize.import_features(tmp_path / "f.npz", "f", tmp_path / "s")

    def read_and_stop_once(store, feature, clip_id):
        read_ids.append(clip_id)
        if read_ids == ["a", "b", "c"]:
            raise KeyboardInterrupt
        return read(store, feature, clip_id)

    import_rows(1)
    read = Store.read
    read_ids = []
    out = tmp_path / "out"
    monkeypatch.setattr(Store, "read", read_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        featurize.export(tmp_path / "s", out, format=form)
    assert not (out / "f").exists()
    if meanwhile == "torn":
        next(out.glob(f".*/files/a.{form}")).write_bytes(b"")
    elif meanwhile == "changed":
        import_rows(2)
    featurize.export(tmp_path / "s", out, format=form)
    assert "".join(read_ids[3:]) == read_again and not list(out.glob(".*.partial"))
    monkeypatch.undo()
    featurize.import_features(out / "f", "f", tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(tmp_path / "s")


def test_a_repeated_option_adds_features(tmp_path):
    np.savez(tmp_path / "f.npz", a=np.ones((3, 2), "f4"))
    for name in "fgh":
        featurize.import_features(tmp_path / "f.npz", name, tmp_path / "s", fps=1)
    result = run("featurize", "export", tmp_path / "s", "--join", "f", "--join", "g", "--out", tmp_path / "out")
    assert result.stdout == "f+g: 1 clip\n"
    run("featurize", "copy", tmp_path / "s", "--features", "f", "--features", "g", "--out", tmp_path / "copy")
    assert open_store(tmp_path / "copy").features == ["f", "g"]


def test_a_rerun_touches_only_its_own_files(tmp_path):
    store_of(tmp_path / "a", *ROWS["flags"])
    out = tmp_path / "out"
    featurize.export(tmp_path / "a", out)
    written = (out / "f/empty.npy").stat().st_ino
    (out / "f/mine.npy").write_text("mine")
    featurize.export(tmp_path / "a", out)
    assert (out / "f/empty.npy").stat().st_ino == written

    featurize.remove(tmp_path / "a", clips="empty")
    (out / "f/a%2Fx.mp4.npy").write_text("edited")
    with pytest.raises(InputError, match="`overwrite=True`"):
        featurize.export(tmp_path / "a", out)
    featurize.export(tmp_path / "a", out, overwrite=True)
    assert (out / "f/mine.npy").exists() and not (out / "f/empty.npy").exists()
    with pytest.raises(InputError, match="the store itself"):
        featurize.export(tmp_path / "a", tmp_path / "a", overwrite=True)


def test_arrays_that_an_export_has_lost_are_missing(tmp_path):
    store_of(tmp_path / "a", *ROWS["flags"])
    featurize.export(tmp_path / "a", tmp_path / "out")
    (tmp_path / "out/f/empty.npy").unlink()
    assert featurize.import_features(tmp_path / "out/f", "f", tmp_path / "b").missing_ids == ["empty"]


@pytest.fixture
def films(tmp_path):
    """The rows of `second` hold the second of the file at which each was seen."""
    seconds = {"a": range(6), "b": range(10, 14)}
    shots = {"a": [0, 2.5, 2.9, 6], "b": [0, 4]}
    return scored_store(tmp_path / "films", shots, {"second": ([Column("second")], seconds)}, starts={"b": 10})


def exported_seconds(folder):
    return {path.stem: np.load(path)[:, 0].tolist() for path in (folder / "second").iterdir()}


def test_shots_are_exported_as_views_of_their_videos(films, tmp_path):
    run("featurize", "export", films.location, "--per", "shot", "--where", "duration < 3.5", "--out", tmp_path / "out")
    assert exported_seconds(tmp_path / "out") == {"a_0_2.5": [0, 1, 2], "a_2.5_2.9": [], "a_2.9_6": [3, 4, 5]}
    assert np.allclose(np.load(tmp_path / "out/second.times/a_2.9_6.npy")[0], [0.1, 1.1])
    assert featurize.import_features(tmp_path / "out/second", "second", tmp_path / "shots").done == 3


def test_an_export_follows_a_persons_decisions(films, tmp_path):
    films.add_feature("caption", Recipe("captioner", 1, {}))
    writer = films.writer("caption", "a", Origin(films.recipe("caption").id, "made-up"), TextRow())
    writer.append(np.array(["a cat", "a dog"]), np.array([[0, 2.5], [2.9, 6]]))
    writer.commit()
    featurize.export(films.location, tmp_path / "out")
    decisions = films.decisions()
    decisions.add("b", "verdict", "drop")
    decisions.add("a", "verdict", "drop", Shot(0, 2.5))
    decisions.add("a", "captions", ["a fox"], Shot(2.9, 6))
    decisions.add("a", "captions", ["animals"])
    featurize.export(films.location, tmp_path / "out")
    assert exported_seconds(tmp_path / "out") == {"a": [3, 4, 5]}
    assert [clip.captions for clip in featurize.read_manifest(tmp_path / "out/manifest.jsonl")] == [("animals",)]
    featurize.export(films.location, tmp_path / "out", features="caption", format="srt")
    assert (tmp_path / "out/caption/a.srt").read_text().split("\n")[2:] == ["a fox", "", ""]
