"""Keep the work of a call in the cache until it ends, so that the same call goes on after a stop."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from caption.inference.captions import Caption, from_written_json, written_json
from featurize import Clip
from featurize.errors import counted
from featurize.files.cache import key_of
from featurize.files.cache_folders import CacheFolder
from featurize.files.locks import LockTimeout
from featurize.files.progress_bar import with_progress

log = logging.getLogger(__name__)
JOURNAL = "captions.txt"  # on each line a clip's key, a space, and what was written for it


@contextlib.contextmanager
def work_folder(*identity: object) -> Iterator[Path]:
    """The folder of the job that these values identify. It is deleted when the block ends, unless that raises.

    If the cache cannot be written, or the same job is running beside this one, the folder is a temporary one.
    """
    user = os.getuid() if hasattr(os, "getuid") else "user"
    jobs = CacheFolder.named(f"unfinished-{user}")
    job = jobs.child(key_of(*identity))
    work = job.child("work")  # whose lock lies in `job`, and goes with it
    with contextlib.ExitStack() as stack:
        try:
            jobs.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(work.locked(timeout=0))
            work.path.mkdir(exist_ok=True)
        except (OSError, LockTimeout):
            job = work = CacheFolder(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="caption-"))))
        job.mark_used()
        jobs.prune()
        yield work.path
        job.delete()


def write_resumably(
    clips: Sequence[Clip], keys: Sequence[str], write: Callable[[list[Clip]], Iterator[Caption]], writer_key: str
) -> list[Caption]:
    """A caption for each clip, in order. `write` is given the clips whose captions a stopped call has not left.

    A clip's key identifies all that its caption is written from, and `writer_key` the model and its search.
    """
    clip_of = dict(zip(keys, clips))
    with work_folder(writer_key, [clip.id for clip in clips]) as folder:
        captions = _read_journal(folder / JOURNAL, clip_of)
        if captions:
            log.info("%s already written.", counted(len(captions), "caption"))
        lacking = {key: clip for key, clip in clip_of.items() if key not in captions}
        written = with_progress(write(list(lacking.values())), "Captions", len(clip_of), "clips", done=len(captions))
        with (folder / JOURNAL).open("a", buffering=1) as journal:
            journal.write("\n")  # a kill may have torn the last line
            for caption, key in zip(written, lacking):
                captions[key] = caption
                if not caption.error:
                    journal.write(f"{key} {written_json(caption)}\n")
    return [captions[key] for key in keys]


def _read_journal(path: Path, clip_of: dict[str, Clip]) -> dict[str, Caption]:
    captions = {}
    for line in path.read_text(errors="replace").splitlines() if path.exists() else []:
        key, _, written = line.partition(" ")
        with contextlib.suppress(ValueError, KeyError):  # the line is torn, or its clip has changed
            captions[key] = from_written_json(clip_of[key], written)
    return captions
