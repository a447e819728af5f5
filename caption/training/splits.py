"""Choose the clips that a run trains on, and those that it validates on."""

import hashlib
import json
import logging
from pathlib import Path

from caption.runs.data import require_clips, usable_clips
from caption.runs.settings import TrainSettings
from featurize import Clip, InputError, Store

log = logging.getLogger(__name__)


def _fold(clips: list[Clip], index: int, count: int) -> tuple[list[Clip], list[Clip]]:
    """The spans of one video stay together."""

    def source(clip: Clip) -> str:
        return Path(clip.video).name if clip.video and (clip.start is not None or clip.end is not None) else clip.id

    order = sorted(set(map(source, clips)), key=lambda name: hashlib.sha256(json.dumps(name).encode()).digest())
    held = set(order[index::count])
    return [clip for clip in clips if source(clip) not in held], [clip for clip in clips if source(clip) in held]


def split_clips(store: Store, settings: TrainSettings) -> tuple[list[Clip], list[Clip], bool]:
    """The training and validation clips, and whether they differ from the store's own splits."""
    features = [*settings.features, *settings.retrieval]
    train, val = (usable_clips(store, features, split, captioned=True) for split in ("train", "val"))
    require_clips(train, store, "train", "features and captions")
    if val and not settings.fold:
        return train, val, False
    if not settings.fold:
        log.warning("There is no validation clip, so a tenth of the training clips is held out.")
    train, val = _fold(sorted(train + val, key=lambda clip: clip.id), *(settings.fold or (0, 10)))
    if not (train and val):
        raise InputError(f"{store.location} has too few videos with captions to both train and validate.")
    return train, val, True
