"""Choose among a store's clips or shots by their scores, and give a reason for each one that is dropped."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from featurize.columns import Defect
from featurize.errors import InputError, counted, unknown
from featurize.files.documents import PathLike
from featurize.inputs.manifest_output import ManifestOutput
from featurize.inputs.stored import ClipRow
from featurize.store.store import open_store
from featurize.table.clip_table import ClipTable, Per
from featurize.table.dropped_footage import DroppedFootage
from featurize.table.rows import Row

log = logging.getLogger(__name__)
DUPLICATE = "duplicate"
UNSCORED = "unscored"
# The reasons that a reader could not guess.
EXPLANATIONS = {
    "person": "dropped by a person",
    "shot": "with a shot that a person has dropped (`per='shot'` gives the shots that are left)",
    "where": "not meeting the condition",
    "replaced": "of a video that has changed since it was scored",
    UNSCORED: "unscored (too short to hold a sampled frame, or not extracted yet)",
}


class Reasons:
    """Why the rows of a table are dropped. Each reason has a mask, so no row needs an object of its own."""

    def __init__(self, rows: int) -> None:
        self.is_dropped = np.zeros(rows, bool)
        self._masks: list[tuple[str, np.ndarray]] = []

    def add(self, reason: str, rows: np.ndarray | list[int]) -> None:
        """`rows` is a mask, or a list of numbers."""
        mask = rows
        if isinstance(mask, list):
            mask = np.zeros_like(self.is_dropped)
            mask[rows] = True
        self._masks.append((reason, mask))
        self.is_dropped |= mask

    def of(self, row: Row) -> list[str]:
        return list(dict.fromkeys(reason for reason, mask in self._masks if mask[row.number]))

    def kept_among(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if not self.is_dropped[row.number]]

    def counts(self) -> Counter[str]:
        masks: dict[str, np.ndarray] = {}
        for reason, mask in self._masks:
            masks[reason] = masks.get(reason, mask) | mask
        return +Counter({reason: int(np.count_nonzero(mask)) for reason, mask in masks.items()})


def select(
    store: PathLike,
    *,
    per: Per = "clip",
    min_seconds: float | None = None,
    max_seconds: float | None = None,
    drop: str | Sequence[str] = (),
    where: str | None = None,
    labels: PathLike | Sequence[str] | None = None,
    text_models: Mapping[str, PathLike] | None = None,
    device: str = "auto",
    all: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """A dict for each clip of a store that is kept, or with `per="shot"` for each shot. No clip is changed.

    A dict has the `id`, `video`, `start`, `end`, `duration`, `split`, `captions` and a person's `decision`, and each
    column that the store's features declare. Times are seconds of the video file. Where the store has the feature
    `transitions`, a shot starts after the fade or dissolve that leads to it, and ends before the next.

    `drop` names defects, as a list or as "blank,still". The pipeline `curate` gives "blank", "still", "blurry", "text"
    and "bars". "duplicate" keeps the best of those that show the same footage. `where` is a SQL condition over the
    columns. `labels` is a list, "cat,dog", or a file with one a line, and adds the `label` that fits best with its
    `label_score`. The labels are embedded on `device`, and `text_models` names the model of an imported feature.
    What a person has dropped is dropped, and what a person has kept is kept unless `where` excludes it. A whole
    clip that has a dropped shot is dropped too, since its row would stand for that footage.

    With `all`, the others are given too, and each dict has its reasons in `dropped`. `out` names a `.jsonl`, `.csv` or
    `.parquet` manifest to write. The number dropped for each reason is logged. Whether a video has changed since it was
    scored is looked at only for the clips that would be kept, unless `all`.

    Raises InputError for a wrong defect, column or condition, for a feature that the store lacks, and where `out` is
    not an earlier manifest, unless `overwrite`.
    """
    if min_seconds is not None and max_seconds is not None and min_seconds > max_seconds:
        raise InputError(f"`min_seconds={min_seconds:g}` is above `max_seconds={max_seconds:g}`, so nothing is left.")
    opened = open_store(store)
    output = None
    if out is not None:
        labels_file = labels if isinstance(labels, str | os.PathLike) else None
        output = ManifestOutput(out, inputs=[opened.location, labels_file, opened.manifest], overwrite=overwrite)
    table = ClipTable(opened, per, trim=True)
    defects = _defect_names(drop, table)
    if labels is not None:
        from featurize.curation.labels import add_labels

        add_labels(table, labels, text_models, device)

    reasons = _reasons(table, min_seconds, max_seconds, defects, where)
    rows = list(table.rows) if all else table.rows.take(np.flatnonzero(~reasons.is_dropped))
    replaced = table.replaced_ids(rows)
    reasons.add("replaced", [row.number for row in rows if row.whole.id in replaced])
    if DUPLICATE in defects:
        from featurize.curation.duplicates import spare_copies

        # Only among those that are left, so that no good shot gives way to a copy which is then dropped itself.
        originals = spare_copies(table, reasons.kept_among(rows))
        table.add_column("duplicate_of", [originals.get(number) for number in range(len(table))])
        reasons.add(DUPLICATE, list(originals))

    if not all:
        rows = reasons.kept_among(rows)
    clips = [table.decided_clip(row) for row in rows]
    records: list[dict[str, Any]] = list(map(ClipRow, table.records(rows), clips))
    for row, record in zip(rows, records):
        if all:
            record["dropped"] = reasons.of(row)
        else:
            record.pop("duplicate_of", None)
    _log_counts(reasons, per)
    if output:
        output.write_clips(clips, records)
        if all and reasons.is_dropped.any():
            log.warning("%s lists the dropped ones too, and other commands will take them all.", output.name)
    return records


def _defect_names(drop: str | Sequence[str], table: ClipTable) -> list[str]:
    """Raises InputError for one that none of the store's features can tell."""
    given = drop.split(",") if isinstance(drop, str) else drop
    names = list(dict.fromkeys(name.strip().lower() for name in given if name.strip()))
    known = {DUPLICATE, *(defect.name for defect in table.defects.values())}
    for name in names:
        if name not in known:
            raise InputError(
                f"{table.store.location}: {unknown('defect', name, known)} A defect needs the feature that scores it."
                " For the built-in ones, run: featurize extract VIDEOS --pipeline curate --out STORE"
            )
    return names


