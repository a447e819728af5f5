"""What a worker is told: the run's settings, and the work on one clip."""

import functools
import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from featurize.clip import Clip
from featurize.extraction.options import ExtractOptions
from featurize.pipeline import Pipeline
from featurize.recipe import Recipe
from featurize.store.record import Origin

DISTRIBUTION = "featurize-caption"


@dataclass(frozen=True)
class Job:
    """All that is the same for every clip of one run."""

    id: str
    store: str
    pipeline: Pipeline
    recipes: dict[str, Recipe]
    sound_features: frozenset[str]
    options: ExtractOptions

    def origins(self, clip: Clip, features: Iterable[str], fingerprint_of: Callable[[str], str]) -> dict[str, Origin]:
        """What each feature of this clip would be computed from. Raises OSError for a file that cannot be read.

        `fingerprint_of` should remember its answers, because features and spans share a file.
        """
        origins = {}
        for name in features:
            span = clip.span(sound=name in self.sound_features)
            source = fingerprint_of(span.location)
            origins[name] = Origin(self.recipes[name].id, source, span.start, span.end, span.fps)
        return origins


@dataclass(frozen=True, slots=True)
class Work:
    """A clip, and the features that the store lacks of it."""

    clip: Clip
    features: tuple[str, ...]
    size: int  # of its file, in bytes


@functools.cache
def code_version() -> str:
    """Installs from git share a version number, so a digest of the code goes with it."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes().replace(b"\r", b""))
    return f"{version(DISTRIBUTION)}+{digest.hexdigest()[:8]}"
