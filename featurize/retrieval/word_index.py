"""Find a query's words in a text feature, through SQLite's full-text search."""

import contextlib
import sqlite3
import threading

import numpy as np

from featurize.retrieval import words
from featurize.retrieval.row_index import Matches, RowIndex
from featurize.retrieval.segments import Segment

# `words.py` makes the tokens, so SQLite only splits them at spaces.
TABLE = """CREATE VIRTUAL TABLE lines USING fts5(words, stems, content='', tokenize="ascii tokenchars '_'")"""
NEAR_SECONDS = 5
NEAR_CREDIT = 0.8  # for a word in a row nearby: a sentence may run over several rows
# The score for all of one, two, and three or more words. A single word is often said where it is not seen.
FULL_SCORES = (3.0, 4.5, 6.0)
COST_OF_ABSENT_WORDS = 1.5  # so that one word of many is no better than chance
PHRASE_SHARE = 0.2  # of a full score, for a row that has the query word for word


def _database_of(segment: Segment) -> np.ndarray:
    tokens = [" ".join(words.tokens_of(line)) for line in segment.values.tolist()]
    stems: list[str] = []
    for _, _, rows in segment.each_clip():
        stems += map(" ".join, words.stems_of_lines(rows.values.tolist()))
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(TABLE)
        insertion = "INSERT INTO lines (rowid, words, stems) VALUES (?, ?, ?)"
        database.executemany(insertion, zip(range(len(tokens)), tokens, stems))
        database.commit()
        return np.frombuffer(database.serialize(), np.uint8)


def _quoted(text: str) -> str:
    """So that nothing in it is an operator."""
    return '"' + text.replace('"', " ") + '"'


def _expression(term: words.Term) -> str:
    """In the language of SQLite's MATCH."""
    choices = [f"words: {_quoted(' '.join(term.tokens))}"]
    choices += [f"stems: {_quoted(stem)}" for stem in term.stems]
    if term.beginning:
        choices.append(f"stems: {_quoted(term.beginning)}*")
    return " OR ".join(choices)


class _Lines:
    """The full-text index of one segment."""

    def __init__(self, segment: Segment) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.deserialize(segment.derived(f"sqlite{words.VERSION}", lambda: _database_of(segment)).tobytes())

    def __del__(self) -> None:
        self._database.close()

    def rows_with(self, expression: str) -> np.ndarray:
        with self._lock:
            found = self._database.execute("SELECT rowid FROM lines WHERE lines MATCH ? ORDER BY rowid", [expression])
            return np.fromiter((row for (row,) in found), np.int64)


class WordIndex(RowIndex):
    """Scores a row by the share of the query's words that it has. Rare words count for more."""

    def __init__(self, segments: list[Segment]) -> None:
        super().__init__(segments)
        self._lines = [_Lines(segment) for segment in self.segments]

    def best(self, query: np.ndarray, top: int, is_wanted: np.ndarray) -> Matches:
        return self.best_of_all(query, is_wanted)

    def scores(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return query[rows]

    def query(self, text: str) -> np.ndarray:
        """The score of every row, which is NaN for one that has none of the words."""
        scores = np.full(len(self.times), np.nan, np.float32)
        terms = words.terms_of(text)
        if not (terms and self.ids):
            return scores
        rows_of_terms = [self._rows_with(term) for term in terms]
        rows = np.unique(np.concatenate([np.empty(0, np.int64), *rows_of_terms]))
        weights = np.log1p([len(self.times) / (1 + len(found)) for found in rows_of_terms])
        share = np.zeros(len(rows))
        for weight, found in zip(weights / weights.sum(), rows_of_terms):
            share += weight * self._credit(rows, found)
        has_phrase = np.isin(rows, self._rows_with(words.Term(tuple(words.tokens_of(text)))))
        fit = (1 - PHRASE_SHARE) * share**2 + PHRASE_SHARE * has_phrase
        scores[rows] = FULL_SCORES[min(len(terms), len(FULL_SCORES)) - 1] * fit - COST_OF_ABSENT_WORDS * (1 - share)
        return scores

    def _rows_with(self, term: words.Term) -> np.ndarray:
        expression = _expression(term)
        found = [lines.rows_with(expression) + start for lines, start in zip(self._lines, self.segment_starts)]
        return np.concatenate(found)

    def _credit(self, rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        """How far each of `rows` has a term that stands in the rows `found`."""
        credit = np.zeros(len(rows))
        if not len(found):
            return credit
        following = np.searchsorted(found, rows)
        for place in (following - 1, following):
            other = found[place.clip(0, len(found) - 1)]
            later_start = np.maximum(self.times[rows, 0], self.times[other, 0])
            earlier_end = np.minimum(self.times[rows, 1], self.times[other, 1])
            is_in_same_clip = self.clip_of_row[rows] == self.clip_of_row[other]
            credit[is_in_same_clip & (later_start - earlier_end <= NEAR_SECONDS)] = NEAR_CREDIT
        credit[np.isin(rows, found)] = 1
        return credit
