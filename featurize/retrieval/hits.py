"""What a search gives: moments of clips, each with the reasons why it matched."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from featurize.clip import Clip

Kind = Literal["picture", "example", "words", "meaning"]


@dataclass(frozen=True)
class Reason:
    """One row that matched a query, from `start` to `end` in seconds from its clip's start.

    `kind` is "picture" for what is seen, "words" for a text with the query's own words, "meaning" for a text that
    means the same, and "example" for a likeness to an example. `text` is the row, where it is text or was made of one.
    """

    kind: Kind
    feature: str
    score: float
    start: float
    end: float
    text: str | None = None


@dataclass(frozen=True)
class Hit:
    """A moment of the clip `id`: a shot, or else the stretch that fits. A higher `score` is a better match.

    `start` and `end` are seconds from the clip's start. `video_start` and `video_end` are the same in the seconds of
    the file `video`. For rows that were imported without times, the first two count rows, and the others are None.

    `why` has the reasons, the strongest first, and `feature` is that of the strongest. `text` is a line that matched.
    `clip` is the moment as a `Clip` of its own, which `cut`, `describe` and `write_manifest` take.
    """

    id: str
    score: float
    start: float
    end: float
    feature: str
    text: str | None = None
    video: str | None = None
    video_start: float | None = None
    video_end: float | None = None
    why: tuple[Reason, ...] = ()
    clip: Clip | None = field(default=None, repr=False)

    def as_json(self) -> dict[str, Any]:
        """As `featurize search --json` prints it."""
        entry: dict[str, Any] = {"id": self.id, "score": self.score, "start": self.start, "end": self.end}
        if self.text is not None:
            entry["text"] = self.text
        entry |= {"video": self.video, "video_start": self.video_start, "video_end": self.video_end}
        return entry | {"why": [dataclasses.asdict(reason) for reason in self.why]}


def manifest_lines(results: Mapping[str, Sequence[Hit]]) -> tuple[list[Clip], list[dict[str, Any]]]:
    """The clips and extra columns of a manifest of each query's hits. A moment that two have found is listed once."""
    lines: dict[str, tuple[Clip, dict[str, Any]]] = {}
    for query, hits in results.items():
        for hit in hits:
            assert hit.clip
            kinds = [reason.kind for reason in hit.why]
            columns = {"query": query, "score": hit.score, "why": kinds, "text": hit.text}
            lines.setdefault(hit.clip.id, (hit.clip, columns))
    return [clip for clip, _ in lines.values()], [columns for _, columns in lines.values()]
