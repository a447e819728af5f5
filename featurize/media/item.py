"""What the decoder yields for a feature: its inputs, then any word on the stream that they came from."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

VideoFilter = Literal["tone_map", "deinterlace"]
ROUNDING_SECONDS = 1e-6


class Item(NamedTuple):
    """One input for an extractor, and the seconds that it covers.

    `data` is None where it would equal the item before. `end` falls short of `start + length` at a clip's end.
    """

    data: np.ndarray | None
    start: float
    length: float
    end: float

    def times(self, parts: int = 1) -> np.ndarray:
        """The start and end of each of `parts` equal parts, as (rows, 2), for a network that gives several rows.

        Parts that start after the clip's end are left out. The first is always kept.
        """
        edges = self.start + self.length * np.arange(parts + 1) / parts
        starts = edges[:-1]
        times = np.minimum(np.stack([starts, edges[1:]], axis=1), self.end)
        within_clip = int((starts < self.end - ROUNDING_SECONDS).sum())
        return times[: max(1, within_clip)]


def whole_times(items: Sequence[Item]) -> np.ndarray:
    """The `times` of items that give one row each, all at once, as (items, 2)."""
    return np.array([(min(item.start, item.end), min(item.start + item.length, item.end)) for item in items], float)


class StreamFault(NamedTuple):
    """Damage in the stream that one feature reads. It follows that feature's last item.

    - "concealed": the decoder hid a few errors. The rows are stored, and marked as partial.
    - "incomplete": a part is missing. The rows are stored, and marked, only if the user allows partial clips.
    - "unreadable": there is nothing to store.
    """

    cause: str
    extent: Literal["concealed", "incomplete", "unreadable"]


class Untreated(NamedTuple):
    """The stream says that it is HDR, or interlaced, and this feature has the filter for that turned off.

    It comes at most once for each video filter, after the feature's last item and before its StreamFault.
    """

    video_filter: VideoFilter


Event = Item | Untreated | StreamFault
