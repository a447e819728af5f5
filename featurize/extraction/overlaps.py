"""Put the rows of overlapping inputs in the order of time, where each input gives several."""

import numpy as np

from featurize.features import Features
from featurize.needs import Frames, Need, Sound

DECIMALS = 5  # to which the starts of two rows agree if they are of one moment


def may_overlap(needs: Need) -> bool:
    """Whether an input may start before the one before it ends."""
    if not isinstance(needs, Frames | Sound):
        return False
    if isinstance(needs, Frames) and needs.count:
        return bool(needs.window and needs.fps)
    return needs.hop is not None and needs.hop < (needs.window or 1)


class RowsInOrder:
    """Takes the rows of one input after another, and holds each back until no later input can come before it.

    Of several rows for one moment, that nearest to its input's centre is kept, since it has most context on both sides.
    With `keep_all` they all are, for a feature that promises a number of rows.
    """

    def __init__(self, keep_all: bool) -> None:
        self._keep_all = keep_all
        self._held: Features | None = None
        self._off_centre = np.empty(0)

    def push(self, rows: Features, rows_per_input: int) -> Features:
        """The rows that are final now. `rows` are one input's, of which the last may be missing at the clip's end."""
        off_centre = np.abs(np.arange(len(rows)) - (rows_per_input - 1) / 2)
        values = rows.values
        times = rows.times
        if self._held is not None:
            values = np.concatenate([self._held.values, values])
            times = np.concatenate([self._held.times, times])
            off_centre = np.concatenate([self._off_centre, off_centre])
        starts = times[:, 0].round(DECIMALS)
        order = np.lexsort((off_centre, starts))
        if not self._keep_all:
            order = order[np.diff(starts[order], prepend=-np.inf) > 1.5 * 10**-DECIMALS]
        is_final = starts[order] < rows.times[0, 0] - 1.5 * 10**-DECIMALS
        final = order[is_final]
        waiting = order[~is_final]
        self._held = Features(values[waiting], times[waiting])
        self._off_centre = off_centre[waiting]
        return Features(values[final], times[final])

    def rest(self) -> Features | None:
        """After the last input: the rows that are still held."""
        return self._held
