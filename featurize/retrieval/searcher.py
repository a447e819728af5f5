"""Search a store by words or by example."""

import functools
import logging
import os
import threading
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from featurize.clip import MAX_CAPTION_CHARACTERS
from featurize.errors import InputError, counted, some
from featurize.extraction.options import ComputeOptions
from featurize.features import ArrayRow, Features
from featurize.files.documents import PathLike, read_lines
from featurize.files.downloads import Weights
from featurize.files.hub_models import from_hub
from featurize.files.locations import absolute
from featurize.inputs.manifest_output import ManifestOutput
from featurize.pipeline import feature_names
from featurize.recipe import IMPORTED
from featurize.retrieval import choosing
from featurize.retrieval.channels import Channel
from featurize.retrieval.examples import Example, ExampleEmbedder, StoredSpan, is_file
from featurize.retrieval.finding import DEFAULT_TOP, Finder, Wish
from featurize.retrieval.hits import Hit, manifest_lines
from featurize.retrieval.ranking import Ranker
from featurize.retrieval.segments import Prepare, Segment, Segments
from featurize.retrieval.snapshot import Snapshot
from featurize.retrieval.space_check import check_shared_space
from featurize.retrieval.text_models import has_text_encoder, load_text_model
from featurize.retrieval.vector_index import VectorIndex, vector_index
from featurize.retrieval.vectors import as_vectors
from featurize.store.store import Store
from featurize.table.clip_table import Per
from featurize.traits import traits_of

if TYPE_CHECKING:
    from featurize.retrieval.text_space import TextSpace
    from featurize.retrieval.word_index import WordIndex

log = logging.getLogger(__name__)
FOR_SENTENCES = ()  # in place of the features that an example is compared by


class _Indexes(NamedTuple):
    """What one kind of query is compared with, by feature."""

    ranker: Ranker
    vectors: dict[str, VectorIndex]
    spaces: "dict[str, TextSpace]"
    words: "dict[str, WordIndex]"


