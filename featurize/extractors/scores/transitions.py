"""How far each fade and dissolve reaches, so that `select` can leave it out of the shots on both sides."""

import numpy as np

from featurize.engines.runtime import Compute, Runtime
from featurize.extractors.base import Extractor
from featurize.extractors.last_stage import LastStage
from featurize.extractors.video.shots import Shots
from featurize.extractors.video.shots.dissolves import find_dissolves
from featurize.extractors.video.shots.fades import find_fades
from featurize.extractors.video.shots.footage import Footage, Transition, pack_thumbnails
from featurize.extractors.video.shots.pieces import ShotsInPieces
from featurize.features import Features, TextRow
from featurize.needs import Frames

# Motion hides a dissolve's faint ends, so its middle half is measured, and this many times as much is added on each
# side. An even dissolve between still pictures would need 0.5.
DISSOLVE_MARGIN = 1.0


class Transitions(Extractor):
    """Rows that lie end to end: "transition" for each fade or dissolve, and "clear" for the footage between them."""

    name = "transitions"
    role = "score"

    def needs(self) -> Frames:
        return Shots().needs()

    def row_type(self) -> TextRow:
        return TextRow()

    def load(self, runtime: Runtime) -> Compute:
        return pack_thumbnails

    def last_stage(self) -> LastStage:
        return ShotsInPieces(self.finish_clip, min_seconds=0)

    def finish_clip(self, rows: Features) -> Features:
        footage = Footage(rows.values, rows.times)
        fades = find_fades(footage)
        starts = rows.times[:, 0]
        is_blended = np.zeros(len(rows), bool)
        for transition in fades + find_dissolves(footage, fades):
            first, last = _reach(footage, transition)
            is_blended |= (first <= starts) & (starts < last)
        changes = [0, *np.flatnonzero(np.diff(is_blended)) + 1]
        edges = [*starts[changes], rows.times[-1, 1]]
        return Features(np.where(is_blended[changes], "transition", "clear"), np.column_stack([edges[:-1], edges[1:]]))


def _reach(footage: Footage, transition: Transition) -> tuple[float, float]:
    """The seconds of its first frame, and of the first frame after it."""
    if transition.kind == "fade":
        return footage.starts[min(transition.before + 1, transition.after)], footage.starts[transition.after]
    frames = np.arange(transition.before, transition.after + 1)
    changes = footage.values(frames) - footage.values(transition.before)
    progress = changes @ changes[-1] / (changes[-1] @ changes[-1])  # from 0 at the old picture to 1 at the new
    first = footage.starts[frames[np.argmax(progress > 0.25) - 1]]
    last = footage.starts[frames[np.argmax(progress >= 0.75)]]
    margin = DISSOLVE_MARGIN * (last - first)
    return first - margin, last + margin
