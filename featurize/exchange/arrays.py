"""Read arrays keyed by clip from a folder of `.npy`, an `.npz` or an HDF5 file."""

import contextlib
import functools
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from featurize.errors import ClipError, InputError, import_extra
from featurize.files.listing import suffix, walk

HDF5 = (".h5", ".hdf5", ".hdf")
TIMES = ".times"  # export writes a feature's times under its name with this ending; import reads them back
MAX_ARRAY_BYTES = 8 << 30
Arrays = dict[str, Callable[[], Any]]


def _npy(open_file: Callable[[], Any]) -> np.ndarray:
    with open_file() as file:
        version = np.lib.format.read_magic(file)
        header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(file)
        _check_size(shape, dtype)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _dataset(dataset: Any) -> np.ndarray:
    _check_size(dataset.shape or (), dataset.dtype)
    return np.asarray(dataset[()])


def _check_size(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "fiub":
        raise ClipError(
            "it holds pickled objects, which are never loaded" if dtype.hasobject else f"it holds {dtype}, not numbers"
        )
    if np.prod(shape, dtype=float) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise ClipError(f"its shape {shape} is over 8 GiB, the limit for one clip")


@contextlib.contextmanager
def open_arrays(source: Path) -> Iterator[Arrays]:
    """A loader for each array, by its name in the source."""
    if not source.exists():
        raise InputError(f"There is no file or folder {source}.")
    try:
        if source.is_dir() or suffix(source.name) == ".npy":
            files = [Path(file) for file in walk(source) if suffix(file) == ".npy"]
            base = source.absolute() if source.is_dir() else source.absolute().parent
            opened: Any = contextlib.nullcontext()
            names = (Path(os.path.relpath(file, base)).as_posix()[:-4] for file in files)
            arrays = {
                name: functools.partial(_npy, functools.partial(file.open, "rb")) for name, file in zip(names, files)
            }
        elif suffix(source.name) in HDF5:
            h5py = import_extra("h5py", "hdf5")
            opened, arrays = h5py.File(source, "r"), {}

            def note(name: str, node: Any) -> None:
                if isinstance(node, h5py.Dataset) and not node.external and not node.is_virtual:
                    arrays[name] = functools.partial(_dataset, node)

            opened.visititems(note)
        else:
            opened = zipfile.ZipFile(source)
            members = [name for name in opened.namelist() if name.endswith(".npy") and not name.startswith("__MACOSX")]
            arrays = {name[:-4]: functools.partial(_npy, functools.partial(opened.open, name)) for name in members}
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{source} is not a folder of .npy files, an .npz or an HDF5 file ({error}).") from error
    with opened:
        if not arrays:
            raise InputError(f"{source} holds no arrays.")
        yield arrays  # type: ignore[misc]


def times_beside(source: Path) -> Path:
    return source.with_name(source.name + TIMES) if source.is_dir() else source.with_suffix(TIMES + source.suffix)
