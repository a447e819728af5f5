"""Write captions as COCO results JSON, as CSV, as plain text, as clips, or as subtitles."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from caption.inference.captions import Caption
from featurize import Clip, InputError
from featurize.errors import some, unknown
from featurize.exchange.subtitles import SUBTITLE_FORMATS, format_subtitles
from featurize.files import spreadsheet


def _entries(captions: Iterable[Caption], n_best: int) -> list[dict[str, Any]]:
    entries = []
    for caption in captions:
        if caption.error:
            continue
        entry: dict[str, Any] = {"image_id": caption.id, "caption": caption.text}
        if caption.end is not None:
            entry["start"] = round(caption.start or 0, 3)
            entry["end"] = round(caption.end, 3)
        if n_best:
            entry["n_best"] = [{"caption": text, "score": score} for text, score in caption.alternatives[:n_best]]
        entries.append(entry)
    return entries


def _json_line(entry: dict[str, Any]) -> str:
    """Every script stays legible. A line with a character that cannot be shown is escaped."""
    line = json.dumps(entry, ensure_ascii=False)
    return line if line.isprintable() else json.dumps(entry)


def to_json(captions: Iterable[Caption], n_best: int = 0) -> str:
    """Return COCO results JSON for the captions that have no `error`.

    With `n_best`, each entry also lists that many sentences with their scores.
    """
    lines = [_json_line(entry) for entry in _entries(captions, n_best)]
    return "[\n" + ",\n".join(lines) + "\n]\n"


def to_csv(captions: Iterable[Caption], n_best: int = 0) -> str:
    """The entries of `to_json` as a table. With `n_best`, each row also has that many sentences and scores."""
    entries = _entries(captions, n_best)
    time_keys = ["start", "end"] if any("end" in entry for entry in entries) else []
    header = ["id", "caption", *time_keys]
    for rank in range(1, n_best + 1):
        header += [f"caption_{rank}", f"score_{rank}"]
    rows: list[list[Any]] = [header]
    for entry in entries:
        row = [entry["image_id"], entry["caption"], *(entry.get(key) for key in time_keys)]
        for alternative in entry.get("n_best", ()):
            row += [alternative["caption"], alternative["score"]]
        rows.append(row)
    return spreadsheet.to_csv(rows)


def to_text(captions: Iterable[Caption], with_ids: bool) -> str:
    """A line for each caption that has no `error`, after its id and its seconds. Without ids, line breaks are kept."""
    lines = []
    for entry in _entries(captions, n_best=0):
        labels = [entry["image_id"]] if with_ids else []
        if "end" in entry:
            labels.append(f"{entry['start']:.1f}-{entry['end']:.1f}")
        if labels:
            lines.append(f"{' '.join(labels)}: {' '.join(entry['caption'].split())}\n")
        else:
            lines.append(f"{entry['caption']}\n")
    return "".join(lines)


def to_clips(captions: Iterable[Caption]) -> list[Clip]:
    """For a manifest: the clips that were captioned, each with its new caption in place of any that it had."""
    return [dataclasses.replace(own.clip, captions=(own.text,)) for own in captions if own.clip and not own.error]


def _check_one_timed_video(cues: list[Caption]) -> None:
    if any(cue.end is None for cue in cues):
        raise InputError("Subtitles need timed captions. Ask `videos` for them with `every`.")
    ids = dict.fromkeys(cue.id for cue in cues)
    if len(ids) > 1:
        raise InputError(f"Subtitles are of one video, and these captions are of {some(ids)}. Give each by itself.")
    if sum(not cue.start for cue in cues) > 1:
        raise InputError(
            f"Subtitles are of one video, and several of these captions start at 0 s: are they of two videos"
            f" called {some(ids)}? Give each by itself."
        )


def to_subtitles(captions: Iterable[Caption], format: str = "srt") -> str:
    """Return one video's timed captions as "srt" or "vtt".

    Raises InputError for another format, for captions without times, and for captions of several videos.
    """
    if format not in SUBTITLE_FORMATS:
        raise unknown("subtitle format", format, SUBTITLE_FORMATS)
    cues = [caption for caption in captions if not caption.error]
    _check_one_timed_video(cues)
    return format_subtitles([(cue.start or 0, cue.end or 0, cue.text) for cue in cues], format)


def by_video(captions: Iterable[Caption]) -> dict[str, list[Caption]]:
    """The timed captions of each id."""
    grouped: dict[str, list[Caption]] = {}
    for caption in captions:
        grouped.setdefault(caption.id, []).append(caption)
    return grouped
