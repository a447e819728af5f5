"""Real files of many kinds against the ffmpeg command."""

import numpy as np
import pytest

from featurize import Frames, View
from featurize.media.item import Item, Untreated
from test_featurize.media.reference import (
    RATE,
    distance,
    events,
    probe,
    samples,
    their_frames,
    their_samples,
    written_out,
)

pytestmark = pytest.mark.needs("ffmpeg")


UNTREATED = Frames(View((60, 60)), 5, tone_map=False, deinterlace=False)
SECOND = "best_effort_timestamp_time"


def their_frame_seconds(facts):
    seconds = np.array([float(frame[SECOND]) for frame in facts["frames"] if SECOND in frame])
    return seconds - seconds[0]


def test_the_picture_of_every_odd_file(data):
    for path in sorted((data / "odd").iterdir()):
        if facts := probe(path, "video", show_entries=f"frame={SECOND}", skip_loop_filter="all"):
            found = events(path, {"picture": UNTREATED})["picture"]
            assert all(isinstance(event, Item | Untreated) for event in found), path.name
            ours, times = written_out([event for event in found if isinstance(event, Item)])
            seconds = their_frame_seconds(facts)
            on_screen = np.searchsorted(seconds, times[:, 0] + 1e-3, "right") - 1
            assert max(map(distance, ours, their_frames(path, 60, 60, facts=facts)[on_screen])) < 3, path.name
            assert times[-1, 1] > seconds[-1], path.name


def test_the_sound_of_every_odd_file(data):
    for path in sorted((data / "odd").iterdir()):
        if not (facts := probe(path, "audio")):
            continue
        ours = samples(path)
        theirs = their_samples(path, facts)
        leader = probe(path, "video") or facts
        delay = float(facts.get("start_time", 0)) - float(leader.get("start_time", 0))
        assert abs(len(ours) - len(theirs) - delay * RATE) < 1200, path.name
        if not delay:
            common = min(len(ours), len(theirs)) - 100
            assert np.abs(ours[:common] - theirs[:common]).mean() < 1e-3, path.name
