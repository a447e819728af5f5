"""Find, download and identify a network's weights."""

import contextlib
import fnmatch
import hashlib
import logging
import os
import re
import shutil
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from featurize.errors import InputError
from featurize.files.cache import VARIABLE, cache_folder, file_digest, key_of, read_record, write_record
from featurize.files.locations import is_url
from featurize.redaction import without_secrets

if TYPE_CHECKING:
    from featurize.files.transfer import Patience

log = logging.getLogger(__name__)
PREPROCESSOR = "preprocessor_config.json"
MODEL_FILES = ("config.json", PREPROCESSOR, "*.safetensors", "*.safetensors.index.json")
OTHER_PREPROCESSORS = ("video_preprocessor_config.json", "processor_config.json")
SAFETENSORS_ENTRIES = ("model.safetensors", "model.safetensors.index.json")
PICKLED_FILES = ("pytorch_model.bin", "pytorch_model-*-of-*.bin", "pytorch_model.bin.index.json")
OFFLINE_ADVICE = f"Or run `featurize fetch` on a machine with a network and share its cache folder (${VARIABLE})."
OWNER_ONLY = 0o600


class WeightsUnavailable(InputError):
    """A network's weights are not on this machine, and cannot be downloaded."""


@dataclass(frozen=True)
class Weights:
    """A file or a model's folder on this machine, where it came from, and its commit on the Hugging Face Hub."""

    path: Path
    origin: str
    commit: str | None = None

    @property
    def digest(self) -> str:
        """The file's SHA-256. For a folder, the SHA-256 of those of its weights and configuration."""
        if self.path.is_file():
            return file_digest(self.path)
        names = model_files(path.name for path in self.path.iterdir())
        digests = [file_digest(self.path / name) for name in names]
        return hashlib.sha256("".join(digests).encode()).hexdigest()


def matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The names that fit one of these shell patterns, sorted."""
    names = list(names)
    return sorted({name for pattern in patterns for name in fnmatch.filter(names, pattern)})


def model_files(names: Iterable[str]) -> list[str]:
    """Which of a model's files decide its rows. Other formats count only where the usual one is absent."""
    names = list(names)
    patterns = list(MODEL_FILES)
    if not matching(names, SAFETENSORS_ENTRIES):
        patterns += PICKLED_FILES
    if PREPROCESSOR not in names:
        patterns += OTHER_PREPROCESSORS
    return matching(names, patterns)


def from_file(location: str, sha256: str | None = None) -> Weights:
    """The weights at a path, or at a URL by way of the cache. `sha256`, for a URL, may be the first digits alone.

    Raises WeightsUnavailable.
    """
    if not is_url(location):
        if not Path(location).is_file():
            raise WeightsUnavailable(f"There is no weights file at {location}.")
        return Weights(Path(location), location)
    if cached := cached_file(location, sha256):
        return cached
    path = place_in_cache(location)
    log.info("Downloading %s", without_secrets(location))
    try:
        download(location, path, sha256)
    except InputError as error:
        advice = f"Get it elsewhere and save it as {path}."
        record = _beside(path, "sha256")
        if sha256 is None and record.exists():
            advice += f" If that is to differ from the first copy there, delete {record}."
        raise WeightsUnavailable(f"{error} {advice} {OFFLINE_ADVICE}") from None
    return Weights(path, without_secrets(location))


def cached_file(url: str, sha256: str | None = None) -> Weights | None:
    """The cache's copy of a URL, or None if it has no intact one. Sends no request."""
    path = place_in_cache(url)
    return Weights(path, without_secrets(url)) if is_intact(path, sha256) else None


def cached_under_any_signature(url: str, sha256: str) -> Path | None:
    """The cache's file of this URL's name and this digest. A recipe has the URL without the secret that fetched it."""
    own = place_in_cache(url)
    copies = own.parent.parent.glob(f"*/{own.name}")
    return next((path for path in copies if read_record(_beside(path, "sha256")) == sha256), None)


