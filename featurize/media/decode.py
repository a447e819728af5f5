"""Decode clips into their features' inputs: by a shortcut where that is safe, and otherwise in full."""

import contextlib
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from featurize.clip import Clip
from featurize.errors import ClipError
from featurize.files.locations import is_folder
from featurize.media.container import Opener, open_media
from featurize.media.full_decode import Needs, decode_fully, duration
from featurize.media.item import Event, Item, StreamFault
from featurize.media.on_demand import NoShortcut
from featurize.media.shortcut import SharedPass, is_dense
from featurize.needs import Frames, Sound

__all__ = [
    "ClipEvent",
    "Finished",
    "Needs",
    "Request",
    "decode",
    "decode_items",
    "decode_together",
    "duration",
    "passes",
]

log = logging.getLogger(__name__)
MAX_GAP_SECONDS = 60  # between spans that share a pass. Reading so many packets costs as much as opening and seeking


@dataclass(frozen=True)
class Finished:
    """A clip's last event. `error` is what ended it early."""

    error: Exception | None = None


Request = tuple[Clip, Needs]
# The index of a request, and what the decoder has made of it for one feature.
ClipEvent = tuple[int, tuple[str, Event] | Finished]


def decode(clip: Clip, needs: Needs) -> Iterator[tuple[str, Event]]:
    """Reads a clip, and yields `(feature, event)` for the features in `needs`.

    Each feature gets its Items in order, then an Untreated for each video filter that its stream asked for in vain,
    then a StreamFault if its stream is damaged. A feature whose stream the clip lacks gets nothing.

    Raises ClipError if nothing in the clip's file can be used, and OSError if that file cannot be read.
    """
    for _, event in decode_together([(clip, needs)]):
        if not isinstance(event, Finished):
            yield event
        elif event.error:
            raise event.error


def decode_items(clip: Clip, needs: Needs) -> Iterator[tuple[str, Item]]:
    """Like `decode`, but yields the Items alone. After them it raises ClipError for any fault but a concealed one."""
    causes = []
    for name, event in decode(clip, needs):
        if isinstance(event, Item):
            yield name, event
        elif isinstance(event, StreamFault) and event.extent != "concealed":
            causes.append(event.cause)
    if causes:
        raise ClipError("; ".join(dict.fromkeys(causes)))


def passes(requests: Sequence[Request]) -> list[list[int]]:
    """The indices of the requests that can share a pass: spans of one file that lie near each other, in order."""
    by_file: dict[str | None, list[int]] = defaultdict(list)
    for index, (clip, _) in enumerate(requests):
        by_file[clip.video].append(index)
    found: list[list[int]] = []
    for indices in by_file.values():
        reached = -math.inf
        for index in sorted(indices, key=lambda index: requests[index][0].start or 0):
            clip, _ = requests[index]
            if (clip.start or 0) > reached + MAX_GAP_SECONDS:
                found.append([])
            found[-1].append(index)
            reached = max(reached, clip.end or math.inf)
    return found


def decode_together(requests: Sequence[Request], sound_opener: Opener = open_media) -> Iterator[ClipEvent]:
    """Like `decode`, for clips of one file. Their events are interleaved, and each clip's end with a Finished.

    `sound_opener` opens a file for a span's sound. That of a `KeptOpen` spares a long file being opened for each.
    """
    progress = [_Progress(index, clip, needs, sound_opener) for index, (clip, needs) in enumerate(requests)]
    with_pictures = [clip for clip in progress if clip.frame_needs]
    try:
        if _may_gain(with_pictures):
            yield from _take_shortcut(with_pictures)
    except (NoShortcut, ClipError) as reason:
        log.debug("Decoding all of %s: %s", requests[0][0].without_secrets().video, reason)
    except Exception as error:  # noqa: BLE001  (the boundary around one file)
        for clip in with_pictures:
            if not clip.is_finished:
                yield clip.finish(error)
    for clip in progress:
        if not clip.is_finished:
            yield from clip.decode_the_rest(clip.needs)


class _Progress:
    """What one request has been given. A full decode that takes over from the shortcut leaves those events out."""

    def __init__(self, index: int, clip: Clip, needs: Needs, sound_opener: Opener) -> None:
        self.sound_opener = sound_opener
        self.index = index
        self.clip = clip
        self.needs = needs
        self.frame_needs = {name: need for name, need in needs.items() if isinstance(need, Frames)}
        self.sound_needs = {name: need for name, need in needs.items() if isinstance(need, Sound)}
        self.events_given: Counter[str] = Counter()
        self.is_finished = False

    def decode_the_rest(self, needs: Needs) -> Iterator[ClipEvent]:
        try:
            for name, event in decode_fully(self.clip, needs, self.sound_opener):
                if isinstance(event, Item) and self.events_given.get(name):
                    self.events_given[name] -= 1
                else:
                    yield self.index, (name, event)
        except Exception as error:  # noqa: BLE001  (the boundary around one clip)
            yield self.finish(error)
        else:
            yield self.finish()

    def finish(self, error: Exception | None = None) -> ClipEvent:
        self.is_finished = True
        return self.index, Finished(error)


def _may_gain(clips: list[_Progress]) -> bool:
    if not clips or is_folder(clips[0].clip.span().location):
        return False
    return len(clips) > 1 or not is_dense(clips[0].frame_needs)


def _take_shortcut(clips: list[_Progress]) -> Iterator[ClipEvent]:
    """Each clip's sound is read by itself, or the noise that AAC makes up would depend on the other clips."""
    shared = SharedPass([(clip.clip.span(), clip.frame_needs) for clip in clips])
    with contextlib.closing(shared.events()) as events:
        for index, event in events:
            clip = clips[index]
            if event is None:
                yield from clip.decode_the_rest(clip.sound_needs)
            else:
                clip.events_given[event[0]] += 1
                yield clip.index, event
