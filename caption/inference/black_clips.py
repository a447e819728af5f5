"""Know a black clip, for which a run would make up a scene like those of its training captions."""

from collections.abc import Mapping

import numpy as np

from caption.inference.captions import Caption
from featurize import Clip, ClipError, Features, Frames, Recipe, Sound, View
from featurize.extractors.text.blank import blank_screen
from featurize.media.decode import decode_items
from featurize.traits import traits_of

FRAMES = Frames(View((224, 224), interpolation="area"), count=8)
SOUND = Sound(rate=8000, window=8000, hop=8000)
MAX_SILENT_AMPLITUDE = 1e-3
MAX_STILL_CHANGE = 0.25  # of a row, as a share of the length of its feature's mean row
BLACK = "a blank black screen"


def caption_if_black(clip: Clip, recipes: Mapping[str, Recipe]) -> Caption | None:
    """None unless a run of these features has nothing to go by: black pictures, and no sound that it would hear.

    Another plain colour may be just what a run has learnt to name. Most clips cost one decoded frame.
    """
    may_hear = any(not _is_of_pictures(recipe) for recipe in recipes.values())
    try:
        if not _is_black(clip) or (may_hear and not _is_silent(clip)):
            return None
    except (ClipError, OSError):
        return None  # the run's features could be had, so its own caption stands
    return Caption(clip.id, BLACK, ((BLACK, 0.0),), clip.start, clip.end)


def may_be_black(stored: Clip, features: Mapping[str, Features], recipes: Mapping[str, Recipe]) -> bool:
    """Whether a stored clip's video is worth opening: it is on this machine, and its pictures' rows hardly change."""
    if not stored.video or "://" in stored.video or "://" in (stored.audio or ""):
        return False
    for name, recipe in recipes.items():
        if traits_of(recipe).modality != "sound" and len(features[name]):
            rows = features[name].values.reshape(len(features[name]), -1).astype(np.float64)
            mean = rows.mean(0)
            if np.linalg.norm(rows - mean, axis=1).max() > MAX_STILL_CHANGE * np.linalg.norm(mean):
                return False
    return True


def _is_of_pictures(recipe: Recipe) -> bool:
    return traits_of(recipe).modality in ("picture", "motion")


def _is_black(clip: Clip) -> bool:
    has_pictures = False
    for _, item in decode_items(clip, {"frames": FRAMES}):
        has_pictures = True
        if item.data is not None and blank_screen(item.data[None]) != BLACK:
            return False
    return has_pictures


def _is_silent(clip: Clip) -> bool:
    items = decode_items(clip, {"sound": SOUND})
    return all(item.data is None or np.abs(item.data).max() <= MAX_SILENT_AMPLITUDE for _, item in items)
