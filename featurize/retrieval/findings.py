"""Remember what was seen in a store's videos, so that looking for duplicates again decodes nothing."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from featurize.clip import Clip
from featurize.files.cache import key_of
from featurize.files.cache_folders import CacheFolder
from featurize.files.versions import version_of

FOLDER = "duplicates"
FORMAT = 2  # rises with each change to how videos are compared


class Finding(NamedTuple):
    """`facts` is fit for JSON. All `vectors` are (rows, width) in float16, with one width."""

    facts: Any
    vectors: Sequence[np.ndarray] = ()


def key_of_footage(clip: Clip) -> str | None:
    """It changes with the clip's files. None where one cannot be reached."""
    if not clip.video:
        return None
    try:
        versions = [version_of(location) for location in (clip.video, clip.audio) if location]
    except OSError:
        return None
    return key_of(versions, clip.start, clip.end, clip.fps, clip.audio_start, clip.audio_end)


class Findings:
    """Those of one store. Threads may share them."""

    def __init__(self, location: str) -> None:
        self._folder = CacheFolder.named(FOLDER, key_of(FORMAT, location))
        self._known: dict[str, Finding] = {}
        self._has_news = False
        if saved := self._folder.read():
            start = 0
            for key, facts, lengths in saved.facts:
                edges = np.cumsum([start, *lengths])
                self._known[key] = Finding(facts, [saved.arrays["vectors"][a:b] for a, b in itertools.pairwise(edges)])
                start = edges[-1]

    def get(self, key: str, find: Callable[[], Finding | None]) -> Finding | None:
        """What `find` gives, or gave before. None, as for a video that cannot be read, is not remembered."""
        if key not in self._known and (finding := find()):
            self._known[key] = finding
            self._has_news = True
        return self._known.get(key)

    def save(self) -> None:
        """A cache that cannot be written only costs time."""
        if not self._has_news:
            return
        listed = [(key, facts, [len(rows) for rows in vectors]) for key, (facts, vectors) in self._known.items()]
        vectors = [rows for finding in self._known.values() for rows in finding.vectors]
        with contextlib.suppress(OSError):
            self._folder.save(listed, {"vectors": np.concatenate(vectors)})
        CacheFolder.named(FOLDER).prune()
