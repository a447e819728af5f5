"""A store as a source of clips: all of them, their shots, those that meet a condition, or those of a manifest."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from featurize.clip import DECIMALS, Clip, SplitRank, split_name
from featurize.errors import InputError, counted, some
from featurize.files.documents import PathLike
from featurize.files.listing import MEDIA, suffix
from featurize.files.locations import absolute, in_archive, is_folder, size_of
from featurize.inputs.annotations.columns import ColumnChoices
from featurize.inputs.identity import StoredVideos, resolve_against
from featurize.inputs.manifest import read_manifest
from featurize.redaction import without_secrets
from featurize.store.decisions import Decision, Decisions
from featurize.store.names import METADATA
from featurize.store.splits import with_better_split
from featurize.store.store import Store

log = logging.getLogger(__name__)
EVERY_SPLIT = "all"


def is_store(path: PathLike) -> bool:
    """Whether this is a store's folder, packed file or URL, and not videos."""
    location = absolute(path)
    if is_folder(location) or (location.startswith("s3://") and suffix(location) not in MEDIA):
        return bool(size_of(f"{location.rstrip('/')}/{METADATA}"))
    return suffix(location) == ".zip" and bool(size_of(in_archive("zip", location, METADATA)))


def chosen_split(split: str | None) -> str | None:
    """The split that an argument names, or None for all. Raises InputError for an unknown one."""
    return split_name(split) if split and split.strip().lower() != EVERY_SPLIT else None


class ClipRow(dict[str, Any]):
    """A clip's columns, as `select` gives them. A call that is given it takes `clip`.

    The columns alone would make a span of a whole video, since they have its start and end.
    """

    def __init__(self, columns: Mapping[str, Any], clip: Clip) -> None:
        super().__init__(columns)
        self.clip = clip


class Part(NamedTuple):
    """A clip whose rows a store has: `whole` is the stored clip that it is, or that it is a span of.

    `line` is what the user's manifest says of it, if it comes from one.
    """

    clip: Clip
    whole: Clip
    line: Clip | None = None

    @property
    def is_whole(self) -> bool:
        return self.clip.id == self.whole.id and self.clip.span() == self.whole.span()

    @property
    def seconds(self) -> tuple[float, float | None]:
        """Its start and end, on the clock of the stored rows."""
        origin = self.whole.start or 0
        end = self.clip.end
        return (self.clip.start or 0) - origin, None if end is None else end - origin

    def decision(self, decisions: Decisions) -> Decision:
        """What a person has said of it."""
        if self.is_whole:
            return decisions.of_clip(self.whole)
        return decisions.of(self.whole.id, self.clip.start or 0, self.clip.end or math.inf)


@dataclass(frozen=True)
class Subset:
    """The arguments that choose a part of a store. `where` and `per` are those of `select`."""

    manifest: PathLike | None = None
    columns: ColumnChoices | None = None
    where: str | None = None
    per: str | None = None
    split: str | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise InputError(f"`limit=` must be at least 1, and is {self.limit}.")

    def parts_of(self, store: Store) -> list[Part]:
        """The chosen clips or shots, those that a person has dropped included. Raises InputError for a wrong choice."""
        if self.manifest is None:
            parts = self._of_table(store)
        elif self.per == "shot":
            raise InputError("Give `manifest=` or `per='shot'`, not both. A manifest may list shots.")
        else:
            parts = listed_parts(read_manifest(self.manifest, columns=self.columns), store)
            if self.where is not None:
                passing = {part.whole.id for part in self._of_table(store)}
                parts = [part for part in parts if part.whole.id in passing]
        split = chosen_split(self.split)
        return [part for part in parts if split in (None, part.clip.split)][: self.limit]

    def _of_table(self, store: Store) -> list[Part]:
        if self.where is None and self.per in (None, "clip"):
            return [Part(clip, clip) for clip in store.clips()]
        from featurize.table.clip_table import ClipTable

        table = ClipTable(store, per=self.per or "clip")  # type: ignore[arg-type]  # which checks it
        rows = table.rows if self.where is None else table.where(self.where)
        return [Part(row.clip, row.whole) for row in rows]


def listed_parts(lines: list[Clip], store: Store) -> list[Part]:
    """What the store has of a manifest's clips, each with the split and captions that its line gives."""
    features = list(store.readable_recipes())
    videos = (without_secrets(line.video) for line in lines if line.video and line.made_up.id)
    by_span = {clip.span(): clip for clip in store.manifest.having("video", videos)}
    parts: dict[str, Part] = {}
    absent = []
    for line in resolve_against(lines, StoredVideos(store, need_videos=False)):
        public = line.without_secrets()
        stored = store.manifest.get(line.id)
        if stored is None and line.made_up.id:  # the store may know the same video and span by a user's own id
            stored = by_span.get(public.span())
        holder = None
        if stored is None or _is_other_span(public, stored):
            holder = next(filter(None, (store.holder_of(feature, public) for feature in features)), None)
        if holder:
            parts[line.id] = Part(_as_span_of(holder, public), holder, line)
        elif stored:
            parts[stored.id] = Part(_relabelled(stored, line), stored, line)
        else:
            absent.append(line.id)
    if absent and parts:
        log.info("%s lacks %s of the manifest: %s", store.location, counted(len(absent), "clip"), some(absent, 3))
    return list(parts.values())


def _is_other_span(line: Clip, stored: Clip) -> bool:
    """A line without seconds means the stored clip of its id, whatever span that is."""
    has_span = line.start is not None or line.end is not None
    return has_span and (line.start or 0, line.end) != (stored.start or 0, stored.end)


def _relabelled(stored: Clip, line: Clip) -> Clip:
    label = line.given_label or stored.given_label
    described = dataclasses.replace(stored, captions=line.captions or stored.captions, given_label=label)
    return described.with_split_of(with_better_split(line, stored))


def _as_span_of(whole: Clip, line: Clip) -> Clip:
    """The line's clip, with the sound of the stored clip, and with its split unless the user has stated another."""
    clip = dataclasses.replace(line, fps=whole.fps, audio=whole.audio, audio_start=None, audio_end=None)
    if whole.audio:
        shift = (whole.audio_start or 0) - (whole.start or 0)
        audio_end = None if line.end is None else round(line.end + shift, DECIMALS)
        clip = dataclasses.replace(clip, audio_start=round((line.start or 0) + shift, DECIMALS), audio_end=audio_end)
    if line.split_rank == SplitRank.STATED or not whole.split:
        return clip
    return clip.with_split_of(whole).with_inherited_split()
