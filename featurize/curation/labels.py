"""Give each clip or shot the best of some labels, with no training (zero-shot classification, Radford et al., 2021).

A label is put into a few sentences, whose embeddings are averaged. Its score is the cosine between that and the mean of
the clip's stored rows. So a score does not depend on the other labels, or on the other clips.
"""

import functools
import itertools
import logging
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from featurize.errors import InputError, argument, counted, some, unknown
from featurize.features import Features
from featurize.files.documents import PathLike, read_lines
from featurize.files.downloads import Weights
from featurize.files.listing import suffix
from featurize.files.locations import absolute, pure_path
from featurize.recipe import IMPORTED
from featurize.retrieval import choosing
from featurize.retrieval.examples import ExampleEmbedder
from featurize.retrieval.space_check import check_shared_space
from featurize.retrieval.text_embedding import TextEncoder
from featurize.retrieval.vectors import mean_direction
from featurize.spans import row_moment, rows_in_span
from featurize.store.store import Store
from featurize.table.clip_table import ClipTable
from featurize.table.rows import Row
from featurize.traits import traits_of

log = logging.getLogger(__name__)
SENTENCES = ("{}", "a photo of {}.", "a video of {}.")
MODALITIES = ("picture", "motion")  # in order of preference
LABEL_FILES = (".txt", ".csv", ".tsv", ".json", ".names")
WORD_BOUNDARY = re.compile(r"_|(?<=[a-z]{2})(?=[A-Z][a-z])")  # as in `long_jump` and `LongJump`
DECIMALS = 4


