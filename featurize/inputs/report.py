"""Log what was found for each split."""

import logging
from collections.abc import Mapping

import numpy as np

from featurize.clip import SPLITS, SplitRank
from featurize.errors import counted
from featurize.inputs.clip_list import SPLIT_NUMBERS, ClipList

log = logging.getLogger(__name__)
SHOWN_IDS = 3


def report_splits(listed: ClipList, chosen: ClipList, is_absent: np.ndarray, expected: Mapping[str, int]) -> None:
    """One line for each split. `is_absent` marks the chosen clips without a video. `expected` has a dataset's sizes."""
    has_captions = listed.columns["captions"].any()
    are_drawn = listed and listed.columns["has_made_up_split"].all() and listed[0].split_rank == SplitRank.RANDOM
    if are_drawn and not (has_captions or expected):  # nobody has asked for splits
        for fact in _lacking("a video", chosen, is_absent):
            log.info("%s, %s", counted(len(chosen), "clip"), fact)
        return
    captions = chosen.columns["captions"]
    for split in (*SPLITS, None):
        count = int(np.sum(listed.columns["split"] == SPLIT_NUMBERS[split]))
        if not count and split not in expected:
            continue
        is_in_split = chosen.columns["split"] == SPLIT_NUMBERS[split]
        chosen_count = int(is_in_split.sum())
        facts = [counted(count, "clip")]
        if split is not None and split in expected:
            facts[0] += f" of {expected[split]:,} expected"
        if chosen_count < count:
            facts.append(f"{chosen_count:,} chosen")
        if chosen_count and has_captions:
            facts.append(counted(int(captions[is_in_split].sum()), "caption"))
        facts += _lacking("a video", chosen, is_in_split & is_absent)
        if has_captions:
            facts += _lacking("a caption", chosen, is_in_split & (captions == 0))
        log.info("%s: %s", split or "no split", ", ".join(facts))


def _lacking(what: str, clips: ClipList, is_lacking: np.ndarray) -> list[str]:
    rows = np.flatnonzero(is_lacking)
    if not len(rows):
        return []
    ids = ", ".join(clip.id for clip in clips.at(rows[:SHOWN_IDS]))
    rest = f" and {len(rows) - SHOWN_IDS:,} more" if len(rows) > SHOWN_IDS else ""
    return [f"{len(rows):,} without {what} ({ids}{rest})"]
