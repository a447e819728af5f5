"""What `featurize inspect` says."""

import json

from making import run


def test_clips_are_listed_and_shown(world):
    table = run("featurize", "inspect", world, "--clips").stdout
    assert all(f"c{number:02d}" in table for number in range(90))
    shown = run("featurize", "inspect", world, "--clip", "c04").stdout
    assert "c04 (train): no video" in shown and "caption: A green ball whistles." in shown and "c05" not in shown
    (listed,) = json.loads(run("featurize", "inspect", world, "--clip", "c04", "--json").stdout)["listed"]
    assert listed["split"] == "train" and listed["rows"].keys() == {"mfcc", "picture"}


def test_an_unknown_clip_is_refused(world):
    assert "no clip 'c99'" in run("featurize", "inspect", world, "--clip", "c99", status=2).stderr
