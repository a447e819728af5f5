"""Which rows an export holds: a feature or a join, for the chosen clips or shots, as a person has decided."""

import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Iterator

from featurize.clip import Clip
from featurize.errors import InputError, counted, some
from featurize.exchange.layout import Description
from featurize.extraction.progress import Progress
from featurize.extraction.summary import Outcome, Summary
from featurize.features import TEXT, ArrayRow, Features, RowType
from featurize.inputs.stored import Part, Subset
from featurize.spans import row_moment, span_of
from featurize.store.decisions import Decisions
from featurize.store.joining import Joiner
from featurize.store.record import Record
from featurize.store.store import Store
from featurize.traits import traits_of

log = logging.getLogger(__name__)


class ExportedClips:
    """The chosen clips or shots of a store, without those that a person has dropped, and with corrected captions.

    Raises InputError for a wrong choice, and for one that leaves nothing.
    """

    def __init__(self, store: Store, subset: Subset) -> None:
        self.store = store
        self.decisions = store.decisions()
        chosen = dataclasses.replace(subset, limit=None).parts_of(store)
        kept = [part for part in chosen if part.decision(self.decisions).verdict != "drop"]
        if len(kept) < len(chosen):
            log.info("Left out %s that a person has dropped", counted(len(chosen) - len(kept), subset.per or "clip"))
        if not kept and store.manifest:
            raise InputError(f"No clip of {store.location} is left. Check `split=`, `where=` and `manifest=`.")
        self.parts = [self._with_corrected_captions(part) for part in kept[: subset.limit]]

    def _with_corrected_captions(self, part: Part) -> Part:
        captions = part.decision(self.decisions).captions
        return part if captions is None else part._replace(clip=dataclasses.replace(part.clip, captions=captions))

    @property
    def clips(self) -> list[Clip]:
        return [part.clip for part in self.parts]


