"""Arrays as the bytes of an `.npy` or `.npz` file, or as the datasets of an HDF5 file."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from featurize.errors import import_extra
from featurize.features import TEXT

Save = Callable[[str, np.ndarray], None]


def npy_bytes(array: np.ndarray) -> bytes:
    content = io.BytesIO()
    np.save(content, _without_pickle(array), allow_pickle=False)
    return content.getvalue()


def npz_bytes(arrays: dict[str, np.ndarray]) -> bytes:
    named: dict[str, Any] = {name: _without_pickle(array) for name, array in arrays.items()}
    content = io.BytesIO()
    np.savez(content, **named)
    return content.getvalue()


def _without_pickle(array: np.ndarray) -> np.ndarray:
    """NumPy would pickle strings that vary in length."""
    return np.array(array.tolist(), str) if array.dtype == TEXT else array


@contextlib.contextmanager
def hdf5_saver(path: Path) -> Iterator[Save]:
    """Gives a function that adds a dataset to a new HDF5 file. Raises OSError where the disk refuses."""
    h5py = import_extra("h5py", "hdf5")

    def as_strings(array: np.ndarray) -> np.ndarray:
        encoded = [text.encode() for text in array.tolist()]
        # Only HDF5's strings of a fixed length can hold a NUL.
        length = max(map(len, encoded)) if any(b"\0" in text for text in encoded) else None
        return np.array(encoded, h5py.string_dtype("utf-8", length))

    def save(name: str, array: np.ndarray) -> None:
        file.create_dataset(name, data=as_strings(array) if array.dtype == TEXT else array)
        disk.check()

    with _QuietFile(path, "w+") as disk:
        try:
            with h5py.File(disk, "w") as file:
                yield save
        finally:
            disk.check()


class _QuietFile(io.FileIO):
    """Hides a failed write from HDF5, which could then not close its file, and would crash the process at exit."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return size or 0

    def check(self) -> None:
        """Raise the error of the write that failed, if one did."""
        if self.error:
            raise self.error
