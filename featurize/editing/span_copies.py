"""Make a span of a stored video into a clip of its own in another store, with no decoding."""

import dataclasses

from featurize.errors import ClipError, DamagedError
from featurize.inputs.stored import Part
from featurize.store.decisions import Decision, Decisions
from featurize.store.record import Origin
from featurize.store.store import Store


def origin_of_span(origin: Origin, part: Part) -> Origin:
    """The origin that an extraction of the span itself would record, so that `extract` finds nothing to do."""
    is_of_sound = (origin.start, origin.end) != (part.whole.start, part.whole.end)
    span = part.clip.span(sound=is_of_sound)
    sound = part.clip.span(sound=True)
    beside = origin.sound and dataclasses.replace(origin.sound, start=sound.start, end=sound.end)
    return dataclasses.replace(origin, start=span.start, end=span.end, sound=beside)


def copy_span(source: Store, source_feature: str, part: Part, target: Store, feature: str) -> bool:
    """False where the target has these rows already. Raises ClipError for rows without times, and DamagedError."""
    record = source.record(source_feature, part.whole.id)
    if record is None:
        raise DamagedError(f"{source.location}: {source_feature} of clip {part.whole.id!r} has been deleted.")
    if not record.timed:
        raise ClipError(f"{source_feature} of {part.whole.id!r} was imported without times, so no span can be cut")
    origin = origin_of_span(record.origin, part)
    if target.is_current(feature, part.clip.id, origin):
        return False
    rows = source.read_span(source_feature, part.whole.id, *part.seconds)
    writer = target.writer(feature, part.clip.id, origin, record.row_type)
    writer.append(rows.values, rows.times)
    writer.commit(record.damage)
    return True


def copy_decisions(source: Decisions, target: Decisions, parts: list[Part]) -> None:
    """What a person decided of a shot becomes their decision about its clip, unless the target has one."""
    target.merge(source, [part.clip.id for part in parts if part.is_whole])
    for part in parts:
        if part.is_whole or target.of(part.clip.id) != Decision():
            continue
        decision = part.decision(source)
        if decision.verdict:
            target.add(part.clip.id, "verdict", decision.verdict)
        if decision.captions is not None:
            target.add(part.clip.id, "captions", list(decision.captions))
