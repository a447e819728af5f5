"""From a query's channels to its hits: rank the clips, then look for moments in as few of them as will do."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featurize.clip import Clip, part_of
from featurize.errors import InputError
from featurize.recipe import IMPORTED
from featurize.retrieval.channels import SEEN, Channel
from featurize.retrieval.hits import Hit, Reason
from featurize.retrieval.moments import Evidence, Moment, Seconds, Track, find_moments
from featurize.retrieval.ranking import Ranker
from featurize.retrieval.snapshot import Narrowing, Snapshot
from featurize.store.staleness import replaced_ids
from featurize.table.clip_table import Per
from featurize.table.dropped_footage import DroppedFootage
from featurize.traits import traits_of

DEFAULT_TOP = 10
DECIMALS = 4  # of a score
ROUNDING = 1e-3  # by which a clip's score and that of its best moment may differ


@dataclass(frozen=True)
class Wish:
    """Which hits are wanted. See `Searcher.search`."""

    top: int = DEFAULT_TOP
    per_video: int = 1
    where: str | None = None
    per: Per | None = None
    with_dropped: bool = False

    def __post_init__(self) -> None:
        for name, number in (("top", self.top), ("per_video", self.per_video)):
            if number < 1:
                raise InputError(f"`{name}=` needs a number of at least 1, not {number}.")


class Finder:
    """Answers one query."""

    def __init__(
        self, snapshot: Snapshot, ranker: Ranker, channels: Sequence[Channel], wish: Wish, narrowing: Narrowing | None
    ) -> None:
        self._snapshot = snapshot
        self._store = snapshot.store
        self._ranker = ranker
        self._channels = [channel for channel in channels if channel.index.ids]
        self._wish = wish
        self._narrowing = narrowing
        self._dropped = None if wish.with_dropped else DroppedFootage(snapshot.store, snapshot.decisions)
        self._hits_by_clip: dict[str, list[Hit]] = {}

    def hits(self) -> list[Hit]:
        """Those whose videos have not changed since their extraction. Only the videos of hits are looked at."""
        if not self._channels:
            return []
        is_wanted = self._ranker.mask(self._narrowing.ids if self._narrowing else None)
        checked: set[str] = set()
        while True:
            hits = self._best_hits(is_wanted)
            unchecked = [hit for hit in hits if hit.id not in checked]
            checked.update(hit.id for hit in unchecked)
            replaced = set()
            for feature in {hit.feature for hit in unchecked}:
                replaced.update(
                    replaced_ids(self._store, feature, {hit.id for hit in unchecked if hit.feature == feature})
                )
            if not replaced:
                return hits
            is_wanted &= ~self._ranker.mask(replaced)

    def _best_hits(self, is_wanted: np.ndarray) -> list[Hit]:
        top = self._wish.top
        count = 2 * top
        while True:
            hits: list[Hit] = []
            ranked = self._ranker.rank(self._channels, count, is_wanted)
            for clip_id, best_score in ranked:
                if len(hits) == top and hits[-1].score >= best_score - ROUNDING:
                    return hits
                hits = sorted(hits + self._hits_in(clip_id), key=lambda hit: -hit.score)[:top]
            if len(ranked) < count:
                return hits
            count *= 4

    def _hits_in(self, clip_id: str) -> list[Hit]:
        if clip_id not in self._hits_by_clip:
            clip = self._store.manifest.get(clip_id, Clip(clip_id))
            shots = self._snapshot.shots(clip_id)
            refused = self._narrowing.refused_shots(clip_id) if self._narrowing else set()
            is_wanted = functools.partial(self._is_wanted, clip, refused)
            moments = []
            if len(shots) or is_wanted(None):
                moments = find_moments(self._tracks(clip_id), shots, self._wish.per_video, is_wanted)
            hits = [self._hit(clip, moment) for moment in moments]
            self._hits_by_clip[clip_id] = [hit for hit in hits if not self._has_dropped_footage(hit)]
        return self._hits_by_clip[clip_id]

    def _has_dropped_footage(self, hit: Hit) -> bool:
        """A hit that is no shot, such as one by the caption of a whole clip, may run over a shot that is dropped."""
        return bool(self._dropped and hit.clip and self._dropped.is_in(hit.clip))

    def _is_wanted(self, clip: Clip, refused: set[Seconds | None], shot: Seconds | None) -> bool:
        """`shot` is None for a row that lies in none."""
        decisions = self._snapshot.decisions
        if shot is None:
            return self._wish.with_dropped or decisions.of_clip(clip).verdict != "drop"
        if shot in refused:
            return False
        offset = clip.start or 0
        return self._wish.with_dropped or decisions.of(clip.id, offset + shot[0], offset + shot[1]).verdict != "drop"

    def _tracks(self, clip_id: str) -> list[Track]:
        tracks = []
        for channel in self._channels:
            rows = channel.index.rows_of(clip_id)
            if len(rows):
                traits = traits_of(self._store.written_recipe(channel.feature))
                is_about_all = len(rows) == 1 and traits.role == "caption"
                is_located = not is_about_all and self._is_timed(channel.feature, clip_id)
                tracks.append(Track(channel, rows, traits.row_moment, is_located))
        return tracks

    def _is_timed(self, feature: str, clip_id: str) -> bool:
        if self._store.written_recipe(feature).extractor != IMPORTED:
            return True
        record = self._store.record(feature, clip_id)
        return record is not None and record.timed

    def _hit(self, clip: Clip, moment: Moment) -> Hit:
        why = self._reasons(clip.id, moment)
        text = next((reason.text for reason in why if reason.text is not None), None)
        hit = Hit(clip.id, round(moment.score, DECIMALS), *moment.span, why[0].feature, text, clip.video, why=why)
        if self._is_timed(moment.lead.track.channel.feature, clip.id):
            part = part_of(clip, *moment.span)
            hit = dataclasses.replace(hit, video_start=part.start, video_end=part.end)
        else:
            part = clip
        if len(self._snapshot.shots(clip.id)):
            captions = self._snapshot.decisions.of(clip.id, hit.video_start, hit.video_end).captions
        else:  # so a person has corrected those of the whole clip
            captions = self._snapshot.decisions.of_clip(clip).captions
        return dataclasses.replace(hit, clip=part if captions is None else dataclasses.replace(part, captions=captions))

    def _reasons(self, clip_id: str, moment: Moment) -> tuple[Reason, ...]:
        """The best of each kind: that of the row which placed the moment, and the others that speak for it."""
        best = {moment.lead.track.channel.kind: moment.lead}
        for evidence in sorted(moment.evidence, key=lambda each: -each.score):
            if evidence.score > 0:
                best.setdefault(evidence.track.channel.kind, evidence)
        return tuple(self._reason(clip_id, evidence) for evidence in best.values())

    def _reason(self, clip_id: str, evidence: Evidence) -> Reason:
        channel = evidence.track.channel
        start, end = evidence.track.times[evidence.row].tolist()
        text = None if channel.kind in SEEN else self._text(channel, clip_id, evidence)
        return Reason(channel.kind, channel.feature, round(evidence.score, DECIMALS), start, end, text)

    def _text(self, channel: Channel, clip_id: str, evidence: Evidence) -> str | None:
        """An embedding has the number of the line that it was made from, unless that feature has been removed."""
        if channel.kind == "words":
            return str(channel.index.values(evidence.track.rows[[evidence.row]])[0])
        for upstream in self._store.written_recipe(channel.feature).upstream:
            if self._store.has(upstream, clip_id):
                lines = self._store.read(upstream, clip_id).values
                if len(lines) == len(evidence.track.rows) and isinstance(lines[evidence.row], str):
                    return lines[evidence.row]
        return None
