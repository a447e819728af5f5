"""Files of named tensors, with notes and a checksum of both."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from featurize import DamagedError
from featurize.files.documents import write_file

FORMAT = 1
Tensors = dict[str, torch.Tensor]


def _digest(tensors: Tensors, notes: str) -> str:
    digest = hashlib.sha256(notes.encode())
    for key in sorted(tensors):
        digest.update(key.encode())
        digest.update(tensors[key].numpy().data if tensors[key].numel() else b"")
    return digest.hexdigest()


def save_tensors(path: Path, tensors: Mapping[str, torch.Tensor], **notes: Any) -> None:
    own = {key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in tensors.items()}
    text = json.dumps(notes)
    header = json.dumps({"format": FORMAT, "notes": text, "sha256": _digest(own, text)})
    write_file(path, safetensors.torch.save(own, {"caption": header}))


def load_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors, header = file.get_tensors(), json.loads(file.metadata()["caption"])
        if header["sha256"] != _digest(tensors, header["notes"]):
            raise ValueError("it does not match its checksum")
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged ({error}). Restore it from a copy, or train again.") from error
    return tensors, json.loads(header["notes"])
