"""Copy one URL to one file, with retries and a progress bar, and give up soon if nothing arrives."""

import contextlib
import errno
import functools
import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

import requests
from tqdm import tqdm

from featurize.errors import Error
from featurize.files.locations import open_location
from featurize.redaction import hide_secrets

log = logging.getLogger(__name__)
Result = TypeVar("Result")

# A network has at most two sources, so a command learns within a minute that neither works.
PATIENCE_SECONDS = 20.0  # without a new byte, over all attempts
ANSWER_SECONDS = 10.0  # for one attempt
PAUSE_SECONDS = 0.5  # before the first retry; it doubles with each
MAX_ATTEMPTS = 4  # in a row without a new byte
SYNC_SECONDS = 3.0  # between two flushes of a download to its disk
CANNOT_SYNC = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}  # some file systems always say so
BLOCK_BYTES = 1 << 14
PASSING_STATUSES = {408, 429, 500, 502, 503, 504}


class TransferError(Error):
    """A source does not give its file. The message is the cause alone, to be quoted in a longer one."""


class Patience:
    """Decides whether to try again. Each sign of progress renews it. `extra_seconds` count until the first."""

    def __init__(self, extra_seconds: float = 0) -> None:
        self.renew()
        self.source_has_worked = False
        self.deadline += extra_seconds
        self.longest_answer += extra_seconds

    def renew(self) -> None:
        """Note that something has arrived."""
        self.deadline = time.monotonic() + PATIENCE_SECONDS
        self.longest_answer = ANSWER_SECONDS
        self.failures = 0
        self.source_has_worked = True

    @property
    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    @property
    def answer_seconds(self) -> float:
        """How long the next attempt may wait. One that begins late still gets a short try."""
        return min(self.longest_answer, max(self.seconds_left, ANSWER_SECONDS / 5))

    def retry(self, attempt: Callable[[], Result]) -> Result:
        """The result of the first attempt that works. Raises TransferError when another would be of no use."""
        while True:
            try:
                return attempt()
            except TransferError:
                raise
            except Exception as error:  # the Hub's client raises the errors of whichever HTTP library it uses
                status = getattr(getattr(error, "response", None), "status_code", None)
                pause = PAUSE_SECONDS * 2**self.failures
                self.failures += 1
                is_final = status is not None and status not in PASSING_STATUSES
                # While the network is down each attempt fails at once, so there only the time counts.
                is_outage = self.source_has_worked and isinstance(error, requests.ConnectionError)
                is_tried_enough = self.failures >= MAX_ATTEMPTS and not is_outage
                if is_final or is_tried_enough or pause >= self.seconds_left:
                    raise TransferError(_cause(error, status)) from error
                log.debug("Trying again after: %s", hide_secrets(str(error)))
                time.sleep(pause)

    def ask(self, request: Callable[[float], Result]) -> Result:
        """`request(timeout)`, or TimeoutError if it takes longer than one attempt may.

        A socket's timeout does not bound a request: it leaves out the name lookup, and starts anew for each of a
        host's addresses and for each byte. So the request runs in a thread that can be left behind.
        """
        seconds = self.answer_seconds
        answer: Future[Result] = Future()

        def run() -> None:
            try:
                answer.set_result(request(self.longest_answer))
            except Exception as error:  # noqa: BLE001  (raised again in the caller's thread)
                answer.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return answer.result(seconds)


def _cause(error: Exception, status: int | None) -> str:
    if status is not None:
        return f"HTTP status {status}"
    if "Timeout" in type(error).__name__:
        return "the server does not answer"
    if type(error) is OSError and error.strerror:
        return error.strerror
    return type(error).__name__


@dataclass
class _Stream:
    """An open source. `blocks` begin at byte `start` of a file of `size` bytes."""

    blocks: Iterator[bytes]
    start: int = 0
    size: int | None = None


class _Transfer:
    """A download in progress, which goes on from where its last attempt broke off."""

    def __init__(self, url: str, headers: Mapping[str, str], file: IO[bytes], bar: tqdm, patience: Patience) -> None:
        self.url = url
        self.headers = headers
        self.file = file
        self.bar = bar
        self.patience = patience
        self.digest = hashlib.sha256()
        self.etag: str | None = None
        self.furthest = 0
        self.synced_at = time.monotonic()

    def attempt(self) -> str:
        is_http = self.url.lower().startswith(("http://", "https://"))
        with self._open_http() if is_http else self._open_other() as stream:
            if stream.start == 0:
                self._start_over(stream.size)
            for block in stream.blocks:
                self._append(block)
        return self.digest.hexdigest()

    def _start_over(self, size: int | None) -> None:
        self.file.seek(0)
        self.file.truncate()
        self.digest = hashlib.sha256()
        self.bar.reset(size)

    def _append(self, block: bytes) -> None:
        try:
            self.file.write(block)
            self._sync_if_due()
        except OSError as error:  # a full disk, which no retry mends
            raise TransferError(error.strerror) from error
        self.digest.update(block)
        self.bar.update(len(block))
        if self.file.tell() > self.furthest:
            self.furthest = self.file.tell()
            self.patience.renew()

    def _sync_if_due(self) -> None:
        """Other machines that share the cache wait only while the file grows, and NFS holds writes back."""
        if time.monotonic() - self.synced_at < SYNC_SECONDS:
            return
        self.file.flush()
        try:
            os.fsync(self.file.fileno())
        except OSError as error:
            if error.errno not in CANNOT_SYNC:
                raise
        self.synced_at = time.monotonic()

    @contextlib.contextmanager
    def _open_http(self) -> Iterator[_Stream]:
        received = self.file.tell()
        headers = {**self.headers, "Accept-Encoding": "identity"}
        if received and self.etag:
            headers["Range"] = f"bytes={received}-"
            headers["If-Range"] = self.etag

        def request(timeout: float) -> requests.Response:
            return requests.get(self.url, headers=headers, stream=True, timeout=timeout)

        with self.patience.ask(request) as response:
            response.raise_for_status()
            blocks = response.iter_content(BLOCK_BYTES)
            if response.status_code == requests.codes.partial_content:
                yield _Stream(blocks, received)
                return
            if response.headers.get("Content-Type", "").startswith("text/html"):
                raise TransferError("the server sent a web page")
            self.etag = response.headers.get("ETag")
            yield _Stream(blocks, size=int(response.headers.get("Content-Length", 0)) or None)

    @contextlib.contextmanager
    def _open_other(self) -> Iterator[_Stream]:
        with contextlib.ExitStack() as stack:
            source = self.patience.ask(lambda timeout: stack.enter_context(open_location(self.url)))
            yield _Stream(iter(functools.partial(source.read, BLOCK_BYTES), b""))


def transfer(url: str, path: Path, label: str, headers: Mapping[str, str], patience: Patience) -> str:
    """Write what is at `url` to the new file `path`, and return its SHA-256. `label` names the progress bar.

    Raises TransferError if the source fails, and OSError if the file cannot be made.
    """
    with path.open("xb") as file, tqdm(desc=label, unit="B", unit_scale=True, disable=None, leave=False) as bar:
        return patience.retry(_Transfer(url, headers, file, bar, patience).attempt)
