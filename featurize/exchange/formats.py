"""Open one file of named arrays: NumPy, HDF5, PyTorch, MATLAB or safetensors. No pickled code is ever run."""

import contextlib
import functools
import math
import operator
import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import numpy as np

from featurize.errors import ClipError, import_extra
from featurize.extractors.checkpoints import UNREADABLE, load_weights_only
from featurize.files.listing import suffix

MAX_ARRAY_BYTES = 8 << 30
MAX_NESTING = 3  # of the dicts in a .pt file
HDF5 = (".h5", ".hdf5", ".hdf")
# What the libraries raise for a file that is damaged, or is not what its name says.
READ_ERRORS = (ClipError, ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error)

Loader = Callable[[], np.ndarray]
Arrays = Mapping[str, Loader]
Place = TypeVar("Place")
# What `zipfile` needs to know of a member in order to read it.
MEMBER_FIELDS = ("header_offset", "compress_type", "compress_size", "file_size", "CRC", "flag_bits")


class LazyArrays(Mapping[str, Loader], Generic[Place]):
    """Makes each loader only when it is asked for, from the array's name and place. There may be a million."""

    def __init__(self, places: Mapping[str, Place], loader_at: Callable[[str, Place], Loader]) -> None:
        self._places = places
        self._loader_at = loader_at

    def __getitem__(self, name: str) -> Loader:
        return self._loader_at(name, self._places[name])

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def open_file(path: Path) -> contextlib.AbstractContextManager[Arrays]:
    """A loader for each array of the file, by its name. A file that holds one nameless array gives the name "".

    A file with an unknown extension is taken for an `.npz`. Opening and loading raise one of READ_ERRORS.
    """
    return OPENERS.get(suffix(path.name), _open_npz)(path)


