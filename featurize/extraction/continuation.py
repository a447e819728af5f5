"""Fit a pipeline to the features that a store already has, so that no feature mixes two ways of making it."""

import dataclasses
import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from featurize.errors import DamagedError, InputError, argument, unknown
from featurize.extractors import BUILT_IN, CLASS_NOTE
from featurize.extractors.base import Extractor
from featurize.extractors.graph import FeatureGraph
from featurize.extractors.user_files import FILE_NOTE
from featurize.features import RowType, TextRow
from featurize.files.cache import key_of
from featurize.needs import Frames
from featurize.pipeline import (
    CODE_NOTE,
    Pipeline,
    advice_on_weights,
    recipe_of,
    remade_extractors,
    with_upstream_recipes,
)
from featurize.recipe import IMPORTED, Recipe, continues, restored_settings, video_filters_of, with_upstream
from featurize.store.names import check_feature_name
from featurize.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CodeChange:
    """A feature's extractor has the stored recipe, and other code. `mark` stands for that code, if anything can."""

    description: str
    mark: str | None
    is_certain: bool = True


@dataclass
class Continuation:
    """A pipeline with all that it brings in, as it goes on in one store."""

    named: list[str]  # the features that were asked for. The others are computed only where these need them
    upstream: dict[str, tuple[str, ...]]  # what each feature reads. It comes after all of those
    pipeline: Pipeline  # lacks a feature that is taken from the store, until `add_extractors`
    recipes: dict[str, Recipe] = field(default_factory=dict)  # a dry run leaves out those of new features
    kept: list[str] = field(default_factory=list)  # the features whose stored rows count
    replaced: list[str] = field(default_factory=list)  # those that are deleted, and begun anew
    changed_code: dict[str, CodeChange] = field(default_factory=dict)  # for `same_rows.py` to check


def fit_to_store(pipeline: Pipeline, store: Store, recompute: Collection[str], dry_run: bool) -> Continuation:
    """Changes nothing. Raises InputError where the store holds a feature of the same name and another recipe.

    A feature whose recipe differs only by what is upstream of it is stale as a whole, and is replaced.
    """
    stored = store.readable_recipes()
    # An upstream feature that has been removed is made again as the pipeline's stored features knew it.
    remembered = with_upstream_recipes({name: stored[name] for name in pipeline if name in stored})
    graph = FeatureGraph(pipeline, with_upstream_recipes(stored) | remembered | stored)
    for name in recompute:
        if name not in graph.upstream:
            raise unknown("feature to recompute", name, graph.upstream)
    fitted = Continuation(list(pipeline), graph.upstream, graph.pipeline(), replaced=list(dict.fromkeys(recompute)))
    features = store.features
    for name in graph.upstream:
        check_feature_name(name)
        goes_on = name in features and name not in recompute
        if name in graph.stored:
            recipe = graph.stored[name]
            if name in recompute and recipe.notes.get("input") == "frames":
                recipe = dataclasses.replace(recipe, notes=recipe.notes | graph.video_filters)
            _take_stored(name, recipe, fitted, goes_on)
        elif goes_on and (sample := store.first_array(name)):
            _continue_feature(name, fitted, store, sample)
        elif goes_on and store.outdated_arrays(name):
            _continue_feature_set_aside(name, fitted, store)
        elif not dry_run:  # a dry run downloads no weights that it has nothing to compare with
            _begin_feature(name, fitted, store, goes_on)
    return fitted


def _take_stored(name: str, recipe: Recipe, fitted: Continuation, goes_on: bool) -> None:
    """Its extractor is not made, so that a feature which is only read needs neither its weights nor its code."""
    upstream = {read: fitted.recipes.get(read, earlier) for read, earlier in recipe.upstream.items()}
    fitted.recipes[name] = with_upstream(recipe, upstream)
    if goes_on:
        (fitted.kept if upstream == recipe.upstream else fitted.replaced).append(name)


def _continue_feature(name: str, fitted: Continuation, store: Store, sample: str) -> None:
    """`sample` is the name of any one of the stored arrays."""
    stored = store.written_recipe(name)
    recipe, continued = _recipes_as_begun(name, fitted, stored)
    store.check_recipe(name, continued)
    if _has_other_upstream(recipe, stored):
        fitted.recipes[name] = recipe
        fitted.replaced.append(name)
        return
    if FILE_NOTE in recipe.notes or CLASS_NOTE in recipe.notes:  # a user's own code can change under one recipe
        _check_row_shape(name, fitted.pipeline[name], store, sample)
    fitted.recipes[name] = continued
    fitted.kept.append(name)
    if change := _change_of_code(name, store, continued):
        fitted.changed_code[name] = change


