"""Decide which array is for which clip: by the clip's id, or by the path of its video."""

import array
import functools
import logging
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from featurize.clip import SPLIT_NAMES, Clip, seconds_label
from featurize.errors import InputError, counted, some
from featurize.files.locations import is_url, name_of, pure_path, size_of, stem_of
from featurize.inputs.clip_list import ClipList, in_batches, linked
from featurize.inputs.datasets.entry import cut_or_uncut
from featurize.inputs.names import plain_name
from featurize.store.manifest_view import Manifest
from featurize.store.names import SHORTENED, escape, unescape

log = logging.getLogger(__name__)
SENTENCE_NUMBER = re.compile(r"(_val2)?_\d+$")  # what ActivityNet Captions adds to a video's name
MAX_LOOKED_UP = 100  # for more arrays, all of the store's clips are gone through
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


class Matches:
    """The array of each clip in a list. `numbers` has its place among `names`, or -1 for a clip without one."""

    def __init__(self, names: list[str], clip_count: int) -> None:
        self.names = names
        self.numbers = np.full(clip_count, -1)
        self.spans = np.full((clip_count, 2), np.nan)  # see `Match`

    def __bool__(self) -> bool:
        return bool((self.numbers >= 0).any())

    @property
    def is_cut(self) -> np.ndarray:
        """For each clip, whether it is a span of its array."""
        return np.asarray(~np.isnan(self.spans).all(axis=1))

    def at(self, rows: np.ndarray) -> list[Match]:
        """Those of these clips, which all have one."""
        matches = [Match(self.names[number]) for number in self.numbers[rows].tolist()]
        for place in np.flatnonzero(~np.isnan(self.spans[rows]).all(axis=1)).tolist():
            start, end = (None if math.isnan(second) else second for second in self.spans[rows[place]].tolist())
            matches[place] = Match(matches[place].name, (start, end))
        return matches

    def unused(self) -> np.ndarray:
        """The numbers of the arrays that are for no clip."""
        return np.setdiff1d(np.arange(len(self.names)), self.numbers)


def match_arrays(names: list[str], clips: ClipList, folder: Path) -> Matches:
    """The array of each clip that has one. The arrays' names start from `folder`.

    `id.avi`, `train/id` and an escaped id all mean `id`. Among videos of one name, the array's folders decide.
    Raises InputError if they do not, and if two arrays fit one clip equally well.
    """
    matches = Matches(names, len(clips))
    if not (clips and names):
        return matches
    groups, own_names = _groups(names, clips)
    clip_groups, array_groups = np.split(groups, [len(clips)])
    clip_counts = np.bincount(clip_groups, minlength=len(groups))
    array_counts = np.bincount(array_groups, minlength=len(groups))

    # Most clips have one array, which bears their name and has no other claim on it. A group's label is its clip's row.
    alone = np.flatnonzero((clip_counts[array_groups] == 1) & (array_counts[array_groups] == 1))
    name_hashes = np.fromiter(map(hash, names), np.int64, len(names))
    plain = alone[(own_names[array_groups[alone]] == name_hashes[alone, None]).any(axis=1)]
    matches.numbers[array_groups[plain]] = plain
    is_open = (clip_counts > 0) & (array_counts > 0)
    is_open[array_groups[plain]] = False

    doubtful = []
    for rows in in_batches(np.flatnonzero(is_open[groups]), groups):
        clip_rows = rows[rows < len(clips)]
        numbers = {names[number]: number for number in (rows[rows >= len(clips)] - len(clips)).tolist()}
        batch = clips.at(clip_rows)
        found, in_other_folders = _match_batch(numbers, batch, folder)
        doubtful += in_other_folders
        for row, clip in zip(clip_rows.tolist(), batch):
            if match := found.get(clip.id):
                matches.numbers[row] = numbers[match.name]
                matches.spans[row] = match.span or (None, None)
    _warn_of_other_folders(doubtful)
    return matches


