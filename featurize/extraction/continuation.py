"""Fit a pipeline to the features that a store already has, so that no feature mixes two ways of making it."""

from collections.abc import Collection
from dataclasses import dataclass, field

from featurize.errors import DamagedError, InputError
from featurize.extractors import BUILT_IN, CLASS_NOTE
from featurize.extractors.base import Extractor
from featurize.extractors.user_files import FILE_NOTE
from featurize.features import RowType, TextRow
from featurize.files.cache import key_of
from featurize.needs import Frames
from featurize.pipeline import CODE_NOTE, Pipeline, advice_on_weights, recipe_of
from featurize.recipe import Recipe, continues, treatments_of
from featurize.store.store import Store


@dataclass(frozen=True)
class CodeChange:
    """A feature's extractor has the stored recipe, and other code. `key` stands for that code, if anything can."""

    description: str
    key: str | None
    is_certain: bool = True


@dataclass
class Continuation:
    pipeline: Pipeline = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)  # the features whose stored rows count
    replaced: list[str] = field(default_factory=list)  # those that are deleted, and begun anew
    changed_code: dict[str, CodeChange] = field(default_factory=dict)  # for `same_rows.py` to check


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
                if change := _change_of_code(name, store, fitted.recipes[name]):
                    fitted.changed_code[name] = change
                continue
            if not dry_run and not _is_same(store, name, recipe_of(name, pipeline)):
                fitted.replaced.append(name)  # left by a run that stored nothing, as with a wrong checkpoint
            elif (
                not dry_run
                and store.outdated_arrays(name)
                and not _change_of_code(name, store, recipe_of(name, pipeline))
            ):
                fitted.kept.append(name)  # all its rows are set aside, and may come back
        if not dry_run:  # a dry run downloads no weights that it has nothing to compare with
            fitted.recipes[name] = recipe_of(name, pipeline)
            if name not in fitted.replaced:
                store.check_recipe(name, fitted.recipes[name])
    return fitted


def _is_same(store: Store, name: str, recipe: Recipe) -> bool:
    stored = store.written_recipe(name)
    return stored == recipe and treatments_of(stored) == treatments_of(recipe)


def _with_stored_treatments(extractor: Extractor, stored: Recipe) -> Extractor:
    """Unless the user has chosen, new clips are treated as the stored ones were.

    An extractor may name further settings that follow the store where they are None, in `settings_kept_by_store`.
    """
    if not isinstance(extractor.needs(), Frames):
        return extractor
    kept = {key: stored.settings.get(key) for key in extractor.settings_kept_by_store}
    unchosen = {key: value for key, value in (treatments_of(stored) | kept).items() if getattr(extractor, key) is None}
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


def _code_digest(recipe: Recipe) -> str | None:
    """Of the file that holds a user's class. None where that is not known, as for a class in a notebook."""
    digest = recipe.notes[FILE_NOTE]["sha256"] if FILE_NOTE in recipe.notes else recipe.notes.get(CODE_NOTE)
    return None if digest is None else str(digest)


def _change_of_code(name: str, store: Store, recipe: Recipe) -> CodeChange | None:
    """None where the code is that which began the feature, or has been seen to give the same rows."""
    stored = store.written_recipe(name)
    class_name = _class_name(recipe)
    digest = _code_digest(recipe)
    is_users = FILE_NOTE in recipe.notes or CLASS_NOTE in recipe.notes
    key = key_of(class_name, digest) if digest or not is_users else None
    if key and store.is_code_accepted(name, key):
        return None
    if _class_name(stored) not in ("", class_name):
        return CodeChange(
            f"{name} was begun with the class {_class_name(stored)}, and {class_name} takes its place", key
        )
    if not is_users or (digest and digest == _code_digest(stored)):
        return None
    if digest and _code_digest(stored):
        file = recipe.notes[FILE_NOTE]["path"] if FILE_NOTE in recipe.notes else f"The file of {class_name}"
        return CodeChange(f"{file} has been edited since {name} was begun", key)
    return CodeChange(f"{class_name} may have been edited since {name} was begun", key, is_certain=False)
