"""Read text, JSON and YAML files, and check them into typed objects, with errors that name the file."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from featurize.errors import InputError, unknown
from featurize.files.locations import open_location

PathLike = str | os.PathLike[str]
Model = TypeVar("Model", bound=pydantic.BaseModel)
MAX_SETTINGS_CHARACTERS = 1 << 20


class Settings(pydantic.BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def read_text(path: PathLike) -> str:
    """A UTF-8 file, with or without a byte-order mark."""
    try:
        with open_location(os.fspath(path)) as file:
            text = file.read().decode("utf-8-sig")
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text (it holds zero bytes). Save it as UTF-8.")
    return text


def read_lines(path: PathLike) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, stripped, after the words that say where it is."""
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def _unique_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Both parsers would let the last of two equal keys win in silence."""
    found = dict(pairs)
    if len(found) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} is given twice")
            seen.add(key)
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)  # made once: a manifest may have a million lines


def parse_json(text: str, where: object) -> Any:
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from error
    except RecursionError as error:
        raise InputError(f"{where} is nested too deeply.") from error


def read_json(path: PathLike) -> Any:
    return parse_json(read_text(path), path)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique_keys([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """YAML 1.1 reads 12:00:00 as a number in base 60. Here it stays text, as in YAML 1.2."""
        tag = str(super().resolve(kind, value, implicit))
        is_base_60 = tag.endswith((":int", ":float")) and ":" in value
        return self.DEFAULT_SCALAR_TAG if is_base_60 else tag


def parse_yaml(text: str, where: object) -> Any:
    if len(text) > MAX_SETTINGS_CHARACTERS:
        raise InputError(f"{where} is over 1 MiB, the limit for a settings file.")
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{where} is not valid YAML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{where} is nested too deeply.") from error


def read_yaml(path: PathLike) -> dict[str, Any]:
    data = parse_yaml(read_text(path), path)
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return data


def built_in_or_file(kind: str, name: PathLike, folder: Path) -> Path:
    """The YAML file that ships in `folder` under this name, or else the user's own file."""
    shipped = {path.stem: path for path in folder.glob("*.yaml")}
    if name in shipped:
        return shipped[str(name)]
    if Path(name).is_file() or Path(name).suffix in (".yaml", ".yml", ".json"):
        return Path(name)
    raise unknown(kind, str(name), shipped)


def check(model: type[Model], data: Any, where: object) -> Model:
    """`data` as this model. Raises InputError that names `where`, and the first key that is wrong."""
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        problems = error.errors()
        # A misspelt key also shows as a missing one; the spelling is the more useful thing to say.
        problem = next((each for each in problems if each["type"] == "extra_forbidden"), problems[0])
        key = ".".join(map(str, problem["loc"]))
        place = f"{where}: {key}" if key else where
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            raise InputError(f"{where}: {unknown('key', key, model.model_fields)}") from error
        message = "expected keys and values" if problem["type"] == "model_type" else problem["msg"]
        raise InputError(f"{place}: {message.removeprefix('Value error, ')}.") from error
