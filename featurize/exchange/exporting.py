"""Write a store's features as `.npy` or HDF5, or its text as subtitles."""

import hashlib
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from featurize.errors import InputError, import_extra, some, unknown
from featurize.exchange.array_files import hdf5_saver, npy_saver
from featurize.exchange.layout import MANIFEST, Description, description_beside, read_description, times_beside
from featurize.exchange.subtitle_export import export_subtitles
from featurize.exchange.subtitles import SUBTITLE_FORMATS
from featurize.features import ArrayRow
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, is_url
from featurize.files.outputs import Inputs, Output, OutputFolder
from featurize.inputs.manifest import read_manifest
from featurize.inputs.manifest_output import manifest_bytes
from featurize.spans import row_moment
from featurize.store.names import escape
from featurize.store.store import Store, open_store

FORMATS = ("npy", "hdf5", *SUBTITLE_FORMATS)
KIND = "export"


def export(
    store: PathLike, out: PathLike, *, features: Sequence[str] = (), format: str = "npy", overwrite: bool = False
) -> dict[str, int]:
    """Write these features of a store, or all, into the folder `out`. Returns the number of clips for each.

    With the format "npy" the values are in `FEATURE/ID.npy`, and with "hdf5" in `FEATURE.h5`. Ids are escaped as in
    the store. Arrays keep their shape and type, and text is written as strings, without pickle. The rows' times and
    `manifest.jsonl` lie beside them, and `import_features` reads it all back.

    With "srt" or "vtt", features of text are written as subtitles, in `FEATURE/ID.srt` or `FEATURE/ID.vtt`. Their times
    are those of the video file, also for a clip that is a span of it.

    A feature appears only when it is whole. The same call finishes an export that stopped, or brings an earlier one up
    to date. Files that it did not write are replaced only with `overwrite`.

    Raises InputError for an unknown format or feature, for subtitles of what is not timed text, and for a file that
    may not be replaced. Raises DamagedError for a clip that does not match its checksum, and StorageError for a full
    disk.
    """
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "hdf5":
        import_extra("h5py", "hdf5")
    opened = open_store(store)
    folder = _folder_outside(opened, out)
    wanted = [features] if isinstance(features, str) else features
    if format in SUBTITLE_FORMATS:
        return export_subtitles(opened, folder, wanted, format, overwrite)
    exports = {name: _FeatureExport(opened, name, folder, format, overwrite) for name in wanted or opened.features}
    _write_manifest(opened, folder, exports, overwrite)
    for feature in exports.values():
        feature.write()
    return {name: len(feature.ids) for name, feature in exports.items()}


def _folder_outside(store: Store, out: PathLike) -> Path:
    """In the store's own folder, an export would mix with its features."""
    if is_url(os.fspath(out)):
        raise InputError("An export cannot be written to a URL. Name a folder on this machine, and upload it.")
    if os.path.realpath(absolute(out)) == os.path.realpath(store.location):
        raise InputError(f"{out} is the store itself. Name another folder.")
    return Path(absolute(out))


def _write_manifest(store: Store, folder: Path, features: Collection[str], overwrite: bool) -> None:
    path = folder / MANIFEST
    content = manifest_bytes(store.clips())
    if path.is_file() and path.read_bytes() == content:
        return
    output = Output(path, KIND, inputs=[store.location, *store.clips()], overwrite=overwrite)
    earlier = {file.name.removesuffix(".export.json") for file in folder.glob("*.export.json")}
    others = sorted(earlier.difference(features))
    if others and not overwrite and output.is_ours() and not _has_clips_of(store, path):
        raise InputError(
            f"{path} lists other clips, for the export of {some(others)} beside it. Export into another folder, or"
            " replace it with `overwrite=True`."
        )
    output.write(content)


def _has_clips_of(store: Store, manifest: Path) -> bool:
    spans = {clip.id: clip.span() for clip in store.clips()}
    return all(spans.get(clip.id) == clip.span() for clip in read_manifest(manifest))


class _FeatureExport:
    """The files of one feature. Making it checks that they may be written."""

    def __init__(self, store: Store, feature: str, folder: Path, format: str, overwrite: bool) -> None:
        self.store = store
        self.feature = feature
        self.format = format
        self.ids = store.current_ids(feature)
        is_folder = format == "npy"
        values = folder / (feature if is_folder else f"{feature}.h5")
        inputs: Inputs = [store.location, *store.clips()]

        def output(path: Path) -> Output | OutputFolder:
            if not is_folder:
                return Output(path, KIND, inputs=inputs, overwrite=overwrite)
            names = [f"{escape(clip_id)}.npy" for clip_id in self.ids]
            return OutputFolder(path, KIND, names, inputs=inputs, overwrite=overwrite)

        self.values = output(values)
        self.times = output(times_beside(values, is_folder))
        self.description = Output(description_beside(values, is_folder), KIND, inputs=inputs, overwrite=overwrite)

    def write(self) -> None:
        """Does nothing where an earlier run has written the same rows."""
        earlier = read_description(self.description.path) if self.description.is_ours() else None
        description = self._describe(earlier.contents if earlier else {})
        if description == earlier and self.values.is_ours() and self.times.is_ours():
            return
        saver = npy_saver if self.format == "npy" else hdf5_saver
        with self.values.draft() as values, self.times.draft() as times:  # the values appear last
            with saver(values) as save_values, saver(times) as save_times:
                for clip_id in self.ids:
                    rows = self.store.read(self.feature, clip_id)
                    save_times(escape(clip_id), rows.times)
                    save_values(escape(clip_id), rows.values)
            self.description.write(json.dumps(description.model_dump() | {"whole": False}))
        self.description.write(json.dumps(description.model_dump()))

    def _describe(self, earlier_contents: dict[str, str]) -> Description:
        description = Description(row_moment=row_moment(self.store.recipe(self.feature)))
        digest = hashlib.sha256()
        for record in filter(None, (self.store.record(self.feature, clip_id) for clip_id in self.ids)):
            digest.update(record.dump())
            if isinstance(record.row_type, ArrayRow):
                description.dimensions = record.row_type.dimensions
            if not record.timed:
                description.untimed.append(record.id)
            if record.damage is not None:
                description.damage[record.id] = record.damage
        description.contents = earlier_contents | {self.format: digest.hexdigest()}
        return description
