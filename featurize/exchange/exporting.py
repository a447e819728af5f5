"""Write a store's features as `.npy`, `.npz`, HDF5 or Parquet, or its text as subtitles."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from featurize.errors import InputError, import_extra, some, unknown
from featurize.exchange.exported_rows import ExportedClips, ExportedRows
from featurize.exchange.feature_files import FILES_BY_FORMAT, KIND
from featurize.exchange.layout import CLIP_TABLE, MANIFEST
from featurize.exchange.subtitle_export import export_subtitles
from featurize.exchange.subtitles import SUBTITLE_FORMATS
from featurize.features import ArrayRow
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, is_url
from featurize.files.outputs import Inputs, Output
from featurize.inputs.annotations.columns import ColumnChoices
from featurize.inputs.manifest import read_manifest
from featurize.inputs.manifest_output import manifest_bytes
from featurize.inputs.stored import Subset
from featurize.store.joining import Joiner, RowLayout, joiners_for
from featurize.store.store import Store, open_store

FORMATS = (*FILES_BY_FORMAT, *SUBTITLE_FORMATS)


def export(
    store: PathLike,
    out: PathLike,
    *,
    features: str | Sequence[str] = (),
    format: str = "npy",
    join: str | Sequence[str] | None = None,
    align: str | None = None,
    every: float | None = None,
    segments: int | None = None,
    normalize: bool = False,
    manifest: PathLike | None = None,
    columns: ColumnChoices | None = None,
    where: str | None = None,
    per: str | None = None,
    split: str | None = None,
    limit: int | None = None,
    overwrite: bool = False,
) -> dict[str, int]:
    """Write these features of a store, or all, into the folder `out`. Returns the number of clips for each.

    The format "npy" writes `FEATURE/ID.npy`, "npz" `FEATURE/ID.npz`, "hdf5" `FEATURE.h5` and "parquet"
    `FEATURE.parquet`. In files' names, ids are escaped as in the store. Arrays keep their shape and type, and text is
    written as strings, without pickle. The rows' times and the clips go with them, and `import_features` reads it all
    back. With "srt" or "vtt", features of text are written as subtitles, with the times of the video file.

    `join` writes several features as one, named `A+B`, with a mask. That and `align`, `every`, `segments` and
    `normalize` are described at `Store.join`. Without `join`, those four apply to each feature of numbers.

    `manifest`, `where`, `per`, `split` and `limit` choose clips, as for `find_clips`. A shot or another span of a
    stored video gets the rows that were seen or heard in it. What a person has dropped is left out.

    A feature appears only when it is whole. The same call finishes an export that stopped, or brings an earlier one up
    to date. With a file for each clip, it goes on at the clip where it stopped. Files that it did not write are
    replaced only with `overwrite`.

    Raises InputError for an unknown format or feature, for rows that cannot be written as asked, and for a file that
    may not be replaced. Raises DamagedError for a clip that does not match its checksum, and StorageError for a full
    disk.
    """
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "hdf5":
        import_extra("h5py", "hdf5")
    layout = RowLayout(align, every, segments, normalize)
    opened = open_store(store)
    folder = _folder_outside(opened, out)
    clips = ExportedClips(opened, Subset(manifest, columns, where, per, split, limit))
    if format in SUBTITLE_FORMATS:
        if join is not None or layout.changes_rows:
            raise InputError("Subtitles cannot be joined, pooled or normalised. Choose another `format=`.")
        return export_subtitles(clips, folder, _names(features), format, overwrite)

    inputs: Inputs = [opened.location, manifest, opened.manifest]
    exports = [ExportedRows(clips, feature) for feature in _chosen(opened, _names(features), join, layout)]
    files = [FILES_BY_FORMAT[format](rows, folder, inputs, overwrite) for rows in exports]
    manifest_path = folder / (CLIP_TABLE if format == "parquet" else MANIFEST)
    _write_manifest(clips, manifest_path, [rows.name for rows in exports], inputs, overwrite)
    for feature_files in files:
        feature_files.write()
    return {rows.name: len(rows.parts) for rows in exports}


def _names(features: str | Sequence[str]) -> list[str]:
    """From a list, or from one text with commas."""
    texts = [features] if isinstance(features, str) else features
    names = [name.strip() for name in ",".join(texts).split(",")]
    return list(dict.fromkeys(filter(None, names)))


def _chosen(
    store: Store, features: list[str], join: str | Sequence[str] | None, layout: RowLayout
) -> Sequence[str | Joiner]:
    """What is written: features as they are stored, or in another layout."""
    if join is not None:
        if features:
            raise InputError("Give `features=` or `join=`, not both.")
        return joiners_for(store, _names(join), layout, join=True)
    if not layout.changes_rows:
        return features or store.features
    of_numbers = [name for name in store.features if isinstance(store.row_type(name), ArrayRow)]
    return joiners_for(store, features or of_numbers or store.features, layout, join=False)


def _folder_outside(store: Store, out: PathLike) -> Path:
    """In the store's own folder, an export would mix with its features."""
    if is_url(os.fspath(out)):
        raise InputError("An export cannot be written to a URL. Name a folder on this machine, and upload it.")
    if os.path.realpath(absolute(out)) == os.path.realpath(store.location):
        raise InputError(f"{out} is the store itself. Name another folder.")
    return Path(absolute(out))


def _write_manifest(
    clips: ExportedClips, path: Path, features: Collection[str], inputs: Inputs, overwrite: bool
) -> None:
    content = manifest_bytes(clips.clips, path.suffix)
    if path.is_file() and path.read_bytes() == content:
        return
    output = Output(path, KIND, inputs=inputs, overwrite=overwrite)
    earlier = {file.name.removesuffix(".export.json") for file in path.parent.glob("*.export.json")}
    others = sorted(earlier.difference(features))
    if others and not overwrite and output.is_ours() and not _has_clips_of(clips, path):
        raise InputError(
            f"{path} lists other clips, for the export of {some(others)} beside it. Export into another folder, or"
            " replace it with `overwrite=True`."
        )
    output.write(content)


def _has_clips_of(clips: ExportedClips, manifest: Path) -> bool:
    spans = {clip.id: clip.span() for clip in clips.clips}
    return all(spans.get(clip.id) == clip.span() for clip in read_manifest(manifest))
