"""Test that the model which a user names for an imported feature is the one that made its rows.

Another model of the same width gives no error by itself: it ranks the clips at random.
"""

import contextlib
import functools
import itertools
import logging
import math
from collections.abc import Callable, Sequence

import numpy as np

from featurize.clip import Clip
from featurize.errors import ClipError, InputError
from featurize.features import Features, spread_rows
from featurize.files.cache import remembered
from featurize.files.downloads import Weights
from featurize.files.locations import size_of
from featurize.retrieval.vectors import mean_direction, unit_length
from featurize.store.store import Store

log = logging.getLogger(__name__)
ROWS_PER_CLIP = 16
SAMPLED_CLIPS = 500  # are looked at for a caption or a video
CAPTIONED_CLIPS = 64
MIN_CAPTIONED_CLIPS = 4
MIN_DEVIATIONS_ABOVE_CHANCE = 3
ENOUGH_WINS = 0.7  # where there are too few clips for that; the right model gets over 0.9 on MSR-VTT
RECOMPUTED_CLIPS = 3
MIN_COSINE = 0.5  # with a clip's own rows; the right model gets over 0.9, and another one about 0


def captions_fit(clips: np.ndarray, captions: np.ndarray) -> bool:
    """Whether each caption is nearer to its own clip than to the others, clearly more often than by chance.

    Both are (clips, width), for MIN_CAPTIONED_CLIPS or more, each with a caption of its own.
    """
    clips = unit_length(clips)
    captions = unit_length(captions)
    similarities = (captions - captions.mean(0)) @ (clips - clips.mean(0)).T
    wins = (similarities.diagonal()[:, None] > similarities).sum(1).mean() / (len(clips) - 1)
    deviation = math.sqrt(1 / (12 * len(clips)))  # of the mean of uniform ranks
    return bool(wins >= min(ENOUGH_WINS, 0.5 + MIN_DEVIATIONS_ABOVE_CHANCE * deviation))


def check_shared_space(
    store: Store,
    feature: str,
    model: Weights,
    embed: Callable[[Sequence[str]], np.ndarray] | None,
    compute: Callable[[Clip], Features],
) -> None:
    """Raises InputError where the clips' captions or videos show that `model` did not make the feature.

    `embed` and `compute` apply it to sentences and to a video. Videos have the last word, since captions may be vague.
    """
    ids = store.ids(feature)
    clips = [store.manifest.get(ids[number], Clip(ids[number])) for number in spread_rows(len(ids), SAMPLED_CLIPS)]
    by_captions = _test_captions(store, feature, clips, embed) if embed else None
    if by_captions:
        return
    by_videos = _test_videos(store, feature, clips, model, compute)
    if by_videos:
        return
    if by_videos is None and by_captions is None:
        log.info("%s has too few captions and no video to test `text_models=` by.", feature)
        return
    if by_videos is None:
        evidence = "the clips' own captions find them no better than chance"
    else:
        evidence = "it gives other rows for the clips' own videos"
    raise InputError(
        f"{feature} and {model.origin} share no space: {evidence}."
        " Give `text_models=` the very model that made the rows."
    )


def _test_captions(
    store: Store, feature: str, clips: list[Clip], embed: Callable[[Sequence[str]], np.ndarray]
) -> bool | None:
    """None where there are too few. Captions in other scripts are left out: the right model may not read them."""
    ids = {clip.captions[0].lower(): clip.id for clip in clips if clip.captions and clip.captions[0].isascii()}
    captions = list(ids)
    directions = {}
    for number in spread_rows(len(captions), CAPTIONED_CLIPS):
        rows = store.read(feature, ids[captions[number]], ROWS_PER_CLIP)
        if rows.values.any():
            directions[captions[number]] = mean_direction(rows.values)
    if len(directions) < MIN_CAPTIONED_CLIPS:
        return None
    return captions_fit(np.stack(list(directions.values())), embed(list(directions)))


def _test_videos(
    store: Store, feature: str, clips: list[Clip], model: Weights, compute: Callable[[Clip], Features]
) -> bool | None:
    """None where no video can be read."""

    def cosine(clip: Clip, stored: np.ndarray) -> float:
        computed = compute(clip).values
        if not len(computed):
            raise ClipError("it has no picture")
        return float(mean_direction(computed) @ stored) if computed.shape[1:] == stored.shape else 0

    verdict = None
    with_videos = (clip for clip in clips if clip.video and size_of(clip.video))
    for clip in itertools.islice(with_videos, RECOMPUTED_CLIPS):
        rows = store.read(feature, clip.id, ROWS_PER_CLIP).values
        if not rows.any():
            continue
        stored = mean_direction(rows)
        key = ["cosine with stored rows", model.digest, clip.span(), stored.tolist()]
        with contextlib.suppress(ClipError):
            if remembered(key, functools.partial(cosine, clip, stored)) >= MIN_COSINE:
                return True
            verdict = False
    return verdict
