"""A store on S3-compatible storage, which has no rename but has conditional writes.

The first writer of an array's chunk wins, and the array becomes visible when its metadata follows. A writer
that finds a chunk of its own origin in place describes that chunk rather than its own, so a kill between the
two steps is mended by the next run, and two writers never mix their bytes.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from botocore.exceptions import BotoCoreError, ClientError

from featurize.errors import StorageError
from featurize.files.locations import filesystem
from featurize.store.backends.base import Describe, storage_errors
from featurize.store.record import CHUNK, METADATA

PART_BYTES = 16 << 20
RETRY_SECONDS = 30
Result = TypeVar("Result")


def _lost_race(error: OSError) -> bool:
    cause = error.__cause__
    return isinstance(cause, ClientError) and cause.response["ResponseMetadata"]["HTTPStatusCode"] in (409, 412)


class S3:
    def __init__(self, url: str) -> None:
        self.url, self.fs = url.rstrip("/"), filesystem(url)

    def retry(self, call: Callable[[], Result]) -> Result | None:
        """Ride out a short outage. Gives None for an absent key and for a condition that failed."""
        deadline = time.monotonic() + RETRY_SECONDS
        with storage_errors(self.url, BotoCoreError, ClientError):
            while True:
                try:
                    return call()
                except FileNotFoundError as error:
                    if "bucket" in str(error).lower().replace(self.url[5:].lower(), ""):
                        raise
                    return None
                except (OSError, BotoCoreError) as error:
                    if isinstance(error, OSError) and _lost_race(error):
                        return None
                    final = isinstance(error, PermissionError) or "Credentials" in type(error).__name__
                    if final or time.monotonic() > deadline:
                        raise
                    time.sleep(1)

    def call(self, method: str, key: str, **arguments: Any) -> Any:
        bucket, path, _ = self.fs.split_path(f"{self.url}/{key}")
        return self.retry(lambda: self.fs.call_s3(method, Bucket=bucket, Key=path, **arguments))

    def get(self, key: str) -> bytes | None:
        return self.retry(lambda: self.fs.cat_file(f"{self.url}/{key}"))

    def ranges(self, key: str, starts: Sequence[int], size: int) -> Iterator[bytes]:
        path, together = f"{self.url}/{key}", max(1, min(64, PART_BYTES // size))
        for first in range(0, len(starts), together):
            some = list(starts[first : first + together])
            ends = [start + size for start in some]
            found = self.retry(lambda: self.fs.cat_ranges([path] * len(some), some, ends, on_error="raise"))  # noqa: B023
            if found is None or not all(isinstance(piece, bytes) for piece in found):
                raise FileNotFoundError(path)
            yield from found

    def list(self, prefix: str) -> list[str]:
        found = self.retry(lambda: self.fs.ls(f"{self.url}/{prefix}", detail=False)) or []
        return sorted({path.rstrip("/").rpartition("/")[2] for path in found})

    def _files(self, prefix: str) -> Sequence[str]:
        return self.retry(lambda: self.fs.find(f"{self.url}/{prefix}")) or []

    def arrays(self, feature: str) -> set[str]:
        base = f"{self.url}/{feature}/".removeprefix("s3://")
        keys = (path.removeprefix(base).partition("/") for path in self._files(feature))
        return {name for name, _, file in keys if file == METADATA}

    def put(self, key: str, data: bytes) -> None:
        self.call("put_object", key, Body=data)

    def create_group(self, name: str, metadata: bytes) -> None:
        self.call("put_object", f"{name}/{METADATA}", Body=metadata, IfNoneMatch="*")

    def draft(self, prefix: str, origin: str, outdated: Callable[[], bool]) -> "S3Draft":
        return S3Draft(self, prefix, origin)

    def remove(self, prefix: str) -> None:
        # Records go before their chunks, and a feature's recipe after all of its records.
        files = self._files(prefix)
        records = sorted((path for path in files if path.endswith(METADATA)), key=lambda path: -path.count("/"))
        for batch in (records[:-1], records[-1:], [path for path in files if not path.endswith(METADATA)]):
            if batch:
                self.retry(lambda: self.fs.rm(batch))  # noqa: B023

    def sweep(self) -> None:
        bucket, prefix, _ = self.fs.split_path(self.url)
        with contextlib.suppress(OSError):  # listing uploads is a right of its own, which many users lack
            found = self.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=f"{prefix}/")
            for upload in found.get("Uploads", []):
                if upload.get("Initiated", datetime.now(UTC)) < datetime.now(UTC) - timedelta(days=1):
                    self.fs.call_s3(
                        "abort_multipart_upload", Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )


class S3Draft:
    def __init__(self, s3: S3, prefix: str, origin: str) -> None:
        self.s3, self.origin = s3, origin
        self.chunk, self.metadata = f"{prefix}/{CHUNK}", f"{prefix}/{METADATA}"
        self.buffer = bytearray()
        self.upload: str | None = None
        self.parts: list[dict[str, Any]] = []

    def write(self, data: bytes) -> None:
        self.buffer += data
        if len(self.buffer) >= PART_BYTES:
            self._send_part()

    def _send_part(self) -> None:
        if self.upload is None:
            started = self.s3.call("create_multipart_upload", self.chunk, Metadata={"origin": self.origin})
            self.upload = started["UploadId"]
        number = len(self.parts) + 1
        sent = self.s3.call("upload_part", self.chunk, UploadId=self.upload, PartNumber=number, Body=bytes(self.buffer))
        if sent is None:
            raise StorageError(f"{self.s3.url} has lost the upload of {self.chunk}. Run the command again.")
        self.parts.append({"PartNumber": number, "ETag": sent["ETag"]})
        self.buffer.clear()

    def _send(self, condition: dict[str, str]) -> bool:
        if self.upload is None:
            method, arguments = "put_object", {"Body": bytes(self.buffer), "Metadata": {"origin": self.origin}}
            return self.s3.call(method, self.chunk, **arguments, **condition) is not None
        if self.buffer:
            self._send_part()
        parts = {"UploadId": self.upload, "MultipartUpload": {"Parts": self.parts}}
        return self.s3.call("complete_multipart_upload", self.chunk, **parts, **condition) is not None

    def publish(self, describe: Describe) -> None:
        for _ in range(5):
            there = self.s3.call("head_object", self.chunk)
            if there and {k.lower(): v for k, v in there["Metadata"].items()}.get("origin") == self.origin:
                self.discard()
                theirs = self.s3.ranges(self.chunk, range(0, there["ContentLength"], PART_BYTES), PART_BYTES)
                self.s3.put(self.metadata, describe(theirs))
                return
            if there:
                self.s3.call("delete_object", self.metadata)
            if self._send({"IfMatch": there["ETag"]} if there else {"IfNoneMatch": "*"}):
                self.s3.put(self.metadata, describe(None))
                return
        raise StorageError(f"{self.s3.url} keeps refusing {self.chunk}. It must support conditional writes.")

    def discard(self) -> None:
        if self.upload is not None:
            self.s3.call("abort_multipart_upload", self.chunk, UploadId=self.upload)
            self.upload = None
