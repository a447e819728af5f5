"""Stream one clip's rows into the store, with their checksums."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from featurize.features import TEXT, RowType, TextRow, checked_rows
from featurize.store import checksums, layout
from featurize.store.backends.base import Draft
from featurize.store.record import Origin, Record


class ArrayWriter:
    """Made by `Store.writer`. No reader sees the rows until `commit`."""

    def __init__(
        self,
        draft: Draft,
        clip_id: str,
        origin: Origin,
        row_type: RowType,
        on_commit: Callable[[], None] = lambda: None,
    ) -> None:
        self.draft = draft
        self.on_commit = on_commit
        self.clip_id = clip_id
        self.origin = origin
        self.row_type = row_type
        self.checksums = checksums.Checksums(layout.row_bytes(row_type))
        self.times = [np.empty((0, 2))]
        self.texts: list[np.ndarray] = [np.empty(0, TEXT)]

    def append(self, values: np.ndarray, times: np.ndarray) -> None:
        """Raises ClipError for rows that are not of the writer's type, or are not finite."""
        rows = checked_rows(values, times, self.row_type)
        self.times.append(rows.times)
        if isinstance(self.row_type, TextRow):
            self.texts.append(rows.values)
        else:
            self._write(rows.values)

    def _write(self, values: np.ndarray) -> None:
        data = layout.encode(values, self.row_type)
        self.checksums.update(data)
        self.draft.write(data)

    def commit(self, damage: str | None = None, *, timed: bool = True) -> None:
        """Publish the array. `damage` marks it as partial, and says why."""
        if isinstance(self.row_type, TextRow):
            self._write(np.concatenate(self.texts))
        self.draft.write(self.checksums.trailer)
        self._publish(np.concatenate(self.times), damage, timed)

    def commit_copy(self, record: Record, blocks: Iterable[bytes]) -> bool:
        """Publish the blocks of another store's chunk. False, with nothing published, unless they match `record`."""

        def written() -> Iterator[bytes]:
            for block in blocks:
                self.draft.write(block)
                yield block

        sums = checksums.of_chunk(written(), record.size, self.checksums.row_bytes)
        if sums is None or sums.sha256.hexdigest() != record.sha256:
            return False
        self.checksums = sums
        self._publish(record.times, record.damage, record.timed)
        return True

    def _publish(self, times: np.ndarray, damage: str | None, timed: bool) -> None:
        def dump_record(sums: checksums.Checksums) -> bytes:
            row_crc32 = np.array(sums.row_crc32, np.uint32)
            digest = sums.sha256.hexdigest()
            record = Record(
                self.clip_id, self.origin, self.row_type, times, sums.size, digest, row_crc32, damage, timed
            )
            return record.dump()

        def describe_other(blocks: Iterable[bytes]) -> bytes | None:
            sums = checksums.of_chunk(blocks, self.checksums.size, self.checksums.row_bytes)
            return None if sums is None else dump_record(sums)

        self.draft.publish(dump_record(self.checksums), describe_other)
        self.on_commit()

    def discard(self) -> None:
        self.draft.discard()
