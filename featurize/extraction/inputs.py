"""Where the inputs of a group of clips come from: the decoder, or the rows of upstream features."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from featurize.errors import DamagedError
from featurize.extraction.feeding import feed
from featurize.extraction.in_flight import ClipInFlight
from featurize.extraction.network import ForwardPass, Network
from featurize.extraction.upstream import items_of
from featurize.media.decode import ClipEvent, Finished
from featurize.media.item import Item
from featurize.needs import AllRows, EachRow, Frames, Need, Sound


def input_events(clips: list[ClipInFlight], networks: Mapping[str, Network], decoders: int) -> Iterator[ClipEvent]:
    """Like `feed`, for all that these clips' features need. A clip that needs no frames or sound is not opened."""
    decoded_clips = []
    requests = []
    for index, clip in enumerate(clips):
        needs = _needs_of(clip, networks)
        try:
            for name, need in needs.items():
                if isinstance(need, EachRow | AllRows):
                    for item in items_of(need, clip.upstream):
                        yield index, (name, item)
        except DamagedError as error:
            yield index, Finished(error)
            continue
        if decoder_needs := _decoder_needs(clip, needs):
            decoded_clips.append(index)
            requests.append((clip.clip, decoder_needs))
        else:
            yield index, Finished()
    if requests:
        with_context = {name for name, network in networks.items() if _depends_on_context(network.forward_pass)}
        events = feed(requests, decoders)
        for position, event in _without_repeats(events, with_context) if with_context else events:
            yield decoded_clips[position], event


def _needs_of(clip: ClipInFlight, networks: Mapping[str, Network]) -> dict[str, Need]:
    """Features that share a forward pass get their inputs once, under the name of one of them."""
    names = {networks[name].forward_pass: name for name in clip.features}
    return {name: forward_pass.needs for forward_pass, name in names.items()}


def _decoder_needs(clip: ClipInFlight, needs: Mapping[str, Need]) -> dict[str, Frames | Sound]:
    """The decoder knows nothing of features, so it gets the times of an upstream's rows in place of its name."""
    found: dict[str, Frames | Sound] = {}
    for name, need in needs.items():
        if not isinstance(need, Frames | Sound):
            continue
        if not need.per:
            found[name] = need
        elif spans := clip.upstream[need.per].spans():
            found[name] = dataclasses.replace(need, per=None, spans=spans)
    return found


def _depends_on_context(forward_pass: ForwardPass) -> bool:
    """Whether the same frames may give other rows at another time."""
    return bool(forward_pass.also_reads or forward_pass.takes_times)


def _without_repeats(events: Iterator[ClipEvent], names: set[str]) -> Iterator[ClipEvent]:
    """Gives each of these features' items its data, also where that equals the data before."""
    latest: dict[tuple[int, str], np.ndarray] = {}
    for index, event in events:
        if isinstance(event, Finished):
            for name in names:
                latest.pop((index, name), None)
        elif event[0] in names and isinstance(event[1], Item):
            name, item = event[0], event[1]
            if item.data is not None:
                latest[index, name] = item.data
            yield index, (name, item._replace(data=latest[index, name]))
            continue
        yield index, event
