"""Extractors that read other features: what they are given, what they bring in, and when they go stale."""

import shutil
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import readers
from making import contents, ffmpeg, write_video, write_videos
from probes import Cells, Loudness
from readers import Beside, Counts, FramesOfEach, Means

import featurize
from featurize import Clip, InputError
from featurize.files.downloads import from_file
from featurize.needs import EachRow
from featurize.pipeline import pipeline_of
from featurize.traits import traits_of


@pytest.fixture
def videos(tmp_path):
    return write_videos(tmp_path / "videos", 3, frames=16)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def run(videos, store):
    """Extracts in this process, and gives the clips that were done, skipped, missing and failed."""

    def extract(pipeline, clips=videos, **options):
        summary = featurize.extract(clips, store, pipeline, **{"workers": 0, "device": "cpu", **options})
        return summary.done, summary.skipped, summary.missing, summary.failed

    return extract


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """A dark shot of 0.6 s, and a light one of 1.4 s."""
    shots = "color=0x303030:s=64x48:r=10:d=0.6[a];color=0xd0d0d0:s=64x48:r=10:d=1.4[b];[a][b]concat"
    return ffmpeg(f"-filter_complex {shots} -pix_fmt yuv420p", tmp_path_factory.mktemp("film") / "film.mp4")


def assert_means_are_current(store):
    opened = featurize.open_store(store)
    assert opened.ids("means") == opened.ids("cells") != []
    for clip_id in opened.ids("cells"):
        cells = opened.read("cells", clip_id)
        means = opened.read("means", clip_id)
        np.testing.assert_allclose(means.values[:, 0], cells.values.mean(1), rtol=1e-6)
        np.testing.assert_array_equal(means.times, cells.times)


def test_each_kind_of_input_in_a_store_and_in_memory(run, videos, store):
    pipeline = {
        "twice": Means(of="means"),
        "means": Means(),
        "counts": Counts(),
        "counts_per": Counts(of=("cells",), per="loudness"),
        "beside": Beside(),
        "cells": Cells(),
        "loudness": Loudness(),
    }
    assert run(pipeline) == (3, 0, 0, 0)
    assert run(pipeline) == (0, 3, 0, 0)
    assert_means_are_current(store)
    opened = featurize.open_store(store)
    halves = len(opened.read("loudness", "v000"))
    assert opened.read("counts", "v000").values.tolist() == [f"8 {halves}"]
    assert opened.read("counts_per", "v000").values.tolist()[:4] == ["2"] * 4
    assert opened.read("beside", "v000").values[:, 1].tolist() == [2, 2]
    assert traits_of(opened.recipe("twice")).row_moment == "start"
    assert opened.downstream_of("means") == ["twice"]

    remade = pipeline_of({"twice": opened.recipe("twice")})
    assert set(remade) == {"twice", "means", "cells"}
    for name, rows in featurize.Featurizer(pipeline, device="cpu")(videos / "v000.mp4").items():
        np.testing.assert_array_equal(rows.values, opened.read(name, "v000").values)


def test_a_still_picture_gets_each_seconds_own_rows_beside_it(tmp_path):
    class Late(Loudness):
        def finish_clip(self, rows):
            return featurize.Features(rows.values[:1], [(1.2, 1.4)])

    still = ffmpeg("-f lavfi -i color=gray:s=32x32:r=1/2:d=2 -f lavfi -i sine=d=2", tmp_path / "still.mkv")
    rows = featurize.Featurizer({"beside": Beside(), "loudness": Late()}, device="cpu")(still)["beside"]
    assert rows.values[:2, 1].tolist() == [0, 1]


def test_naming_a_feature_brings_in_shots_and_takes_frames_from_each(run, film, store):
    assert run({"light": FramesOfEach()}, film) == (1, 0, 0, 0)
    opened = featurize.open_store(store)
    rows = opened.read("light", "film")
    np.testing.assert_allclose(rows.times, [[0, 0.6], [0.6, 2]])
    np.testing.assert_allclose(rows.values, [[0x30] * 3, [0xD0] * 3], atol=3)
    assert opened.recipe("light").upstream == {"shots": opened.recipe("shots")}

    shot = Clip("second", str(film), start=0.6, end=2)
    np.testing.assert_array_equal(opened.view("light", shot).values, rows.values[1:])
    np.testing.assert_allclose(opened.view("light", shot).times, [[0, 1.4]])
    with pytest.raises(InputError, match="or for its video"):
        opened.view("light", Clip("other", "other.mp4", start=0, end=1))


