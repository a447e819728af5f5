"""Check a run's settings against its store, and fill in those whose defaults depend on the data."""

import logging
from typing import Any

from caption.models import model_class
from caption.models.layers.encoders import AttentionSettings
from caption.models.settings import MAX_WORDS
from caption.models.vectors import vector_width
from caption.runs.clips import clips_of_split
from caption.runs.settings import RunSettings
from caption.text.tokens import UNSPACED_CHARACTER, Tokenizer, mostly_match
from featurize import Clip, InputError, Store
from featurize.errors import argument, some, unknown

log = logging.getLogger(__name__)
MAX_CHARACTERS = 100  # in place of the default of `max_words`, where each character is a token
NOTABLE_SHARE_CUT = 0.1  # of the captions; where more are too long, `max_words` is raised unless it was given
MEASURED_CAPTIONS = 2000


def _check_named_features(settings: RunSettings, store: Store) -> None:
    features = store.features
    for name in settings.retrieval:
        if name not in features:
            raise InputError(
                f"`retrieval` needs the feature {name!r}, and {store.location} has {some(features)}."
                " The pipelines `modern` and `finetune` make siglip and xclip."
                f" To go without it, add {argument('retrieval', {name: 0})}."
            )
        vector_width(store, name)  # which refuses maps and text
    if isinstance(settings, AttentionSettings) and isinstance(settings.encoder, dict):
        for name in settings.encoder:
            if name not in features:
                raise unknown("feature in `encoder`", name, features)


def _longer_limit(settings: RunSettings, store: Store) -> int | None:
    """The `max_words` that the training captions need, or None where the default will do."""
    captions = [clip.captions for clip in clips_of_split(store, "train") if clip.captions]
    limit = None
    if not settings.segmented and mostly_match(UNSPACED_CHARACTER, (own[0] for own in captions)):
        limit = MAX_CHARACTERS
    if "max_words" in settings.model_fields_set:
        return limit
    texts = [text for own in captions for text in own]
    measured = texts[:: 1 + len(texts) // MEASURED_CAPTIONS]
    lengths = [len(tokens) for tokens in Tokenizer.choose(settings.segmented).split_each(measured)]
    too_long = sum(length > (limit or settings.max_words) for length in lengths)
    return min(max(lengths), MAX_WORDS) if too_long > NOTABLE_SHARE_CUT * len(lengths) else limit


def fit_to_store(settings: RunSettings, store: Store) -> RunSettings:
    """Raises InputError if the settings name a feature that the store lacks, or that the model cannot take."""
    model = model_class(settings.model)
    if settings.glove and not model.learns_words:
        raise InputError(f"The model {settings.model} keeps its own word vectors. Leave out `glove=`.")
    changes: dict[str, Any] = {"features": list(model.input_widths(store, settings.features))}
    _check_named_features(settings, store)
    if max_words := _longer_limit(settings, store):
        if "max_words" not in settings.model_fields_set:
            changes["max_words"] = max_words
        if "max_words" not in settings.search.model_fields_set:
            changes["search.max_words"] = max_words
    return settings.changed(changes)


def without_empty_features(settings: RunSettings, store: Store, clips: list[Clip]) -> RunSettings:
    """The weights for a feature that no training clip has would stay random, and spoil a later clip that has it."""
    kept = []
    empty = []
    for name in settings.features:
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
