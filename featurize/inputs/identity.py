"""Give files their clip ids: as short as they can be, distinct, and steady from run to run."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from featurize.files.locations import pure_path

# Given an id and a file: does that id stand for this file (True), another one (False) or nothing (None)?
Claims = Callable[[str, str], bool | None]


def _candidates(location: str, shortest: str) -> list[str]:
    """`x`, `x.mp4`, `a/x`, `a/x.mp4` and so on up the path."""
    path = pure_path(location)
    parts = [*path.parts[:-1], path.stem]
    tails = ("/".join(parts[-depth:]).lstrip("/") for depth in range(shortest.count("/") + 1, len(parts) + 1))
    return [name for tail in tails for name in (tail, tail + path.suffix)]


def assign_ids(shortest: Mapping[str, str], claims: Claims = lambda name, location: None) -> dict[str, str]:
    """Map each location to an id, given the shortest id that it may have."""
    ids: dict[str, str] = {}
    taken: set[str] = set()
    rivals = defaultdict(list)
    for location, name in shortest.items():
        names = _candidates(location, name)
        kept = next((name for name in names if name not in taken and claims(name, location)), None)
        if kept is None:
            rivals[name].append((location, names))
        else:
            ids[location] = kept
            taken.add(kept)
    for group in sorted(rivals.values(), key=len):
        chosen = {location: location for location, _ in group}
        for level in range(max(len(names) for _, names in group)):
            trial = {location: names[min(level, len(names) - 1)] for location, names in group}
            free = all(name not in taken and claims(name, location) is None for location, name in trial.items())
            if free and len(set(trial.values())) == len(group):
                chosen = trial
                break
        ids |= chosen
        taken.update(chosen.values())
    return {location: ids[location] for location in shortest}
