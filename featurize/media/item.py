"""One input for an extractor, and the seconds that it covers."""

from typing import Literal, NamedTuple

import numpy as np


class Item(NamedTuple):
    """`data` is None where it would equal the item before. `end` falls short of `start + length` at a clip's end."""

    data: np.ndarray | None
    start: float
    length: float
    end: float

    def times(self, parts: int = 1) -> np.ndarray:
        """For a network that gives `parts` rows for one item: those that start within the clip."""
        edges = self.start + self.length * np.arange(parts + 1) / parts
        times = np.minimum(np.stack([edges[:-1], edges[1:]], axis=1), self.end)
        return times[: max(1, int((edges[:-1] < self.end - 1e-6).sum()))]


class StreamFault(NamedTuple):
    """Damage in the stream that one feature reads. It follows that feature's last item.

    - "concealed": the decoder hid a few errors. The rows are stored, and marked as partial.
    - "incomplete": a part is missing. The rows are stored, and marked, only if the user allows partial clips.
    - "unreadable": there is nothing to store.
    """

    cause: str
    extent: Literal["concealed", "incomplete", "unreadable"]


class Untreated(NamedTuple):
    """The stream says that it is HDR, or interlaced, and this feature has the treatment for that turned off.

    It comes at most once for each treatment, after the feature's last item and before its StreamFault.
    """

    treatment: Literal["tone_map", "deinterlace"]
