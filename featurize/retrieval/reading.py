"""Read one feature of many clips."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from featurize.errors import DamagedError, InputError
from featurize.features import Features
from featurize.files.locations import is_url
from featurize.files.progress_bar import ProgressBar
from featurize.store.store import Store

REMOTE_READERS = 16
CLIPS_AT_ONCE = 64


def read_clips(
    store: Store, feature: str, clip_ids: list[str], read: Callable[[str], Features]
) -> Iterator[tuple[str, Features]]:
    """Each id, with what `read` gives for it. A clip that another command removes meanwhile is left out."""

    def read_if_present(clip_id: str) -> Features | None:
        try:
            return read(clip_id)
        except (InputError, DamagedError):
            if store.has(feature, clip_id):
                raise
            return None

    with (
        ThreadPoolExecutor(REMOTE_READERS) as pool,
        ProgressBar(desc=f"Reading {feature}", total=len(clip_ids)) as progress,
    ):
        for start in range(0, len(clip_ids), CLIPS_AT_ONCE):
            batch = clip_ids[start : start + CLIPS_AT_ONCE]
            results = pool.map(read_if_present, batch) if is_url(store.location) else map(read_if_present, batch)
            for clip_id, rows in zip(batch, results):
                if rows is not None:
                    yield clip_id, rows
            progress.update(len(batch))
