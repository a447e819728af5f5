"""A list of clips that is small enough for millions, and finds out cheaply which of them belong together."""

import functools
import itertools
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from featurize.batches import batched
from featurize.clip import NOTHING_MADE_UP, SPLITS, Clip, DerivedNames, check_distinct, seconds_label, values_of
from featurize.files.locations import may_be_any_file, stem_of
from featurize.redaction import without_secrets

if TYPE_CHECKING:
    from featurize.store.store import Store

BATCH_CLIPS = 8192  # about so many are objects at one time
WEB_URL = re.compile("https?://", re.IGNORECASE)
SPLIT_NUMBERS = {split: number for number, split in enumerate((None, *SPLITS))}
# The first five are hashes. Two that are equal by chance only make two clips share a batch.
COLUMNS = np.dtype(
    [
        ("id", "i8"),  # in any letter case
        ("whole_id", "i8"),  # likewise, and without the label of a span
        ("video", "i8"),  # for a clip without a video, this and the next two are its id's
        ("stored_video", "i8"),  # the one that its id has in the store, if `resolve` has found another there
        ("stem", "i8"),
        ("split", "u1"),  # see SPLIT_NUMBERS
        ("captions", "u4"),
        ("has_video", "?"),
        ("has_made_up_id", "?"),
        ("has_made_up_split", "?"),
        ("is_on_the_web", "?"),  # or has a secret: such a URL alone may not say which file is meant
        ("is_listed", "?"),  # `resolve` has found it in the store just so, with all that belongs to it
    ]
)


class ClipList:
    """Each clip is held as bytes, at a third of its size as an object. `columns` has a row of COLUMNS for each.

    `store` is the one in which the clips have these ids and splits, once they have been resolved.
    """

    def __init__(self, clips: Iterable[Clip] = ()) -> None:
        self.store: Store | None = None
        self._packed: list[bytes] = []
        self.columns = np.empty(0, COLUMNS)
        self.extend(clips)

    def extend(self, clips: Iterable[Clip]) -> None:
        columns = [self.columns]
        for batch in clip_batches(clips):
            self._packed += map(_pack, batch)
            columns.append(np.array(list(map(_columns_of, batch)), COLUMNS))
        self.columns = np.concatenate(columns)

    def clear(self) -> None:
        """Free its memory, whoever else holds it. Cataloguing what a large run has written takes as much."""
        self._packed = []
        self.columns = np.empty(0, COLUMNS)

    def forget(self, rows: np.ndarray) -> None:
        """Free the memory of clips that will not be asked for again. Their columns stay."""
        for row in rows.tolist():
            self._packed[row] = b""

    def __len__(self) -> int:
        return len(self._packed)

    def __iter__(self) -> Iterator[Clip]:
        return map(_unpack, self._packed)

    def __getitem__(self, row: int) -> Clip:
        return _unpack(self._packed[row])

    def __setitem__(self, row: int, clip: Clip) -> None:
        stored_video = self.columns["stored_video"][row]
        self._packed[row] = _pack(clip)
        self.columns[row] = _columns_of(clip)
        self.columns["stored_video"][row] = stored_video

    def draw_splits(self, split_of: Callable[[Clip], str], seed: int) -> None:
        """Give each clip the split that `split_of` draws for it from this seed."""
        numbers = []
        for row, clip in enumerate(self):
            split = split_of(clip)
            self._packed[row] = _pack(clip.with_made_up_split(split, seed))
            numbers.append(SPLIT_NUMBERS[split])
        self.columns["split"] = numbers
        self.columns["has_made_up_split"] = True

    def at(self, rows: np.ndarray) -> list[Clip]:
        """The clips with these numbers, as objects."""
        return [_unpack(self._packed[row]) for row in rows.tolist()]

    def take(self, rows: np.ndarray) -> "ClipList":
        """A list of the clips with these numbers. It shares their bytes."""
        taken = ClipList()
        taken.store = self.store
        taken._packed = [self._packed[row] for row in rows.tolist()]
        taken.columns = self.columns[rows]
        return taken

    def check_distinct(self, where: object) -> None:
        """Raise InputError, naming `where`, if two clips have one id in any letter case."""
        check_distinct(self.take(self.with_repeated_ids()), where)

    def with_repeated_ids(self) -> np.ndarray:
        """The numbers of the clips whose id, in any letter case, may be another's too."""
        return np.flatnonzero(is_repeated(self.columns["id"]))

    def unlisted_batches(self) -> Iterator[list[Clip]]:
        """The clips that their store does not have just so. Those of one video are in one batch."""
        rows = np.flatnonzero(~self.columns["is_listed"])
        return map(self.at, in_batches(rows, self.families() if len(rows) > BATCH_CLIPS else None))

    def others_among(self, clips: list[Clip]) -> list[Clip]:
        """Those whose ids are not in this list. It takes the ids as they were at its first call."""
        if not (clips and self):
            return clips
        hashes = np.array([name_hash(clip.id) for clip in clips])
        places = np.searchsorted(self._sorted_ids, hashes).clip(max=len(self) - 1)
        return list(itertools.compress(clips, self._sorted_ids[places] != hashes))

    @functools.cached_property
    def _sorted_ids(self) -> np.ndarray:
        return np.sort(self.columns["id"])

    def families(self) -> np.ndarray:
        """A label for each clip, which it shares with the other clips of its video, and the one it is cut from."""
        return linked_by([self.columns[name] for name in ("id", "whole_id", "video", "stored_video")])


