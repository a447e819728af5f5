"""Decide which clip is which: the one place where a clip gets its id.

An id that the user gives is their statement, and is never changed. Any other id is made up from the video's path, and
is as short as it can be: `clip`, then `clip.mp4`, `tue/clip` and so on. In a store, such an id stays with its video,
which is known by its path or, after a move, by its content. A URL's secrets are no part of its path.
"""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from featurize.clip import Clip, SplitRank, seconds_label
from featurize.errors import DamagedError
from featurize.files.documents import PathLike
from featurize.files.locations import (
    fingerprint,
    is_numbered,
    may_be_any_file,
    numbered_name,
    pure_path,
    size_of,
    stem_of,
    tails_of,
)
from featurize.files.versions import is_remote, place_of
from featurize.inputs.splits import with_stored_splits
from featurize.recipe import IMPORTED
from featurize.redaction import unknown_parameters, without_secrets
from featurize.store.manifest_view import Manifest
from featurize.store.staleness import REMOTE_THREADS, had_same_query, recorded_places
from featurize.store.store import Store


def resolve_against(clips: list[Clip], stored: "StoredVideos") -> list[Clip]:
    """The clips, whose paths are absolute, with the ids and splits that they get in a store.

    A made-up id that stands for another video there gets longer. An id that the user gave goes to the video that they
    name. `resolution.py` says which clips must be in one batch.
    """
    near = stored.near(clips)
    new_ids = _choose_ids(clips, near)
    renamed = [_with_id(clip, new_ids) for clip in clips] if new_ids else clips
    return with_stored_splits(renamed, near.clips, store_has_clips=bool(stored.clips))


def distinct_names(shortest: Mapping[str, str]) -> dict[str, str]:
    """A name of its own for each location, given the shortest that it may have."""
    wanted = Counter(map(str.casefold, shortest.values()))
    if len(wanted) == len(shortest):
        return dict(shortest)
    rivals = [_Video(location, name, {""}) for location, name in shortest.items() if wanted[name.casefold()] > 1]
    taken = {name for name, count in wanted.items() if count == 1}
    return {**shortest, **_free_names(rivals, taken, is_free=lambda video, name: True)}


def has_made_up_id(clip: Clip) -> bool:
    """Whether the clip's id was made from its video's path and its span."""
    return bool(clip.video) and clip.id == clip.made_up.id and clip.id.endswith(_label(clip))


def _label(clip: Clip) -> str:
    return seconds_label(clip.start, clip.end)


def _video_name(clip: Clip) -> str:
    """The clip's id without the label of its span."""
    return clip.id.removesuffix(_label(clip))


def _with_id(clip: Clip, new_ids: Mapping[tuple[str, str], str]) -> Clip:
    if not has_made_up_id(clip):
        return clip
    new_id = new_ids.get((clip.video or "", _label(clip)), clip.id)
    if new_id == clip.id:
        return clip
    return dataclasses.replace(clip, id=new_id, made_up=clip.made_up._replace(id=new_id))


@dataclass
class _Video:
    """A video whose clips need ids. Each id is the video's name and one of the `labels`."""

    location: str
    shortest: str
    labels: set[str] = field(default_factory=set)
    is_ambiguous: bool = False  # its URL is another video's too, once their secrets are gone

    @functools.cached_property
    def names(self) -> list[str]:
        """The names that it may get, shortest first."""
        has_secrets = without_secrets(self.location) != self.location
        if has_secrets and (self.is_ambiguous or may_be_any_file(self.location)):
            return [self.shortest]
        names = _tails(self.location)
        if self.shortest in names:
            return names[names.index(self.shortest) :]
        return [self.shortest, *(name for name in names if name.count("/") > self.shortest.count("/"))]

    @property
    def longest_name(self) -> str:
        """The name that no other video has."""
        if without_secrets(self.location) == self.location:
            return self.location
        return numbered_name(pure_path(self.location).stem, self.location)

    def name_at(self, level: int) -> str:
        return self.names[min(level, len(self.names) - 1)]


def _tails(location: str) -> list[str]:
    return tails_of(pure_path(location))


