"""Check a run's settings against its store, and fill in those whose defaults depend on the data."""

import logging
from typing import Any

from caption.models.layers.encoders import AttentionSettings
from caption.models.settings import MAX_WORDS
from caption.runs.clips import has_vector_rows, has_vision_tokens, tokens_width, vector_width
from caption.runs.settings import RunSettings
from caption.text.tokens import UNSPACED_CHARACTER, Tokenizer, mostly_match
from featurize import Clip, InputError, Store
from featurize.errors import some, unknown

log = logging.getLogger(__name__)
MAX_CHARACTERS = 100  # in place of the default of `max_words`, where each character is a token
NOTABLE_SHARE_CUT = 0.1  # of the captions; where more are too long, `max_words` is raised unless it was given
MEASURED_CAPTIONS = 2000


def _vector_features(store: Store) -> list[str]:
    features = store.features
    vectors = [name for name in features if has_vector_rows(store, name)]
    if not vectors:
        raise InputError(
            f"{store.location} has no feature whose rows are vectors, which a caption model needs."
            " Extract or import one; `featurize inspect` shows what the store holds."
        )
    if others := [name for name in features if name not in vectors]:
        log.info("Training takes features whose rows are vectors, and leaves out: %s", ", ".join(others))
    return vectors


def _token_features(store: Store) -> list[str]:
    features = [name for name in store.features if has_vision_tokens(store, name)]
    if not features:
        raise InputError(
            f"{store.location} has no vision tokens, which fine-tuning needs."
            " Add them with `featurize extract --pipeline finetune`."
        )
    return features


def _check_fine_tuning(settings: RunSettings) -> None:
    if len(settings.data.features) > 1:
        raise InputError(
            f"Fine-tuning reads one feature of vision tokens, not {some(settings.data.features)}."
            " Name it with --features."
        )
    if settings.data.glove:
        raise InputError("A fine-tuned model keeps its own word vectors. Leave out --glove.")


def input_width(settings: RunSettings, store: Store, feature: str) -> int:
    """The number of values in a row. Raises InputError for an unknown feature, and one that the model cannot take."""
    return tokens_width(store, feature) if settings.is_fine_tuning else vector_width(store, feature)


def _check_named_features(settings: RunSettings, store: Store) -> None:
    features = store.features
    for name in settings.data.retrieval:
        if name not in features:
            raise InputError(
                f"`retrieval` needs the feature {name!r}, and {store.location} has {some(features)}."
                " The pipelines `modern` and `finetune` make siglip and xclip."
                f" To go without it, add --set retrieval.{name}=0."
            )
        vector_width(store, name)  # which refuses maps and text
    for name in settings.data.features:
        input_width(settings, store, name)
    if isinstance(settings.model, AttentionSettings) and isinstance(settings.model.encoder, dict):
        for name in settings.model.encoder:
            if name not in features:
                raise unknown("feature in `encoder`", name, features)


def _longer_limit(settings: RunSettings, store: Store) -> int | None:
    """The `max_words` that the training captions need, or None where the default will do."""
    captions = [clip.captions for clip in store.clips("train") if clip.captions]
    limit = None
    if not settings.data.segmented and mostly_match(UNSPACED_CHARACTER, (own[0] for own in captions)):
        limit = MAX_CHARACTERS
    if "max_words" in settings.data.model_fields_set:
        return limit
    texts = [text for own in captions for text in own]
    measured = texts[:: 1 + len(texts) // MEASURED_CAPTIONS]
    lengths = [len(tokens) for tokens in Tokenizer.choose(settings.data.segmented).split_each(measured)]
    too_long = sum(length > (limit or settings.data.max_words) for length in lengths)
    return min(max(lengths), MAX_WORDS) if too_long > NOTABLE_SHARE_CUT * len(lengths) else limit


def fit_to_store(settings: RunSettings, store: Store) -> RunSettings:
    """Raises InputError if the settings name a feature that the store lacks, or that the model cannot take."""
    changes: dict[str, Any] = {}
    if settings.is_fine_tuning and not settings.data.features:
        changes["features"] = _token_features(store)
    _check_named_features(settings, store)
    if not (settings.is_fine_tuning or settings.data.features):
        changes["features"] = _vector_features(store)
    if max_words := _longer_limit(settings, store):
        if "max_words" not in settings.data.model_fields_set:
            changes["max_words"] = max_words
        if "max_words" not in settings.search.model_fields_set:
            changes["search.max_words"] = max_words
    fitted = settings.changed(changes)
    if fitted.is_fine_tuning:
        _check_fine_tuning(fitted)
    return fitted


def without_empty_features(settings: RunSettings, store: Store, clips: list[Clip]) -> RunSettings:
    """The weights for a feature that no training clip has would stay random, and spoil a later clip that has it."""
    kept = []
    empty = []
    for name in settings.data.features:
        if any(len(store.read(name, clip.id, 1)) for clip in clips):
            kept.append(name)
        else:
            empty.append(name)
    if not empty:
        return settings
    problem = f"No training clip in {store.location} has a row of {', '.join(empty)}"
    if not kept:
        raise InputError(f"{problem}. The videos lack a picture or sound; see `featurize inspect`.")
    log.warning("%s, so the model leaves it out.", problem)
    return settings.changed({"features": kept})
