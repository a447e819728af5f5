"""Find the arrays to import, by name: in a folder, in the files of a pattern, or in one file of many clips."""

import contextlib
import functools
import glob
import logging
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featurize.errors import ClipError, InputError, counted, some
from featurize.exchange.formats import OPENERS, READ_ERRORS, Arrays, LazyArrays, Loader, open_file
from featurize.exchange.layout import description_beside
from featurize.files.listing import suffix, walk
from featurize.files.locations import stem_of
from featurize.inputs.annotations.parquet import PARQUET

log = logging.getLogger(__name__)
# What extraction scripts save beside a clip's features, and what they call the features themselves.
SIDE_ARRAY = re.compile(
    r"(.*_)?(fps|times?|timestamps?(_ms)?|duration|length|mask|indices|index|idxs?|labels?|ids?|shape|meta(data)?)",
    re.IGNORECASE,
)
FEATURES_ARRAY = re.compile(r"(.*_)?(features?|feats?|embeddings?|c3d|i3d|rgb|flow|data)", re.IGNORECASE)
I3D_STREAMS = frozenset(["rgb", "flow"])
MAX_STREAMS = 100  # more endings than this are the numbers of clips


def is_pattern(source: Path) -> bool:
    """Whether the source has a star that stands for each clip's name."""
    return "*" in str(source) and not source.exists()


@contextlib.contextmanager
def open_arrays(source: Path, key: str | None = None) -> Iterator[Arrays]:
    """A loader for each array of an absolute `source`, by its name there. Loaders raise one of READ_ERRORS.

    `key` picks one of several arrays in each clip's file or group. Raises InputError if there is no array.
    """
    with contextlib.ExitStack() as stack:
        arrays: Arrays
        if is_pattern(source):
            arrays = LazyArrays(_files_of_pattern(source), lambda _, path: FileLoader(path, key))
        elif source.is_dir():
            arrays = LazyArrays(_files_of_folder(source), lambda name, end: FileLoader(f"{source}/{name}{end}", key))
        elif source.exists():
            arrays = _all_in(source, key, stack)
        else:
            raise InputError(f"There is no file or folder {source}.")
        if not arrays:
            raise InputError(f"{source} holds no arrays. These files are read: {', '.join(OPENERS)}, .parquet.")
        yield arrays


def table_shards(source: Path) -> list[Path]:
    """The files of a Parquet table, if the source is one: a file, or a folder or pattern without files of arrays.

    They are in the order of their numbers. Raises InputError for the folder of an export, which has several tables.
    """
    files: Iterable[str] = [str(source)]
    if is_pattern(source):
        files = _fitting(source)
    elif source.is_dir():
        files = walk(source)
    shards = []
    for file in files:
        if suffix(file) in OPENERS:
            return []
        if suffix(file) == PARQUET and Path(file).is_file():
            shards.append(Path(file))
    exported = [shard.name for shard in shards if description_beside(shard, is_folder=False).is_file()]
    if exported and len(shards) > 1:
        raise InputError(f"{source} is an export, with a table for each feature. Name one of them: {some(exported)}.")
    return sorted(shards, key=lambda shard: re.sub(r"\d+", lambda number: number[0].zfill(20), str(shard)))


def _fitting(pattern: Path) -> list[str]:
    before, _, after = str(pattern).partition("*")
    if "*" in after:
        raise InputError(f"{pattern} has more than one star. Write one, where each clip's name stands.")
    return sorted(glob.glob(f"{glob.escape(before)}*{glob.escape(after)}"))  # noqa: PTH207 (the pattern is absolute)


def _files_of_pattern(pattern: Path) -> dict[str, str]:
    before, _, after = str(pattern).partition("*")
    files = {path.removeprefix(before).removesuffix(after): path for path in _fitting(pattern)}
    if not after:  # the star has taken the extension too
        files = {stem_of(name): path for name, path in files.items() if suffix(name) in OPENERS}
    if not files:
        raise InputError(f"No file fits {pattern}.")
    return files


def _files_of_folder(folder: Path) -> dict[str, str]:
    """By name, the extension of each of its `.npy` files or, if it has none, of its other files of arrays."""
    start = len(str(folder).rstrip(os.sep)) + 1

    def name_of(path: str) -> str:
        return path[start:].rpartition(".")[0].replace(os.sep, "/")

    npy_files = []
    other_files = []
    for path in walk(folder):
        if path.lower().endswith(".npy"):
            npy_files.append(path)
        elif suffix(path) in OPENERS:
            other_files.append(path)
    files: dict[str, str] = {}
    for path in npy_files or other_files:
        name = name_of(path)
        extension = sys.intern(path[start + len(name) :])
        if files.setdefault(name, extension) != extension:
            first = f"{folder / name}{files[name]}"
            raise InputError(f"{first} and {path} are for one clip. Name one kind, as in '{folder}/*{extension}'.")
    if others := [Path(path).name for path in other_files if name_of(path) not in files]:
        left_out = counted(len(others), "other file")
        log.warning("%s: only its .npy files are read, and not %s (%s).", folder, left_out, some(others, 3))
    return files


