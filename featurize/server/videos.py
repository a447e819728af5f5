"""Give a browser a clip's video: the file itself where it can play that, and otherwise short pieces in H.264."""

import contextlib
import functools
import hashlib
import math
import threading
from pathlib import Path
from typing import Any

from featurize.clip import Clip, part_of
from featurize.curation.clip_format import ClipFormat
from featurize.curation.encoding import encode_clip
from featurize.diagnostics.filmstrip import thumbnail
from featurize.diagnostics.playable import why_unplayable
from featurize.errors import ClipError, InputError, error_message
from featurize.files.atomic import replacing
from featurize.files.cache import key_of
from featurize.files.locations import is_url, size_of
from featurize.files.versions import is_remote, version_of
from featurize.media.container import open_media
from featurize.media.decode import duration

PIECE_SECONDS = 12
PIECE_FORMAT = ClipFormat(max_height=540, preset="ultrafast")
KEPT_FILES = 32  # of each kind: pieces, and pictures that were searched by
KEPT_THUMBNAILS = 1024  # about 12 MB


def why_absent(clip: Clip) -> str | None:
    """No server is asked, so a remote video is taken to be there."""
    if not clip.video:
        return "The store does not record a video for this clip."
    if not is_remote(clip.video) and size_of(clip.video) is None:
        return f"The video is missing: there is no {clip.video}."
    return None


def playback(clip: Clip) -> dict[str, Any]:
    """How the page plays a clip: as the `file`, in `pieces`, or not at all, for a `problem`."""
    problem = why_absent(clip)
    if problem is None:
        try:
            end = clip.end or _declared_end(clip) or (clip.start or 0) + duration(clip.span())
            return {"mode": "file" if is_playable(clip) else "pieces", "end": end, "piece_seconds": PIECE_SECONDS}
        except (ClipError, OSError) as error:
            problem = f"The video cannot be read: {error_message(error)}."
    return {"mode": None, "problem": problem}


def _declared_end(clip: Clip) -> float | None:
    """The header's word will do for a player, and spares reading all of a long file."""
    with contextlib.suppress(ClipError, IsADirectoryError), open_media(clip.video or "") as media:
        return media.declared_seconds
    return None


def is_playable(clip: Clip) -> bool:
    """Whether the file may be sent as it is. So a store cannot have any other file sent by calling it a video."""
    return not is_url(clip.video or "") and why_unplayable(clip) is None


class Videos:
    """Keeps the latest thumbnails in memory, and the latest pieces and pictures in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._encoding = threading.Lock()  # so that a piece is made once, though a player asks for several ranges
        self._thumbnail = functools.lru_cache(KEPT_THUMBNAILS)(lambda clip, second, version: thumbnail(clip, second))

    def thumbnail(self, clip: Clip, second: float | None) -> bytes:
        """A JPEG of the frame at a second of the file, or else of the clip's start. Raises ClipError and OSError."""
        return self._thumbnail(clip, second, _version(clip))

    def piece(self, clip: Clip, second: float) -> Path:
        """An MP4 file of the clip from this second of its file on. Raises ClipError and OSError."""
        path = self._folder / f"{key_of(clip.id, _version(clip), second)}.mp4"
        with contextlib.nullcontext() if path.exists() else self._encoding:
            if not path.exists():
                start = max(0, second - (clip.start or 0))
                end = min(second + PIECE_SECONDS, clip.end or math.inf) - (clip.start or 0)
                if end <= start:
                    raise ClipError("it ends before that second")
                with replacing(path) as draft:
                    encode_clip(part_of(clip, start, end), draft, PIECE_FORMAT)
                self._delete_oldest("*.mp4")
        return path

    def add_picture(self, content: bytes) -> str:
        """Keep a picture to search by, and give its key. Raises InputError for a file that `search` cannot read."""
        key = hashlib.sha256(content).hexdigest()
        path = self._folder / f"{key}.upload"
        with replacing(path) as draft:
            draft.write_bytes(content)
        try:
            self.preview(key)
        except ClipError as error:
            path.unlink(missing_ok=True)
            raise InputError(f"That file cannot be read as a picture: {error_message(error)}.") from error
        self._delete_oldest("*.upload")
        return key

    def picture(self, key: str) -> Path:
        """Raises InputError for a key that `add_picture` has not given, or has forgotten."""
        path = next((path for path in self._folder.glob("*.upload") if path.stem == key), None)
        if path is None:
            raise InputError("The server no longer has that picture. Choose it again.")
        return path

    def preview(self, key: str) -> bytes:
        """A small JPEG of a picture that was added."""
        return self.thumbnail(Clip(key, str(self.picture(key))), None)

    def _delete_oldest(self, pattern: str) -> None:
        with contextlib.suppress(OSError):  # another request has been first
            for path in sorted(self._folder.glob(pattern), key=lambda path: path.stat().st_mtime)[:-KEPT_FILES]:
                path.unlink()


def _version(clip: Clip) -> object:
    if problem := why_absent(clip):
        raise ClipError(problem)
    assert clip.video
    return clip.video if is_remote(clip.video) else version_of(clip.video)
