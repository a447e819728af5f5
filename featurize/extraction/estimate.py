"""What a run would add to the store, for a dry run."""

import math
import shutil
from pathlib import Path

from featurize.extraction.extraction_job import ExtractionJob
from featurize.extraction.job import Work
from featurize.extraction.lengths import declared_lengths
from featurize.extraction.summary import Estimate
from featurize.features import stored_type
from featurize.files.locations import is_url
from featurize.media.probe import declared_rates
from featurize.needs import Frames, Sound, row_giver
from featurize.store import layout

RECORD_BYTES = 800
RECORD_BYTES_PER_ROW = 30  # its times and its checksum
TEXT_BYTES_PER_ROW = 80
FILES_PER_ARRAY = 2
USUAL_FPS = 30
USUAL_ROW_SECONDS = 4  # of a shot, or of a line of speech


def estimate(job: ExtractionJob, work: list[Work]) -> Estimate:
    """A clip whose file declares no duration is taken to be as long as the others are on average."""
    declared = declared_lengths(work, _probe_timeout(work))
    known = [seconds for seconds in declared if seconds is not None]
    average = sum(known) / max(1, len(known))
    lengths = [average if seconds is None else seconds for seconds in declared]
    total_bytes = 0
    for name, extractor in job.pipeline.items():
        own_work = [item for item in work if name in item.features]
        own_lengths = [seconds for item, seconds in zip(work, lengths) if name in item.features]
        row_bytes = layout.row_bytes(stored_type(extractor.row_type(), job.options.dtype)) or TEXT_BYTES_PER_ROW
        total_bytes += _rows(job, name, own_work, own_lengths) * (row_bytes + RECORD_BYTES_PER_ROW)
        total_bytes += len(own_lengths) * RECORD_BYTES
    return Estimate(
        to_do=len(work),
        hours=sum(lengths) / 3600,
        bytes=total_bytes,
        files=FILES_PER_ARRAY * sum(len(item.features) for item in work),
        free_bytes=_free_bytes(job.store),
    )


def _probe_timeout(work: list[Work]) -> float:
    return 60 + len(work) / 20


def _frame_rates(work: list[Work]) -> list[float]:
    """Each clip's own rate: what its file declares, or for a folder of frames its `fps`."""
    videos = [item.clip.video or "" for item in work]
    declared = declared_rates(list(dict.fromkeys(videos)), _probe_timeout(work))
    return [declared.get(video) or item.clip.fps or USUAL_FPS for item, video in zip(work, videos)]


def _upstream_rows(job: ExtractionJob, feature: str, work: list[Work], lengths: list[float]) -> int:
    if feature in job.pipeline and not job.pipeline[feature].has_last_stage:
        return _rows(job, feature, work, lengths)
    return sum(math.ceil(seconds / USUAL_ROW_SECONDS) for seconds in lengths)


def _rows(job: ExtractionJob, feature: str, work: list[Work], lengths: list[float]) -> int:
    needs = job.pipeline[feature].needs()
    rows_per_input = job.pipeline[feature].rows_per_input()
    if isinstance(needs, Sound):
        inputs_per_second = needs.rate / needs.hop
    elif giver := row_giver(needs):
        inputs_per_row = (needs.count or 1) if isinstance(needs, Frames) else 1
        return _upstream_rows(job, giver, work, lengths) * inputs_per_row * rows_per_input
    elif not isinstance(needs, Frames):
        return len(lengths) * rows_per_input
    elif needs.every_frame:
        return sum(math.ceil(seconds * fps * rows_per_input) for seconds, fps in zip(lengths, _frame_rates(work)))
    elif needs.count:
        return len(lengths) * needs.count * rows_per_input
    else:
        inputs_per_second = (needs.fps or 0) / (needs.hop or needs.window or 1)
    return sum(math.ceil(seconds * inputs_per_second * rows_per_input) for seconds in lengths)


def _free_bytes(location: str) -> int | None:
    if is_url(location):
        return None
    nearest_folder = next(path for path in (Path(location), *Path(location).parents) if path.exists())
    return shutil.disk_usage(nearest_folder).free