def place_in_cache(url: str) -> Path:
    """Where the download of this URL is kept."""
    last_part = urlsplit(url).path.rpartition("/")[2]
    name = re.sub(r"[^\w.-]", "_", last_part).lstrip(".")
    return cache_folder() / "weights" / key_of(url)[:8] / (name or "weights")


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def is_intact(path: Path, sha256: str | None = None) -> bool:
    """Whether a cached file is there and has this SHA-256, or without one, the SHA-256 that it first had.

    Raises WeightsUnavailable if it cannot be read.
    """
    try:
        if not path.is_file():
            return False
        digest = file_digest(path)
    except OSError as error:
        raise WeightsUnavailable(
            f"Cannot read {path} ({error.strerror}). Have its owner make it readable, or use another --cache."
        ) from error
    first_digest = read_record(_beside(path, "sha256"))
    if not digest.startswith(sha256 or first_digest or ""):
        return False
    if first_digest is None:
        with contextlib.suppress(OSError):  # the cache may be read-only
            _adopt(path, digest)
    return True


def _adopt(path: Path, digest: str) -> None:
    """Take in a file that the user saved here, or that an earlier version downloaded for its owner's eyes only."""
    record = _beside(path, "sha256")
    write_record(record, digest)
    if stat.S_IMODE(path.stat().st_mode) == OWNER_ONLY:
        shutil.copymode(record, path)  # a new file has the mode that the umask allows


def download(
    url: str, path: Path, sha256: str | None = None, headers: Mapping[str, str] | None = None, extra_seconds: float = 0
) -> None:
    """Put an intact copy of `url` at `path`. Of several processes that ask at once, one downloads it.

    The first byte may take `extra_seconds` longer than others. Raises WeightsUnavailable, which names the URL and the
    cause.
    """
    from featurize.files.transfer import Patience, TransferError  # a run with a full cache needs no HTTP library

    patience = Patience(extra_seconds)
    shown = without_secrets(url)
    cause = "Its copy in the cache is damaged. " if path.exists() else ""
    try:
        with contextlib.ExitStack() as stack:
            _wait_for_turn(stack, path, sha256, patience)
            if not is_intact(path, sha256):
                _replace(url, path, sha256, headers or {}, patience)
    except TransferError as error:
        raise WeightsUnavailable(f"Cannot download {shown} ({error}). {cause}".strip()) from None
    except OSError as error:
        raise WeightsUnavailable(f"Cannot save {shown} in {path.parent} ({error.strerror}). {cause}".strip()) from error


def _wait_for_turn(stack: contextlib.ExitStack, path: Path, sha256: str | None, patience: "Patience") -> None:
    """Take the file's lock until `stack` closes, unless another process brings the file first.

    Waits for as long as that process's download grows.
    """
    from featurize.files.locks import LockTimeout, locked
    from featurize.files.transfer import TransferError

    size = _partial_size(path)
    while True:
        try:
            stack.enter_context(locked(_beside(path, "lock"), patience.answer_seconds))
            return
        except LockTimeout:
            if is_intact(path, sha256):  # the lock is passing along the others that waited, and each reads the file
                return
            size_before = size
            size = _partial_size(path)
            if size > size_before:
                patience.renew()
            elif not patience.seconds_left:
                raise TransferError("another process is downloading it, and gets nothing") from None


def _partial_size(path: Path) -> int:
    try:
        # NFS asks its server when a file is opened. A plain `stat` may repeat an answer that is a minute old.
        with _beside(path, "partial").open("rb") as file:
            return os.fstat(file.fileno()).st_size
    except OSError:
        return 0


def _replace(url: str, path: Path, sha256: str | None, headers: Mapping[str, str], patience: "Patience") -> None:
    from featurize.files.transfer import TransferError, transfer

    if path.exists():
        log.warning("%s is damaged, and is downloaded again.", path)
    partial = _beside(path, "partial")
    partial.unlink(missing_ok=True)  # left by a killed process
    try:
        digest = transfer(url, partial, path.name, headers, patience)
        if sha256 and not digest.startswith(sha256):
            raise TransferError("its SHA-256 differs from the published one")
        write_record(_beside(path, "sha256"), digest)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
