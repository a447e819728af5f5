"""Find a store's duplicates, and choose the clip to keep of each group.

Nearness only proposes a pair. A second test, which sees nothing but that pair, must find one clip within the other.
"""

import functools
import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from featurize.clip import SPLITS, Clip
from featurize.engines.threads import cpu_threads
from featurize.errors import counted, some
from featurize.features import ArrayRow, Features
from featurize.files.documents import PathLike
from featurize.files.progress_bar import ProgressBar
from featurize.inputs.annotations.columns import ColumnChoices
from featurize.inputs.manifest_output import ManifestOutput
from featurize.inputs.stored import Subset
from featurize.media.bars import Box
from featurize.retrieval.alignment import align
from featurize.retrieval.choosing import comparable_row_type, picture_features
from featurize.retrieval.findings import Finding, Findings, key_of_footage
from featurize.retrieval.footage import WHOLE_PREVIEW, read_footage, read_preview, time_of_file
from featurize.retrieval.neighbours import nearest_neighbours
from featurize.retrieval.reading import CLIPS_AT_ONCE, read_clips
from featurize.retrieval.same_pictures import (
    Retouching,
    may_be_within,
    outline,
    pictures_are_within,
    retouching,
    sketch,
)
from featurize.retrieval.same_rows import compact, rows_are_within
from featurize.retrieval.vectors import as_vectors, mean_direction
from featurize.store.store import open_store

log = logging.getLogger(__name__)
MIN_CORRELATION = 0.7  # of two clips' mean rows, for the pair to be proposed
MAX_NEIGHBOURS = 32
MAX_NEIGHBOURS_BY_OUTLINE = 4
MIN_SHARE_OF_LENGTH = 0.4  # a shorter part is an excerpt, and no copy
# A copy that lacks less than both of these is whole.
MAX_LACKING_SECONDS = 0.5
MAX_LACKING_SHARE = 0.05
MIN_UNCROPPED_VIEW = 0.96  # of the widest
# Within both of these, no copy has gained bars: of the frame's aspect ratio, and of the picture's share of the frame.
MAX_CHANGE_OF_SHAPE = 1.05
MAX_CHANGE_OF_BOX = 1.5
MIN_SHARE_OF_SIZE = 0.9  # of the largest picture between bars, whose edges are known only roughly
MIN_SHARE_OF_DETAIL = 0.5  # of the sharpest copy's. One with less has been blurred, or enlarged
MIN_LOGO_SHARE = 0.005  # of the frame
MIN_BRIGHTENING_LEVELS = 6  # of 255
MAX_BIT_RATE_OF_RETOUCHING = 1.5  # times the source's, which a brightened copy reaches without being any better
CACHED_VIDEOS = 6
KEPT_FIRST = ("test", "val", "train", None)  # among equal copies, so that the clips which score a model stay the same


@dataclass(frozen=True)
class DuplicateGroup:
    """Two or more clips that show the same footage.

    `ids` is sorted. `splits` holds those that the clips are in: with more than one, a model is scored on what it has
    seen. `keep` is the best copy, which shows all that the others do: of those that are neither trimmed nor cropped,
    one with sound, then the one with the largest picture, then one without added bars, blur or a logo, then the
    least compressed.
    """

    ids: tuple[str, ...]
    splits: tuple[str, ...]
    keep: str


class _Quality(NamedTuple):
    has_sound: bool = False
    size: tuple[int, int] = (1, 1)
    bit_rate: float = 0


@dataclass(eq=False)
class _Candidate:
    """A clip with its compact rows. The rest is known once its video has been read.

    `box` holds its picture between any bars. `sketches` has one of the whole frame, and one of that box.
    """

    clip: Clip
    rows: np.ndarray
    seconds: float
    key: str | None = None  # of its findings
    box: Box = WHOLE_PREVIEW
    outline: np.ndarray | None = None
    detail: float = 0
    sketches: dict[Box, np.ndarray] = field(default_factory=dict)
    quality: _Quality = field(default_factory=_Quality)
    view: float = 1  # how much it shows of the scene, beside the longest clip of its group
    retouching: Retouching = field(default_factory=Retouching)  # beside the same clip