class Searcher:
    """A store with its models and its index loaded, for many queries. It may be shared between threads.

    The first query loads them, and builds the index if need be. Each query first looks whether the store has changed.
    On S3 that takes a listing, so `recheck_seconds` allows queries to rely on the last look for so long.

    `features` names those to search, as a list or as "siglip,transcript". `text_models` names the model behind each
    imported feature, on the Hugging Face Hub or as a folder. It is tested on the clips' captions or videos.
    `device` is that of `extract`.

    The public members are `search`, `search_each` and `like`.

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
        self._device = ComputeOptions(device=device).device
        self._recheck_seconds = recheck_seconds
        self._lock = threading.Lock()
        self.snapshot = Snapshot(absolute(store))
        self._indexes: weakref.WeakKeyDictionary[Snapshot, dict[tuple[str, ...], _Indexes]] = (
            weakref.WeakKeyDictionary()
        )
        self._examples = ExampleEmbedder(self._named_models, device)
        # These outlast a snapshot, so that a change to the store loads only what has changed.
        self._text_models: dict[tuple[str, str], Weights | None] = {}
        self._text_spaces: dict[Weights, TextSpace] = {}
        self._segments: dict[tuple[str, str, str], Segments] = {}
        self._checked_spaces: set[tuple[str, str]] = set()
        for feature in [*(self._features or ()), *self._named_models]:
            self.snapshot.store.written_recipe(feature)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the models and the index for itself."""
        options = {"features": self._features, "text_models": self._named_models, "device": self._device}
        make = functools.partial(Searcher, recheck_seconds=self._recheck_seconds, **options)  # type: ignore[arg-type]
        return make, (self.snapshot.store.location,)

    def search(
        self,
        text: str,
        top: int = DEFAULT_TOP,
        *,
        per_video: int = 1,
        where: str | None = None,
        per: Per | None = None,
        with_dropped: bool = False,
    ) -> list[Hit]:
        """The `top` moments that fit a sentence, best first. Up to `per_video` of them are in one clip.

        `where` is a SQL condition over the columns of `select`. It is about shots where the store has them, unless
        `per="clip"`. What a person has dropped is left out, unless `with_dropped`.

        Raises InputError for an empty query or a wrong condition, and where the store has no feature that a sentence
        can be compared with, or one that does not fit its text model.
        """
        return self._search_each([text], Wish(top, per_video, where, per, with_dropped))[0]

    def search_each(self, queries: PathLike | Iterable[str], top: int = DEFAULT_TOP, **options: Any) -> list[list[Hit]]:
        """`search`, with its options, for each of a list of sentences or each line of a file. None affects another."""
        texts = read_queries(queries) if isinstance(queries, str | os.PathLike) else queries
        return self._search_each(texts, Wish(top, **options))

    def _search_each(self, queries: Iterable[str], wish: Wish) -> list[list[Hit]]:
        texts = list(map(_checked, queries))
        snapshot = self._current()
        narrowing = snapshot.narrowing(wish.where, wish.per)  # first, so that a wrong condition loads no model
        indexes = self._loaded(snapshot, FOR_SENTENCES)
        return [Finder(snapshot, indexes.ranker, _channels(indexes, text), wish, narrowing).hits() for text in texts]

    def like(self, example: Example | Hit, top: int = DEFAULT_TOP, **options: Any) -> list[Hit]:
        """The `top` moments that look like a picture, a video, a Clip, a Hit, or the stored clip of this id.

        It takes the options of `search`. Raises InputError where the store has no picture feature, and ClipError for a
        file that cannot be read.
        """
        wish = Wish(top, **options)
        snapshot = self._current()
        narrowing = snapshot.narrowing(wish.where, wish.per)
        store = snapshot.store
        if isinstance(example, Hit):
            example = StoredSpan(example.id, example.start, example.end)
        features = tuple(self._features or [self._examples.first_usable(store, snapshot.picture_features, example)])
        vectors = self._examples.vectors(store, features, example)  # first, so that a mistake builds no index
        for feature in self._named_models.keys() & features:
            if is_file(example) and store.written_recipe(feature).extractor == IMPORTED:
                with self._lock:
                    self._check_named_model(store, feature, from_hub(self._named_models[feature]))
        indexes = self._loaded(snapshot, features)
        channels = [Channel("example", feature, indexes.vectors[feature], vector) for feature, vector in vectors]
        return Finder(snapshot, indexes.ranker, channels, wish, narrowing).hits()

    def _current(self) -> Snapshot:
        if time.monotonic() - self.snapshot.checked >= self._recheck_seconds:
            with self._lock:
                if self.snapshot.is_current():
                    self.snapshot.checked = time.monotonic()
                    self.snapshot.decisions.refresh()
                else:
                    self.snapshot = Snapshot(self.snapshot.store.location)
        return self.snapshot

    def move_to(self, snapshot: Snapshot) -> None:
        """Queries go on being answered from the present snapshot, until all that they use is loaded for this one."""
        try:
            for features in list(self._indexes.get(self.snapshot, ())):
                self._loaded(snapshot, features)
        finally:
            self.snapshot = snapshot

    def _loaded(self, snapshot: Snapshot, features: tuple[str, ...]) -> _Indexes:
        loaded = self._indexes.setdefault(snapshot, {})
        if features not in loaded:
            with self._lock:
                if features not in loaded:
                    store = snapshot.store
                    loaded[features] = (
                        self._load_for_examples(store, features) if features else self._load_for_text(store)
                    )
        return loaded[features]

    def _load_for_text(self, store: Store) -> _Indexes:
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
        return _Indexes(Ranker([*vectors.values(), *words.values()]), vectors, spaces, words)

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
            return self._text_space(load_text_model(self._named_models[feature])).embed_captions(captions)

        compute = functools.partial(self._examples.rows_by_named_model, feature)
        check_shared_space(store, feature, weights, embed if has_text_encoder(weights) else None, compute)
        self._checked_spaces.add((feature, recipe.id))

    def _text_space(self, weights: Weights) -> "TextSpace":
        from featurize.retrieval.text_space import TextSpace  # imports torch

        if weights not in self._text_spaces:
            self._text_spaces[weights] = TextSpace(weights, self._device)
        return self._text_spaces[weights]

    def _load_for_examples(self, store: Store, features: Sequence[str]) -> _Indexes:
        vectors = {}
        for feature in features:
            row_type = choosing.comparable_row_type(store, feature)
            prepare = functools.partial(_indexed_pictures, row_type=row_type)
            vectors[feature] = vector_index(self._updated(store, feature, "pictures", prepare))
        return _Indexes(Ranker(list(vectors.values())), vectors, {}, {})

    def _updated(self, store: Store, feature: str, kind: str, prepare: Prepare) -> list[Segment]:
        key = (feature, store.written_recipe(feature).id, kind)
        is_first_use = key not in self._segments
        if is_first_use:
            self._segments[key] = Segments(store, feature, kind, prepare)
        segments = self._segments[key].update(store)
        if is_first_use:
            _warn_of_clips_without(store, feature, segments)
        return segments


def _channels(indexes: _Indexes, text: str) -> list[Channel]:
    queries = {space: space.query(text) for space in set(indexes.spaces.values())}
    channels = [Channel("words", feature, index, index.query(text)) for feature, index in indexes.words.items()]
    for feature, space in indexes.spaces.items():
        channels.append(Channel(space.kind, feature, indexes.vectors[feature], queries[space], space.weight))
    return channels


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
    like: Example | Hit | None = None,
    top: int = DEFAULT_TOP,
    per_video: int = 1,
    where: str | None = None,
    per: Per | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    features: str | Sequence[str] | None = None,
    text_models: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> list[Hit]:
    """The `top` moments of a store that fit a sentence, or that look `like` a picture or a clip. Best first.

    `out` names a manifest of them to write. A file that is not an earlier manifest is replaced only with `overwrite`.
    This loads the models for one query. `Searcher` keeps them, and describes the other arguments and the errors.
    """
    if (text is None) == (like is None):
        raise InputError("Give either a text to search for, or an example as `like=`.")
    searcher = Searcher(store, features=features, text_models=text_models, device=device)
    output = None if out is None else hits_output(searcher.snapshot.store, out, overwrite)
    if output and isinstance(like, str | os.PathLike):
        output.protect([like])
    if like is None:
        hits = searcher.search(text or "", top, per_video=per_video, where=where, per=per)
    else:
        hits = searcher.like(like, top, per_video=per_video, where=where, per=per)
    if output:
        output.write_clips(*manifest_lines({text or "an example": hits}))
    return hits


def hits_output(store: Store, out: PathLike, overwrite: bool) -> ManifestOutput:
    """Where a manifest of this store's hits goes. Raises InputError as `ManifestOutput` does."""
    return ManifestOutput(out, inputs=[store.location, store.manifest], overwrite=overwrite)