def _groups(names: list[str], clips: ClipList) -> tuple[np.ndarray, np.ndarray]:
    """A label for each clip and then each array, which it shares with all that may compete with it or be matched to it.

    Also, for each clip, the hashes of three names that mean the whole of it.
    """
    keys = array.array("q")
    rows = array.array("q")
    own_names = array.array("q")
    for row, clip in enumerate(clips):
        escaped = escape(clip.id)
        claims = _claims_of(clip)
        own_names.extend(map(hash, (clip.id, escaped, claims[1][0] if clip.video and not claims[1][2] else clip.id)))
        for name in {escaped, clip.id.rpartition("/")[2], *(claim[0] for claim in claims)}:
            keys.append(hash(name))
            rows.append(row)
    for row, name in enumerate(names, len(clips)):
        for key in {name, file_name_of(name)}:
            keys.append(hash(key))
            rows.append(row)
    groups = linked(np.array(rows), np.array(keys), len(clips) + len(names))
    return groups, np.array(own_names).reshape(-1, 3)


def file_name_of(name: str) -> str:
    """The name of the video that an array may be of, without its folders and extension."""
    return plain_name(own_id(name)).rpartition("/")[2]


def stored_candidates(names: list[str], manifest: Manifest) -> Iterable[Clip]:
    """Among these are all the store's clips that the arrays may be for. For a few arrays, they are few."""
    if len(names) > MAX_LOOKED_UP:
        return manifest.values()
    file_names = set(map(file_name_of, names))
    ids = {*names, *map(own_id, names), *(plain_name(own_id(name)) for name in names), *file_names}
    stems = {unicodedata.normalize(form, name) for name in file_names for form in ("NFC", "NFD")}
    found = [*manifest.find(ids).values(), *manifest.having("stem", {*stems, *map(stem_of, stems)})]
    found += manifest.starting_with(f"{prefix}{name}_" for name in file_names for prefix in ("", "v_"))
    found += manifest.having("folded_id", (f"v_{name}".casefold() for name in file_names))
    shortened = (manifest.id_of_shortened(name) for name in names if SHORTENED in name)
    return manifest.find([*(clip.id for clip in found), *filter(None, shortened)]).values()


def _match_batch(names: Iterable[str], clips: Sequence[Clip], folder: Path) -> tuple[dict[str, Match], list[str]]:
    """By the clip's id. Also the arrays that were matched by file name, though they lie in a folder of another name."""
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
    used = {match.name for match in matches.values()}
    return matches, [name for name in in_other_folders if name in used]


def own_id(name: str) -> str:
    """The id that an array's name spells, if it is an escaped one."""
    if "%" not in name:
        return name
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
        for file_name, fit, span in _claims_of(clip):
            by_file_name[file_name].claims[clip.video or ""].append(_Claim(clip, fit, span))
    return by_file_name


def _claims_of(clip: Clip) -> list[tuple[str, int, Seconds | None]]:
    """Each file name that may mean the clip, with its fit and the span to cut. The second is that of its video."""
    claims: list[tuple[str, int, Seconds | None]] = [(clip.id, ID_IN_FOLDER, None)]
    label = seconds_label(clip.start, clip.end)
    span = (clip.start, clip.end) if label else None
    if clip.video:
        claims.append((plain_name(name_of(clip.video)), VIDEO_NAME, span))
    if span:
        video_name = clip.id.removesuffix(label) if clip.id.endswith(label) else SENTENCE_NUMBER.sub("", clip.id)
        if not clip.video or video_name.startswith("v_"):
            claims += [(name, VIDEO_NAME, span) for name in {video_name, video_name.removeprefix("v_")}]
    elif not clip.video and clip.id.count("_") > 1:
        claims += [(uncut.location, VIDEO_NAME, (uncut.start, uncut.end)) for uncut in cut_or_uncut(clip.id)[1:]]
    return claims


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


def _warn_of_other_folders(doubtful: list[str]) -> None:
    if doubtful:
        log.warning(
            "Matched by file name alone, though the video is in a folder of another name: %s (%s)",
            counted(len(doubtful), "array"),
            some(doubtful, 3),
        )
