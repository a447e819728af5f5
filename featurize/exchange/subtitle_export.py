"""Write a store's features of text as subtitle files, one for each clip."""

import logging
from collections.abc import Sequence
from pathlib import Path

from featurize.errors import InputError, some
from featurize.exchange.exported_rows import ExportedClips, ExportedRows
from featurize.exchange.subtitles import Cue, format_subtitles, subtitle_paths
from featurize.features import Features, TextRow
from featurize.files.outputs import Inputs, OutputFolder
from featurize.store.record import Record
from featurize.store.store import Store

log = logging.getLogger(__name__)
MAX_ONLY_CUE_SECONDS = 60  # one text for a longer clip sums it up, and is no subtitle


def export_subtitles(
    clips: ExportedClips, folder: Path, features: Sequence[str], format: str, overwrite: bool
) -> dict[str, int]:
    """Write `FEATURE/ID.FORMAT` for these features, or for all that hold text. Returns each one's number of clips.

    Everything is checked before the first file is written.
    """
    store = clips.store
    exports = {feature: ExportedRows(clips, feature) for feature in features or _text_features(store)}
    paths = {feature: _paths(rows, format) for feature, rows in exports.items()}
    if any(map(store.ids, paths)) and not any(paths.values()):
        raise InputError(f"No clip of {store.location} has text that can be shown as subtitles.")
    inputs: Inputs = [store.location, store.manifest]
    outputs = {
        feature: OutputFolder(folder / feature, format, by_clip.values(), inputs=inputs, overwrite=overwrite)
        for feature, by_clip in paths.items()
    }
    for feature, by_clip in paths.items():
        with outputs[feature].draft() as draft:
            for part, rows in exports[feature]:
                if part.clip.id in by_clip:
                    text = format_subtitles(_cues(rows, part.clip.start or 0), format)
                    draft.write(by_clip[part.clip.id], text.encode())
    return {feature: len(by_clip) for feature, by_clip in paths.items()}


def _paths(rows: ExportedRows, format: str) -> dict[str, str]:
    """The relative path of each clip that gets subtitles."""
    feature = rows.name
    paths = subtitle_paths([part.clip.id for part in rows.parts], format)
    summed_up = []
    for part in rows.parts:
        record = rows.records(part.whole.id)[feature]
        _check_is_timed_text(feature, record)
        if record.rows == 1 and record.times[0, 1] - record.times[0, 0] > MAX_ONLY_CUE_SECONDS:
            summed_up.append(part.clip.id)
    if summed_up:
        log.warning(
            "No subtitles are written for %s, whose %s is one text for over a minute."
            " For a caption every few seconds, run: caption describe VIDEO --out FILE.%s",
            some(summed_up),
            feature,
            format,
        )
    for clip_id in summed_up:
        del paths[clip_id]
    return paths


def _text_features(store: Store) -> list[str]:
    found = [feature for feature in store.features if store.row_type(feature) == TextRow()]
    if not found:
        raise InputError(
            f"Subtitles need a feature of text, and {store.location} has only {some(store.features) or 'clips'}."
            " To add speech, run `featurize extract --pipeline transcript`."
        )
    return found


def _check_is_timed_text(feature: str, record: Record) -> None:
    if not isinstance(record.row_type, TextRow):
        raise InputError(f"The feature {feature} holds numbers, and subtitles need text. Export it in another format.")
    if not record.timed:
        raise InputError(
            f"The feature {feature} has no times for clip {record.id!r}, and subtitles need them."
            " Export it in another format, or name other features."
        )


def _cues(rows: Features, span_start: float) -> list[Cue]:
    """A row's times count from the clip's start, and a player's from the video's."""
    times = (rows.times + span_start).tolist()
    return [(start, end, text) for text, (start, end) in zip(rows.values.tolist(), times) if text.strip()]
