"""Search a store by words or by example."""

import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from featurize.clip import MAX_CAPTION_CHARACTERS
from featurize.errors import InputError, counted, some
from featurize.extraction.options import ExtractOptions
from featurize.extractors.hub import family_of
from featurize.features import ArrayRow, Features
from featurize.files.documents import PathLike, read_lines
from featurize.files.downloads import Weights
from featurize.files.hub_models import from_hub
from featurize.files.locations import absolute
from featurize.pipeline import feature_names
from featurize.recipe import IMPORTED
from featurize.retrieval import choosing
from featurize.retrieval.examples import Example, ExampleEmbedder, is_file
from featurize.retrieval.ranking import Hit, Ranker
from featurize.retrieval.segments import Prepare, Segment, Segments
from featurize.retrieval.space_check import check_shared_space
from featurize.retrieval.text_models import ENCODER_CLASSES
from featurize.retrieval.vector_index import vector_index
from featurize.retrieval.vectors import as_vectors
from featurize.store.staleness import replaced_ids
from featurize.store.store import Store, open_store
from featurize.traits import traits_of

if TYPE_CHECKING:
    from featurize.retrieval.text_space import TextSpace

log = logging.getLogger(__name__)
DEFAULT_TOP = 10


@dataclass
class _Snapshot:
    """The store as it was last seen, and what has been loaded of it so far."""

    store: Store
    mark: str | None
    checked: float
    for_text: "tuple[Ranker, dict[str, TextSpace]] | None" = None
    for_examples: dict[tuple[str, ...], Ranker] = field(default_factory=dict)  # by the features that are compared

    @classmethod
    def take(cls, location: str) -> "_Snapshot":
        store = open_store(location)
        return cls(store, store.change_mark(), time.monotonic())

    def is_current(self) -> bool:
        return self.mark is not None and self.mark == self.store.change_mark()

    @functools.cached_property
    def picture_features(self) -> list[str]:
        return choosing.picture_features(self.store)


