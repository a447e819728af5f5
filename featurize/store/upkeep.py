"""Describe, verify, repair and pack a whole store."""

import os
import zipfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from featurize.clip import SPLITS
from featurize.errors import DamagedError, InputError
from featurize.files.documents import PathLike, parse_json
from featurize.store import pieces
from featurize.store.backends.base import PRIVATE
from featurize.store.names import escape
from featurize.store.record import CHUNK, METADATA, Record
from featurize.store.store import FORMAT, Store, open_store
from featurize.store.writer import CRC_BYTES, Checksums

RUNS = f"{PRIVATE}/runs"
BLOCK = 16 << 20


@dataclass(frozen=True)
class Damage:
    """`clip` is None for a recipe; `feature` is None too for a piece of the manifest."""

    feature: str | None
    clip: str | None
    cause: str
    key: str


def _blocks(store: Store, key: str, record: Record) -> Iterator[bytes]:
    size = record.rows * record.row_bytes + CRC_BYTES
    return store.backend.ranges(f"{key}/{CHUNK}", range(0, size, BLOCK), BLOCK)


def _check_array(store: Store, feature: str, name: str) -> Damage | None:
    key, clip_id = f"{feature}/{name}", store.id_of(feature, name)
    try:
        record = store.record(feature, clip_id)
        if record is None:
            return Damage(feature, clip_id, "its record is lost", key)
        sums = Checksums(record.row_bytes, record.rows)
        for block in _blocks(store, key, record):
            sums.update(block)
    except FileNotFoundError:
        return Damage(feature, clip_id, "its chunk is lost", key)
    except DamagedError as error:
        return Damage(feature, clip_id, str(error.__cause__), key)
    if not sums.whole or sums.sha256.hexdigest() != record.sha256:
        return Damage(feature, clip_id, "its values do not match their checksum", key)
    return None


def verify(store: PathLike, *, repair: bool = False) -> list[Damage]:
    """Read every byte. With `repair`, remove the damaged arrays and pieces, which a rerun makes again."""
    opened = open_store(store)
    opened.manifest, torn = pieces.read_pieces(opened.backend)
    found = [Damage(None, None, "this piece of the manifest does not match its digest", key) for key in torn]
    for feature in opened.features:
        try:
            opened.recipe(feature)
        except DamagedError:
            cause = f"its recipe is damaged; restore it from a copy, or extract with --recompute {feature}"
            found.append(Damage(feature, None, cause, f"{feature}/{METADATA}"))
            continue
        names = sorted(opened.backend.arrays(feature))
        with ThreadPoolExecutor(4) as pool:
            found += filter(None, pool.map(_check_array, [opened] * len(names), [feature] * len(names), names))
    if repair:
        for damage in found:
            if damage.feature is None:  # its other lines may be the only copy of someone's captions
                kept = opened.backend.get(damage.key) or b""
                opened.backend.put(f"{PRIVATE}/damaged/{Path(damage.key).name}", kept)
            if damage.feature is None or damage.clip is not None:
                opened.backend.remove(damage.key)
    return found


def _failures(store: Store) -> dict[str, str]:
    """The latest cause for each clip that failed and has not been done since."""
    causes: dict[str, str] = {}
    for name in store.backend.list(RUNS):
        if name.endswith(".json") and name[0].isdigit():
            run = parse_json((store.backend.get(f"{RUNS}/{name}") or b"").decode(errors="replace"), name)
            causes |= run["failures"]
    features = store.features
    return {clip: cause for clip, cause in causes.items() if not all(store.has(name, clip) for name in features)}


def inspect(store: PathLike) -> dict[str, Any]:
    """What a store holds: clips for each split, and each feature's recipe, coverage and size."""
    opened = open_store(store)
    split_of = {clip.id: clip.split or "none" for clip in opened.clips()}
    order = [split for split in (*SPLITS, "none") if split in split_of.values()]
    features = {}
    for feature in opened.features:
        entry: dict[str, Any] = {"clips": 0, "rows": 0, "width": None, "bytes": 0, "seconds": 0.0, "empty": 0}
        covered: Counter[str] = Counter()
        partial = []
        for record in filter(None, (opened.record(feature, clip_id) for clip_id in opened.ids(feature))):
            entry["clips"] += 1
            entry["rows"] += record.rows
            entry["width"], entry["dtype"] = record.width, record.dtype
            entry["bytes"] += record.rows * record.row_bytes
            entry["seconds"] += float(record.times[-1, 1]) if record.rows else 0
            entry["empty"] += not record.rows
            covered[split_of.get(record.id, "none")] += 1
            partial += [record.id] * record.partial
        coverage = {split: covered[split] for split in order}
        features[feature] = entry | {
            "splits": coverage,
            "partial": partial,
            "recipe": asdict(opened.recipe(feature)),
        }
    return {
        "store": opened.location,
        "format": FORMAT,
        "clips": len(split_of),
        "captions": sum(len(clip.captions) for clip in opened.clips()),
        "splits": {split: Counter(split_of.values())[split] for split in order},
        "features": features,
        "failures": _failures(opened),
    }


def pack(store: PathLike, out: PathLike) -> None:
    """Copy a store into one read-only file, which `open_store` and Zarr's ZipStore open as it is."""
    opened, out = open_store(store), Path(out)
    if out.exists():
        raise InputError(f"{out} exists. Name a new file, or delete it first.")
    if damage := verify(store):
        raise DamagedError(f"{opened.location}: {damage[0].key} is damaged. Run `featurize verify` first.")
    small = [
        METADATA,
        *(f"{folder}/{name}" for folder in (pieces.FOLDER, RUNS) for name in opened.backend.list(folder)),
    ]
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f".{out.name}.partial")
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for feature in opened.features:
                    small.append(f"{feature}/{METADATA}")
                    for record in filter(None, (opened.record(feature, clip) for clip in opened.ids(feature))):
                        key = f"{feature}/{escape(record.id)}"
                        archive.writestr(f"{key}/{METADATA}", record.dump())
                        with archive.open(f"{key}/{CHUNK}", "w", force_zip64=True) as member:
                            member.writelines(_blocks(opened, key, record))
                for key in small:
                    archive.writestr(key, opened.backend.get(key) or b"")
            file.flush()
            os.fsync(file.fileno())
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
