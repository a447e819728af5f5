"""What a dataset's reader is given, and what it gives back."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass

import pydantic

from featurize.clip import Clip, Span
from featurize.files.documents import Settings
from featurize.files.locations import pure_path


class Descriptor(Settings):
    """A file of `manifests/`. Its patterns are for file names, in any letter case.

    - `annotations`: the forms in which the dataset comes, each as patterns. The first that is found is read.
    - `companions`: further files that go with them.
    - `without_splits`: the annotations whose splits are in other files, which come in the forms of `split_lists`.
    - `expected`: each split's published size. `expected_in` has the size of a file that lists a split of its own.
    - `split_files`: the split that a file's name stands for. `split_starts` has the id at which a split starts.
    """

    title: str
    aliases: list[str] = []
    languages: list[str] = ["en"]
    annotations: list[list[str]]
    companions: list[str] = []
    without_splits: list[str] = []
    split_lists: list[list[str]] = []
    expected: dict[str, int]
    expected_in: dict[str, int] = {}
    split_files: dict[str, str] = {}
    split_starts: dict[str, str] = {}

    def split_of_file(self, location: str) -> str | None:
        """The split that this file's name stands for, if any."""
        return next((split for pattern, split in self.split_files.items() if matches(location, [pattern])), None)

    def expected_from(self, files: Iterable[str]) -> dict[str, int]:
        """How many clips each split should have, if it is read from these files."""
        sizes = {}
        for file in files:
            split = self.split_of_file(file)
            for pattern, size in self.expected_in.items():
                if split and matches(file, [pattern]):
                    sizes[split] = size
        return sizes or self.expected


class Schema(pydantic.BaseModel):
    """A part of a dataset's own JSON. The keys that we do not use are passed over."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Entry:
    """One clip of a dataset, before its video is found.

    `places` are the file stems that may hold the clip, with the span to read. The first that exists is used. `alias` is
    another name that people know the clip by.
    """

    clip: Clip
    places: tuple[Span, ...]
    alias: str | None = None


def cut_or_uncut(clip_id: str) -> tuple[Span, ...]:
    """For an id of the form VIDEO_START_END: a file that is already cut, or the span of the whole video."""
    parts = re.fullmatch(r"(.+)_(\d+)_(\d+)", clip_id)
    if parts is None:
        return (Span(clip_id),)
    video, start, end = parts.groups()
    return Span(clip_id), Span(video, float(start), float(end))


def matches(location: str, patterns: Iterable[str]) -> bool:
    """Whether the file's name fits one of the patterns, in any letter case."""
    name = pure_path(location).name.lower()
    return any(fnmatch.fnmatchcase(name, pattern.lower()) for pattern in patterns)
