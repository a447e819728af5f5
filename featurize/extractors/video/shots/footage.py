"""A clip's frames as thumbnails, and the cheap measures that are taken of every one."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from featurize.extractors.video.shots.holds import is_quick_repeat, is_slow_repeat, with_stillness

SIZE = (32, 48)
LUMA_VALUES = SIZE[0] * SIZE[1]
CHROMA_STEP = 4  # colour is kept for squares of this many pixels a side
CHROMA_SIZE = (SIZE[0] // CHROMA_STEP, SIZE[1] // CHROMA_STEP)
NEUTRAL_CHROMA = 128
RGB_TO_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # BT.601
RGB_TO_CHROMA = np.array([[-0.1687, 0.5], [-0.3313, -0.4187], [0.5, -0.0813]], np.float32)
CENTRE = np.s_[..., 7:24, 8:40]  # clear of letterboxes, logos and subtitles, which need not fade with the picture
FRAMES_AT_ONCE = 256  # bounds the memory that the measures take


class Transition(NamedTuple):
    """A way from one shot to the next, as indices of frames.

    `before` is the last frame that it leaves untouched and `after` the first. The new shot starts at `middle`.
    """

    kind: Literal["cut", "fade", "dissolve"]
    before: int
    middle: int
    after: int


def pack_thumbnails(pictures: np.ndarray) -> np.ndarray:
    """From RGB, (batch, *SIZE, 3), to one row of bytes each: the luma, then the coarser chroma."""
    rgb = pictures.astype(np.float32)
    luma = rgb.reshape(-1, 3) @ RGB_TO_LUMA
    rows = rgb.reshape(-1, CHROMA_STEP, SIZE[1] * 3).sum(1)
    squares = rows.reshape(-1, CHROMA_STEP, 3).sum(1) / CHROMA_STEP**2
    chroma = squares.reshape(-1, 3) @ RGB_TO_CHROMA + NEUTRAL_CHROMA
    packed = np.hstack([luma.reshape(len(rgb), -1), chroma.reshape(len(rgb), -1)])
    return packed.round().clip(0, 255).astype(np.uint8)


class Footage:
    """The frames of a clip, without those that repeat the one before. Levels run from 0 to 255.

    For each frame, `starts` has its second, `change` its mean difference from the frame before, `brightness` its mean
    luma, and `detail` the mean square of the luma's gradient. `contrast` is the standard deviation in the centre.

    Without `knows_holds`, only quick repeats are left out.
    """

    def __init__(self, packed: np.ndarray, times: np.ndarray, knows_holds: bool = True) -> None:
        self._packed = packed
        self._kept = np.arange(len(packed))
        self.starts = times[:, 0]
        self.end = float(times[-1, 1])
        self.change = self._measure(self._change)
        self._keep(~is_quick_repeat(self.change, self.starts))
        if knows_holds:
            self._keep(~is_slow_repeat(self.change, self.starts, self.end))
        self.brightness, self.contrast, self.detail = self._measure(self._levels).T

    def __len__(self) -> int:
        return len(self._kept)

    def add_stillness(self, may_be_still: np.ndarray) -> np.ndarray:
        """Makes several frames of each long one among these. Gives each frame's index among the earlier ones."""
        frames, self.starts = with_stillness(self.starts, self.end, may_be_still)
        self._kept = self._kept[frames]
        self.change = np.where(np.diff(frames, prepend=-1), self.change[frames], 0)
        self.brightness = self.brightness[frames]
        self.contrast = self.contrast[frames]
        self.detail = self.detail[frames]
        return frames

    def seconds(self) -> np.ndarray:
        """For how long each frame is shown."""
        return np.diff(self.starts, append=self.end)

    def values(self, frames: int | np.ndarray) -> np.ndarray:
        """Luma and chroma in one row, as float32."""
        return self._packed[self._kept[frames]].astype(np.float32)

    def luma(self, frames: int | np.ndarray) -> np.ndarray:
        """(..., *SIZE), as float32."""
        return self.values(frames)[..., :LUMA_VALUES].reshape(*np.shape(frames), *SIZE)

    def chroma(self, frame: int) -> np.ndarray:
        """(*CHROMA_SIZE, 2), with grey at 0."""
        return self.values(frame)[LUMA_VALUES:].reshape(*CHROMA_SIZE, 2) - NEUTRAL_CHROMA

    def difference(self, frame: int, others: int | np.ndarray) -> np.ndarray:
        """The mean absolute difference between one frame and others, pixel by pixel."""
        return np.abs(self.values(others) - self.values(frame)).mean(-1)

    def frame_at(self, second: float) -> int:
        """The frame that is on screen then, or the nearer end of the clip."""
        return max(0, int(np.searchsorted(self.starts, second, side="right")) - 1)

    def steps_within(self, transitions: list[Transition]) -> np.ndarray:
        """For each frame, whether the step that leads to it is a part of one of these transitions."""
        is_within = np.zeros(len(self), bool)
        for transition in transitions:
            is_within[transition.before + 1 : transition.after + 1] = True
        return is_within

    def _keep(self, is_kept: np.ndarray) -> None:
        self._kept = self._kept[is_kept]
        self.starts = self.starts[is_kept]
        self.change = self.change[is_kept]

    def _measure(self, measure: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        parts = np.split(np.arange(len(self)), range(FRAMES_AT_ONCE, len(self), FRAMES_AT_ONCE))
        return np.concatenate([measure(frames) for frames in parts])

    def _change(self, frames: np.ndarray) -> np.ndarray:
        values = self.values(np.r_[max(0, frames[0] - 1), frames])
        return np.abs(np.diff(values, axis=0)).mean(1)

    def _levels(self, frames: np.ndarray) -> np.ndarray:
        luma = self.luma(frames)
        detail = sum(np.square(np.diff(luma, axis=axis)).mean((1, 2)) for axis in (1, 2))
        return np.column_stack([luma.mean((1, 2)), luma[CENTRE].std((1, 2)), detail])
