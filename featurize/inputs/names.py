"""Find the video that a name in someone's file stands for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from featurize.errors import InputError
from featurize.files.listing import MEDIA
from featurize.files.locations import pure_path
from featurize.inputs.annotations.cells import without_float_ending
from featurize.redaction import without_secrets

Tail = tuple[str, ...]
TIDY_PATH = re.compile(r"\w[\w .-]*(/\w[\w .-]*)*", re.ASCII)  # which `_as_path` would leave as it is, only slowly


def _as_path(name: str) -> PurePosixPath:
    """A name from any system: Windows writes backslashes, and macOS takes accents apart."""
    return PurePosixPath(unicodedata.normalize("NFC", without_secrets(name).replace("\\", "/")))


def plain_name(name: str) -> str:
    """A video's name as a file of captions gives it, without its extension."""
    if TIDY_PATH.fullmatch(name):
        stem, dot, extension = name.rpartition(".")
        return stem if dot + extension.lower() in MEDIA else name
    path = _as_path(name)
    return str(path.with_suffix("") if path.suffix.lower() in MEDIA else path)


class _File(NamedTuple):
    location: str
    id: str
    path: PurePosixPath


class VideoNames:
    """Finds a video by its id, or by any tail of its path, with or without the extension.

    `ids` has each video's id by its location.
    """

    def __init__(self, ids: Mapping[str, str]) -> None:
        # A tail is a file's stem and then its folders, upwards, as far as its id goes.
        self._by_tail: dict[Tail, list[_File]] = defaultdict(list)
        self._by_start_of_tail: dict[Tail, list[_File]] = defaultdict(list)
        self._by_number: dict[str, list[_File]] = defaultdict(list)
        self._by_id: dict[str, _File] = {}
        for location, clip_id in ids.items():
            file = _File(location, unicodedata.normalize("NFC", clip_id), _as_path(str(pure_path(location))))
            stem = plain_name(file.path.name) if file.path.name == _as_path(clip_id).name else file.path.stem
            self._by_id[file.id] = file
            tail = (stem.casefold(), *_folders_upwards(file.path)[: file.id.count("/")])
            self._by_tail[tail].append(file)
            for length in range(1, len(tail) + 1):
                self._by_start_of_tail[tail[:length]].append(file)
            if stem.isdecimal():
                self._by_number[stem.lstrip("0")].append(file)

    def find(self, name: str) -> str | None:
        """The video's location, or None. Raises InputError if the name fits several."""
        given = _as_path(name)
        bare = plain_name(name)
        if exact := self._by_id.get(str(given)):
            return exact.location
        files = self._with_stem(given, bare) or self._with_number(name)
        if not files and name != name.strip():
            return self.find(name.strip())
        if len(files) > 1:
            files = _closest(files, bare)
        if len(files) > 1:
            raise InputError(f"{name!r} could be {files[0].location} or {files[1].location}. Give more of its path.")
        return files[0].location if files else None

    def _with_stem(self, given: PurePosixPath, bare: str) -> list[_File]:
        exact = self._by_id.get(bare)
        if exact and exact.path.suffix == given.suffix:
            return [exact]
        files = self._with_agreeing_folders(PurePosixPath(bare))
        same_extension = [file for file in files if file.path.suffix.lower() == given.suffix.lower()]
        return same_extension or files

    def _with_agreeing_folders(self, wanted: PurePosixPath) -> list[_File]:
        """Each folder in the name must agree with the file's, as far up as the file's id goes."""
        tail = (wanted.name.casefold(), *_folders_upwards(wanted))
        files = list(self._by_start_of_tail.get(tail, []))
        for length in range(1, len(tail)):
            files += self._by_tail.get(tail[:length], [])
        return files

    def _with_number(self, name: str) -> list[_File]:
        """Spreadsheets and pandas turn `0012` into `12` or `12.0`."""
        digits = without_float_ending(name)
        if not digits.isdecimal() or (digits.startswith("0") and digits != "0"):
            return []
        return self._by_number.get(digits.lstrip("0"), [])


def _folders_upwards(path: PurePosixPath) -> Tail:
    return tuple(folder.casefold() for folder in reversed(path.parent.parts))


def are_different_files(first: str, second: str) -> bool:
    """Whether two paths of one stem differ in their extension, or in a folder that both of them name."""
    paths = [_as_path(first), _as_path(second)]
    extensions = {path.suffix.lower() for path in paths} & MEDIA
    folders = zip(*map(_folders_upwards, paths))
    return len(extensions) > 1 or any(ours != theirs and ".." not in (ours, theirs) for ours, theirs in folders)


def _closest(files: list[_File], bare: str) -> list[_File]:
    """The one file whose id is the name, or else is the end of it. All of them, if there is no such one."""
    exact = [file for file in files if plain_name(file.id) == bare]
    endings = [file for file in files if bare.endswith("/" + plain_name(file.id))]
    if len(exact) == 1:
        return exact
    return endings if len(endings) == 1 else files
