"""The rows of a table. They are kept as numbers, and become objects only when they are asked for."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, overload

import numpy as np

from featurize.clip import Clip, part_of
from featurize.errors import InputError, counted, some
from featurize.store.catalogue.sizes import in_batches
from featurize.store.decisions import whole_id_of
from featurize.store.manifest_view import Manifest
from featurize.store.store import Store
from featurize.table.trimming import transitions_feature, trimmed_times
from featurize.traits import traits_of

if TYPE_CHECKING:
    from featurize.store.catalogue.arrays import ArrayTable

log = logging.getLogger(__name__)
Arrays = Callable[[str], "ArrayTable"]  # gives a feature's table


@dataclass(frozen=True, slots=True)
class Row:
    """A clip or a shot. `whole` is the stored clip that it is, or is a part of.

    `span` is a shot's start and end, counted from the start of `whole`. It is None for a clip. `found` is the shot as
    it was found, and `trimmed` is the same without its fades and dissolves. A shot's `clip` is one of the two.
    """

    number: int
    clip: Clip
    whole: Clip
    span: tuple[float, float] | None = None
    found: Clip | None = None
    trimmed: Clip | None = None


class Shots(NamedTuple):
    """Each is (rows, 2), in seconds from the start of the stored clip. `spans` is one of the other two."""

    found: np.ndarray
    trimmed: np.ndarray
    spans: np.ndarray


class Rows(Sequence[Row]):
    """`clip_numbers` has the number in the manifest of each row's stored clip. They never fall."""

    def __init__(self, manifest: Manifest, clip_numbers: np.ndarray, shots: Shots | None = None) -> None:
        self.manifest = manifest
        self.clip_numbers = clip_numbers
        self.shots = shots

    def __len__(self) -> int:
        return len(self.clip_numbers)

    @overload
    def __getitem__(self, index: int) -> Row: ...

    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...

    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        numbers = range(len(self))
        return self.take(numbers[index]) if isinstance(index, slice) else self.take([numbers[index]])[0]

    def __iter__(self) -> Iterator[Row]:
        return itertools.chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[Row]]:
        return map(self.take, in_batches(range(len(self))))

    def take(self, numbers: Sequence[int] | np.ndarray) -> list[Row]:
        """The rows with these numbers, in that order. It is much quicker than asking for each."""
        numbers = np.asarray(numbers, np.int64)
        clip_numbers = self.clip_numbers[numbers].tolist()
        distinct = sorted(set(clip_numbers))
        by_number = dict(zip(distinct, self.manifest.at(distinct)))
        wholes = [by_number[number] for number in clip_numbers]
        if self.shots is None:
            return list(map(Row, numbers.tolist(), wholes, wholes))
        return list(map(_shot_row, numbers.tolist(), wholes, *(times[numbers].tolist() for times in self.shots)))

    def of_clips(self, clip_numbers: Iterable[int]) -> np.ndarray:
        """The rising numbers of these stored clips' rows."""
        wanted = np.array(sorted(set(clip_numbers)), self.clip_numbers.dtype)
        starts = self.clip_numbers.searchsorted(wanted).tolist()
        ends = self.clip_numbers.searchsorted(wanted, "right").tolist()
        return np.fromiter(itertools.chain.from_iterable(map(range, starts, ends)), np.int64)


def _shot_row(number: int, whole: Clip, as_found: list[float], as_trimmed: list[float], span: list[float]) -> Row:
    found = part_of(whole, *as_found)
    trimmed: Clip | None = found
    if as_trimmed != as_found:
        trimmed = part_of(whole, *as_trimmed) if as_trimmed[0] < as_trimmed[1] else None
    clip = trimmed if trimmed and span != as_found else found
    return Row(number, clip, whole, (span[0], span[1]), found, trimmed)


def clip_rows(store: Store, manifest: Manifest, arrays: Arrays) -> Rows:
    numbers = np.arange(len(manifest), dtype=np.int32)
    left_out = _holding_only_captions(store, manifest, arrays)
    return Rows(manifest, np.delete(numbers, left_out) if left_out else numbers)


