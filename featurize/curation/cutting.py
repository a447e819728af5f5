"""Write clips as files, in a folder that a trainer reads. What an earlier run has finished is not encoded again."""

import contextlib
import functools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from featurize.clip import Clip
from featurize.curation.clip_files import KIND, ClipFile, file_stems, format_key, read_clip_file, source_key
from featurize.curation.clip_format import ClipFormat
from featurize.curation.cut_job import CutJob, CutWork
from featurize.curation.layouts import LAYOUTS, Layout, Piece
from featurize.errors import ClipError, InputError, error_message, unknown
from featurize.extraction.executors.launch import launch
from featurize.extraction.job import Work
from featurize.extraction.options import ComputeOptions
from featurize.extraction.summary import Outcome, Summary
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, is_url, size_of
from featurize.files.outputs import Output
from featurize.inputs.collect import ClipsLike, as_clips
from featurize.inputs.manifest_output import manifest_bytes
from featurize.inputs.stored import is_store
from featurize.store.store import open_store
from featurize.table.dropped_footage import DroppedFootage

MANIFEST = "manifest.jsonl"


@dataclass
class CutSummary:
    """What `cut` did.

    `done` counts the clips that it wrote, and `skipped` those that were in the folder already. `too_short` names the
    clips with too few frames, and `failures` gives the cause for each that could not be cut. `removed` counts the
    files of an earlier run that are no part of this set.
    """

    folder: str
    done: int = 0
    skipped: int = 0
    too_short: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    removed: int = 0


