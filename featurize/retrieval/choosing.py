"""Choose the features of a store that suit a search, and say what to extract where none does."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from featurize.clip import Clip
from featurize.errors import InputError, argument
from featurize.features import ArrayRow, TextRow
from featurize.files.downloads import Weights
from featurize.files.locations import is_url
from featurize.recipe import IMPORTED, Recipe
from featurize.retrieval.text_models import load_text_model, text_weights
from featurize.retrieval.vectors import vector_width
from featurize.store.store import Store
from featurize.traits import Traits, traits_of

SEARCH_MODEL = "google/siglip2-base-patch16-224"
ROLES_OF_OTHER_ROWS = ("shots", "score", "flow")  # labels such as "cut", and numbers that do not tell clips apart
# Networks of single frames come first: a trimmed copy has the original's frames, but not its windows of them.
PICTURE_MODALITIES = ("picture", "motion", None)
MAX_WIDTH = 16_384


def extract_advice(store: Store) -> str:
    """The command that adds a feature which every kind of search can use."""
    out = "NEW_STORE" if Path(store.location).is_file() else shlex.quote(store.location)  # a packed one is read-only
    return f"  featurize extract {_source_of(store.clips())} --model {SEARCH_MODEL} --fps 1 --out {out}"


def _source_of(clips: list[Clip]) -> str:
    """How `extract` is told of these clips, as far as they show it."""
    if any(clip.start or clip.end for clip in clips):
        return "--manifest MANIFEST"
    folders = {Path(clip.video).parent for clip in clips if clip.video and not is_url(clip.video)}
    common = [folder for folder in folders if all(other.is_relative_to(folder) for other in folders)]
    if not common and len({folder.parent for folder in folders}) == 1:
        common = [folders.pop().parent]
    return shlex.quote(str(common[0])) if common else "VIDEOS"


def _is_vector(store: Store, feature: str) -> bool:
    row_type = store.row_type(feature)
    return isinstance(row_type, ArrayRow) and len(row_type.shape) == 1


def _own_text_model(store: Store, feature: str) -> Weights | None:
    recipe = store.written_recipe(feature)
    if traits_of(recipe).text_model is None or not _is_vector(store, feature):
        return None
    advice = (
        f"If the model of {feature} has moved, name it with {argument('text_models', {feature: 'PATH'})}."
        " To search without it, name the others with `features=`."
    )
    try:
        return text_weights(recipe)
    except InputError as error:
        raise InputError(f"{error} {advice}") from error


def text_model(store: Store, feature: str, named: Mapping[str, str]) -> Weights | None:
    """The model that embeds sentences in the feature's space, if there is one. `named` holds the user's choices."""
    if feature not in named:
        return _own_text_model(store, feature)
    if not _is_vector(store, feature):
        raise InputError(f"`text_models=` names {feature}, whose rows are not vectors.")
    weights = load_text_model(named[feature])
    recipe = store.written_recipe(feature)
    if traits_of(recipe).text_model and not weights.matches(recipe):
        raise InputError(
            f"{feature} was computed with other weights than those of {weights.origin}, so they share no space."
            " Leave out `text_models=`, or name the feature's own model."
        )
    return weights


def word_features(store: Store, chosen: Sequence[str] | None) -> list[str]:
    """The text features among those chosen, or else all that hold words."""
    names = [name for name in chosen or store.features if isinstance(store.row_type(name), TextRow)]
    if chosen:
        return names
    return [name for name in names if _traits(store, name).role not in ROLES_OF_OTHER_ROWS]


def nothing_to_search(store: Store, chosen: Sequence[str] | None) -> InputError:
    """The error for a store, or for chosen features, that no sentence can be compared with."""
    names = chosen or store.features
    if chosen:
        problem = f"Sentences cannot be compared with {', '.join(chosen)} in {store.location}."
    else:
        problem = f"{store.location} has no feature that sentences can be compared with."
    lines = [f"{problem} That takes text, or the embeddings of SigLIP, CLIP or X-CLIP. This adds one:"]
    lines.append(extract_advice(store))
    if imported := [name for name in names if store.written_recipe(name).extractor == IMPORTED]:
        option = argument("text_models", {imported[0]: "NAME"})
        lines.append(f"If {imported[0]} came from such a model, give that model's Hub name or folder: {option}")
    return InputError("\n".join(lines))


def _is_comparable(store: Store, feature: str) -> bool:
    row_type = store.row_type(feature)
    return isinstance(row_type, ArrayRow) and 1 < vector_width(row_type) <= MAX_WIDTH


def _traits(store: Store, feature: str) -> Traits:
    """An imported feature declares nothing. One that is named after an extractor is taken for what that gives."""
    recipe = store.written_recipe(feature)
    return traits_of(Recipe(feature.lower(), 1, {}) if recipe.extractor == IMPORTED else recipe)


def _shows_pictures(store: Store, feature: str) -> bool:
    traits = _traits(store, feature)
    return traits.modality in PICTURE_MODALITIES and traits.role not in ROLES_OF_OTHER_ROWS


def picture_features(store: Store) -> list[str]:
    """The features that tell pictures apart, best first. Raises InputError where there is none."""

    def rank(feature: str) -> tuple[int, bool, int, bool]:
        traits = _traits(store, feature)
        preference = PICTURE_MODALITIES.index(traits.modality)
        return -len(store.array_names(feature)), not _is_vector(store, feature), preference, not traits.text_model

    names = [name for name in store.features if _is_comparable(store, name) and _shows_pictures(store, name)]
    if not names:
        raise InputError(f"{store.location} has no picture feature. This adds one:\n{extract_advice(store)}")
    return sorted(names, key=rank)


def comparable_row_type(store: Store, feature: str) -> ArrayRow:
    """Raises InputError for a feature whose rows cannot be compared by their cosine."""
    row_type = store.row_type(feature)
    if row_type is None:
        raise InputError(f"No clip of {store.location} has {feature} yet. Run `featurize extract` again.")
    if not (isinstance(row_type, ArrayRow) and _is_comparable(store, feature)):
        raise InputError(
            f"Clips cannot be compared by {feature}: that takes rows of 2 to {MAX_WIDTH:,} numbers."
            " Name another feature."
        )
    return row_type
