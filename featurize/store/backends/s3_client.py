"""Requests to an S3 server, tried again through a short outage."""

import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from botocore.exceptions import BotoCoreError, ClientError

from featurize.errors import StorageError
from featurize.files.locations import filesystem
from featurize.store.backends.base import storage_errors
from featurize.store.names import PRIVATE

RETRY_SECONDS = 30
PAUSE_SECONDS = 1
BAD_REQUEST = 400
CONFLICT = 409  # another request for the same key was under way
PRECONDITION_FAILED = 412
NOT_IMPLEMENTED = 501
PROBES = {"If-None-Match": {"IfNoneMatch": "*"}, "If-Match": {"IfMatch": '"00000000000000000000000000000000"'}}
PROBE_FOLDER = f"{PRIVATE}/probes"
Result = TypeVar("Result")
# If a forked process let go of its parent's file system, that would close connections which the parent still uses.
_kept_alive: dict[int, Any] = {}


class S3Client:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._may_write = False

    @property
    def files(self) -> Any:
        """The s3fs file system. It is asked for each time, because a forked process needs one of its own."""
        files = filesystem(self.url)
        _kept_alive[id(files)] = files
        return files

    def path(self, key: str) -> str:
        return f"{self.url}/{key}".removeprefix("s3://").rstrip("/")

    def retry(self, request: Callable[[], Result], refusals: tuple[int, ...] = ()) -> Result | None:
        """Gives None for an absent key, and for an HTTP status among `refusals`. Raises StorageError in the end."""
        deadline = time.monotonic() + RETRY_SECONDS
        with storage_errors(self.url, BotoCoreError, ClientError):
            while True:
                try:
                    return request()
                except FileNotFoundError as error:
                    if self._lacks_bucket(error):
                        raise
                    return None
                except (OSError, BotoCoreError) as error:
                    if _status_of(error) in refusals:
                        return None
                    is_final = isinstance(error, PermissionError) or "Credentials" in type(error).__name__
                    if is_final or time.monotonic() > deadline:
                        raise
                    time.sleep(PAUSE_SECONDS)

    def call(self, method: str, key: str, refusals: tuple[int, ...] = (PRECONDITION_FAILED,), **arguments: Any) -> Any:
        """One of boto's methods, on one key."""
        bucket, _, path = self.path(key).partition("/")
        return self.retry(lambda: self.files.call_s3(method, Bucket=bucket, Key=path, **arguments), refusals)

    def check_conditional_writes(self) -> None:
        """Raise StorageError for a server on which two writers could mix their bytes. It is asked only once.

        Some servers take a write on the condition that its key is absent, or unchanged, and ignore the condition.
        """
        if self._may_write:
            return
        key = f"{PROBE_FOLDER}/{uuid.uuid4().hex}"
        self.call("put_object", key, Body=b"first")
        try:
            for name, condition in PROBES.items():
                if not self._refuses(key, condition):
                    raise StorageError(
                        f"Cannot write the store {self.url}: its server does not honour {name}, so two writers could"
                        " damage each other's rows. Write the store to a folder, and upload that. Reading is safe."
                    )
        finally:
            self.call("delete_object", key)
        self._may_write = True

    def _refuses(self, key: str, condition: dict[str, str]) -> bool:
        """Whether a write on a false condition fails for that reason."""
        bucket, _, path = self.path(key).partition("/")

        def write() -> bool:
            try:
                self.files.call_s3("put_object", Bucket=bucket, Key=path, Body=b"second", **condition)
            except OSError as error:
                if _status_of(error) not in (PRECONDITION_FAILED, BAD_REQUEST, NOT_IMPLEMENTED):
                    raise
                return _status_of(error) == PRECONDITION_FAILED
            return False

        return bool(self.retry(write))

    def _lacks_bucket(self, error: FileNotFoundError) -> bool:
        cause = error.__cause__
        if isinstance(cause, ClientError):
            return bool(cause.response["Error"].get("Code") == "NoSuchBucket")
        return False


def _status_of(error: Exception) -> int | None:
    cause = error.__cause__
    return cause.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(cause, ClientError) else None
