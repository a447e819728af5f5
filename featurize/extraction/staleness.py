"""Notice stored rows that are not of a clip's video as it is now, and that a run will not renew."""

import functools
import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from featurize.clip import Clip
from featurize.errors import DamagedError, counted, some
from featurize.extraction.plan import REMOTE_THREADS
from featurize.files.locations import fingerprint, is_url
from featurize.recipe import IMPORTED
from featurize.store.names import escape
from featurize.store.record import Record
from featurize.store.store import Store

log = logging.getLogger(__name__)


def is_stale(record: Record, clip: Clip) -> bool:
    """Whether the rows are known to be of another file or span. Not so where the file cannot be read."""
    origin = record.origin
    if origin.source.startswith(IMPORTED) or not clip.video:
        return False
    spans = {clip.span(), clip.span(sound=True)}
    try:
        sources = {(fingerprint(span.location), span.start or 0, span.end) for span in spans}
    except OSError:
        return False
    return (origin.source, origin.start or 0, origin.end) not in sources


def warn_of_other_features(store: Store, own_features: Collection[str], clips: list[Clip]) -> None:
    """A run computes its own features of these clips. The store's other features may be of an earlier video."""
    if not clips:
        return
    for name in store.features:
        if name in own_features:
            continue
        if stale := _stale_ids(store, name, clips):
            log.warning(
                "The video or span of %s has changed (%s), and %s is still that of the old one. Extract it too.",
                counted(len(stale), "clip"),
                some(stale, 3),
                name,
            )


def warn_of_failed_renewals(changed: list[Clip], failed_ids: Collection[str]) -> None:
    """A failure deletes nothing, so such a clip looks complete to whatever reads the store."""
    if stale := [clip.id for clip in changed if clip.id in failed_ids]:
        log.warning(
            "The video or span of %s has changed and then failed (%s), so the store still has features of the old one."
            " Mend it and extract again, or use `featurize remove --clip`.",
            counted(len(stale), "clip"),
            some(stale, 3),
        )


def _stale_ids(store: Store, feature: str, clips: list[Clip]) -> list[str]:
    arrays = store.backend.arrays(feature)
    present = [clip for clip in clips if escape(clip.id) in arrays]
    check = functools.partial(_has_stale_rows, store, feature)
    is_remote = is_url(store.location) or is_url(clips[0].video or "")
    pool = ThreadPoolExecutor(REMOTE_THREADS)
    try:
        verdicts = pool.map(check, present) if is_remote else map(check, present)
        return [clip.id for clip, verdict in zip(present, verdicts) if verdict]
    finally:
        pool.shutdown(cancel_futures=True)


def _has_stale_rows(store: Store, feature: str, clip: Clip) -> bool:
    try:
        record = store.record(feature, clip.id)
    except DamagedError:
        return False  # for `verify` to report
    return record is not None and is_stale(record, clip)
