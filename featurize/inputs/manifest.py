"""Read a manifest: a JSONL, CSV or Parquet file with one clip on each line. `manifest_output.py` writes one."""

from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

from featurize.clip import NOTHING_MADE_UP, Clip, DerivedNames, seconds_label
from featurize.errors import InputError
from featurize.files.documents import PathLike
from featurize.files.listing import MEDIA, folder_of, suffix
from featurize.files.locations import absolute, is_folder, is_url, name_of, size_of, stem_of
from featurize.inputs.annotations.cells import as_frame_rate
from featurize.inputs.annotations.columns import ColumnChoices, ColumnMap
from featurize.inputs.annotations.lines import Line, LineReader, each_line
from featurize.inputs.annotations.record import RawRecord
from featurize.inputs.clip_list import ClipList
from featurize.inputs.resolution import tell_apart


def read_manifest(path: PathLike, *, columns: ColumnChoices | None = None) -> list[Clip]:
    """The clips of a manifest, which is JSONL, a JSON list, CSV or Parquet.

    Relative paths start from the manifest's folder. A line without an id takes its video's name. `columns` says which
    key holds what, as in `{"caption": "desc"}`. Raises InputError, with the line, for one that is wrong, for two clips
    with one id, and for a file without clips.
    """
    return list(list_manifest(path, columns))


def list_manifest(path: PathLike, columns: ColumnChoices | None = None) -> ClipList:
    """What `read_manifest` gives, in little memory."""
    clips = ClipList(_clips_in(absolute(path), ColumnMap.of(columns)))
    if not clips:
        raise InputError(f"{path} lists no clips.")
    tell_apart(clips)
    clips.check_distinct(path)
    return clips


def _clips_in(location: str, columns: ColumnMap) -> Iterator[Clip]:
    folder = "" if is_url(location) else folder_of(location)
    for line in each_line(location, columns, is_manifest=True):
        try:
            yield _clip_of(line, folder)
        except InputError as error:
            raise InputError(f"{line.where}: {error}") from error


def clip_of_fields(fields: dict[str, Any]) -> Clip:
    """The clip of one line of a manifest, given as a dict. Raises InputError for a wrong one."""
    name = fields.get("id") or fields.get("video")
    if name is None:
        raise InputError('A clip that is given as a dict needs a "video" or an "id".')
    record = RawRecord(f"The clip {name!r}", fields)
    lines = LineReader(record.where, ColumnMap(), "manifest").read(record)
    if len(lines) != 1:
        raise InputError(f"{record.where} must name one video, and one span at most.")
    return _clip_of(lines[0], "")


def _clip_of(line: Line, folder: str) -> Clip:
    video = _resolve(line.video, folder)
    # People note the frame rate of video files too. It means nothing for those, which have their own.
    fps = as_frame_rate(line.fps) if line.fps is not None and video and _may_be_frames(video) else None
    clip_id = line.id or _name_of(video or "") + seconds_label(line.start, line.end)
    is_made_up = line.id in (None, line.made_up_id)
    clip = Clip(
        clip_id,
        video,
        line.split,
        line.captions,
        line.start,
        line.end,
        _resolve(line.audio, folder),
        line.audio_start,
        line.audio_end,
        fps,
        given_label=line.label,
        made_up=DerivedNames(clip_id) if is_made_up else NOTHING_MADE_UP,
    )
    return line.with_mark_of_split(clip)


def _resolve(path: str | None, folder: str) -> str | None:
    if not path:
        return None
    is_from_windows = "\\" in path and not is_url(path) and size_of(absolute(path, folder)) is None
    return absolute(PureWindowsPath(path).as_posix() if is_from_windows else path, folder)


def _may_be_frames(video: str) -> bool:
    if is_url(video):
        return False
    return is_folder(video) or (suffix(video) not in MEDIA and size_of(video) is None)


def _name_of(video: str) -> str:
    name = name_of(video)
    stem = stem_of(video)
    is_dotted_folder = name != stem and name.removeprefix(stem).lower() not in MEDIA and is_folder(video)
    return name if is_dotted_folder else stem
