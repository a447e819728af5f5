"""What a worker is told: the run's settings, and the work on one clip."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from featurize.clip import Clip, Span
from featurize.extraction.options import ExtractOptions
from featurize.files.versions import FileVersion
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

    def spans(self, clip: Clip, feature: str) -> tuple[Span, Span | None]:
        """What the feature is computed from: its picture or sound, and a sound file that it may also read."""
        if feature in self.sound_features:
            return clip.span(sound=True), None
        may_read_sound = clip.audio and self.pipeline[feature].takes_clips()
        return clip.span(), clip.span(sound=True) if may_read_sound else None

    def origin(self, clip: Clip, feature: str, identify: Callable[[str], tuple[str, FileVersion]]) -> Origin:
        """`identify` gives a file's fingerprint and version. It raises OSError for a file that cannot be read."""

        def origin_of(span: Span, sound: Origin | None = None) -> Origin:
            source, version = identify(span.location)
            return Origin(self.recipes[feature].id, source, span.start, span.end, span.fps, version, sound)

        span, sound_span = self.spans(clip, feature)
        return origin_of(span, origin_of(sound_span) if sound_span else None)


@dataclass(frozen=True, slots=True)
class Work:
    """A clip, and the features that the store lacks of it."""

    clip: Clip
    features: tuple[str, ...]
    size: int  # of its file, in bytes
    checksummed: tuple[str, ...] = ()  # those of its files that are read whole, for a checksum


@functools.cache
def code_version() -> str:
    """Installs from git share a version number, so a digest of the code goes with it."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes().replace(b"\r", b""))
    return f"{version(DISTRIBUTION)}+{digest.hexdigest()[:8]}"
