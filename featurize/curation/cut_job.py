"""What a worker does for `cut`: encode each of its clips into a file."""

import dataclasses
import functools
import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from featurize.curation.clip_files import KIND, note_of, read_clip_file
from featurize.curation.clip_format import ClipFormat
from featurize.curation.encoding import TooShort, encode_clip
from featurize.errors import ClipError, InputError, StorageError, error_message
from featurize.extraction.job import Job, Work, Worker
from featurize.extraction.summary import Outcome
from featurize.files.outputs import Output
from featurize.media.playback import media_facts

REMEMBERED_VIDEOS = 4
# PyAV's resampler is a reference cycle that holds a megabyte, and Python's full collections may be far apart.
CLIPS_BETWEEN_COLLECTIONS = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class CutWork(Work):
    """`name` is that of the file to write, and the keys are for its note."""

    name: str
    format_key: str
    source_key: str


@dataclass(frozen=True, kw_only=True)
class CutJob(Job):
    """`folder` exists before the job begins."""

    activity = "Cutting"

    folder: str
    clip_format: ClipFormat
    overwrite: bool

    def check(self) -> None:
        if not Path(self.folder).is_dir():
            raise InputError(f"A worker cannot see {self.folder}. Name a folder that all machines share.")

    def start(self, turn: int) -> Worker:
        return CutWorker(self)


class CutWorker(Worker):
    """An outcome's result has the fields of the clip's `ClipFile`. That of a clip which is too short is None."""

    def __init__(self, job: CutJob) -> None:
        self.job = job
        self._clips_done = 0
        self._facts_of = functools.lru_cache(REMEMBERED_VIDEOS)(media_facts)

    def run(
        self, group: list[Work], report: Callable[[Outcome], None], heartbeat: Callable[[], None]
    ) -> dict[str, float]:
        started = time.perf_counter()
        for work in group:
            assert isinstance(work, CutWork)
            try:
                outcome = self._cut(work, heartbeat)
            except TooShort:
                outcome = Outcome(work.clip.id)
            except StorageError:
                raise
            except Exception as error:  # noqa: BLE001  (the boundary around one clip)
                outcome = Outcome(work.clip.id, error_message(error))
            report(outcome)
            self._clips_done += 1
            if self._clips_done % CLIPS_BETWEEN_COLLECTIONS == 0:
                gc.collect()
        return {"cut": time.perf_counter() - started}

    def _cut(self, work: CutWork, heartbeat: Callable[[], None]) -> Outcome:
        clip = work.clip
        facts = self._facts_of(clip.span()._replace(start=None, end=None))
        output = Output(Path(self.job.folder, work.name), KIND, overwrite=self.job.overwrite)
        comment = note_of(work.format_key, work.source_key)
        with output.draft() as draft:
            try:
                encode_clip(clip, draft, self.job.clip_format, comment=comment, facts=facts, heartbeat=heartbeat)
            except OSError as error:  # which `draft` would take for a fault of the folder
                raise ClipError(error_message(error)) from error
        written = read_clip_file(output.path)
        assert written
        return Outcome(clip.id, seconds=written.seconds, result=dataclasses.asdict(written))
