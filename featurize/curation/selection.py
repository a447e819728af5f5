"""Choose among a store's clips or shots by their scores, and give a reason for each one that is dropped."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from featurize.columns import Defect
from featurize.errors import InputError, counted, unknown
from featurize.files.documents import PathLike
from featurize.inputs.manifest_output import ManifestOutput
from featurize.inputs.stored import ClipRow
from featurize.store.store import open_store
from featurize.table.clip_table import ClipTable, Per
from featurize.table.dropped_footage import DroppedFootage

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
Reasons = dict[int, list[str]]  # by the row's number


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
    """A dict for each clip of a store that is kept, or with `per="shot"` for each shot. The store is not changed.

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
    `.parquet` manifest to write. The number dropped for each reason is logged.

    Raises InputError for a wrong defect, column or condition, for a feature that the store lacks, and where `out` is
    not an earlier manifest, unless `overwrite`.
    """
    if min_seconds is not None and max_seconds is not None and min_seconds > max_seconds:
        raise InputError(f"`min_seconds={min_seconds:g}` is above `max_seconds={max_seconds:g}`, so nothing is left.")
    opened = open_store(store)
    output = None
    if out is not None:
        labels_file = labels if isinstance(labels, str | os.PathLike) else None
        output = ManifestOutput(out, inputs=[opened.location, labels_file, *opened.clips()], overwrite=overwrite)
    table = ClipTable(opened, per, trim=True)
    defects = _defect_names(drop, table)
    if labels is not None:
        from featurize.curation.labels import add_labels

        add_labels(table, labels, text_models, device)

    reasons = _reasons(table, min_seconds, max_seconds, defects, where)
    if DUPLICATE in defects:
        from featurize.curation.duplicates import spare_copies

        # Only among those that are left, so that no good shot gives way to a copy which is then dropped itself.
        originals = spare_copies(table, [row for row in table.rows if not reasons[row.number]])
        table.add_column("duplicate_of", [originals.get(row.number) for row in table.rows])
        for number in originals:
            reasons[number].append(DUPLICATE)

    rows = table.rows if all else [row for row in table.rows if not reasons[row.number]]
    clips = [table.decided_clip(row) for row in rows]
    records: list[dict[str, Any]] = list(map(ClipRow, table.records(rows), clips))
    for row, record in zip(rows, records):
        if all:
            record["dropped"] = reasons[row.number]
        else:
            record.pop("duplicate_of", None)
    _log_counts(table, reasons, per)
    if output:
        output.write_clips(clips, records)
        if all and any(reasons.values()):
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
    """All but that of being a duplicate."""
    meeting = table.rows if where is None else table.where(where)
    tests = [(column, defect) for column, defect in table.defects.items() if defect.name in defects]
    if max_seconds is not None:
        tests.insert(0, ("duration", Defect("long", above=max_seconds)))
    if min_seconds is not None:
        tests.insert(0, ("duration", Defect("short", below=min_seconds)))

    reasons: Reasons = defaultdict(list)
    for column, defect in tests:
        for row, value in zip(table.rows, table.values(column, table.rows)):
            reason = UNSCORED if value is None else defect.name
            if (value is None or defect.applies_to(value)) and reason not in reasons[row.number]:
                reasons[row.number].append(reason)

    meeting_numbers = {row.number for row in meeting}
    replaced = table.replaced_ids()
    dropped_footage = DroppedFootage(table.store, table.decisions)
    for row in table.rows:
        verdict = table.decision(row).verdict
        if verdict == "keep":
            reasons[row.number].clear()
        elif verdict == "drop":
            reasons[row.number].append("person")
        if verdict != "drop" and row.span is None and dropped_footage.is_in(row.clip):
            reasons[row.number].append("shot")
        if row.number not in meeting_numbers:
            reasons[row.number].append("where")
        if row.whole.id in replaced:
            reasons[row.number].append("replaced")
    return reasons


def _log_counts(table: ClipTable, reasons: Reasons, noun: str) -> None:
    kept = [row for row in table.rows if not reasons[row.number]]
    log.info("Kept %s of %s", f"{len(kept):,}", counted(len(table), noun))
    counts = Counter(reason for own in reasons.values() for reason in own)
    for reason, count in counts.most_common():
        log.info("  %s %s", f"{count:,}", EXPLANATIONS.get(reason, reason))
    if counts.total() > len(table) - len(kept):
        log.info("  (a %s may have several reasons)", noun)
