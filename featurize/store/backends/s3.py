"""A store on S3-compatible storage, which has no rename but has conditional writes.

The first writer of an array's chunk wins, and the array becomes visible when its metadata follows. A writer
that finds a chunk of its own origin in place describes that chunk rather than its own. So a kill between the
two steps is mended by the next run, and two writers never mix their bytes.
"""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from featurize.errors import StorageError
from featurize.store.backends.base import DescribeOther, Destination, storage_errors
from featurize.store.backends.s3_client import S3Client
from featurize.store.backends.s3_upload import PART_BYTES, Upload
from featurize.store.names import METADATA

MAX_GAP_BYTES = 8 << 20  # up to here, to read through a gap is about as quick as to send another request
MAX_REQUEST_BYTES = 256 << 20
PUBLISH_ATTEMPTS = 5
REMOVALS_AT_ONCE = 32
ABANDONED_AFTER = timedelta(days=1)


class S3:
    is_remote = True

    def __init__(self, url: str) -> None:
        self.client = S3Client(url)

    def get(self, key: str) -> bytes | None:
        return self._read(key, {})

    def _read(self, key: str, byte_range: dict[str, str]) -> bytes | None:
        """In one request. s3fs's own reads may ask for the size first."""
        from fsspec.asyn import sync

        files = self.client.files
        bucket, _, path = self.client.path(key).partition("/")

        async def request() -> bytes:
            try:
                response = await files._call_s3("get_object", Bucket=bucket, Key=path, **byte_range)
            except OSError as error:
                if "InvalidRange" in str(error.__cause__):  # the file ends before the range
                    return b""
                raise
            async with response["Body"]:
                return bytes(await response["Body"].read())

        return self.client.retry(lambda: sync(files.loop, request))

    def ranges(self, key: str, starts: Sequence[int], size: int) -> Iterator[bytes]:
        for group in _read_together(starts, size):
            first = group[0]
            data = self._read(key, {"Range": f"bytes={first}-{group[-1] + size - 1}"})
            if data is None:
                raise FileNotFoundError(self.client.path(key))
            for start in group:
                yield data[start - first : start - first + size]

    def list(self, prefix: str) -> list[str]:
        folder = self.client.path(prefix)
        found = self.client.retry(lambda: self.client.files.ls(folder, detail=False)) or []
        paths = {path.rstrip("/") for path in found}
        # A web console marks a new "folder" with an empty object, which is listed as if it lay within itself.
        return sorted(path.rpartition("/")[2] for path in paths - {folder})

    def _first_page(self, prefix: str) -> dict[str, Any]:
        """Of the listing of a folder: up to 1,000 of its files and folders."""
        bucket, _, folder = self.client.path(prefix).partition("/")
        request = {"Bucket": bucket, "Prefix": f"{folder}/", "Delimiter": "/"}
        return self.client.retry(lambda: self.client.files.call_s3("list_objects_v2", **request)) or {}

    def few_names(self, prefix: str) -> set[str] | None:
        page = self._first_page(prefix)
        paths = [file["Key"] for file in page.get("Contents", [])]
        paths += [folder["Prefix"].rstrip("/") for folder in page.get("CommonPrefixes", [])]
        return None if page.get("IsTruncated") else {path.rpartition("/")[2] for path in paths}

    def _files_under(self, prefix: str) -> Sequence[str]:
        return self.client.retry(lambda: self.client.files.find(self.client.path(prefix))) or []

    def arrays(self, feature: str) -> set[str]:
        return set(self.versions(feature))

    def versions(self, feature: str) -> dict[str, str]:
        folder = self.client.path(feature)
        found = self.client.retry(lambda: self.client.files.find(folder, detail=True)) or {}
        versions = {}
        for path, details in found.items():
            name, _, file = path.removeprefix(f"{folder}/").partition("/")
            if file == METADATA:
                versions[name] = _version_of(details)
        return versions

    def listing_version(self, prefix: str) -> str | None:
        return None

    def put(self, key: str, data: bytes) -> None:
        self.client.check_conditional_writes()
        self.client.call("put_object", key, Body=data)

    def mark(self, folder: str, array: str) -> None:
        self.put(f"{folder}/{array.replace('/', '@')}", b"")

    def marked(self, folder: str) -> set[str]:
        return {name.replace("@", "/") for name in self.list(folder)}

    def move(self, array: str, target: str) -> None:
        self.client.check_conditional_writes()
        if self.get(f"{target}/{METADATA}") is not None:
            return
        for name in sorted(self.list(array), key=lambda name: name == METADATA):  # the record last, as in a commit
            paths = self.client.path(f"{array}/{name}"), self.client.path(f"{target}/{name}")
            self.client.retry(functools.partial(self.client.files.cp_file, *paths))
        self.remove(array)

    def create_group(self, feature: str, feature_key: str, metadata: bytes) -> None:
        self.client.check_conditional_writes()
        self.client.call("put_object", f"{feature}/{METADATA}", Body=metadata, IfNoneMatch="*")

    def draft(self, destination: Destination) -> "S3Draft":
        self.client.check_conditional_writes()
        return S3Draft(self, destination)

    @contextlib.contextmanager
    def draft_folder(self) -> Iterator[Path]:
        where = f"{self.client.url}, by way of {tempfile.gettempdir()}"
        with storage_errors(where), tempfile.TemporaryDirectory() as folder:
            yield Path(folder)

    def publish_folder(self, draft: Path, key: str) -> None:
        self.client.check_conditional_writes()
        if self.get(f"{key}/{METADATA}") is not None:
            return
        files = [path for path in draft.rglob("*") if path.is_file()]
        for path in sorted(files, key=lambda path: path == draft / METADATA):
            target = self.client.path(f"{key}/{path.relative_to(draft).as_posix()}")
            self.client.retry(functools.partial(self.client.files.put_file, str(path), target))

    def remove_file(self, key: str) -> None:
        self.client.call("delete_object", key)

    def remove_unchanged(self, feature: str, versions: Mapping[str, str]) -> None:
        def remove(name: str) -> None:
            array = f"{feature}/{name}"
            files = {file["Key"].rpartition("/")[2]: file for file in self._first_page(array).get("Contents", [])}
            if METADATA not in files or _version_of(files[METADATA]) != versions[name]:
                return
            for file in sorted(files, key=lambda file: file != METADATA):  # the record first
                if self.client.call("delete_object", f"{array}/{file}", IfMatch=files[file]["ETag"]) is None:
                    return

        with ThreadPoolExecutor(REMOVALS_AT_ONCE) as pool:
            list(pool.map(remove, versions))

    def remove(self, prefix: str) -> None:
        self.client.check_conditional_writes()  # `recompute` must not delete what it then cannot write
        # Records go before their chunks, and a feature's recipe after all that is in it.
        own_metadata = f"{self.client.path(prefix)}/{METADATA}"
        paths = self._files_under(prefix)
        records = [path for path in paths if path.endswith(f"/{METADATA}") and path != own_metadata]
        others = [path for path in paths if not path.endswith(f"/{METADATA}")]
        own = [path for path in paths if path == own_metadata]
        is_feature = "/" not in prefix
        for batch in (records, others, own) if is_feature else (own, records, others):
            if batch:
                self.client.retry(functools.partial(self.client.files.rm, batch))

    def sweep(self) -> None:
        files = self.client.files
        bucket, _, folder = self.client.path("").partition("/")
        now = datetime.now(UTC)
        with contextlib.suppress(OSError):  # listing uploads is a right of its own, which many users lack
            found = files.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=f"{folder}/")
            for upload in found.get("Uploads", []):
                if now - upload.get("Initiated", now) > ABANDONED_AFTER:
                    files.call_s3(
                        "abort_multipart_upload", Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )


