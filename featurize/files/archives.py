"""Read the members of zip and tar archives in place.

Only an archive's index is cached. Each opened member has a file handle of its own, so threads and forked processes
share no file position.
"""

import io
import struct
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from typing import IO, Any, cast

# A zip member's local header ends with the lengths of its name and its extra field. The data follows those two.
ZIP_LOCAL_HEADER = struct.Struct("<4s22xHH")
ZIP_LOCAL_SIGNATURE = b"PK\x03\x04"
ZIP_ENCRYPTED_FLAG = 0x1
# What reading a damaged member of a zip archive raises, beside OSError.
UNPACKING_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError)


@dataclass(frozen=True, slots=True)
class ZipMember:
    """One file of a zip archive."""

    info: zipfile.ZipInfo

    @property
    def size(self) -> int:
        """The member's size in bytes, unpacked."""
        return self.info.file_size

    def open(self, archive: IO[bytes]) -> IO[bytes]:
        """The member as a seekable file, which closes `archive` with itself. Raises OSError if it cannot be read."""
        if self.info.flag_bits & ZIP_ENCRYPTED_FLAG:
            raise OSError("cannot read the archive: it needs a password")
        try:
            archive.seek(self.info.header_offset)
            signature, name_length, extra_length = ZIP_LOCAL_HEADER.unpack(archive.read(ZIP_LOCAL_HEADER.size))
            if signature != ZIP_LOCAL_SIGNATURE:
                raise OSError("cannot read the archive: a member's header is damaged")
            archive.seek(name_length + extra_length, io.SEEK_CUR)
            return cast(IO[bytes], zipfile.ZipExtFile(cast(Any, archive), "r", self.info, close_fileobj=True))
        except (struct.error, NotImplementedError, RuntimeError) as error:
            raise OSError(f"cannot read the archive: {error}") from error


@dataclass(frozen=True, slots=True)
class TarMember:
    """One file of a tar archive: `size` bytes from `offset` on."""

    offset: int
    size: int

    def open(self, archive: IO[bytes]) -> IO[bytes]:
        """The member as a seekable file, which closes `archive` with itself. Raises OSError if it is cut short."""
        if archive.seek(0, io.SEEK_END) < self.offset + self.size:
            raise OSError("the archive is truncated: it ends inside this file")
        return io.BufferedReader(_Window(archive, self.offset, self.size))


@dataclass(frozen=True)
class Index:
    """An archive's files by name. `damage` says why the rest of a tar archive could not be listed."""

    members: dict[str, ZipMember] | dict[str, TarMember]
    damage: str | None = None


def zip_index(archive: IO[bytes]) -> Index:
    """List a zip archive. Raises OSError if it is none, or is not whole."""
    try:
        with zipfile.ZipFile(archive) as opened:
            return Index({info.filename: ZipMember(info) for info in opened.infolist() if not info.is_dir()})
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise OSError(f"cannot read the archive: {error}") from error


def tar_index(archive: IO[bytes]) -> Index:
    """List a tar archive, as far as it is whole. Raises OSError if it is none, or is compressed."""
    members: dict[str, TarMember] = {}
    try:
        with tarfile.open(fileobj=archive, mode="r:") as opened:
            for info in opened:
                if info.isfile() and not info.issparse():
                    members[info.name] = TarMember(info.offset_data, info.size)
                elif info.islnk() and info.linkname in members:
                    members[info.name] = members[info.linkname]
            # tarfile stops at a damaged header as it does at the end mark, which is a block of zeros.
            archive.seek(opened.offset)
            has_end_mark = archive.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
    except tarfile.TarError as error:
        if not members:
            raise OSError(f"cannot read the archive: it is not an uncompressed tar file ({error})") from error
        return Index(members, str(error))
    return Index(members, None if has_end_mark else "it has no end mark")


class _Window(io.RawIOBase):
    """A range of a file's bytes, as a file."""

    def __init__(self, file: IO[bytes], offset: int, size: int) -> None:
        self._file = file
        self._offset = offset
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._size - self._position)
        if wanted <= 0:
            return 0
        self._file.seek(self._offset + self._position)
        data = self._file.read(wanted)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
