"""The store's own manifest: a piece for each command that added, changed or retired clips."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from featurize.clip import FIELDS, Clip
from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE
from featurize.store.pieces import PieceLog

FOLDER = f"{PRIVATE}/manifest"


@dataclass
class Manifest:
    """What the pieces say, once they are merged."""

    clips: dict[str, Clip] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)
    damaged_pieces: list[str] = field(default_factory=list)


def merge(old: Clip | None, new: Clip) -> Clip:
    """The later line wins, except that what it leaves out (video, split, captions) stays as it was."""
    if old is None:
        return new
    located = new if new.video else old
    return dataclasses.replace(located, split=new.split or old.split, captions=new.captions or old.captions)


def read(backend: Backend) -> Manifest:
    lines, damaged = PieceLog(backend, FOLDER).read()
    manifest = Manifest(damaged_pieces=damaged)
    for line in map(json.loads, lines):
        clip_id = line["id"]
        if line.get("retired"):
            manifest.clips.pop(clip_id, None)
            manifest.retired.add(clip_id)
        else:
            clip = Clip(**{key: line[key] for key in FIELDS if key in line})
            manifest.clips[clip_id] = merge(manifest.clips.get(clip_id), clip)
            manifest.retired.discard(clip_id)
    return manifest


def news(known: Mapping[str, Clip], clips: Iterable[Clip]) -> list[Clip]:
    """The clips that would change the manifest."""
    return [clip for clip in clips if merge(known.get(clip.id), clip) != known.get(clip.id)]


def add(backend: Backend, clips: Iterable[Clip]) -> None:
    _append(backend, map(_line_of, clips))


def retire(backend: Backend, clip_ids: Iterable[str]) -> None:
    _append(backend, ({"id": clip_id, "retired": True} for clip_id in clip_ids))


def _line_of(clip: Clip) -> dict[str, Any]:
    values = {key: getattr(clip, key) for key in FIELDS}
    return {key: value for key, value in values.items() if value not in (None, ())}


def _append(backend: Backend, lines: Iterable[dict[str, Any]]) -> None:
    text = "".join(json.dumps(line) + "\n" for line in lines)
    if text:
        PieceLog(backend, FOLDER).append(text.encode())