def find_duplicates(
    store: PathLike,
    *,
    feature: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    manifest: PathLike | None = None,
    columns: ColumnChoices | None = None,
    where: str | None = None,
    split: str | None = None,
    limit: int | None = None,
) -> list[DuplicateGroup]:
    """Group the clips that show the same footage, although re-encoded, resized, trimmed, or given bars or a logo.

    `feature` names the picture feature that proposes pairs, by default the one that most clips have. The videos then
    confirm a pair, or its rows where a video is absent. `out` names a manifest to write, of all the store's clips but
    those that a group can spare. Groups that span splits are logged.

    `manifest`, `columns`, `where`, `split` and `limit` choose the clips to compare, as for `copy`. The others are in no
    group, so `out` lists them all.

    Raises InputError where there is no store or no such feature, and where `out` is not an earlier manifest, unless
    `overwrite`. Raises DamagedError for a damaged clip.
    """
    opened = open_store(store)
    output = None
    if out is not None:
        output = ManifestOutput(out, inputs=[opened.location, manifest, opened.manifest], overwrite=overwrite)
    feature = feature or picture_features(opened)[0]
    subset = Subset(manifest, columns, where, None, split, limit)
    chosen = {part.whole.id for part in subset.parts_of(opened)}
    clip_ids = [name for name in opened.current_ids(feature) if name in chosen or subset == Subset(columns=columns)]
    clips = {clip_id: opened.manifest.get(clip_id, Clip(clip_id)) for clip_id in clip_ids}
    read = read_clips(opened, feature, list(clips), functools.partial(opened.read, feature))
    candidates = _candidates(((clips[clip_id], rows) for clip_id, rows in read), comparable_row_type(opened, feature))
    log.info("Comparing %s by %s", counted(len(candidates), "clip"), feature)
    if left_out := sorted(chosen - {candidate.clip.id for candidate in candidates}):
        log.warning("Not compared, for lack of rows of %s: %s", feature, some(left_out))
    groups = _groups(candidates, opened.location)
    if leaks := [group for group in groups if len(group.splits) > 1]:
        count = counted(len(leaks), "group")
        named = some(f"{' = '.join(group.ids)} ({', '.join(group.splits)})" for group in leaks)
        log.warning("Footage is in more than one split, which inflates scores, in %s: %s", count, named)
    if output:
        spare = {clip_id for group in groups for clip_id in group.ids if clip_id != group.keep}
        output.write_clips(clip for clip in opened.clips() if clip.id not in spare)
    return groups


def group_duplicates(clips: Iterable[tuple[Clip, Features]], row_type: ArrayRow, store: str) -> list[DuplicateGroup]:
    """Like `find_duplicates`, for any clips or shots of a store. Each has its rows, with times from its own start."""
    return _groups(_candidates(clips, row_type), store)


def _candidates(clips: Iterable[tuple[Clip, Features]], row_type: ArrayRow) -> list[_Candidate]:
    """Each clip that has rows. Imported clips are often filled up with rows of zeros, which show no footage."""
    candidates = []
    for clip, rows in clips:
        vectors = as_vectors(rows.values, row_type)
        is_footage = vectors.any(1)
        if is_footage.any():
            candidates.append(_Candidate(clip, compact(vectors[is_footage]), float(rows.times[is_footage].max())))
    return candidates


def _groups(candidates: list[_Candidate], store: str) -> list[DuplicateGroup]:
    findings = Findings(store)
    _for_each(functools.partial(_preview, findings), candidates)
    near = defaultdict(set)
    for first, second in _proposals(candidates):
        near[first].add(second)
        near[second].add(first)
    groups = _Grouping(dict(near), findings).groups()
    findings.save()
    return sorted(map(_group_of, groups), key=lambda group: group.ids)


def _for_each(look: Callable[[_Candidate], None], candidates: Collection[_Candidate]) -> None:
    """A few at a time, so that a program which is told to stop has little left to finish."""
    listed = list(candidates)
    with ThreadPoolExecutor(cpu_threads()) as pool, ProgressBar(desc="Looking at clips", total=len(listed)) as progress:
        for start in range(0, len(listed), CLIPS_AT_ONCE):
            for _ in pool.map(look, listed[start : start + CLIPS_AT_ONCE]):
                progress.update()


