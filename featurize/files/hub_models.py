"""Models from the Hugging Face Hub. `huggingface_hub` downloads them, with the user's cache, token and mirror.

A model that is in a cache stays at its commit, and no request is sent for it: a newer commit would be another recipe.
"""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from featurize.errors import Error
from featurize.files.cache import VARIABLE, cache_folder, read_record
from featurize.files.downloads import (
    OFFLINE_ADVICE,
    Weights,
    WeightsUnavailable,
    cached_digest,
    cause_of,
    digest_record,
)
from featurize.files.model_folders import (
    CONFIG,
    file_names,
    has_preprocessor,
    index_files,
    lacking_file,
    matching,
    settings_files,
    tensor_files,
)

log = logging.getLogger(__name__)
DEFAULT_REVISION = "main"
COMMIT = re.compile(r"[0-9a-f]{40}")
SHA256 = re.compile(r"[0-9a-f]{64}")
NAME = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")  # of a repository or a revision; it becomes part of a path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def from_hub(
    repository: str, revision: str | None = None, tokenizer: bool = False, preprocessor: bool = True
) -> Weights:
    """A Hugging Face model, or the folder at an absolute path that is laid out like one.

    A download brings the tokenizer and the preprocessor too. Another program may have left them out of the cache, so
    say which are needed. Raises WeightsUnavailable.
    """
    if Path(repository).is_absolute():
        weights = Weights(Path(repository), repository)
    else:
        weights = cached_model(repository, revision, tokenizer, preprocessor) or _download_model(repository, revision)
    if lacking := lacking_file(weights.path, tokenizer):
        raise WeightsUnavailable(f"{repository} is not a whole model: it lacks {lacking}.")
    return weights


def cached_model(
    repository: str, revision: str | None = None, tokenizer: bool = False, preprocessor: bool = True
) -> Weights | None:
    """As `from_hub`, or None if no cache has a whole and intact copy. Sends no request."""
    for snapshot in _snapshots(repository, revision):
        if lacking_file(snapshot, tokenizer) or (preprocessor and not has_preprocessor(snapshot)):
            continue
        names = file_names(snapshot)
        if not any(_is_damaged(snapshot / name) for name in [*settings_files(names), *tensor_files(snapshot, names)]):
            return Weights(snapshot, repository, snapshot.name)
    return None


def published_config(repository: str, revision: str | None = None) -> Path:
    """A model's config.json, without its weights, so that a model of the wrong kind is refused before they come.

    Sends no request for a folder at an absolute path, or for a model that a cache has. Raises WeightsUnavailable.
    """
    if Path(repository).is_absolute():
        return from_hub(repository).path / CONFIG
    for snapshot in _snapshots(repository, revision):
        if (snapshot / CONFIG).is_file():
            return snapshot / CONFIG
    return _Download(repository, revision).files([CONFIG]) / CONFIG


def files_from_hub(repository: str, revision: str | None, marker: str, others: Sequence[str]) -> Path | None:
    """A folder with a repository's file `marker`, and those of the files `others` that it has.

    Returns None, and downloads nothing, for a repository without `marker`. Once a cache has these files, or has the
    repository as a model, no request is sent. Raises WeightsUnavailable.
    """
    damaged = None
    for snapshot in _snapshots(repository, revision):
        names = file_names(snapshot)
        if marker in names:
            if not any(_is_damaged(snapshot / name) for name in matching(names, [marker, *others])):
                return snapshot
            damaged = snapshot
        elif CONFIG in names:
            return None
    download = _Download(repository, revision, damaged)
    names = list(download.sizes())
    if marker not in names:
        return None
    return download.files([*matching(names, others), marker])  # the marker comes last, and so says that all are there


def _download_model(repository: str, revision: str | None) -> Weights:
    """The tensors come last, so a model that has them has all its other files too."""
    begun = next((snapshot for snapshot in _snapshots(repository, revision) if not lacking_file(snapshot)), None)
    download = _Download(repository, revision, begun)
    snapshot = download.files([CONFIG])
    sizes = download.sizes()
    download.files([*settings_files(sizes), *index_files(sizes)])
    tensors = tensor_files(snapshot, sizes)
    if size := sum(sizes.get(name, 0) for name in tensors if not _is_whole(snapshot / name)):
        from tqdm import tqdm

        shown_size = tqdm.format_sizeof(size, "B")
        log.info("%s needs a download of %s, which is kept in %s.", repository, shown_size, download.cache)
    download.files(tensors)
    return Weights(snapshot, repository, snapshot.name)


