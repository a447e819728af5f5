"""A network's weights on this machine, and their download from a URL."""

import contextlib
import hashlib
import logging
import os
import re
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from featurize.errors import InputError, first_line
from featurize.files import model_folders
from featurize.files.atomic import replacing
from featurize.files.cache import VARIABLE, cache_folder, file_digest, key_of, read_record, write_record
from featurize.files.locations import WEB_SCHEMES, is_url, open_location
from featurize.recipe import Recipe
from featurize.redaction import without_secrets

log = logging.getLogger(__name__)
OFFLINE_ADVICE = f"Or run `featurize fetch` on a machine with a network and share its cache folder (${VARIABLE})."
OWNER_ONLY = 0o600
TIMEOUT_SECONDS = 20.0  # without a new byte
RETRIES = 2
BLOCK_BYTES = 1 << 20
LOCK_SECONDS = 24 * 3600  # the process that holds the lock gives up by itself when nothing arrives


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
        return self._digest_of(model_folders.digested_files(self.path))

    def _digest_of(self, names: list[str]) -> str:
        digests = [file_digest(self.path / name) for name in names]
        return hashlib.sha256("".join(digests).encode()).hexdigest()

    @property
    def tensor_files(self) -> list[Path]:
        """The files that hold the tensors which are loaded."""
        if self.path.is_file():
            return [self.path]
        names = model_folders.tensor_files(self.path, model_folders.file_names(self.path))
        return [self.path / name for name in names]

    def matches(self, recipe: Recipe) -> bool:
        """Whether the recipe's rows were computed with these weights.

        An old recipe's digest covers files that are not loaded. Where those were not downloaded, the commit tells.
        """
        if recipe.weights == self.digest:
            return True
        if self.path.is_file():
            return False
        if self.commit and self.commit == recipe.notes.get("revision"):
            return True
        return recipe.weights == self._digest_of(model_folders.formerly_digested_files(self.path))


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
    shown = without_secrets(location)
    advice = f"Get it elsewhere and save it as {path}."
    if path.exists():
        advice = f"Its copy in the cache is damaged. {advice}"
    if sha256 is None and digest_record(path).exists():
        advice += f" If that is to differ from the first copy there, delete {digest_record(path)}."
    try:
        _download(location, path, sha256)
    except (OSError, ValueError, InputError) as error:  # the errors of requests are OSErrors, and may quote a secret
        raise WeightsUnavailable(f"Cannot download {shown} ({cause_of(error)}). {advice} {OFFLINE_ADVICE}") from None
    return Weights(path, shown)


def cached_file(url: str, sha256: str | None = None) -> Weights | None:
    """The cache's copy of a URL, or None if it has no intact one. Sends no request."""
    path = place_in_cache(url)
    return Weights(path, without_secrets(url)) if _is_intact(path, sha256) else None


def cached_under_any_signature(url: str, sha256: str) -> Path | None:
    """The cache's file of this URL's name and this digest. A recipe has the URL without the secret that fetched it."""
    own = place_in_cache(url)
    copies = own.parent.parent.glob(f"*/{own.name}")
    return next((path for path in copies if read_record(digest_record(path)) == sha256), None)


def place_in_cache(url: str) -> Path:
    """Where the download of this URL is kept."""
    last_part = urlsplit(url).path.rpartition("/")[2]
    name = re.sub(r"[^\w.-]", "_", last_part).lstrip(".")
    return cache_folder() / "weights" / key_of(url)[:8] / (name or "weights")


def digest_record(path: Path) -> Path:
    """Holds the SHA-256 that a download had when it came."""
    return path.with_name(f".{path.name}.sha256")


def cached_digest(path: Path) -> str:
    """The SHA-256 of a file in a cache. Raises WeightsUnavailable if it cannot be read."""
    try:
        return file_digest(path)
    except OSError as error:
        raise WeightsUnavailable(
            f"Cannot read {path} ({error.strerror}). Have its owner make it readable, or set ${VARIABLE}."
        ) from error


def _is_intact(path: Path, sha256: str | None) -> bool:
    """Whether a cached file is there and has this SHA-256, or without one, the SHA-256 that it first had."""
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises for a folder that may not be entered)
        return False
    first_digest = read_record(digest_record(path))
    if not cached_digest(path).startswith(sha256 or first_digest or ""):
        return False
    if first_digest is None:  # the user has saved it here
        with contextlib.suppress(OSError):  # the cache may be read-only
            _adopt(path)
    return True


def _adopt(path: Path) -> None:
    """Note a file's digest. A download is for its owner's eyes only, where the record has the umask's mode."""
    write_record(digest_record(path), file_digest(path))
    if stat.S_IMODE(path.stat().st_mode) == OWNER_ONLY:
        shutil.copymode(digest_record(path), path)


def _download(url: str, path: Path, sha256: str | None) -> None:
    """Of several processes that ask at once, one downloads the file."""
    import pooch  # a run with a full cache needs no HTTP library

    from featurize.files.locks import locked

    def download_and_check(source: str, draft: str, _: object) -> None:
        _copy(source, draft)
        if sha256 and not pooch.file_hash(draft).startswith(sha256):
            raise InputError("its SHA-256 differs from the published one")

    pooch.get_logger().setLevel(logging.WARNING)  # it would show the URL with its secrets
    with locked(path.with_name(f".{path.name}.lock"), LOCK_SECONDS):
        if _is_intact(path, sha256):
            return
        log.info("Downloading %s", without_secrets(url))
        with replacing(path) as draft:  # what is there may be the user's own, and stays if the download fails
            files = pooch.Pooch(draft.parent, "", {draft.name: None}, {draft.name: url}, retry_if_failed=RETRIES)
            files.fetch(draft.name, downloader=download_and_check)
        _adopt(path)


def _copy(url: str, path: str) -> None:
    import pooch

    from featurize.files.progress_bar import ProgressBar

    if not url.lower().startswith(WEB_SCHEMES):
        with open_location(url) as source, Path(path).open("wb") as target:
            shutil.copyfileobj(source, target, BLOCK_BYTES)
        return
    # The Hub's client trusts $SSL_CERT_FILE, so one variable does for all downloads.
    authorities = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or True
    options = {"timeout": TIMEOUT_SECONDS, "verify": authorities, "hooks": {"response": _refuse_web_page}}
    with ProgressBar(desc="Downloading", total=1, unit="B", unit_scale=True) as bar:  # pooch sets the total
        pooch.HTTPDownloader(bar, BLOCK_BYTES, **options)(url, path, None)


def _refuse_web_page(response: Any, **_: object) -> None:
    """A page that asks for a login, or that only shows the file, would be kept as the weights."""
    if response.status_code == 200 and response.headers.get("Content-Type", "").startswith("text/html"):
        raise InputError("the server sent a web page")


def cause_of(error: BaseException) -> str:
    """Why a download failed, in a few words. The HTTP libraries' own messages quote the request, with its secrets."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is not None:
        return f"HTTP status {status}"
    if "Timeout" in type(error).__name__:
        return "the server does not answer"
    if isinstance(error, OSError) and isinstance(error.strerror, str):
        return error.strerror
    if isinstance(error, InputError) or type(error) is OSError:
        return first_line(error)
    deeper = error.__cause__ or error.__context__
    return cause_of(deeper) if deeper else type(error).__name__
