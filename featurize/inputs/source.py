"""Where clips come from, as a command or a call names it. It imports little, so that `--help` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from featurize.files.documents import PathLike
    from featurize.inputs.annotations.columns import ColumnChoices


@dataclass(frozen=True)
class Source:
    """The arguments of `find_clips` that say which clips are meant."""

    paths: "Sequence[PathLike]" = ()
    dataset: str | None = None
    root: "PathLike | None" = None
    annotations: "Sequence[PathLike]" = ()
    videos: "Sequence[PathLike]" = ()
    audio: "PathLike | None" = None
    manifest: "PathLike | None" = None
    columns: "ColumnChoices | None" = field(default_factory=dict)
    language: str | None = None
    frame_rate: float | None = None
    where: str | None = None
    per: str | None = None
    split: str | None = None
    limit: int | None = None
    split_seed: int = 0
