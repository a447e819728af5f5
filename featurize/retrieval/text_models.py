"""Which model embeds sentences in the space of a feature."""

from featurize.errors import InputError
from featurize.extractors.hub import family_of, published_family
from featurize.extractors.text.sentence_embedding import SENTENCE_FAMILIES
from featurize.files.downloads import Weights
from featurize.files.hub_models import from_hub
from featurize.recipe import Recipe
from featurize.traits import traits_of

TEXT_TOWER_FAMILIES = ("siglip", "clip", "xclip")  # the values of `model_type` that pair pictures with text
FAMILIES_WITH_TEXT = (*TEXT_TOWER_FAMILIES, *SENTENCE_FAMILIES)


def has_text_encoder(weights: Weights) -> bool:
    return family_of(weights) in FAMILIES_WITH_TEXT


def load_text_model(name: str, revision: str | None = None) -> Weights:
    """A model on the Hub, or the folder at an absolute path. Raises InputError if it has no text encoder."""
    family = published_family(name, revision)
    if family not in FAMILIES_WITH_TEXT:
        raise InputError(f"{name} has no text encoder. Name a SigLIP, SigLIP 2, CLIP, X-CLIP or sentence model.")
    return from_hub(name, revision, tokenizer=True, preprocessor=family in TEXT_TOWER_FAMILIES)


def text_weights(recipe: Recipe) -> Weights | None:
    """The text model that a feature's extractor has declared. None without one, or for one such as DINOv2.

    Raises InputError if it cannot be had, or has changed since the feature was computed.
    """
    model = traits_of(recipe).text_model
    if model is None or published_family(*model) not in FAMILIES_WITH_TEXT:
        return None
    weights = load_text_model(*model)
    is_the_extractors_own = model.name in (recipe.settings.get("model"), recipe.notes.get("weights"))
    if is_the_extractors_own and not weights.matches(recipe):
        raise InputError(f"{weights.origin} has changed since the feature was computed.")
    return weights
