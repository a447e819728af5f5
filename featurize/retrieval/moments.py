"""Find the moments of one clip that fit a query: whole shots where they are known, and otherwise stretches of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from featurize.retrieval.channels import SEEN, Channel, combined
from featurize.retrieval.vectors import is_one_scene
from featurize.spans import rows_in_span
from featurize.traits import RowMoment

Seconds = tuple[float, float]  # from the clip's start
MAX_SECONDS = 60  # of a moment. In a longer shot, such as a whole lecture, it is the stretch that fits
MIN_SECONDS = 0.25
MAX_LENT_SECONDS = 1.0
MAX_PAUSE_SECONDS = 1.0  # between two rows of a stretch
APART_SECONDS = 2.0
# By how much a row may score less than the best of its stretch. Chosen on MSR-VTT's training captions.
MARGINS = {"picture": 2.0, "example": 0.05, "words": 1.0, "meaning": 1.0}
TRIED_PER_MOMENT = 3


@dataclass(eq=False)
class Track:
    """What one channel says of each of a clip's rows.

    Rows that do not tell when something happens, such as one caption for a whole clip, are not `is_located`.
    """

    channel: Channel
    rows: np.ndarray  # their numbers in the channel's index
    row_moment: RowMoment
    is_located: bool

    def __post_init__(self) -> None:
        self.times = self.channel.index.times[self.rows]
        self.scores = self.channel.index.scores(self.channel.query, self.rows)

    def within(self, span: Seconds) -> np.ndarray:
        return rows_in_span(self.times, *span, self.row_moment)

    def best_row(self, span: Seconds) -> int | None:
        """Of those that belong to a span. A window of frames that is longer than the span speaks for it too."""
        rows = self.within(span) if self.is_located else np.arange(len(self.rows))
        if not len(rows) and self.channel.kind in SEEN:
            rows = np.flatnonzero((self.times[:, 0] < span[1]) & (self.times[:, 1] > span[0]))
        rows = rows[~np.isnan(self.scores[rows])]
        return int(rows[self.scores[rows].argmax()]) if len(rows) else None


class Evidence(NamedTuple):
    track: Track
    row: int

    @property
    def score(self) -> float:
        return float(self.track.scores[self.row])


@dataclass(frozen=True, eq=False)
class Moment:
    """`lead` is the row that it was found by, and `evidence` has each track's best row in it."""

    span: Seconds
    score: float
    lead: Evidence
    evidence: list[Evidence]


def find_moments(
    tracks: Sequence[Track], shots: np.ndarray, count: int, is_wanted: Callable[[Seconds | None], bool]
) -> list[Moment]:
    """Up to so many moments that do not overlap, best first. `shots` is (shots, 2), and `is_wanted` may refuse one."""
    leads = _leading(tracks)
    unclaimed = [np.nan_to_num(track.scores, nan=-np.inf) for track in leads]
    found: list[Moment] = []
    is_all_wanted = True
    while leads and len(found) < TRIED_PER_MOMENT * count:
        track, scores = max(zip(leads, unclaimed), key=lambda pair: pair[1].max())
        row = int(scores.argmax())
        if scores[row] == -np.inf:
            break
        shot = _shot_of(track, row, shots)
        if not is_wanted(shot):
            is_all_wanted = False
            claimed = shot or (0, 0)
        else:
            span = shot if shot and shot[1] - shot[0] <= MAX_SECONDS else _stretch(track, scores, row, shot)
            claimed = span if span == shot else (span[0] - APART_SECONDS, span[1] + APART_SECONDS)
            if not any(_gap(span, other.span) < 0 for other in found):
                found.append(_moment(tracks, span, Evidence(track, row)))
        scores[row] = -np.inf
        for other, its_scores in zip(leads, unclaimed):
            its_scores[other.within(claimed)] = -np.inf
    chosen = _apart(found, count)
    if chosen and is_all_wanted and any(map(_is_judged_whole, tracks)):
        in_moment = {evidence.track: evidence.score for evidence in chosen[0].evidence}
        of_whole = {track: np.fmax.reduce(track.scores) for track in tracks if track.channel.kind in SEEN}
        chosen[0] = replace(chosen[0], score=_combined(in_moment | of_whole))
    return chosen


