"""Read a file of captions (CSV, TSV, JSONL or COCO) and give them to the videos that it names."""

import dataclasses
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pydantic

from featurize.clip import Clip, seconds_label
from featurize.errors import InputError, some
from featurize.files.documents import PathLike, check, parse_json, read_json, read_lines
from featurize.files.listing import suffix
from featurize.files.locations import absolute
from featurize.inputs.manifest import Line, parse_line
from featurize.inputs.names import VideoNames, plain_name
from featurize.inputs.annotations.table import read_table

log = logging.getLogger(__name__)
# In order of preference, as `read_table` spells them.
NAMES = ("video", "videopath", "videofile", "videoname", "file", "filename", "filepath", "path")
IDS = ("videoid", "clipid", "clip", "imageid", "id", "name")
CAPTIONS = re.compile(r"(caption|sentence|description|text)s?\d*")
STARTS, ENDS = (tuple(word + rest for rest in ("", "time", "s", "sec", "seconds")) for word in ("start", "end"))
SPLITS = ("split", "subset", "set")


class _Lax(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)


class _Image(_Lax):
    id: str
    file_name: str | None = None
    split: str | None = None


class _Annotation(_Lax):
    image_id: str
    caption: str


class _Coco(_Lax):
    images: list[_Image] = []
    annotations: list[_Annotation]


def _seconds(text: str | None, where: str) -> float | None:
    if not text:
        return None
    if not re.fullmatch(r"(\d+:\d\d:)?\d+(\.\d*)?([eE][-+]?\d+)?|\.\d+", text):
        raise InputError(f"{where}: {text!r} is not a time. Write seconds with a point, as 83.5, or 0:01:23.5.")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def _table_lines(path: PathLike) -> Iterator[tuple[str, Line]]:
    def is_header(names: list[str]) -> bool:
        return any(name in NAMES + IDS for name in names) and any(CAPTIONS.fullmatch(n) or n in SPLITS for n in names)

    rows = read_table(path, is_header, "a `video` (or `id`) column and a `caption` column")
    for number, (where, row) in enumerate(rows):
        if number == 0:
            known = (*NAMES, *IDS, *STARTS, *ENDS, *SPLITS, "")
            if unread := [name for name in row if name not in known and not CAPTIONS.fullmatch(name)]:
                log.info("%s: these columns are not read: %s", path, some(unread))
            if not any(map(CAPTIONS.fullmatch, row)):
                log.warning("%s has no `caption` column.", path)
        video, start, end, split = (
            next((row[n] for n in names if n in row), None) for names in (NAMES + IDS, STARTS, ENDS, SPLITS)
        )
        if not video:
            raise InputError(f"{where} names no video.")
        captions = [cell for name, cell in row.items() if CAPTIONS.fullmatch(name)]
        yield (
            where,
            Line(
                video=video,
                captions=captions,
                split=split,
                start=_seconds(start, where),
                end=_seconds(end, where),
            ),
        )


def _json_line(data: Any, where: str) -> Line:
    if isinstance(data, dict):
        aliases = {
            "video": ("file_name", "file", "path"),
            "id": ("video_id", "image_id"),
            "caption": ("sentence", "text"),
        }
        data = {key: data[other] for key, others in aliases.items() for other in others if other in data} | data
        if "image_id" in data or "video_id" in data:  # then `id` numbers the caption
            data["id"] = data.get("video_id", data.get("image_id"))
    line = parse_line(data, where)
    if not (line.id or line.video):
        raise InputError(f'{where} has no "video" and no "id".')
    return line


def json_lines(data: Any, path: PathLike) -> Iterator[tuple[str, Line]]:
    if isinstance(data, list):
        yield from ((f"{path}, entry {n}", _json_line(entry, f"{path}, entry {n}")) for n, entry in enumerate(data, 1))
    elif (
        isinstance(data, dict)
        and data
        and all(isinstance(v, list) and all(isinstance(c, str) for c in v) for v in data.values())
    ):
        yield from ((str(path), Line(id=key, captions=captions)) for key, captions in data.items())
    else:
        coco = check(_Coco, data, path)
        images = {image.id: image for image in coco.images}
        for key, captions in [
            *((key, []) for key in images),
            *((a.image_id, [a.caption]) for a in coco.annotations),
        ]:
            image = images.get(key) or _Image(id=key)
            yield str(path), Line(id=key, video=image.file_name, split=image.split, captions=captions)


def _file_lines(path: PathLike) -> Iterator[tuple[str, Line]]:
    kind = suffix(str(path))
    if kind in (".jsonl", ".ndjson"):
        return ((where, _json_line(parse_json(text, where), where)) for where, text in read_lines(path))
    if kind in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f'{path} is a spreadsheet. Save it as "CSV UTF-8".')
    return json_lines(read_json(path), path) if kind == ".json" else _table_lines(path)


def read_captions(paths: Iterable[PathLike]) -> Iterator[tuple[str, Line]]:
    """Each line of these files, after the words that say where it is."""
    for path in paths:
        yield from _file_lines(path)


def gather(lines: Iterator[tuple[str, Line]], videos: VideoNames | None = None) -> list[Clip]:
    """One clip for each video and span, with the captions of all its lines. A lost video gets its would-be path."""
    clips: dict[str, Clip] = {}
    captions: dict[str, list[str]] = defaultdict(list)
    for where, line in lines:
        name = line.video or line.id or ""
        try:
            video, own_id = (videos.find(name) if videos else None) or (None, plain_name(name))
            clip_id = line.id if line.id and (line.video or not video) else own_id + seconds_label(line.start, line.end)
            sound = line.model_dump(include={"audio", "audio_start", "audio_end"})
            if videos:
                video = video or absolute(name, videos.folder)
                sound["audio"] = line.audio and absolute(line.audio, videos.folder)
            new = Clip(clip_id, video, line.split or None, tuple(line.captions), line.start, line.end, **sound)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        old = clips.setdefault(clip_id, new)
        if old.split and new.split and old.split != new.split:
            raise InputError(f"{where}: clip {clip_id!r} is in two splits, {old.split} and {new.split}.")
        if old.span() != new.span() and clip_id == line.id:
            raise InputError(f"{where}: the id {clip_id!r} is given to two different videos or spans.")
        if new.split and not old.split:
            clips[clip_id] = new
        captions[clip_id] += [caption.strip() for caption in line.captions if caption.strip()]
    return [dataclasses.replace(clip, captions=tuple(captions[clip.id])) for clip in clips.values()]
