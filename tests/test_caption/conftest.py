from typing import NamedTuple

import pytest
from making import SMALL, extract, write_videos

import caption
from test_caption.stores import import_store

PIPELINE = "features:\n  cells: {extractor: cells}\n  loudness: {extractor: loudness}\n"


class Trained(NamedTuple):
    store: object
    run: object
    videos: object = None


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """The store of `import_store`, whose rows have no times, and a run trained on it."""
    folder = tmp_path_factory.mktemp("small")
    store = import_store(folder / "store")
    caption.train(store, folder / "run", **SMALL)
    return Trained(store, folder / "run")


@pytest.fixture(scope="session")
def filmed(tmp_path_factory):
    """Twelve videos with a caption each, their store, and a run that knows them by heart."""
    folder = tmp_path_factory.mktemp("filmed")
    videos = write_videos(folder / "videos", 12, frames=20)
    rows = "".join(f"v{number:03d},clip <i> w{number},train\n" for number in range(12))
    (videos / "captions.csv").write_text("video,caption,split\n" + rows)
    (folder / "pipeline.yaml").write_text(PIPELINE)
    extract(videos, "--pipeline", folder / "pipeline.yaml", "--out", folder / "store")
    caption.train(folder / "store", folder / "run", **SMALL | {"epochs": 30, "select": "last"})
    return Trained(folder / "store", folder / "run", videos)