class ExportedRows:
    """The rows that go into the files of one name. `parts` lists the clips that have them, in order of their videos."""

    def __init__(self, clips: ExportedClips, feature: str | Joiner) -> None:
        self._store = clips.store
        self._decisions = clips.decisions
        self._decided_ids = set(clips.decisions.ids)
        self.joiner = feature if isinstance(feature, Joiner) else None
        self.name = feature.name if isinstance(feature, Joiner) else feature
        self._inputs = self.joiner.inputs if self.joiner else [self.name]
        with_each = [set(self._store.current_ids(name)) for name in self._inputs]
        complete = set.intersection(*with_each)
        self.parts = [part for part in clips.parts if part.whole.id in complete]
        self.parts.sort(key=lambda part: part.whole.id)
        incomplete = set.union(*with_each) - complete
        if lacking := [part.clip.id for part in clips.parts if part.whole.id in incomplete]:
            log.warning(
                "%s: left out %s without all features: %s", self.name, counted(len(lacking), "clip"), some(lacking)
            )
        # The shots of one video follow each other, and share its rows.
        self._whole_rows = functools.lru_cache(maxsize=1)(self._read_whole)
        self.records = functools.lru_cache(maxsize=1)(self._read_records)

    @property
    def row_type(self) -> RowType | None:
        """None while no clip has the feature."""
        return self.joiner.row_type if self.joiner else self._store.row_type(self.name)

    def __iter__(self) -> Iterator[tuple[Part, Features]]:
        return self.read_each(self.parts)

    def read_each(self, parts: list[Part]) -> Iterator[tuple[Part, Features]]:
        """One clip's rows at a time. Raises DamagedError for rows that fail their check."""
        progress = Progress(Summary(self._store.location), len(parts))
        try:
            for part in parts:
                rows = self._read(part)
                yield part, rows
                progress.add(Outcome(part.clip.id, seconds=float(rows.times.max(initial=0))))
                progress.refresh()
        finally:
            progress.close()
            self._whole_rows.cache_clear()

    def _read(self, part: Part) -> Features:
        rows = self._whole_rows(part.whole)
        if not part.is_whole:
            moments = {name: row_moment(self._store.written_recipe(name)) for name in rows}
            rows = {name: span_of(whole, *part.seconds, moments[name]) for name, whole in rows.items()}
        if self.joiner is None:
            return rows[self.name]
        return self.joiner.join(rows, self._untimed(part))

    def _read_whole(self, clip: Clip) -> dict[str, Features]:
        rows = {name: self._store.read(name, clip.id) for name in self._inputs}
        if clip.id not in self._decided_ids:
            return rows
        return {name: self._as_decided(name, clip, own) for name, own in rows.items()}

    def _as_decided(self, feature: str, clip: Clip, rows: Features) -> Features:
        """Without the rows of dropped shots, and with a person's captions in the place of a model's."""
        traits = traits_of(self._store.written_recipe(feature))
        if traits.role == "caption" and rows.values.dtype == TEXT:
            rows = _with_corrections(rows, clip, self._decisions)
        if not self.records(clip.id)[feature].timed:
            return rows
        kept = self._decisions.kept_rows(clip, rows.times, traits.row_moment)
        return Features(rows.values[kept], rows.times[kept])

    def _read_records(self, clip_id: str) -> dict[str, Record]:
        records = {name: self._store.record(name, clip_id) for name in self._inputs}
        return {name: record for name, record in records.items() if record}

    def _untimed(self, part: Part) -> list[str]:
        """Raises InputError where the rows need times."""
        untimed = [name for name, record in self.records(part.whole.id).items() if not record.timed]
        if untimed and not part.is_whole:
            raise InputError(
                f"{untimed[0]} was imported without times, so the span {part.clip.id!r} cannot be cut from it."
                " Import it with `fps=`, or name other features."
            )
        if untimed and self.joiner:
            self.joiner.untimed(part.whole.id)
        return untimed

    def describe(self) -> tuple[Description, str]:
        """What the arrays do not say, and a digest of all that they are made from. It reads no values.

        Raises InputError for rows that cannot be exported as asked.
        """
        description = self._description()
        digest = hashlib.sha256(description.model_dump_json().encode())
        if self._decided_ids:
            digest.update(self._decisions.dump())
        previous_id = None
        for part in self.parts:
            records = self.records(part.whole.id)
            if part.whole.id != previous_id:
                digest.update(b"".join(record.dump() for record in records.values()))
                previous_id = part.whole.id
            digest.update(json.dumps([part.clip.id, part.seconds]).encode())
            if len(self._untimed(part)) == len(self._inputs):
                description.untimed.append(part.clip.id)
            for record in records.values():
                if record.damage is not None:
                    description.damage[part.clip.id] = record.damage
        return description, digest.hexdigest()

    def _description(self) -> Description:
        recipes = {name: self._store.written_recipe(name) for name in self._inputs}
        description = Description()
        for name, recipe in recipes.items():
            description.recipes[name] = {key: value for key, value in vars(recipe).items() if key != "notes"}
        if isinstance(self.row_type, ArrayRow):
            description.dimensions = self.row_type.dimensions
        clock = self.joiner.clock if self.joiner else self.name
        if clock:
            description.row_moment = row_moment(recipes[clock])
        if self.joiner:
            description.layout = dataclasses.asdict(self.joiner.layout) | {"align": clock}
            description.channels = {name: (own.start, own.stop) for name, own in self.joiner.channels.items()}
        return description


def _with_corrections(rows: Features, clip: Clip, decisions: Decisions) -> Features:
    """A clip's only caption is about all of it. One of several is about a shot."""
    texts = rows.values.copy()
    for row, (start, end) in enumerate((rows.times + (clip.start or 0)).tolist()):
        captions = decisions.of(clip.id, start, end).captions
        if captions is None and len(rows) == 1:
            captions = decisions.of(clip.id).captions
        if captions is not None:
            texts[row] = captions[0] if captions else ""
    return Features(texts, rows.times)
