"""How a feature was made, and the rule by which an extractor's settings enter its recipe.

The rule must hold as extractors gain settings, because a recipe that changes would cost users their stores:

- A setting whose value is None is left out. So when a recipe is read, an absent setting that may be None is None,
  whatever its default.
- An absent setting that cannot be None did not exist when the recipe was written. It has its default.
- A new setting that may be None, or whose default differs from what the extractor did before, is marked with `Added`.
  It is left out when it has that earlier value, and is written otherwise, even when it is None.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from featurize.redaction import without_secrets

IMPORTED = "imported"
# What the decoder does to HDR and interlaced pictures. Ordinary video is the same either way, so these are no part of
# a recipe's identity. They stand in its notes, and a feature keeps them for all of its clips.
VIDEO_FILTERS = ("tone_map", "deinterlace")
# The recipes of the features that an extractor reads. Their ids stand among the settings, under a key that no setting
# can have, and so are part of the identity. The whole recipes stand in the notes, so that they can be made again.
UPSTREAM_IDS = "upstream recipes"
UPSTREAM_NOTE = "upstream"


@dataclass(frozen=True)
class Added:
    """Marks a setting that an extractor gained after stores were made with it.

    `before` is the value that gives the rows that the extractor gave without the setting. With that value the recipe
    is the same as it was, so old stores and runs stay valid:

        layer: Annotated[str, featurize.Added(before="fc7")] = "fc7"
    """

    before: Any


@dataclass(frozen=True)
class Recipe:
    """How a feature was made.

    The extractor's name, its `revision`, its `settings` and the digest of its `weights` make up the identity: two
    recipes are equal when these are. `notes` holds what is recorded and not compared, such as paths, the device, the
    precision and library versions.
    """

    extractor: str
    revision: int
    settings: dict[str, Any]
    weights: str | None = None
    notes: dict[str, Any] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", _without_secrets(self.notes))

    @cached_property
    def id(self) -> str:
        """Sixteen hex digits that are the same for equal recipes."""
        settings = json.loads(json.dumps(self.settings), parse_float=_plain_number)
        identity = json.dumps([self.extractor, self.revision, settings, self.weights], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    @cached_property
    def upstream(self) -> dict[str, "Recipe"]:
        """By name, the recipes of the features that this one is computed from."""
        return {name: Recipe(**fields) for name, fields in self.notes.get(UPSTREAM_NOTE, {}).items()}

    def difference(self, other: "Recipe") -> str:
        """What differs from `other`, as `key: ours against theirs`. Empty for equal recipes."""
        if self.extractor != other.extractor:
            return f"extractor: {self.extractor} against {other.extractor}"
        ours = _compared(self)
        theirs = _compared(other)
        differences = []
        for key in ours | theirs:
            our_value = ours.get(key, "not set")
            their_value = theirs.get(key, "not set")
            if our_value != their_value:
                differences.append(f"{key}: {our_value} against {their_value}")
        return "; ".join(differences)


def with_upstream(recipe: Recipe, upstream: Mapping[str, Recipe]) -> Recipe:
    """The recipe with these in place of any upstream recipes that it has."""
    settings = {key: value for key, value in recipe.settings.items() if key != UPSTREAM_IDS}
    notes = {key: value for key, value in recipe.notes.items() if key != UPSTREAM_NOTE}
    if upstream:
        settings[UPSTREAM_IDS] = {name: each.id for name, each in upstream.items()}
        notes[UPSTREAM_NOTE] = {name: asdict(each) for name, each in upstream.items()}
    return replace(recipe, settings=settings, notes=notes)


def _without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: without_secrets(value) if isinstance(value, str) else value for key, value in values.items()}


def _compared(recipe: Recipe) -> dict[str, Any]:
    return {**recipe.settings, "extractor revision": recipe.revision, "weights": recipe.weights}


def _plain_number(text: str) -> float:
    """24.0 equals 24, so the two must give one id."""
    number = float(text)
    return int(number) if number.is_integer() else number


def video_filters_of(recipe: Recipe) -> dict[str, bool]:
    """A recipe without these notes was made before the decoder could do either."""
    return {key: bool(recipe.notes.get(key, False)) for key in VIDEO_FILTERS}


def _value_when_absent(setting: FieldInfo) -> Any:
    for mark in setting.metadata:
        if isinstance(mark, Added):
            return mark.before
    return None


def _may_be_none(setting: FieldInfo) -> bool:
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    try:
        pydantic.TypeAdapter(tuple[setting.annotation], config=config).validate_python((None,))  # type: ignore[name-defined]
    except pydantic.ValidationError:
        return False
    return True


def recorded_settings(extractor: pydantic.BaseModel, leave_out: Collection[str]) -> dict[str, Any]:
    """An extractor's settings as its recipe holds them."""
    values = extractor.model_dump(mode="json", exclude_none=True)
    recorded = {}
    for key, setting in type(extractor).model_fields.items():
        if key not in leave_out and getattr(extractor, key) != _value_when_absent(setting):
            recorded[key] = values.get(key)
    return _without_secrets(recorded)


def restored_settings(kind: type[pydantic.BaseModel], recorded: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `recorded_settings`, for a recipe of any age: the arguments that make its extractor again."""
    settings = {key: value for key, value in recorded.items() if key != UPSTREAM_IDS}
    for key, setting in kind.model_fields.items():
        if key in settings:
            continue
        if any(isinstance(mark, Added) for mark in setting.metadata) or _may_be_none(setting):
            settings[key] = _value_when_absent(setting)
    return settings


def continues(extractor: pydantic.BaseModel, made: Recipe, stored: Recipe) -> bool:
    """Whether this extractor, whose own recipe is `made`, computes the rows that `stored` describes.

    It does where the recipes are equal, and where it has only gained settings that are at their defaults. What is
    upstream of either is not compared.
    """
    made = with_upstream(made, {})
    stored = with_upstream(stored, {})
    kind = type(extractor)
    known = restored_settings(kind, stored.settings)
    settings = dict(made.settings)
    for key, setting in kind.model_fields.items():
        if key not in known and getattr(extractor, key) == setting.get_default(call_default_factory=True):
            settings.pop(key, None)
    public = Recipe(stored.extractor, stored.revision, _without_secrets(stored.settings), stored.weights)
    weights = stored.weights if _has_weights_of(extractor, made, stored) else made.weights
    return Recipe(made.extractor, made.revision, settings, weights) == public


def _has_weights_of(extractor: Any, made: Recipe, stored: Recipe) -> bool:
    """Earlier releases gave some models another digest."""
    if made.weights == stored.weights:
        return True
    checkpoint = extractor.checkpoint()
    return checkpoint is not None and checkpoint.digest == made.weights and checkpoint.matches(stored)
