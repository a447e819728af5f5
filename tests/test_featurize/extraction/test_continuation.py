"""Adding to a feature that is already in the store."""

import av
import numpy as np
import pytest
from making import V, contents, counts, extract, ffmpeg, write_video, write_videos
from probes import Cells

import featurize
from featurize import open_store
from featurize.extractors.audio.mfcc import Mfcc
from featurize.pipeline import pipeline_of, recipe_of


def test_another_recipe_is_refused_until_recomputed(tmp_path, into, pipeline):
    video = write_video(tmp_path / "a.mp4")
    extract(video, *into)
    pipeline.write_text("fps: 2\nfeatures: {cells: {extractor: cells, faults: true}, more: {extractor: cells}}")
    assert "fps: 4.0 against 2.0" in extract(video, *into, status=2).replace("fps: 4 ", "fps: 4.0 ")
    assert counts(extract(video, "--recompute", "cells", "--dtype", "float16", *into)) == [1, 0, 0, 0]
    store = open_store(tmp_path / "s.zarr")
    assert store.features == ["cells", "loudness", "more"]
    assert store.read("cells", "a").values.shape == (2, 48) and store.read("cells", "a").values.dtype == np.float16


def test_a_default_written_out_is_the_same_recipe(tmp_path, into, pipeline):
    videos = write_videos(tmp_path / "videos", 2)
    extract(videos, "--limit", 1, *into)
    pipeline.write_text(pipeline.read_text().replace("faults: true", "faults: true, fps: 4.0"))
    assert counts(extract(videos, *into)) == [1, 1, 0, 0] and featurize.verify(tmp_path / "s.zarr") == []


def test_the_notes_describe_every_run(tmp_path, into):
    videos = write_videos(tmp_path / "videos", 2)
    extract(videos, *into, "--limit", 1)
    assert open_store(tmp_path / "s.zarr").recipe("cells").notes["precision"] == "exact"
    extract(videos, *into, "--precision", "fast", "--dtype", "float16")
    notes = open_store(tmp_path / "s.zarr").recipe("cells").notes
    assert (
        notes["precision"] == "exact, fast" and notes["device"] == "cpu" and notes["versions"]["av"] == av.__version__
    )
    assert {(setup["precision"], setup["dtype"]) for setup in notes["setups"]} == {
        ("exact", "float32"),
        ("fast", "float16"),
    }
    extract(videos, *into, "--recompute", "cells")
    assert open_store(tmp_path / "s.zarr").recipe("cells").notes["precision"] == "exact"


@pytest.mark.needs("ffmpeg")
def test_a_feature_keeps_the_treatment_that_it_was_begun_with(tmp_path, into):
    interlaced = f"{V} -vf tinterlace=interleave_top,setfield=tff -flags +ilme+ildct -c:v mpeg2video"
    first, second = (ffmpeg(interlaced, tmp_path / "videos" / name) for name in ("first.mpg", "second.mpg"))
    extract(first, *into, "--no-deinterlace")
    assert "deinterlace: False against True" in extract(second, *into, "--deinterlace", status=2)
    assert extract(second, *into)["untreated"] == {"cells": 1}
    untreated = contents(tmp_path / "s.zarr")
    assert untreated["cells", "first"] == untreated["cells", "second"]
    assert pipeline_of({"cells": open_store(tmp_path / "s.zarr").recipe("cells")})["cells"].deinterlace is False
    assert extract(first, second, *into, "--recompute", "cells")["untreated"] == {}
    assert contents(tmp_path / "s.zarr")["cells", "first"] != untreated["cells", "first"]


@pytest.mark.parametrize("parent", [Cells, Mfcc])
def test_a_subclass_that_inherits_a_name_is_not_taken_for_its_parent(parent):
    class Mine(parent):
        pass

    recipe = recipe_of("f", {"f": Mine()})
    assert type(pipeline_of({"f": recipe})["f"]) is Mine
    assert type(pipeline_of({"f": recipe_of("f", {"f": parent()})})["f"]) is parent
    recipe.notes["extractor_class"] = "elsewhere.Theirs"
    with pytest.raises(featurize.InputError, match=r"'elsewhere\.Theirs' is not installed"):
        pipeline_of({"f": recipe})