def _preview(findings: Findings, candidate: _Candidate) -> None:
    def find() -> Finding | None:
        preview = read_preview(candidate.clip)
        return preview and Finding(
            [preview.box, preview.detail], [outline(preview.thumbnails)[None].astype(np.float16)]
        )

    candidate.key = key_of_footage(candidate.clip)
    if candidate.key and (found := findings.get(f"preview {candidate.key}", find)):
        candidate.box = Box(*found.facts[0])
        candidate.detail = found.facts[1]
        candidate.outline = found.vectors[0][0].astype(np.float32)


def _proposals(candidates: list[_Candidate]) -> Iterator[tuple[_Candidate, _Candidate]]:
    """Pairs that are near. A network sees wide bars more than what is between them, so there the outlines count too."""
    means = {candidate: mean_direction(candidate.rows) for candidate in candidates}
    yield from _near_pairs(means, MAX_NEIGHBOURS)
    outlines = {candidate: candidate.outline for candidate in candidates if candidate.outline is not None}
    for first, second in _near_pairs(outlines, MAX_NEIGHBOURS_BY_OUTLINE):
        if first.box != second.box:
            yield first, second


def _near_pairs(vectors: dict[_Candidate, np.ndarray], count: int) -> Iterator[tuple[_Candidate, _Candidate]]:
    if not vectors:
        return
    candidates = list(vectors)
    stacked = np.stack(list(vectors.values()))
    for number, others in enumerate(nearest_neighbours(stacked, min(count + 1, len(stacked)))):
        is_near = (stacked[others] @ stacked[number] >= MIN_CORRELATION) & (others != number)
        for other in others[is_near].tolist():
            yield candidates[number], candidates[other]


class _Grouping:
    """Each clip, the longest first, takes the clips that are within it.

    So no group is a chain of clips that only overlap, of which one could not stand for the rest.
    """

    def __init__(self, near: dict[_Candidate, set[_Candidate]], findings: Findings) -> None:
        self._near = near
        self._findings = findings
        self._footage = functools.lru_cache(CACHED_VIDEOS)(read_footage)

    def groups(self) -> list[list[_Candidate]]:
        _for_each(self._look_at_video, self._near)
        if unseen := sorted(candidate.clip.id for candidate in self._near if not candidate.sketches):
            log.info("Compared by their rows alone, since no video can be read: %s", some(unseen, 3))
        free = set(self._near)
        groups = []
        longest_first = sorted(free, key=lambda each: (-each.seconds, -len(each.rows), each.clip.id))
        for whole in ProgressBar(longest_first, "Looking for parts"):
            if whole in free:
                free.remove(whole)
                parts = self._parts_of(whole, free)
                free.difference_update(parts)
                if parts:
                    groups.append([whole, *parts])
        return groups

    def _look_at_video(self, candidate: _Candidate) -> None:
        def find(box: Box) -> Finding | None:
            footage = self._footage(candidate.clip, box)
            if footage is None:
                return None
            return Finding([footage.seconds, footage.has_sound, footage.size, footage.bit_rate], [sketch(footage)])

        if candidate.outline is None:
            return
        for box in dict.fromkeys([WHOLE_PREVIEW, candidate.box]):
            if found := self._findings.get(f"sketch {candidate.key} {box}", functools.partial(find, box)):
                candidate.seconds, has_sound, size, bit_rate = found.facts
                candidate.quality = _Quality(has_sound, size, bit_rate)
                (candidate.sketches[box],) = found.vectors

    def _parts_of(self, whole: _Candidate, free: set[_Candidate]) -> list[_Candidate]:
        """The neighbours of a copy are tried too, since a clip may have more copies than MAX_NEIGHBOURS."""
        parts = []
        waiting = self._near[whole] & free
        tried = set()
        while waiting:
            candidate = waiting.pop()
            tried.add(candidate)
            if self._is_within(candidate, whole):
                parts.append(candidate)
                waiting |= (self._near[candidate] & free) - tried
        return parts

    def _is_within(self, part: _Candidate, whole: _Candidate) -> bool:
        if part.seconds < MIN_SHARE_OF_LENGTH * whole.seconds:
            return False
        if not (part.sketches and whole.sketches):
            return rows_are_within(part.rows, whole.rows)
        # A dark scene may pass for a bar in one copy alone, so each is also tried as it is.
        boxes = itertools.product(reversed(part.sketches), reversed(whole.sketches))
        return any(self._box_is_within(part, part_box, whole, whole_box) for part_box, whole_box in boxes)

    def _box_is_within(self, part: _Candidate, part_box: Box, whole: _Candidate, whole_box: Box) -> bool:
        if not may_be_within(part.sketches[part_box], whole.sketches[whole_box]):
            return False
        key = f"pair {part.key} {part_box} {whole.key} {whole_box}"
        found = self._findings.get(key, lambda: self._compare(part.clip, part_box, whole.clip, whole_box))
        if found is None or found.facts is None:
            return False
        part.view = found.facts[0]
        part.retouching = Retouching(*found.facts[1])
        return True

    def _compare(self, part: Clip, part_box: Box, whole: Clip, whole_box: Box) -> Finding | None:
        """Its facts are the part's view and retouching, if it is within the whole."""
        whole_footage = self._footage(whole, whole_box)
        part_footage = self._footage(part, part_box)
        if part_footage is None or whole_footage is None:
            return None
        place = align(part_footage, whole_footage)
        if place is None or not pictures_are_within(part_footage, whole_footage, place):
            return Finding(None)
        return Finding([place.view, retouching(part_footage, whole_footage, place)])


