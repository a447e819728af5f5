"""Give each line of scrolling captions once.

Automatic and live captions show a line again above the next one, or let it grow word by word.
"""

import itertools
from typing import NamedTuple

TOUCHING_SECONDS = 0.1
GLIMPSE_SECONDS = 0.05  # nobody is meant to read such a cue
WORD_SECONDS = 0.7  # a cue that repeats another for no longer only marks the next word
ROLLING_SHARE = 1 / 3  # of the steps from cue to cue; in other subtitles a line is seldom repeated


class Screen(NamedTuple):
    """The lines that a cue shows. `where` is its place, for messages."""

    where: str
    start: float
    end: float
    lines: tuple[str, ...]


def unrolled(screens: list[Screen]) -> list[Screen]:
    """Each screen with only the lines that it adds. Subtitles that do not scroll are left as they are."""
    if not _is_rolling(screens):
        return screens
    found = screens[:1]
    for before, screen in itertools.pairwise(screens):
        carried = _lines_carried(before, screen)
        if not carried:
            found.append(screen)
            continue
        latest = found[-1]
        found[-1] = latest._replace(lines=(*latest.lines[:-1], screen.lines[carried - 1]))  # which may have grown
        if carried < len(screen.lines):
            found.append(screen._replace(lines=screen.lines[carried:]))
        else:
            found[-1] = found[-1]._replace(end=max(latest.end, screen.end))
    return found


def _is_rolling(screens: list[Screen]) -> bool:
    steps = list(itertools.pairwise(screens))
    signs = 0
    for before, screen in steps:
        if not _lines_carried(before, screen):
            continue
        seconds = screen.end - screen.start
        if seconds < GLIMPSE_SECONDS:
            signs += 2
        elif screen.lines != before.lines or seconds < WORD_SECONDS:
            signs += 1
    return signs >= max(2, ROLLING_SHARE * len(steps))


def _lines_carried(before: Screen, screen: Screen) -> int:
    """How many of a screen's first lines are the last ones of the screen before. The last of them may have grown."""
    is_touching = screen.start - before.end < TOUCHING_SECONDS
    counts = range(min(len(before.lines), len(screen.lines)), 0, -1)
    for count in counts:
        if before.lines[-count:] == screen.lines[:count] and (is_touching or count < len(screen.lines)):
            return count
    for count in counts if is_touching else ():
        *whole, growing = before.lines[-count:]
        if tuple(whole) == screen.lines[: count - 1] and screen.lines[count - 1].startswith(growing):
            return count
    return 0
