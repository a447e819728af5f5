"""Read clips' features from a store as they are needed, and pad them into batches."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from caption.models.layers.inputs import Modality, Rows
from featurize import Clip, Features, InputError, Store
from featurize.errors import some

log = logging.getLogger(__name__)
CACHE_BYTES = 2 << 30
ClipFeatures = Mapping[str, Features]
Given = TypeVar("Given")
Made = TypeVar("Made")


def usable_clips(store: Store, features: Iterable[str], split: str, captioned: bool = False) -> list[Clip]:
    """The split's clips that have all these features, sorted by id. Says how many of the split that is."""
    stored, clips = [set(store.ids(name)) for name in features], store.clips(split)
    found = sorted((clip for clip in clips if all(clip.id in ids for ids in stored)), key=lambda clip: clip.id)
    bare = [clip.id for clip in found if captioned and not clip.captions]
    note = f"; {len(bare):,} of them have no caption and are left out ({some(bare, 3)})" * bool(bare)
    log.info("%s: %s of %s clips have features%s", split, f"{len(found):,}", f"{len(clips):,}", note)
    return [clip for clip in found if clip.captions or not captioned]


def require_clips(clips: list[Clip], store: Store, split: str, needs: str) -> list[Clip]:
    if not clips:
        raise InputError(f"{store.location} has no clip with {needs} in the {split} split. See `featurize inspect`.")
    return clips


class Reader:
    """Keeps the first clips that it reads, up to a limit: in a shuffled epoch no later one is likelier to return."""

    def __init__(self, read: Callable[[str], ClipFeatures]) -> None:
        self.read, self.room = read, CACHE_BYTES
        self.kept: dict[str, ClipFeatures] = {}

    def __call__(self, clip_id: str) -> ClipFeatures:
        if clip_id in self.kept:
            return self.kept[clip_id]
        found = self.read(clip_id)
        if self.room > 0:
            self.kept[clip_id] = found
            self.room -= sum(features.values.nbytes for features in found.values())
        return found


def pad(clips: Sequence[ClipFeatures], modalities: Sequence[Modality], device: torch.device) -> list[Rows]:
    batch = []
    for modality in modalities:
        lengths = torch.tensor([len(clip[modality.name]) for clip in clips])
        values = torch.zeros(len(clips), max(1, int(lengths.max())), modality.width, pin_memory=device.type == "cuda")
        for row, clip in zip(values.numpy(), clips):
            row[: len(clip[modality.name])] = clip[modality.name].values
        mask = torch.arange(values.shape[1]) < lengths[:, None]
        batch.append(Rows(values.to(device, non_blocking=True), mask.to(device)))
    return batch


def prefetched(make: Callable[[Given], Made], items: Iterable[Given], ahead: int = 4) -> Iterator[Made]:
    """`map`, in order, with the next few results made on other threads."""
    pool, pending = ThreadPoolExecutor(ahead), deque()  # type: ignore[var-annotated]
    try:
        for item in items:
            pending.append(pool.submit(make, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
