"""Copy a store into one read-only zip file."""

import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

from featurize.errors import DamagedError, InputError
from featurize.files.documents import PathLike
from featurize.files.locations import is_url
from featurize.store import inventory, layout, manifest, runs, setups
from featurize.store.names import METADATA
from featurize.store.store import RECIPE_COPIES, Store, open_store
from featurize.store.verification import SET_ASIDE, verify


def pack(store: PathLike, out: PathLike) -> None:
    """Copy a store into the new file `out`, which `open_store` and Zarr's ZipStore open as it is.

    Raises InputError where `out` exists or is a URL, and DamagedError for a store that `verify` finds fault with.
    """
    opened = open_store(store)
    if is_url(os.fspath(out)):
        raise InputError(f"{out}: a packed store is a file on this machine. Name one, and upload it afterwards.")
    out = Path(out)
    if out.exists():
        raise InputError(f"{out} exists. Name a new file, or delete it first.")
    if damage := verify(store):
        raise DamagedError(f"{opened.location}: {damage[0].key} is damaged. Run `featurize verify` first.")
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f".{out.name}.partial")
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                _write_store(opened, archive)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)


def _write_store(store: Store, archive: zipfile.ZipFile) -> None:
    def copy_files(keys: Iterable[str]) -> None:
        for key in keys:
            archive.writestr(key, store.backend.get(key) or b"")

    def copy_folder(folder: str) -> None:
        copy_files(f"{folder}/{name}" for name in store.backend.list(folder))

    # The inventory goes first and the manifest last, so that the copy is whole even while a run adds to the store.
    copy_folder(inventory.FOLDER)
    for feature in store.features:
        copy_files([f"{feature}/{METADATA}"])
        copy_folder(setups.folder_of(feature))
        for name in sorted(store.backend.arrays(feature)):
            if record := store.record_named(feature, name):
                copy_files([f"{feature}/{name}/{METADATA}"])
                chunk_key = f"{feature}/{name}/{layout.chunk_name(record.row_type)}"
                with archive.open(chunk_key, "w", force_zip64=True) as member:
                    member.writelines(store.chunk_blocks(feature, record))
    for folder in (manifest.FOLDER, runs.FOLDER, RECIPE_COPIES, SET_ASIDE):
        copy_folder(folder)
    copy_files([METADATA])
