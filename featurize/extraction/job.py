"""What a worker is told: the run's settings, and the work on one clip."""

import functools
import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import pydantic

from featurize.clip import Clip
from featurize.files.documents import Settings
from featurize.files.locations import fingerprint
from featurize.pipeline import Pipeline
from featurize.recipe import Recipe
from featurize.store.record import Origin

DISTRIBUTION = "featurize-caption"


class Arguments(Settings):
    """The values that a caller in Python may give, as the command's options have them."""

    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["exact", "fast"]
    engine: Literal["auto", "torch"] = "auto"
    dtype: Literal["float32", "float16"] = "float32"
    workers: pydantic.NonNegativeInt | None = None
    decoders: pydantic.PositiveInt | None = None
    timeout: float = pydantic.Field(300, ge=1, le=1e6)
    max_missing: pydantic.NonNegativeFloat | None = None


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

    @property
    def choices(self) -> dict[str, str]:
        """What the store notes of how its rows were computed."""
        return {"device": self.device, "precision": self.precision, "engine": self.engine, "dtype": self.dtype}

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
