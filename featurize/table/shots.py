"""A shot of a stored clip, as a clip of its own."""

import dataclasses

from featurize.clip import Clip, seconds_label

SHOTS = "shots"  # the feature that holds them
DECIMALS = 6  # of the seconds in a store


def shot_of(clip: Clip, start: float, end: float) -> Clip:
    """The part of a clip between two seconds, which count from the clip's own start.

    Its id is the clip's with its seconds in the file added. It keeps the clip's split, and has no captions.
    """
    span = _shifted(clip.start, start, end)
    audio_span = _shifted(clip.audio_start, start, end) if clip.audio else (None, None)
    shot_id = clip.id + seconds_label(*span)
    is_named_after_file = clip.id == clip.made_up.id and clip.start is None and clip.end is None
    shot = dataclasses.replace(
        clip,
        id=shot_id,
        captions=(),
        start=span[0],
        end=span[1],
        audio_start=audio_span[0],
        audio_end=audio_span[1],
        made_up=clip.made_up._replace(id=shot_id if is_named_after_file else None),
    )
    return shot.with_inherited_split()


def _shifted(origin: float | None, start: float, end: float) -> tuple[float, float]:
    offset = origin or 0.0
    return round(offset + start, DECIMALS), round(offset + end, DECIMALS)
