"""Decide which array is for which clip: by the clip's id, or by the path of its video."""

import functools
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from featurize.clip import SPLIT_NAMES, Clip, seconds_label
from featurize.errors import InputError, counted, some
from featurize.files.locations import is_url, pure_path, size_of
from featurize.inputs.datasets.entry import cut_or_uncut
from featurize.inputs.names import plain_name
from featurize.store.names import escape, unescape

log = logging.getLogger(__name__)
SENTENCE_NUMBER = re.compile(r"(_val2)?_\d+$")  # what ActivityNet Captions adds to a video's name
# How an array's name can fit a clip, best first.
EXACT_ID = 0
ID_IN_FOLDER = 1
VIDEO_NAME = 2

Seconds = tuple[float | None, float | None]


class Match(NamedTuple):
    """A clip's array. `span` is the part to cut, if the array is of the whole video and the clip is not."""

    name: str
    span: Seconds | None = None


class _Claim(NamedTuple):
    """A clip that an array of some file name could be for."""

    clip: Clip
    fit: int
    span: Seconds | None


class _Offer(NamedTuple):
    """An array for a clip. The smallest one wins."""

    fit: int
    distance: int  # lower where the name is the id to the letter, or more of its folders are the video's
    match: Match


def match_arrays(names: Iterable[str], clips: Sequence[Clip], folder: Path) -> dict[str, Match]:
    """The array of each clip that has one, by the clip's id. The arrays' names start from `folder`.

    `id.avi`, `train/id` and an escaped id all mean `id`. Among videos of one name, the array's folders decide.
    Raises InputError if they do not, and if two arrays fit one clip equally well.
    """
    by_id = {clip.id: clip for clip in clips}
    by_escaped_id = {escape(clip.id): clip for clip in clips}
    claims = _claims_by_file_name(clips)
    offers: dict[str, list[_Offer]] = defaultdict(list)
    in_other_folders = []
    for name in names:
        path = PurePosixPath(plain_name(own_id(name)))
        named = by_id.get(name) or by_escaped_id.get(name) or by_id.get(str(path))
        owner, shared = _owner(name, PurePosixPath(folder / path), claims.get(path.name), named)
        if named and not (shared and _is_of_another_video(named, owner)):
            has_extension = name not in (named.id, escape(named.id))
            offers[named.id].append(_Offer(EXACT_ID, int(has_extension), Match(name)))
        elif owner and not shared and _is_in_telling_folder(path, owner[0].clip):
            if _has_own_video(path, owner[0].clip):
                continue
            in_other_folders.append(name)
        for claim in owner:
            offers[claim.clip.id].append(_Offer(claim.fit, -shared, Match(name, claim.span)))
    matches = {clip_id: _best(clip_id, offered) for clip_id, offered in offers.items()}
    _warn_of_other_folders(in_other_folders, matches)
    return matches


def own_id(name: str) -> str:
    """The id that an array's name spells, if it is an escaped one."""
    try:
        return unescape(name) if escape(unescape(name)) == name else name
    except UnicodeError:
        return name


class _Namesakes:
    """The videos of one file name, each with the claims of its clips. Clips without a video are under ""."""

    def __init__(self) -> None:
        self.claims: dict[str, list[_Claim]] = defaultdict(list)

    @functools.cached_property
    def _by_folders(self) -> dict[tuple[str, ...], list[str]]:
        """The videos whose paths end with these folders."""
        found = defaultdict(list)
        for video in filter(None, self.claims):
            folders = pure_path(video).parent.parts
            for depth in range(1, len(folders) + 1):
                found[folders[-depth:]].append(video)
        return dict(found)

    def closest(self, array: PurePosixPath) -> tuple[Collection[str], int]:
        """The videos that have the most folders in common with the array, from the file upwards, and how many."""
        folders = array.parent.parts
        for depth in range(len(folders), 0, -1):
            if videos := self._by_folders.get(folders[-depth:]):
                return videos, depth
        return self.claims.keys(), 0


def _claims_by_file_name(clips: Iterable[Clip]) -> dict[str, _Namesakes]:
    """For each file name, the clips that it may mean."""
    by_file_name: dict[str, _Namesakes] = defaultdict(_Namesakes)
    for clip in clips:
        for file_name, claim in _claims_of(clip):
            by_file_name[file_name].claims[clip.video or ""].append(claim)
    return by_file_name


def _claims_of(clip: Clip) -> Iterator[tuple[str, _Claim]]:
    yield clip.id, _Claim(clip, ID_IN_FOLDER, None)
    label = seconds_label(clip.start, clip.end)
    span = (clip.start, clip.end) if label else None
    if clip.video:
        yield plain_name(pure_path(clip.video).name), _Claim(clip, VIDEO_NAME, span)
    if span:
        video_name = clip.id.removesuffix(label) if clip.id.endswith(label) else SENTENCE_NUMBER.sub("", clip.id)
        if not clip.video or video_name.startswith("v_"):
            for name in {video_name, video_name.removeprefix("v_")}:
                yield name, _Claim(clip, VIDEO_NAME, span)
    elif not clip.video:
        for uncut in cut_or_uncut(clip.id)[1:]:
            yield uncut.location, _Claim(clip, VIDEO_NAME, (uncut.start, uncut.end))


def _owner(name: str, array: PurePosixPath, videos: _Namesakes | None, named: Clip | None) -> tuple[list[_Claim], int]:
    """The claims of the one video that the array is of, and how many folders the two share."""
    if videos is None:
        return [], 0
    closest, shared = videos.closest(array)
    if len(closest) == 1:
        return videos.claims[next(iter(closest))], shared
    if named:
        return videos.claims.get(named.video or "", []), 0  # the id settles the tie
    ids = some(videos.claims[video][0].clip.id for video in closest)
    raise InputError(f"The array {name!r} could be for any of the clips {ids}. Name it by its clip's id.")


def _is_of_another_video(clip: Clip, claims: list[_Claim]) -> bool:
    return clip.video is not None and all(claim.clip.video != clip.video for claim in claims)


def _is_in_telling_folder(array: PurePosixPath, clip: Clip) -> bool:
    """A folder that is not a split's may mean another video of the same name."""
    return bool(clip.video and array.parent.name) and array.parent.name.lower() not in SPLIT_NAMES


def _has_own_video(array: PurePosixPath, clip: Clip) -> bool:
    """Whether `tue/clip.mp4` is there for the array `tue/clip`, next to the folder of the clip's `mon/clip.mp4`."""
    video = Path(clip.video or "")
    places = (folder / array.parent.name / video.name for folder in video.parents[:2])
    return not is_url(clip.video or "") and any(size_of(str(place)) is not None for place in places)


def _best(clip_id: str, offers: list[_Offer]) -> Match:
    best = min(offers, key=lambda offer: (offer.fit, offer.distance))
    for offer in offers:
        if (offer.fit, offer.distance) == (best.fit, best.distance) and offer.match.name != best.match.name:
            raise InputError(f"The arrays {best.match.name!r} and {offer.match.name!r} are both for clip {clip_id!r}.")
    return best.match


def _warn_of_other_folders(names: list[str], matches: dict[str, Match]) -> None:
    used = {match.name for match in matches.values()}
    doubtful = [name for name in names if name in used]
    if doubtful:
        log.warning(
            "Matched by file name alone, though the video is in a folder of another name: %s (%s)",
            counted(len(doubtful), "array"),
            some(doubtful, 3),
        )
