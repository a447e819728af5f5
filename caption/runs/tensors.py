"""Files of named tensors, with notes and a checksum of both."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from featurize import DamagedError
from featurize.files.atomic import write_file

FORMAT = 1
HEADER_KEY = "caption"
Tensors = dict[str, torch.Tensor]


def _digest(tensors: Tensors, notes: str) -> str:
    digest = hashlib.sha256(notes.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        if tensors[name].numel():
            digest.update(tensors[name].numpy().data)
    return digest.hexdigest()


def save_tensors(path: Path, tensors: Mapping[str, torch.Tensor], **notes: Any) -> None:
    """Replace the file in one step. `notes` must be JSON values."""
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    notes_text = json.dumps(notes)
    header = {"format": FORMAT, "notes": notes_text, "sha256": _digest(copies, notes_text)}
    write_file(path, safetensors.torch.save(copies, {HEADER_KEY: json.dumps(header)}))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged ({error}). Restore it from a copy, or train again.") from error


def load_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    """The tensors and the notes. Raises DamagedError if they fail their checksum, or hold NaN or infinity."""
    with _reading(path) as file:
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
        header = json.loads(file.metadata()[HEADER_KEY])
        if header["sha256"] != _digest(tensors, header["notes"]):
            raise ValueError("it does not match its checksum")
        if name := first_not_finite(tensors):
            raise ValueError(f"{name} holds NaN or infinity")
    return tensors, json.loads(header["notes"])


def stored_digest(path: Path) -> str:
    """The checksum that a file holds, without reading its tensors. Raises DamagedError."""
    with _reading(path) as file:
        return str(json.loads(file.metadata()[HEADER_KEY])["sha256"])


def first_not_finite(tensors: Mapping[str, torch.Tensor]) -> str | None:
    """The name of a tensor that holds NaN or infinity."""
    return next((name for name, tensor in tensors.items() if not tensor.isfinite().all()), None)