class Searcher:
    """A store with its models and its index loaded, for many queries. It may be shared between threads.

    The first query loads them, and builds the index if need be. Each query first looks whether the store has changed.
    On S3 that takes a listing, so `recheck_seconds` allows queries to rely on the last look for so long.

    `features` names those to search, as a list or as "siglip,transcript". `text_models` names the model behind each
    imported feature, on the Hugging Face Hub or as a folder. It is tested on the clips' captions or videos.
    `device` is that of `extract`.

    Raises InputError where there is no store, or no feature of a given name.
    """

    def __init__(
        self,
        store: PathLike,
        *,
        features: str | Sequence[str] | None = None,
        text_models: Mapping[str, PathLike] | None = None,
        device: str = "auto",
        recheck_seconds: float = 0,
    ) -> None:
        self._features = None if features is None else feature_names(features)
        self._named_models = {feature: _model_name(model) for feature, model in (text_models or {}).items()}
        self._device = ExtractOptions(device=device).device
        self._recheck_seconds = recheck_seconds
        self._lock = threading.Lock()
        self._snapshot = _Snapshot.take(absolute(store))
        self._examples = ExampleEmbedder(self._named_models, device)
        # These outlast a snapshot, so that a change to the store loads only what has changed.
        self._text_models: dict[tuple[str, str], Weights | None] = {}
        self._text_spaces: dict[Weights, TextSpace] = {}
        self._segments: dict[tuple[str, str, str], Segments] = {}
        self._checked_spaces: set[tuple[str, str]] = set()
        for feature in [*(self._features or ()), *self._named_models]:
            self._snapshot.store.written_recipe(feature)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the models and the index for itself."""
        options = {"features": self._features, "text_models": self._named_models, "device": self._device}
        make = functools.partial(Searcher, recheck_seconds=self._recheck_seconds, **options)  # type: ignore[arg-type]
        return make, (self._snapshot.store.location,)

    def search(self, text: str, top: int = DEFAULT_TOP) -> list[Hit]:
        """The `top` clips that fit a sentence, best first.

        Raises InputError for an empty query, and where the store has no feature that it can be compared with, or one
        that does not fit its text model.
        """
        return self.search_each([text], top)[0]

    def search_each(self, queries: PathLike | Iterable[str], top: int = DEFAULT_TOP) -> list[list[Hit]]:
        """`search` for each of a list of sentences, or for each line of a file. No query affects another."""
        _check_top(top)
        texts = read_queries(queries) if isinstance(queries, str | os.PathLike) else list(map(_checked, queries))
        with self._lock:
            snapshot = self._current()
            snapshot.for_text = snapshot.for_text or self._load_for_text(snapshot.store)
        ranker, spaces = snapshot.for_text
        results = []
        for text in texts:
            vectors = {space: space.query(text) for space in set(spaces.values())}
            by_feature = [(feature, vectors[space]) for feature, space in spaces.items()]
            results.append(_current_hits(snapshot.store, functools.partial(ranker.rank, by_feature, text), top))
        return results

    def like(self, example: Example, top: int = DEFAULT_TOP) -> list[Hit]:
        """The `top` clips that look like a picture, a video, a Clip, or the stored clip of this id. Best first.

        Raises InputError where the store has no picture feature, and ClipError for a file that cannot be read.
        """
        _check_top(top)
        with self._lock:
            snapshot = self._current()
        store = snapshot.store
        features = tuple(self._features or [self._examples.first_usable(store, snapshot.picture_features, example)])
        vectors = self._examples.vectors(store, features, example)  # first, so that a mistake builds no index
        with self._lock:
            for feature in self._named_models.keys() & features:
                if is_file(example) and store.written_recipe(feature).extractor == IMPORTED:
                    self._check_named_model(store, feature, from_hub(self._named_models[feature]))
            if features not in snapshot.for_examples:
                snapshot.for_examples[features] = self._load_for_examples(store, features)
        return _current_hits(store, functools.partial(snapshot.for_examples[features].rank, vectors, ""), top)

    def _current(self) -> _Snapshot:
        snapshot = self._snapshot
        if time.monotonic() - snapshot.checked >= self._recheck_seconds:
            if snapshot.is_current():
                snapshot.checked = time.monotonic()
            else:
                self._snapshot = _Snapshot.take(snapshot.store.location)
        return self._snapshot

    def _load_for_text(self, store: Store) -> "tuple[Ranker, dict[str, TextSpace]]":
        from featurize.retrieval.word_index import WordIndex  # imports the stemmers

        models = {feature: self._text_model(store, feature) for feature in self._features or store.features}
        embedded = {feature: weights for feature, weights in models.items() if weights}
        with_words = choosing.word_features(store, self._features)
        unfit = [feature for feature in self._features or () if feature not in [*embedded, *with_words]]
        if unfit or not (embedded or with_words):
            raise choosing.nothing_to_search(store, unfit)
        spaces = {feature: self._text_space(weights) for feature, weights in embedded.items()}
        vectors = {}
        for feature, space in spaces.items():
            space.check_width(feature, choosing.comparable_row_type(store, feature).shape[0])
            self._check_named_model(store, feature, embedded[feature])
            vectors[feature] = vector_index(self._updated(store, feature, space.key, space.indexed_rows))
        words = {name: WordIndex(self._updated(store, name, "words", lambda rows: rows.values)) for name in with_words}
        shares = {feature: space.weight for feature, space in spaces.items()}
        return Ranker(vectors, shares, words), spaces

    def _text_model(self, store: Store, feature: str) -> Weights | None:
        key = (feature, store.written_recipe(feature).id)
        if self._text_models.get(key) is None:
            self._text_models[key] = choosing.text_model(store, feature, self._named_models)
        return self._text_models[key]

    def _check_named_model(self, store: Store, feature: str, weights: Weights) -> None:
        """The model of a feature's own recipe is known by the digest of its weights. Any other is tested, once."""
        recipe = store.written_recipe(feature)
        if traits_of(recipe).text_model or (feature, recipe.id) in self._checked_spaces:
            return

        def embed(captions: Sequence[str]) -> np.ndarray:
            return self._text_space(from_hub(self._named_models[feature], tokenizer=True)).embed_captions(captions)

        has_text = family_of(weights) in ENCODER_CLASSES
        compute = functools.partial(self._examples.rows_by_named_model, feature)
        check_shared_space(store, feature, weights, embed if has_text else None, compute)
        self._checked_spaces.add((feature, recipe.id))

    def _text_space(self, weights: Weights) -> "TextSpace":
        from featurize.retrieval.text_space import TextSpace  # imports torch

        if weights not in self._text_spaces:
            self._text_spaces[weights] = TextSpace(weights, self._device)
        return self._text_spaces[weights]

    def _load_for_examples(self, store: Store, features: Sequence[str]) -> Ranker:
        vectors = {}
        for feature in features:
            row_type = choosing.comparable_row_type(store, feature)
            prepare = functools.partial(_indexed_pictures, row_type=row_type)
            vectors[feature] = vector_index(self._updated(store, feature, "pictures", prepare))
        return Ranker(vectors, dict.fromkeys(features, 1.0), {})

    def _updated(self, store: Store, feature: str, kind: str, prepare: Prepare) -> list[Segment]:
        key = (feature, store.written_recipe(feature).id, kind)
        is_first_use = key not in self._segments
        if is_first_use:
            self._segments[key] = Segments(store, feature, kind, prepare)
        segments = self._segments[key].update(store)
        if is_first_use:
            _warn_of_clips_without(store, feature, segments)
        return segments