def _recipes_as_begun(name: str, fitted: Continuation, stored: Recipe) -> tuple[Recipe, Recipe]:
    """Give the feature's extractor what the user has left open, as the stored feature has it.

    Returns its recipe, and the one to go on with. That has the stored identity, if it describes the same rows.
    """
    with advice_on_weights(name, fitted.pipeline):
        extractor = _with_stored_choices(name, fitted.pipeline[name], stored)
        extractor = _with_stored_revision(extractor, stored)
    fitted.pipeline[name] = extractor
    recipe = recipe_of(name, fitted.pipeline, fitted.recipes)
    reads_the_same = not stored.upstream or stored.upstream.keys() == set(fitted.upstream[name])
    if reads_the_same and continues(extractor, recipe, stored):
        return recipe, dataclasses.replace(stored, notes=recipe.notes)
    return recipe, recipe


def _continue_feature_set_aside(name: str, fitted: Continuation, store: Store) -> None:
    """A kill, while its upstream was computed again, may have left no row in sight. The rows may come back."""
    stored = store.written_recipe(name)
    recipe, continued = _recipes_as_begun(name, fitted, stored)
    is_same = _is_same(store, name, continued) and not _has_other_upstream(recipe, stored)
    if is_same and not _change_of_code(name, store, continued):
        fitted.recipes[name] = continued
        fitted.kept.append(name)
    else:
        fitted.recipes[name] = recipe
        fitted.replaced.append(name)


def _has_other_upstream(recipe: Recipe, stored: Recipe) -> bool:
    return any(recipe.upstream.get(read, earlier) != earlier for read, earlier in stored.upstream.items())


def _begin_feature(name: str, fitted: Continuation, store: Store, is_there_without_rows: bool) -> None:
    recipe = recipe_of(name, fitted.pipeline, fitted.recipes)
    fitted.recipes[name] = recipe
    if is_there_without_rows and not _is_same(store, name, recipe):
        fitted.replaced.append(name)  # left by a run that stored nothing, as with a wrong checkpoint
    if name not in fitted.replaced:
        store.check_recipe(name, recipe)


def add_extractors(fitted: Continuation, names: Collection[str], store: Store) -> None:
    """Make the extractors of the store's own features among `names`, which some clips lack.

    Where one cannot be made, the clips that need it will fail. Raises InputError if it was to be replaced.
    """
    for name in fitted.upstream:
        if name not in names or name in fitted.pipeline:
            continue
        try:
            fitted.pipeline |= remade_extractors({name: fitted.recipes[name]})
        except InputError as error:
            if name in fitted.replaced:
                raise
            if fitted.recipes[name].extractor != IMPORTED:
                log.warning("%s", error)
            continue
        if name in fitted.kept and (change := _change_of_code(name, store, recipe_of(name, fitted.pipeline))):
            fitted.changed_code[name] = change


def _is_same(store: Store, name: str, recipe: Recipe) -> bool:
    stored = store.written_recipe(name)
    return stored == recipe and video_filters_of(stored) == video_filters_of(recipe)


def _with_stored_choices(name: str, extractor: Extractor, stored: Recipe) -> Extractor:
    """Unless the user has chosen, new clips are treated as the stored ones were.

    That holds for `tone_map` and `deinterlace`, and for the extractor's `settings_kept_by_store`.
    """
    if stored.extractor != extractor.name:
        return extractor
    earlier = restored_settings(type(extractor), stored.settings)
    kept = {key: earlier[key] for key in extractor.settings_kept_by_store if key in earlier}
    if isinstance(extractor.needs(), Frames):
        kept |= video_filters_of(stored)
    unchosen = {}
    for key, value in kept.items():
        default = getattr(extractor, key)
        if default is None or key not in extractor.model_fields_set:
            unchosen[key] = value
            if default not in (None, value):
                advice = f"{argument('recompute', [name])} makes it again with {key}: {default}"
                log.info("%s was begun with %s: %s, and keeps that. %s.", name, key, value, advice)
    return extractor.model_copy(update=unchosen)


def _with_stored_revision(extractor: Extractor, stored: Recipe) -> Extractor:
    """Another program may have updated a model in the Hub's cache. The feature keeps the commit that it began with."""
    commit = stored.notes.get("revision")
    settings = extractor.model_dump(include={"revision", "weights"})
    if not commit or "revision" not in settings or any(settings.values()):
        return extractor
    made = extractor.recipe()
    if continues(extractor, made, stored):
        return extractor
    if not continues(extractor, dataclasses.replace(made, weights=stored.weights), stored):
        return extractor  # it is another model, to which that commit does not belong
    return extractor.model_copy(update={"revision": commit})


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
            f" Use another feature name or store, or replace it with {argument('recompute', [name])}."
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
    mark = f"code-{key_of(class_name, digest)}" if digest or not is_users else None
    if mark and store.has_mark(name, mark):
        return None
    if _class_name(stored) not in ("", class_name):
        return CodeChange(
            f"{name} was begun with the class {_class_name(stored)}, and {class_name} takes its place", mark
        )
    if not is_users or (digest and digest == _code_digest(stored)):
        return None
    if digest and _code_digest(stored):
        file = recipe.notes[FILE_NOTE]["path"] if FILE_NOTE in recipe.notes else f"The file of {class_name}"
        return CodeChange(f"{file} has been edited since {name} was begun", mark)
    return CodeChange(f"{class_name} may have been edited since {name} was begun", mark, is_certain=False)
