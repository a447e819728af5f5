"""The ids that earlier releases made from a signed URL's query, and the ids under which those clips are read.

`v.mp4?token=head.body.tail` gave the id `v.mp4?token=head.body`. Such a clip's array keeps its name, and a reader knows
the clip as `v`, so that nothing made from the store holds the token.
"""

import io
import json
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from featurize.clip import seconds_label
from featurize.files.locations import archive_parts, is_in_archive, numbered_name, pure_path, tails_of
from featurize.redaction import without_secrets


def public_ids(lines: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """By its stored id, the id without secrets of each clip that needs one. `lines` are the manifest's, in order."""
    first_lines: dict[str, Mapping[str, Any]] = {}
    all_ids = set()
    for line in lines:
        all_ids.add(line["id"])
        if _is_named_after_secret(line):
            first_lines.setdefault(line["id"], line)
    taken = {clip_id.casefold() for clip_id in all_ids - first_lines.keys()}
    renamed = {}
    for stored_id, line in first_lines.items():
        name = pure_path(line["video"]).stem
        if (name + _label(line)).casefold() in taken:
            name = numbered_name(name, line["video"])
        renamed[stored_id] = name + _label(line)
        taken.add(renamed[stored_id].casefold())
    return renamed


def has_secret_ids(piece: bytes) -> bool:
    """Whether a line of this piece of the manifest needs a public id."""
    if not _may_have_secrets(piece):
        return False
    return any(_may_have_secrets(line) and _is_named_after_secret(json.loads(line)) for line in io.BytesIO(piece))


def _may_have_secrets(data: bytes) -> bool:
    return b"://" in data and (b"?" in data or b"@" in data)


def _label(line: Mapping[str, Any]) -> str:
    return seconds_label(line.get("start"), line.get("end"))


def _is_named_after_secret(line: Mapping[str, Any]) -> bool:
    video = line.get("video") or ""
    if without_secrets(video) == video:
        return False
    name = line["id"].removesuffix(_label(line))
    return video in name or (name in tails_of(_path_with_secrets(video)) and name not in tails_of(pure_path(video)))


def _path_with_secrets(url: str) -> PurePosixPath:
    """What those releases took names from."""
    if is_in_archive(url):
        _, archive, member = archive_parts(url)
        return _path_with_secrets(archive) / member.lstrip("/")
    return PurePosixPath(url.partition("://")[2])
