"""Repack a checkpoint from before PyTorch 1.6 in today's zip format, without unpickling anything.

Several published networks are that old, and the newest torch takes `weights_only` for the zip format alone. The two
formats hold the same pickle and the same bytes, laid out differently. An old file is five pickles (a magic number, a
version, facts about the system, the checkpoint, the keys of its storages), and then each storage's length and bytes.
"""

import io
import pickle
import pickletools
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
LENGTH_BYTES = 8
ELEMENT_BYTES = {
    "DoubleStorage": 8,
    "FloatStorage": 4,
    "HalfStorage": 2,
    "BFloat16Storage": 2,
    "LongStorage": 8,
    "IntStorage": 4,
    "ShortStorage": 2,
    "CharStorage": 1,
    "ByteStorage": 1,
    "BoolStorage": 1,
}


class _Instruction(NamedTuple):
    """One of a pickle's instructions. `value` is its argument, or what it fetches from the pickle's memo."""

    name: str
    value: Any
    position: int


def is_old_format(path: Path) -> bool:
    """Whether the file begins as such a checkpoint does."""
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _parse_pickle(file: IO[bytes]) -> list[_Instruction]:
    """The instructions of the file's next pickle, without those that only fill its memo. None of them is run."""
    instructions: list[_Instruction] = []
    memo = {}
    for opcode, argument, position in pickletools.genops(file):
        if opcode.name.endswith("PUT"):
            memo[argument] = instructions[-1].value
        else:
            value = memo[argument] if opcode.name.endswith("GET") else argument
            instructions.append(_Instruction(opcode.name, value, position or 0))
    return instructions


def _convert_checkpoint(file: IO[bytes]) -> tuple[bytes, dict[str, int]]:
    """The next pickle as the zip format has it, and the bytes of one element for each storage's key."""
    start = file.tell()
    instructions = _parse_pickle(file)
    stop = file.tell()
    file.seek(start)
    converted = bytearray(file.read(stop - start))
    element_bytes = {}
    for index in reversed(range(len(instructions))):  # so that a deletion moves nothing that is still to come
        if instructions[index].name != "BINPERSID":
            continue
        # A storage is named by ("storage", type, key, device, length, view). The zip format has no `view`.
        storage_type, key, _device, _length, view, _tuple = instructions[index - 6 : index]
        if view.name != "NONE":
            raise ValueError("a storage is a view of another")
        element_bytes[key.value] = ELEMENT_BYTES[str(storage_type.value).rpartition(" ")[2]]
        del converted[view.position - start]
    return bytes(converted), element_bytes


def as_zip_format(path: Path) -> io.BytesIO:
    """The checkpoint as a file for `torch.load`. Raises ValueError or LookupError if it is cut short or malformed."""
    repacked = io.BytesIO()
    with path.open("rb") as file, zipfile.ZipFile(repacked, "w") as archive:
        for _ in ("magic number", "version", "system"):
            _parse_pickle(file)
        checkpoint, element_bytes = _convert_checkpoint(file)
        archive.writestr("archive/data.pkl", checkpoint)
        archive.writestr("archive/version", "3\n")
        keys = [instruction.value for instruction in _parse_pickle(file) if isinstance(instruction.value, str)]
        for key in keys:
            size = int.from_bytes(file.read(LENGTH_BYTES), "little") * element_bytes[key]
            if file.tell() + size > path.stat().st_size:
                raise ValueError("the file is cut short")
            archive.writestr(f"archive/data/{key}", file.read(size))
    repacked.seek(0)
    return repacked
