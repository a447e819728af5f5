"""Read the cues of an SRT or WebVTT file."""

import html
import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

from featurize.errors import InputError, counted, some
from featurize.inputs.annotations.cells import as_seconds, composed
from featurize.inputs.annotations.rolling import Screen, unrolled

log = logging.getLogger(__name__)
SUBTITLES = frozenset([".srt", ".vtt"])
TIME = r"(?:[0-9]+:)?[0-9]{1,2}:[0-9]{2}(?:[.,][0-9]+)?"
TIMING = re.compile(rf"({TIME})\s*-->\s*({TIME})(?:\s.*)?")  # WebVTT's settings may follow
BROKEN_TIMING = re.compile(r"[0-9:.,\s]*[0-9]:[0-9:.,\s]*[-\u2013\u2014=]+\s*>.*|.*-->\s*[0-9]+:[0-9].*")
VTT_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s.*)?")
# Styles and speakers such as <i> and <v Anna>, the times of single words, and positions such as {\an8}.
MARKUP = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)(?:[\s.][^<>]*)?>|<[0-9:.]+>|\{\\[^{}]*\}", re.IGNORECASE)


class Cue(NamedTuple):
    """One subtitle. `where` is its place, for messages."""

    where: str
    start: float
    end: float
    text: str


def read_cues(text: str, path: object) -> list[Cue]:
    """The cues that have text and last for some time, each as one line of plain text.

    Of captions that scroll, each cue has only the words that are new in it.

    Raises InputError, naming `path`, for a cue whose times cannot be read, and for a file without cues.
    """
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text)]
    screens = unrolled(list(_screens(lines, path)))
    cues = [Cue(where, start, end, " ".join(shown)) for where, start, end, shown in screens if shown]
    instants = [cue for cue in cues if cue.end <= cue.start]
    if instants:
        places = some((cue.where for cue in instants), 3)
        log.warning("Left out %s whose end is not after the start: %s", counted(len(instants), "cue"), places)
    if len(instants) == len(cues):
        raise InputError(f"{path} has no subtitles. A cue starts with a line such as 00:00:01,000 --> 00:00:03,500.")
    return [cue for cue in cues if cue.end > cue.start]


def _screens(lines: list[str], path: object) -> Iterator[Screen]:
    is_vtt = next((line for line in lines if line), "").startswith("WEBVTT")
    timings = [place for place, line in enumerate(lines) if TIMING.fullmatch(line) or BROKEN_TIMING.fullmatch(line)]
    for place, next_place in zip(timings, [*timings[1:], len(lines)]):
        where = f"{path}, line {place + 1}"
        timing = TIMING.fullmatch(lines[place])
        try:
            if timing is None:
                raise InputError(f"{lines[place][:60]!r} is not of the form 00:00:01,000 --> 00:00:03,500.")
            start = as_seconds(timing[1]) or 0.0
            end = as_seconds(timing[2]) or 0.0
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        body = lines[place + 1 : next_place]
        if next_place < len(lines):
            body = _without_next_label(body, is_vtt)
        yield Screen(where, start, end, _plain_lines(body, is_vtt))


def _without_next_label(body: list[str], is_vtt: bool) -> list[str]:
    """The line above a timing is that cue's number or, in WebVTT, its name."""
    if not body:
        return body
    stands_alone = len(body) > 1 and not body[-2]
    if body[-1].isdecimal() or (is_vtt and stands_alone):
        return body[:-1]
    return body


def _plain_lines(body: list[str], is_vtt: bool) -> tuple[str, ...]:
    if is_vtt:
        blocks = (place for place in range(1, len(body)) if not body[place - 1] and VTT_BLOCK.fullmatch(body[place]))
        body = body[: next(blocks, len(body))]
    text = MARKUP.sub("", composed("\n".join(body)))
    lines = (html.unescape(text) if is_vtt else text).splitlines()
    return tuple(" ".join(line.split()) for line in lines if line.strip())
