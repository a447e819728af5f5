"""Pack a store: into one read-only zip file, or in place, which `packer.py` does."""

import json
import zipfile

from featurize.errors import DamagedError, InputError
from featurize.files.documents import PathLike
from featurize.files.outputs import Output
from featurize.files.progress_bar import with_progress
from featurize.redaction import hide_secrets, without_secrets
from featurize.store import decisions, groups, inventory, layout, manifest, runs, setups
from featurize.store.names import METADATA, escape
from featurize.store.packer import PackSummary, pack_in_place
from featurize.store.pieces import PieceLog, number_of, piece_key
from featurize.store.store import RECIPE_COPIES, Store, open_store
from featurize.store.verification import SET_ASIDE, verify


def pack(
    store: PathLike, out: PathLike | None = None, *, overwrite: bool = False, in_place: bool = False
) -> PackSummary | None:
    """Copy a store into the zip file `out`, or with `in_place` join its arrays into a few large files where it is.

    `open_store` and Zarr's ZipStore open the zip file as it is. Stale rows are left out, since the file may go where
    nothing shows that they are. It replaces an earlier one, and with `overwrite` any file but the store's videos.

    A store that is packed in place keeps its path, takes new clips, and can be packed again. That is safe to kill, and
    safe beside readers and writers. What was done is returned.

    Raises InputError unless either `out` or `in_place` is given, and for an `out` that is another file or a URL. Raises
    DamagedError for a store that `verify` finds fault with.
    """
    if in_place == (out is not None):
        raise InputError("Give either `out=`, for a zip file, or `in_place=True`.")
    opened = open_store(store)
    if out is None:
        return pack_in_place(opened)
    output = Output(out, "pack", inputs=[opened.location, opened.manifest], overwrite=overwrite)
    if damage := verify(store):
        raise DamagedError(f"{opened.location}: {damage[0].key} is damaged. Run `featurize verify` first.")
    with output.draft() as draft, zipfile.ZipFile(draft, "w") as archive:
        _Zipper(opened, archive).write()
    return None


class _Zipper:
    """Copies each file as it is, unless an earlier release has left a secret in it."""

    def __init__(self, store: Store, archive: zipfile.ZipFile) -> None:
        self.store = store
        self.backend = store.backend
        self.archive = archive
        self.keys: list[str] = []  # for the zip file's own inventory

    def write(self) -> None:
        # The manifest goes after the arrays, so that the copy is whole even while a run adds to the store.
        for feature in self.store.features:
            self._write_recipe(feature)
            clip_ids = self.store.current_ids(feature)
            for clip_id in with_progress(clip_ids, f"Zipping {feature}", len(clip_ids), "clips"):
                self._write_array(feature, clip_id)
        pieces = PieceLog(self.backend, manifest.FOLDER).keys()
        for key in pieces:
            self._write_manifest_piece(key)
        for key, data in self._files(runs.FOLDER):
            if key.endswith(".json") and key.rpartition("/")[2][0].isdigit():
                record = runs.redacted(json.loads(data), self.store.public_ids)
                self.archive.writestr(key, json.dumps(record, indent=1))
        for key, data in self._files(SET_ASIDE):  # damaged, so its secrets cannot be told from the rest
            text = data.decode(errors="replace")
            self.archive.writestr(key, data if hide_secrets(text) == text else b"")
        if decided := self.store.decisions().dump():
            self.archive.writestr(piece_key(decisions.FOLDER, 1, decided), decided)
        listed = inventory.dump_change("added", self.keys)
        self.archive.writestr(piece_key(inventory.FOLDER, 1, listed), listed)
        version = min(self.store.format() or groups.FORMAT, groups.FORMAT)  # it holds no packs
        self.archive.writestr(METADATA, groups.with_format(self.backend.get(METADATA) or b"", version))

    def _files(self, folder: str) -> list[tuple[str, bytes]]:
        keys = [f"{folder}/{name}" for name in self.backend.list(folder)]
        return [(key, self.backend.get(key) or b"") for key in keys]

    def _write_recipe(self, feature: str) -> None:
        key = f"{feature}/{METADATA}"
        group = groups.with_notes(self.backend.get(key) or b"", self.store.written_recipe(feature).notes)
        self.archive.writestr(key, group)
        self.archive.writestr(f"{RECIPE_COPIES}/{feature}.json", group)
        self.keys.append(key)
        for setup_key, data in self._files(setups.folder_of(feature)):
            self.archive.writestr(setup_key, data)

    def _write_array(self, feature: str, clip_id: str) -> None:
        record = self.store.record(feature, clip_id)
        if record is None:
            return
        key = f"{feature}/{escape(clip_id)}"
        needs_redaction = record.stored_id or "://" in (record.damage or "")
        metadata = record.dump() if needs_redaction else self.backend.get(f"{key}/{METADATA}")
        self.archive.writestr(f"{key}/{METADATA}", metadata or b"")
        with self.archive.open(f"{key}/{layout.chunk_name(record.row_type)}", "w", force_zip64=True) as member:
            member.writelines(self.store.chunk_blocks(feature, record))
        self.keys.append(key)

    def _write_manifest_piece(self, key: str) -> None:
        text = ""
        for line in map(json.loads, (self.backend.get(key) or b"").splitlines()):
            line["id"] = self.store.public_ids.get(line["id"], line["id"])
            line |= {name: without_secrets(line[name]) for name in ("video", "audio") if name in line}
            text += json.dumps(line) + "\n"
        new_key = piece_key(manifest.FOLDER, number_of(key), text.encode())
        if new_key not in self.keys:  # two runs may have written lines that differed in their secrets alone
            self.archive.writestr(new_key, text)
            self.keys.append(new_key)