def cut(
    clips: ClipsLike,
    out: PathLike,
    *,
    fps: float | None = None,
    size: str | tuple[int, int] | None = None,
    frames: int | str | None = None,
    crop_bars: bool = False,
    layout: str = "txt",
    store: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> CutSummary:
    """Write each clip as `ID.mp4` in the folder `out`, with its caption, and list them in `manifest.jsonl`.

    `clips` is a manifest, a store, what `select` returns, or videos. `size` is "832x480" or (width, height): the
    picture is scaled to fill it, and what is left over is cut off. `frames` is a number, or a rule such as "4n+1".
    Frames are taken from a clip's start, and a clip with too few is left out. `crop_bars` takes off black bars first.
    `layout` is "txt", "hub", "webdataset" or "conversations". `options` are those of `extract` for workers and
    clusters.

    No footage that a person has dropped comes from a store, or from what `select` or `search` gave. For a manifest that
    is older than the decisions, name their `store`.

    The folder holds one set. Clips that are there already are not encoded again, and files that an earlier run wrote
    for other clips are deleted. No other file is replaced, unless `overwrite`.

    Raises InputError for a wrong argument, and StorageError where the folder cannot be written. A clip that cannot be
    read is noted in the summary, and the others go on.
    """
    clip_format = ClipFormat.from_arguments(fps, size, frames, crop_bars)
    compute_options = ComputeOptions.from_arguments("cut", options)
    if layout not in LAYOUTS:
        raise unknown("layout", str(layout), LAYOUTS)
    given = [clips] if isinstance(clips, str | os.PathLike) else []
    store = store or next(filter(is_store, given), None)
    listed = as_clips(clips, splits=False)
    if store:
        opened = open_store(store)
        listed = DroppedFootage(opened, opened.decisions()).without(listed)
    if not listed:
        raise InputError("There are no clips to cut.")
    LAYOUTS[layout].check(listed)

    target = _Target(out, LAYOUTS[layout], listed, inputs=[*given, *listed], overwrite=overwrite)
    summary = CutSummary(os.fspath(out))
    files, work = _plan(listed, target, clip_format, summary)

    def note(outcome: Outcome) -> None:
        if outcome.cause:
            summary.failures[outcome.id] = outcome.cause
        elif outcome.result is None:
            summary.too_short.append(outcome.id)
        else:
            summary.done += 1
            files[outcome.id] = ClipFile(**outcome.result)

    job = CutJob(options=compute_options, folder=str(target.work), clip_format=clip_format, overwrite=overwrite)
    launch(job, work, Summary(summary.folder), note)
    summary.too_short.sort()
    pieces = [Piece(clip, target.stems[clip.id], files[clip.id]) for clip in listed if clip.id in files]
    if pieces:  # a run in which nothing works leaves an earlier set as it is
        summary.removed = target.finish(pieces)
    return summary


class _Target:
    """The folder of a set. Making this checks that every file may be written, and makes the folder."""

    def __init__(
        self, out: PathLike, layout: Layout, clips: list[Clip], inputs: list[PathLike | Clip], overwrite: bool
    ) -> None:
        if is_url(os.fspath(out)):
            raise InputError("Clips cannot be written to a URL. Name a folder on this machine, and upload it.")
        self.folder = Path(absolute(out))
        if is_store(self.folder):
            raise InputError(f"{out} is a store. Name another folder for the clips.")
        self.work = self.folder / layout.work_folder
        self._layout = layout
        self._overwrite = overwrite
        ids = [clip.id for clip in clips]
        stems = file_stems(ids, [layout.wanted_stem(clip_id) for clip_id in ids])
        self.stems = dict(zip(ids, stems))
        paths = [self.folder / name for name in (MANIFEST, *layout.names(clips, stems))]
        paths += [self.work / f"{stem}.mp4" for stem in stems]
        # Earlier outputs may be deleted, so none of them may be an input either.
        self._earlier = set(self._own_files())
        Output.several({*paths, *self._earlier}, KIND, inputs=inputs, overwrite=overwrite)
        self.work.mkdir(parents=True, exist_ok=True)
        layout.restore(self.folder, stems)
        self._earlier.update(self._own_files(self.work) if layout.work_folder else ())

    def _own_files(self, folder: Path | None = None) -> list[Path]:
        """Those that `cut` has written, and nobody has changed."""
        files = [path for path in (folder or self.folder).glob("[!.]*") if path.is_file() and not path.is_symlink()]
        return [path for path in files if Output(path, KIND, overwrite=True).is_ours()]

    def finished_file(self, clip: Clip) -> ClipFile | None:
        """What an earlier run has written under the clip's name."""
        path = self.work / f"{self.stems[clip.id]}.mp4"
        return read_clip_file(path) if path in self._earlier else None

    def finish(self, pieces: list[Piece]) -> int:
        """Write what goes with the clips, and delete the rest of an earlier set. Returns how many files that was."""
        written = set()

        def new_output(name: str) -> Output:
            written.add(self.folder / name)
            return Output(self.folder / name, KIND, overwrite=self._overwrite)

        places = self._layout.write(pieces, self.folder, new_output)
        lines = [
            Clip(piece.clip.id, place, captions=piece.clip.captions).with_split_of(piece.clip)
            for piece, place in zip(pieces, places)
        ]
        # LTX-Video's trainer reads `caption` and `media_path`.
        extra = [
            {"caption": piece.caption, "media_path": place, **piece.facts()} for piece, place in zip(pieces, places)
        ]
        new_output(MANIFEST).write(manifest_bytes(lines, ".jsonl", extra))
        written.update(self.folder / place for place in places)
        left_over = [path for path in self._earlier - written if path.parent == self.folder]
        packed = self._own_files(self.work) if self._layout.work_folder else []
        for path in (*left_over, *packed):
            path.unlink(missing_ok=True)
        if self._layout.work_folder:
            with contextlib.suppress(OSError):  # it holds a file that is not ours
                self.work.rmdir()
        return len(left_over)


def _plan(
    clips: list[Clip], target: _Target, clip_format: ClipFormat, summary: CutSummary
) -> tuple[dict[str, ClipFile], list[Work]]:
    """The files that are done, by their clips' ids, and the work that is left."""
    key_of_files = functools.cache(source_key)
    size_of_file = functools.cache(size_of)
    files = {}
    work: list[Work] = []
    for clip in clips:
        if clip.end is not None and clip_format.is_too_short(clip.end - (clip.start or 0)):
            summary.too_short.append(clip.id)
            continue
        key = format_key(clip, clip_format)
        earlier = target.finished_file(clip)
        source = None
        cause = "it has no video"
        try:
            source = clip.video and key_of_files(tuple(filter(None, (clip.video, clip.audio))))
        except (OSError, ClipError) as error:
            cause = error_message(error)
        # A clip whose video is gone cannot be made again, so it stays.
        if earlier and earlier.format_key == key and source in (earlier.source_key, None):
            files[clip.id] = earlier
            summary.skipped += 1
        elif not source:
            summary.failures[clip.id] = cause
        else:
            name = f"{target.stems[clip.id]}.mp4"
            size = size_of_file(clip.span().location) or 0
            work.append(CutWork(clip, size=size, name=name, format_key=key, source_key=source))
    return files, work
