"""What an extractor has declared of its rows, for readers, who have a feature's recipe and not its extractor."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from featurize.recipe import Recipe

# What the rows were computed from: single frames, windows of frames, sound, or the rows of a text feature.
Modality = Literal["picture", "motion", "sound", "text"]
# "start" for a frame that was taken at the start of its row. "middle" for a window, a line of speech, or a frame that
# was taken from the centre of a part of the clip.
RowMoment = Literal["start", "middle"]


class TextModel(NamedTuple):
    """`name` is on the Hugging Face Hub, or is the absolute path of a folder."""

    name: str
    revision: str | None = None


@dataclass(frozen=True)
class Traits:
    """See `Extractor` for each of these. `per` names the feature from whose rows the inputs were taken.

    `modality` is None for imported rows. A `text_model` may still lack a text encoder, as DINOv2 does.
    """

    modality: Modality | None
    role: str | None
    text_model: TextModel | None
    row_moment: RowMoment
    per: str | None
    users_code: tuple[str | None, ...] = ()  # what is noted of a class that is not built in: it changes with the code


def traits_of(recipe: Recipe) -> Traits:
    """For a recipe of any age. No extractor is loaded."""
    notes = _notes_of_earlier_releases(recipe) | recipe.notes
    text_model = None
    if "text_model" in notes:
        text_model = TextModel(notes.get("weights") or notes["text_model"], notes.get("revision"))
    row_moment: RowMoment = "start" if notes.get("row_moment") == "start" else "middle"
    return Traits(
        notes.get("modality"), notes.get("role"), text_model, row_moment, notes.get("per"), _users_code(recipe)
    )


def _users_code(recipe: Recipe) -> tuple[str | None, ...]:
    file = recipe.notes.get("extractor_file", {})
    noted = (recipe.notes.get("extractor_class"), file.get("class"), file.get("sha256"))
    return noted if any(noted) else ()


# Recipes that were written before extractors declared anything are known by their extractor's name.

_OF_SINGLE_FRAMES = ("timm", "vgg16", "hf-image", "vision-tokens")
_OF_SOUND = ("hf-audio", "mfcc", "transcript", "vggish", "whisper")
_OF_WINDOWS = (
    "c3d",
    "captioner",
    "dis",
    "hf-video",
    "i3d",
    "inception-i3d",
    "inception-i3d-flow",
    "raft",
    "slowfast",
    "torchvision-video",
    "x3d",
    "xclip",
)
_WITH_TEXT_MODEL = ("hf-image", "xclip")
_ROLES = {"captioner": "caption", "shots": "shots", "transcript": "speech", "vision-tokens": "tokens"}
_ROLES |= dict.fromkeys(("dis", "raft", "inception-i3d-flow"), "flow")


def _notes_of_earlier_releases(recipe: Recipe) -> dict[str, Any]:
    name = recipe.extractor
    settings = recipe.settings
    notes = {}
    if name in _OF_SOUND or recipe.notes.get("input") == "sound":
        notes["modality"] = "sound"
    elif name in _OF_WINDOWS:
        notes["modality"] = "motion"
    elif name in _OF_SINGLE_FRAMES or recipe.notes.get("input") == "frames":
        notes["modality"] = "picture"
    if name in _OF_SINGLE_FRAMES and not settings.get("count"):
        notes["row_moment"] = "start"
    if name in _ROLES:
        notes["role"] = _ROLES[name]
    if name in _WITH_TEXT_MODEL and settings.get("layer") is None and settings.get("pool") is None:
        notes["text_model"] = settings.get("model", "")
    return notes
