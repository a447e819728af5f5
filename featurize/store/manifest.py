"""The store's own manifest: a piece for each command that added, changed or retired clips."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from featurize.clip import FIELDS, Clip
from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE
from featurize.store.old_ids import public_ids
from featurize.store.pieces import PieceLog
from featurize.store.splits import followers, with_better_split

FOLDER = f"{PRIVATE}/manifest"


@dataclass
class Manifest:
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


def read(backend: Backend) -> Manifest:
    """The clips have no secrets, whatever an earlier release has written."""
    data, damaged = PieceLog(backend, FOLDER).read()
    manifest = Manifest(damaged_pieces=damaged)
    renamed = _public_ids(data)
    for line in map(json.loads, data):
        clip_id = renamed.get(line["id"], line["id"])
        if line.get("retired"):
            manifest.clips.pop(clip_id, None)
            manifest.retired.add(clip_id)
        else:
            manifest.clips[clip_id] = merge(manifest.clips.get(clip_id), _clip_of(line | {"id": clip_id}))
            manifest.retired.discard(clip_id)
    return manifest


def read_public_ids(backend: Backend) -> dict[str, str]:
    """By its stored id, the id of each clip whose stored one holds a secret."""
    return _public_ids(PieceLog(backend, FOLDER).read()[0])


def _public_ids(data: list[bytes]) -> dict[str, str]:
    may_have_secrets = any(b"://" in line and (b"?" in line or b"@" in line) for line in data)
    return public_ids(map(json.loads, data)) if may_have_secrets else {}


def _clip_of(line: dict[str, Any]) -> Clip:
    clip = Clip(**{key: line[key] for key in FIELDS if key in line}).without_secrets()
    return clip.with_made_up_split(clip.split, line.get("split_seed")) if "made_up_split" in line else clip


def news(known: Mapping[str, Clip], clips: Iterable[Clip]) -> list[Clip]:
    """The lines by which these clips change the manifest. They include stored spans that follow a video's new split."""
    arriving = {}
    for clip in clips:
        old = known.get(clip.id)
        public = clip.without_secrets()
        if old is None:
            arriving[clip.id] = public
        elif _is_listed(public, old):  # as every clip of a rerun is
            arriving[clip.id] = old
        else:
            arriving[clip.id] = merge(old, with_better_split(public, old))
    lines = arriving | followers(arriving.values(), known)
    return [clip for clip in lines.values() if not _is_listed(clip, known.get(clip.id))]


def _is_listed(clip: Clip, listed: Clip | None) -> bool:
    if clip is listed:
        return True
    return listed is not None and clip == listed and clip.split_rank == listed.split_rank


def add(backend: Backend, clips: Iterable[Clip]) -> None:
    _append(backend, (clip.as_line() for clip in clips))


def retire(backend: Backend, clip_ids: Iterable[str]) -> None:
    _append(backend, ({"id": clip_id, "retired": True} for clip_id in clip_ids))


def _append(backend: Backend, lines: Iterable[dict[str, Any]]) -> None:
    stored_ids = {public: stored for stored, public in read_public_ids(backend).items()}
    text = "".join(json.dumps(line | {"id": stored_ids.get(line["id"], line["id"])}) + "\n" for line in lines)
    if text:
        PieceLog(backend, FOLDER).append(text.encode())
