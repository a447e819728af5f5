"""Test whether a store's feature is the one that a run was trained on, where equal recipes do not prove it.

The recipe of an imported feature does not name its network, and that of a user's extractor does not hold its code. So a
run keeps a sketch of a few clips: some columns of each one's mean row. Clips that the store has too must have the same
sketches. If it has none of them, its own clips must look like the work of the same network.
"""

import base64
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from featurize import Clip, Recipe, Store
from featurize.files.cache import key_of
from featurize.recipe import IMPORTED
from featurize.traits import traits_of

CLIPS_PER_SPLIT = 16
COLUMNS = 256
ROWS = 32
KEY_DIGITS = 12
# Of the distance between two sketches of one clip, as a share of the usual one between a clip and the mean of all.
# It allows for float16 and for another processor.
MAX_DRIFT = 0.05
# A network has columns that are high for most clips, and others that are low. The correlation of two stores' mean
# sketches is near 0 for two networks, and high for one. It says something only with enough clips and columns.
MIN_CLIPS = 4
MIN_COLUMNS = 64
CLEAR_CORRELATION = 0.7
CHANCE_CORRELATION = 0.25
MAX_SCALE_RATIO = 5


@dataclass(frozen=True)
class Sample:
    """Some clips of the training store. Their ids and captions are kept as digests, since not all were trained on."""

    ids: list[str]
    captions: list[str]
    sketches: np.ndarray  # (clips, columns)

    def to_json(self) -> dict[str, Any]:
        sketches = base64.b64encode(self.sketches.astype("<f4").tobytes()).decode()
        return {"ids": self.ids, "captions": self.captions, "sketches": sketches}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Sample":
        sketches = np.frombuffer(base64.b64decode(fields["sketches"]), "<f4").reshape(len(fields["ids"]), -1)
        return cls(fields["ids"], fields["captions"], sketches.astype(np.float64))


def needs_sample(recipe: Recipe) -> bool:
    """False for a built-in extractor, whose recipe says all."""
    return recipe.extractor == IMPORTED or bool(traits_of(recipe).users_code)


def is_in_doubt(trained_on: Recipe, stored: Recipe) -> bool:
    """Whether two equal recipes may have given other rows."""
    return trained_on.extractor == IMPORTED or traits_of(trained_on).users_code != traits_of(stored).users_code


def _key(value: object) -> str:
    return key_of(value)[:KEY_DIGITS]


def _sample_of(store: Store, feature: str, groups: Iterable[Iterable[Clip]], most_of_each: int) -> Sample | None:
    """The first clips of each group that have usable rows. None if there is no such clip."""
    sketched: list[tuple[Clip, np.ndarray]] = []
    for clips in groups:
        pairs = ((clip, _sketch(store, feature, clip.id)) for clip in clips)
        sketched += itertools.islice(((clip, own) for clip, own in pairs if own is not None), most_of_each)
    if not sketched:
        return None
    return Sample(
        ids=[_key(clip.id) for clip, _ in sketched],
        captions=[_key(sorted(clip.captions)) if clip.captions else "" for clip, _ in sketched],
        sketches=np.stack([sketch for _, sketch in sketched]),
    )


def _sketch(store: Store, feature: str, clip_id: str) -> np.ndarray | None:
    rows = store.read(feature, clip_id, ROWS).values
    if not len(rows) or not np.isfinite(rows).all():
        return None
    mean = rows.mean(0, dtype=np.float64).ravel()
    return mean[np.linspace(0, len(mean) - 1, min(len(mean), COLUMNS)).astype(int)]


def _clips_by_key(store: Store, feature: str) -> dict[str, Clip]:
    """In the order of their keys, which is as good as random."""
    stored = set(store.ids(feature))
    return dict(sorted((_key(clip.id), clip) for clip in store.clips() if clip.id in stored))


def take_sample(store: Store, feature: str) -> Sample | None:
    """Each split is in it, because a store to be captioned may hold one alone."""
    clips = _clips_by_key(store, feature).values()
    splits = dict.fromkeys(clip.split for clip in clips)
    groups = [[clip for clip in clips if clip.split == split] for split in splits]
    return _sample_of(store, feature, groups, CLIPS_PER_SPLIT)


def evidence_against(sample: Sample, store: Store, feature: str) -> str | None:
    """Why the store's feature is not the sample's, or None if no test shows that."""
    clips = _clips_by_key(store, feature)
    namesakes = _sample_of(store, feature, [[clips[key] for key in sample.ids if key in clips]], len(sample.ids))
    verdicts = Counter(_verdicts(sample, namesakes) if namesakes else [])
    if verdicts["changed"] > verdicts["same"]:
        return "clips of the training store have other values here"
    if verdicts["same"]:
        return None

    own = _sample_of(store, feature, [clips.values()], 2 * CLIPS_PER_SPLIT)
    if own is None:
        return None
    if own.sketches.shape[1] != sample.sketches.shape[1]:
        return "its rows are of another width"
    correlation = _correlation(sample.sketches, own.sketches)
    if (
        verdicts["unclear"] and (correlation or 0) < CLEAR_CORRELATION
    ):  # or they are another dataset's clips of the same ids
        return "clips with the ids of the training store's have other values here"
    if correlation is not None and correlation < CHANCE_CORRELATION:
        return "its columns are unrelated to those that the run knows"
    smaller, larger = sorted(float(np.median(np.linalg.norm(each.sketches, axis=1))) for each in (sample, own))
    if len(own.ids) >= MIN_CLIPS and larger > MAX_SCALE_RATIO * smaller > 0:
        return f"its values are of another scale, by a factor of {larger / smaller:.0f}"
    return None


def _verdicts(sample: Sample, namesakes: Sample) -> Iterator[Literal["same", "changed", "another clip", "unclear"]]:
    """For each clip that has a sampled clip's id. If its values differ, its captions tell whether it is that clip."""
    spread = np.median(np.linalg.norm(sample.sketches - sample.sketches.mean(0), axis=1))
    for key, captions, sketch in zip(namesakes.ids, namesakes.captions, namesakes.sketches):
        index = sample.ids.index(key)
        known = sample.sketches[index]
        tolerance = MAX_DRIFT * spread + np.finfo(np.float16).eps * np.linalg.norm(known)
        if sketch.shape == known.shape and np.linalg.norm(sketch - known) <= tolerance:
            yield "same"
        elif captions and sample.captions[index]:
            yield "changed" if captions == sample.captions[index] else "another clip"
        else:
            yield "unclear"


def _correlation(known: np.ndarray, own: np.ndarray) -> float | None:
    """Of the two mean sketches. None where one is too noisy to tell, as that of standardised features is."""
    if known.shape[1] < MIN_COLUMNS or min(len(known), len(own)) < MIN_CLIPS:
        return None
    if _mean_correlation(known[::2], known[1::2]) < CLEAR_CORRELATION:
        return None
    return _mean_correlation(known, own)


def _mean_correlation(first: np.ndarray, second: np.ndarray) -> float:
    one, other = (sketches.mean(0) - sketches.mean() for sketches in (first, second))
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / lengths) if lengths else 0
