"""A run's captions outlast a stop."""

import os

import pytest
from test_featurize.files.fixtures import own_cache  # noqa: F401

import caption
from caption.inference.describer import Describer
from caption.inference.unfinished import work_folder
from featurize.files.cache import cache_folder

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def batches(monkeypatch):
    """The ids of each batch of four that is begun. The third is interrupted."""
    begun = []
    caption_batch = Describer._caption_batch

    def interrupted(self, batch):
        begun.append([request.clip.id for request in batch])
        if len(begun) == 3:
            raise KeyboardInterrupt
        return caption_batch(self, batch)

    monkeypatch.setattr("caption.inference.describer.MAX_CLIPS_PER_BATCH", 4)
    monkeypatch.setattr(Describer, "_caption_batch", interrupted)
    return begun


def test_decoding_goes_on_with_the_same_search_alone(filmed, batches):
    with pytest.raises(KeyboardInterrupt):
        caption.load(filmed.run).decode(filmed.store, "all")
    caption.load(filmed.run, beam=1).decode(filmed.store, "all")
    assert len(batches) == 6
    resumed = caption.load(filmed.run).decode(filmed.store, "all")
    assert batches[6:] == [batches[2]]
    assert not list(cache_folder().glob("unfinished-*/*"))
    assert resumed == caption.load(filmed.run).decode(filmed.store, "all")


def test_one_job_twice_at_once_and_a_job_that_is_abandoned():
    with pytest.raises(KeyboardInterrupt), work_folder("old") as abandoned:
        raise KeyboardInterrupt
    os.utime(abandoned.parent, (0, 0))
    with work_folder("job") as first:
        with work_folder("job") as second:
            assert second != first
        assert first.is_dir() and not abandoned.exists()
