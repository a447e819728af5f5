"""Tell whether stored rows are of a clip's files, and of its upstream features' rows, as they are now."""

import contextlib
import functools
import logging
import math
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, TypeGuard

from featurize.clip import Clip, Span
from featurize.errors import DamagedError, counted, some
from featurize.files.locations import fingerprint, size_of
from featurize.files.versions import (
    FileVersion,
    ctime_in,
    inode_of,
    is_remote,
    local_status,
    place_of,
    version_of,
    with_checksum,
)
from featurize.recipe import IMPORTED
from featurize.redaction import unknown_parameters, without_secrets
from featurize.store.catalogue.entries import Entry
from featurize.store.record import Origin, Record
from featurize.store.sources import SourceLog

if TYPE_CHECKING:
    from featurize.store.store import Store

log = logging.getLogger(__name__)
# A file is read whole, for its checksum, only where that costs less than its clips do. Without a checksum, a file whose
# time has changed counts as edited.
ALWAYS_READ_BYTES = 32 << 20
READ_BYTES_PER_SECOND_OF_CLIP = 2 << 20
MENTIONED_BYTES = 2 << 30
REMOTE_THREADS = 16
MENTIONS_REMEMBERED = 64


class Sources:
    """The files of one run's clips, each looked at once. Its methods may be called from several threads.

    What is learnt of them goes into the log of `store`, if `save` is called.
    """

    def __init__(self, clips: Iterable[Clip], store: "Store | None" = None) -> None:
        self._store = store
        self._log: SourceLog | None = None
        self._opening = threading.Lock()
        self._bytes_read = 0
        self.begin_batch(clips)

    def begin_batch(self, clips: Iterable[Clip]) -> None:
        """Go on to other clips, and forget the files of the earlier ones. What is to be saved stays."""
        self.size_of = functools.cache(size_of)
        self._fingerprint = functools.cache(fingerprint)
        self._version = functools.cache(version_of)
        self._seconds = functools.cache(functools.partial(_seconds_by_location, list(clips)))

    def is_worth_reading_whole(self, location: str) -> bool:
        affordable = ALWAYS_READ_BYTES + self._seconds().get(location, 0) * READ_BYTES_PER_SECOND_OF_CLIP
        return not is_remote(location) and (self.size_of(location) or 0) <= affordable

    def has_changed(self, origin: Origin, span: Span, sound: Span | None = None) -> bool:
        """Whether the rows are of another file or span. A file that has vanished has not changed.

        `sound` is a second file that the feature reads. Raises OSError for a file that cannot be read.
        """
        if self._differs(origin, span):
            return True
        if sound is None:
            return origin.sound is not None
        if origin.sound is None and origin.version is not None:
            return True
        return self.size_of(sound.location) is not None and self._differs(
            origin.sound or self._first_seen(sound), sound
        )

    def is_stale(self, origin: Origin, clip: Clip, reads: str | None = None) -> bool:
        """Like `has_changed`, without the feature's extractor. Not so for imported rows, or a file that is unreadable.

        `reads` is the recipe's note on its input, if it has one.
        """
        if origin.source.startswith(IMPORTED) or not clip.video:
            return False
        if reads in ("frames", "sound"):
            spans = {clip.span(sound=reads == "sound")}
        else:
            spans = {clip.span(), clip.span(sound=True)}
        sound = clip.span(sound=True) if origin.sound and clip.audio else None
        try:
            return all(self.has_changed(origin, span, sound) for span in spans)
        except OSError:
            return False

    def looks_untouched(self, origin: Origin, location: str) -> bool:
        """Whether a file still has the size, and the time if one was recorded. None of it is read. Raises OSError."""
        if not origin.source.startswith(f"{self.size_of(location)}:"):
            return False
        return origin.version is None or origin.version.time == (local_status(location) or self._version(location)).time

    def is_present(self, clip: Clip) -> bool:
        """Whether the clip's video and sound can be read, so that rows which are not stale are known to be current."""
        try:
            return all(self._fingerprint(location) for location in {clip.video or "", clip.audio or clip.video or ""})
        except OSError:
            return False

    def save(self) -> None:
        if self._log:
            self._log.save()

    def _differs(self, origin: Origin, span: Span) -> bool:
        if self.size_of(span.location) is None:
            return False
        source = self._fingerprint(span.location)
        if not origin.is_of(source, span.start, span.end, span.fps):
            return True
        return self._was_edited(span.location, source, origin)

    def _was_edited(self, location: str, source: str, origin: Origin) -> bool:
        """For a file that still has the fingerprint `source`."""
        recorded = origin.version
        now = self._version(location)
        if recorded and recorded.time == now.time:
            is_same_place = recorded.place == now.place  # or else it is a copy that has kept its time
            return is_same_place and self._has_hidden_edit(location, source, recorded, origin.inode)
        is_comparable = recorded and (recorded.place == now.place or (recorded.checksum and not is_remote(location)))
        earlier = recorded if recorded and is_comparable else self._baseline(location, source)
        if earlier.time == now.time:
            return False
        return earlier.differs_from(self._with_checksum(location, source, now) if earlier.checksum else now)

    def _has_hidden_edit(self, location: str, source: str, recorded: FileVersion, inode: str | None) -> bool:
        """Whether the file was edited and its time set back. A new ctime may also be a `chmod`: the checksum tells."""
        if not (inode and recorded.checksum):
            return False
        ctime = ctime_in(inode_of(location))
        if ctime == ctime_in(inode):
            return False
        now = FileVersion(recorded.place, f"{recorded.time}-{ctime}")
        return recorded.differs_from(self._with_checksum(location, source, now))

    def _baseline(self, location: str, source: str) -> FileVersion:
        """The first version that was seen here, for rows from an earlier release, or from a file that was elsewhere."""
        if seen := self._seen(location, source):
            return seen[0]
        if self.is_worth_reading_whole(location):
            return self._with_checksum(location, source, self._version(location))
        return self._note(source, self._version(location))

    def _first_seen(self, sound: Span) -> Origin:
        """Stands in for the origin of a second file, which earlier releases did not record."""
        seen = self._sightings(sound.location)
        source = seen[0][0] if seen else self._fingerprint(sound.location)
        return Origin("", source, sound.start, sound.end)

    def _with_checksum(self, location: str, source: str, now: FileVersion) -> FileVersion:
        for version in self._seen(location, source):
            if version.time == now.time and version.checksum:
                return version
        before = self._bytes_read
        self._bytes_read += self.size_of(location) or 0
        if before < MENTIONED_BYTES <= self._bytes_read:
            log.info("Reading the videos once, to tell a copy from an edit")
        return self._note(source, with_checksum(now, location))

    def _seen(self, location: str, source: str) -> list[FileVersion]:
        return [version for own_source, version in self._sightings(location) if own_source == source]

    def _sightings(self, location: str) -> list[tuple[str, FileVersion]]:
        with self._opening:
            if self._store and self._log is None:
                self._log = SourceLog(self._store.backend)
        return self._log.seen_at(self._version(location).place) if self._log else []

    def _note(self, source: str, version: FileVersion) -> FileVersion:
        if self._log:
            self._log.add(source, version)
        return version


