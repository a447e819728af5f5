"""What became of each clip, and of a whole run."""

from dataclasses import dataclass, field
from typing import Any, TypedDict


@dataclass(frozen=True)
class Outcome:
    """What became of one clip. It travels from a worker as a plain dict, so its fields hold plain values."""

    id: str
    cause: str | None = None  # of its failure
    seconds: float = 0  # of video
    damage: str | None = None  # what was wrong with a clip that is stored as partial
    empty: tuple[str, ...] = ()  # the features that got no input, for lack of a picture or of sound
    untreated: tuple[str, ...] = ()  # the features that got HDR or interlaced pictures as they are
    result: dict[str, Any] | None = None  # what a job other than an extraction has to say of the clip


class EngineFacts(TypedDict):
    """How a feature was really computed. `reason` says why that is not what was asked for.

    `engine` is "kernels", "onednn", "torch", or "extractor" where the extractor's own code does all the work. The
    precision of such code is not known, and is None.
    """

    device: str
    engine: str
    precision: str | None
    reason: str | None


class Estimate(TypedDict):
    """What a run would do, from the durations that the files declare. `free_bytes` is None on S3."""

    to_do: int
    hours: float
    bytes: int
    files: int
    free_bytes: int | None


@dataclass
class Summary:
    """What an extraction or an import did.

    `done`, `skipped` (already in the store), `missing` (without a video) and `failed` count clips. `failures` gives
    the cause for each failed clip, whose other features may be stored. `damage` gives the cause for each of the
    `partial_ids`. `empty` counts, by feature, the clips that have no picture or no sound for it, and `untreated` those
    whose HDR or interlaced pictures it took as they are. `engines` lists the ways in which each feature was computed.
    `seconds` adds up each step over all workers, and its "wall" is the whole run. A dry run sets `estimate`.
    """

    store: str
    done: int = 0
    skipped: int = 0
    missing: int = 0
    failed: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    missing_ids: list[str] = field(default_factory=list)
    partial_ids: list[str] = field(default_factory=list)
    empty: dict[str, int] = field(default_factory=dict)
    video_seconds: float = 0
    seconds: dict[str, float] = field(default_factory=dict)
    estimate: Estimate | None = None
    damage: dict[str, str] = field(default_factory=dict)
    untreated: dict[str, int] = field(default_factory=dict)
    engines: dict[str, list[EngineFacts]] = field(default_factory=dict)
