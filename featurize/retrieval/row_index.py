"""What the indexes of vectors and of words share: rows that are numbered across segments, each with its clip."""

from dataclasses import dataclass

import numpy as np

from featurize.retrieval.segments import Segment

MIN_MOMENT_SECONDS = 0.25
MAX_LENT_SECONDS = 1.0


@dataclass(frozen=True)
class Matches:
    """Some clips of an index, each with its best row and that row's score. Clips and rows are given by number."""

    clips: np.ndarray
    rows: np.ndarray
    scores: np.ndarray


class RowIndex:
    """`ids` lists the clips that have rows, in the order of their numbers."""

    def __init__(self, segments: list[Segment]) -> None:
        self.segments = [segment for segment in segments if len(segment.values)]
        row_counts: dict[str, int] = {}
        for segment in self.segments:
            row_counts |= {clip_id: rows for clip_id, (_, rows) in segment.clips.items() if rows}
        self.ids = list(row_counts)
        self.clip_starts = np.cumsum([0, *row_counts.values()])
        self.segment_starts = np.cumsum([0, *(len(segment.values) for segment in self.segments)])
        self.clip_of_row = np.repeat(np.arange(len(self.ids), dtype=np.int32), np.diff(self.clip_starts))
        self.times = np.concatenate([np.empty((0, 2)), *(segment.times for segment in self.segments)])

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Of one or more rows, whose numbers rise."""
        by_segment = np.split(rows, np.searchsorted(rows, self.segment_starts[1:-1]))
        parts = zip(self.segments, self.segment_starts, by_segment)
        return np.concatenate([segment.values[numbers - start] for segment, start, numbers in parts])

    def moment(self, row: int) -> tuple[float, float]:
        """The row's start and end, widened within its clip where that would be too short to see.

        The end of a clip may leave only milliseconds of its last row, which then takes the length of the row before.
        """
        clip = self.clip_of_row[row]
        times = self.times[self.clip_starts[clip] : self.clip_starts[clip + 1]]
        start, end = self.times[row].tolist()
        seconds = MIN_MOMENT_SECONDS
        if len(times) > 1 and end == times.max():
            seconds = max(seconds, min(MAX_LENT_SECONDS, float(times[-2, 1] - times[-2, 0])))
        if end - start >= seconds:
            return start, end
        end = min(start + seconds, float(times.max()))
        return round(max(end - seconds, float(times.min())), 6), round(end, 6)

    def best_of_each_clip(self, rows: np.ndarray, scores: np.ndarray) -> Matches:
        """Among these rows, whose numbers rise. Of equal rows, the earliest wins."""
        clips = self.clip_of_row[rows]
        if not len(rows):
            return Matches(clips, rows, scores)
        starts = np.flatnonzero(np.diff(clips, prepend=-1))
        best_scores = np.maximum.reduceat(scores, starts)
        winners = np.flatnonzero(scores == np.repeat(best_scores, np.diff(starts, append=len(rows))))
        first_winners = winners[np.searchsorted(winners, starts)]
        return Matches(clips[starts], rows[first_winners], best_scores)
