"""Log what was found for each split."""

import logging
from collections.abc import Mapping

from featurize.clip import SPLITS, Clip
from featurize.errors import counted, some

log = logging.getLogger(__name__)
SHOWN_IDS = 3


def report_splits(listed: list[Clip], chosen: list[Clip], absent: set[str], expected: Mapping[str, int]) -> None:
    """One line for each split. `absent` has the ids without a video, and `expected` a dataset's published sizes."""
    has_captions = any(clip.captions for clip in listed)
    for split in (*SPLITS, None):
        count = sum(clip.split == split for clip in listed)
        if not count and split not in expected:
            continue
        clips = [clip for clip in chosen if clip.split == split]
        facts = [counted(count, "clip")]
        if split is not None and split in expected:
            facts[0] += f" of {expected[split]:,} expected"
        if len(clips) < count:
            facts.append(f"{len(clips):,} chosen")
        if clips and has_captions:
            facts.append(counted(sum(len(clip.captions) for clip in clips), "caption"))
        facts += _lacking("a video", [clip.id for clip in clips if clip.id in absent])
        if has_captions:
            facts += _lacking("a caption", [clip.id for clip in clips if not clip.captions])
        log.info("%s: %s", split or "no split", ", ".join(facts))


def _lacking(what: str, ids: list[str]) -> list[str]:
    return [f"{len(ids):,} without {what} ({some(ids, SHOWN_IDS)})"] if ids else []