def _seconds_by_location(clips: list[Clip]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for clip in clips:
        for span in {clip.span(), clip.span(sound=True)}:
            seconds[span.location] += (span.end or math.inf) - (span.start or 0)
    return seconds


def is_stale(record: Record, clip: Clip) -> bool:
    """Whether the rows are known to be of another file or span. Not so where the file cannot be read."""
    return Sources([]).is_stale(record.origin, clip)


def upstream_has_changed(origin: Origin, current: Mapping[str, Record], stale: Collection[str]) -> bool:
    """Whether the rows were computed from other rows than the clip's `current` ones, or from a `stale` feature.

    An upstream feature that has been removed has not changed, just as a video that has vanished has not.
    """
    for name, digest in origin.upstream.items():
        if name in stale or (name in current and current[name].digest != digest):
            return True
    return False


def recorded_places(store: "Store", features: list[str], clip_id: str) -> set[str]:
    """The `place_of` each file that these features of the clip were computed from, where their records say it."""
    places = set()
    for feature in features:
        with contextlib.suppress(DamagedError):
            record = store.record(feature, clip_id)
            if record and record.origin.version:
                places.add(record.origin.version.place)
    return places


def had_same_query(places: set[str], url: str) -> bool:
    """Whether a clip that is stored under this URL without its secrets was read by this one, but for its signature.

    `places` are the clip's `recorded_places`. If it was not, other content there is another video, and no replacement.
    """
    at_this_url = {place for place in places if place.startswith(place_of(without_secrets(url)))}
    return place_of(url) in at_this_url if at_this_url else not unknown_parameters(url)


def replaced_ids(store: "Store", feature: str, clip_ids: Iterable[str]) -> list[str]:
    """For a reader: those of these clips whose upstream rows, or whose files on this machine, have changed since.

    It changes nothing, asks no server about a video, and reads a file only if its size or time is new.
    """
    if store.written_recipe(feature).extractor == IMPORTED:
        return []
    wanted = set(clip_ids)
    if not wanted:
        return []
    check = Replacements(store, len(wanted))
    if store.is_few(len(wanted)):
        replaced = check.among(feature, list(store.manifest.find(wanted).values()))
    else:
        replaced = set()
        for clips in store.manifest.batches():
            replaced |= check.among(feature, [clip for clip in clips if clip.id in wanted])
    check.mention(feature, replaced)
    return sorted(replaced)


class Replacements:
    """Does the work of `replaced_ids`, for about `expected` clips that come in batches."""

    def __init__(self, store: "Store", expected: int) -> None:
        self.entries = functools.cache(functools.partial(store.entries, expected=expected))
        self._store = store
        self._sources = Sources([], store)

    def among(self, feature: str, clips: list[Clip]) -> set[str]:
        if self._store.written_recipe(feature).extractor == IMPORTED:
            return set()
        self._sources.begin_batch([])
        return self._among(feature, clips, ())

    def mention(self, feature: str, replaced: Collection[str]) -> None:
        if replaced:
            cause = " or ".join(["video", *self._store.written_recipe(feature).upstream])
            _mention_once(self._store.location, feature, cause, tuple(sorted(replaced)))

    def _among(self, feature: str, clips: list[Clip], readers: tuple[str, ...]) -> set[str]:
        """`readers` are the features that have led to this one. A renamed feature may bear its upstream's name."""
        recipe = self._store.written_recipe(feature)
        reads = recipe.notes.get("input")
        at_hand = {clip.id for clip in clips if self._is_at_hand(clip, reads)}
        doubtful = clips if recipe.upstream else [clip for clip in clips if clip.id in at_hand]
        if not doubtful:
            return set()
        entries = self.entries(feature).of([clip.id for clip in doubtful])
        # A damaged record is reported when its rows are read.
        found = [(clip, entry.origin(recipe.id)) for clip, entry in zip(doubtful, entries) if _is_whole(entry)]
        replaced = self._with_other_upstream(found, (*readers, feature))
        for clip, origin in found:
            if clip.id in at_hand and clip.id not in replaced and self._has_other_files(clip, origin, reads):
                replaced.add(clip.id)
        return replaced

    def _with_other_upstream(self, found: list[tuple[Clip, Origin]], chain: tuple[str, ...]) -> set[str]:
        replaced = set()
        for name in {name for _, origin in found for name in origin.upstream}.difference(chain):
            readers = [(clip, origin) for clip, origin in found if name in origin.upstream]
            entries = self.entries(name).of([clip.id for clip, _ in readers])
            agreeing = []
            for (clip, origin), entry in zip(readers, entries):
                if _is_whole(entry) and entry.digest == origin.upstream[name]:
                    agreeing.append(clip)
                elif _is_whole(entry):
                    replaced.add(clip.id)
            if agreeing:
                replaced |= self._among(name, agreeing, chain)
        return replaced

    def _is_at_hand(self, clip: Clip, reads: str | None) -> bool:
        location = _location_read(clip, reads)
        is_local = location and not (is_remote(location) or is_remote(clip.audio or location))
        return bool(is_local and self._sources.size_of(location))

    def _has_other_files(self, clip: Clip, origin: Origin, reads: str | None) -> bool:
        files = [(origin, _location_read(clip, reads))]
        if origin.sound and clip.audio:
            files.append((origin.sound, clip.audio))
        try:
            if all(self._sources.looks_untouched(*file) for file in files):
                return False
        except OSError:
            return False
        return self._sources.is_stale(origin, clip, reads)


def _is_whole(entry: Entry | None) -> TypeGuard[Entry]:
    return entry is not None and not entry.is_damaged


def _location_read(clip: Clip, reads: str | None) -> str:
    return (clip.audio if reads == "sound" else None) or clip.video or ""


@functools.lru_cache(maxsize=MENTIONS_REMEMBERED)
def _mention_once(location: str, feature: str, cause: str, clip_ids: tuple[str, ...]) -> None:
    """One command may open a store several times, or answer many queries."""
    log.warning(
        "The %s of %s has changed (%s), so its %s in %s is left out. Run `featurize extract` again.",
        cause,
        counted(len(clip_ids), "clip"),
        some(clip_ids, 3),
        feature,
        location,
    )


def set_aside_stale(store: "Store", clips: Iterable[Clip]) -> None:
    """For a command other than `extract`, before it lists stored clips with another video or span."""
    placed = [clip for clip in clips if clip.video]
    stored = store.manifest.find(clip.id for clip in placed)
    moved = [clip for clip in placed if clip.id in stored and _has_other_spans(clip, stored[clip.id])]
    sources = Sources(moved, store)
    stale = []
    for feature in store.features if moved else ():
        reads = store.written_recipe(feature).notes.get("input")
        downstream = store.downstream_of(feature)
        for clip in moved:
            record = store.record(feature, clip.id)
            if record and sources.is_stale(record.origin, clip, reads):
                stale += [(name, clip.id) for name in (*downstream, feature)]
    store.set_aside(stale)


def _has_other_spans(clip: Clip, stored: Clip) -> bool:
    public = clip.without_secrets()
    return public.span() != stored.span() or public.span(sound=True) != stored.span(sound=True)
