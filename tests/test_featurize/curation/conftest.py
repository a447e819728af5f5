import runpy

import pytest
from examples import ROOT

import featurize


@pytest.fixture(scope="session")
def film(tmp_path_factory):
    """The guide's drawn film, and its store. A thumbnail stands in for the pipeline's network."""

    class Thumbnail(featurize.Extractor):
        name = "thumbnail"

        def needs(self):
            return featurize.Frames(featurize.View((4, 4), interpolation="area"), fps=2)

        def width(self):
            return 48

        def load(self, runtime):
            return lambda batch: batch.reshape(len(batch), -1) - batch.mean((1, 2, 3))[:, None]

    folder = tmp_path_factory.mktemp("film")
    runpy.run_path(ROOT / "demo/film.py")["write_film"](folder / "film.mp4")
    pipeline = featurize.load_pipeline(ROOT / "pipelines/curate.yaml", features="shots,quality,screen_text,text_cover")
    featurize.extract(folder / "film.mp4", folder / "set.zarr", pipeline | {"thumbnail": Thumbnail()}, workers=0)
    return folder
