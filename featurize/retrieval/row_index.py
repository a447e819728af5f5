"""What the indexes of vectors and of words share: rows that are numbered across segments, each with its clip."""

import abc
from dataclasses import dataclass

import numpy as np

from featurize.retrieval.segments import Segment


@dataclass(frozen=True)
class Matches:
    """Some clips of an index, by their numbers, each with the score of its best row."""

    clips: np.ndarray
    scores: np.ndarray


class RowIndex(abc.ABC):
    """`ids` lists the clips that have rows, in the order of their numbers."""

    def __init__(self, segments: list[Segment]) -> None:
        self.segments = [segment for segment in segments if len(segment.values)]
        row_counts: dict[str, int] = {}
        for segment in self.segments:
            row_counts |= {clip_id: rows for clip_id, (_, rows) in segment.clips.items() if rows}
        self.ids = list(row_counts)
        self.numbers = {clip_id: number for number, clip_id in enumerate(self.ids)}
        self.clip_starts = np.cumsum([0, *row_counts.values()])
        self.segment_starts = np.cumsum([0, *(len(segment.values) for segment in self.segments)])
        self.clip_of_row = np.repeat(np.arange(len(self.ids), dtype=np.int32), np.diff(self.clip_starts))
        self.times = np.concatenate([np.empty((0, 2)), *(segment.times for segment in self.segments)])

    @abc.abstractmethod
    def best(self, query: np.ndarray, top: int, is_wanted: np.ndarray) -> Matches:
        """At least the `top` best of the wanted clips, in no order. `is_wanted` has a value for each clip."""

    @abc.abstractmethod
    def scores(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of one or more rows, whose numbers rise. NaN for one that does not match at all."""

    def rows_of(self, clip_id: str) -> np.ndarray:
        """The numbers of the clip's rows, which may be none."""
        number = self.numbers.get(clip_id)
        return np.arange(0) if number is None else np.arange(*self.clip_starts[number : number + 2])

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Of one or more rows, whose numbers rise."""
        by_segment = np.split(rows, np.searchsorted(rows, self.segment_starts[1:-1]))
        parts = zip(self.segments, self.segment_starts, by_segment)
        return np.concatenate([segment.values[numbers - start] for segment, start, numbers in parts])

    def best_of_rows(self, query: np.ndarray, rows: np.ndarray) -> Matches:
        """The clips of these rows, whose numbers rise."""
        clips = self.clip_of_row[rows]
        if not len(rows):
            return Matches(clips, np.empty(0))
        starts = np.flatnonzero(np.diff(clips, prepend=-1))
        return Matches(clips[starts], np.fmax.reduceat(self.scores(query, rows), starts))

    def best_of_all(self, scores: np.ndarray, is_wanted: np.ndarray) -> Matches:
        """The wanted clips, from the score of every row."""
        clips = np.flatnonzero(is_wanted)
        return Matches(clips, np.fmax.reduceat(scores, self.clip_starts[:-1])[clips])
