"""The store's own manifest: a piece for each command that added, changed or retired clips.

This module has its lines, and the plain reading of them all. A store looks clips up through `manifest_view.py`.
"""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from featurize.clip import FIELDS, Clip
from featurize.store import inventory
from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE
from featurize.store.old_ids import has_secret_ids, public_ids
from featurize.store.pieces import PieceLog
from featurize.store.splits import with_better_split

FOLDER = f"{PRIVATE}/manifest"
Line = dict[str, Any]


@dataclass
class Merged:
    """What the pieces say, once they are merged."""

    clips: dict[str, Clip] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)
    damaged_pieces: list[str] = field(default_factory=list)


def merge(old: Clip | None, new: Clip) -> Clip:
    """The later line wins, except that what it leaves out (video, split, captions, label) stays as it was."""
    if old is None:
        return new
    located = new if new.video else old
    label = new.given_label or old.given_label
    merged = dataclasses.replace(located, captions=new.captions or old.captions, given_label=label)
    return merged.with_split_of(new if new.split else old)


def read(backend: Backend) -> Merged:
    """The clips have no secrets, whatever an earlier release has written."""
    data, damaged = PieceLog(backend, FOLDER).read()
    manifest = Merged(damaged_pieces=damaged)
    renamed = public_ids(map(json.loads, data)) if any(map(has_secret_ids, data)) else {}
    for line in map(json.loads, data):
        clip_id = renamed.get(line["id"], line["id"])
        if line.get("retired"):
            manifest.clips.pop(clip_id, None)
            manifest.retired.add(clip_id)
        else:
            manifest.clips[clip_id] = merge(manifest.clips.get(clip_id), clip_of(line | {"id": clip_id}))
            manifest.retired.discard(clip_id)
    return manifest


def read_public_ids(log: PieceLog, keys: Sequence[str], checked: int = 0) -> dict[str, str]:
    """By its stored id, the id of each clip whose stored one holds a secret. The first `checked` pieces have none."""
    if any(has_secret_ids(log.get(key) or b"") for key in keys[checked:]):
        return public_ids(map(json.loads, log.lines(keys)))
    return {}


def ever_retired(backend: Backend) -> set[str]:
    """The stored ids of the clips that have been removed, whether or not they have come back."""
    log = PieceLog(backend, FOLDER)
    lines = (json.loads(line) for line in log.lines(log.keys()) if b'"retired"' in line)
    return {line["id"] for line in lines if line.get("retired")}


def clip_of(line: Line) -> Clip:
    clip = Clip(**{key: line[key] for key in FIELDS if key in line}).without_secrets()
    return clip.with_made_up_split(clip.split, line.get("split_seed")) if "made_up_split" in line else clip


def as_they_arrive(known: Mapping[str, Clip], clips: Iterable[Clip]) -> dict[str, Clip]:
    """By id, each of these clips as it is to be listed, before its split has met those of its video's other clips."""
    arriving = {}
    for clip in clips:
        old = known.get(clip.id)
        public = clip.without_secrets()
        if old is None:
            arriving[clip.id] = public
        elif is_listed(public, old):  # as every clip of a rerun is
            arriving[clip.id] = old
        else:
            arriving[clip.id] = merge(old, with_better_split(public, old))
    return arriving


def is_listed(clip: Clip, listed: Clip | None) -> bool:
    if clip is listed:
        return True
    return listed is not None and clip == listed and clip.split_rank == listed.split_rank


def add(backend: Backend, clips: Iterable[Clip]) -> None:
    """For a repair. It lists the clips as they are."""
    log = PieceLog(backend, FOLDER)
    append(backend, dump([clip.as_line() for clip in clips], read_public_ids(log, log.keys())))


def retiring(clip_ids: Iterable[str]) -> list[Line]:
    return [{"id": clip_id, "retired": True} for clip_id in clip_ids]


def dump(lines: Iterable[Line], renamed: Mapping[str, str]) -> bytes:
    """A piece, in which each clip has its stored id. `renamed` are the store's public ids."""
    if stored_ids := {public: stored for stored, public in renamed.items()}:
        lines = (line | {"id": stored_ids.get(line["id"], line["id"])} for line in lines)
    return b"".join([json.dumps(line).encode() + b"\n" for line in lines])


def append(backend: Backend, piece: bytes) -> str:
    """Returns its key."""
    key = PieceLog(backend, FOLDER).append(piece)
    inventory.mark(backend, key)
    return key