def _users_cache() -> Path:
    from huggingface_hub import constants

    return Path(os.environ.get("HF_HUB_CACHE") or constants.HF_HUB_CACHE).expanduser().absolute()


def _own_cache() -> Path:
    """Earlier releases kept all models here."""
    return cache_folder() / "huggingface"


def hub_cache() -> Path:
    """Where new downloads go. A user who has named our cache, and not the Hub's, gets all weights in one folder."""
    has_named_the_hubs = any(os.environ.get(name) for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME"))
    return _own_cache() if os.environ.get(VARIABLE) and not has_named_the_hubs else _users_cache()


def _snapshots(repository: str, revision: str | None) -> list[Path]:
    """The caches' folders for this revision. The client has a call for this, but its import would slow every start."""
    revision = revision or DEFAULT_REVISION
    for name in (repository, revision):
        if not NAME.fullmatch(name):
            raise WeightsUnavailable(
                f"{name!r} is no name on the Hugging Face Hub. For a model in a folder, give its path as `weights`."
            )
    snapshots = []
    for cache in (_own_cache(), _users_cache()):
        folder = cache / f"models--{repository.replace('/', '--')}"
        with contextlib.suppress(OSError, ValueError):
            commit = revision if COMMIT.fullmatch(revision) else (folder / "refs" / revision).read_text("ascii").strip()
            if COMMIT.fullmatch(commit) and (folder / "snapshots" / commit).is_dir():
                snapshots.append(folder / "snapshots" / commit)
    return snapshots


def _is_damaged(path: Path) -> bool:
    """The client names a large file's blob by its SHA-256, and never checks it again. Earlier releases left records."""
    published = path.readlink().name if path.is_symlink() else read_record(digest_record(path))
    return bool(published and SHA256.fullmatch(published)) and cached_digest(path) != published


def _is_whole(path: Path) -> bool:
    return path.is_file() and not _is_damaged(path)


class _Download:
    """Brings files of one commit: that of the `snapshot` which they are to join, or else that of the first file."""

    def __init__(self, repository: str, revision: str | None, snapshot: Path | None = None) -> None:
        from huggingface_hub import HfApi

        self.client: Any = HfApi(os.environ.get("HF_ENDPOINT", "").rstrip("/") or None)
        self.repository = repository
        self.revision = snapshot.name if snapshot else revision or DEFAULT_REVISION
        self.snapshot = snapshot
        self.cache = snapshot.parents[2] if snapshot else hub_cache()

    def sizes(self) -> dict[str, int]:
        """The repository's files, each with its size in bytes."""
        from huggingface_hub.errors import HfHubHTTPError

        def list_at(revision: str) -> dict[str, int]:
            entries = self.client.list_repo_tree(self.repository, revision=revision, recursive=True)
            return {entry.path: entry.size for entry in entries if hasattr(entry, "size")}

        with self._explained():
            try:
                return list_at(self.revision)
            except HfHubHTTPError as error:
                if not (COMMIT.fullmatch(self.revision) and error.response.status_code == 404):
                    raise
            return list_at(DEFAULT_REVISION)  # a mirror may list nothing else, and still serve the commit's files

    def files(self, names: Sequence[str]) -> Path:
        """Download those that are absent or damaged, in this order. Returns their folder."""
        for name in names:
            with self._explained():
                path = self._file(name)
                if _is_damaged(path):
                    log.warning("%s is damaged, and is downloaded again.", path)
                    path.unlink()  # most releases of the client replace a link's blob, and leave a plain file
                    path = self._file(name, force_download=True)
            if _is_damaged(path):
                raise WeightsUnavailable(f"The SHA-256 of {path} differs from the published one. Try again.")
            self.snapshot = path.parents[name.count("/")]
            self.revision = self.snapshot.name
        assert self.snapshot is not None
        return self.snapshot

    def _file(self, name: str, force_download: bool = False) -> Path:
        from featurize.files.progress_bar import ProgressBar

        options = {"revision": self.revision, "cache_dir": self.cache, "force_download": force_download}
        return Path(self.client.hf_hub_download(self.repository, name, tqdm_class=ProgressBar, **options))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from huggingface_hub import constants

        try:
            yield
        except Error:
            raise
        except Exception as error:  # the client raises the errors of whichever HTTP library it uses
            cause = "$HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else cause_of(error)
            raise WeightsUnavailable(
                f"Cannot download {self.client.endpoint}/{self.repository} ({cause})."
                " Check the name, and $HF_TOKEN for a private or gated model, and try again."
                f" Or get the model elsewhere and give its path as `weights`. {OFFLINE_ADVICE}"
                f" It belongs under {self.cache}."
            ) from error