def _combined(scores: dict[Track, float]) -> float:
    return float(combined([track.channel for track in scores], np.array(list(scores.values()))[:, None])[0])


def _leading(tracks: Sequence[Track]) -> list[Track]:
    """Those that may place a moment. Of several models of pictures, that is left to the one that counts most."""
    matching = [track for track in tracks if not np.isnan(track.scores).all()]
    located = [track for track in matching if track.is_located] or matching
    heaviest = max((track.channel.weight for track in located if track.channel.kind in SEEN), default=0)
    return [track for track in located if track.channel.kind not in SEEN or track.channel.weight == heaviest]


def _is_judged_whole(track: Track) -> bool:
    """A short clip is one scene, and an example may run over many shots. So all pictures speak for the best moment."""
    return (track.channel.kind == "picture" and is_one_scene(track.times)) or track.channel.kind == "example"


def _shot_of(track: Track, row: int, shots: np.ndarray) -> Seconds | None:
    if not track.is_located:
        return None
    times = track.times[row : row + 1]
    near = shots[(shots[:, 0] <= times[0, 1]) & (shots[:, 1] >= times[0, 0])].tolist()
    return next(((start, end) for start, end in near if len(rows_in_span(times, start, end, track.row_moment))), None)


def _stretch(track: Track, scores: np.ndarray, peak: int, shot: Seconds | None) -> Seconds:
    """The rows around the peak that score nearly as well."""
    times = track.times
    middles = times.mean(1)
    fits = scores >= scores[peak] - MARGINS[track.channel.kind]
    fits &= np.abs(middles - middles[peak]) < MAX_SECONDS / 2
    fits &= track.is_located
    first = last = peak
    while first > 0 and fits[first - 1] and times[first, 0] - times[first - 1, 1] <= MAX_PAUSE_SECONDS:
        first -= 1
    while last + 1 < len(times) and fits[last + 1] and times[last + 1, 0] - times[last, 1] <= MAX_PAUSE_SECONDS:
        last += 1
    start, end = _long_enough(float(times[first : last + 1].min()), float(times[first : last + 1].max()), times)
    return (max(start, shot[0]), min(end, shot[1])) if shot else (start, end)


def _long_enough(start: float, end: float, times: np.ndarray) -> Seconds:
    """Widened within the clip where it would be too short to see.

    The end of a clip may leave only milliseconds of its last row, which then takes the length of the row before.
    """
    seconds = MIN_SECONDS
    if len(times) > 1 and end == times.max():
        seconds = max(seconds, min(MAX_LENT_SECONDS, float(times[-2, 1] - times[-2, 0])))
    if end - start >= seconds:
        return start, end
    if times.min() == times.max():
        return start, start + seconds
    end = min(start + seconds, float(times.max()))
    return round(max(end - seconds, float(times.min())), 6), round(end, 6)


def _moment(tracks: Sequence[Track], span: Seconds, lead: Evidence) -> Moment:
    evidence = []
    for track in tracks:
        row = lead.row if track is lead.track else track.best_row(span)
        if row is not None:
            evidence.append(Evidence(track, row))
    return Moment(span, _combined({each.track: each.score for each in evidence}), lead, evidence)


def _gap(first: Seconds, second: Seconds) -> float:
    """Negative where they overlap."""
    return max(first[0], second[0]) - min(first[1], second[1])


def _apart(moments: list[Moment], count: int) -> list[Moment]:
    """The best, in order. The shot next to one that is taken must be clearly better than a moment elsewhere."""
    chosen: list[Moment] = []

    def merit(moment: Moment) -> float:
        is_next = any(_gap(moment.span, other.span) < APART_SECONDS for other in chosen)
        return moment.score - MARGINS[moment.lead.track.channel.kind] if is_next else moment.score

    for _ in range(min(count, len(moments))):
        chosen.append(max((moment for moment in moments if moment not in chosen), key=merit))
    return sorted(chosen, key=lambda moment: -moment.score)