def _reasons(
    table: ClipTable, min_seconds: float | None, max_seconds: float | None, defects: list[str], where: str | None
) -> Reasons:
    """All but those of being replaced or a duplicate, which take a look at each row."""
    is_meeting = None if where is None else table.meeting(where)
    tests = [(column, defect) for column, defect in table.defects.items() if defect.name in defects]
    if max_seconds is not None:
        tests.insert(0, ("duration", Defect("long", above=max_seconds)))
    if min_seconds is not None:
        tests.insert(0, ("duration", Defect("short", below=min_seconds)))
    decided = table.rows.take(table.numbers_with_decisions())
    verdicts = {row.number: table.decision(row).verdict for row in decided}
    is_tested = np.ones(len(table), bool)
    is_tested[[number for number, verdict in verdicts.items() if verdict == "keep"]] = False

    reasons = Reasons(len(table))
    for column, defect in tests:
        values = table.array(column)
        reasons.add(defect.name, defect.applies_to(values.cast("float64", safe=False).to_numpy()) & is_tested)
        reasons.add(UNSCORED, values.is_null().to_numpy() & is_tested)
    reasons.add("person", [number for number, verdict in verdicts.items() if verdict == "drop"])
    dropped_footage = DroppedFootage(table.store, table.decisions)
    whole_clips = [row for row in decided if row.span is None and verdicts[row.number] != "drop"]
    reasons.add("shot", [row.number for row in whole_clips if dropped_footage.is_in(row.clip)])
    if is_meeting is not None:
        reasons.add("where", ~is_meeting)
    return reasons


def _log_counts(reasons: Reasons, noun: str) -> None:
    rows = len(reasons.is_dropped)
    dropped = int(np.count_nonzero(reasons.is_dropped))
    log.info("Kept %s of %s", f"{rows - dropped:,}", counted(rows, noun))
    counts = reasons.counts()
    for reason, count in counts.most_common():
        log.info("  %s %s", f"{count:,}", EXPLANATIONS.get(reason, reason))
    if counts.total() > dropped:
        log.info("  (a %s may have several reasons)", noun)
