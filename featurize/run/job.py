"""What a worker is told: the run's settings, and the work on one clip."""

import functools
import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from featurize.clip import Clip
from featurize.locations import fingerprint
from featurize.pipeline import Pipeline
from featurize.recipe import Recipe
from featurize.store.record import Origin

DISTRIBUTION = "featurize-caption"


@dataclass(frozen=True)
class Job:
    id: str
    store: str
    pipeline: Pipeline
    recipes: dict[str, Recipe]
    sound: frozenset[str]  # the features that are computed from sound
    device: str
    precision: str
    engine: str
    dtype: str
    allow_partial: bool
    timeout: float
    decoders: int | None

    def origins(self, clip: Clip, features: tuple[str, ...]) -> dict[str, Origin]:
        source, origins = functools.cache(fingerprint), {}
        for name in features:
            span = clip.span(sound=name in self.sound)
            origins[name] = Origin(self.recipes[name].id, source(span.location), span.start, span.end)
        return origins


@dataclass(frozen=True, slots=True)
class Work:
    clip: Clip
    features: tuple[str, ...]
    size: int  # of its file


def code_version() -> str:
    """Installs from git share a version number, so a digest of the code goes with it."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes().replace(b"\r", b"") for path in sources))
    return f"{version(DISTRIBUTION)}+{digest.hexdigest()[:8]}"
