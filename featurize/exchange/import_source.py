"""Open what is to be imported: its arrays, and the times, description and clips that an export has put beside them."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featurize.errors import InputError
from featurize.exchange import layout, rows
from featurize.exchange.arrays import FileLoader, is_pattern, open_arrays, table_shards
from featurize.exchange.formats import Arrays, Loader
from featurize.exchange.receipts import version_of_files
from featurize.features import ArrayRow, Features, RowType, TextRow
from featurize.files.cache import key_of
from featurize.inputs.clip_list import ClipList
from featurize.inputs.manifest import list_manifest
from featurize.spans import RowMoment
from featurize.store.names import escape


@dataclass
class ImportSource:
    """The opened arrays, and what lies beside them. `times` is empty where a rate is given."""

    path: Path
    arrays: Arrays
    times: Arrays
    fps: float | None
    description: layout.Description | None
    exported_clips: ClipList | None = None
    version: str | None = None  # of the files that hold many arrays each, from before they were opened

    @property
    def folder(self) -> Path:
        """Where the names of the arrays start from."""
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def row_moment(self) -> RowMoment:
        """Only an export says how its rows were sampled."""
        return self.description.row_moment if self.description else "middle"

    def is_timed(self, name: str) -> bool:
        return bool(self.fps) or (name in self.times and name not in self._untimed)

    def damage(self, name: str) -> str | None:
        return self._damage.get(name)

    @functools.cached_property
    def _untimed(self) -> set[str]:
        return set(map(escape, self.description.untimed if self.description else ()))

    @functools.cached_property
    def _damage(self) -> dict[str, str]:
        causes = self.description.damage if self.description else {}
        return {escape(clip_id): cause for clip_id, cause in causes.items()}

    def version_of(self, name: str, load: Loader) -> str | None:
        """A text that changes whenever this array or its times may have. None where that cannot be told."""
        if not isinstance(load, FileLoader):
            return self.version
        if name not in self.times:
            return version_of_files([load.path])
        load_times = self.times[name]
        return version_of_files([load.path, load_times.path]) if isinstance(load_times, FileLoader) else None

    def read(self, name: str, load: Callable[[], np.ndarray]) -> Features:
        array = load()
        first_axis_is_time = self.description or (name in self.times and not rows.is_vectors(array))
        values = rows.as_stored(array) if first_axis_is_time else rows.as_vectors(array)
        if name in self.times:
            return Features(values, rows.checked_times(self.times[name](), len(values)))
        return Features(values, rows.even_times(len(values), self.fps or 1))

    def row_type(self, values: np.ndarray) -> RowType:
        if rows.is_text(values):
            return TextRow()
        dimensions = self.description.dimensions if self.description else ()
        return ArrayRow(values.shape[1:], values.dtype.name, dimensions if len(dimensions) == values.ndim - 1 else ())


def open_source(path: Path, key: str | None, fps: float | None, stack: contextlib.ExitStack) -> ImportSource:
    """Its files stay open as long as `stack`. Raises InputError where it cannot be read."""
    if shards := table_shards(path):
        return _open_table(path, shards, key, fps)
    times_path = None if is_pattern(path) else layout.beside(path, "times", path.is_dir())
    has_times = times_path is not None and times_path.exists()
    version = None
    if path.is_file() and times_path and not times_path.is_dir():
        version = version_of_files([path, times_path] if has_times else [path])
    arrays = stack.enter_context(open_arrays(path, key))
    values = path.parent if is_pattern(path) else path
    description = layout.read_description(layout.description_beside(values, values.is_dir()))
    if description and not description.whole:
        raise InputError(f"{values} is part of an export that was stopped. Run that export again to finish it.")
    if times_path is None:
        return ImportSource(path, arrays, {}, fps, None)
    if has_times:
        times = stack.enter_context(open_arrays(times_path))
    elif description and "npz" in description.contents:
        times = stack.enter_context(open_arrays(path, "times"))
    else:
        return ImportSource(path, arrays, {}, fps, description, version=version)
    exported = _exported_clips(path.with_name(layout.MANIFEST), arrays)
    return ImportSource(path, arrays, {} if fps else times, fps, description, exported, version)


def _open_table(path: Path, shards: Sequence[Path], key: str | None, fps: float | None) -> ImportSource:
    from featurize.exchange.parquet_rows import ParquetRows

    version = version_of_files(shards)
    table = ParquetRows(shards, key)
    if not table.arrays:
        raise InputError(f"{path} has no rows.")
    exported = _exported_clips(path.with_name(layout.CLIP_TABLE), table.arrays) if table.description else None
    times = {} if fps else table.times
    return ImportSource(path, table.arrays, times, fps, table.description, exported, version and key_of(version))


def _exported_clips(manifest: Path, arrays: Arrays) -> ClipList | None:
    """The clips of the manifest, if it lists those of all arrays."""
    if not manifest.is_file():
        return None
    clips = list_manifest(manifest)
    return clips if sum(escape(clip.id) in arrays for clip in clips) == len(arrays) else None
