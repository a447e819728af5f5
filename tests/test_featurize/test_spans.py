"""Which rows of a video belong to a span."""

import itertools

import numpy as np
import pytest
from probes import Cells, Changes, Loudness

from featurize import Features, Recipe
from featurize.pipeline import recipe_of
from featurize.spans import row_moment, rows_in_span, span_of

SECONDS = Features(np.arange(5)[:, None], np.arange(5.0)[:, None] + [0, 1])


def test_a_frame_goes_by_its_start_and_a_window_by_its_middle():
    frames = span_of(SECONDS, 2.2, 4.2, "start")
    assert frames.values.ravel().tolist() == [3, 4]
    np.testing.assert_allclose(frames.times, [[0.8, 1.8], [1.8, 2]])
    assert span_of(SECONDS, 2.2, 4.2, "middle").values.ravel().tolist() == [2, 3]
    assert len(span_of(SECONDS, 2.1, 2.2, "start")) == 0


@pytest.mark.parametrize("moment", ["start", "middle"])
def test_spans_that_lie_end_to_end_share_out_the_rows(moment):
    cuts = [0, 0.5, 1, 2.0000004, 3.5, None]
    rows = [rows_in_span(SECONDS.times, start, end, moment) for start, end in itertools.pairwise(cuts)]
    assert np.concatenate(rows).tolist() == [0, 1, 2, 3, 4]


def test_a_recipe_says_when_its_rows_were_seen():
    extractors = [Cells(), Cells(fps=None, count=2), Cells(window=4), Loudness(), Changes()]
    assert [row_moment(recipe_of("f", {"f": each})) for each in extractors] == ["start"] + ["middle"] * 4
    assert row_moment(Recipe("timm", 1, {"fps": 2})) == "start"


def test_a_frame_whose_time_was_rounded_down_still_starts_its_shot():
    times = np.array([[0, 0.333333], [0.333333, 0.666667]])
    assert rows_in_span(times, 1 / 3, None, "start").tolist() == [1]