def _version_of(listed: Mapping[str, Any]) -> str:
    """The ETag is not enough: an array that is removed and then written again, byte for byte, gets the same one."""
    return f"{listed.get('ETag')} {listed.get('LastModified')}"


def _read_together(starts: Sequence[int], size: int) -> Iterator[list[int]]:
    """Groups of ranges that lie near enough to be fetched in one request."""
    group: list[int] = []
    for start in starts:
        if group and (start - group[-1] - size > MAX_GAP_BYTES or start + size - group[0] > MAX_REQUEST_BYTES):
            yield group
            group = []
        group.append(start)
    if group:
        yield group


class S3Draft:
    def __init__(self, s3: S3, destination: Destination) -> None:
        self.s3 = s3
        self.destination = destination
        self.chunk_key = f"{destination.key}/{destination.chunk_name}"
        self.metadata_key = f"{destination.key}/{METADATA}"
        self.upload = Upload(s3.client, self.chunk_key, {"origin": destination.content_key})

    def write(self, data: bytes) -> None:
        self.upload.write(data)

    def publish(self, metadata: bytes, describe_other: DescribeOther) -> None:
        with contextlib.closing(self.upload):
            for _ in range(PUBLISH_ATTEMPTS):
                if self._try_to_publish(metadata, describe_other):
                    return
        raise StorageError(f"{self.s3.client.url} keeps refusing {self.chunk_key}. It must support conditional writes.")

    def _try_to_publish(self, metadata: bytes, describe_other: DescribeOther) -> bool:
        client = self.s3.client
        other = client.call("head_object", self.chunk_key)
        if other and self.destination.is_done():
            return True
        others_metadata = self._describe(other, describe_other) if other else None
        self.destination.check_feature()
        if others_metadata:
            self._put_metadata(others_metadata)
            return True
        if other:
            client.call("delete_object", self.metadata_key)
        if not self.upload.finish({"IfMatch": other["ETag"]} if other else {"IfNoneMatch": "*"}):
            return False
        self._put_metadata(metadata)
        return True

    def _describe(self, other: dict[str, Any], describe_other: DescribeOther) -> bytes | None:
        """The metadata for another writer's chunk, if that can stand in for ours."""
        tags = {key.lower(): value for key, value in other["Metadata"].items()}
        if tags.get("origin") != self.destination.content_key or other["ContentLength"] != self.upload.size:
            return None
        return describe_other(self.s3.ranges(self.chunk_key, range(0, self.upload.size, PART_BYTES), PART_BYTES))

    def _put_metadata(self, metadata: bytes) -> None:
        self.s3.put(self.metadata_key, metadata)
        try:
            self.destination.check_feature()
        except StorageError:
            # The feature was begun anew while we wrote, so our array does not belong in it.
            if self.s3.get(self.metadata_key) == metadata:
                self.s3.remove(self.destination.key)
            raise

    def discard(self) -> None:
        self.upload.close()