def test_the_stores_own_upstream_is_used_and_grows_with_its_settings(run, videos, store):
    run({"cells": Cells(fps=2)}, videos / "v000.mp4")
    assert run({"means": Means()}) == (3, 0, 0, 0)
    assert_means_are_current(store)
    assert len(featurize.open_store(store).read("means", "v002")) == 4


def test_rows_of_rows_need_no_video(run, videos, store, world, tmp_path):
    run({"cells": Cells()})
    shutil.rmtree(videos)
    assert run({"means": Means()}, featurize.open_store(store).clips()) == (3, 0, 0, 0)

    imported = shutil.copytree(world, tmp_path / "imported.zarr")
    clips = [*featurize.open_store(imported).clips()[:2], Clip("absent")]
    summary = featurize.extract(clips, imported, {"means": Means(of="picture")}, workers=0)
    assert summary.done == 2
    assert summary.failures == {"absent": "means reads picture, which this clip lacks"}


def test_a_failed_upstream_fails_its_clip_alone(run, videos, store):
    write_video(videos / "white.mp4", colour=(255, 255, 255))
    write_video(videos / "silent.mp4", sound=False)
    pipeline = {"cells": Cells(faults=True), "means": Means(), "loudness": Loudness(), "loud": Means(of="loudness")}
    summary = featurize.extract(videos, store, pipeline, workers=0)
    assert (summary.done, list(summary.failures)) == (4, ["white"])
    assert "too bright" in summary.failures["white"]
    assert len(featurize.open_store(store).read("loud", "silent")) == 0
    assert_means_are_current(store)


def test_other_upstream_settings_replace_all_that_is_downstream(run, store):
    run({"cells": Cells(), "means": Means(), "twice": Means(of="means")})
    with pytest.raises(InputError, match="holds cells made by another recipe"):
        run({"cells": Cells(fps=2), "means": Means()})
    run({"cells": Cells(fps=2)}, recompute="cells")
    opened = featurize.open_store(store)
    assert opened.ids("means") == opened.ids("twice") == []
    assert run({"twice": Means(of="means")}) == (3, 0, 0, 0)
    assert_means_are_current(store)
    assert len(featurize.open_store(store).read("twice", "v000")) == 4


@pytest.mark.parametrize("downstream", [{}, {"means": Means()}])
def test_an_upstream_that_comes_out_the_same_costs_no_downstream_rows(run, store, monkeypatch, downstream):
    run({"cells": Cells(), "means": Means()})
    before = contents(store)
    monkeypatch.setattr(Means, "load", lambda self, runtime: lambda rows: 1 / 0)
    assert run({"cells": Cells(), **downstream}, recompute="cells") == (3, 0, 0, 0)
    assert contents(store) == before
    assert featurize.verify(store) == []


def test_a_replaced_video_is_stale_all_the_way_down(run, videos, store):
    run({"loudness": Loudness(), "cells": Cells(), "means": Means(), "twice": Means(of="means")})
    write_video(videos / "v001.mp4", seed=99)
    assert featurize.open_store(store).current_ids("twice") == ["v000", "v002"]
    assert run({"means": Means()}) == (1, 2, 0, 0)
    assert_means_are_current(store)
    assert featurize.open_store(store).ids("twice") == ["v000", "v002"]


def test_a_replaced_sound_file_makes_frames_that_read_its_rows_stale(run, videos, store, tmp_path):
    clips = [Clip("a", videos / "v000.mp4", audio=write_video(tmp_path / "sound.mp4", frames=16))]
    run({"beside": Beside(), "loudness": Loudness()}, clips)
    write_video(tmp_path / "sound.mp4", seed=5, frames=4)
    assert featurize.open_store(store).current_ids("beside") == []
    assert run({"beside": Beside()}, clips) == (1, 0, 0, 0)
    assert featurize.open_store(store).read("beside", "a").values[1, 1] == 0


