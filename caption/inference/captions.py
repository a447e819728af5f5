"""A caption that a model wrote."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from featurize import Clip, ClipError, InputError
from featurize.files.documents import PathLike
from featurize.redaction import hide_secrets


@dataclass(frozen=True)
class Caption:
    """The caption `text` of the clip `id`.

    `alternatives` holds every sentence that the search found, with its score, best first.
    `start` and `end` are set for a timed caption. For a video that cannot be read, `error` is set and `text` is empty.
    `retrieved_from` is the id of the training clip whose caption this is, where consensus chose a retrieved one.
    `describe` and `Describer.decode` set `clip`: the video or the part of it that was captioned, under its stored id.
    """

    id: str
    text: str
    alternatives: tuple[tuple[str, float], ...] = ()
    start: float | None = None
    end: float | None = None
    error: str | None = None
    retrieved_from: str | None = None
    clip: Clip | None = field(default=None, compare=False, repr=False)


def written_json(caption: Caption) -> str:
    """What a run has written, as one line."""
    return json.dumps([caption.text, caption.alternatives, caption.retrieved_from])


def from_written_json(clip: Clip, line: str) -> Caption:
    """The inverse of `written_json`, as this clip's caption. Raises ValueError for a line that is cut off."""
    text, alternatives, retrieved_from = json.loads(line)
    return Caption(clip.id, text, tuple(map(tuple, alternatives)), clip.start, clip.end, retrieved_from=retrieved_from)


def failed(clip: Clip, error: Exception | str) -> Caption:
    """The caption that stands for a clip that failed."""
    message = hide_secrets(str(error))
    if clip.end is not None:
        message += f" (from {clip.start or 0:g} to {clip.end:g} s)"
    return Caption(clip.id, "", start=clip.start, end=clip.end, error=message)


def failures_last(captions: Iterable[Caption]) -> list[Caption]:
    """The captions in their order, and then those with an `error`."""
    return sorted(captions, key=lambda caption: caption.error is not None)


def only_text(captions: list[Caption], path: PathLike) -> str:
    """The text of the one video at `path`. Raises ClipError if that failed, and InputError if there are several."""
    first, *others = captions
    if others:
        raise InputError(f"{hide_secrets(str(path))} holds several videos. Caption them with `videos`.")
    if first.error:
        raise ClipError(first.error)
    return first.text
