"""Find, download and identify a network's weights."""

import contextlib
import fnmatch
import hashlib
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from featurize.errors import InputError, some
from featurize.files.cache import VARIABLE, cache_folder, key_of, remembered
from featurize.files.locations import is_url

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)
MODEL_FILES = ("config.json", "preprocessor_config.json", "*.safetensors", "*.safetensors.index.json")
TOKENIZER_FILES = ("tokenizer*", "special_tokens_map.json", "spiece.model", "vocab.json", "merges.txt")
OFFLINE_ADVICE = f"Or run `featurize fetch` on a machine with a network and share its cache folder (${VARIABLE})."

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


class WeightsUnavailable(InputError):
    """A network's weights are not on this machine, and cannot be downloaded."""


@dataclass(frozen=True)
class Weights:
    """A file or folder on this machine, and where it came from."""

    path: Path
    origin: str
    commit: str | None = None

    @property
    def digest(self) -> str:
        if self.path.is_file():
            return file_digest(self.path)
        files = sorted(path for path in self.path.iterdir() if any(fnmatch.fnmatch(path.name, p) for p in MODEL_FILES))
        return hashlib.sha256("".join(map(file_digest, files)).encode()).hexdigest()


def file_digest(path: Path) -> str:
    def compute() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    status = path.stat()
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    return str(remembered(["sha256", str(path.resolve()), stamp], compute))


def from_file(location: str, sha256: str | None = None) -> Weights:
    """A path, or a URL by way of the cache. `sha256` may be the first digits alone."""
    if not is_url(location):
        if not Path(location).is_file():
            raise WeightsUnavailable(f"There is no weights file at {location}.")
        return Weights(Path(location), location)
    name = re.sub(r"[^\w.-]", "_", urlsplit(location).path.rpartition("/")[2]).lstrip(".")
    path = cache_folder() / "weights" / key_of(location)[:8] / (name or "weights")
    if not path.is_file():
        _download(location, path)
    if sha256 and not file_digest(path).startswith(sha256):
        raise InputError(
            f"{path} is not the file published at {location}: its SHA-256 differs. Delete it and try again."
        )
    return Weights(path, location)


def _download(url: str, path: Path) -> None:
    import pooch

    log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(url, None, path.name, path.parent)
    except (OSError, ValueError) as error:
        raise WeightsUnavailable(
            f"Cannot download {url} ({type(error).__name__}). Get it elsewhere and save it as {path}. {OFFLINE_ADVICE}"
        ) from error


def from_hub(repository: str, revision: str | None = None, tokenizer: bool = False) -> Weights:
    """A Hugging Face model, or a folder laid out like one. Once it is in the cache, no request is sent."""
    if Path(repository).is_absolute():
        if not _complete(Path(repository), tokenizer):
            raise InputError(f"{repository} is not a model's folder with config.json and safetensors weights.")
        return Weights(Path(repository), repository)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    folder = cache_folder() / "huggingface"
    patterns = [*MODEL_FILES, *TOKENIZER_FILES * tokenizer]
    options: dict[str, Any] = {"revision": revision, "cache_dir": folder, "allow_patterns": patterns}
    with contextlib.suppress(OSError, ValueError):
        path = Path(snapshot_download(repository, local_files_only=True, **options))
        if _complete(path, tokenizer):
            return Weights(path, repository, path.name)
    url = f"https://huggingface.co/{repository}"
    log.info("Downloading %s", url)
    try:
        with contextlib.nullcontext() if os.isatty(2) else disable_progress_bars():
            path = Path(snapshot_download(repository, **options))
    except Exception as error:  # the hub's client raises its HTTP library's own errors too
        raise WeightsUnavailable(
            f"Cannot download {url} ({type(error).__name__}). Check the name and try again, or get the model"
            f" elsewhere and give its path as `weights`. {OFFLINE_ADVICE} It belongs under {folder}."
        ) from error
    if not _complete(path, tokenizer):
        raise InputError(f"{url} has no safetensors weights, or they cannot be downloaded into {folder}.")
    return Weights(path, repository, path.name)


def _complete(folder: Path, tokenizer: bool) -> bool:
    needed = ["config.json", "*.safetensors", *["tokenizer_config.json"] * tokenizer]
    return all(any(folder.glob(pattern)) for pattern in needed)


def read_state(path: Path) -> "dict[str, torch.Tensor]":
    """A checkpoint's tensors, out of the usual wrappers. Nothing but tensors is unpickled."""
    import pickle
    import zipfile

    import safetensors.torch
    import torch

    state: Any
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a whole checkpoint of plain tensors ({type(error).__name__}).") from error
    for wrapper in ("state_dict", "model_state", "model"):
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    if not isinstance(state, dict):
        raise InputError(f"{path} holds no named tensors.")
    return {str(key).removeprefix("module."): value for key, value in state.items() if isinstance(value, torch.Tensor)}


def fill(network: "torch.nn.Module", state: "dict[str, torch.Tensor]", path: Path) -> "torch.nn.Module":
    """Load every tensor that the network has. A gap would leave random weights, so it is an error."""
    own = network.state_dict()
    counters = {
        key: value.new_zeros((), device="cpu") for key, value in own.items() if key.endswith("num_batches_tracked")
    }
    state = counters | state
    wrong = [key for key, value in own.items() if key not in state or state[key].shape != value.shape]
    if wrong:
        raise InputError(f"{path} does not fit this network: {some(wrong, 3)} missing or of another shape.")
    network.load_state_dict({key: state[key].to(value.dtype) for key, value in own.items()}, assign=True)
    return network.eval()