class StoredVideos:
    """What a store knows of its clips' videos. It is empty for a store that does not exist.

    Without `need_videos`, a video that is absent is taken for the stored one of its name.
    """

    def __init__(self, store: Store | PathLike | None, need_videos: bool = True) -> None:
        opened = store if isinstance(store, Store) or store is None else Store(store)
        self._store = opened if opened and opened.exists() else None
        self._need_videos = need_videos
        self._fingerprint = functools.cache(_fingerprint_or_none)
        self.ambiguous: set[str] = set()  # see `note_arriving`
        self._by_content: dict[str, dict[str, list[str]]] = {}
        self.clips: Mapping[str, Clip] = self._store.manifest if self._store else {}

    def lines_of(self, clips: list[Clip]) -> list[Clip | None]:
        """The stored clip that has each one's id."""
        lines = self._store.manifest.find([clip.id for clip in clips]) if self._store else {}
        return [lines.get(clip.id) for clip in clips]

    def near(self, arriving: list[Clip]) -> "StoredVideos":
        """What is known of those stored clips that may bear on the ids and splits of these."""
        found = StoredVideos(self._store, self._need_videos)
        if self._store and self.clips:
            found.clips = _related(self._store.manifest, arriving)
        found.note_arriving(clip.video for clip in arriving if clip.video)
        return found

    @functools.cached_property
    def _features(self) -> list[str]:
        return self._store.features if self._store else []

    @functools.cached_property
    def _has_unplaced_clips(self) -> bool:
        return any(not clip.video for clip in self.clips.values())

    @functools.cached_property
    def named_after(self) -> dict[str, list[Clip]]:
        """By location, the stored clips that are named after their video."""
        found = defaultdict(list)
        for clip in self.clips.values():
            if clip.video:
                path = pure_path(clip.video)
                if _video_name(clip).rpartition("/")[2] in (path.stem, path.name):
                    found[clip.video].append(clip)
        return dict(found)

    @functools.cached_property
    def _locations_by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for location in self.named_after:
            found[stem_of(location)].append(location)
        return dict(found)

    @functools.cached_property
    def _holders(self) -> dict[str, Clip]:
        """The clip that holds each id or video's name, in lower case."""
        by_video_name = {_video_name(clip).casefold(): clip for clip in self.clips.values()}
        return by_video_name | {clip.id.casefold(): clip for clip in self.clips.values()}

    def _contents(self, clip: Clip) -> set[str]:
        """The fingerprints that the clip's features were computed from, or else that of its video as it is now."""
        try:
            records = [self._store.record(feature, clip.id) for feature in self._features] if self._store else []
        except DamagedError:
            records = []
        sources = {record.origin.source for record in records if record}
        contents = {source for source in sources if not source.startswith(IMPORTED)}
        if contents or not clip.video:
            return contents
        current = self._fingerprint(clip.video)
        return {current} if current else set()

    def copies_of(self, location: str) -> list[str]:
        """The stored locations of videos with this one's file name and content."""
        stem = stem_of(location)
        if stem not in self._locations_by_stem:
            return []
        if stem not in self._by_content:
            self._by_content[stem] = defaultdict(list)
            for stored in self._locations_by_stem[stem]:
                for content in self._contents(self.named_after[stored][0]):
                    self._by_content[stem][content].append(stored)
        return self._by_content[stem].get(self._fingerprint(location) or "", [])

    def note_arriving(self, locations: Iterable[str]) -> None:
        """Find the URLs that do not say which file they mean once their secrets are gone."""
        by_public = defaultdict(set)
        for location in locations:
            if is_remote(location):
                by_public[without_secrets(location)].add(location)
        if not by_public:
            return
        stored = defaultdict(list)
        for clip in self.clips.values():
            if clip.video in by_public:
                stored[clip.video].append(clip)

        def is_ambiguous(public: str) -> bool:
            urls = by_public[public]
            if urls != {public} and may_be_any_file(public):
                return True
            if len(urls) > 1 and len(set(map(self._fingerprint, urls)) - {None}) > 1:
                return True
            clips = stored.get(public, [])
            if any(is_numbered(clip.id) for clip in clips):
                return True
            return any(self._is_another_query_for_another_file(clip, min(urls)) for clip in clips)

        with ThreadPoolExecutor(REMOTE_THREADS) as pool:
            for urls, verdict in zip(by_public.values(), pool.map(is_ambiguous, by_public)):
                if verdict:
                    self.ambiguous |= urls

    def _places(self, clip: Clip) -> set[str]:
        return recorded_places(self._store, self._features, clip.id) if self._store else set()

    def _is_another_query_for_another_file(self, clip: Clip, url: str) -> bool:
        """As `video.mp4?asset=2` is, where the clip came from `video.mp4?asset=1`."""
        if had_same_query(self._places(clip), url):
            return False
        known = self._contents(clip)
        return bool(known) and self._fingerprint(url) not in {None, *known}

    def is_at(self, clip: Clip, location: str) -> bool:
        """Whether this stored clip's video is the one at `location`, by that alone."""
        return clip.video == without_secrets(location) and location not in self.ambiguous

    @functools.cached_property
    def _at_ambiguous_urls(self) -> dict[tuple[str | None, str | None, str], str]:
        """The stored ids, by a clip's URL, a fingerprint or a place of its file, and its span's label."""
        urls = set(map(without_secrets, self.ambiguous))
        ids: dict[tuple[str | None, str | None, str], str] = {}
        for clip in self.clips.values():
            if clip.video in urls:
                for evidence in self._contents(clip) | self._places(clip):
                    ids[clip.video, evidence, _label(clip)] = clip.id
        return ids

    def id_at_ambiguous_url(self, url: str, label: str) -> str | None:
        """The id of the stored span that came from the same file, under whichever secret, or else by the same query."""
        public = without_secrets(url)
        by_content = self._at_ambiguous_urls.get((public, self._fingerprint(url), label))
        if by_content or not unknown_parameters(url):
            return by_content
        return self._at_ambiguous_urls.get((public, place_of(url), label))

    def is_another_video(self, clip: Clip, location: str) -> bool:
        """Whether this stored clip is known to be of another video than the one at `location`."""
        if self.is_at(clip, location):
            return False
        known = self._contents(clip)
        if not known:
            return False
        content = self._fingerprint(location)
        if content is None:
            is_elsewhere = clip.video is not None and size_of(clip.video) is not None
            return self._need_videos and is_elsewhere
        return content not in known

    def unplaced_id(self, video: _Video, label: str) -> str | None:
        """The id of a clip that was computed from this video and has lost its path, as after a store's repair."""
        if not self._has_unplaced_clips:
            return None
        for name in _tails(video.location):
            clip = self.clips.get(name + label)
            known = self._contents(clip) if clip and not clip.video else set()
            if known and self._fingerprint(video.location) in known:
                return name + label
        return None

    def is_free(self, video: _Video, name: str) -> bool:
        """Whether the video can have this name without taking anything from another."""
        if not self.clips:
            return True
        for clip_id in {name, *(name + label for label in video.labels)}:
            holder = self._holders.get(clip_id.casefold())
            if holder is None:
                continue
            differs_by_case = clip_id not in (holder.id, _video_name(holder))
            if differs_by_case or self.is_another_video(holder, video.location):
                return False
        return name == video.shortest or not self._differs_by_extension_alone(video, name)

    def _differs_by_extension_alone(self, video: _Video, name: str) -> bool:
        """`clip.mp4` does not tell a reader that it is not the stored `clip`, if that is an .mp4 too."""
        extension = pure_path(video.location).suffix
        if not extension or not name.endswith(extension):
            return False
        holder = self._holders.get(name.removesuffix(extension).casefold())
        return holder is not None and (not holder.video or holder.video.endswith(extension))


