"""Find damage in a feature's packs, and save the clips of a damaged pack."""

import itertools
import mmap
from collections.abc import Iterator
from pathlib import Path

from featurize.files.progress_bar import with_progress
from featurize.store import layout
from featurize.store.backends.base import Backend
from featurize.store.names import METADATA, escape
from featurize.store.packs.log import REMOVED, PackLog
from featurize.store.packs.pack import FRAME, FRAME_MARK, Pack, PackDamageError
from featurize.store.pieces import number_of
from featurize.store.record import Record


def damaged_parts(backend: Backend, feature: str) -> list[PackDamageError]:
    """Removals, and then packs with the latest first, which is the order to repair them in."""
    log = PackLog(backend, feature)
    found = []
    for entry in log.entries():
        try:
            if entry.endswith(REMOVED):
                log.read_removal(entry)
        except PackDamageError as error:
            found.append(error)
        except FileNotFoundError:
            continue  # a packer has tidied up
    for name in reversed(log.folders()):
        if fault := _fault_of(log, Pack(backend, feature, name)):
            found.append(fault)
    return found


def _fault_of(log: PackLog, pack: Pack) -> PackDamageError | None:
    """A pack that is being written or deleted is incomplete, and has no fault."""
    if log.is_busy(pack.name) and not log.is_complete(pack.name):
        return None
    try:
        pack.check()
    except PackDamageError as error:
        return error
    except FileNotFoundError:
        is_leaving = log.is_busy(pack.name) and not log.is_complete(pack.name)
        if not is_leaving and pack.name in log.folders():
            return PackDamageError(pack.key, "one of its files is lost")
    return None


def repair(backend: Backend, feature: str, key: str) -> None:
    """Delete a damaged part. A pack's clips become loose arrays first, as far as their records can be read."""
    log = PackLog(backend, feature)
    name = key.rpartition("/")[2]
    if name.endswith(REMOVED):
        log.delete(name)
        return
    outdated = _outdated_names(log, feature, name)
    with backend.draft_folder() as folder:
        shard = _copy_of_shard(backend, key, folder)
        count = sum(1 for _ in _clips_in(shard))
        for metadata, record, chunk in with_progress(_clips_in(shard), f"Unpacking {feature}", count, "clips"):
            array = escape(record.id)
            if array not in outdated:
                with backend.draft_folder() as draft:
                    (draft / layout.chunk_name(record.row_type)).write_bytes(chunk)
                    (draft / METADATA).write_bytes(metadata)
                    backend.publish_folder(draft, f"{feature}/{array}")
    log.delete_pack(name)


def _outdated_names(log: PackLog, feature: str, pack: str) -> set[str]:
    """The arrays that have been removed, or packed again, since this pack was written."""
    names = set()
    for entry in log.entries():
        if entry.endswith(REMOVED) and number_of(entry) >= number_of(pack):
            names.update(log.read_removal(entry))
    for later in log.folders():
        if later > pack and log.is_complete(later):
            names.update(Pack(log.backend, feature, later).names())
    return names


def _copy_of_shard(backend: Backend, pack_key: str, folder: Path) -> Path:
    """Empty where the shard is lost."""
    path = folder / "shard"
    with path.open("wb") as copy:
        for name in set(backend.list(f"{pack_key}/rows")) - {METADATA}:
            for start in itertools.count(0, layout.BLOCK_BYTES):
                (block,) = backend.ranges(f"{pack_key}/rows/{name}", [start], layout.BLOCK_BYTES)
                copy.write(block)
                if len(block) < layout.BLOCK_BYTES:
                    break
    return path


def _clips_in(shard: Path) -> Iterator[tuple[bytes, Record, bytes]]:
    """Each array's `zarr.json`, record and chunk, found without any index. The chunk is not checked."""
    if not shard.stat().st_size:
        return
    with shard.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        position = 0
        while 0 <= (frame := data.find(FRAME_MARK, position)) <= len(data) - FRAME.size:
            position = frame + FRAME.size
            _, record_size = FRAME.unpack_from(data, frame)
            metadata = data[position : position + record_size]
            try:
                record = Record.parse(metadata)
            except ValueError:
                continue
            chunk_start = position + record_size
            position = chunk_start + record.size + layout.CRC_BYTES
            yield metadata, record, data[chunk_start:position]
