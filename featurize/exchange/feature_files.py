"""The files that hold one exported feature, in each format. `layout.py` lists them."""

import abc
import contextlib
import json
import logging
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from featurize.errors import InputError, counted
from featurize.exchange.array_files import hdf5_saver, npy_bytes, npz_bytes
from featurize.exchange.exported_rows import ExportedRows
from featurize.exchange.layout import CLIP_TABLE, beside, read_description
from featurize.features import Features
from featurize.files.outputs import FolderDraft, Inputs, Output, OutputFolder
from featurize.inputs.stored import Part
from featurize.store.joining import JoinedFeatures
from featurize.store.names import escape

log = logging.getLogger(__name__)
KIND = "export"


class FeatureFiles(abc.ABC):
    """Making it checks the rows, and that the files may be written. It raises InputError where they may not."""

    format: ClassVar[str]

    def __init__(self, rows: ExportedRows, folder: Path, inputs: Inputs, overwrite: bool) -> None:
        self.rows = rows
        self._inputs = inputs
        self._overwrite = overwrite
        self.description, self._digest = rows.describe()
        self._outputs = self.outputs(folder)
        self._description_file = self.file(folder / f"{rows.name}.export.json")

    @abc.abstractmethod
    def outputs(self, folder: Path) -> dict[str, Output | OutputFolder]:
        """The files and folders by what they hold. The first holds the values."""

    @abc.abstractmethod
    def save(self, drafts: dict[str, Any]) -> None:
        """Write all rows into the drafts of the `outputs`. Raises OSError where the disk refuses."""

    def file(self, path: Path) -> Output:
        return Output(path, KIND, inputs=self._inputs, overwrite=self._overwrite)

    def _draft(self, output: Output | OutputFolder) -> contextlib.AbstractContextManager[Any]:
        return output.draft(self._digest) if isinstance(output, OutputFolder) else output.draft()

    def write(self) -> None:
        """Does nothing where an earlier run has written the same rows."""
        earlier = read_description(self._description_file.path) if self._description_file.is_ours() else None
        self.description.contents = (earlier.contents if earlier else {}) | {self.format: self._digest}
        is_described = earlier is not None and earlier.whole and earlier.contents == self.description.contents
        if is_described and all(output.is_ours() for output in self._outputs.values()):
            return
        with contextlib.ExitStack() as stack:  # which ends the first draft last, so that the values appear last
            self.save({name: stack.enter_context(self._draft(output)) for name, output in self._outputs.items()})
            self._description_file.write(json.dumps(self.description.model_dump() | {"whole": False}))
        self._description_file.write(json.dumps(self.description.model_dump()))


def _arrays_of(rows: Features) -> dict[str, np.ndarray]:
    arrays = {"features": rows.values, "times": rows.times}
    return arrays | {"mask": rows.mask} if isinstance(rows, JoinedFeatures) else arrays


def _with_side_arrays(rows: ExportedRows, values: Path, is_folder: bool) -> dict[str, Path]:
    """The place of each of `_arrays_of`."""
    names = ["times", "mask"] if rows.joiner else ["times"]
    return {"features": values} | {name: beside(values, name, is_folder) for name in names}


class ClipFiles(FeatureFiles):
    """Folders with a file for each clip. A run goes on with the clips that a stopped one has not written."""

    def file_name(self, part: Part) -> str:
        return f"{escape(part.clip.id)}.{self.format}"

    def folder(self, path: Path, kind: str = KIND) -> OutputFolder:
        names = map(self.file_name, self.rows.parts)
        return OutputFolder(path, kind, names, inputs=self._inputs, overwrite=self._overwrite)

    @abc.abstractmethod
    def encode(self, rows: Features) -> dict[str, bytes]:
        """A clip's file for each of the `outputs`."""

    def save(self, drafts: dict[str, FolderDraft]) -> None:
        def is_written(part: Part) -> bool:
            return all(self.file_name(part) in draft.marks for draft in drafts.values())

        lacking = [part for part in self.rows.parts if not is_written(part)]
        if written := len(self.rows.parts) - len(lacking):
            log.info("%s: going on after the %s of a stopped export", self.rows.name, counted(written, "clip"))
        for part, rows in self.rows.read_each(lacking):
            for name, content in self.encode(rows).items():
                drafts[name].write(self.file_name(part), content)


class NpyFiles(ClipFiles):
    """A folder for the values, one for the times, and for a join one for the masks."""

    format = "npy"

    def outputs(self, folder: Path) -> dict[str, Output | OutputFolder]:
        paths = _with_side_arrays(self.rows, folder / self.rows.name, is_folder=True)
        return {name: self.folder(path) for name, path in paths.items()}

    def encode(self, rows: Features) -> dict[str, bytes]:
        return {name: npy_bytes(array) for name, array in _arrays_of(rows).items()}


class NpzFiles(ClipFiles):
    """A file for each clip, with the arrays `features` and `times`, and for a join `mask`."""

    format = "npz"

    def outputs(self, folder: Path) -> dict[str, Output | OutputFolder]:
        # Of another kind than the .npy files, which may lie in the same folder and would otherwise be deleted.
        return {"clips": self.folder(folder / self.rows.name, kind="npz")}

    def encode(self, rows: Features) -> dict[str, bytes]:
        return {"clips": npz_bytes(_arrays_of(rows))}


class Hdf5Files(FeatureFiles):
    """A file for the values, one for the times, and for a join one for the masks."""

    format = "hdf5"

    def outputs(self, folder: Path) -> dict[str, Output | OutputFolder]:
        paths = _with_side_arrays(self.rows, folder / f"{self.rows.name}.h5", is_folder=False)
        return {name: self.file(path) for name, path in paths.items()}

    def save(self, drafts: dict[str, Path]) -> None:
        with contextlib.ExitStack() as stack:
            savers = {name: stack.enter_context(hdf5_saver(draft)) for name, draft in drafts.items()}
            for part, rows in self.rows:
                for name, array in _arrays_of(rows).items():
                    savers[name](escape(part.clip.id), array)


class ParquetFiles(FeatureFiles):
    """One table for all clips."""

    format = "parquet"

    def outputs(self, folder: Path) -> dict[str, Output | OutputFolder]:
        name = f"{self.rows.name}.parquet"
        if name.lower() == CLIP_TABLE:
            raise InputError(f"{name} is the table of clips. Rename that feature with `featurize copy --rename`.")
        return {"table": self.file(folder / name)}

    def save(self, drafts: dict[str, Path]) -> None:
        from featurize.exchange.parquet_rows import parquet_saver

        with parquet_saver(drafts["table"], self.rows.row_type, self.description) as save:
            for part, rows in self.rows:
                save(part.clip.id, rows)


FILES_BY_FORMAT: dict[str, type[FeatureFiles]] = {
    files.format: files for files in (NpyFiles, NpzFiles, Hdf5Files, ParquetFiles)
}