def _related(manifest: Manifest, arriving: list[Clip]) -> dict[str, Clip]:
    """In the store's order: the clips of these ids and videos, of the ids that these may get, and their namesakes."""
    names: set[str] = set()
    stems = set()
    for clip in arriving:
        if is_named_after_video := has_made_up_id(clip):
            video = _Video(clip.video or "", _video_name(clip))
            own = {name.casefold() for name in (*_tails(video.location), video.shortest, video.longest_name)}
            label = _label(clip)
            names.update(own, (name + label for name in own))
        if clip.video and (is_named_after_video or clip.split_rank == SplitRank.RANDOM):
            stems.add(stem_of(clip.video))
    related = manifest.families(arriving)
    others = manifest.having("folded_id", names) + manifest.having("folded_name", names)
    others += manifest.having("stem", stems)
    if all(clip.id in related for clip in others):
        return related
    related |= {clip.id: clip for clip in others}
    return {clip_id: related[clip_id] for clip_id in manifest.numbers_of(related)}


def _fingerprint_or_none(location: str) -> str | None:
    try:
        return fingerprint(location)
    except OSError:
        return None


def _choose_ids(clips: list[Clip], stored: StoredVideos) -> dict[tuple[str, str], str]:
    """By location and span label, the id of each clip whose made-up id may have to change."""
    taken = set()
    videos: dict[str, _Video] = {}
    for clip in clips:
        is_stored = clip.id in stored.clips and stored.is_at(stored.clips[clip.id], clip.video or "")
        if is_stored or not has_made_up_id(clip):
            taken.add(clip.id.casefold())
        else:
            location = clip.video or ""
            video = _Video(location, _video_name(clip), is_ambiguous=location in stored.ambiguous)
            video = videos.setdefault(_video_key(location, stored), video)
            video.labels.add(_label(clip))

    ids: dict[tuple[str, str], str] = {}
    if stored.clips:
        in_use = {without_secrets(clip.video or "") for clip in clips}
        placed = [video.location for video in videos.values() if not video.is_ambiguous]
        for location, earlier in _stored_locations(placed, stored, in_use).items():
            ids |= _take_stored_ids(videos[without_secrets(location)], stored.named_after[earlier], taken)
        for video in videos.values():
            ids |= _take_unplaced_ids(video, stored, taken)
    unnamed = [video for video in videos.values() if video.labels]
    for location, name in _free_names(unnamed, taken, stored.is_free).items():
        ids |= {(location, label): name + label for label in videos[_video_key(location, stored)].labels}
    # Each span of a video may come with a signature of its own.
    for clip in clips:
        signed = videos.get(_video_key(clip.video or "", stored))
        if signed and (signed.location, _label(clip)) in ids:
            ids[clip.video or "", _label(clip)] = ids[signed.location, _label(clip)]
    return ids


