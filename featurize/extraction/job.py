"""What an executor runs: a job, which each worker starts once, and the work on one clip.

Extraction is one kind of job (`extraction_job.py`). Any other work on clips gets all executors by being another.
"""

import functools
import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, NamedTuple

from featurize.clip import Clip
from featurize.extraction.interrupts import BatchGuard
from featurize.extraction.options import ComputeOptions
from featurize.extraction.summary import EngineFacts, Outcome
from featurize.pipeline import Pipeline

DISTRIBUTION = "featurize-caption"


@dataclass(frozen=True, slots=True)
class Work:
    """A clip, and in an extraction the features that the store lacks of it."""

    clip: Clip
    features: tuple[str, ...] = ()
    size: int = 0  # of its file, in bytes; 0 where the file is not read
    checksummed: tuple[str, ...] = ()  # those of its files that are read whole, for a checksum


@dataclass(frozen=True)
class Readiness:
    """What a worker says once it has started. `seconds` is the time that it took to load its networks."""

    device: str = "cpu"
    seconds: float = 0
    engines: dict[str, list[EngineFacts]] = field(default_factory=dict)


class Position(NamedTuple):
    """How far a worker is within a clip, so that a long video shows progress before it is done."""

    id: str
    seconds: float


class Worker(ABC):
    """What one process keeps of a job, from one group of clips to the next."""

    readiness = Readiness()
    position: Position | None = None  # read at each heartbeat

    @functools.cached_property
    def guard(self) -> BatchGuard:
        """Puts off a Ctrl-C, for a worker that tells it of its batches."""
        return BatchGuard()

    @abstractmethod
    def run(
        self, group: list[Work], report: Callable[[Outcome], None], heartbeat: Callable[[], None]
    ) -> dict[str, float]:
        """Do these clips, and `report` each once. Returns the seconds of each step.

        Call `heartbeat` at each sign of progress. A clip may come again after a worker has died with it.
        """


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """All that is the same for every clip of one run. It is pickled. `pipeline` holds the networks that it loads."""

    activity: ClassVar[str]  # for the log, such as "Extracting"

    options: ComputeOptions
    pipeline: Pipeline = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def check(self) -> None:  # noqa: B027  (optional)
        """Called on a worker of another machine. Raises InputError unless it would do just what the client would."""

    @abstractmethod
    def start(self, turn: int) -> Worker:
        """Called once in each worker. `turn` numbers the workers."""


@functools.cache
def code_version() -> str:
    """Installs from git share a version number, so a digest of the code goes with it."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes().replace(b"\r", b""))
    return f"{version(DISTRIBUTION)}+{digest.hexdigest()[:8]}"
