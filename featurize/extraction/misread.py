"""Find stored rows that an earlier decoder read from a file which today's reads differently. They are stale.

Only the file can tell, so each is opened once, and the store notes those that are read as before.
"""

import functools
import logging
from collections.abc import Iterable

from featurize.clip import Clip, Span
from featurize.extraction.extraction_job import ExtractionJob
from featurize.needs import Frames, Sound, View
from featurize.reading import READING
from featurize.recipe import IMPORTED
from featurize.store.record import Origin
from featurize.store.store import Store
from featurize.traits import traits_of

log = logging.getLogger(__name__)
READING_NOTE = "reading"  # in a recipe's notes: that of the decoder with which the feature was begun
CHECKED_MARK = f"reading-{READING}"  # of a feature whose clips have all been looked at
ANY_SOUND = Sound(1, 1, 1)


def unchecked_features(store: Store, features: Iterable[str]) -> list[str]:
    """Those that were begun with an earlier decoder, and may still hold rows that it has misread."""
    found = []
    for name in features:
        recipe = store.written_recipe(name)
        is_old = recipe.extractor != IMPORTED and recipe.notes.get(READING_NOTE, 0) < READING
        if is_old and not store.has_mark(name, CHECKED_MARK):
            found.append(name)
    return found


class Misreadings:
    """Its methods may be called from several threads. What is learnt goes into the store, if `save` is called."""

    def __init__(self, job: ExtractionJob, store: Store) -> None:
        self._job = job
        self._store = store
        self._log = store.reading_log()
        self._need_of = functools.cache(self._find_need)
        self._has_said_so = False

    def is_misread(self, feature: str, clip: Clip, origin: Origin) -> bool:
        """For rows that are otherwise current. Not so where the file cannot be read."""
        if origin.reading >= READING or origin.source.startswith(IMPORTED):
            return False
        need = self._need_of(feature)
        if need is None:
            return False
        if self._differs(origin.source, clip.span(sound=isinstance(need, Sound)), need):
            return True
        return bool(origin.sound and self._differs(origin.sound.source, clip.span(sound=True), ANY_SOUND))

    def save(self) -> None:
        self._log.save()

    def _differs(self, source: str, span: Span, need: Frames | Sound) -> bool:
        kind = "sound" if isinstance(need, Sound) else f"frames, counted: {bool(need.count)}"
        entry = f"{READING} {source} {span.start} {span.end} {span.fps} {kind}"
        if entry in self._log:
            return False
        from featurize.media.fixes import is_read_differently  # which loads the codecs

        if not self._has_said_so:
            self._has_said_so = True
            log.info("Opening the store's videos once, to find those that this release reads differently")
        try:
            if is_read_differently(span, need):
                return True
        except OSError:
            return False
        self._log.add(entry)
        return False

    def _find_need(self, feature: str) -> Frames | Sound | None:
        """For a feature outside the pipeline, one that stands in for it: only its type and `count` matter."""
        if feature in self._job.pipeline:
            need = self._job.pipeline[feature].needs()
            return need if isinstance(need, Frames | Sound) else None
        recipe = self._store.written_recipe(feature)
        modality = traits_of(recipe).modality
        if modality is None or recipe.notes.get("input") == "features":
            return None
        return ANY_SOUND if modality == "sound" else Frames(View((1, 1)), fps=1, count=recipe.settings.get("count"))
