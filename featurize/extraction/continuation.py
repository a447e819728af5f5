"""Fit a pipeline to the features that a store already has, so that no feature mixes two ways of making it."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from featurize.clip import Clip
from featurize.errors import DamagedError, counted, some
from featurize.extractors.base import Extractor
from featurize.extractors.user_files import FILE_NOTE
from featurize.files.locations import fingerprint
from featurize.needs import Frames
from featurize.pipeline import Pipeline, advice_on_weights, recipe_of
from featurize.recipe import IMPORTED, Recipe, continues, treatments_of
from featurize.store.store import Store

log = logging.getLogger(__name__)


@dataclass
class Continuation:
    pipeline: Pipeline = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)  # the features whose stored rows count
    replaced: list[str] = field(default_factory=list)  # those that are deleted, and begun anew


def fit_to_store(pipeline: Pipeline, store: Store, recompute: Collection[str], dry_run: bool) -> Continuation:
    """Changes nothing. Raises InputError where the store holds a feature of the same name and another recipe."""
    stored = store.features
    fitted = Continuation(pipeline=dict(pipeline), replaced=list(recompute))
    for name, extractor in pipeline.items():
        if name in stored and name not in recompute:
            if store.backend.arrays(name):
                fitted.kept.append(name)
                with advice_on_weights(name, pipeline):
                    fitted.pipeline[name] = _with_stored_treatments(extractor, store.written_recipe(name))
                fitted.recipes[name] = _continued_recipe(name, fitted.pipeline[name], store, pipeline)
                continue
            if not dry_run and not _is_same(store, name, recipe_of(name, pipeline)):
                fitted.replaced.append(name)  # left by a run that stored nothing, as with a wrong checkpoint
        if not dry_run:  # a dry run downloads no weights that it has nothing to compare with
            fitted.recipes[name] = recipe_of(name, pipeline)
            if name not in fitted.replaced:
                store.check_recipe(name, fitted.recipes[name])
    return fitted


def _is_same(store: Store, name: str, recipe: Recipe) -> bool:
    stored = store.written_recipe(name)
    return stored == recipe and treatments_of(stored) == treatments_of(recipe)


def _with_stored_treatments(extractor: Extractor, stored: Recipe) -> Extractor:
    """Unless the user has chosen, new clips are treated as the stored ones were."""
    if not isinstance(extractor.needs(), Frames):
        return extractor
    unchosen = {key: value for key, value in treatments_of(stored).items() if getattr(extractor, key) is None}
    return extractor.model_copy(update=unchosen)


def _continued_recipe(name: str, extractor: Extractor, store: Store, pipeline: Pipeline) -> Recipe:
    stored = store.written_recipe(name)
    recipe = recipe_of(name, pipeline | {name: extractor})
    if continues(extractor, recipe, stored):
        recipe = Recipe(stored.extractor, stored.revision, stored.settings, stored.weights, recipe.notes)
    store.check_recipe(name, recipe)
    then = stored.notes.get(FILE_NOTE)
    now = recipe.notes.get(FILE_NOTE)
    if then and now and then["sha256"] != now["sha256"]:
        log.warning(
            "%s has been edited since %s was begun. If that changes its rows, add --recompute %s.",
            now["path"],
            name,
            name,
        )
    return recipe


def warn_of_stale_features(store: Store, pipeline: Pipeline, changed: list[Clip]) -> None:
    """A run renews its own features of a changed video. The store's other features would still show the old one."""
    if not changed:
        return
    for name in store.features:
        if name in pipeline:
            continue
        stale = [clip.id for clip in changed if _is_stale(store, name, clip)]
        if stale:
            log.warning(
                "The video or span of %s has changed (%s), and %s is still that of the old one. Extract it too.",
                counted(len(stale), "clip"),
                some(stale, 3),
                name,
            )


def _is_stale(store: Store, feature: str, clip: Clip) -> bool:
    try:
        record = store.record(feature, clip.id)
        if record is None or record.origin.source.startswith(IMPORTED):
            return False
        spans = {clip.span(), clip.span(sound=True)}
        sources = {(fingerprint(span.location), span.start or 0, span.end) for span in spans}
    except (DamagedError, OSError):
        return False  # `verify` reports the one, and the worker the other
    return (record.origin.source, record.origin.start or 0, record.origin.end) not in sources
