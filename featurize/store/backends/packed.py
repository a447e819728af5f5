"""A store packed into one read-only zip file, whose members are not compressed."""

import struct
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from featurize.errors import InputError
from featurize.store.record import METADATA

LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field


class Packed:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with zipfile.ZipFile(path) as archive:
                self.members = {member.filename: member for member in archive.infolist()}
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is neither a store's folder nor a whole packed store.") from error
        if any(member.compress_type != zipfile.ZIP_STORED for member in self.members.values()):
            raise InputError(f"{path} is a compressed archive. Unpack it, or make it with `featurize pack`.")
        self.children: dict[str, set[str]] = defaultdict(set)
        for key in self.members:
            while key:
                key, _, name = key.rpartition("/")
                self.children[key].add(name)

    def get(self, key: str) -> bytes | None:
        return next(self.ranges(key, [0], self.members[key].file_size)) if key in self.members else None

    def ranges(self, key: str, starts: Sequence[int], size: int) -> Iterator[bytes]:
        if key not in self.members:
            raise FileNotFoundError(key)
        member = self.members[key]
        with self.path.open("rb") as file:
            file.seek(member.header_offset)
            base = member.header_offset + LOCAL_HEADER.size + sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size)))
            for start in starts:
                file.seek(base + start)
                yield file.read(max(0, min(size, member.file_size - start)))

    def list(self, prefix: str) -> list[str]:
        return sorted(self.children.get(prefix, ()))

    def arrays(self, feature: str) -> set[str]:
        return set(self.list(feature)) - {METADATA}

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise InputError(f"{self.path} is a packed store, which is read-only. Unzip it into a folder to change it.")

    put = create_group = draft = remove = sweep = _refuse