def add_labels(
    table: ClipTable,
    labels: PathLike | Sequence[str],
    text_models: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> None:
    """Give the table the columns `label` and `label_score`, which are None for a clip or shot without rows.

    Where clips have one of these labels as their own, that is the column `own_label`, and the accuracy is logged.
    `labels` is a list, "cat,dog", or a file with one on each line. `text_models` names the model of an imported
    feature. Raises InputError for no labels, and for a store without a feature that sentences can be compared with.
    """
    names = read_labels(labels)
    named_models = {feature: os.fspath(model) for feature, model in (text_models or {}).items()}
    feature, weights = _feature_and_model(table.store, named_models)
    encoder = TextEncoder(weights, device)
    vectors = _label_vectors(names, encoder)
    _check_space(table.store, feature, encoder, vectors.shape[1], named_models)

    best = _best_labels(table, feature, vectors)
    given = [None if found is None else names[found[0]] for found in best]
    table.add_column("label", given)
    table.add_column("label_score", [None if found is None else round(found[1], DECIMALS) for found in best])
    if lacking := given.count(None):
        log.warning("No label for %s without rows of %s.", counted(lacking, "clip or shot", "clips or shots"), feature)

    by_key = {_key(name): name for name in names}
    own = [_own_label(table, row, by_key) for row in table.rows]
    if any(own):
        table.add_column("own_label", own)
        _log_accuracy(given, own)
    others = [row.whole.given_label for row, label in zip(table.rows, own) if row.whole.given_label and not label]
    if others:
        uncounted = counted(len(others), "clip or shot", "clips or shots")
        log.info("No accuracy for %s whose own label is none of these: %s", uncounted, some(dict.fromkeys(others)))


def read_labels(labels: PathLike | Sequence[str]) -> list[str]:
    """Each label once. Raises InputError for a file that cannot be read, and for no labels."""
    if isinstance(labels, os.PathLike) or (isinstance(labels, str) and _names_a_file(labels)):
        listed = [line for _, line in read_lines(absolute(labels))]
    else:
        listed = labels.split(",") if isinstance(labels, str) else [str(label) for label in labels]
    by_key: dict[str, str] = {}
    for label in filter(str.strip, listed):
        by_key.setdefault(_key(label), label.strip())
    if not by_key:
        raise InputError(
            "`labels=` has no label. Write them as `labels='cat,dog'`, or name a file with one on each line."
        )
    return list(by_key.values())


def _names_a_file(text: str) -> bool:
    """A file's name that is misspelt must not become the only label."""
    has_ending = "," not in text and suffix(text) in LABEL_FILES
    return has_ending or os.path.isfile(absolute(text))  # noqa: PTH113 (pathlib raises for a text that is too long)


def _as_words(label: str) -> str:
    return " ".join(WORD_BOUNDARY.sub(" ", label).split()).lower()


def _key(label: str) -> str:
    """The same for `Long jump.`, `long_jump` and `LongJump`."""
    return re.sub(r"[\s_.-]", "", label).casefold()


def _feature_and_model(store: Store, named_models: Mapping[str, str]) -> tuple[str, Weights]:
    """A feature whose model the user has named, or else the best that has a text encoder."""
    for feature in named_models:
        if feature not in store.features:
            raise unknown("feature", feature, store.features)
    modalities = {name: traits_of(store.written_recipe(name)).modality for name in store.features}
    of_pictures = [name for wanted in MODALITIES for name, modality in modalities.items() if modality == wanted]
    for feature in named_models or of_pictures:
        if weights := choosing.text_model(store, feature, named_models):
            return feature, weights
    lines = [f"Labels need the embeddings of SigLIP, CLIP or X-CLIP, and {store.location} has none. This adds one:"]
    lines.append(choosing.extract_advice(store))
    if imported := [name for name in store.features if store.written_recipe(name).extractor == IMPORTED]:
        lines.append(f"If {imported[0]} came from such a model: {argument('text_models', {imported[0]: 'NAME'})}")
    raise InputError("\n".join(lines))


def _label_vectors(labels: list[str], encoder: TextEncoder) -> np.ndarray:
    """(labels, width), of length 1."""
    sentences = [sentence.format(_as_words(label)) for label in labels for sentence in SENTENCES]
    embeddings = encoder.embed_and_keep(sentences).reshape(len(labels), len(SENTENCES), -1)
    return np.stack([mean_direction(own) for own in embeddings])


def _check_space(store: Store, feature: str, encoder: TextEncoder, width: int, named_models: Mapping[str, str]) -> None:
    """Another model than the feature's own would give labels at random."""
    if traits_of(store.written_recipe(feature)).text_model:
        return
    (own_width,) = choosing.comparable_row_type(store, feature).shape
    if own_width != width:
        raise InputError(
            f"{feature} has {own_width} values and {encoder.weights.origin} gives {width}: they share no space."
            " Check `text_models=`."
        )
    examples = ExampleEmbedder(named_models, encoder.device)
    compute = functools.partial(examples.rows_by_named_model, feature)
    check_shared_space(store, feature, encoder.weights, encoder.embed_and_keep, compute)


def _best_labels(table: ClipTable, feature: str, vectors: np.ndarray) -> list[tuple[int, float] | None]:
    """For each row of the table, its label's number and score. Each stored clip is read once."""
    moment = row_moment(table.store.written_recipe(feature))
    current_ids = set(table.store.current_ids(feature))

    def best_of(row: Row, whole: Features) -> tuple[int, float] | None:
        values = whole.values if row.span is None else whole.values[rows_in_span(whole.times, *row.span, moment)]
        if not len(values):
            return None
        scores = vectors @ mean_direction(values)
        return int(scores.argmax()), float(scores.max())

    best: list[tuple[int, float] | None] = []
    for clip_id, rows in itertools.groupby(table.rows, lambda row: row.whole.id):
        whole = table.store.read(feature, clip_id) if clip_id in current_ids else None
        best += [None if whole is None else best_of(row, whole) for row in rows]
    return best


def _own_label(table: ClipTable, row: Row, by_key: Mapping[str, str]) -> str | None:
    """The label in the user's table. Else a caption that is just a label, or its folder, as in `long_jump/a.mp4`."""
    if row.whole.given_label:
        return by_key.get(_key(row.whole.given_label))
    path = pure_path(row.whole.video or row.whole.id)
    candidates = [*table.decided_clip(row).captions, *row.whole.captions, path.parent.name]
    return next((by_key[_key(text)] for text in candidates if _key(text) in by_key), None)


def _log_accuracy(given: list[str | None], own: list[str | None]) -> None:
    """A clip that got no label counts as wrong."""
    pairs = [(label, own_label) for label, own_label in zip(given, own) if own_label]
    right = sum(label == own_label for label, own_label in pairs)
    log.info(
        "Accuracy: %.1f%% (%s of %s with a label of their own)",
        100 * right / len(pairs),
        f"{right:,}",
        f"{len(pairs):,}",
    )
