"""The JSONL manifest: one clip on each line."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

import pydantic

from featurize.clip import Clip, check_distinct, seconds_label
from featurize.errors import InputError, unknown
from featurize.files.documents import PathLike, check, parse_json, read_lines, write_file
from featurize.files.locations import absolute, is_url, pure_path
from featurize.inputs.identity import assign_ids

FORMAT = 1
FIELDS = [field.name for field in dataclasses.fields(Clip)]


class Line(pydantic.BaseModel):
    """A line as people write it. Keys of their own, such as `category`, are passed over."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    format: int = FORMAT
    id: str | None = None
    video: str | None = None
    split: str | None = None
    captions: list[str] = pydantic.Field([], validation_alias=pydantic.AliasChoices("captions", "caption"))
    start: float | None = None
    end: float | None = None
    audio: str | None = None
    audio_start: float | None = None
    audio_end: float | None = None
    fps: float | None = None

    @pydantic.field_validator("captions", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or []


def parse_line(data: Any, where: str) -> Line:
    if isinstance(data, dict):
        for key in data.keys() - Line.model_fields.keys() - {"caption"}:
            # Passing over `Start` or `start_time` would read the whole video where a span was meant.
            meant = key.strip().lower().replace(" ", "_").removesuffix("_time")
            if meant in (*FIELDS, "caption") and meant not in data:
                raise InputError(f"{where}: {unknown('key', key, FIELDS)}")
    line = check(Line, data, where)
    if line.format > FORMAT:
        raise InputError(f"{where} has manifest format {line.format}, from a newer release. Upgrade to read it.")
    return line


def _resolve(path: str | None, folder: Path) -> str | None:
    if not path:
        return None
    if "\\" in path and not is_url(path) and not (folder / path).exists():
        path = PureWindowsPath(path).as_posix()
    return absolute(path, folder)


def read_manifest(path: PathLike) -> list[Clip]:
    """Relative paths start from the manifest's folder. A line without an id takes its video's stem."""
    folder, clips = Path(path).parent, []
    for where, text in read_lines(path):
        line = parse_line(parse_json(text, where), where)
        video, audio = _resolve(line.video, folder), _resolve(line.audio, folder)
        if video is None and line.id is None:
            raise InputError(f'{where} has no "video".')
        fields = line.model_dump(exclude={"format"})
        fields.update(video=video, audio=audio, split=line.split or None)
        fields["captions"] = [caption for caption in line.captions if caption.strip()]
        if line.id is None:
            fields["id"] = pure_path(video or "").stem + seconds_label(line.start, line.end)
        try:
            clips.append((Clip(**fields), line.id is None))
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
    if not clips:
        raise InputError(f"{path} lists no clips.")
    named = _tell_apart(clips)
    check_distinct(named, path)
    return named


def _tell_apart(clips: list[tuple[Clip, bool]]) -> list[Clip]:
    """Lines without an id, whose videos share a stem, keep enough of their paths to differ."""
    videos = {clip.video or "": pure_path(clip.video or "").stem for clip, unnamed in clips if unnamed}
    ids = assign_ids(videos)
    return [
        dataclasses.replace(clip, id=ids[clip.video or ""] + seconds_label(clip.start, clip.end)) if unnamed else clip
        for clip, unnamed in clips
    ]


def dump_manifest(clips: Iterable[Clip]) -> str:
    lines = (
        {key: value for key in FIELDS if (value := getattr(clip, key)) not in (None, ())} | {"format": FORMAT}
        for clip in clips
    )
    return "".join(json.dumps(line) + "\n" for line in lines)


def write_manifest(clips: Iterable[Clip], path: PathLike) -> None:
    write_file(path, dump_manifest(clips))
