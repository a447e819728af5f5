"""Choose the clips and rows of a store that a run can use. What a person has dropped or corrected there counts."""

import hashlib
import json
import logging
from collections.abc import Iterable, Sequence

from featurize import Clip, Features, Store
from featurize.errors import counted, some
from featurize.files.cache import key_of
from featurize.traits import traits_of

log = logging.getLogger(__name__)
ALL_SPLITS = "all"


def means_all(split: str | None) -> bool:
    """Whether this names every clip, as None does for `Store.clips`."""
    return not split or split.strip().lower() == ALL_SPLITS


def clips_of_split(store: Store, split: str) -> list[Clip]:
    """`split` may be "all". A clip that a person has dropped is left out, and their captions replace a clip's own."""
    return store.decisions().apply(store.clips(None if means_all(split) else split))


def default_split(store: Store) -> str:
    """The split to caption. Where no clip has a caption there is nothing to test on, so all are wanted."""
    return "test" if any(clip.captions for clip in store.clips()) else ALL_SPLITS


def usable_clips(store: Store, features: Iterable[str], split: str, captioned: bool = False) -> list[Clip]:
    """The split's clips that have all these features, sorted by id. Says so if that leaves any out."""
    clips = clips_of_split(store, split)
    usable = sorted(clips, key=lambda clip: clip.id)
    for feature in features:
        stored = set(store.current_ids(feature))
        usable = [clip for clip in usable if clip.id in stored]
    if len(usable) < len(clips):
        log.info("%s: %s of %s have features", split, f"{len(usable):,}", counted(len(clips), "clip"))
    if captioned and (uncaptioned := [clip.id for clip in usable if not clip.captions]):
        log.info("%s: %s without a caption left out (%s)", split, f"{len(uncaptioned):,}", some(uncaptioned, 3))
        usable = [clip for clip in usable if clip.captions]
    return usable


class KeptRows:
    """A store's rows, without those in the shots that a person has dropped."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._decisions = store.decisions()
        decided_ids = set(self._decisions.ids)
        self._decided = {clip.id: clip for clip in store.clips() if clip.id in decided_ids}

    def read(self, feature: str, clip_id: str, max_rows: int | None) -> Features:
        if clip_id not in self._decided:
            return self.store.read(feature, clip_id, max_rows)
        rows = self.store.read(feature, clip_id)
        moment = traits_of(self.store.recipe(feature)).row_moment
        kept = self._decisions.kept_rows(self._decided[clip_id], rows.times, moment)
        return Features(rows.values[kept], rows.times[kept]).thinned(max_rows)

    def clip_digest(self, feature: str, clip_id: str) -> str | None:
        """Of one clip's rows, or None if it has none. For most clips it reads the record, and no values."""
        record = self.store.record(feature, clip_id)
        if record and clip_id in self._decided:
            times = self.read(feature, clip_id, None).times
            if len(times) < record.rows:
                return key_of(record.sha256, times.tolist())
        return record.sha256 if record else None

    def digest(self, feature: str, clip_ids: Sequence[str]) -> str:
        """Changes when a row of one of these clips does."""
        digests = [self.clip_digest(feature, clip_id) for clip_id in clip_ids]
        return hashlib.sha256(json.dumps(digests).encode()).hexdigest()
