"""What the files of a Hugging Face model are for. Names are paths from the model's folder, with forward slashes."""

import fnmatch
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from featurize.errors import InputError
from featurize.files.documents import read_json

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
PROCESSOR = "processor_config.json"  # where transformers 5 saves the settings of all of a processor's parts
OTHER_PREPROCESSORS = ("video_preprocessor_config.json", PROCESSOR)
TOKENIZER_CONFIG = "tokenizer_config.json"
# Of these, transformers loads the first that a folder has. An index lists the shards that hold the tensors.
SAFETENSORS_ENTRIES = ("model.safetensors", "model.safetensors.index.json")
ENTRIES = (*SAFETENSORS_ENTRIES, "pytorch_model.bin", "pytorch_model.bin.index.json")
# The small files that say how the model is built, how it generates, and how its input is prepared.
SETTINGS = (
    *("*config.json", "config_sentence_transformers.json", "modules.json", "normalizer.json", "chat_template.json"),
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt", "*.model", "*.jinja"),
)
SETTINGS_FOLDERS = (".", "*tokenizer", "*processor", "additional_chat_templates", "[0-9]_*")


def matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The names that fit one of these shell patterns, sorted."""
    names = list(names)
    return sorted({name for pattern in patterns for name in fnmatch.filter(names, pattern)})


def file_names(folder: Path) -> list[str]:
    """The files in a model's folder, and in those of its subfolders that hold settings."""
    subfolders = [path for pattern in SETTINGS_FOLDERS[1:] for path in folder.glob(pattern)]
    files = {path for parent in (folder, *subfolders) for path in parent.glob("[!.]*") if path.is_file()}
    return sorted(path.relative_to(folder).as_posix() for path in files)


def settings_files(names: Iterable[str]) -> list[str]:
    """Those that are neither tensors, nor code, nor part of an export to another format."""
    paths = [PurePosixPath(name) for name in names]
    in_place = [path for path in paths if len(path.parts) <= 2 and matching([str(path.parent)], SETTINGS_FOLDERS)]
    return [str(path) for path in in_place if matching([path.name], SETTINGS)]


def index_files(names: Collection[str]) -> list[str]:
    """The index by which the model is loaded, or nothing for a model in one file."""
    return matching(_entries(names), ["*.index.json"])


def tensor_files(folder: Path, names: Collection[str]) -> list[str]:
    """Those that are loaded. A model may be published in several forms. Its index, if any, must be in `folder`."""
    if indexes := index_files(names):
        try:
            return sorted(set(read_json(folder / indexes[0])["weight_map"].values()))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{folder / indexes[0]} does not list the model's files under `weight_map`.") from error
    return _entries(names)


def _entries(names: Collection[str]) -> list[str]:
    known = [name for name in ENTRIES if name in names]
    return known[:1] or _at_the_top(names, ["*.safetensors"])  # timm takes a file of any name


def _at_the_top(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return [name for name in matching(names, patterns) if "/" not in name]


def _input_settings(names: Collection[str]) -> list[str]:
    return matching(names, [CONFIG, PREPROCESSOR] if PREPROCESSOR in names else [CONFIG, *OTHER_PREPROCESSORS])


def digested_files(folder: Path) -> list[str]:
    """The files that decide a model's rows, sorted."""
    names = file_names(folder)
    return sorted([*_input_settings(names), *index_files(names), *tensor_files(folder, names)])


def formerly_digested_files(folder: Path) -> list[str]:
    """What the recipes of release 124587f and earlier cover: every form of the tensors, loaded or not."""
    names = file_names(folder)
    patterns = ["*.safetensors", "*.safetensors.index.json"]
    if not matching(names, SAFETENSORS_ENTRIES):
        patterns += ["pytorch_model.bin", "pytorch_model-*-of-*.bin", "pytorch_model.bin.index.json"]
    return sorted([*_input_settings(names), *_at_the_top(names, patterns)])


def lacking_file(folder: Path, tokenizer: bool = False) -> str | None:
    """The first file that a model's folder needs and does not have."""
    names = file_names(folder)
    if CONFIG not in names:
        return CONFIG
    needed = tensor_files(folder, names) or ["model.safetensors or pytorch_model.bin"]
    if tokenizer:
        needed.append(TOKENIZER_CONFIG)
        # Without this subfolder, transformers gives InstructBLIP's Q-Former the language model's tokenizer.
        if _model_type(folder).startswith("instructblip"):
            needed.append(f"qformer_tokenizer/{TOKENIZER_CONFIG}")
    return next((name for name in needed if name not in names), None)


def _model_type(folder: Path) -> str:
    config = read_json(folder / CONFIG)
    return str(config.get("model_type")) if isinstance(config, dict) else ""


def has_preprocessor(folder: Path) -> bool:
    """Whether the folder says how the model's pictures or sound are prepared."""
    return any((folder / name).is_file() for name in (PREPROCESSOR, *OTHER_PREPROCESSORS))
