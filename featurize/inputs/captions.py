"""Gather the lines of caption files into clips: one for each video and span, with the captions of all its lines."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from featurize.clip import NOTHING_MADE_UP, Clip, DerivedNames, seconds_label
from featurize.errors import InputError
from featurize.files.documents import PathLike
from featurize.files.listing import folder_of, suffix, walk
from featurize.files.locations import absolute, is_folder, pure_path
from featurize.inputs.annotations.cells import without_float_ending
from featurize.inputs.annotations.columns import ColumnMap
from featurize.inputs.annotations.lines import Line, read_lines
from featurize.inputs.annotations.subtitles import SUBTITLES
from featurize.inputs.names import are_different_files, plain_name
from featurize.inputs.splits import split_in_name


class Video(NamedTuple):
    """A video that has been found, and the name that its clips' ids start with."""

    location: str
    name: str


FindVideo = Callable[[str], Video | None]


class CaptionFile(NamedTuple):
    """A file's lines, and how to find the videos that they name.

    A video that is not found gets the path that it would have in `folder`. Without `find`, clips get no video.
    """

    location: str
    lines: list[Line]
    find: FindVideo | None = None
    folder: Path = Path()


def caption_locations(paths: Iterable[PathLike]) -> list[str]:
    """The files that the user has named. A folder stands for the subtitles in it."""
    locations = []
    for path in paths:
        if not is_folder(absolute(path)):
            locations.append(absolute(path))
            continue
        subtitles = [location for location in walk(absolute(path)) if suffix(location) in SUBTITLES]
        if not subtitles:
            raise InputError(f"{path} is a folder without .srt or .vtt files. Name a file of captions.")
        locations += subtitles
    return locations


def clips_without_videos(paths: Iterable[PathLike], columns: ColumnMap) -> list[Clip]:
    """The clips that files of captions list. No video is looked for."""
    return gather([CaptionFile(location, read_lines(location, columns)) for location in caption_locations(paths)])


def gather(files: Sequence[CaptionFile]) -> list[Clip]:
    """The clips of these files, in the order of their first lines.

    Raises InputError for a clip in two splits, an id given to two videos, and a name that fits two videos.
    """
    gathered = _Gathered()
    for file, file_split in zip(files, _splits_in_file_names(files)):
        shared_ids = _ids_of_several_spans(file.lines)
        videos = _videos_by_name(file)
        for line in file.lines:
            video = videos.get(line.name)
            try:
                clip = _clip_of(line, file, video, line.id in shared_ids)
                if file_split and not clip.split:
                    clip = clip.with_made_up_split(file_split)
                gathered.add(clip, is_found=video is not None)
            except InputError as error:
                raise InputError(f"{line.where}: {error}") from error
    return gathered.clips()


def _videos_by_name(file: CaptionFile) -> dict[str, Video]:
    """The video of each name that has one.

    A name may fit a video that has been moved or converted. But a file that lists `mon/clip.mp4` and `tue/clip.mp4`
    means two videos, so one video keeps only those of such names that agree with its own path.
    """
    if file.find is None:
        return {}
    names_of: dict[Video, dict[str, None]] = defaultdict(dict)
    for line in file.lines:
        try:
            if video := file.find(line.name):
                names_of[video][line.name] = None
        except InputError as error:
            raise InputError(f"{line.where}: {error}") from error
    videos = {}
    for video, names in names_of.items():
        longest = max(names, key=len)
        is_contested = any(are_different_files(longest, name) for name in names if name != longest)
        for name in names:
            if not (is_contested and are_different_files(name, str(pure_path(video.location)))):
                videos[name] = video
    return videos


def _splits_in_file_names(files: Sequence[CaptionFile]) -> list[str | None]:
    """`train.csv` beside `test.csv` says what each holds. One file's name alone does not, unless a dataset's."""
    names = [
        None if suffix(file.location) in SUBTITLES else split_in_name(pure_path(file.location).name) for file in files
    ]
    if len(set(names) - {None}) > 1:
        return names
    return [name if file.lines and file.lines[0].split_in_file_name else None for name, file in zip(names, files)]


def _ids_of_several_spans(lines: list[Line]) -> set[str]:
    """An id that comes with several spans of one video is the video's, not a clip's."""
    spans = defaultdict(set)
    videos = defaultdict(set)
    for line in lines:
        if line.id:
            spans[line.id].add((line.start, line.end))
            videos[line.id].add(line.video)
    return {line_id for line_id in spans if len(spans[line_id]) > 1 and len(videos[line_id]) == 1}


def _clip_of(line: Line, file: CaptionFile, video: Video | None, id_is_shared: bool) -> Clip:
    name = video.name if video else without_float_ending(plain_name(line.name))
    own_id = name + seconds_label(line.start, line.end)
    states_id = line.id and not id_is_shared and (line.video or not video)
    clip_id = line.id if line.id and states_id else own_id

    location = video.location if video else None
    # Features of a whole video are found by the video's name, which a span with an id of its own would lose.
    keeps_name = line.video and line.has_span and clip_id != own_id
    if location is None and (file.find or keeps_name):
        location = absolute(line.name, file.folder)
    clip = Clip(
        clip_id,
        location,
        line.split,
        tuple(caption.strip() for caption in line.captions),
        line.start,
        line.end,
        line.audio and absolute(line.audio, file.folder),
        line.audio_start,
        line.audio_end,
        given_label=line.label,
        made_up=DerivedNames(id=clip_id) if clip_id == own_id else NOTHING_MADE_UP,
    )
    return line.with_mark_of_split(clip)


class _Gathered:
    """Joins the clips of single lines into one for each id."""

    def __init__(self) -> None:
        self._clips: dict[tuple[str, str | None], Clip] = {}
        self._captions: dict[tuple[str, str | None], list[str]] = defaultdict(list)

    def add(self, new: Clip, is_found: bool) -> None:
        # Two folders can each lack a video of one name. Those are two clips, whose made-up ids get longer later.
        place = None
        if new.video and new.made_up.id:
            place = new.video if is_found else folder_of(new.video)
        key = (new.id, place)
        old = self._clips.setdefault(key, new)
        if old.split_rank == new.split_rank and old.split != new.split:
            raise InputError(f"clip {new.id!r} is in two splits, {old.split} and {new.split}.")
        if old.span() != new.span() and not new.made_up.id:
            raise InputError(f"the id {new.id!r} is given to two different videos or spans.")
        if new.split_rank > old.split_rank:
            self._clips[key] = new
        self._captions[key] += new.captions

    def clips(self) -> list[Clip]:
        return [dataclasses.replace(clip, captions=tuple(self._captions[key])) for key, clip in self._clips.items()]
