"""Load the language model that reads a feature of vision tokens, from that feature's recipe."""

from typing import Any, NamedTuple

from torch import nn

from caption.models.base import Pretrained
from featurize import InputError, Recipe
from featurize.errors import argument
from featurize.extractors.hub import load_pretrained
from featurize.extractors.hub_preprocessors import load_tokenizer
from featurize.files.hub_models import from_hub

NETWORK_PATH = "model.text_model"  # within the vision-language model, as transformers has it


class LanguageModel(NamedTuple):
    network: Any  # a Llama without its output layer
    output: nn.Linear
    tokenizer: Any
    pretrained: Pretrained


def load_language_model(feature: str, recipe: Recipe) -> LanguageModel:
    """Raises InputError if it cannot be had, or is not of the model that made the tokens."""
    location = recipe.notes.get("weights") or recipe.settings["model"]
    advice = f"Name the model of {feature} with {argument('weights', {feature: 'PATH'})}."
    try:
        weights = from_hub(location, recipe.notes.get("revision"), tokenizer=True)
    except InputError as error:
        raise InputError(f"{error} {advice}") from error
    if not weights.matches(recipe):
        raise InputError(f"{weights.origin} has other weights than the model that the run adapts. {advice}")
    model = load_pretrained("AutoModelForImageTextToText", weights)
    family = model.config.text_config.model_type
    if family != "llama":
        raise InputError(f"The language model of {weights.origin} is of type {family}. Only llama can be fine-tuned.")
    hub_name = recipe.settings["model"] if "revision" in recipe.notes else None  # only the Hub gives a commit
    pretrained = Pretrained(recipe.weights, hub_name, recipe.notes.get("revision"))
    return LanguageModel(model.get_submodule(NETWORK_PATH), model.lm_head, load_tokenizer(weights), pretrained)
