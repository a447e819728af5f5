"""The clips that no worker holds at the moment, and the search for the one that kills its worker."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence

from featurize.extraction.job import Work
from featurize.extraction.summary import Outcome

MAX_CPU_GROUP_CLIPS = 16
MAX_GPU_GROUP_CLIPS = 128
MAX_GROUP_SPANS = 128  # a group grows to this size while its last file has more spans, since they share one pass
MAX_CPU_GROUP_BYTES = 256 << 20
CPU_GROUPS_PER_WORKER = 4  # at least so many are still to come, so groups shrink and the workers finish together
MAX_CRASHES = 3  # of a worker that had only this clip. One is too few: a pre-empted machine is no fault of the clip


def by_file(work: Iterable[Work]) -> deque[Work]:
    """In the order given, but for the spans of one file: they stand where the first of them did, in order of time."""
    spans: dict[str | None, list[Work]] = defaultdict(list)
    for item in work:
        spans[item.clip.video].append(item)
    ordered: deque[Work] = deque()
    for items in spans.values():
        ordered.extend(sorted(items, key=lambda item: item.clip.start or 0))
    return ordered


def take_group(waiting: deque[Work], max_clips: int, max_bytes: float, max_spans: int) -> list[Work]:
    """Takes the first clips. While the next one is of the same file, the only limit is `max_spans`."""
    group = [waiting.popleft()]
    group_bytes = group[0].size
    while waiting:
        if waiting[0].clip.video == group[-1].clip.video:
            if len(group) >= max_spans:
                break
        elif len(group) >= max_clips or group_bytes >= max_bytes:
            break
        else:
            group_bytes += waiting[0].size
        group.append(waiting.popleft())
    return group


class Backlog:
    """Hands out `work` in groups, in the order of `by_file`. True while it holds a clip."""

    def __init__(self, work: Iterable[Work] = ()) -> None:
        self._waiting = by_file(work)
        self._suspects: deque[Work] = deque()  # they were on a worker when it died
        self._crashes: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._waiting or self._suspects)

    def add(self, work: Iterable[Work]) -> None:
        """More clips, to be handed out after those that wait."""
        self._waiting += by_file(work)

    def is_running_low(self, workers: int) -> bool:
        """Whether the groups of so many workers might shrink, as they should only towards the end of the run."""
        return len(self._waiting) < 2 * workers * max(MAX_GPU_GROUP_CLIPS, MAX_GROUP_SPANS)

    def next_group(self, device: str, workers: int) -> list[Work]:
        """Take the next task's clips, for one of `workers` on that device. A suspect comes first, and alone."""
        if self._suspects:
            return [self._suspects.popleft()]
        if device == "cpu":
            share = len(self._waiting) // (CPU_GROUPS_PER_WORKER * workers)
            max_clips = min(share, MAX_CPU_GROUP_CLIPS)
            max_bytes: float = MAX_CPU_GROUP_BYTES
        else:
            # A GPU needs many clips at once to fill its batches.
            share = math.ceil(len(self._waiting) / workers)
            max_clips = min(share, MAX_GPU_GROUP_CLIPS)
            max_bytes = math.inf
        # Each cut between spans has a group of pictures decoded twice, so these groups shrink later than others do.
        span_share = math.ceil(len(self._waiting) / (2 * workers - 1))
        max_spans = min(max(share, span_share), MAX_GROUP_SPANS)
        return take_group(self._waiting, max_clips, max_bytes, max_spans)

    def put_back(self, work: Iterable[Work]) -> None:
        """Return clips that are not under suspicion. They are handed out next."""
        self._waiting.extendleft(work)

    def suspect(self, work: Sequence[Work]) -> None:
        """Return the unfinished clips of a group whose worker died. Each is tried again alone."""
        self._suspects.extend(work)

    def count_crash(self, work: Work) -> Outcome | None:
        """Note that a worker died with this clip alone. Gives the clip's failure, or None if it will be tried again."""
        clip_id = work.clip.id
        self._crashes[clip_id] += 1
        if self._crashes[clip_id] < MAX_CRASHES:
            self._suspects.append(work)
            return None
        return Outcome(clip_id, f"it crashed its worker's process {MAX_CRASHES} times (a fault, or lack of memory)")
