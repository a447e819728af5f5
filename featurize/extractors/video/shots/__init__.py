"""Shot detection, from a thumbnail of every frame.

The data passes through the modules in this order:

    footage                  holds a clip's thumbnails, and what is measured on all of them
    holds                    evens out the ways in which files store a picture that is held
    comparison               says how much two frames differ, apart from motion and light
    slow_film                tells footage with few frames from a slideshow
    fades, cuts, dissolves   each find one kind of transition
    slides                   finds the cuts between still pictures
    flashes                  tells which of those only interrupt a shot
    boundaries               chooses among the rest
    pieces                   does all this for a long clip, a piece at a time

The thresholds were chosen on seed 0 of benchmarks/shots.py, and on real edits.
"""

from typing import Annotated, Literal

import numpy as np
import pydantic

from featurize.engines.runtime import Compute, Runtime
from featurize.extractors.base import Extractor
from featurize.extractors.last_stage import LastStage
from featurize.extractors.video.shots.boundaries import find_boundaries
from featurize.extractors.video.shots.footage import SIZE, Footage, pack_thumbnails
from featurize.extractors.video.shots.pieces import ShotsInPieces
from featurize.features import Features, TextRow
from featurize.needs import Frames, View
from featurize.recipe import Added

MIN_SECONDS = 0.2


class Shots(Extractor):
    """A row for each shot, which says how it begins: "start", "cut", "fade" or "dissolve".

    The shots lie end to end, and none is shorter than `min_seconds` unless the whole clip is. `method` 1 is that of
    earlier releases, which a stored feature keeps. It misses changes of slide, and cuts footage whose frames are held.
    """

    name = "shots"
    settings_kept_by_store = ("method",)

    min_seconds: Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)] = MIN_SECONDS
    method: Annotated[Literal[1, 2], Added(before=1)] = 2

    def needs(self) -> Frames:
        return Frames(View(SIZE, interpolation="area"), every_frame=True)

    def row_type(self) -> TextRow:
        return TextRow()

    def load(self, runtime: Runtime) -> Compute:
        return pack_thumbnails

    def last_stage(self) -> LastStage:
        return ShotsInPieces(self.finish_clip, self.min_seconds) if self.method > 1 else LastStage(self.finish_clip)

    def finish_clip(self, rows: Features) -> Features:
        footage = Footage(rows.values, rows.times, knows_holds=self.method > 1)
        boundaries = find_boundaries(footage, self.min_seconds, with_slides=self.method > 1)
        kinds = ["start", *boundaries.values()]
        edges = [rows.times[0, 0], *boundaries, rows.times[-1, 1]]
        return Features(np.array(kinds), np.column_stack([edges[:-1], edges[1:]]))