def test_rows_outlive_a_removed_upstream_but_not_another_in_its_place(run, videos, store, tmp_path):
    run({"cells": Cells(fps=2), "means": Means()})
    featurize.copy(store, tmp_path / "copy.zarr", features="means")
    assert len(featurize.open_store(tmp_path / "copy.zarr").current_ids("means")) == 3

    featurize.remove(store, features="cells")
    assert run({"means": Means()}) == (0, 3, 0, 0)
    assert featurize.open_store(store).features == ["means"]
    write_video(videos / "v003.mp4", frames=16)
    assert run({"means": Means()}) == (1, 3, 0, 0)
    assert len(featurize.open_store(store).read("means", "v003")) == 4

    featurize.remove(store, features="cells")
    run({"cells": Cells(fps=1)})
    assert featurize.open_store(store).ids("means") == []


def test_a_reader_sees_an_upstream_that_was_copied_in(run, videos, store, tmp_path):
    run({"cells": Cells(), "means": Means()})
    featurize.remove(store, features="cells")
    featurize.extract(videos, tmp_path / "other.zarr", {"cells": Cells(fps=1)}, workers=0)
    featurize.copy(tmp_path / "other.zarr", store)
    assert featurize.open_store(store).current_ids("means") == []
    assert run({"means": Means()}) == (3, 0, 0, 0)
    assert_means_are_current(store)


def test_mistakes_are_refused_before_any_work(run, store):
    with pytest.raises(InputError, match="a reads b reads a"):
        run({"a": Means(of="b"), "b": Means(of="a")})
    with pytest.raises(InputError, match="means reads the feature 'cels'"):
        run({"means": Means(of="cels")})
    with pytest.raises(InputError, match="needs a `count`"):
        featurize.Frames(featurize.View((4, 4)), fps=1, per="shots")
    assert not store.exists()


def test_an_extractor_may_bring_its_own_upstream(run, videos, store):
    class OfSlowCells(Means):
        def brings(self):
            return {"cells": Cells(fps=1)}

    summary = featurize.extract(videos, store, {"means": OfSlowCells()}, dry_run=True)
    assert summary.estimate["files"] == 2 * 2 * 3
    run({"means": OfSlowCells()})
    assert len(featurize.open_store(store).read("cells", "v000")) == 2
    chosen = featurize.load_pipeline({"means": Means(), "cells": Cells(), "loudness": Loudness()}, features="means")
    assert list(chosen) == ["means", "cells"]


def test_fetch_gets_the_weights_of_what_is_brought_in(monkeypatch, tmp_path):
    (tmp_path / "weights").touch()
    monkeypatch.setattr(Cells, "checkpoint", lambda self: from_file(str(tmp_path / "weights")))
    assert list(featurize.fetch({"means": Means(), "other": Means(of="of-some-store")})) == ["cells"]


def test_weights_may_be_named_for_what_is_brought_in(tmp_path):
    pipeline = featurize.load_pipeline({"counts": Counts(of=("transcript",))}, {"transcript": tmp_path})
    assert pipeline["transcript"].weights == str(tmp_path)
    with pytest.raises(InputError, match="no feature with weights among shots, light"):
        featurize.load_pipeline({"light": FramesOfEach()}, {"shots": tmp_path})


def test_the_pipelines_video_filters_reach_what_it_brings_in(run, film, store):
    run({"light": FramesOfEach(tone_map=False)}, film)
    notes = featurize.open_store(store).recipe("shots").notes
    assert (notes["tone_map"], notes["deinterlace"]) == (False, True)
    run({"counts": Counts(of=("shots",), tone_map=True)}, film, recompute="shots")
    opened = featurize.open_store(store)
    assert opened.recipe("shots").notes["tone_map"]
    assert pipeline_of({"light": opened.recipe("light")})["shots"].tone_map


def test_a_removed_upstream_is_made_again_by_the_code_that_made_it_last(run, videos, store, tmp_path):
    code = tmp_path / "mine.py"
    original = Path(readers.__file__).read_text()
    pipeline = {"cells": Cells(), "means": {"extractor": f"{code}:Means"}, "twice": Means(of="means")}
    code.write_text(original)
    run(pipeline, videos / "v000.mp4")
    code.write_text(original.replace("rows.mean(1, keepdims=True)", "0 * rows[:, :1]"))
    run(pipeline, videos / "v000.mp4", recompute="means")
    featurize.remove(store, features=["means"])
    assert run({"twice": Means(of="means")}) == (2, 1, 0, 0)
    opened = featurize.open_store(store)
    assert not any(opened.read("twice", clip_id).values.any() for clip_id in opened.ids("twice"))
    assert featurize.verify(store) == []


