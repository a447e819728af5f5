"""The rule by which a store's splits meet those of arriving clips.

A split that the user stated outranks one that was derived, from a folder's name or from a shot's video. Both outrank a
random one. No split replaces one of a higher rank, and a split that was not stated follows its video.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from featurize.clip import SPLITS, Clip, SplitRank, seconds_label
from featurize.files.locations import is_numbered, may_be_any_file
from featurize.redaction import without_secrets


def with_better_split(new: Clip, old: Clip) -> Clip:
    """The later of two lines about one clip, with the split that counts. A random split replaces none."""
    needed_rank = max(old.split_rank, SplitRank.DERIVED)
    return new if old.split is None or new.split_rank >= needed_rank else new.with_split_of(old)


def followers(arriving: Iterable[Clip], stored: Mapping[str, Clip]) -> dict[str, Clip]:
    """By id, the arriving and stored clips that must take another clip's split to be on their video's side, with it.

    `arriving` has been through `with_better_split`. `stored` need hold only their relatives, in the store's order.
    """
    new = {clip.id: clip for clip in arriving}
    clips = {**stored, **new}
    if not any(clip.split_rank in (SplitRank.RANDOM, SplitRank.DERIVED) for clip in clips.values()):
        return {}

    def precedence(clip: Clip) -> tuple[int, bool]:
        # The first random split stays. Of the others, the latest counts.
        is_preferred = clip.id in stored if clip.split_rank == SplitRank.RANDOM else clip.id in new
        return clip.split_rank, is_preferred

    moved = {}
    for family in _by_video(clips):
        if len({clip.split for clip in family}) == 1 or not any(clip.id in new for clip in family):
            continue
        lowest = min(map(precedence, family))
        leaders = [(precedence(clip), clip) for clip in family if precedence(clip) > lowest]
        for clip in family:
            if clip.split_rank == SplitRank.STATED:
                continue
            own = precedence(clip)
            leader = _leader_of(clip, [(order, other) for order, other in leaders if order > own])
            if leader and leader.split != clip.split:
                moved[clip.id] = clip.with_split_of(leader).with_inherited_split()
    return moved


def _by_video(clips: Mapping[str, Clip]) -> Iterable[list[Clip]]:
    """The clips that have a split. A span's id names its video too, which may have moved, or have no path."""
    families = defaultdict(list)
    for clip in clips.values():
        if clip.split:
            whole = clips.get(clip.id.removesuffix(seconds_label(clip.start, clip.end)), clip)
            video = whole.video or clip.video
            is_one_file = video and not (may_be_any_file(video) or is_numbered(clip.id))
            families[without_secrets(video) if video and is_one_file else whole.id].append(clip)
    return families.values()


def _leader_of(clip: Clip, candidates: list[tuple[tuple[int, bool], Clip]]) -> Clip | None:
    """Spans that the user has put on different sides stay there, so a derived split follows only a clip that holds it.

    Where the candidates disagree, the one that shares most time with the clip leads, and then the one held out most.
    """
    if clip.split_rank != SplitRank.RANDOM:
        candidates = [(order, other) for order, other in candidates if _holds(other, clip)]

    def strength(candidate: tuple[tuple[int, bool], Clip]) -> tuple[object, ...]:
        order, other = candidate
        return order, _shared_seconds(clip, other), SPLITS.index(other.split or "")

    return max(candidates, key=strength)[1] if candidates else None


def _holds(outer: Clip, inner: Clip) -> bool:
    return (outer.start or 0) <= (inner.start or 0) and (inner.end or math.inf) <= (outer.end or math.inf)


def _shared_seconds(first: Clip, second: Clip) -> float:
    return max(0, min(first.end or math.inf, second.end or math.inf) - max(first.start or 0, second.start or 0))