def clip_batches(clips: Iterable[Clip]) -> Iterator[list[Clip]]:
    return batched(clips, BATCH_CLIPS)


def in_batches(rows: np.ndarray, labels: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """These rising row numbers, about BATCH_CLIPS at a time. Rows of one label come together, with the first of them.

    `labels` has one for every row of the list.
    """
    own_labels = rows if labels is None else labels[rows]
    order = np.argsort(own_labels, kind="stable")
    sorted_labels = own_labels[order]
    start = 0
    while start < len(rows):
        last_label = sorted_labels[min(start + BATCH_CLIPS, len(rows)) - 1]
        end = int(np.searchsorted(sorted_labels, last_label, side="right"))
        yield np.sort(rows[order[start:end]])
        start = end


def linked_by(keys: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, the first row that a chain of shared keys leads to. Any column may match any other."""
    count = len(keys[0])
    is_new = [np.ones(count, bool), *(later != keys[0] for later in keys[1:])]
    rows = np.concatenate([np.flatnonzero(mask) for mask in is_new])
    return linked(rows, np.concatenate([column[mask] for column, mask in zip(keys, is_new)]), count)


def linked(rows: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """As `linked_by`, for `count` rows that have any number of keys. `rows` says whose each key is."""
    order = np.argsort(keys)
    keys = keys[order]
    rows = rows[order]
    is_link = (keys[1:] == keys[:-1]) & (rows[1:] != rows[:-1])
    left = rows[:-1][is_link]
    right = rows[1:][is_link]
    labels = np.arange(count)
    while (labels[left] != labels[right]).any():
        ends = labels[left], labels[right]
        np.minimum.at(labels, np.maximum(*ends), np.minimum(*ends))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def is_repeated(keys: np.ndarray) -> np.ndarray:
    """For each row, whether another has its key."""
    in_order = np.sort(keys)
    return np.isin(keys, in_order[1:][in_order[1:] == in_order[:-1]])


def has_other_values(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, whether the rows with its key differ in their values."""
    order = np.argsort(keys)
    sorted_keys = keys[order]
    sorted_values = values[order]
    differs = (sorted_keys[1:] == sorted_keys[:-1]) & (sorted_values[1:] != sorted_values[:-1])
    return np.isin(keys, sorted_keys[1:][differs])


def name_hash(name: str) -> int:
    """What the columns hold of an id or a stem."""
    return hash(name.casefold())


def _pack(clip: Clip) -> bytes:
    # Pickle keeps `split` and the made-up split one object, by which the clip knows its rank.
    packed = pickle.dumps(values_of(clip)[:-1] + clip.made_up)
    return memoryview(packed).tobytes()  # pickle's own is cut from a large block, which would never be given back


def _unpack(packed: bytes) -> Clip:
    values = pickle.loads(packed)  # these bytes never leave the process
    made_up = values[-3:]
    return Clip.from_values(*values[:-3], NOTHING_MADE_UP if made_up == NOTHING_MADE_UP else DerivedNames(*made_up))


def _columns_of(clip: Clip) -> tuple[int, ...]:
    id_hash = whole_id_hash = video_hash = stem_hash = name_hash(clip.id)
    if clip.start is not None or clip.end is not None:
        whole_id_hash = name_hash(clip.id.removesuffix(seconds_label(clip.start, clip.end)))
    is_on_the_web = False
    if video := clip.video:
        stem_hash = name_hash(stem_of(video))
        if "://" in video:
            public = without_secrets(video)
            is_on_the_web = public != video or WEB_URL.search(video) is not None
            video = video if may_be_any_file(video) else public
        video_hash = hash(video)
    return (
        id_hash,
        whole_id_hash,
        video_hash,
        video_hash,
        stem_hash,
        SPLIT_NUMBERS[clip.split],
        len(clip.captions),
        clip.video is not None,
        clip.id == clip.made_up.id,
        clip.split is not None and clip.split is clip.made_up.split,
        is_on_the_web,
        False,
    )
