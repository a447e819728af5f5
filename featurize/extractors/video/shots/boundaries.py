"""Gather the transitions of all kinds, and choose those that divide a clip."""

import bisect

from featurize.extractors.video.shots.cuts import find_cuts
from featurize.extractors.video.shots.dissolves import find_dissolves
from featurize.extractors.video.shots.fades import find_fades
from featurize.extractors.video.shots.flashes import is_flash
from featurize.extractors.video.shots.footage import Footage, Transition
from featurize.extractors.video.shots.slides import find_slides
from featurize.extractors.video.shots.slow_film import is_slow_film

ROUNDING_SECONDS = 2e-3  # many containers round their timestamps to milliseconds


def find_boundaries(footage: Footage, min_seconds: float, with_slides: bool = True) -> dict[float, str]:
    """The second at which each shot but the first starts, in order, with the kind of transition that leads to it.

    Of two transitions that overlap or are less than `min_seconds` apart, a fade goes before a cut, a cut before a
    dissolve, and an earlier cut before a later one. `with_slides` adds frames to the footage where it stands still.
    """
    slides: set[Transition] = set()
    if with_slides:
        is_film = is_slow_film(footage)
        frames = footage.add_stillness(~is_film)
        slides = set(find_slides(footage, is_film[frames]))
    fades = find_fades(footage)
    is_fading = footage.steps_within(fades)
    cuts = [cut for cut in sorted(slides.union(find_cuts(footage))) if not is_fading[cut.middle]]
    dissolves = find_dissolves(footage, fades + cuts)

    edges = [float(footage.starts[0]), footage.end]
    kinds: dict[float, str] = {}
    for transition in fades + cuts + dissolves:
        second = float(footage.starts[transition.middle])
        place = bisect.bisect(edges, second, hi=len(edges) - 1)
        shorter_side = min(second - edges[place - 1], edges[place] - second)
        is_long_enough = shorter_side > max(0, min_seconds - ROUNDING_SECONDS)
        if is_long_enough and (transition in slides or not is_flash(footage, transition)):
            edges.insert(place, second)
            kinds[second] = transition.kind
    return dict(sorted(kinds.items()))
