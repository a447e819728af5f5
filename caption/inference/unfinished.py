"""Keep the work of a call in the cache until it ends, so that the same call goes on after a stop."""

import contextlib
import dataclasses
import json
import logging
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from caption.inference.captions import Caption
from featurize import Clip
from featurize.errors import counted
from featurize.files.cache import cache_folder, key_of
from featurize.files.locks import LockTimeout, locked

log = logging.getLogger(__name__)
KEPT_SECONDS = 30 * 24 * 3600  # for work that nobody comes back to
LOCK = "lock"
JOURNAL = "captions.jsonl"


@contextlib.contextmanager
def work_folder(*identity: object) -> Iterator[Path]:
    """The folder of the job that these values identify. It is deleted when the block ends, unless that raises.

    If the cache cannot be written, or the same job is running beside this one, the folder is a temporary one.
    """
    user = os.getuid() if hasattr(os, "getuid") else "user"
    folder = cache_folder() / f"unfinished-{user}" / key_of(*identity)
    with contextlib.ExitStack() as stack:
        try:
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(locked(folder / LOCK, timeout=0))
            folder.touch()
        except (OSError, LockTimeout):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="caption-")), "work")
            folder.mkdir()
        _delete_abandoned(folder.parent)
        yield folder
        _delete(folder)


def _delete(folder: Path) -> None:
    """It is renamed first, so that neither a kill nor the next job meets half of it."""
    with contextlib.suppress(OSError):
        folder = folder.rename(folder.with_name(uuid.uuid4().hex))
    shutil.rmtree(folder, ignore_errors=True)


def _delete_abandoned(parent: Path) -> None:
    for folder in parent.iterdir():
        with contextlib.suppress(OSError, LockTimeout):
            if time.time() - folder.stat().st_mtime > KEPT_SECONDS:
                with locked(folder / LOCK, timeout=0):
                    _delete(folder)


def write_resumably(
    clips: Sequence[Clip], keys: Sequence[str], write: Callable[[list[Clip]], Iterator[Caption]], writer_key: str
) -> list[Caption]:
    """A caption for each clip, in order. `write` is given the clips whose captions a stopped call has not left.

    A clip's key identifies all that its caption is written from, and `writer_key` the model and its search.
    """
    with work_folder(writer_key, [clip.id for clip in clips]) as folder:
        captions = _read_journal(folder / JOURNAL)
        lacking = {key: clip for key, clip in zip(keys, clips) if key not in captions}
        if kept := sum(key in captions for key in keys):
            log.info("%s already written.", counted(kept, "caption"))
        with (folder / JOURNAL).open("a", buffering=1) as journal:
            journal.write("\n")  # a kill may have torn the last line
            for key, caption in zip(lacking, write(list(lacking.values()))):
                captions[key] = caption
                if not caption.error:
                    journal.write(json.dumps([key, dataclasses.asdict(caption)]) + "\n")
    return [captions[key] for key in keys]


def _read_journal(path: Path) -> dict[str, Caption]:
    captions = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError, TypeError, KeyError):  # a torn line's caption is written again
            key, fields = json.loads(line)
            captions[key] = Caption(**fields | {"alternatives": tuple(map(tuple, fields["alternatives"]))})
    return captions
