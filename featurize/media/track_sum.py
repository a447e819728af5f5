"""Add up the sound tracks of one recording, such as a computer's sound and a microphone."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from featurize.errors import ClipError
from featurize.media.item import Event, Item, StreamFault
from featurize.media.sound_windows import windows_for
from featurize.needs import Sound

# Decodes one track of a clip for this need.
TrackReader = Callable[[Sound], Iterator[Event]]


def sum_of_tracks(readers: Sequence[TrackReader], needs: Mapping[str, Sound]) -> Iterator[tuple[str, Event]]:
    """The events of each feature in turn. The tracks are read side by side, a second at a time.

    Raises ClipError if none of them can be read.
    """
    for name, need in needs.items():
        seconds = dataclasses.replace(need, window=need.rate, hop=need.rate, spans=None, last_window="pad")
        faults: list[StreamFault] = []
        errors: list[ClipError] = []
        tracks = [_samples(reader(seconds), need.rate, faults, errors) for reader in readers]
        windows = windows_for(need)
        for blocks in itertools.zip_longest(*tracks, fillvalue=np.empty(0, np.float32)):
            total = np.zeros(max(map(len, blocks)), np.float32)
            for block in blocks:
                total[: len(block)] += block
            for item in windows.push(total):
                yield name, item
        if len(errors) == len(readers):
            raise errors[0]
        for item in windows.finish():
            yield name, item
        if faults:
            yield name, max(faults, key=lambda fault: fault.extent != "concealed")


def _samples(
    events: Iterator[Event], rate: int, faults: list[StreamFault], errors: list[ClipError]
) -> Iterator[np.ndarray]:
    """Without the padding. A track raises ClipError if it ends before a span, where the others may go on."""
    try:
        for event in events:
            if isinstance(event, StreamFault):
                faults.append(event)
            elif isinstance(event, Item) and event.data is not None:
                yield event.data[: round((event.end - event.start) * rate)]
    except ClipError as error:
        errors.append(error)