def _video_key(location: str, stored: StoredVideos) -> str:
    """Equal for the locations of one video."""
    return location if location in stored.ambiguous else without_secrets(location)


def _stored_locations(locations: list[str], stored: StoredVideos, in_use: set[str]) -> dict[str, str]:
    """Where the store has each of these videos: at the same place, or where it was before a copy or a move."""
    public = {location: without_secrets(location) for location in locations}
    found = {location: public[location] for location in locations if public[location] in stored.named_after}
    claimed = set(in_use)

    def name_fits(location: str, earlier: str) -> bool:
        return _video_name(stored.named_after[earlier][0]) in _tails(location)

    def has_left(location: str, earlier: str) -> bool:
        return size_of(earlier) is None

    for is_same in (name_fits, has_left):
        for location in locations:
            if location in found:
                continue
            copies = (earlier for earlier in stored.copies_of(location) if earlier not in claimed)
            match = next((earlier for earlier in copies if is_same(location, earlier)), None)
            if match:
                found[location] = match
                claimed.add(match)
    return found


def _take_stored_ids(video: _Video, own_clips: list[Clip], taken: set[str]) -> dict[tuple[str, str], str]:
    """The ids that the store has for the video's spans. The video is left with the labels of its new spans."""
    ids = {}
    for clip in sorted(own_clips, key=lambda clip: _video_name(clip) != video.shortest):
        label = _label(clip)
        if label in video.labels and clip.id.casefold() not in taken:
            ids[video.location, label] = clip.id
            taken.add(clip.id.casefold())
            video.labels.remove(label)
    video.shortest = _video_name(own_clips[0])
    return ids


def _take_unplaced_ids(video: _Video, stored: StoredVideos, taken: set[str]) -> dict[tuple[str, str], str]:
    ids = {}
    for label in sorted(video.labels):
        if video.is_ambiguous:
            clip_id = stored.id_at_ambiguous_url(video.location, label)
        else:
            clip_id = stored.unplaced_id(video, label)
        if clip_id and clip_id.casefold() not in taken:
            ids[video.location, label] = clip_id
            taken.add(clip_id.casefold())
            video.labels.remove(label)
    return ids


def _free_names(videos: list[_Video], taken: set[str], is_free: Callable[[_Video, str], bool]) -> dict[str, str]:
    """A name for each video's location. Videos that want the same name all get longer ones, of the same depth."""
    rivals = defaultdict(list)
    for video in videos:
        rivals[video.shortest.casefold()].append(video)

    def ids_of(video: _Video, name: str) -> list[str]:
        return [(name + label).casefold() for label in video.labels]

    def fit(group: list[_Video], names: list[str]) -> bool:
        if max(Counter(name.casefold() for name in names).values()) > 1:
            return False
        return all(taken.isdisjoint(ids_of(video, name)) and is_free(video, name) for video, name in zip(group, names))

    def shortest_that_fit(group: list[_Video]) -> list[str]:
        shortest = [video.shortest for video in group]
        if fit(group, shortest):
            return shortest
        for level in range(1, max(len(video.names) for video in group)):
            names = [video.name_at(level) for video in group]
            if fit(group, names):
                return names
        return [video.longest_name for video in group]

    chosen = {}
    for group in sorted(rivals.values(), key=len):
        for video, name in zip(group, shortest_that_fit(group)):
            chosen[video.location] = name
            taken.update(ids_of(video, name))
    return chosen