@dataclass(slots=True)
class FileLoader:
    """The loader of an array that has a file of its own."""

    path: str
    key: str | None

    def __call__(self) -> np.ndarray:
        with open_file(Path(self.path)) as arrays:
            return _the_one(arrays, self.key)


def _all_in(file: Path, key: str | None, stack: contextlib.ExitStack) -> Arrays:
    try:
        arrays = stack.enter_context(open_file(file))
    except READ_ERRORS as error:
        raise InputError(
            f"Cannot read arrays from {file}: {error}. These files are read: {', '.join(OPENERS)}."
        ) from error
    if key is None:
        return {name or file.stem: load for name, load in arrays.items()} if "" in arrays else arrays
    picked = {_without_part(name, key) or file.stem: name for name in arrays if f"/{key}/" in f"/{name}/"}
    if not picked:
        raise InputError(f"{file} has no array or group {key!r}. It has: {some(arrays)}.")
    return _renamed(arrays, picked)


def _renamed(arrays: Arrays, old_names: dict[str, str]) -> Arrays:
    return LazyArrays(old_names, lambda _, old_name: arrays[old_name])


def _without_part(name: str, part: str) -> str:
    return f"/{name}/".replace(f"/{part}/", "/", 1).strip("/")


def _the_one(arrays: Arrays, key: str | None) -> np.ndarray:
    """The features among the arrays of one clip."""
    if key is not None:
        if key not in arrays:
            raise ClipError(f"it has no array {key!r}, but {some(filter(None, arrays)) or 'one without a name'}")
        return arrays[key]()
    names = list(arrays)
    if len(names) > 1:
        names = [name for name in names if not SIDE_ARRAY.fullmatch(name)]
    loaded = {name: arrays[name]() for name in names}
    if len(loaded) > 1:
        loaded = {name: array for name, array in loaded.items() if array.dtype.kind in "fiub" and array.size > 1}
    if not arrays:
        raise ClipError("it holds no array")
    if len(loaded) != 1:
        raise ClipError(f"it holds several arrays ({some(arrays)}); choose one with `key=`")
    return next(iter(loaded.values()))


def by_group(arrays: Arrays) -> Arrays:
    """One array for each group, under the group's name: `v_abc` for `v_abc/c3d_features`."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in arrays:
        if group := name.rpartition("/")[0]:
            groups[group].append(name)

    def loader_of(group: str, names: list[str]) -> Loader:
        return functools.partial(_the_one, {name.rpartition("/")[2]: arrays[name] for name in names}, None)

    return LazyArrays(dict(zip(_without_shared_ending(list(groups)), groups.values())), loader_of)


def _without_shared_ending(groups: list[str]) -> list[str]:
    """`dog` and `cat` for `dog/resnet` and `cat/resnet`."""
    while len(groups) > 1 and all("/" in group for group in groups):
        if len({group.rpartition("/")[2] for group in groups}) > 1:
            break
        groups = [group.rpartition("/")[0] for group in groups]
    return groups


def has_group_for_each_clip(arrays: Arrays) -> bool:
    """Whether the groups are clips, whose arrays share their names, and not splits or features that hold clips."""
    grouped = [name.rpartition("/") for name in arrays if "/" in name]
    if not grouped:
        return False
    groups = {group for group, _, _ in grouped}
    members = Counter(member for _, _, member in grouped)
    if len(groups) == 1:
        return len(grouped) == len(arrays) and any(map(FEATURES_ARRAY.fullmatch, members))
    return max(members.values()) > len(groups) / 2


def streams(arrays: Arrays) -> dict[str, Arrays]:
    """By ending, arrays named like `dog_rgb` and `dog_flow`, under the names of their clips.

    Times and frame rates are left out. Endings other than I3D's two count only if each comes with every clip.
    """
    by_ending: dict[str, dict[str, str]] = defaultdict(dict)
    for name in arrays:
        if not name.endswith(("_fps", "_timestamps_ms")):
            clip, _, ending = name.rpartition("_")
            by_ending[ending][clip] = name
            if not clip or len(by_ending) > MAX_STREAMS:
                return {}
    if len({frozenset(names) for names in by_ending.values()}) != 1 and by_ending.keys() != I3D_STREAMS:
        return {}
    return {ending: _renamed(arrays, names) for ending, names in by_ending.items()}
