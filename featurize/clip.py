"""A clip: a video or a span of one, with its split and captions."""

import enum
import math
import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, make_dataclass, replace
from typing import Any, NamedTuple, cast

from featurize.errors import InputError, unknown
from featurize.redaction import without_secrets

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
# What a manifest says of a clip.
FIELDS = ("id", "video", "split", "captions", "start", "end", "audio", "audio_start", "audio_end", "fps", "given_label")
MAX_ID_CHARACTERS = 1024
MAX_CAPTION_CHARACTERS = 10_000
MAX_FPS = 100_000
DECIMALS = 6  # of the seconds in a store


class Span(NamedTuple):
    """A location, and the seconds to read from it. `fps` is the frame rate of a folder of frames."""

    location: str
    start: float | None = None
    end: float | None = None
    fps: float | None = None


class DerivedNames(NamedTuple):
    """The id and split that featurize chose for a clip, because the user gave none. A store may overrule these two.

    It holds the values, not flags, so that an id or split that the user puts in their place counts as the user's.
    `split_seed` is None for a split that was derived: from the name of a folder or file, or from a shot's video.
    """

    id: str | None = None
    split: str | None = None
    split_seed: int | None = None


NOTHING_MADE_UP = DerivedNames()


class SplitRank(enum.IntEnum):
    """Where a clip's split comes from. A split never replaces one of a higher rank."""

    NONE = 0
    RANDOM = 1
    DERIVED = 2
    STATED = 3


