"""Find the shots of a long clip piece by piece, so that memory does not grow with its length."""

from collections.abc import Callable

import numpy as np

from featurize.extractors.last_stage import LastStage
from featurize.features import Features

PIECE_FRAMES = 8192  # 13 MB of thumbnails
MARGIN_SECONDS = 15  # footage further from a transition has no say in it
MARGIN_FRAMES = 16  # where frames are few and long


class ShotsInPieces(LastStage):
    """Runs `finish_clip` on pieces that overlap, and takes from each the shots that begin clear of its ends."""

    def __init__(self, finish_clip: Callable[[Features], Features], min_seconds: float) -> None:
        super().__init__(finish_clip)
        self._min_seconds = min_seconds
        self._margin = MARGIN_SECONDS + min_seconds
        self._new_frames = 0
        self._decided_until = -np.inf
        self._kinds: dict[float, str] = {}  # by the second at which a shot begins

    def push(self, rows: Features) -> None:
        super().push(rows)
        self._new_frames += len(rows)
        if self._new_frames < PIECE_FRAMES:
            return
        self._new_frames = 0
        piece = self._take_held()
        starts = piece.times[:, 0]
        first_undecided = self._margin_before(starts, len(starts) - 1)
        self._decide(piece, until=starts[first_undecided])
        kept = slice(self._margin_before(starts, first_undecided), None)
        super().push(Features(piece.values[kept].copy(), piece.times[kept].copy()))

    def finish(self) -> Features:
        piece = self._take_held()
        self._decide(piece, until=np.inf)
        edges = [*self._kinds, piece.times[-1, 1]]
        return Features(np.array(list(self._kinds.values())), np.column_stack([edges[:-1], edges[1:]]))

    def _margin_before(self, starts: np.ndarray, frame: int) -> int:
        by_time = int(np.searchsorted(starts, starts[frame] - self._margin))
        return max(0, min(by_time, frame - MARGIN_FRAMES))

    def _decide(self, piece: Features, until: float) -> None:
        shots = self._finish_clip(piece)
        earliest = self._decided_until
        if self._kinds:
            earliest = max(earliest, max(self._kinds) + self._min_seconds)
        for kind, start in zip(shots.values.tolist(), shots.times[:, 0].tolist()):
            if earliest <= start < until:
                self._kinds[start] = kind
        self._decided_until = max(self._decided_until, until)
