"""Fit a pipeline to the features that a store already has, so that no feature mixes two ways of making it."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from featurize.errors import DamagedError, InputError
from featurize.extractors import BUILT_IN, CLASS_NOTE
from featurize.extractors.base import Extractor
from featurize.extractors.user_files import FILE_NOTE
from featurize.features import RowType, TextRow
from featurize.needs import Frames
from featurize.pipeline import Pipeline, advice_on_weights, recipe_of
from featurize.recipe import Recipe, continues, treatments_of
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
            if arrays := store.backend.arrays(name):
                fitted.kept.append(name)
                with advice_on_weights(name, pipeline):
                    fitted.pipeline[name] = _with_stored_treatments(extractor, store.written_recipe(name))
                fitted.recipes[name] = _continued_recipe(name, fitted.pipeline[name], store, pipeline, min(arrays))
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


def _continued_recipe(name: str, extractor: Extractor, store: Store, pipeline: Pipeline, sample: str) -> Recipe:
    """`sample` is the name of any one of the stored arrays."""
    stored = store.written_recipe(name)
    recipe = recipe_of(name, pipeline | {name: extractor})
    if continues(extractor, recipe, stored):
        recipe = Recipe(stored.extractor, stored.revision, stored.settings, stored.weights, recipe.notes)
    store.check_recipe(name, recipe)
    if FILE_NOTE in recipe.notes or CLASS_NOTE in recipe.notes:  # a user's own code can change under one recipe
        _check_row_shape(name, extractor, store, sample)
    _warn_of_other_code(name, stored, recipe)
    return recipe


def _check_row_shape(name: str, extractor: Extractor, store: Store, sample: str) -> None:
    try:
        record = store.record_named(name, sample)
    except DamagedError:
        return  # the run computes it again
    if record is None:
        return
    stored = _form_of(record.row_type)
    own = _form_of(extractor.row_type())
    if stored != own:
        raise InputError(
            f"{store.location} holds {name} as {stored}, and its extractor now gives {own}."
            f" Use another feature name or store, or replace it with --recompute {name}."
        )


def _form_of(row_type: RowType) -> str:
    return "text" if isinstance(row_type, TextRow) else f"rows of the shape {row_type.shape}"


def _class_name(recipe: Recipe) -> str:
    """A subclass inherits its parent's `name`, so equal recipes may come from different classes."""
    if FILE_NOTE in recipe.notes:
        return str(recipe.notes[FILE_NOTE]["class"])
    if CLASS_NOTE in recipe.notes:
        return str(recipe.notes[CLASS_NOTE]).rpartition(".")[2]
    return BUILT_IN.get(recipe.extractor, "").partition(":")[2]  # empty where it is not known


def _warn_of_other_code(name: str, stored: Recipe, recipe: Recipe) -> None:
    if _class_name(stored) not in ("", _class_name(recipe)):
        log.warning(
            "%s was begun with the class %s, and goes on with %s. If that changes its rows, add --recompute %s.",
            name,
            _class_name(stored),
            _class_name(recipe),
            name,
        )
        return
    then = stored.notes.get(FILE_NOTE)
    now = recipe.notes.get(FILE_NOTE)
    if then and now and then["sha256"] != now["sha256"]:
        log.warning(
            "%s has been edited since %s was begun. If that changes its rows, add --recompute %s.",
            now["path"],
            name,
            name,
        )
