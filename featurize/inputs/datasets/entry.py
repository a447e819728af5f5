"""What a dataset's reader is given, and what it gives back."""

import fnmatch
import re
from dataclasses import dataclass

import pydantic

from featurize.clip import Clip, Span
from featurize.files.documents import Settings
from featurize.files.locations import pure_path


class Descriptor(Settings):
    """A file of `manifests/`."""

    title: str
    aliases: list[str] = []
    annotations: list[list[str]]
    companions: list[str] = []
    expected: dict[str, int]
    split_files: dict[str, str] = {}
    split_starts: dict[str, str] = {}

    def split_of_file(self, location: str) -> str | None:
        return next((split for pattern, split in self.split_files.items() if matches(location, [pattern])), None)


class Schema(pydantic.BaseModel):
    """A part of a dataset's own JSON. The keys that we do not use are passed over."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Entry:
    """`places` are the file stems that may hold the clip, with the span to read. The first that exists is used."""

    clip: Clip
    places: tuple[Span, ...]
    alias: str | None = None


def cut_or_uncut(clip_id: str) -> tuple[Span, ...]:
    """For an id of the form VIDEO_START_END: a file that is already cut, or the span of the whole video."""
    parts = re.fullmatch(r"(.+)_(\d+)_(\d+)", clip_id)
    return (Span(clip_id), Span(parts[1], float(parts[2]), float(parts[3]))) if parts else (Span(clip_id),)


def matches(location: str, patterns: list[str]) -> bool:
    name = pure_path(location).name.lower()
    return any(fnmatch.fnmatchcase(name, pattern.lower()) for pattern in patterns)