def test_a_stop_while_the_upstream_is_made_again_costs_no_rows_and_no_choice(run, film, store, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    run({"light": FramesOfEach(tone_map=False)}, film)
    (chunk,) = (store / "light").rglob("c.*")
    written = chunk.stat().st_mtime_ns
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("featurize.extraction.executors.launch.launch", stop)
        run({"light": FramesOfEach()}, film, recompute="shots")
    assert featurize.open_store(store).ids("light") == []
    assert run({"light": FramesOfEach()}, film) == (1, 0, 0, 0)
    assert featurize.open_store(store).recipe("light").notes["tone_map"] is False
    assert chunk.stat().st_mtime_ns == written


def test_an_upstream_that_cannot_be_loaded_hides_nothing(run, store, monkeypatch):
    def refuse(*_):
        raise InputError("A wrong checkpoint.")

    run({"cells": Cells(), "means": Means()})
    monkeypatch.setattr(Cells, "load", refuse)
    with pytest.raises(InputError, match="wrong checkpoint"):
        run({"cells": Cells(), "means": Means()}, recompute="cells")
    assert_means_are_current(store)


def test_text_rows_are_inputs_too(run, film, store):
    class Length(Means):
        def needs(self):
            return EachRow("shots")

        def load(self, runtime):
            return lambda texts: [[len(text)] for text in texts]

    run({"length": Length()}, film)
    assert featurize.open_store(store).read("length", "film").values.tolist() == [[len("start")], [len("cut")]]


def test_stages_run_on_dask_workers(run, film, store):
    pipeline = {
        "light": {"extractor": f"{readers.__file__}:FramesOfEach"},
        "means": {"extractor": f"{readers.__file__}:Means", "of": "light"},
    }
    assert run(pipeline, film, workers=1) == (1, 0, 0, 0)
    np.testing.assert_allclose(featurize.open_store(store).read("means", "film").values, [[0x30], [0xD0]], atol=3)
    run({"shots": {"extractor": "shots", "min_seconds": 1}}, film, recompute="shots")
    assert run(pipeline, film) == (1, 0, 0, 0)
    assert len(featurize.open_store(store).read("means", "film")) == 1


def test_inspect_and_pack_leave_out_stale_rows(run, videos, store, tmp_path):
    run({"cells": Cells(), "means": Means()})
    write_video(videos / "v001.mp4", seed=99)
    facts = featurize.inspect(store, clips="v001")
    assert [feature["clips"] for feature in facts["features"].values()] == [2, 2]
    assert facts["listed"][0]["rows"] == {}
    featurize.pack(store, tmp_path / "s.zip")
    assert {clip_id for _, clip_id in contents(tmp_path / "s.zip")} == {"v000", "v002"}
    assert featurize.verify(tmp_path / "s.zip") == []


def test_a_feature_keeps_the_method_that_it_was_begun_with(run, videos, store):
    class Mended(Cells):
        method: Annotated[int, featurize.Added(before=1)] = 2
        settings_kept_by_store = ("method",)

    run({"cells": Mended(method=1)}, videos / "v000.mp4")
    assert run({"cells": Mended()}) == (2, 1, 0, 0)
    assert "method" not in featurize.open_store(store).recipe("cells").settings
    with pytest.raises(InputError, match="method"):
        run({"cells": Mended(method=2)})


def test_a_feature_from_before_stages_goes_on_without_its_upstream(run, videos, store, tmp_path):
    """A captioner once listened by itself, and now reads the transcript."""

    def listener(reads):
        class Listener(Cells):
            def takes_clips(self):
                return not reads

            def also_reads(self):
                return reads

            def load(self, runtime):
                return lambda batch, beside: batch.reshape(len(batch), -1)

        return {"heard": Listener()}

    sound = write_video(tmp_path / "sound.mp4")
    clips = [Clip("a", videos / "v000.mp4", audio=sound), Clip("b", videos / "v001.mp4")]
    run(listener(()), clips)
    assert run(listener(("loudness",)), clips) == (0, 2, 0, 0)
    assert featurize.open_store(store).features == ["heard"]
    write_video(sound, seed=7)
    assert run(listener(("loudness",)), clips) == (1, 1, 0, 0)
    assert run(listener(("loudness",)), clips) == (0, 2, 0, 0)
    assert featurize.open_store(store).ids("loudness") == ["a"]
