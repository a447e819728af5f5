"""Which model embeds sentences in the space of a feature."""

from typing import NamedTuple

from featurize.recipe import Recipe

ENCODER_CLASSES = ("siglip", "clip", "xclip")  # the values of model_type that have a text encoder
EXTRACTORS_WITH_TEXT = ("hf-image", "xclip")
SETTINGS_OF_INNER_ROWS = ("layer", "pool")


class TextModel(NamedTuple):
    """`name` is on the Hugging Face Hub, or is the absolute path of a folder."""

    name: str
    revision: str | None = None


def text_model_of(recipe: Recipe) -> TextModel | None:
    """The model whose final embeddings a feature holds. None for an inner layer, and for other extractors.

    The model may still lack a text encoder, as DINOv2 does. Only its files can tell.
    """
    is_inner = any(recipe.settings.get(key) is not None for key in SETTINGS_OF_INNER_ROWS)
    if is_inner or recipe.extractor not in EXTRACTORS_WITH_TEXT:
        return None
    return TextModel(recipe.notes.get("weights") or recipe.settings["model"], recipe.notes.get("revision"))
