"""The files that hold one exported feature, in each format. `layout.py` lists them."""

import abc
import contextlib
import json
from pathlib import Path
from typing import ClassVar

import numpy as np

from featurize.errors import InputError
from featurize.exchange.array_files import hdf5_saver, npy_saver, save_npz
from featurize.exchange.exported_rows import ExportedRows
from featurize.exchange.layout import CLIP_TABLE, beside, read_description
from featurize.features import Features
from featurize.files.outputs import Inputs, Output, OutputFolder
from featurize.store.joining import JoinedFeatures
from featurize.store.names import escape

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
    def save(self, drafts: dict[str, Path]) -> None:
        """Write all rows into the drafts of the `outputs`. Raises OSError where the disk refuses."""

    def file(self, path: Path) -> Output:
        return Output(path, KIND, inputs=self._inputs, overwrite=self._overwrite)

    def folder(self, path: Path, ending: str, kind: str = KIND) -> OutputFolder:
        """One with a file for each clip."""
        names = [escape(part.clip.id) + ending for part in self.rows.parts]
        return OutputFolder(path, kind, names, inputs=self._inputs, overwrite=self._overwrite)

    def write(self) -> None:
        """Does nothing where an earlier run has written the same rows."""
        earlier = read_description(self._description_file.path) if self._description_file.is_ours() else None
        self.description.contents = (earlier.contents if earlier else {}) | {self.format: self._digest}
        is_described = earlier is not None and earlier.whole and earlier.contents == self.description.contents
        if is_described and all(output.is_ours() for output in self._outputs.values()):
            return
        with contextlib.ExitStack() as stack:  # which ends the first draft last, so that the values appear last
            self.save({name: stack.enter_context(output.draft()) for name, output in self._outputs.items()})
            self._description_file.write(json.dumps(self.description.model_dump() | {"whole": False}))
        self._description_file.write(json.dumps(self.description.model_dump()))


def _arrays_of(rows: Features) -> dict[str, np.ndarray]:
    arrays = {"features": rows.values, "times": rows.times}
    return arrays | {"mask": rows.mask} if isinstance(rows, JoinedFeatures) else arrays


class NpyFiles(FeatureFiles):
    """A folder for the values, one for the times, and for a join one for the masks."""

    format = "npy"
    saver = staticmethod(npy_saver)

    @property
    def side_arrays(self) -> list[str]:
        return ["times", "mask"] if self.rows.joiner else ["times"]

    def outputs(self, folder: Path) -> dict[str, Output | OutputFolder]:
        values = folder / self.rows.name
        paths = {"features": values} | {name: beside(values, name, is_folder=True) for name in self.side_arrays}
        return {name: self.folder(path, ".npy") for name, path in paths.items()}

    def save(self, drafts: dict[str, Path]) -> None:
        with contextlib.ExitStack() as stack:
            savers = {name: stack.enter_context(self.saver(draft)) for name, draft in drafts.items()}
            for part, rows in self.rows:
                for name, array in _arrays_of(rows).items():
                    savers[name](escape(part.clip.id), array)


class Hdf5Files(NpyFiles):
    """A file in the place of each of those folders."""

    format = "hdf5"
    saver = staticmethod(hdf5_saver)  # type: ignore[assignment]

    def outputs(self, folder: Path) -> dict[str, Output | OutputFolder]:
        values = folder / f"{self.rows.name}.h5"
        paths = {"features": values} | {name: beside(values, name, is_folder=False) for name in self.side_arrays}
        return {name: self.file(path) for name, path in paths.items()}


class NpzFiles(FeatureFiles):
    """A file for each clip, with the arrays `features` and `times`, and for a join `mask`."""

    format = "npz"

    def outputs(self, folder: Path) -> dict[str, Output | OutputFolder]:
        # Of another kind than the .npy files, which may lie in the same folder and would otherwise be deleted.
        return {"clips": self.folder(folder / self.rows.name, ".npz", kind="npz")}

    def save(self, drafts: dict[str, Path]) -> None:
        for part, rows in self.rows:
            save_npz(drafts["clips"] / f"{escape(part.clip.id)}.npz", _arrays_of(rows))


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
