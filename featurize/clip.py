"""A clip: a video or a span of one, with its split and captions."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from featurize.errors import InputError, unknown

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **{name: name for name in SPLITS},
    "training": "train",
    "testing": "test",
    **dict.fromkeys(("validate", "validation", "valid", "dev"), "val"),
}
MAX_ID_CHARACTERS = 1024
MAX_CAPTION_CHARACTERS = 10_000


class Span(NamedTuple):
    """A file, and the seconds to read from it."""

    location: str
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True, slots=True)
class Clip:
    """One line of a manifest. `audio` names a separate file to take the sound from."""

    id: str
    video: str | None = None
    split: str | None = None
    captions: tuple[str, ...] = ()
    start: float | None = None
    end: float | None = None
    audio: str | None = None
    audio_start: float | None = None
    audio_end: float | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self.id) <= MAX_ID_CHARACTERS:
            raise InputError(f"A clip's id needs 1 to {MAX_ID_CHARACTERS} characters: {self.id[:40]!r}.")
        if self.split is not None and self.split not in SPLITS:
            object.__setattr__(self, "split", split_name(self.split))
        object.__setattr__(
            self, "captions", (self.captions,) if isinstance(self.captions, str) else tuple(self.captions)
        )
        for name in ("video", "audio"):
            object.__setattr__(self, name, getattr(self, name) and os.fspath(getattr(self, name)))
        if any(len(caption) > MAX_CAPTION_CHARACTERS for caption in self.captions):
            raise InputError(f"Clip {self.id!r} has a caption of over {MAX_CAPTION_CHARACTERS:,} characters.")
        for start, end in ((self.start, self.end), (self.audio_start, self.audio_end)):
            if not 0 <= (start or 0) < (math.inf if end is None else end):
                raise InputError(f"Clip {self.id!r} needs 0 <= start < end, and has {start} to {end}.")

    def span(self, sound: bool = False) -> Span:
        """Where the picture, or the sound, is read."""
        if sound and self.audio:
            return Span(self.audio, self.audio_start, self.audio_end)
        return Span(self.video or "", self.start, self.end)


def split_name(name: str) -> str:
    try:
        return SPLIT_NAMES[name.strip().lower()]
    except KeyError:
        raise unknown("split", name, SPLITS) from None


def check_distinct(clips: Iterable[Clip], where: object) -> None:
    """Ids are folder names in a store, and many file systems ignore letter case."""
    seen: dict[str, Clip] = {}
    for clip in clips:
        other = seen.get(clip.id.casefold())
        if other is None:
            seen[clip.id.casefold()] = clip
        elif other.id != clip.id:
            raise InputError(f"{where}: the ids {other.id!r} and {clip.id!r} differ by letter case alone.")
        elif other.split != clip.split:
            raise InputError(f"{where}: clip {clip.id!r} is in two splits, {other.split} and {clip.split}.")
        else:
            raise InputError(f"{where}: the id {clip.id!r} is given twice. Give each clip its own id.")


def seconds_label(start: float | None, end: float | None) -> str:
    """What a span adds to its video's id."""
    if start is None and end is None:
        return ""
    return "_" + "_".join("end" if s is None else f"{s:.6f}".rstrip("0").rstrip(".") for s in (start or 0, end))
