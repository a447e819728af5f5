"""Compare one clip with the store: which of its features are current, which are stale, and which it lacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from featurize.clip import Clip
from featurize.errors import DamagedError
from featurize.extraction.continuation import Continuation
from featurize.extraction.extraction_job import ExtractionJob
from featurize.extraction.misread import Misreadings
from featurize.recipe import IMPORTED, Recipe
from featurize.store.record import Origin, Record
from featurize.store.staleness import Sources, upstream_has_changed
from featurize.store.store import Store


@dataclass(slots=True)
class Findings:
    """What the store has and lacks of one clip, by feature. `Plan` says what each list means."""

    file_size: int | None  # None where the video is not there
    lacking: tuple[str, ...] = ()
    needs_file: bool = True  # for what it lacks
    stale: list[str] = field(default_factory=list)
    displaced: list[str] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)


class Comparison:
    """Lists the store once. `of` may then be called from several threads."""

    def __init__(self, job: ExtractionJob, store: Store, fitted: Continuation, sources: Sources) -> None:
        self.job = job
        self.store = store
        self.fitted = fitted
        self.sources = sources
        self.misreadings = Misreadings(job, store)
        stored = store.readable_recipes()
        self.reads = {name: recipe.notes.get("input") for name, recipe in (stored | fitted.recipes).items()}
        self.reads |= job.input_kinds
        self.imported = {name for name, recipe in stored.items() if recipe.extractor == IMPORTED} - job.pipeline.keys()
        # The features that read another, or are read by one.
        upstream = {name: tuple(recipe.upstream) for name, recipe in stored.items()} | fitted.upstream
        self.linked = {name for name, names in upstream.items() if names}.union(*upstream.values())
        others = [name for name in _upstream_first(stored) if name not in fitted.upstream]
        compared = [*fitted.kept, *(name for name in others if name in self.linked or name not in self.imported)]
        self.arrays = {name: store.array_names(name) for name in compared}
        self.outdated = {name: store.outdated_arrays(name) for name in compared}

    def of(self, clip: Clip, is_asked_for: bool) -> Findings:
        """A clip that is not asked for is only looked at for stale rows."""
        found = Findings(None if clip.video is None else self.sources.size_of(clip.video))
        array_name = self.store.array_name(clip.id)
        current: dict[str, Record] = {}
        unread = set()  # a video that has vanished keeps its features
        gone = set(self.fitted.replaced)
        for feature, arrays in self.arrays.items():
            if array_name not in arrays:
                if array_name in self.outdated[feature]:
                    if record := self._returned_record(feature, clip, current):
                        found.returned.append(feature)
                        current[feature] = record
                    else:
                        gone.add(feature)
                continue
            if found.file_size is None and feature not in self.linked:
                unread.add(feature)
                continue
            try:
                record = self.store.record(feature, clip.id)
                if record is None:
                    continue
                has_changed = found.file_size is not None and self._has_changed(feature, clip, record.origin)
            except (DamagedError, OSError):
                continue  # a worker mends the record, or reports the file
            if has_changed:
                found.stale.append(feature)
                gone.add(feature)
            elif upstream_has_changed(record.origin, current, gone):
                found.displaced.append(feature)
                gone.add(feature)
            else:
                current[feature] = record
        if is_asked_for:
            found.lacking = tuple(name for name in self.fitted.named if name not in current and name not in unread)
            if found.lacking and self.linked:
                self._follow_links(found, current)
        return found

    def _follow_links(self, found: Findings, current: Mapping[str, Record]) -> None:
        """Add the upstream that the lacking features need, and displace the rows whose upstream will be written.

        Those rows are set aside first, so that no kill leaves them beside other upstream rows than their own.
        """
        lacking = set(found.lacking)
        displaced: set[str] = set()
        while True:
            size = len(lacking) + len(displaced)
            changing = lacking | displaced
            displaced |= {name for name, record in current.items() if not changing.isdisjoint(record.origin.upstream)}
            lacking |= displaced.intersection(self.fitted.named)
            read = set().union(*(self.fitted.upstream[name] for name in lacking))
            lacking |= {name for name in read if name not in current or name in displaced}
            if size == len(lacking) + len(displaced):
                break
        found.lacking = tuple(name for name in self.fitted.upstream if name in lacking)
        found.needs_file = any(self.reads[name] != "features" and name not in self.imported for name in lacking)
        if found.file_size is not None or not found.needs_file:
            found.displaced += sorted(displaced.difference(found.returned))
            found.returned = [name for name in found.returned if name not in displaced]

    def _returned_record(self, feature: str, clip: Clip, current: Mapping[str, Record]) -> Record | None:
        """That of rows which were set aside, if all that they were computed from is here, and as it was then."""
        record = self.store.outdated_record(feature, clip.id)
        if record is None:
            return None
        origin = record.origin
        if not origin.upstream.keys() <= current.keys() or upstream_has_changed(origin, current, ()):
            return None
        try:
            is_present = self.reads[feature] == "features" or self.sources.is_present(clip)
            return record if is_present and not self._has_changed(feature, clip, origin) else None
        except OSError:
            return None

    def _has_changed(self, feature: str, clip: Clip, origin: Origin) -> bool:
        """Whether the rows are of another file or span, or of one that is read differently today."""
        if feature in self.job.pipeline and self.reads[feature] != "features":
            has_changed = self.sources.has_changed(origin, *self.job.spans(clip, feature))
        else:
            has_changed = self.sources.is_stale(origin, clip, self.reads[feature])
        return has_changed or self.misreadings.is_misread(feature, clip, origin)


def _upstream_first(recipes: Mapping[str, Recipe]) -> list[str]:
    def depth(recipe: Recipe) -> int:
        return 1 + max(map(depth, recipe.upstream.values()), default=0)

    return sorted(recipes, key=lambda name: depth(recipes[name]))
