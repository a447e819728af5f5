"""Rank a store's clips by their best rows. No moment of a clip scores more, so only the first need a closer look."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from featurize.retrieval.channels import Channel, combined
from featurize.retrieval.row_index import RowIndex

CANDIDATES_PER_HIT = 3  # from each channel, where clips must be scored by all


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of so many scores that are not NaN, best first. Equal scores keep their order."""
    known = np.flatnonzero(~np.isnan(scores))
    if len(known) > count:
        known = known[scores[known] >= np.partition(scores[known], -count)[-count]]
    return known[np.argsort(-scores[known], kind="stable")[:count]]


class Ranker:
    """Gives each clip of several indexes one place, in the order of the ids."""

    def __init__(self, indexes: Collection[RowIndex]) -> None:
        self._ids = sorted(set().union(*(index.ids for index in indexes)))
        self._place_of = {clip_id: place for place, clip_id in enumerate(self._ids)}
        self._places = {index: self._places_of(index.ids) for index in indexes}

    def _places_of(self, clip_ids: Iterable[str]) -> np.ndarray:
        return np.array([self._place_of[clip_id] for clip_id in clip_ids if clip_id in self._place_of], int)

    def mask(self, clip_ids: Iterable[str] | None) -> np.ndarray:
        """For `rank`: whether each clip is among these. None stands for all."""
        is_wanted = np.full(len(self._ids), clip_ids is None)
        is_wanted[self._places_of(clip_ids or ())] = True
        return is_wanted

    def rank(self, channels: Sequence[Channel], top: int, is_wanted: np.ndarray) -> list[tuple[str, float]]:
        """The ids and scores of the `top` wanted clips, best first."""
        scores = np.full((len(channels), len(self._ids)), np.nan, np.float32)
        for channel, own in zip(channels, scores):
            places = self._places[channel.index]
            matches = channel.index.best(channel.query, top, is_wanted[places])
            own[places[matches.clips]] = matches.scores
        is_candidate = np.zeros(len(self._ids), bool)
        for own in scores:
            is_candidate[_largest(own, CANDIDATES_PER_HIT * top)] = True
        is_fully_scored = is_wanted.copy()
        for channel, own in zip(channels, scores):
            if channel.kind != "words":  # which has scored every clip that it can
                self._fill_in(channel, own, is_candidate)
                places = self._places[channel.index]
                is_fully_scored[places] &= ~np.isnan(own[places])
        places = np.flatnonzero(is_fully_scored)
        totals = combined(channels, scores[:, places])
        return [(self._ids[places[number]], float(totals[number])) for number in _largest(totals, top)]

    def _fill_in(self, channel: Channel, scores: np.ndarray, is_candidate: np.ndarray) -> None:
        """Score the candidates that another channel has found, and that this one's shortlist lacks."""
        index = channel.index
        places = self._places[index]
        lacking = np.flatnonzero((is_candidate & np.isnan(scores))[places])
        if len(lacking):
            rows = np.concatenate([index.rows_of(index.ids[number]) for number in lacking])
            matches = index.best_of_rows(channel.query, rows)
            scores[places[matches.clips]] = matches.scores