def _check_size(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise ClipError(f"its shape {shape} is over 8 GiB, the limit for one clip")


def _load_npy(open_bytes: Callable[[], IO[bytes]]) -> np.ndarray:
    with open_bytes() as file:
        version = np.lib.format.read_magic(file)
        header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(file)
        if dtype.hasobject:
            raise ClipError("it holds pickled objects, which are never loaded")
        _check_size(shape, dtype)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


@contextlib.contextmanager
def _open_npy(path: Path) -> Iterator[Arrays]:
    yield {"": lambda: _load_npy(lambda: path.open("rb"))}


@contextlib.contextmanager
def _open_npz(path: Path) -> Iterator[Arrays]:
    with zipfile.ZipFile(path) as archive:
        members = _Members(archive)
        yield LazyArrays(members.numbers, members.loader)


class _Members:
    """The arrays of an `.npz`. It takes the place of the archive's own list, which has 600 bytes for each."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        members = [member for member in archive.infolist() if _is_array(member.filename)]
        fields = map(operator.attrgetter(*MEMBER_FIELDS), members)
        try:
            self._fields = np.fromiter(fields, np.dtype((np.int64, len(MEMBER_FIELDS))), len(members))
        except OverflowError as error:
            raise zipfile.BadZipFile("its list of members is damaged") from error
        names = "\0".join(member.filename for member in members)
        members.clear()
        archive.filelist.clear()
        archive.NameToInfo.clear()
        self.numbers = {name.removesuffix(".npy"): number for number, name in enumerate(names.split("\0")) if name}

    def loader(self, name: str, number: int) -> Loader:
        return functools.partial(_load_npy, functools.partial(self._open, name, number))

    def _open(self, name: str, number: int) -> IO[bytes]:
        member = zipfile.ZipInfo(f"{name}.npy")
        for field, value in zip(MEMBER_FIELDS, self._fields[number].tolist()):
            setattr(member, field, value)
        return self._archive.open(member)


def _is_array(member: str) -> bool:
    return member.endswith(".npy") and not member.startswith("__MACOSX")


@contextlib.contextmanager
def _open_hdf5(path: Path) -> Iterator[Arrays]:
    h5py = import_extra("h5py", "hdf5")
    names: dict[str, None] = {}

    def load(name: str) -> np.ndarray:
        dataset = file[name]
        _check_size(dataset.shape or (), dataset.dtype)
        if h5py.check_string_dtype(dataset.dtype):
            return np.array(dataset.asstr("utf-8")[()], str)
        return np.asarray(dataset[()])

    def add(name: str, node: Any) -> None:
        # An external or virtual dataset would read other files than the one that the user named.
        if isinstance(node, h5py.Dataset) and not node.external and not node.is_virtual:
            names[name] = None

    with h5py.File(path, "r") as file:
        file.visititems(add)
        yield LazyArrays(names, lambda name, _: functools.partial(load, name))


@contextlib.contextmanager
def _open_matlab(path: Path) -> Iterator[Arrays]:
    import scipy.io

    def load(name: str, shape: tuple[int, ...]) -> np.ndarray:
        _check_size(shape, np.dtype(np.float32))
        return np.asarray(scipy.io.loadmat(path, variable_names=[name])[name])

    def transposed(load: Loader) -> np.ndarray:
        return load().T

    try:
        variables = scipy.io.whosmat(path)
    except NotImplementedError:
        variables = None
    except (scipy.io.matlab.MatReadError, TypeError, IndexError) as error:
        raise ClipError(f"it is not a MATLAB file ({error})") from error
    if variables is not None:
        yield {name: functools.partial(load, name, shape) for name, shape, _ in variables}
        return
    # Version 7.3 is HDF5, with each array's axes in reverse order. Names with # are MATLAB's own.
    with _open_hdf5(path) as arrays:
        yield {name: functools.partial(transposed, arrays[name]) for name in arrays if not name.startswith("#")}


@contextlib.contextmanager
def _open_torch(path: Path) -> Iterator[Arrays]:
    try:
        content = load_weights_only(path)
    except pickle.UnpicklingError as error:
        raise ClipError("it is not a file of plain tensors, and pickled objects are never loaded") from error
    except UNREADABLE as error:
        raise ClipError("it is damaged, or is not a file of torch.save") from error
    yield _tensors_in(content, "", MAX_NESTING)


@contextlib.contextmanager
def _open_safetensors(path: Path) -> Iterator[Arrays]:
    import safetensors

    try:
        with safetensors.safe_open(path, "pt") as file:  # NumPy has no bfloat16
            names = file.keys()
            yield {name: functools.partial(lambda key: _as_array(file.get_tensor(key)), name) for name in names}
    except safetensors.SafetensorError as error:
        raise ClipError(f"it is not a whole safetensors file ({error})") from error


def _tensors_in(content: Any, name: str, depth: int) -> Arrays:
    import torch

    if isinstance(content, torch.Tensor):
        return {name: functools.partial(_as_array, content)}
    if isinstance(content, list | tuple) and content and all(isinstance(row, torch.Tensor) for row in content):
        return {name: lambda: np.stack([_as_array(row) for row in content])}
    arrays: dict[str, Loader] = {}
    if isinstance(content, dict) and depth:
        for key, value in content.items():
            arrays |= _tensors_in(value, f"{name}/{key}" if name else str(key), depth - 1)
    return arrays


def _as_array(tensor: Any) -> np.ndarray:
    import torch

    _check_size(tuple(tensor.shape), np.dtype(f"V{tensor.element_size()}"))
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()  # exactly
    try:
        return np.asarray(tensor.numpy(force=True))
    except (TypeError, RuntimeError) as error:
        raise ClipError(f"its tensor is not a plain array ({error})") from error


OPENERS: dict[str, Callable[[Path], contextlib.AbstractContextManager[Arrays]]] = {
    ".npy": _open_npy,
    ".npz": _open_npz,
    ".pt": _open_torch,
    ".pth": _open_torch,
    ".mat": _open_matlab,
    ".safetensors": _open_safetensors,
    **dict.fromkeys(HDF5, _open_hdf5),
}
