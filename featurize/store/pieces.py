"""The store's manifest: immutable pieces, one for each run that had something new to say."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable, Mapping

from featurize.clip import Clip
from featurize.inputs.manifest import FIELDS, dump_manifest
from featurize.store.backends.base import PRIVATE, Backend

FOLDER = f"{PRIVATE}/manifest"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def merge(old: Clip | None, new: Clip) -> Clip:
    """The later line wins, except that what it leaves out (video, split, captions) stays as it was."""
    if old is None:
        return new
    return dataclasses.replace(
        new if new.video else old, split=new.split or old.split, captions=new.captions or old.captions
    )


def _names(backend: Backend) -> list[str]:
    return [name for name in backend.list(FOLDER) if re.fullmatch(r"\d{8}-[0-9a-f]{16}\.jsonl", name)]


def read_pieces(backend: Backend) -> tuple[dict[str, Clip], list[str]]:
    """The merged clips, and the keys of the pieces that do not match the digest in their names."""
    clips: dict[str, Clip] = {}
    damaged = []
    for name in _names(backend):
        data = backend.get(f"{FOLDER}/{name}") or b""
        if not name.endswith(f"-{_digest(data)}.jsonl"):
            damaged.append(f"{FOLDER}/{name}")
            continue
        for line in map(json.loads, data.splitlines()):
            clip = Clip(**{key: line[key] for key in FIELDS if key in line})
            clips[clip.id] = merge(clips.get(clip.id), clip)
    return clips, damaged


def add_piece(backend: Backend, known: Mapping[str, Clip], clips: Iterable[Clip]) -> None:
    news = [clip for clip in clips if merge(known.get(clip.id), clip) != known.get(clip.id)]
    if news:
        # A counter rather than a time, because the clocks of a cluster's machines differ.
        number = 1 + max((int(name[:8]) for name in _names(backend)), default=0)
        data = dump_manifest(news).encode()
        backend.put(f"{FOLDER}/{number:08d}-{_digest(data)}.jsonl", data)
