"""Find each clip's row with the largest inner product with a query: exactly, or through a shortlist."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Protocol

import numpy as np

from featurize.retrieval.faiss_choice import may_use_faiss
from featurize.retrieval.row_index import Matches, RowIndex
from featurize.retrieval.segments import Segment

MAX_EXACT_VALUES = 100_000 * 768  # one core multiplies so many in about 10 ms
SCAN_THREADS = min(8, os.cpu_count() or 1)
MIN_SHORTLIST = 500  # rows
SHORTLISTED_ROWS_PER_HIT = 10
SHORTLISTED_CLIPS_PER_HIT = 2
MAX_RESCORED_ROWS_PER_CLIP = 64
MAX_EXACT_WANTED_ROWS = 20_000  # where a condition leaves no more, they are all scored


class VectorIndex(RowIndex):
    """Exact search, with the rows in float32."""

    @cached_property
    def _blocks(self) -> list[np.ndarray]:
        return [segment.values.astype(np.float32) for segment in self.segments]

    def best(self, query: np.ndarray, top: int, is_wanted: np.ndarray) -> Matches:
        return self.best_of_all(np.concatenate([block @ query for block in self._blocks]), is_wanted)

    def scores(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.values(rows).astype(np.float32) @ query


class Scan(Protocol):
    def best(self, query: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of so many rows within a segment, and their estimates."""


class HalfScan:
    """Without FAISS. PyTorch multiplies in float16, where NumPy would have to convert every row for each query."""

    def __init__(self, segment: Segment) -> None:
        import torch

        with warnings.catch_warnings(action="ignore"):  # that the rows, which are only read, cannot be written
            self._rows = torch.from_numpy(segment.values)

    def best(self, query: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        estimates = self._rows.mv(self._rows.new_tensor(query)).float()
        best = estimates.topk(min(count, len(estimates)))
        return best.indices.numpy(), best.values.numpy()


class ShortlistIndex(VectorIndex):
    """A quick scan estimates the score of every row, and the best rows are scored exactly.

    A sentence lies far from all pictures, where graphs and inverted lists lose their way. A scan does not.
    """

    def __init__(self, segments: list[Segment]) -> None:
        super().__init__(segments)
        self._scans: list[Scan]
        if may_use_faiss(len(self.times), "row"):
            from featurize.retrieval.codes import codes_of

            self._scans = [codes_of(segment) for segment in self.segments]
        else:
            self._scans = [HalfScan(segment) for segment in self.segments]

    def best(self, query: np.ndarray, top: int, is_wanted: np.ndarray) -> Matches:
        wanted_rows = int(np.diff(self.clip_starts) @ is_wanted)
        if wanted_rows < min(MAX_EXACT_WANTED_ROWS, len(self.times)):
            return self.best_of_rows(query, np.flatnonzero(is_wanted[self.clip_of_row]))
        enough_clips = min(SHORTLISTED_CLIPS_PER_HIT * top, is_wanted.sum())
        count = max(MIN_SHORTLIST, SHORTLISTED_ROWS_PER_HIT * top) * len(self.times) // wanted_rows
        while True:
            rows = self._shortlist(query, count)
            rows = rows[is_wanted[self.clip_of_row[rows]]]
            if len(np.unique(self.clip_of_row[rows])) >= enough_clips or count >= len(self.times):
                return self.best_of_rows(query, np.sort(self._first_of_each_clip(rows)))
            count *= 4  # a few long videos have filled the list

    def _shortlist(self, query: np.ndarray, count: int) -> np.ndarray:
        """The numbers of so many rows, best first."""
        with ThreadPoolExecutor(SCAN_THREADS) as pool:  # a pool that was kept would not survive a fork
            found = list(pool.map(lambda scan: scan.best(query, count), self._scans))
        rows = np.concatenate([numbers + start for (numbers, _), start in zip(found, self.segment_starts)])
        scores = np.concatenate([estimates for _, estimates in found])
        return rows[np.argsort(-scores)[:count]]

    def _first_of_each_clip(self, rows: np.ndarray) -> np.ndarray:
        by_clip = rows[np.argsort(self.clip_of_row[rows], kind="stable")]
        clips = self.clip_of_row[by_clip]
        place_in_clip = np.arange(len(rows)) - np.searchsorted(clips, clips)
        return by_clip[place_in_clip < MAX_RESCORED_ROWS_PER_CLIP]


def vector_index(segments: list[Segment]) -> VectorIndex:
    """The kind of index that suits so many rows."""
    is_large = sum(segment.values.size for segment in segments) > MAX_EXACT_VALUES
    return ShortlistIndex(segments) if is_large else VectorIndex(segments)
