"""Write captions as COCO results JSON, or as subtitles."""

import html
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from featurize.errors import InputError, some, unknown

if TYPE_CHECKING:
    from caption.inference.describer import Caption


def to_json(captions: "Iterable[Caption]", n_best: int = 0) -> str:
    """COCO results JSON. With `n_best`, each entry also lists that many sentences with their scores."""
    entries = []
    for caption in (caption for caption in captions if not caption.error):
        entry: dict[str, Any] = {"image_id": caption.id, "caption": caption.text}
        if caption.end is not None:
            entry |= {"start": round(caption.start or 0, 3), "end": round(caption.end, 3)}
        if n_best:
            entry["n_best"] = [{"caption": text, "score": score} for text, score in caption.alternatives[:n_best]]
        entries.append(json.dumps(entry))
    return "[\n" + ",\n".join(entries) + "\n]\n"


def _stamp(seconds: float | None, point: str) -> str:
    whole, milliseconds = divmod(round((seconds or 0) * 1000), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}{point}{milliseconds:03d}"


def to_subtitles(captions: "Iterable[Caption]", format: str = "srt") -> str:
    """One video's timed captions as "srt" or "vtt"."""
    if format not in ("srt", "vtt"):
        raise unknown("subtitle format", format, ("srt", "vtt"))
    cues = [caption for caption in captions if not caption.error]
    if any(cue.end is None for cue in cues):
        raise InputError("Subtitles need timed captions. Ask `videos` for them with `every`.")
    if len(ids := dict.fromkeys(cue.id for cue in cues)) > 1:
        raise InputError(f"Subtitles are of one video, and these captions are of {some(ids)}. Give each by itself.")
    blocks, point = (["WEBVTT\n"], ".") if format == "vtt" else ([], ",")
    for number, caption in enumerate(cues, 1):
        text = " ".join(caption.text.split())
        # SRT has no escapes, and players take <...> and {...} for markup.
        text = (
            html.escape(text, quote=False)
            if format == "vtt"
            else text.translate(str.maketrans("<>{}", "\u2039\u203a()"))
        )
        blocks.append(f"{number}\n{_stamp(caption.start, point)} --> {_stamp(caption.end, point)}\n{text}\n")
    return "\n".join(blocks) + "\n"
