"""What a person has decided about clips and shots: to keep or drop them, and their right captions.

Decisions are a log of their own, which no extraction reads or writes. A line sets one thing about one clip or shot, so
two people who change different things both get their way. Of two lines about the same thing, the later one counts.
"""

import dataclasses
import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import numpy as np

from featurize.clip import Clip, seconds_label, split_name
from featurize.spans import rows_in_span
from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE
from featurize.store.pieces import PieceLog, number_of, piece_key
from featurize.traits import RowMoment

FOLDER = f"{PRIVATE}/decisions"
DECIMALS = 3  # of the seconds that tell one shot from another
MAX_UNDECIDED_SECONDS = 0.05  # of a clip whose shots have all been dropped

Verdict = Literal["keep", "drop"]
Topic = Literal["verdict", "captions"]


@dataclass(frozen=True)
class Decision:
    """What a person has said of a clip or a shot. `verdict` is "keep" or "drop". Each is None where they have not."""

    verdict: Verdict | None = None
    captions: tuple[str, ...] | None = None


UNDECIDED = Decision()


class Shot(NamedTuple):
    """A part of a clip, in the seconds of its video file."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def rounded(self) -> "Shot":
        return Shot(round(self.start, DECIMALS), round(self.end, DECIMALS))

    def shared_seconds(self, other: "Shot") -> float:
        return min(self.end, other.end) - max(self.start, other.start)

    def has_footage_of(self, other: "Shot") -> bool:
        """Whether the two share most of the shorter."""
        return self.shared_seconds(other) > min(self.seconds, other.seconds) / 2


class _Line(NamedTuple):
    """`shot` is None for the whole clip. A `value` of None takes an earlier decision back."""

    id: str
    shot: Shot | None
    topic: Topic
    value: Any
    clip_seconds: float | None  # beside a shot, which shows when the shots that were decided on are all of the clip
    at: str  # the time in UTC, which orders the lines of two stores that are merged


def whole_id_of(clip: Clip) -> str:
    """For a shot that is stored as a clip of its own, the id of the clip that it was found in. Otherwise its own."""
    return clip.id.removesuffix(seconds_label(clip.start, clip.end))


class Decisions:
    """A store's decisions, as they were when it was made or last refreshed. It may be shared between threads."""

    def __init__(self, backend: Backend) -> None:
        self._log = PieceLog(backend, FOLDER)
        self._lock = threading.RLock()
        self._keys: list[str] = []  # of the pieces that have been read
        self._by_clip: dict[str, dict[tuple[Shot | None, Topic], _Line]] = {}
        self.damaged_pieces: list[str] = []
        self.refresh()

    def refresh(self) -> None:
        """Read what has been decided since, here or by another program."""
        with self._lock:
            keys = self._log.keys()
            if keys == self._keys:
                return
            # Another writer's piece may sort before the last one that was read. Then all are read again.
            known = len(self._keys) if keys[: len(self._keys)] == self._keys else 0
            by_clip = dict(self._by_clip) if known else {}  # a copy, so that readers need no lock
            for key in keys[known:]:
                for line in self._lines_of(key):
                    about = (line.shot, line.topic)
                    earlier = {other: old for other, old in by_clip.get(line.id, {}).items() if other != about}
                    by_clip[line.id] = earlier | {about: line}
            self._by_clip = by_clip
            self._keys = keys

    def _lines_of(self, key: str) -> list[_Line]:
        data = self._log.backend.get(key) or b""
        if piece_key(FOLDER, number_of(key), data) != key:
            self.damaged_pieces.append(key)
            return []
        lines = [_Line(**json.loads(line)) for line in data.splitlines()]
        return [line._replace(shot=line.shot and Shot(*line.shot)) for line in lines]

    @property
    def version(self) -> int:
        """It rises with each decision."""
        return len(self._keys)

    # Reading

    @property
    def ids(self) -> list[str]:
        """The clips about which, or about whose shots, something has been decided."""
        return list(self._by_clip)

    def of(self, clip_id: str, start: float | None = None, end: float | None = None) -> Decision:
        """About a stored clip, or about its shot from `start` to `end`, in the seconds of the video file.

        A shot without a verdict of its own has its clip's. A clip without one is dropped if all of its shots are.
        Where shots have been found anew with other ends, each takes over what was decided of the same footage.
        """
        if clip_id not in self._by_clip:
            return UNDECIDED
        verdict = self._value(clip_id, None, "verdict")
        if start is None or end is None:
            captions = self._value(clip_id, None, "captions")
            if verdict is None and self._are_all_shots_dropped(clip_id):
                verdict = "drop"
        else:
            shot = Shot(start, end).rounded()
            captions = self._captions_of_shot(clip_id, shot)
            verdict = self._verdict_on_shot(clip_id, shot) or verdict
        return Decision(verdict, None if captions is None else tuple(captions))

    def own_verdict(self, clip_id: str, shot: Shot | None) -> Verdict | None:
        """Without what a shot has from its clip, or a clip from its shots."""
        if clip_id not in self._by_clip:
            return None
        return self._verdict_on_shot(clip_id, shot.rounded()) if shot else self._value(clip_id, None, "verdict")

    def of_clip(self, clip: Clip) -> Decision:
        """Like `of`. A shot that is stored as a clip of its own also has what was decided of it as a shot."""
        own = self.of(clip.id)
        if clip.end is None:
            return own
        whole_id = whole_id_of(clip)
        if whole_id == clip.id or whole_id not in self._by_clip:
            return own
        as_shot = self.of(whole_id, clip.start or 0, clip.end)
        return Decision(own.verdict or as_shot.verdict, as_shot.captions if own.captions is None else own.captions)

    def apply(self, clips: Iterable[Clip], split: str | None = None) -> list[Clip]:
        """These stored clips, or those of a split, without the dropped ones and with their corrected captions."""
        decided = []
        for clip in clips:
            decision = self.of_clip(clip)
            if decision.verdict == "drop" or (split and clip.split != split_name(split)):
                continue
            decided.append(clip if decision.captions is None else dataclasses.replace(clip, captions=decision.captions))
        return decided

    def kept_rows(self, clip: Clip, times: np.ndarray, moment: RowMoment) -> np.ndarray:
        """The indices of a stored clip's rows that lie in no dropped shot. `times` counts from the clip's start."""
        is_kept = np.ones(len(times), bool)
        offset = clip.start or 0
        for line in self._about_shots(clip.id, "verdict"):
            assert line.shot
            is_kept[rows_in_span(times, line.shot.start - offset, line.shot.end - offset, moment)] = (
                line.value != "drop"
            )
        return np.flatnonzero(is_kept)

    def _value(self, clip_id: str, shot: Shot | None, topic: Topic) -> Any:
        line = self._by_clip[clip_id].get((shot, topic))
        return line and line.value

    def _about_shots(self, clip_id: str, topic: Topic) -> list[_Line]:
        """Oldest first."""
        return [line for line in self._by_clip.get(clip_id, {}).values() if line.shot and line.topic == topic]

    def _verdict_on_shot(self, clip_id: str, shot: Shot) -> Verdict | None:
        """Its own, or else that on the same footage. Among several, a drop wins."""
        if (shot, "verdict") in self._by_clip[clip_id]:
            return self._value(clip_id, shot, "verdict")
        verdicts = set()
        for line in self._about_shots(clip_id, "verdict"):
            assert line.shot
            if shot.has_footage_of(line.shot):
                verdicts.add(line.value)
        if "drop" in verdicts:
            return "drop"
        return "keep" if "keep" in verdicts else None

    def _captions_of_shot(self, clip_id: str, shot: Shot) -> list[str] | None:
        """A caption is about all of a shot, so the two must share most of the longer."""
        for line in reversed(self._about_shots(clip_id, "captions")):
            assert line.shot
            if shot.shared_seconds(line.shot) > max(shot.seconds, line.shot.seconds) / 2:
                return line.value
        return None

    def _are_all_shots_dropped(self, clip_id: str) -> bool:
        """A later verdict on the same footage takes a drop back, also where the shots have been found anew."""
        dropped: list[_Line] = []
        for line in self._about_shots(clip_id, "verdict"):
            assert line.shot
            if line.value == "drop":
                dropped.append(line)
            else:
                dropped = [old for old in dropped if old.shot and not line.shot.has_footage_of(old.shot)]
        if not dropped or dropped[-1].clip_seconds is None:
            return False
        seconds = 0.0
        reached = 0.0
        for shot in sorted(line.shot for line in dropped if line.shot):
            seconds += max(0, shot.end - max(shot.start, reached))
            reached = max(reached, shot.end)
        return seconds >= dropped[-1].clip_seconds - MAX_UNDECIDED_SECONDS

    # Writing

    def add(
        self, clip_id: str, topic: Topic, value: Any, shot: Shot | None = None, clip_seconds: float | None = None
    ) -> None:
        """Save a verdict or a list of captions at once. None takes an earlier one back."""
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        self._append([_Line(clip_id, shot and shot.rounded(), topic, value, clip_seconds, now)])

    def merge(self, other: "Decisions", clip_ids: Iterable[str]) -> None:
        """Save another store's decisions about these clips, except where this one has a later one."""
        news = []
        for clip_id in clip_ids:
            ours = self._by_clip.get(clip_id, {})
            for key, line in other._by_clip.get(clip_id, {}).items():
                if key not in ours or ours[key].at < line.at:
                    news.append(line)
        self._append(news)

    def _append(self, lines: list[_Line]) -> None:
        if lines:
            with self._lock:
                self._log.append(_dump(lines))
                self.refresh()

    def dump(self) -> bytes:
        """All that counts of the log, as the content of one piece."""
        return _dump([line for lines in self._by_clip.values() for line in lines.values()])


def _dump(lines: list[_Line]) -> bytes:
    return "".join(json.dumps(line._asdict()) + "\n" for line in lines).encode()
