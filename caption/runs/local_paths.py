"""Keep this machine's paths, and the secrets of URLs, out of a run's files, which are made to be shared.

An absolute path is written as a stand-in, such as `<local 3f2a...>/model.pth`. The cache remembers the path behind it,
so on the machine that trained a run its local weights are still found.
"""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from featurize import InputError, Recipe
from featurize.errors import argument
from featurize.files.cache import cache_folder, key_of, read_record, write_record
from featurize.files.documents import PathLike
from featurize.redaction import without_secrets

KEY_DIGITS = 16
STAND_IN = re.compile(rf"<local (?P<key>[0-9a-f]{{{KEY_DIGITS}}})>/(?P<name>.*)", re.DOTALL)
# Such as `file:///data/model.pth` and `zip://model.pth::/data/models.zip`.
LOCAL_URL = re.compile(r"file://|[a-z]+://.*::(?![a-z0-9]+://)", re.IGNORECASE | re.DOTALL)


def _with_each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_each_text(inner, change) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_with_each_text(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def _is_local(text: str) -> bool:
    return PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute() or bool(LOCAL_URL.match(text))


def _record_of(key: str) -> Path:
    return cache_folder() / "local-paths" / f"{key}.json"


def _stand_in(text: str) -> str:
    if not _is_local(text):
        return without_secrets(text)
    key = key_of(text)[:KEY_DIGITS]
    if read_record(_record_of(key)) != text:
        with contextlib.suppress(OSError):  # without the record, the user is asked for the path
            write_record(_record_of(key), text)
    return f"<local {key}>/{PureWindowsPath(text).name}"  # which splits at either kind of slash


def shareable(value: Any) -> Any:
    """JSON values with a stand-in for each absolute path, and without secrets. A stand-in stays as it is."""
    return _with_each_text(value, _stand_in)


def shareable_recipe(recipe: Recipe) -> Recipe:
    """Two recipes that are equal in this form were equal before, whether or not the cache still knows their paths."""
    return dataclasses.replace(recipe, settings=shareable(recipe.settings), notes=shareable(recipe.notes))


def with_local_paths(value: Any) -> Any:
    """The inverse of `shareable`, for the paths that this machine remembers."""

    def path_of(text: str) -> str:
        stand_in = STAND_IN.fullmatch(text)
        path = read_record(_record_of(stand_in["key"])) if stand_in else None
        return path if isinstance(path, str) else text

    return _with_each_text(value, path_of)


def with_names_alone(value: Any) -> Any:
    """JSON values for people to read: without secrets, and with each absolute path cut to its last part."""
    return _with_each_text(shareable(value), lambda text: STAND_IN.sub(r"\g<name>", text))


def check_weights_are_known(recipes: Mapping[str, Recipe], moved_weights: Mapping[str, PathLike]) -> None:
    """Raises InputError for a feature whose weights were in a place that this machine does not know."""
    for name, recipe in recipes.items():
        location = recipe.notes.get("weights") or recipe.settings.get("model")
        if STAND_IN.fullmatch(str(location)) and name not in moved_weights:
            raise InputError(
                f"The weights of {name} were a local {with_names_alone(location)!r}, and a run does not hold its path."
                f" Say where they are, with {argument('weights', {name: 'PATH'})}."
            )
