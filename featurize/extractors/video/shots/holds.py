"""Make footage the same, however its file stores the time for which a picture is held.

A picture that is held briefly, as in animation or in slow footage at a faster rate, counts as one frame. One that is
held for long is stillness, and counts as several, even where the file has a frame only for each change.
"""

import numpy as np

# A frame is a quick repeat if it changes far less than frames shortly before and shortly after it do.
REPEAT_SECONDS = 0.13
REPEAT_SHARE = 0.2
STILL_SECONDS = 1.2  # a longer hold is stillness
NEW_PICTURE_CHANGE = 1.0  # levels
HOLD_NOISE_SHARE = 0.3  # of the changes that begin and end a hold
# Of so many pictures in a row, all but one must be held. Fewer are title cards or freeze frames.
CADENCE_PICTURES = 6
ADDED_FRAME_SECONDS = (0.1, 0.2)  # from each end of a long frame


def is_quick_repeat(change: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each frame, from its change and its second: whether a conversion of the frame rate has repeated it."""
    largest_before = np.zeros_like(change)
    largest_after = np.zeros_like(change)
    for step in range(1, len(change)):
        is_near = starts[step:] - starts[:-step] <= REPEAT_SECONDS
        if not is_near.any():
            break
        largest_before[step:] = np.maximum(largest_before[step:], change[:-step] * is_near)
        largest_after[:-step] = np.maximum(largest_after[:-step], change[step:] * is_near)
    return change < REPEAT_SHARE * np.minimum(largest_before, largest_after)


def is_slow_repeat(change: np.ndarray, starts: np.ndarray, end: float) -> np.ndarray:
    """For each frame: whether it repeats one of many pictures in a row that are each held briefly."""
    change = np.r_[np.inf, change[1:], np.inf]  # the clip's ends begin and end a picture too
    is_new = change >= NEW_PICTURE_CHANGE
    edges = np.flatnonzero(is_new)
    noise = np.maximum.reduceat(np.where(is_new, 0, change), edges)[:-1]
    is_quiet = noise < HOLD_NOISE_SHARE * np.minimum(change[edges[:-1]], change[edges[1:]])
    is_brief = np.diff(np.append(starts, end)[edges]) <= STILL_SECONDS
    is_hold = is_quiet & is_brief & (np.diff(edges) > 1)
    if len(is_hold) < CADENCE_PICTURES:
        return np.zeros(len(starts), bool)
    window = np.ones(CADENCE_PICTURES)
    begins_cadence = np.convolve(is_hold, window, "valid") >= CADENCE_PICTURES - 1
    is_in_cadence = np.convolve(begins_cadence, window) > 0
    return np.repeat(is_hold & is_in_cadence, np.diff(edges)) & ~is_new[:-1]


def with_stillness(starts: np.ndarray, end: float, may_be_still: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Repeats each long, still frame near both ends. Gives each frame's index among the old ones, and its second."""
    ends = np.append(starts[1:], end)
    long = np.flatnonzero(may_be_still & (ends - starts > STILL_SECONDS))
    added = np.hstack([starts[long, None] + ADDED_FRAME_SECONDS, ends[long, None] - ADDED_FRAME_SECONDS])
    frames = np.concatenate([np.arange(len(starts)), long.repeat(added.shape[1])])
    seconds = np.concatenate([starts, added.ravel()])
    order = np.argsort(seconds, kind="stable")
    return frames[order], seconds[order]
