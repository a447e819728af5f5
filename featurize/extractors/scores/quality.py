"""How bright, detailed, lively and sharp the picture is, and how much of the frame is black bars."""

import numpy as np

from featurize.columns import Column, Defect
from featurize.engines.runtime import Compute, Runtime
from featurize.extractors.base import Extractor
from featurize.extractors.opencv import opencv_threads
from featurize.needs import Frames, View

SIZE = (240, 320)  # every video is judged at this size, so a score says the same of 360p and of 4K
FPS = 2  # frames that are half a second apart differ even in animation, and in video of few frames a second
WINDOW = 4

# The thresholds were chosen with benchmarks/curate_thresholds.py.
COLUMNS = (
    Column("brightness", 0),
    Column("contrast", 1, defect=Defect("blank", below=0.04)),
    Column("motion", 2, defect=Defect("still", below=0.03)),
    Column("sharpness", 3, defect=Defect("blurry", below=0.4)),
    Column("bars", 4, defect=Defect("bars", above=0.08)),
)


class Quality(Extractor):
    """Five scores for each half second: brightness, contrast, motion, sharpness and bars.

    `bars` is the share of the frame that is black bars, and the others are of the picture within them. `brightness`
    and `contrast` run from 0 to 1. `motion` is in percent of the frame for each second. `sharpness` runs from 0, for a
    picture without edges, to 1.
    """

    name = "quality"
    role = "score"

    def needs(self) -> Frames:
        return Frames(View(SIZE, interpolation="area"), fps=FPS, window=WINDOW)

    def width(self) -> int:
        return len(COLUMNS)

    def rows_per_input(self) -> int:
        return WINDOW

    def columns(self) -> tuple[Column, ...]:
        return COLUMNS

    def load(self, runtime: Runtime) -> Compute:
        from featurize.extractors.scores.picture_measures import measure_window

        def compute(batch: np.ndarray) -> np.ndarray:
            with opencv_threads(1):  # the pictures are too small to share out
                return np.stack([measure_window(window, FPS) for window in batch])

        return compute
