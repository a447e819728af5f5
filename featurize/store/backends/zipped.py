"""A store in one read-only zip file, whose members are not compressed."""

import struct
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from featurize.errors import InputError
from featurize.store.backends.base import file_version, record_version, storage_errors
from featurize.store.names import METADATA

LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field


class Zipped:
    """Each read opens the file anew, so that threads and forked processes share no position in it."""

    is_remote = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.version = file_version(path.stat())
        try:
            with zipfile.ZipFile(path) as archive:
                self.members = {member.filename: member for member in archive.infolist() if not member.is_dir()}
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is neither a store's folder nor a whole zip file of one.") from error
        if any(member.compress_type != zipfile.ZIP_STORED for member in self.members.values()):
            raise InputError(f"{path} is a compressed archive. Unpack it, or make it with `featurize pack`.")
        self.children: dict[str, set[str]] = defaultdict(set)
        for key in self.members:
            folder = key
            while folder:
                folder, _, name = folder.rpartition("/")
                self.children[folder].add(name)

    def get(self, key: str) -> bytes | None:
        if key not in self.members:
            return None
        (data,) = self.ranges(key, [0], self.members[key].file_size)
        return data

    def ranges(self, key: str, starts: Sequence[int], size: int) -> Iterator[bytes]:
        if key not in self.members:
            raise FileNotFoundError(key)
        member = self.members[key]
        with self.path.open("rb") as file:
            file.seek(member.header_offset)
            name_bytes, extra_bytes = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
            data_offset = file.tell() + name_bytes + extra_bytes
            for start in starts:
                file.seek(data_offset + start)
                yield file.read(max(0, min(size, member.file_size - start)))

    def list(self, prefix: str) -> list[str]:
        return sorted(self.children.get(prefix, ()))

    def few_names(self, prefix: str) -> set[str] | None:
        return set(self.list(prefix))

    def marked(self, folder: str) -> set[str]:
        return set()  # its inventory lists all that it holds

    def arrays(self, feature: str) -> set[str]:
        return set(self.list(feature)) - {METADATA}

    def versions(self, feature: str) -> dict[str, str]:
        records = {name: self.members.get(f"{feature}/{name}/{METADATA}") for name in self.arrays(feature)}
        return {name: record_version(record.CRC, record.file_size) for name, record in records.items() if record}

    def listing_version(self, prefix: str) -> str | None:
        """None once another file has taken the place of the one that was opened."""
        with storage_errors(self.path):
            return self.version if file_version(self.path.stat()) == self.version else None

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise InputError(
            f"{self.path} is a store in a zip file, which is read-only."
            " `featurize copy` makes a folder of it to change."
        )

    put = mark = move = create_group = draft = remove = sweep = _refuse
    draft_folder = publish_folder = remove_file = remove_unchanged = _refuse