def _current_hits(store: Store, rank: Callable[[int], list[Hit]], top: int) -> list[Hit]:
    """The `top` hits whose videos have not changed since their extraction. Only the videos of hits are looked at."""
    checked: set[str] = set()
    replaced: set[str] = set()
    count = top
    while True:
        hits = rank(count)
        unchecked = [hit for hit in hits if hit.id not in checked]
        checked.update(hit.id for hit in unchecked)
        for feature in {hit.feature for hit in unchecked}:
            replaced.update(replaced_ids(store, feature, [hit.id for hit in unchecked if hit.feature == feature]))
        current = [hit for hit in hits if hit.id not in replaced]
        if len(current) >= top or len(hits) < count:
            return current[:top]
        count *= 2


def _warn_of_clips_without(store: Store, feature: str, segments: list[Segment]) -> None:
    """After an extraction that stopped early, the results would pass for those of the whole store."""
    lacking = set(store.manifest).difference(*(segment.clips for segment in segments))
    if lacking:
        share = f"{len(lacking):,} of {counted(len(store.manifest), 'clip')}"
        log.warning("%s has not been extracted for %s, so it cannot find %s.", feature, share, some(sorted(lacking)))


def _indexed_pictures(rows: Features, row_type: ArrayRow) -> np.ndarray:
    return as_vectors(rows.values, row_type).astype(np.float16)


def _model_name(model: PathLike) -> str:
    """A folder's absolute path, or else the name on the Hub."""
    location = absolute(model)
    return location if Path(location).is_dir() else os.fspath(model)


def _check_top(top: int) -> None:
    if top < 1:
        raise InputError(f"`top=` needs a number of at least 1, not {top}.")


def _checked(text: str) -> str:
    if not text.strip():
        raise InputError('The query is empty. Say what to look for, as in "a dog on a skateboard".')
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise InputError(f"A query may have up to {MAX_CAPTION_CHARACTERS:,} characters, and one has {len(text):,}.")
    # A command line may hold bytes that are not UTF-8.
    return " ".join(text.encode(errors="replace").decode().replace("\0", " ").split())


def read_queries(path: PathLike) -> list[str]:
    """One query from each line that is not blank. Raises InputError for a file that cannot be read, or has none."""
    queries = []
    for where, line in read_lines(path):
        try:
            queries.append(_checked(line))
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
    if not queries:
        raise InputError(f"{path} holds no queries. Write one on each line.")
    return queries


def search(
    store: PathLike,
    text: str | None = None,
    *,
    like: Example | None = None,
    top: int = DEFAULT_TOP,
    features: str | Sequence[str] | None = None,
    text_models: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> list[Hit]:
    """The `top` clips of a store that fit a sentence, or that look `like` a picture or a clip. Best first.

    This loads the models for one query. `Searcher` keeps them, and describes the other arguments and the errors.
    """
    searcher = Searcher(store, features=features, text_models=text_models, device=device)
    if text is not None and like is None:
        return searcher.search(text, top)
    if like is not None and text is None:
        return searcher.like(like, top)
    raise InputError("Give either a text to search for, or an example as `like`.")
