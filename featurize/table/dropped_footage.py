"""Tell whether a clip shows anything that a person has dropped.

A manifest's line is one span of a video, and cannot leave out a shot in its middle. So whatever lists a store's clips
for use elsewhere leaves out those that have a dropped shot.
"""

import logging
import math

from featurize.clip import Clip
from featurize.errors import counted, some
from featurize.store.decisions import Decisions, Shot, whole_id_of
from featurize.store.store import Store

log = logging.getLogger(__name__)


class DroppedFootage:
    """Of the clips that had decisions when this was made."""

    def __init__(self, store: Store, decisions: Decisions) -> None:
        self._store = store
        self._decisions = decisions
        self._decided_ids = set(decisions.ids)
        self._shots_feature = next(iter(store.features_with_role("shots")), None) if self._decided_ids else None

    def is_in(self, clip: Clip) -> bool:
        """For a stored clip or a part of one: whether it is dropped, or has the footage of a shot that is."""
        if not self._may_have_decisions(clip.id):
            return False
        if self._decisions.of(clip.id).verdict == "drop":
            return True
        span = Shot(clip.start or 0, clip.end or math.inf)
        whole = self._store.manifest.get(whole_id_of(clip), clip)  # which may itself be a shot, stored as a clip
        for clip_id in self._decided_ids & {clip.id, whole.id, whole_id_of(whole)}:
            for shot in self._shots_of(clip_id) or [span]:
                if span.has_footage_of(shot) and self._decisions.of(clip_id, *shot).verdict == "drop":
                    return True
        return False

    def without(self, clips: list[Clip]) -> list[Clip]:
        """The clips that have none. A warning names the others."""
        left_out = {clip.id for clip in clips if self.is_in(clip)}
        if left_out:
            log.warning(
                "Left out %s with footage that a person has dropped: %s. `per='shot'` gives the shots that are left.",
                counted(len(left_out), "clip"),
                some(sorted(left_out)),
            )
        return [clip for clip in clips if clip.id not in left_out]

    def _may_have_decisions(self, clip_id: str) -> bool:
        """A part's id is its clip's with `_START_END` added. So most clips are ruled out without a look-up."""
        return any(clip_id.rsplit("_", 2 * labels)[0] in self._decided_ids for labels in range(3))

    def _shots_of(self, clip_id: str) -> list[Shot]:
        """As they are now, so that a drop which was taken back after they were found anew does not count."""
        clip = self._store.manifest.get(clip_id)
        record = self._store.record(self._shots_feature, clip_id) if self._shots_feature else None
        if clip is None or record is None:
            return []
        return [Shot(*span) for span in (record.times + (clip.start or 0)).tolist()]
