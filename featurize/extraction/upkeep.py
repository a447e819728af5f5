"""What a long extraction or import does for the store that it has filled."""

import logging
import shlex
from collections.abc import Iterable

from featurize.store.store import Store

log = logging.getLogger(__name__)
ARRAYS_BETWEEN_LISTINGS = 50_000  # after so many, their markers are exchanged for a list
LONG_RUN_CLIPS = 1000  # a shorter run does not count the store's arrays, which would cost more than its work
MANY_LOOSE_ARRAYS = 10_000


def suggest_packing(store: Store, features: Iterable[str], clips_done: int) -> None:
    """Say so, if a long run has left these features with many arrays that each have files of their own."""
    if clips_done < LONG_RUN_CLIPS:
        return
    loose = sum(store.loose_arrays(feature) for feature in features)
    if loose >= MANY_LOOSE_ARRAYS:
        log.info(
            "The store has %s arrays in files of their own. `featurize pack %s --in-place` joins them into a few.",
            f"{loose:,}",
            shlex.quote(store.location),
        )
