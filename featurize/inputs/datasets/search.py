"""Find a dataset's annotations and videos by their usual names, unpacked or in archives."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from featurize.clip import Span
from featurize.errors import InputError
from featurize.files.documents import PathLike
from featurize.files.listing import SOUND, suffix, walk
from featurize.files.locations import absolute, fingerprint, is_folder, is_in_archive, is_url, pure_path, size_of
from featurize.inputs.datasets.entry import Entry, matches

ANNOTATION_EXTENSIONS = (".json", ".txt", ".csv")


def files_under(paths: Iterable[PathLike], option: str) -> list[str]:
    """Every file in these folders and archives. Raises InputError, naming `option`, for a path that is not there."""
    found: list[str] = []
    for path in paths:
        location = absolute(path)
        if not (is_url(location) or is_folder(location)) and size_of(location) is None:
            raise InputError(f"{option}: there is no file or folder {path}.")
        found += walk(location, archives=True)
    return found


def files_beside(files: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The files that fit the patterns, in the folders of these files."""
    folders = dict.fromkeys(Path(file).parent for file in files if not is_url(file))
    return [str(path) for folder in folders for pattern in patterns for path in folder.glob(pattern)]


def pick(files: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """One file for each name that fits the patterns. Raises InputError if files of one name differ."""
    by_name = defaultdict(list)
    for file in files:
        if suffix(file) in ANNOTATION_EXTENSIONS and matches(file, patterns):
            by_name[pure_path(file).name].append(file)
    return [_one_of(copies, "`annotations=`") for copies in by_name.values()]


def pick_first_form(files: Sequence[str], forms: Iterable[Sequence[str]]) -> list[str]:
    """The files of the first form that is there. A form whose first pattern fits nothing is a last resort."""
    partial: list[str] = []
    for patterns in forms:
        found = pick(files, patterns)
        if any(matches(file, patterns[:1]) for file in found):
            return found
        partial = partial or found
    return partial


def _one_of(copies: list[str], option: str) -> str:
    """An unpacked file wins over one in an archive. Others of one name must be copies."""
    copies = [location for location in copies if not is_in_archive(location)] or copies
    if len(copies) > 1 and len(set(map(fingerprint, copies))) > 1:
        raise InputError(f"{copies[0]} and {copies[1]} differ, and either could be meant. Choose with {option}.")
    return copies[0]


class FilesByStem:
    """A dataset's video or sound files, and its folders of frames. `option` is what the user chooses them with."""

    def __init__(self, files: Iterable[str], option: str, frame_folders: Iterable[str] = ()) -> None:
        self._option = option
        self._used: set[str] = set()
        self._files: dict[str, list[str]] = defaultdict(list)
        for folder in frame_folders:
            self._files[pure_path(folder).name].append(folder)
        stems_of_frames = set(self._files)
        for file in files:
            stem = pure_path(file).stem
            if stem not in stems_of_frames:
                self._files[stem].append(file)

    def find(self, entry: Entry) -> Span | None:
        """The first of the entry's places that is there. Raises InputError if two files of its name differ."""
        for place in entry.places:
            if copies := self._files.get(place.location):
                self._used.add(place.location)
                sound_files = [file for file in copies if suffix(file) in SOUND]
                return place._replace(location=_one_of(sound_files or copies, self._option))
        return None

    def unused(self) -> list[str]:
        """The stems that no entry has asked for."""
        return sorted(self._files.keys() - self._used)