@dataclass(frozen=True, slots=True)
class Clip:
    """A video, or the span of one from `start` to `end` seconds. It is one line of a manifest.

    `video` is a path, a URL, or a member of an archive. It may also be a folder of numbered pictures, whose frame rate
    is `fps`. `audio` names a separate file to take the sound from, with a span of its own. `split` is "train", "val"
    or "test", or another usual spelling of one of them. `given_label` is the class that the user's table gives it.
    `made_up` is set by `find_clips`, and is not compared.

    Raises InputError for an empty or overlong id, an overlong caption, an unknown split, a span that does not go
    forward, or a frame rate that is not positive.
    """

    id: str
    video: str | None = None
    split: str | None = None
    captions: tuple[str, ...] = ()
    start: float | None = None
    end: float | None = None
    audio: str | None = None
    audio_start: float | None = None
    audio_end: float | None = None
    fps: float | None = None
    given_label: str | None = field(default=None, kw_only=True, repr=False)
    made_up: DerivedNames = field(default=NOTHING_MADE_UP, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        self._normalize()
        if not 0 < len(self.id) <= MAX_ID_CHARACTERS:
            raise InputError(f"A clip's id needs 1 to {MAX_ID_CHARACTERS} characters: {self.id[:40]!r}.")
        if self.captions and max(map(len, self.captions)) > MAX_CAPTION_CHARACTERS:
            raise InputError(f"Clip {self.id!r} has a caption of over {MAX_CAPTION_CHARACTERS:,} characters.")
        if self.fps is not None and not 0 < self.fps <= MAX_FPS:
            raise InputError(f"Clip {self.id!r} needs an fps above 0 and up to {MAX_FPS:,}, and has {self.fps}.")
        if self.start is not None or self.end is not None:
            self._check_span(self.start, self.end)
        if self.audio_start is not None or self.audio_end is not None:
            self._check_span(self.audio_start, self.audio_end)

    def _normalize(self) -> None:
        """Take a split in any usual spelling, one caption or a list of them, Path objects, and NumPy's numbers."""
        if not (self.start is self.end is self.audio_start is self.audio_end is self.fps is None):
            for name in ("start", "end", "audio_start", "audio_end", "fps"):
                if hasattr(number := getattr(self, name), "item"):
                    object.__setattr__(self, name, number.item())
        if self.split is not None and self.split not in SPLITS:
            object.__setattr__(self, "split", split_name(self.split))
        if type(self.captions) is not tuple:
            captions = (self.captions,) if isinstance(self.captions, str) else tuple(self.captions)
            object.__setattr__(self, "captions", captions)
        if self.video and not isinstance(self.video, str):
            object.__setattr__(self, "video", os.fspath(self.video))
        if self.audio and not isinstance(self.audio, str):
            object.__setattr__(self, "audio", os.fspath(self.audio))
        if not isinstance(self.made_up, DerivedNames):  # a list, after a round trip through JSON
            made_up = DerivedNames(*self.made_up)
            if made_up.split == self.split:  # see `with_made_up_split`
                made_up = made_up._replace(split=self.split)
            object.__setattr__(self, "made_up", made_up)
        if self.video and "://" in self.id:
            object.__setattr__(self, "id", self.id.replace(self.video, without_secrets(self.video)))

    def _check_span(self, start: float | None, end: float | None) -> None:
        last = math.inf if end is None else end
        if not 0 <= (start or 0) < last:
            raise InputError(f"Clip {self.id!r} needs 0 <= start < end, and has {start} to {end}.")

    @staticmethod
    def from_values(*values: Any) -> "Clip":
        """The clip whose `values_of` these are. They are not checked again, which makes this several times quicker."""
        return _frozen(_UnfrozenClip(*values))

    def span(self, sound: bool = False) -> Span:
        """Where the picture is read or, with `sound`, the sound."""
        if sound and self.audio:
            return Span(self.audio, self.audio_start, self.audio_end)
        return Span(self.video or "", self.start, self.end, self.fps)

    @property
    def split_rank(self) -> SplitRank:
        """Whether the split is the user's own word, or was derived, or was drawn at random."""
        if self.split is None:
            return SplitRank.NONE
        if self.split is not self.made_up.split:  # see `with_made_up_split`
            return SplitRank.STATED
        return SplitRank.DERIVED if self.made_up.split_seed is None else SplitRank.RANDOM

    def with_made_up_split(self, split: str | None, seed: int | None = None) -> "Clip":
        """The clip with a split that the user did not state. `seed` is that of a random one."""
        # A string object of its own, so that `replace(clip, split="test")` is stated even if it was "test" before.
        own = split and "".join(split if split in SPLITS else split_name(split))
        return self._with_split(own, DerivedNames(self.made_up.id, own, seed))

    def with_split_of(self, other: "Clip") -> "Clip":
        """The clip with another's split, which keeps its rank."""
        made_up = DerivedNames(self.made_up.id, other.made_up.split, other.made_up.split_seed)
        return self._with_split(other.split, made_up)

    def _with_split(self, split: str | None, made_up: DerivedNames) -> "Clip":
        changed = _UnfrozenClip(*values_of(self))
        changed.split = split
        changed.made_up = made_up
        return _frozen(changed)

    def with_inherited_split(self) -> "Clip":
        """For a part of a video: the user stated the video's split, so the part's own is only derived."""
        return self.with_made_up_split(self.split) if self.split_rank == SplitRank.STATED else self

    def without_files(self) -> "Clip":
        """The clip's id, split, captions and label alone."""
        return Clip(self.id, captions=self.captions, given_label=self.given_label).with_split_of(self)

    def without_secrets(self) -> "Clip":
        """The clip as it may be stored or shown: its URLs lose their passwords and tokens."""
        if "://" not in (self.video or "") and not self.audio:
            return self
        video = self.video and without_secrets(self.video)
        audio = self.audio and without_secrets(self.audio)
        return self if (video, audio) == (self.video, self.audio) else replace(self, video=video, audio=audio)

    def as_line(self) -> dict[str, Any]:
        """The clip's line in a manifest."""
        values = {key: getattr(self, key) for key in FIELDS}
        if self.split_rank != SplitRank.STATED and self.split:
            values |= {"made_up_split": self.split, "split_seed": self.made_up.split_seed}
        return {key: value for key, value in values.items() if value not in (None, ())}


values_of = operator.attrgetter(*FIELDS, "made_up")  # gives all that a clip holds, as a tuple
# Setting the fields of a frozen class is most of the cost of a clip, and a large run makes millions of them.
_UnfrozenClip = make_dataclass("_UnfrozenClip", [*FIELDS, "made_up"], slots=True)


def _frozen(unfrozen: Any) -> Clip:
    unfrozen.__class__ = Clip
    return cast(Clip, unfrozen)


def split_name(name: str) -> str:
    """Turn any usual spelling of a split into "train", "val" or "test". Raises InputError for another name."""
    try:
        return SPLIT_NAMES[name.strip().lower()]
    except KeyError:
        raise unknown("split", name, SPLITS) from None


def part_of(clip: Clip, start: float, end: float) -> Clip:
    """A shot or another part of a clip, between two seconds that count from the clip's own start.

    Its id is the clip's with its seconds in the file added. It keeps the clip's split, and has no captions.
    """
    span = _shifted(clip.start, start, end)
    audio_span = _shifted(clip.audio_start, start, end) if clip.audio else (None, None)
    part_id = clip.id + seconds_label(*span)
    is_named_after_file = clip.id == clip.made_up.id and clip.start is None and clip.end is None
    part = replace(
        clip,
        id=part_id,
        captions=(),
        start=span[0],
        end=span[1],
        audio_start=audio_span[0],
        audio_end=audio_span[1],
        made_up=clip.made_up._replace(id=part_id if is_named_after_file else None),
    )
    return part.with_inherited_split()


def _shifted(origin: float | None, start: float, end: float) -> tuple[float, float]:
    offset = origin or 0.0
    return round(offset + start, DECIMALS), round(offset + end, DECIMALS)


def check_distinct(clips: Iterable[Clip], where: object) -> None:
    """Raise InputError, naming `where`, if two clips have one id.

    Letter case does not set ids apart: they are folder names in a store, and many file systems ignore case.
    """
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
    """What a span adds to its video's id: `_1.5_9`, `_3_end`, or nothing for a whole video."""
    if start is None and end is None:
        return ""
    last = "end" if end is None else _short_decimal(end)
    return f"_{_short_decimal(start or 0)}_{last}"


def _short_decimal(seconds: float) -> str:
    return f"{seconds:.6f}".rstrip("0").rstrip(".")
