"""Know a black clip, for which a run would make up a scene like those of its training captions."""

from collections.abc import Mapping

import numpy as np

from caption.inference.captions import Caption
from featurize import Clip, ClipError, Frames, Recipe, Sound, View
from featurize.extractors.text.blank import blank_screen
from featurize.media.decode import decode_items

FRAMES = Frames(View((224, 224), interpolation="area"), count=8)
SOUND = Sound(rate=8000, window=8000, hop=8000)
MAX_SILENT_AMPLITUDE = 1e-3
BLACK = "a blank black screen"


def caption_if_black(clip: Clip, recipes: Mapping[str, Recipe]) -> Caption | None:
    """None unless a run of these features has nothing to go by: black pictures, and no sound that it would hear.

    Another plain colour may be just what a run has learnt to name. Most clips cost one decoded frame.
    """
    may_hear = any(recipe.notes.get("input") != "frames" for recipe in recipes.values())
    try:
        if not _is_black(clip) or (may_hear and not _is_silent(clip)):
            return None
    except (ClipError, OSError):
        return None  # the run's features could be had, so its own caption stands
    return Caption(clip.id, BLACK, ((BLACK, 0.0),), clip.start, clip.end)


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
