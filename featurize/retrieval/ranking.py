"""Combine what several indexes say of a query into one list of clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from featurize.retrieval.row_index import Matches, RowIndex
from featurize.retrieval.vector_index import VectorIndex
from featurize.retrieval.vectors import EPSILON

if TYPE_CHECKING:
    from featurize.retrieval.word_index import WordIndex

# What all of a query's words add to a score. A picture that fits well scores about 2.
WORDS_WEIGHT = 6.0
CANDIDATES_PER_HIT = 5  # from each index, where clips must be scored by all


@dataclass(frozen=True)
class Hit:
    """A clip that a search has found. A higher `score` is a better match.

    `start` and `end` are the seconds of its best moment, from the clip's start, and `feature` is the one that showed
    that moment. `text` is that row of a text feature, where the query's words were found in one.
    """

    id: str
    score: float
    start: float
    end: float
    feature: str
    text: str | None = None


class _Votes:
    """One index's score and best row for each clip of a Ranker. The score is NaN while it is unknown."""

    def __init__(self, feature: str, index: RowIndex, places: np.ndarray, clips: int) -> None:
        self.feature = feature
        self.index = index
        self.places = places
        self.scores = np.full(clips, np.nan, np.float32)
        self.rows = np.zeros(clips, np.int64)

    def add(self, matches: Matches, weight: float = 1) -> None:
        self.scores[self.places[matches.clips]] = weight * matches.scores
        self.rows[self.places[matches.clips]] = matches.rows


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of so many scores that are not NaN, best first. Equal scores keep their order."""
    known = np.flatnonzero(~np.isnan(scores))
    return known[np.argsort(-scores[known], kind="stable")[:count]]


class Ranker:
    """Numbers the clips of several features' indexes alike, in the order of their ids.

    `weights` says how much each feature of `vectors` counts.
    """

    def __init__(
        self, vectors: Mapping[str, VectorIndex], weights: Mapping[str, float], words: Mapping[str, "WordIndex"]
    ) -> None:
        self.weights = weights
        self.vectors = {feature: index for feature, index in vectors.items() if index.ids}
        self.words = {feature: index for feature, index in words.items() if index.ids}
        self._indexes: dict[str, RowIndex] = {**self.vectors, **self.words}
        self._ids = sorted(set().union(*(index.ids for index in self._indexes.values())))
        place_of = {clip_id: place for place, clip_id in enumerate(self._ids)}
        self._places = {
            feature: np.array([place_of[clip_id] for clip_id in index.ids]) for feature, index in self._indexes.items()
        }

    def rank(self, queries: Sequence[tuple[str, np.ndarray]], words: str, top: int) -> list[Hit]:
        """`queries` holds features' names, each with a vector. A clip scores their weighted mean.

        Features that it has no rows of are left out. What its best text feature gives for `words` is added.
        """
        queries = [(feature, query) for feature, query in queries if feature in self.vectors]
        by_words = [self._no_votes(feature) for feature in self.words]
        for votes, index in zip(by_words, self.words.values()):
            votes.add(index.matches(words), WORDS_WEIGHT)
        by_vectors = [self._no_votes(feature) for feature, _ in queries]
        for votes, (feature, query) in zip(by_vectors, queries):
            votes.add(self.vectors[feature].best(query, top))
        all_votes = by_words + by_vectors
        if not all_votes:
            return []

        candidates = np.unique(
            np.concatenate([_largest(votes.scores, CANDIDATES_PER_HIT * top) for votes in all_votes])
        )
        for votes, (feature, query) in zip(by_vectors, queries):
            self._fill_in(votes, self.vectors[feature], query, candidates)
        scores = self._combine(by_vectors, by_words, self._fully_scored(by_vectors, all_votes))
        return [self._hit(place, scores[place], by_vectors, by_words) for place in _largest(scores, top)]

    def _no_votes(self, feature: str) -> _Votes:
        return _Votes(feature, self._indexes[feature], self._places[feature], len(self._ids))

    @staticmethod
    def _fill_in(votes: _Votes, index: VectorIndex, query: np.ndarray, candidates: np.ndarray) -> None:
        """Score the candidates that another index has found, and that this one's shortlist lacks."""
        is_wanted = np.zeros(len(votes.scores), bool)
        is_wanted[candidates] = np.isnan(votes.scores[candidates])
        clips = np.flatnonzero(is_wanted[votes.places])
        if len(clips):
            votes.add(index.of_clips(query, clips))

    @staticmethod
    def _fully_scored(by_vectors: list[_Votes], all_votes: list[_Votes]) -> np.ndarray:
        """The clips that have a score, and that no index of vectors has left unscored."""
        is_scored = np.any([~np.isnan(votes.scores) for votes in all_votes], axis=0)
        for votes in by_vectors:
            is_scored[votes.places] &= ~np.isnan(votes.scores[votes.places])
        return np.flatnonzero(is_scored)

    def _combine(self, by_vectors: list[_Votes], by_words: list[_Votes], clips: np.ndarray) -> np.ndarray:
        scores = np.full(len(self._ids), np.nan, np.float32)
        scores[clips] = 0
        if by_vectors:
            each = np.stack([votes.scores[clips] for votes in by_vectors])
            weights = np.array([self.weights[votes.feature] for votes in by_vectors])
            scores[clips] += weights @ np.nan_to_num(each) / np.maximum(weights @ np.isfinite(each), EPSILON)
        if by_words:
            scores[clips] += np.nan_to_num([votes.scores[clips] for votes in by_words]).max(0)
        return scores

    def _hit(self, place: int, score: float, by_vectors: list[_Votes], by_words: list[_Votes]) -> Hit:
        """The moment comes from the best score, among the text features and the vectors that count most."""
        pictures = [votes for votes in by_vectors if not np.isnan(votes.scores[place])]
        heaviest = max((self.weights[votes.feature] for votes in pictures), default=0)
        rivals = by_words + [votes for votes in pictures if self.weights[votes.feature] == heaviest]
        best = rivals[np.nanargmax([votes.scores[place] for votes in rivals])]
        row = best.rows[place]
        start, end = best.index.moment(row)
        text = str(best.index.values(np.array([row]))[0]) if best.feature in self.words else None
        return Hit(self._ids[place], round(float(score), 4), start, end, best.feature, text)
