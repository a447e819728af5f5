"""Say which of a table's rows are spare copies of others."""

import itertools
from collections.abc import Iterator, Sequence

from featurize.clip import Clip
from featurize.features import Features
from featurize.retrieval.choosing import comparable_row_type, picture_features
from featurize.retrieval.duplicate_groups import DuplicateGroup, group_duplicates
from featurize.spans import row_moment, span_of
from featurize.table.clip_table import ClipTable
from featurize.table.rows import Row

KEPT_BY_A_PERSON = -1  # in place of a number of defects


def spare_copies(table: ClipTable, rows: list[Row]) -> dict[int, str]:
    """By the number of each row that is spare, the id of the one that is kept in its place.

    That is one with the fewest defects, whether or not these are reasons to drop. Among those, `find_duplicates` has
    the rule. A row that a person has kept is never spare. Raises InputError where no feature can compare pictures.
    """
    by_id = {row.clip.id: row for row in rows}
    originals = {}
    for group in duplicate_groups(table, rows):
        flaws = {clip_id: _flaws(table, by_id[clip_id]) for clip_id in group.ids}
        best = [clip_id for clip_id in group.ids if flaws[clip_id] == min(flaws.values())]
        if group.keep in best:
            spare = dict.fromkeys(set(group.ids) - {group.keep}, group.keep)
        else:
            # The best may be different parts of the one that is spoiled, so they are compared among themselves.
            spare = {}
            for inner in duplicate_groups(table, [by_id[clip_id] for clip_id in best]):
                spare |= dict.fromkeys(set(inner.ids) - {inner.keep}, inner.keep)
            kept = next(clip_id for clip_id in best if clip_id not in spare)
            spare |= dict.fromkeys(set(group.ids) - set(best), kept)
        for clip_id, original in spare.items():
            if flaws[clip_id] != KEPT_BY_A_PERSON:
                originals[by_id[clip_id].number] = original
    return originals


def duplicate_groups(table: ClipTable, rows: Sequence[Row]) -> list[DuplicateGroup]:
    """The groups among these rows. Raises InputError where no feature can compare pictures."""
    feature = picture_features(table.store)[0]
    if len(rows) < 2:
        return []
    row_type = comparable_row_type(table.store, feature)
    return group_duplicates(_with_features(table, feature, rows), row_type, table.store.location)


def _with_features(table: ClipTable, feature: str, rows: Sequence[Row]) -> Iterator[tuple[Clip, Features]]:
    moment = row_moment(table.store.written_recipe(feature))
    for clip_id, parts in itertools.groupby(rows, lambda row: row.whole.id):
        if table.store.has(feature, clip_id):
            whole = table.store.read(feature, clip_id)
            for row in parts:
                yield row.clip, whole if row.span is None else span_of(whole, *row.span, moment)


def _flaws(table: ClipTable, row: Row) -> int:
    if table.decision(row).verdict == "keep":
        return KEPT_BY_A_PERSON
    count = 0
    for column, defect in table.defects.items():
        (value,) = table.values(column, [row])
        if value is not None and defect.applies_to(value):
            count += 1
    return count
