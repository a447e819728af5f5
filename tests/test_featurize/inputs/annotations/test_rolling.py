"""Captions that scroll, or grow word by word."""

import pytest

from featurize.inputs.annotations.subtitles import read_cues


def cues(*screens):
    """Each screen is its seconds, and its lines with | between them."""
    text = ""
    start = 0
    for number, (seconds, lines) in enumerate(screens, 1):
        timing = f"00:00:{start:06.3f} --> 00:00:{start + seconds:06.3f}"
        text += "\n".join([str(number), timing, *lines.split("|"), "", ""])
        start += seconds
    return [(cue.start, cue.end, cue.text) for cue in read_cues(text, "a.srt")]


@pytest.mark.parametrize(
    "screens",
    [
        [(1.99, " |go on"), (0.01, "go on| "), (1.99, "go on|go on"), (0.01, "go on| "), (2, "go on|now stop")],
        [(2, "go on"), (2, "go on|go on"), (2, "go on|go on|now stop")],
        [(1, "go"), (1, "go on"), (1, "go on|go"), (1, "go on|go on"), (1, "go on|now"), (1, "go on|now stop")],
    ],
    ids=["automatic", "roll-up", "growing"],
)
def test_each_line_is_given_once_with_its_own_times(screens):
    assert cues(*screens) == [(0, 2, "go on"), (2, 4, "go on"), (4, 6, "now stop")]


def test_a_line_that_is_repeated_to_mark_each_word():
    screens = [(0.5, "<u>we</u> are here"), (0.5, "we <u>are</u> here"), (0.5, "we are <u>here</u>"), (1, "good")]
    assert cues(*screens) == [(0, 1.5, "we are here"), (1.5, 2.5, "good")]


@pytest.mark.parametrize("lines", [["no", "no", "no"], ["no", "no, never", "why", "why"], ["a|b", "b|c", "d", "e"]])
def test_ordinary_subtitles_keep_their_repeats(lines):
    assert [text for _, _, text in cues(*[(2, line) for line in lines])] == [line.replace("|", " ") for line in lines]
