"""The file of one cut clip: its name, and the note within it by which a later run knows that it is done."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import av

from featurize.clip import Clip
from featurize.curation.clip_format import ClipFormat
from featurize.files.cache import key_of
from featurize.files.locations import fingerprint
from featurize.files.versions import version_of

KIND = "part of a cut"  # of every file that `cut` writes
REVISION = 1  # raise it when the same arguments give another clip
MAX_NAME_BYTES = 200
DIGEST_DIGITS = 8
# What a file system, a shell, a URL or a glob would take for more than a letter.
UNSAFE = re.compile(r"""^[.\-\s]|[\x00-\x1f\x7f\ud800-\udfff/\\:*?"<>|#%\[\]{}]""")
NOTE = re.compile(r"featurize cut (\w+) (\w+)")


@dataclass(frozen=True)
class ClipFile:
    """What a written clip's file says of itself. The keys are those of `format_key` and `source_key`."""

    format_key: str
    source_key: str
    frames: int
    seconds: float
    width: int
    height: int


def format_key(clip: Clip, clip_format: ClipFormat) -> str:
    """Stands for the span, and for how it is written."""
    times = [clip.start or 0, clip.end, clip.audio_start or 0, clip.audio_end, clip.fps]
    return key_of(REVISION, [time and float(time) for time in times], repr(clip_format))


def source_key(locations: Sequence[str]) -> str:
    """Stands for the content of a video and of its sound file. Raises OSError or ClipError if one cannot be read."""
    return key_of([(fingerprint(location), version_of(location).time) for location in locations])


def note_of(format_key: str, source_key: str) -> str:
    return f"featurize cut {format_key} {source_key}"


def read_clip_file(path: Path) -> ClipFile | None:
    """None for a file that `cut` has not written."""
    try:
        with av.open(f"file:{path}", format="mp4") as container:
            note = NOTE.fullmatch(container.metadata.get("comment", ""))
            if not note:
                return None
            video = container.streams.video[0]
            seconds = float((video.duration or 0) * (video.time_base or 0))
            return ClipFile(note[1], note[2], video.frames, seconds, video.width, video.height)
    except av.FFmpegError:
        return None


def file_stems(clip_ids: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """For each clip a name without an ending, which is safe in any folder, and like the `wanted` one.

    Where two would be the same, each that is not just its clip's id gets a digest of that.
    """
    stems = [UNSAFE.sub("_", name).encode()[:MAX_NAME_BYTES].decode(errors="ignore") for name in wanted]
    uses = Counter(map(_as_compared, stems))
    distinct = []
    for clip_id, stem in zip(clip_ids, stems):
        is_clear = uses[_as_compared(stem)] == 1 or (stem == clip_id and stem.isascii())
        distinct.append(stem if is_clear else f"{stem}-{key_of(clip_id)[:DIGEST_DIGITS]}")
    return distinct


def _as_compared(name: str) -> str:
    """As the most lenient file system sees it."""
    return unicodedata.normalize("NFC", name).casefold()
