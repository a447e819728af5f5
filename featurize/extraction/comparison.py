"""Compare one clip with the store: which of its features are current, which are stale, and which it lacks."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from featurize.clip import Clip, Span
from featurize.errors import DamagedError
from featurize.extraction.continuation import Continuation
from featurize.extraction.extraction_job import ExtractionJob
from featurize.extraction.misread import Misreadings
from featurize.files.versions import UNKNOWN_TIME, FileStatus, inode_of, local_status, version_of
from featurize.reading import READING
from featurize.recipe import IMPORTED, Recipe
from featurize.store.catalogue.entries import Entry
from featurize.store.record import Origin, Record
from featurize.store.staleness import Sources
from featurize.store.store import Store


@dataclass(slots=True)
class Findings:
    """What the store has and lacks of one clip, by feature. `Plan` says what each tuple means."""

    file_size: int | None  # None where the video is not there
    lacking: tuple[str, ...] = ()
    needs_file: bool = True  # for what it lacks
    stale: tuple[str, ...] = ()
    displaced: tuple[str, ...] = ()
    returned: tuple[str, ...] = ()


class Comparison:
    """For about `expected` clips. After `begin_batch`, `of` may be called from several threads.

    Where they are many, a clip whose files have the size, time and inode that the catalogue knows is current: neither
    its record nor its video is opened.
    """

    def __init__(self, job: ExtractionJob, store: Store, fitted: Continuation, expected: int) -> None:
        self.job = job
        self.store = store
        self.fitted = fitted
        self.sources = Sources([], store)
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
        self.entries = {name: store.entries(name, expected=expected) for name in compared}
        self.outdated = {name: store.outdated_arrays(name) for name in compared}
        self.trusts_times = not store.is_few(min(expected, len(store.manifest)))

    def begin_batch(self, asked_for: list[Clip], clips: list[Clip]) -> list[tuple[Entry | None, ...]]:
        """Returns the `entries` of each of `clips`, among which are `asked_for`. Earlier files are forgotten."""
        self.sources.begin_batch(asked_for)
        ids = [clip.id for clip in clips]
        by_feature = [entries.of(ids) for entries in self.entries.values()]
        return list(zip(*by_feature)) if by_feature else [()] * len(clips)

    def of(self, clip: Clip, entries: tuple[Entry | None, ...], is_listed: bool, is_asked_for: bool) -> Findings:
        """A clip that is not asked for is only looked at for stale rows. `is_listed`: the store has it just so."""
        goes_by_time = is_listed and self.trusts_times
        status = self._status(clip.video, goes_by_time) if clip.video else None
        found = Findings(status.size if status else None)
        current: dict[str, Entry | Record] = {}
        unread = []  # a video that has vanished keeps its features
        gone = set(self.fitted.replaced)
        for feature, entry in zip(self.entries, entries):
            if entry is None:
                if self.outdated[feature] and self.store.array_name(clip.id) in self.outdated[feature]:
                    if record := self._returned_record(feature, clip, current):
                        found.returned += (feature,)
                        current[feature] = record
                    else:
                        gone.add(feature)
                continue
            if status is None and feature not in self.linked:
                unread.append(feature)
                continue
            try:
                rows: Entry | Record | None = entry
                has_changed = False
                if not (status and goes_by_time and self._is_untouched(feature, clip, entry, status)):
                    rows = record = self.store.record(feature, clip.id)
                    has_changed = bool(record and status and self._has_changed(feature, clip, record.origin))
            except (DamagedError, OSError):
                continue  # a worker mends the record, or reports the file
            if rows is None:
                continue
            if has_changed:
                found.stale += (feature,)
                gone.add(feature)
            elif _upstream_has_changed(rows, current, gone):
                found.displaced += (feature,)
                gone.add(feature)
            else:
                current[feature] = rows
        if is_asked_for:
            found.lacking = tuple([name for name in self.fitted.named if name not in current and name not in unread])
            if found.lacking and self.linked:
                self._follow_links(found, current)
        return found

    def _status(self, location: str, needs_time: bool) -> FileStatus | None:
        """None where nothing is there."""
        if status := local_status(location):
            return status
        size = self.sources.size_of(location)
        if size is None:
            return None
        with contextlib.suppress(OSError):
            if needs_time:
                return FileStatus(size, version_of(location).time, inode_of(location))
        return FileStatus(size, UNKNOWN_TIME)

    def _is_untouched(self, feature: str, clip: Clip, entry: Entry, video: FileStatus) -> bool:
        """Whether the rows are of this span of the clip's files, and those have kept their size and time."""
        if entry.is_damaged or (clip.audio and feature in self.job.may_read_sound_file):
            return False
        if entry.links and entry.origin("").sound:
            return False
        span: Clip | Span = clip
        status: FileStatus | None = video
        is_sound = self.reads[feature] == "sound"
        if clip.audio and is_sound:
            span = clip.span(sound=True)
            status = self._status(clip.audio, needs_time=True)
        if status is None or status.time != entry.time or status.time == UNKNOWN_TIME:
            return False
        if (entry.start or 0, entry.end, entry.fps) != (span.start or 0, span.end, span.fps):
            return False
        if not entry.source.startswith(f"{status.size}:"):
            return False
        # Another file may have taken its place, or a program may have edited it and set its time back.
        if status.inode != entry.inode and self.sources.has_changed(entry.origin(""), clip.span(sound=is_sound)):
            return False
        if entry.reading >= READING:
            return True
        return not self.misreadings.is_misread(feature, clip, entry.origin(self.store.written_recipe(feature).id))

    def _follow_links(self, found: Findings, current: Mapping[str, Entry | Record]) -> None:
        """Add the upstream that the lacking features need, and displace the rows whose upstream will be written.

        Those rows are set aside first, so that no kill leaves them beside other upstream rows than their own.
        """
        lacking = set(found.lacking)
        displaced: set[str] = set()
        while True:
            size = len(lacking) + len(displaced)
            changing = lacking | displaced
            displaced |= {name for name, rows in current.items() if not changing.isdisjoint(_upstream_of(rows))}
            lacking |= displaced.intersection(self.fitted.named)
            read = set().union(*(self.fitted.upstream[name] for name in lacking))
            lacking |= {name for name in read if name not in current or name in displaced}
            if size == len(lacking) + len(displaced):
                break
        found.lacking = tuple(name for name in self.fitted.upstream if name in lacking)
        found.needs_file = any(self.reads[name] != "features" and name not in self.imported for name in lacking)
        if found.file_size is not None or not found.needs_file:
            found.displaced += tuple(sorted(displaced.difference(found.returned)))
            found.returned = tuple(name for name in found.returned if name not in displaced)

    def _returned_record(self, feature: str, clip: Clip, current: Mapping[str, Entry | Record]) -> Record | None:
        """That of rows which were set aside, if all that they were computed from is here, and as it was then."""
        record = self.store.outdated_record(feature, clip.id)
        if record is None:
            return None
        origin = record.origin
        if not origin.upstream.keys() <= current.keys() or _upstream_has_changed(record, current, set()):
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


def _upstream_of(rows: Entry | Record) -> Mapping[str, str]:
    if isinstance(rows, Record):
        return rows.origin.upstream
    return rows.origin("").upstream if rows.links else {}


def _upstream_has_changed(rows: Entry | Record, current: Mapping[str, Entry | Record], gone: set[str]) -> bool:
    """An upstream feature that has been removed has not changed, just as a video that has vanished has not."""
    for name, digest in _upstream_of(rows).items():
        if name in gone or (name in current and current[name].digest != digest):
            return True
    return False


def _upstream_first(recipes: Mapping[str, Recipe]) -> list[str]:
    def depth(recipe: Recipe) -> int:
        return 1 + max(map(depth, recipe.upstream.values()), default=0)

    return sorted(recipes, key=lambda name: depth(recipes[name]))