def _holding_only_captions(store: Store, manifest: Manifest, arrays: Arrays) -> list[int]:
    """The numbers of those shots of other stored clips that `describe` has stored, to give them a caption."""
    if not manifest.has_spans:
        return []
    is_possible = manifest.column("has_label").to_numpy()
    recipes = store.readable_recipes()
    captioning = {  # a run writes its caption from features
        name: {name, *recipe.upstream}
        for name, recipe in recipes.items()
        if traits_of(recipe).role in ("caption", "speech")
    }
    related = set().union(*captioning.values()) & recipes.keys()
    for feature in recipes.keys() - related:
        if is_possible.any():
            is_possible = is_possible & ~arrays(feature).has()
    has = {feature: arrays(feature).has() for feature in related if is_possible.any()}
    left_out = []
    for numbers in in_batches(np.flatnonzero(is_possible).tolist()):
        clips = manifest.at(numbers)
        wholes = manifest.find(map(whole_id_of, clips))
        for number, clip in zip(numbers, clips):
            whole = wholes.get(whole_id_of(clip))
            held = {feature for feature in has if has[feature][number]}
            for_captions = set().union(*(captioning.get(feature, ()) for feature in held))
            if whole and whole.video == clip.video and held <= for_captions:
                left_out.append(number)
    return left_out


def shot_rows(store: Store, clips: Rows, arrays: Arrays, feature: str | None, trim: bool) -> Rows:
    """Raises InputError without a `feature` of shots, and DamagedError for a damaged record of it."""
    import pyarrow.compute as pc

    if feature is None:
        raise InputError(
            f"{store.location} has no shots, which `per='shot'` needs."
            " Add them with: featurize extract VIDEOS --model shots --out STORE"
        )
    for row in clips.take(clips.of_clips(arrays(feature).doubtful())):
        store.record(feature, row.whole.id)  # raises where it is damaged
    times = arrays(feature).by_clip("times").take(clips.clip_numbers)
    counts = pc.list_value_length(times).fill_null(0).to_numpy() // 2
    found = pc.list_flatten(times).to_numpy().reshape(-1, 2)
    clip_numbers = np.repeat(clips.clip_numbers, counts)
    trimmed = _trimmed(store, Rows(clips.manifest, clip_numbers), arrays, feature, found)
    rows = Rows(clips.manifest, clip_numbers, Shots(found, trimmed, found))
    if trim:
        rows = _without_blended(rows, found, trimmed)
    if lacking := clips.clip_numbers[times.is_null().to_numpy()].tolist():
        ids = some(clips.manifest.ids_at(lacking))
        log.warning("Left out %s whose shots have not been found: %s", counted(len(lacking), "clip"), ids)
    return rows


def _trimmed(store: Store, rows: Rows, arrays: Arrays, shots_feature: str, found: np.ndarray) -> np.ndarray:
    feature = transitions_feature(store)
    if feature is None:
        return found
    has_several = arrays(feature).by_clip("rows").fill_null(0).to_numpy() > 1
    numbers = sorted({*np.flatnonzero(has_several).tolist(), *arrays(feature).doubtful().tolist()})
    trimmed = found.copy()
    for number, clip_id in zip(numbers, rows.manifest.ids_at(numbers)):
        own = rows.of_clips([number])
        times = trimmed_times(store, shots_feature, feature, clip_id) if len(own) else None
        if times is not None and len(times) == len(own):  # or else its shots have just been found anew
            trimmed[own] = times
    return trimmed


def _without_blended(rows: Rows, found: np.ndarray, trimmed: np.ndarray) -> Rows:
    is_clear = (trimmed[:, 0] < trimmed[:, 1]) | (trimmed == found).all(axis=1)
    if blended := [row.clip.id for row in rows.take(np.flatnonzero(~is_clear))]:
        log.warning("Left out %s with no frame clear of a transition: %s", counted(len(blended), "shot"), some(blended))
    trimmed = trimmed[is_clear]
    return Rows(rows.manifest, rows.clip_numbers[is_clear], Shots(found[is_clear], trimmed, trimmed))
