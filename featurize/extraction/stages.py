"""Take a group of clips through a pipeline's stages, one after the other.

A clip's rows depend on that clip's upstream rows alone. So no worker waits for another, and an executor need not know
of stages. Each stage's rows are committed before the next stage reads them.
"""

from collections.abc import Callable, Iterator, Sequence

from featurize.extraction.batching import Batcher
from featurize.extraction.in_flight import ClipInFlight
from featurize.extraction.job import Work
from featurize.extraction.summary import Outcome

# Opens the sinks of these features of the clip with this index in the group, and finds the rows that they read.
Begin = Callable[[int, list[str]], ClipInFlight]


def run_stages(
    batcher: Batcher, stages: Sequence[list[str]], group: Sequence[Work], begin: Begin, decoders: int
) -> Iterator[tuple[int, Outcome]]:
    """The index of each clip with its outcome, as soon as its last stage is done."""
    outcomes: dict[int, Outcome] = {}
    to_do = [{name for stage in stages for name in stage if name in work.features} for work in group]
    for stage in stages:
        indices = {}
        for index, remaining in enumerate(to_do):
            if names := [name for name in stage if name in remaining]:
                indices[begin(index, names)] = index
                remaining.difference_update(names)
        for clip, outcome in batcher.run(list(indices), decoders):
            index = indices.pop(clip)
            outcomes[index] = _joined(outcomes[index], outcome) if index in outcomes else outcome
            if not to_do[index]:
                yield index, outcomes[index]


def _joined(earlier: Outcome, later: Outcome) -> Outcome:
    """The first cause is kept, because a later stage most often fails for lack of what that cost."""
    return Outcome(
        earlier.id,
        cause=earlier.cause or later.cause,
        seconds=max(earlier.seconds, later.seconds),
        damage=earlier.damage or later.damage,
        empty=earlier.empty + later.empty,
        untreated=earlier.untreated + later.untreated,
    )
