"""Overlapping inputs that give several rows each."""

import numpy as np
import pytest
from making import write_video

import featurize


class Places(featurize.Extractor):
    """Windows of 8 frames, which give four rows each. A row holds its place in its window."""

    name = "places"
    hop: int | None = None
    count: int | None = None

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), 8, self.count, 8, self.hop)

    def width(self):
        return 1

    def load(self, runtime):
        return lambda batch: np.tile(np.arange(4.0)[:, None], (len(batch), 1, 1))


@pytest.fixture
def rows_of(tmp_path):
    video = write_video(tmp_path / "a.mp4", frames=16, sound=False)
    return lambda **settings: featurize.Featurizer({"f": Places(**settings)})(video)["f"]


def test_each_moment_has_the_row_from_nearest_a_windows_centre(rows_of):
    rows = rows_of(hop=4)
    assert rows.times[:, 0].tolist() == [step / 4 for step in range(8)]
    assert rows.values.ravel().tolist() == [0, 1, 2, 1, 2, 1, 2, 3]


def test_rows_that_start_between_others_are_all_kept(rows_of):
    starts = rows_of(hop=5).times[:, 0]
    assert (np.diff(starts) > 0).all() and {0.5, 0.625, 0.75, 0.875} <= set(starts)


def test_a_count_of_windows_keeps_its_number_of_rows(rows_of):
    starts = rows_of(count=5).times[:, 0]
    assert len(starts) == 20 and (np.diff(starts) >= 0).all()