def _group_of(members: list[_Candidate]) -> DuplicateGroup:
    ids = tuple(sorted(member.clip.id for member in members))
    splits = tuple(split for split in SPLITS if any(member.clip.split == split for member in members))
    return DuplicateGroup(ids, splits, _best_copy(members).clip.id)


def _best_copy(members: list[_Candidate]) -> _Candidate:
    longest = max(member.seconds for member in members)
    enough = longest - min(MAX_LACKING_SECONDS, MAX_LACKING_SHARE * longest)
    whole_copies = sorted((member for member in members if member.seconds >= enough), key=lambda each: each.clip.id)
    widest = max(member.view for member in whole_copies)
    uncropped = [member for member in whole_copies if member.view >= MIN_UNCROPPED_VIEW * widest]
    with_sound = [member for member in uncropped if member.quality.has_sound] or uncropped
    large = _largest(with_sound)
    sharpest = max(member.detail for member in large)
    sharp = [member for member in large if member.detail >= MIN_SHARE_OF_DETAIL * sharpest]
    least_covered = min(member.retouching.covered for member in sharp)
    without_logo = [member for member in sharp if member.retouching.covered < least_covered + MIN_LOGO_SHARE]
    return _least_compressed(without_logo)


def _largest(copies: list[_Candidate]) -> list[_Candidate]:
    """Those with the largest frames. Where some have gained bars, which is no gain, those with the largest picture."""
    shapes = [copy.quality.size[0] / copy.quality.size[1] for copy in copies]
    boxes = [copy.box.pixels for copy in copies]
    if max(shapes) > MAX_CHANGE_OF_SHAPE * min(shapes) or max(boxes) > MAX_CHANGE_OF_BOX * min(boxes):
        pictures = [math.prod(copy.quality.size) * copy.box.pixels for copy in copies]
        copies = [copy for copy, pixels in zip(copies, pictures) if pixels >= MIN_SHARE_OF_SIZE * max(pictures)]
        fullest = max(copy.box.pixels for copy in copies)
        copies = [copy for copy in copies if copy.box.pixels >= MIN_SHARE_OF_SIZE * fullest]
    largest = max(math.prod(copy.quality.size) for copy in copies)
    return [copy for copy in copies if math.prod(copy.quality.size) == largest]


def _least_compressed(copies: list[_Candidate]) -> _Candidate:
    """The one with the highest bit rate, unless it seems to be a brightened or darkened copy of another.

    The pictures cannot tell which of those two came first, so the older file is taken for the source.
    """

    def merit(copy: _Candidate) -> tuple[object, ...]:
        """Among equal files, a copy's name is usually the longer."""
        return copy.quality.bit_rate, copy.seconds, -KEPT_FIRST.index(copy.clip.split), -len(copy.clip.id)

    best_first = sorted(copies, key=merit, reverse=True)
    enough = best_first[0].quality.bit_rate / MAX_BIT_RATE_OF_RETOUCHING
    rivals = [copy for copy in best_first if copy.quality.bit_rate >= enough]
    oldest = min(rivals, key=lambda copy: time_of_file(copy.clip))
    brightness = oldest.retouching.brightness
    return next(copy for copy in best_first if abs(copy.retouching.brightness - brightness) < MIN_BRIGHTENING_LEVELS)
