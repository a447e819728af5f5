"""Where `decode` and `describe` write their captions, and in which format."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from caption.inference import outputs
from caption.inference.captions import Caption
from caption.inference.cues import list_videos
from featurize import Clip
from featurize.cli.console import echo
from featurize.cli.sources import ClipSource
from featurize.exchange.subtitles import SUBTITLE_FORMATS, subtitle_paths
from featurize.files.documents import PathLike
from featurize.files.outputs import Output
from featurize.inputs.extra_columns import read_extra_columns
from featurize.inputs.manifest_output import ManifestOutput, manifest_bytes

log = logging.getLogger(__name__)
MANIFEST_FORMAT = "manifest"
MANIFEST_ENDINGS = ("jsonl", "ndjson", "parquet")  # `--format manifest` writes a .csv or .json one too
FORMATS = ("json", "csv", *SUBTITLE_FORMATS, MANIFEST_FORMAT)
TEXT_FORMAT = "txt"
BYTE_ORDER_MARK = "\ufeff"  # by which a spreadsheet knows UTF-8


def _ending(out: str | None) -> str:
    return Path(out or "").suffix.lower().removeprefix(".")


def default_format(out: str | None, timed: bool) -> str:
    """The format that the ending of `out` names. Without one, SRT for timed captions and JSON for others."""
    if _ending(out) in MANIFEST_ENDINGS:
        return MANIFEST_FORMAT
    if _ending(out) in FORMATS:
        return _ending(out)
    default = "srt" if timed else "json"
    if _ending(out) and not Path(out or "").is_dir():
        log.warning("%s gets %s, because its ending names no format.", out, default.upper())
    return default


def clips_of(source: ClipSource, store: str | None) -> list[Clip]:
    """The clips to caption. Paths alone mean whole videos, whatever captions lie among them."""
    if source == ClipSource(source.paths):
        return list_videos(source.paths)
    return source.clips(store=store, splits=False)


def are_several(paths: Sequence[str], videos: Sequence[Clip]) -> bool:
    """Whether these paths may stand for more than one video. A folder does, even while it holds only one."""
    return len(videos) > 1 or any(Path(path).is_dir() for path in paths)


class Destination:
    """Standard output, one file, or a folder with a file of subtitles for each video. Make it before the work.

    Raises InputError for a file that may not be replaced, or cannot be written. No video or other input is replaced.
    A manifest that is written keeps the scores and other extra columns of `manifest`, which lists the videos.
    """

    def __init__(
        self,
        out: str | None,
        output_format: str,
        videos: Sequence[Clip],
        *,
        several: bool,
        other_inputs: Sequence[PathLike | Clip | None],
        overwrite: bool,
        manifest: str | None = None,
    ) -> None:
        self._format = output_format
        self._several = several
        self._extra_by_id = read_extra_columns(manifest) if manifest and output_format == MANIFEST_FORMAT else {}
        self._inputs = [*videos, *other_inputs]
        self._overwrite = overwrite
        self._folder = _subtitle_folder(out, several) if output_format in SUBTITLE_FORMATS else None
        self._kind = "subtitles" if output_format in SUBTITLE_FORMATS else "captions"
        self._file: Output | None = None
        if out and output_format == MANIFEST_FORMAT:
            self._file = ManifestOutput(out, inputs=self._inputs, overwrite=overwrite)
        elif out and not self._folder:
            self._file = Output(out, self._kind, inputs=self._inputs, overwrite=overwrite)
        self._file_by_video: dict[str, Output] = {}
        self._add_subtitle_files([video.id for video in videos])

    def _add_subtitle_files(self, video_ids: list[str]) -> None:
        if self._folder is None:
            return
        all_ids = dict.fromkeys([*self._file_by_video, *video_ids])
        names = subtitle_paths(all_ids, self._format)
        new_ids = [video_id for video_id in names if video_id not in self._file_by_video]
        paths = [self._folder / names[video_id] for video_id in new_ids]
        files = Output.several(paths, self._kind, inputs=self._inputs, overwrite=self._overwrite)
        self._file_by_video.update(zip(new_ids, files))

    def write(self, captions: list[Caption], n_best: int = 0) -> None:
        """Write the captions that have no `error`. If all have one, an earlier output stays as it is."""
        written = [own for own in captions if not own.error]
        if self._folder:
            by_video = outputs.by_video(written)
            self._add_subtitle_files(list(by_video))  # a store lengthens the id of a namesake of one of its videos
            for video_id, cues in by_video.items():
                _write(outputs.to_subtitles(cues, self._format), self._file_by_video[video_id])
        elif isinstance(self._file, ManifestOutput):
            if written:
                self._file.write_clips(outputs.to_clips(written), self._extra(written))
                _announce(self._file)
        elif written or (self._format in ("json", "csv") and not (self._file and self._file.path.is_file())):
            _write(self._as_text(written, n_best), self._file)

    def _extra(self, captions: list[Caption]) -> list[Mapping[str, Any]]:
        """For each line of the manifest. A column `caption` holds an earlier one, which the new one replaces."""
        lines = [self._extra_by_id.get(clip.id, {}) for clip in outputs.to_clips(captions)]
        return [{name: value for name, value in line.items() if name != "caption"} for line in lines]

    def _as_text(self, captions: list[Caption], n_best: int) -> str:
        if self._format == "json":
            return outputs.to_json(captions, n_best)
        if self._format == MANIFEST_FORMAT:
            return manifest_bytes(outputs.to_clips(captions), extra=self._extra(captions)).decode()
        if self._format == "csv":
            table = outputs.to_csv(captions, n_best)
            return BYTE_ORDER_MARK + table if self._file and not table.isascii() else table
        if self._format == TEXT_FORMAT:
            return outputs.to_text(captions, with_ids=self._several)
        return outputs.to_subtitles(captions, self._format)


def _subtitle_folder(out: str | None, several: bool) -> Path | None:
    """The folder that takes a file for each video, or None where one video's subtitles go to `out` itself."""
    if several and (not out or _ending(out) in SUBTITLE_FORMATS):
        raise click.UsageError("Several videos need a subtitle file each: name a folder with --out.")
    if out and (several or out.endswith("/") or Path(out).is_dir()):
        return Path(out)
    return None


def _announce(file: Output) -> None:
    echo(f"Wrote {click.format_filename(file.name)}", err=True)


def _write(text: str, file: Output | None) -> None:
    if file:
        file.write(text.encode(errors="backslashreplace"))
        _announce(file)
    else:
        echo(text.rstrip("\n"))


def exit_if_any_failed(captions: list[Caption]) -> None:
    """Print each error once, and end the command with status 1 if there is one."""
    errors = dict.fromkeys(own.error for own in captions if own.error)
    for error in errors:
        echo(f"Failed {error}", err=True)
    if errors:
        raise SystemExit(1)
