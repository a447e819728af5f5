"""What takes one clip's rows on their way to an extractor's `finish_clip`."""

from collections.abc import Callable

import numpy as np

from featurize.features import Features


class LastStage:
    """Holds all rows until the clip ends. A subclass may work on them as they come, so as to hold fewer."""

    def __init__(self, finish_clip: Callable[[Features], Features]) -> None:
        self._finish_clip = finish_clip
        self._held: list[Features] = []

    def push(self, rows: Features) -> None:
        """Takes the clip's next rows."""
        self._held.append(rows)

    def finish(self) -> Features:
        """The rows to store. At least one row has been pushed."""
        return self._finish_clip(self._take_held())

    def _take_held(self) -> Features:
        held = self._held
        self._held = []
        return Features(np.concatenate([rows.values for rows in held]), np.concatenate([rows.times for rows in held]))
