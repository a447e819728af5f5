"""Clips, shots and hits as the API gives them. All times are seconds of the video file."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from featurize.clip import Clip, part_of
from featurize.diagnostics.feature_tracks import feature_tracks
from featurize.errors import InputError
from featurize.retrieval.hits import Hit
from featurize.retrieval.snapshot import Snapshot
from featurize.server.videos import playback, why_absent
from featurize.store.decisions import Shot, Topic, Verdict, whole_id_of
from featurize.table.clip_table import ClipTable, Row

Entry = dict[str, Any]
SAME_SECONDS = 1e-3


class NotFound(InputError):
    """The store has no such clip or shot."""


class Conflict(InputError):
    """Captions were changed by someone else since they were shown."""


class Subject(NamedTuple):
    """What a decision is about: a stored clip, or a shot of it."""

    clip: Clip
    shot: Shot | None = None


def clip_named(snapshot: Snapshot, clip_id: str) -> Clip:
    """An address cannot hold the bytes of a file's name that are not UTF-8, and has U+FFFD for each."""
    clips = snapshot.store.manifest
    if clip_id not in clips and "\ufffd" in clip_id:
        clip_id = next((name for name in clips if _as_in_address(name) == clip_id), clip_id)
    if clip_id not in clips:
        raise NotFound(f"The store has no clip {clip_id!r}.")
    return clips[clip_id]


def _as_in_address(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def shots_of(snapshot: Snapshot, clip: Clip) -> list[Shot]:
    return [Shot(*span) for span in (snapshot.shots(clip.id) + (clip.start or 0)).round(6).tolist()]


def subject_named(snapshot: Snapshot, clip_id: str, span: tuple[float, float] | None) -> Subject:
    """Raises NotFound unless `span` is one of the clip's shots."""
    clip = clip_named(snapshot, clip_id)
    if span is None:
        return Subject(clip)
    for shot in shots_of(snapshot, clip):
        if abs(shot.start - span[0]) < SAME_SECONDS and abs(shot.end - span[1]) < SAME_SECONDS:
            return Subject(clip, shot)
    raise NotFound(
        f"Clip {clip_id!r} has no shot from {span[0]:g} to {span[1]:g} s. Its shots may have been found anew."
    )


def decided(snapshot: Snapshot, subject: Subject) -> Entry:
    """The keys of an entry that a decision changes."""
    clip, shot = subject
    decision = snapshot.decisions.of(clip.id, *shot) if shot else snapshot.decisions.of_clip(clip)
    own_captions = () if shot else clip.captions
    return {
        "id": clip.id,
        "shot": shot,
        "decision": decision.verdict,
        "captions": list(own_captions if decision.captions is None else decision.captions),
        "corrected": decision.captions is not None,
    }


def decide(snapshot: Snapshot, subject: Subject, topic: Topic, value: Any) -> None:
    """A clip of one shot is that shot, so what is said of either is saved for both."""
    clip = subject.clip
    shots = shots_of(snapshot, clip)
    seconds = shots[-1].end - shots[0].start if shots else None
    for shot in [None, *shots] if len(shots) == 1 else [subject.shot]:
        snapshot.decisions.add(clip.id, topic, value, shot, seconds)


def verdict_to_restore(snapshot: Snapshot, subject: Subject) -> Verdict | None:
    """What `decide` must be given to undo a change that is made now."""
    if len(shots_of(snapshot, subject.clip)) == 1:
        return decided(snapshot, subject)["decision"]
    return snapshot.decisions.own_verdict(subject.clip.id, subject.shot)


def _entry(snapshot: Snapshot, subject: Subject, start: float | None, end: float | None) -> Entry:
    clip = subject.clip
    facts = {"start": start, "end": end, "video": clip.video, "split": clip.split, "absent": why_absent(clip)}
    return decided(snapshot, subject) | facts


def of_rows(snapshot: Snapshot, table: ClipTable, rows: Sequence[Row]) -> list[Entry]:
    """`columns` has the values that the features declare, and any labels."""
    entries = []
    for row, record in zip(rows, table.records(rows)):
        shot = Shot(record["start"], record["end"]) if row.span else None
        entry = _entry(snapshot, Subject(row.whole, shot), record["start"], record["end"])
        entries.append(entry | {"columns": {name: record[name] for name in record if name not in entry}})
    return entries


def of_hit(snapshot: Snapshot, hit: Hit) -> Entry:
    """Its subject is the shot that it lies in, or else its clip."""
    clips = snapshot.store.manifest
    found_in = clips.get(hit.id, Clip(hit.id))
    clip = clips.get(whole_id_of(found_in), found_in)
    shot = None
    if hit.video_start is not None and hit.video_end is not None:
        middle = (hit.video_start + hit.video_end) / 2
        shot = next((shot for shot in shots_of(snapshot, clip) if shot.start <= middle < shot.end), None)
    offset = found_in.start or 0
    why = [dataclasses.replace(each, start=each.start + offset, end=each.end + offset) for each in hit.why]
    entry = _entry(snapshot, Subject(clip, shot), hit.video_start, hit.video_end)
    row = int(hit.start) if hit.video_start is None else None
    return entry | {"score": hit.score, "why": list(map(dataclasses.asdict, why)), "row": row}


def timeline(snapshot: Snapshot, clip: Clip) -> Entry:
    """The clip's own entry, with its `shots`, a track for each other feature, and how it is played."""
    store = snapshot.store
    start = clip.start or 0
    shots = shots_of(snapshot, clip)
    features = [name for name in store.features if name != snapshot.shots_feature]
    tracks = [dataclasses.asdict(track.shifted(start)) for track in feature_tracks(store, features, clip.id)]
    for shot in shots:  # `describe` stores the captions of a shot under an id of its own
        shot_id = part_of(clip, shot.start - start, shot.end - start).id
        if shot_id in store.manifest:
            for track in feature_tracks(store, store.features_with_role("caption"), shot_id):
                _add_lines(tracks, dataclasses.asdict(track.shifted(shot.start)))
    playing = playback(clip)
    ends = [playing.get("end"), *(shot.end for shot in shots), *(track["end"] for track in tracks if track["is_timed"])]
    entry = _entry(snapshot, Subject(clip), start, max(filter(None, ends), default=None))
    of_shots = [entry | decided(snapshot, Subject(clip, shot)) | shot._asdict() for shot in shots]
    return entry | {"shots": of_shots, "tracks": tracks, "playback": playing}


def _add_lines(tracks: list[Entry], track: Entry) -> None:
    same = next((other for other in tracks if other["name"] == track["name"]), None)
    if same is None:
        tracks.append(track)
    else:
        same["lines"] += track["lines"]
